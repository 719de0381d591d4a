"""The scripts that a text names, and a digest of each with all of the project that it uses.

This is for work that was not observed: results of release 0.1.0, accepted outputs, and hosts that cannot observe.
"""

import functools
import glob
import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from contrib.digests import digest, digest_of
from contrib.engine.base import globbing, pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.state.stamps import BULK_BYTES, hash_file
from contrib.engine.tracking.modules import Modules
from contrib.engine.tracking.reach import Reach
from contrib.errors import UserError
from contrib.files import STAGING_PREFIX

ENDINGS = (
    *(".py", ".sh", ".bash", ".R", ".r", ".C", ".cxx", ".cpp", ".jl", ".pl", ".rb", ".js"),
    *(".awk", ".sed", ".sql", ".m", ".ipynb", ".gp", ".c", ".cc", ".h", ".hh", ".hpp"),
)
SETTINGS = (".yml", ".yaml", ".toml", ".ini", ".cfg", ".conf", ".json")
LARGEST = BULK_BYTES // 16
_TAKES_SCRIPT_AFTER_F = re.compile(r"(.*/)?([gm]?awk|sed|make|jq|psql)").fullmatch
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|bash|sh|source|\.|Rscript|perl|julia)").fullmatch
_WORD = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|([^\s'"`;&|<>()=]+)""")
_ALONE, _DATA, _LISTING = "module:", "data:", "listing:"
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/dev/", "/proc/", os.path.join(sys.prefix, ""))


def _is_installed(path: str) -> bool:
    """A project may lie under /usr/src, or be its own virtual environment."""
    project = os.getcwd() + "/"
    if path.startswith(project) and project.startswith(_SYSTEM) and project not in ("/usr/", "/"):
        return path.startswith(os.path.join(sys.prefix, "bin/"))
    return path.startswith(_SYSTEM)


@dataclass(frozen=True)
class Script:
    digest: str
    files: dict[str, bytes | None]
    """The script, and every file that it counts."""
    settings: list[str]
    """The settings files that those mention."""


_known: dict[str, Script] = {}


def words(command: str) -> Iterator[str]:
    for single, double, bare in _WORD.findall(command):
        yield single or double or bare
        if not bare:
            yield from words(single or double)


@functools.lru_cache(maxsize=1024)
def _on_path(word: str, path: str) -> str | None:
    found = shutil.which(word, path=path)
    return found if found and os.path.abspath(found).startswith(os.getcwd() + "/") else None


def _places(word: str, folders: list[str]) -> list[str]:
    """Where a word may point: as it stands, or from a folder, as in "$(dirname "$0")/lib.sh" and "$PWD/lib.sh"."""
    rest = re.sub(r"^(\$[^/]*)?/", "", word)
    return [word, rest, *(os.path.join(folder, rest) for folder in folders)]


def _with_folders(listed: Iterable[str], beside: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each word that could be a path, the word before it, and the folders that the command has been in."""
    previous, folders = "", [beside] if beside else []
    for word in listed:
        if STAGING_PREFIX not in word and "\0" not in word and len(word) < 1000:
            if previous in ("cd", "pushd"):
                folders = [*filter(os.path.isdir, _places(word, folders[:1])), *folders][:10]
            yield previous, word, folders
        previous = word


def named_settings(listed: Iterable[str], beside: str = "") -> Iterator[str]:
    for _, word, folders in _with_folders(listed, beside):
        if word.endswith(SETTINGS):
            yield from map(os.path.abspath, filter(os.path.isfile, _places(word, folders)))


def named_scripts(listed: Iterable[str], beside: str = "") -> Iterator[tuple[str, str]]:
    """Each word that names a script, with the script's absolute path."""
    f_names_script = False
    for previous, word, folders in _with_folders(listed, beside):
        if previous in ("-m", "import", "from") and re.fullmatch(r"\w[\w.]*", word):
            modules = Modules((*map(os.path.abspath, folders), os.getcwd()))
            module = modules.get(f"{word}.__main__") or modules.get(word)
            if module and module.path:
                yield word, module.path
                continue
        evident = word.endswith(ENDINGS) or _INTERPRETER(previous) or (previous == "-f" and f_names_script)
        f_names_script = f_names_script or bool(_TAKES_SCRIPT_AFTER_F(word))
        places = _places(word, folders) if evident or (folders and "/" in word) else [word] if "/" in word else []
        on_path = None if "/" in word else _on_path(word, os.environ.get("PATH", ""))
        for place in dict.fromkeys([*places, on_path] if on_path else places):
            if evident or os.access(place, os.X_OK):
                path = os.path.abspath(place)
                if (pinned_files.pinned().get(path) is not None or os.path.isfile(path)) and not _is_installed(path):
                    yield word, path


def script(path: str) -> Script:
    known = _known.get(path)
    if known is None or any(pinned_files.read(file) != content for file, content in known.files.items()):
        units: dict[str, str] = {}
        known = Script("", {}, [])
        _gather(path, units, known)
        known = _known[path] = replace(known, digest=digest_of(sorted(units.items())))
    return known


def data_digest(path: str) -> str:
    """A task reads such a file for itself, so it counts as it is on disk."""
    try:
        status = os.stat(path)
        return _DATA + _hashed(
            path, status.st_ctime_ns, status.st_size, status.st_ctime > time.time() - 2 and time.time()
        )
    except OSError:
        return _DATA + "absent"


@functools.lru_cache(maxsize=4096)
def _hashed(path: str, *version: float) -> str:
    return hash_file(path)


def listing_digest(found: list[str]) -> str:
    return _LISTING + digest_of(sorted(found))


def change(name: str, known: str) -> str:
    if known.startswith(_LISTING):
        return f"other files match {name}"
    return f"file {name} changed" if is_data(known) else f"script {name}, or something that it uses, changed"


def is_data(known: str) -> bool:
    return known.startswith(_DATA)


def module_digest(path: str) -> str:
    """A digest of one module and its libraries' versions, for when each module that it imports is listed too."""
    modules = Modules()
    try:
        outline = modules.script(path).outline
    except UserError:
        return _ALONE + "broken"
    pieces = [piece for statement in outline.pieces for piece in (statement, *(statement.members or ()))]
    imported = {*outline.imported, *(name for piece in pieces for name in piece.references if name[0] != ":")}
    tops = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {"", "contrib"}
    versions = [(top, modules.version(top)) for top in sorted(tops) if modules.spec(top) and not modules.get(top)]
    return _ALONE + digest_of([[piece.digest for piece in pieces], outline.aliases, outline.stars, versions])


def digest_now(name: str, known: str) -> str:
    """Return a file's present digest, of the same kind as a known one."""
    if known.startswith(_LISTING):
        return listing_digest(globbing.paths(name))
    path = os.path.abspath(name)
    if is_data(known):
        return data_digest(path)
    if known.startswith(_ALONE):
        return module_digest(path)
    return script(path).digest


def is_unchanged(name: str, known: str) -> bool:
    return digest_now(name, known) == known


def _gather(path: str, units: dict[str, str], found: Script) -> None:
    files = found.files
    if path in files:
        return
    if os.path.isfile(path) and (status := os.stat(path)).st_size > LARGEST:  # a compiled program
        units[file_name(path)] = f"{status.st_size} {status.st_mtime_ns}"
        files[path + "/too large to pin"] = None
        return
    content = files[path] = pinned_files.read(path)
    folder = os.path.dirname(path)
    mentioned: list[str] | None = None
    if content is not None and (path.endswith(".py") or re.match(rb"#![^\n]*python", content)):
        reach = Reach(Modules(_search_folders(folder)))
        try:
            reach.add_whole(reach.modules.script(path), as_script=True)
            units.update(reach.units())
            files.update({module.path: pinned_files.read(module.path) for module in reach.entered if module.path})
            mentioned = [*sorted(reach.words), *(file for top in sorted(reach.unfound) for file in _near(top))]
        except UserError:  # written for another Python, or broken: it counts by its bytes
            files.update({file: pinned for file, pinned in pinned_files.pinned().items() if file.endswith(".py")})
    if mentioned is None:
        units[file_name(path)] = "absent" if content is None else digest(content)
        mentioned = [] if not content or b"\0" in content else list(words(content.decode(errors="replace")))
    found.settings.extend(named_settings(mentioned, beside=folder))
    for _, other in named_scripts(mentioned, beside=folder):
        _gather(other, units, found)


@functools.cache
def _near(module: str) -> list[str]:
    """The files of a module that a script may find once it has changed its search path."""
    forms = (f"{module}.py", f"{module}/__init__.py")
    matches = sorted(path for depth in ("*/", "*/*/") for form in forms for path in glob.glob(depth + form))
    packages = (os.path.dirname(path) for path in matches if path.endswith("/__init__.py"))
    return [
        *matches,
        *sorted(path for top in packages for path in glob.glob(f"{glob.escape(top)}/**/*.py", recursive=True)),
    ]


def _search_folders(folder: str) -> tuple[str, ...]:
    """Where a script's imports may lie. Scripts often put a folder near them on sys.path."""
    here, folders = os.getcwd(), [folder]
    while folders[-1].startswith(here + "/"):
        folders.append(os.path.dirname(folders[-1]))
    near = [os.path.join(above, name) for above in folders for name in ("src", "lib", "python", "utils", "scripts")]
    return (*folders, here, *filter(os.path.isdir, near))
