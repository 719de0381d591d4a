"""Conda environments: each is built once from its file, in the cache, and is known by the packages that it holds."""

import functools
import glob
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from contrib.digests import digest, digest_of
from contrib.engine.base import pinned_files
from contrib.engine.base.settings import folder
from contrib.engine.base.yaml_loader import parse_yaml
from contrib.engine.state import stamps
from contrib.engine.state.file_view import visible
from contrib.environments import building, last_seen
from contrib.errors import UserError, did_you_mean
from contrib.files import whole_file

FORMAT = 1
_KEYS = ("name", "prefix", "channels", "dependencies", "variables")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(?:file:)?(.+)").fullmatch
_LOCAL = re.compile(r"(?:(?:-e|--editable)[\s=]*)?(?:[\w.-]+\s*@\s*)?(?:file:(?://)?)?([^\[]+).*").fullmatch
_SOURCE = (
    ".py",
    ".pyx",
    ".pxd",
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".h",
    ".hpp",
    ".f90",
    ".rs",
    "pyproject.toml",
    "setup.cfg",
)
_BUILT = re.compile(r"\..*|build|dist|target|__pycache__|.*(\.egg-info|\.so|\.o|~)").fullmatch
_ACTIVATE = """\
export CONDA_PREFIX="$0" CONDA_DEFAULT_ENV="$0" PATH="$0/bin:$PATH" PYTHONNOUSERSITE=1; unset PYTHONHOME
for script in "$0"/etc/conda/activate.d/*.sh; do [ ! -e "$script" ] || . "$script"; done; exec "$@"\
"""
"""What `conda activate` does. It takes no time, and a node needs no conda for it."""


@dataclass(frozen=True)
class Environment:
    file: str
    digest: str
    """The digest of what the file asks for. Its name, comments and the order of its packages do not count."""
    variables: dict[str, str]
    texts: tuple[str, ...]

    @property
    def prefix(self) -> str:
        return os.path.abspath(folder("cache", "conda", self.digest[:16]))

    @property
    def _marker(self) -> str:
        """An environment cannot be built elsewhere and renamed, so this says that it is whole."""
        return f"{self.prefix}/conda-meta/greenpipe-{FORMAT}"

    def is_built(self) -> bool:
        """It holds its own path in many files, so one that was moved or copied is of no use."""
        return visible(self._marker) and pinned_files.on_disk(self._marker) == os.fsencode(self.prefix)

    def identity(self) -> str:
        """Return a digest of its packages. If it is not built, return the last known one, so results stay valid."""
        if not self.is_built():
            return last_seen.recall(self.digest).identity or self.digest
        patterns = ("conda-meta/*.json", "lib/python*/site-packages/*.dist-info")
        packages = sorted(name for pattern in patterns for name in glob.glob(pattern, root_dir=self.prefix))
        return last_seen.remember(last_seen.Sighting(self.digest, digest_of([self.digest, packages])))

    def build(self) -> None:
        if self.is_built():
            return
        tool = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), os.environ.get("CONDA_EXE"))
        if not tool:
            raise UserError(f"{self.file} needs micromamba, mamba or conda on {os.uname()[1]}. None is on PATH.")
        with building.turn_to_make(self.prefix) as lock:
            if self.is_built():
                return
            building.say(f"Building the conda environment of {self.file}")
            shutil.rmtree(self.prefix, ignore_errors=True)
            command = [tool, "env", "create", "--prefix", self.prefix, "--file", os.path.abspath(self.file)]
            # pip would take a package in ~/.local for installed.
            variables = {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true", "PYTHONNOUSERSITE": "1"}
            building.run_tool(command, f"{self.file} could not be built", lock=lock, variables=variables)
            if any(pinned_files.on_disk(path) != pinned_files.read(path) for path in self.texts):
                raise UserError(f"{self.file} changed while it was being built. Run again.")
            _mend_scripts(os.fsencode(self.prefix) + b"/bin/")
            with open(self._marker, "wb") as marker:
                marker.write(os.fsencode(self.prefix))

    def activation(self) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.variables.items()]
        return ["bash", "-c", _ACTIVATE, self.prefix, *(["env", *settings] if settings else [])]


def _mend_scripts(programs: bytes) -> None:
    """Linux cannot start `#!/a b/perl`, nor the `#!/usr/bin/env perl -w` that micromamba writes for a long path."""
    ending = re.escape(b"/".join(programs.split(b"/")[-3:]))  # of a long path with a space, it keeps only the end
    in_environment = re.compile(rb"#!(?:.*/%b|/usr/bin/env )(\w\S*)( +\S.*)?\n" % ending).fullmatch
    for path in filter(os.path.isfile, map(os.path.realpath, glob.glob(glob.escape(programs) + b"*"))):
        with open(path, "rb") as file:
            line = in_environment(file.readline(4096))
            works = line and (line[0].startswith(b"#!" + programs) and b" " not in programs)
            if not line or works or b" " not in line[0].removeprefix(b"#!/usr/bin/env "):
                continue
            with whole_file(os.fsdecode(path), os.stat(path).st_mode) as mended:
                mended.write(b"#!/usr/bin/env %b%b%b\n" % (b"-S " * bool(line[2]), line[1], line[2] or b""))
                shutil.copyfileobj(file, mended)


def _text(path: str, texts: list[str]) -> bytes:
    texts.append(os.path.abspath(path))
    if (content := pinned_files.read(texts[-1])) is None:
        raise UserError(f"{path}: no such file, and a conda environment needs it.")
    return content


def _pip_requirements(lines: list[str], home: str, top: str, texts: list[str]) -> Iterator[str]:
    """Yield each line, and the content of what it names here: another list, a wheel, or a folder of source.

    pip looks for a list beside the list that names it, in `home`. It looks for a package in `top`, where it runs.
    """
    for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
        yield line
        if include := _INCLUDE(line):
            if os.path.abspath(path := os.path.join(home, include[1])) not in texts and "://" not in include[1]:
                listed = _text(path, texts).decode("utf-8-sig", "replace").splitlines()
                yield from _pip_requirements(listed, os.path.dirname(path), top, texts)
        elif (local := _LOCAL(line)) and re.search(r"^\.|/|\.(whl|zip|gz)$", local[1]):
            yield from _digests(os.path.join(top, local[1]))


def _digests(path: str) -> Iterator[str]:
    """A package's data counts too, unless its folder holds the project, whose results would be taken for that."""
    if os.path.isfile(path):
        yield stamps.hash_file(path)
    holds_project = (os.getcwd() + "/").startswith(os.path.join(os.path.realpath(path), ""))
    ours = {os.path.abspath(folder(kind)) for kind in ("cache", "scratch", "results", "logs")}
    for top, folders, files in os.walk(path):
        folders[:] = sorted(
            name for name in folders if not _BUILT(name) and os.path.abspath(f"{top}/{name}") not in ours
        )
        for name in sorted(files):
            file, place = os.path.abspath(f"{top}/{name}"), os.fsencode(f"{top[len(path) :]}/{name}")
            if name.endswith(_SOURCE):
                yield digest(place + (pinned_files.read(file) or b""))
            elif not (holds_project or _BUILT(name)) and os.path.isfile(file):
                yield digest(place + stamps.hash_file(file).encode())


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


@functools.cache
def environment(file: str) -> Environment:
    if not file.endswith((".yml", ".yaml")):
        raise UserError(f"conda = {file!r}: name an environment file, such as the one that `conda env export` writes.")
    file, texts = os.path.expanduser(file), list[str]()
    document = parse_yaml(data := _text(file, texts), file)
    for key in document if isinstance(document, dict) else ():
        if key not in _KEYS:  # conda would go on without it
            raise UserError(f"{file}: the key {key!r} is unknown.{did_you_mean(str(key), _KEYS)}")
    listed = document.get("dependencies") if isinstance(document, dict) else None
    if not listed or not isinstance(listed, list):
        raise UserError(f"{file}: expected `dependencies:` with a list of packages.")
    packages = []
    for item in listed:
        if isinstance(item, dict) and list(item) == ["pip"] and _is_list_of_text(item["pip"]):
            top = os.path.dirname(file)
            packages += [f"pip: {line}" for line in _pip_requirements(item["pip"], top, top, texts)]
        elif isinstance(item, str):
            packages.append(item)
        else:
            raise UserError(f"{file}: dependencies: {item!r} is not a package. Write it like `- numpy=2.1`.")
    channels, variables = document.get("channels") or [], document.get("variables") or {}
    if not _is_list_of_text(channels) or not isinstance(variables, dict):
        raise UserError(f"{file}: `channels:` takes a list of names, and `variables:` lines of `NAME: value`.")
    as_typed = yaml.load(data, yaml.CBaseLoader)["variables"] if variables else {}  # 1.10 is not 1.1
    variables = {name: str(value) for name, value in as_typed.items()}
    return Environment(file, digest_of([channels, sorted(packages), sorted(variables.items())]), variables, (*texts,))
