"""Names, paths and `repo@ref:/path`."""

import os
import re
from typing import NamedTuple

from contrib.errors import UserError

MAX_DEPTH = 100
MAX_NAME_BYTES = 255
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}").fullmatch
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}").fullmatch
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]").search
is_id = re.compile(r"[0-9a-f]{32}").fullmatch

Parts = tuple[str, ...]
"""A path in a repo. The root is ()."""


def new_id() -> str:
    return os.urandom(16).hex()


def checked_name(name: str, kind: str) -> str:
    if not _NAME(name):
        raise UserError(f"{name!r} cannot name a {kind}: use up to 100 letters, digits, _ and -, not starting with -.")
    if kind == "branch" and is_id(name):
        raise UserError(f"{name} cannot name a branch: it looks like a commit's id.")
    return name


def check_tag_name(name: str) -> None:
    if not _TAG(name):
        raise UserError(f"{name!r} cannot name a tag: use up to 100 letters, digits, _, - and dots, like v1.0.")
    if is_id(name.partition(".")[0]):
        raise UserError(f"{name} cannot name a tag: it looks like a commit's id.")


def check_file_name(name: str, place: str) -> None:
    if name == "..":
        raise UserError(f"{place!r}: a path in a repo cannot contain '..'.")
    if _UNPRINTABLE(name):
        raise UserError(f"{place!r}: a file's name must be UTF-8 text with no control characters.")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise UserError(f"{place[:300]}: a file's name can have at most {MAX_NAME_BYTES} bytes.")


def check_depth(depth: int, place: str) -> None:
    if depth > MAX_DEPTH:
        raise UserError(f"{place[:300]}: more than {MAX_DEPTH} folders deep.")


def split_path(path: str) -> Parts:
    parts = tuple(part for part in path.split("/") if part not in ("", "."))
    check_depth(len(parts), path)
    for part in parts:
        check_file_name(part, path)
    return parts


def joined(parts: Parts) -> str:
    return "/" + "/".join(parts)


class Address(NamedTuple):
    repo: str
    ref: str
    """A branch, a tag or a commit's id, perhaps with ancestry marks. Empty when not given."""
    path: str
    """As it was typed. Empty when not given."""

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`repo@ref:/path`, or `repo://repo@ref/path`. The ref and the path may be left out."""
        match = re.fullmatch(r"([^@:/]*)(?:@([^:/]*))?(?::|(?=/)|$)(.*)", text.removeprefix("repo://"), re.DOTALL)
        if not match or match[2] == "":
            raise UserError(f"{text!r} is not an address. Write repo@branch:/path.")
        return cls(checked_name(match[1], "repo"), match[2] or "", match[3])

    @classmethod
    def of_commit(cls, text: str) -> "Address":
        address = cls.parse(text)
        if address.path or not address.ref:
            raise UserError(f"{text!r} does not name a branch or a commit. Write {address.repo}@master, say.")
        return address

    @classmethod
    def of_file(cls, text: str) -> "Address":
        address = cls.parse(text)
        return address._replace(ref=address.ref or "master")

    @property
    def parts(self) -> Parts:
        return split_path(self.path)

    def __str__(self) -> str:
        text = self.repo
        if self.ref:
            text += f"@{self.ref}"
        if self.path:
            text += f":{self.path}"
        return text
