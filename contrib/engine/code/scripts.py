"""The scripts that a command names, and a digest of each with all of the project that it uses."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from contrib.engine import sources
from contrib.engine.code.modules import Modules
from contrib.engine.code.reach import Reach
from contrib.engine.naming import digest, digest_of, file_name
from contrib.engine.stamps import BULK_BYTES, STAGING_PREFIX
from contrib.errors import UserError

_ENDINGS = (
    *(".py", ".sh", ".bash", ".R", ".r", ".C", ".cxx", ".cpp", ".jl", ".pl", ".rb", ".js"),
    *(".awk", ".sed", ".sql", ".m", ".ipynb", ".gp"),
)
_TAKES_SCRIPT_AFTER_F = re.compile(r"(.*/)?([gm]?awk|sed|make|jq|psql)").fullmatch
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|bash|sh|source|\.|Rscript|perl|julia)").fullmatch
_WORD = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|([^\s'"`;&|<>()=]+)""")
_ALONE = "module:"
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/dev/", "/proc/", os.path.join(sys.prefix, ""))


@dataclass(frozen=True)
class Script:
    digest: str
    files: dict[str, bytes | None]
    """The script, and every file that it counts."""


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


def named_scripts(listed: Iterable[str], beside: str = "") -> Iterator[tuple[str, str]]:
    """Each word that names a script, with the script's absolute path."""
    previous, f_names_script = "", False
    for word in listed:
        if previous == "-m" and re.fullmatch(r"[\w.]+", word):
            modules = Modules((os.getcwd(),))
            module = modules.get(f"{word}.__main__") or modules.get(word)
            if module and module.path:
                yield word, module.path
        elif STAGING_PREFIX not in word and "\0" not in word and len(word) < 1000:
            evident = word.endswith(_ENDINGS) or _INTERPRETER(previous) or (previous == "-f" and f_names_script)
            places = [word if "/" in word or evident else None]
            places.append(None if "/" in word else _on_path(word, os.environ.get("PATH", "")))
            # "$(dirname "$0")/lib.sh" and "$HERE/lib.sh"
            places.append(os.path.join(beside, re.sub(r"^(\$[^/]*)?/", "", word)) if beside and evident else None)
            for place in filter(None, places):
                if evident or os.access(place, os.X_OK):
                    path = os.path.abspath(place)
                    present = sources.pinned().get(path) is not None or os.path.isfile(path)
                    if present and not path.startswith(_SYSTEM):
                        yield word, path
        previous, f_names_script = word, f_names_script or bool(_TAKES_SCRIPT_AFTER_F(word))


def script(path: str) -> Script:
    known = _known.get(path)
    if known is None or any(sources.read(file) != content for file, content in known.files.items()):
        units: dict[str, str] = {}
        files: dict[str, bytes | None] = {}
        _gather(path, units, files)
        known = _known[path] = Script(digest_of(sorted(units.items())), files)
    return known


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


def is_unchanged(name: str, known: str) -> bool:
    """Whether a file still has this digest, from `script` or from `module_digest`."""
    path = os.path.abspath(name)
    return known == (module_digest(path) if known.startswith(_ALONE) else script(path).digest)


def _gather(path: str, units: dict[str, str], files: dict[str, bytes | None]) -> None:
    if path in files:
        return
    if os.path.isfile(path) and (status := os.stat(path)).st_size > BULK_BYTES // 16:  # a compiled program
        units[file_name(path)] = f"{status.st_size} {status.st_mtime_ns}"
        files[path + "/too large to pin"] = None
        return
    content = files[path] = sources.read(path)
    folder = os.path.dirname(path)
    mentioned: Iterable[str] | None = None
    if content is not None and (path.endswith(".py") or re.match(rb"#![^\n]*python", content)):
        reach = Reach(Modules(_search_folders(folder)))
        try:
            reach.add_whole(reach.modules.script(path), as_script=True)
            units.update(reach.units())
            files.update({module.path: sources.read(module.path) for module in reach.entered if module.path})
            mentioned = sorted(reach.words)
        except UserError:  # written for another Python, or broken: it counts by its bytes
            files.update({file: pinned for file, pinned in sources.pinned().items() if file.endswith(".py")})
    if mentioned is None:
        units[file_name(path)] = "absent" if content is None else digest(content)
        mentioned = [] if not content or b"\0" in content else words(content.decode(errors="replace"))
    for _, other in named_scripts(mentioned, beside=folder):
        _gather(other, units, files)


def _search_folders(folder: str) -> tuple[str, ...]:
    """Where a script's imports may lie. Scripts often put a folder near them on sys.path."""
    here, folders = os.getcwd(), [folder]
    while folders[-1].startswith(here + "/"):
        folders.append(os.path.dirname(folders[-1]))
    near = [os.path.join(above, name) for above in folders for name in ("src", "lib", "python", "utils", "scripts")]
    return (*folders, here, *filter(os.path.isdir, near))
