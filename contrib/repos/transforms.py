"""A pipeline's transform as it stands now: where it runs, and the scripts and image that count as its code."""

import contextlib
import os
import re
from collections.abc import Mapping

import msgspec

from contrib.digests import digest, digest_of
from contrib.engine.base import pinned_files
from contrib.engine.tracking import scripts
from contrib.errors import UserError
from contrib.repos.records import Pipeline
from contrib.repos.spec import Transform, encoded

_NAMES_PFS = re.compile(rb"(?<![\w.}])/pfs\b").search


def _changed_at(file: str) -> int | None:
    try:
        return os.stat(file).st_ctime_ns
    except OSError:
        return None


class Code(msgspec.Struct):
    digest: str
    home: str
    """The folder of its spec."""
    folder: str
    """Where its command starts. Empty leaves that to the image."""
    image: str
    image_identity: str
    scripts: dict[str, int | None]
    """When each of its scripts and settings files last changed."""
    needs_pfs: bool
    """Whether it spells out /pfs, and shows no sign of using the variables instead."""

    def edited_script(self) -> str | None:
        return next((file for file, known in self.scripts.items() if _changed_at(file) != known), None)


def home_for(store: str, folder: str) -> str:
    """A folder as a pipeline keeps it, so that a project which holds its store can be moved."""
    relative = os.path.relpath(folder, os.path.dirname(store))
    return os.path.abspath(folder) if relative.split("/")[0] == ".." else relative


def _image(transform: Transform, home: str) -> tuple[str, str]:
    if not (name := transform.image):
        return "", ""
    from contrib.environments import containers, images

    if "://" not in name:
        path = os.path.normpath(os.path.join(home, os.path.expanduser(name)))
        is_path = name.endswith(".sif") or name.startswith((".", "/", "~"))
        name = path if is_path else f"docker://{name}"
    images.forget(registries=True)
    return name, containers.require(name)


def _files_of(words: list[str], projects: tuple[str, ...]) -> tuple[list[str], dict[str, bytes | None], list[object]]:
    """The scripts that these words name, the content of every file that counts, and the digests of them all."""
    named = sorted({path for _, path in scripts.named_scripts(words)})
    with pinned_files.pinning({}):
        found = [scripts.script(path) for path in named]
    mentioned = {*scripts.named_settings(words), *(path for script in found for path in script.settings)}
    ours = [path for path in sorted(mentioned) if path.startswith(projects) and os.path.isfile(path)]
    settings = {path: pinned_files.on_disk(path) for path in ours if os.path.getsize(path) <= scripts.LARGEST}
    files = {file: content for script in found for file, content in script.files.items()}
    digests = [(os.path.relpath(path), digest(content or b"")) for path, content in settings.items()]
    return named, files | settings, [*(script.digest for script in found), *digests]


def code_of(pipeline: Pipeline, store: str, setup: Mapping[str, str]) -> Code:
    """`setup` is what the cluster adds to it."""
    transform = pipeline.spec.transform
    home = os.path.normpath(os.path.join(os.path.dirname(store), pipeline.home))
    if not os.path.isdir(home):
        raise UserError(f"the folder of its spec, {home}, is gone. Use `update pipeline`.")
    folder = os.path.normpath(os.path.join(home, transform.working_dir))
    texts = [*transform.cmd, *transform.stdin, *transform.err_cmd, *transform.err_stdin, *transform.env.values()]
    words = [word for text in texts for word in dict.fromkeys([text, *scripts.words(text)])]
    projects = tuple(os.path.join(os.path.realpath(path), "") for path in (home, folder, os.path.dirname(store)))
    with contextlib.chdir(folder if os.path.isdir(folder) else home):
        while True:
            named, files, digests = _files_of(words, projects)
            times = {file: _changed_at(file) for file in (*named, *files)}
            if all(content is None or pinned_files.on_disk(file) == content for file, content in files.items()):
                break
    image, identity = _image(transform, home)
    text = b"\n".join([*(item.encode() for item in texts), *filter(None, files.values())])
    return Code(
        digest=digest_of([encoded(transform), digests, identity, setup]),
        home=home,
        folder=folder if named or transform.working_dir or not image else "",
        image=image,
        image_identity=identity,
        scripts=times,
        needs_pfs=bool(_NAMES_PFS(text)) and b"PFS_OUT" not in text and b"PFS_ROOT" not in text,
    )
