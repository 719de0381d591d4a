"""A pipeline's transform as it stands now: where it runs, and the scripts and image that count as its code."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from contrib.digests import digest, digest_of
from contrib.engine.base import pinned_files
from contrib.engine.state import file_view
from contrib.engine.tracking import scripts
from contrib.errors import UserError
from contrib.repos import code_copies, readers
from contrib.repos.addresses import split_path
from contrib.repos.database import Database
from contrib.repos.records import Pipeline
from contrib.repos.spec import Transform, encoded
from contrib.repos.uploads import Upload

_NAMES_PFS = re.compile(rb"(?<![\w.}])/pfs\b").search
_NAMES_TMP = re.compile(rb"(?<![\w.}])/tmp\b").search


def _changed_at(file: str) -> int | None:
    try:
        return file_view.fresh_stat(file).st_ctime_ns
    except OSError:
        return None


class Code(msgspec.Struct):
    digest: str
    home: str
    """The folder of its spec."""
    folder: str
    """Where its command starts. If this is empty, the image decides."""
    image: str
    image_identity: str
    scripts: dict[str, int | None]
    """When each of its scripts and settings files last changed."""
    needs_pfs: bool
    """Whether it spells out /pfs, and shows no sign of using the variables instead."""

    def edited_script(self) -> str | None:
        for file, known in self.scripts.items():
            with contextlib.suppress(OSError):
                if os.stat(file).st_ctime_ns == known:  # this costs a file server nothing
                    continue
            file_view.look_again()
            if _changed_at(file) != known:
                return file
        return None


@dataclass
class Sources:
    """The files of a transform, as they were at one moment."""

    home: str
    folder: str
    named: list[str]
    """The scripts that the transform itself names."""
    contents: dict[str, bytes | None]
    """Every file that counts. A large program's content is not read."""
    digests: list[object]
    times: dict[str, int | None]


def home_for(store: str, folder: str) -> str:
    """Return a folder as a pipeline keeps it. It is relative if it can be, so that a project can be moved."""
    relative = os.path.relpath(folder, os.path.dirname(store))
    if relative.split("/")[0] == "..":
        return os.path.abspath(folder)
    return relative


def home_of(pipeline: Pipeline, store: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(store), pipeline.home))


def _image(transform: Transform, home: str) -> tuple[str, str]:
    name = transform.image
    if not name:
        return "", ""
    from contrib.environments import containers, images

    if "://" not in name:
        path = os.path.normpath(os.path.join(home, os.path.expanduser(name)))
        is_path = name.endswith(".sif") or name.startswith((".", "/", "~"))
        name = path if is_path else f"docker://{name}"
    images.forget(registries=True)
    return name, containers.require(name)


def _texts(transform: Transform) -> list[str]:
    return [*transform.cmd, *transform.stdin, *transform.err_cmd, *transform.err_stdin, *transform.env.values()]


def _read_sources(words: list[str], home: str, folder: str, store: str) -> Sources:
    projects = tuple(os.path.join(os.path.realpath(path), "") for path in (home, folder, os.path.dirname(store)))
    named = sorted({path for _, path in scripts.named_scripts(words)})
    with pinned_files.pinning({}):
        found = [scripts.script(path) for path in named]
    contents = {file: content for script in found for file, content in script.files.items()}
    digests: list[object] = [script.digest for script in found]
    mentioned = {*scripts.named_settings(words), *(path for script in found for path in script.settings)}
    for path in sorted(mentioned):
        if path.startswith(projects) and os.path.isfile(path) and os.path.getsize(path) <= scripts.LARGEST:
            contents[path] = pinned_files.on_disk(path)
            digests.append((os.path.relpath(path), digest(contents[path] or b"")))
    times = {file: _changed_at(file) for file in (*named, *contents)}
    return Sources(home, folder, named, contents, digests, times)


def sources_of(pipeline: Pipeline, store: str) -> Sources:
    transform = pipeline.spec.transform
    home = home_of(pipeline, store)
    folder = os.path.normpath(os.path.join(home, transform.working_dir))
    words = [word for text in _texts(transform) for word in dict.fromkeys([text, *scripts.words(text)])]
    try:
        with contextlib.chdir(folder if os.path.isdir(folder) else home):
            while True:  # until no file was edited while they were read
                file_view.look_again()
                sources = _read_sources(words, home, folder, store)
                read = {file: content for file, content in sources.contents.items() if content is not None}
                if all(pinned_files.on_disk(file) == content for file, content in read.items()):
                    return sources
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"the folder of its spec, {home}, is gone. Use `update pipeline`.") from None
    except PermissionError as error:
        raise UserError(
            f"you may not read {error.filename}, which its code needs. Its owner can run `greenpipe data run`, or "
            "keep the spec and scripts where the group can read them."
        ) from None


def code_of(pipeline: Pipeline, sources: Sources, setup: Mapping[str, str]) -> Code:
    """`setup` is what the cluster adds to it."""
    transform = pipeline.spec.transform
    image, identity = _image(transform, sources.home)
    text = b"\n".join([*(item.encode() for item in _texts(transform)), *filter(None, sources.contents.values())])
    counted = [encoded(transform), sources.digests, identity, setup]
    if any(leaf.empty_files for leaf in pipeline.spec.input.leaves()):
        counted.append("links keep their content")  # 0.1.0 stored them empty, so its results must not be reused
    if not image and _NAMES_TMP(text):
        counted.append("each datum has its own /tmp")  # in 0.1.0 datums could overwrite each other's files there
    starts_here = sources.named or transform.working_dir or not image
    return Code(
        digest=digest_of(counted),
        home=sources.home,
        folder=sources.folder if starts_here else "",
        image=image,
        image_identity=identity,
        scripts=sources.times,
        needs_pfs=bool(_NAMES_PFS(text)) and b"PFS_OUT" not in text and b"PFS_ROOT" not in text,
    )


def store_copy(db: Database, pipeline: Pipeline, sources: Sources, code: Code | None = None) -> str:
    """Put the spec and scripts in the store, and return their tree. Call this inside `holding_objects`."""
    # The engine lists a large program under a name beneath its path.
    paths = {path if os.path.isfile(path) else os.path.dirname(path) for path in sources.contents}
    paths = {path for path in paths.union(sources.named) if os.path.isfile(path)}
    home = os.path.realpath(sources.home)
    top = os.path.commonpath([home, *paths])
    names = {path: os.path.relpath(path, top) for path in sorted(paths)}
    about = code_copies.About(
        spec=msgspec.to_builtins(pipeline.spec),
        home=os.path.relpath(home, top),
        named=[os.path.relpath(path, top) for path in sources.named],
        executable=[name for path, name in names.items() if os.access(path, os.X_OK)],
        modified={},
        left_out=[],
    )
    if code:
        about.image = code.image
        about.image_identity = code.image_identity
    with Upload(db.objects) as upload:
        for path, name in names.items():
            parts = (code_copies.FILES, *split_path(name))
            content = sources.contents.get(path)
            if readers.is_more_private(path, db.folder):
                about.left_out.append(name)
            elif content is None:
                about.modified[name] = os.stat(path).st_mtime_ns
                upload.add_local(path, parts)
            else:
                upload.add_bytes(parts, content)
        upload.add_bytes((code_copies.ABOUT,), msgspec.json.encode(about))
        return upload.tree().stamp
