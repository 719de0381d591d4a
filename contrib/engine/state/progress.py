"""Files in a run's folder that let another shell see how far the run has come, and ask it to stop."""

import contextlib
import os

import msgspec

from contrib.files import write_whole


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
        write_whole(os.path.join(folder, "progress"), msgspec.json.encode(progress))


def ask_to_stop(folder: str) -> None:
    """Leave a file for the run to find. A signal would not reach a run on another login node."""
    with contextlib.suppress(FileNotFoundError):
        open(os.path.join(folder, "stop"), "w").close()


def is_asked_to_stop(folder: str) -> bool:
    return "stop" in os.listdir(folder)
