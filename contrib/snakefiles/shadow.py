"""The `shadow` directive: a job runs in a folder of its own, and only its outputs and logs come back."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from contrib.errors import UserError
from contrib.files import make_parent
from contrib.snakefiles.work import Work

_STATE = (".snakemake", ".greenpipe")


def build(work: Work) -> str:
    home = os.path.abspath(os.path.join(work.shadow_prefix, "shadow"))
    os.makedirs(home, exist_ok=True)
    folder = tempfile.mkdtemp(dir=home)
    if work.shadow == "shallow":
        for name in os.listdir():
            os.symlink(os.path.abspath(name), os.path.join(folder, name))
    elif work.shadow == "full":
        _mirror_everything(folder, home)
    else:
        _mirror_inputs(work, folder)
    return folder


def _mirror_everything(folder: str, home: str) -> None:
    for parent, folders, files in os.walk(".", followlinks=True):
        folders[:] = [name for name in folders if name not in _STATE and os.path.abspath(f"{parent}/{name}") != home]
        for name in folders:
            os.mkdir(os.path.join(folder, parent, name))
        for name in files:
            os.symlink(os.path.abspath(os.path.join(parent, name)), os.path.join(folder, parent, name))


def _mirror_inputs(work: Work, folder: str) -> None:
    for path in _relative([*work.inputs, *(output.path for output in work.outputs), *work.logs]):
        if path.startswith("../"):
            raise UserError(f'With shadow: "{work.shadow}", {path} must be inside the folder, or an absolute path.')
        make_parent(os.path.join(folder, path))
    for path in _relative(work.inputs):
        mirrored = os.path.join(folder, path)
        if work.shadow == "minimal":
            os.symlink(os.path.abspath(path), mirrored)
        elif os.path.isdir(path):
            shutil.copytree(path, mirrored, dirs_exist_ok=True)
        else:
            shutil.copy(path, mirrored)


def _relative(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(os.path.normpath(path) for path in paths if not os.path.isabs(path)))


@contextlib.contextmanager
def brought_back(work: Work, folder: str) -> Iterator[None]:
    """Move the logs out of the folder, and after a success the outputs too."""
    try:
        yield
        _move_out([output.path for output in work.outputs], folder)
    finally:
        _move_out(work.logs, folder)


def _move_out(paths: list[str], folder: str) -> None:
    for path in sorted(_relative(paths)):
        made = os.path.join(folder, path)
        if os.path.islink(made) and os.readlink(made).startswith(folder + "/"):
            target = os.path.relpath(os.readlink(made), os.path.dirname(made))
            os.unlink(made)
            os.symlink(target, made)
        # Where the folder above it is a link, the job has written to the real place.
        is_real = os.path.realpath(os.path.dirname(made)) == os.path.realpath(os.path.dirname(path) or ".")
        if os.path.lexists(made) and not is_real and os.path.realpath(made) != os.path.abspath(path):
            if os.path.isdir(path) and not os.listdir(path):
                os.rmdir(path)
            shutil.move(made, path)


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def show_links(folder: str) -> None:
    """The engine follows a link in an ignored folder to the real file only if it has seen the task make a link."""
    os.symlink(".", os.path.join(folder, ".link"))
    os.unlink(os.path.join(folder, ".link"))
