"""A user's secrets for pipelines. They lie in a private folder of that user, and never in a store or its backups."""

import base64
import os
import re
from typing import Any

import msgspec

from contrib.engine.scheduler.client import own_folder
from contrib.errors import UserError
from contrib.files import remove_path, whole_path, write_whole
from contrib.repos.addresses import checked_name
from contrib.repos.spec import Secret
from contrib.repos.spec_files import documents_in


class _Metadata(msgspec.Struct):
    name: str


class _Document(msgspec.Struct, rename="camel"):
    """The part of a Kubernetes Secret that matters here."""

    metadata: _Metadata
    string_data: dict[str, str] = {}
    data: dict[str, str] = {}


def _home() -> str:
    return os.path.join(os.path.dirname(own_folder()), "secrets")


def names() -> list[str]:
    if not os.path.isdir(_home()):
        return []
    return sorted(name for name in os.listdir(_home()) if not name.startswith("."))


def folder_of(name: str) -> str:
    if name not in names():
        raise UserError(f"You have no secret {name!r}. Use `greenpipe data create secret -f FILE`.")
    return os.path.join(_home(), name)


def _read(document: Any, file: str) -> tuple[str, dict[str, bytes]]:
    try:
        secret = msgspec.convert(document, _Document)
        values = {key: base64.b64decode(text, validate=True) for key, text in secret.data.items()}
    except ValueError as error:
        raise UserError(f"{file}: not a secret: {error}.") from None
    values |= {key: text.encode() for key, text in secret.string_data.items()}
    if not values:
        raise UserError(f"{file}: the secret has no stringData and no data.")
    for key in values:
        if not re.fullmatch(r"\.?[\w-][\w.-]*", key):
            raise UserError(f"{file}: {key!r} cannot name a key: use letters, digits, _, - and dots.")
    return checked_name(secret.metadata.name, "secret"), values


def create(data: bytes, file: str) -> None:
    secrets = [_read(document, file) for document in documents_in(data, file) if document is not None]
    if not secrets:
        raise UserError(f"{file}: there is no secret in it.")
    os.makedirs(_home(), 0o700, exist_ok=True)
    for name, values in secrets:
        if name in names():
            raise UserError(f"The secret {name} already exists. Delete it first.")
        with whole_path(os.path.join(_home(), name)) as draft:
            os.mkdir(draft, 0o700)
            for key, value in values.items():
                write_whole(os.path.join(draft, key), value, 0o600)


def delete(name: str) -> None:
    remove_path(folder_of(name))


def variables(secrets: list[Secret]) -> dict[str, str]:
    """Return the variables that a transform asks for. Raise an error if any secret that it uses is missing."""
    found = {}
    for secret in secrets:
        folder = folder_of(secret.name)
        if not secret.env_var:
            continue
        if secret.key not in os.listdir(folder):
            raise UserError(f"The secret {secret.name} has no key {secret.key!r}.")
        with open(os.path.join(folder, secret.key), "rb") as file:
            found[secret.env_var] = os.fsdecode(file.read())
    return found


def mounts(secrets: list[Secret]) -> dict[str, str]:
    """Return the folder that is to be seen at each path."""
    return {secret.mount_path: folder_of(secret.name) for secret in secrets if secret.mount_path}
