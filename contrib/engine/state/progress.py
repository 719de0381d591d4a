"""Files in a run's folder that ask it to stop or to pause. A signal would not reach a run on another login node."""

import contextlib
import enum
import os


class Wish(enum.StrEnum):
    STOP = "stop"
    PAUSE = "pause"


def ask(folder: str, wish: Wish) -> None:
    with contextlib.suppress(FileNotFoundError):
        open(os.path.join(folder, wish), "w").close()


def withdraw(folder: str, wish: Wish) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, wish))


def ask_to_stop(folder: str) -> None:
    ask(folder, Wish.STOP)


def wishes(folder: str) -> set[Wish]:
    names = os.listdir(folder)
    return {wish for wish in Wish if wish in names}
