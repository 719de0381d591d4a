"""Pachyderm's globs: `*`, `**`, `?`, `[a-z]`, `[!a]`, `{a,b}`, and `(...)` to capture text for `$1`."""

import re
from collections.abc import Iterator

from contrib.errors import UserError
from contrib.repos.addresses import MAX_DEPTH, Parts, joined, split_path
from contrib.repos.objects import Entry
from contrib.repos.trees import EMPTY, Trees

MAX_LENGTH = 4096
MAX_STARS = 12
_TOKEN = re.compile(r"\\.|/\*\*(?=/)|\*+|\[[!^]?[^\]]+\]|.", re.DOTALL)
_REFERENCE = re.compile(r"\$(?:([0-9]{1,4})|\{([0-9]{1,4})\})")
_SIGNS = {"*": "[^/]*", "/**": "(?:/.*)?", "?": "[^/]", "{": "(?:", "}": ")", "(": "(", ")": ")"}


def has_wildcards(path: str) -> bool:
    return bool(re.search(r"[*?[{(\\]", path))


def _expression(text: str) -> str:
    pieces, unclosed = [], []
    for token in _TOKEN.findall(text):
        if token in ("{", "("):
            unclosed.append(token)
        elif token == "[" or (token in ("}", ")") and (not unclosed or unclosed.pop() + token not in ("{}", "()"))):
            raise re.error(f"unmatched {token}")
        if token in _SIGNS or token.startswith("**"):
            pieces.append(_SIGNS.get(token, ".*"))
        elif token[0] == "[":
            negated = token[1] in "!^"
            ranges = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
            listed = "".join(f"{re.escape(low)}-{re.escape(high or low)}" for low, high in ranges)
            pieces.append(f"[^/{listed}]" if negated else f"[{listed}]")
        else:
            pieces.append("|" if token == "," and unclosed[-1:] == ["{"] else re.escape(token[-1]))
    return "".join(pieces)


class Glob:
    def __init__(self, text: str) -> None:
        if not text or len(text) > MAX_LENGTH or len(re.findall(r"\*+", text)) > MAX_STARS:
            raise UserError(f"A glob has 1 to {MAX_LENGTH} characters, and up to {MAX_STARS} stars: {text[:100]!r}.")
        self._text, parts = text, [part for part in text.split("/") if part]
        plain = next((depth for depth, part in enumerate(parts) if has_wildcards(part)), len(parts))
        self._start = tuple(parts[:plain])
        self._depth = MAX_DEPTH if "**" in text else len(parts)
        try:
            self._pattern = re.compile(_expression(joined(tuple(parts))))
        except (re.error, RecursionError) as error:
            raise UserError(f"{text!r} is not a glob: {getattr(error, 'msg', 'it is nested too deeply')}.") from None

    def check_key(self, key: str) -> None:
        for reference in _REFERENCE.finditer(key):
            if int(reference[1] or reference[2]) > self._pattern.groups:
                raise ValueError(f"the glob {self._text} has no (...) for {reference[0]}")

    @staticmethod
    def key(template: str, match: re.Match[str]) -> str:
        return _REFERENCE.sub(lambda reference: match[int(reference[1] or reference[2])] or "", template)

    def matches(self, trees: Trees, root: Entry) -> Iterator[tuple[Parts, Entry, re.Match[str]]]:
        """Yield every file and folder that matches, in the order of their paths."""
        start = trees.find(root, self._start)
        stack = [(self._start, start)] if start and start != EMPTY else []
        while stack:
            parts, entry = stack.pop()
            if (parts or not self._depth) and (match := self._pattern.fullmatch(joined(parts))):
                yield parts, entry, match
            if entry.is_folder and len(parts) < self._depth:
                stack += [((*parts, name), inner) for name, inner in reversed(trees.children(entry).items())]


def named(trees: Trees, root: Entry, path: str) -> list[tuple[Parts, Entry]]:
    """Return what lies at a path or, if nothing does, what it matches as a glob."""
    parts = split_path(path)
    entry = trees.find(root, parts)
    if entry:
        return [(parts, entry)]
    return [found[:2] for found in Glob(path).matches(trees, root)] if has_wildcards(path) else []
