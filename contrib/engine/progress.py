"""A run's folder as another shell sees it: how far the run has come, and a way to ask it to stop."""

import contextlib
import os

import msgspec


class Progress(msgspec.Struct):
    families: dict[str, tuple[int, int, int]]
    """For each family: how many tasks have ended, how many of those failed, and how many there are."""
    under_way: int
    tasks: list[tuple[str, str]]
    """Some of the tasks under way, each with its news."""


def read(folder: str) -> Progress | None:
    with contextlib.suppress(OSError, msgspec.DecodeError), open(os.path.join(folder, "progress"), "rb") as file:
        return msgspec.json.decode(file.read(), type=Progress)
    return None


def write(folder: str, progress: Progress) -> None:
    with contextlib.suppress(OSError):
        with open(os.path.join(folder, "progress.new"), "wb") as file:
            file.write(msgspec.json.encode(progress))
        os.replace(file.name, os.path.join(folder, "progress"))


def ask_to_stop(folder: str) -> None:
    """A file and not a signal, because the run may be on another login node."""
    with contextlib.suppress(FileNotFoundError):
        open(os.path.join(folder, "stop"), "w").close()


def is_asked_to_stop(folder: str) -> bool:
    return "stop" in os.listdir(folder)
