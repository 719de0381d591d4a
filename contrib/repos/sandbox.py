"""Giving a command its /pfs: through its image, through bubblewrap, or only through variables."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from contrib.errors import UserError
from contrib.repos.transforms import Code

PFS = "/pfs"
_TMP = "/tmp"
# Clients of grid storage look for a proxy, a token or a Kerberos ticket here, when no variable names one.
_CREDENTIALS = ["/tmp/x509up_u{uid}", "/tmp/bt_u{uid}", "/tmp/krb5cc_{uid}"]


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
        mounts = _private_tmp(code, root, {**os.environ, **variables(PFS)})
        mounts += ["--ro-bind", store, store, "--ro-bind", root, PFS, "--bind", f"{root}/out", f"{PFS}/out"]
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


def _new_tmp(root: str) -> str:
    folder = f"{root}-tmp"
    os.mkdir(folder)
    return folder


def _private_tmp(code: Code, root: str, variables: dict[str, str]) -> list[str]:
    """Return the words that give a datum its own /tmp, so that two datums can use one name there at the same time.

    The project, its programs and the paths that variables name stay visible, even if they lie in the real /tmp.
    """
    tmp = os.path.realpath(_TMP)
    if os.path.realpath(code.folder) == tmp:  # the command needs the files of its folder
        return []
    needed = [code.home, code.folder, *code.scripts, sys.prefix, *sys.path]
    needed += [path.format(uid=os.getuid()) for path in _CREDENTIALS]
    for value in variables.values():
        needed += [value, *re.split(r"[:=\s]", value)]
    needed = [path for path in needed if os.path.isabs(path)]
    shown = set()
    for path in {*map(os.path.normpath, needed), *map(os.path.realpath, needed)}:
        if path.startswith(f"{tmp}/"):
            name = path.removeprefix(f"{tmp}/").split("/")[0]
            shown.add(f"{tmp}/{name}")
    words = ["--bind", _new_tmp(root), tmp]
    for path in sorted(shown):
        words += ["--dev-bind-try", path, path]
    return words


def _in_image(
    code: Code, root: str, variables: dict[str, str], secrets: dict[str, str]
) -> contextlib.AbstractContextManager[list[str]]:
    from contrib.environments import containers, mounts

    # All but /pfs/out is read-only, so a store that lies in the project's folder is too.
    shown = mounts.in_place([code.home, *filter(os.path.exists, code.scripts)], []) if code.folder else []
    ours = [mounts.Mount(root, PFS), mounts.Mount(f"{root}/out", f"{PFS}/out", True)]
    ours += [mounts.Mount(folder, path) for path, folder in secrets.items()]
    # No shell keeps a variable with a dash in its name.
    kept = {name: text for name, text in variables.items() if name.isidentifier() and name.isascii()}
    return containers.running(
        code.image,
        identity=code.image_identity,
        mounts=[mounts.Mount(_new_tmp(root), _TMP, True), *shown, *ours],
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
