"""Giving a command its /pfs: through its image, through bubblewrap, or only through variables."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import NamedTuple

from contrib.errors import UserError
from contrib.repos.transforms import Code

PFS = "/pfs"


class Start(NamedTuple):
    prefix: list[str]
    variables: dict[str, str]
    folder: str | None


@functools.cache
def _bubblewrap() -> list[str] | None:
    """Return the words that give a copy of this machine's root, in which /pfs can be made. Some sites forbid it."""
    if not (program := shutil.which("bwrap")):
        return None
    words = [program, "--die-with-parent", "--cap-drop", "ALL"]
    for path in (f"/{name}" for name in os.listdir("/") if f"/{name}" != PFS):
        words += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--dev-bind-try", path, path]
    return None if subprocess.run([*words, "true"], capture_output=True).returncode else words


@contextlib.contextmanager
def starting(
    code: Code, root: str, store: str, variables: Callable[[str], dict[str, str]], secrets: dict[str, str]
) -> Iterator[Start]:
    """`root` holds the inputs and `out`, and `variables` is told where the command sees it.

    `secrets` gives the folder that the command is to see at each path.
    """
    store = os.path.realpath(store)
    if code.image:
        with _in_image(code, root, variables(PFS), secrets) as prefix:
            yield Start(prefix, {}, None)
    elif words := _bubblewrap():
        mounts = ["--ro-bind", store, store, "--ro-bind", root, PFS, "--bind", f"{root}/out", f"{PFS}/out"]
        for path, folder in secrets.items():
            mounts += ["--ro-bind", folder, path]
        yield Start([*words, *mounts, "--chdir", code.folder, "--"], variables(PFS), None)
    elif secrets:
        raise UserError("a secret's mount_path needs bubblewrap or an image. Use `key` and `env_var` instead.")
    elif code.needs_pfs:
        raise UserError(
            "its transform uses /pfs, and bubblewrap is not installed or not allowed here. Give it an image, "
            "or use the variables $PFS_OUT and $<input's name>."
        )
    else:
        yield Start([], variables(root), code.folder)


def _in_image(
    code: Code, root: str, variables: dict[str, str], secrets: dict[str, str]
) -> contextlib.AbstractContextManager[list[str]]:
    from contrib.environments import containers, mounts

    # All but /pfs/out is read-only, so a store that lies in the project's folder is too.
    shown = mounts.in_place([code.home, *filter(os.path.exists, code.scripts)], []) if code.folder else []
    temporary = f"{root}-tmp"
    os.mkdir(temporary)
    ours = [mounts.Mount(root, PFS), mounts.Mount(f"{root}/out", f"{PFS}/out", True)]
    ours += [mounts.Mount(folder, path) for path, folder in secrets.items()]
    # No shell keeps a variable with a dash in its name.
    kept = {name: text for name, text in variables.items() if name.isidentifier() and name.isascii()}
    return containers.running(
        code.image,
        identity=code.image_identity,
        mounts=[mounts.Mount(temporary, "/tmp", True), *shown, *ours],
        folder=code.folder or None,
        variables=kept,
    )


def keep_links_inside(root: str) -> None:
    """Point the links in `out` at the inputs as this process sees them. One that leads elsewhere is refused."""
    links = [
        path
        for top, folders, files in os.walk(f"{root}/out")
        for name in (*folders, *files)
        if os.path.islink(path := f"{top}/{name}")
    ]
    for link in links:
        if (target := os.readlink(link)).startswith(f"{PFS}/"):
            os.unlink(link)
            os.symlink(root + target.removeprefix(PFS), link)
    for link in links:
        if not os.path.realpath(link).startswith(os.path.realpath(root) + "/"):
            raise UserError(f"{PFS}{link.removeprefix(root)} is a link that leads out of {PFS}. Copy the file instead.")
