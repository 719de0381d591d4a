"""A command that is typed in a subfolder goes up to its project, as git does."""

import itertools
import os
import sys
from pathlib import Path

_SIGNS = (".greenpipe", "luigi.cfg", "tasks.py")
_STAY = ("init", "query", "data", "snakemake", "scheduler")
"""These commands take the current folder as it is."""
_NAME_RESULTS = ("run", "why", "graph")


def find_project() -> Path | None:
    """Return the nearest folder, here or above, that is a project. A stranger's, as in /tmp, does not count."""
    here = Path.cwd()
    owners = (os.getuid(), here.stat().st_uid)
    for folder in (here, *here.parents):
        signs = [folder / name for name in _SIGNS if os.path.exists(folder / name)]
        if signs:
            return folder if folder.stat().st_uid in owners or folder == here else None
    return None


def start_again_in_project() -> None:
    """Luigi has read this folder's settings already, so the command starts anew."""
    words = sys.argv[1:]
    if not words or words[0] in _STAY or words[0].startswith("-") or _names_module_here(words):
        return
    project = find_project()
    if project is None or project == Path.cwd():
        return
    moved = _seen_from(project, words)
    renamed = "".join(f", with {new} for {old}" for old, new in zip(words, moved, strict=True) if old != new)
    print(f"In the project {project}{renamed}.", file=sys.stderr, flush=True)
    program = os.path.abspath(sys.argv[0])
    os.chdir(project)
    os.execv(sys.executable, [sys.executable, program, *moved])


def _names_module_here(words: list[str]) -> bool:
    pieces = [piece for word in words for piece in word.split("=", 1)]
    modules = [word for flag, word in itertools.pairwise(pieces) if flag == "--module"]
    return any(os.path.exists(name) or os.path.exists(name.replace(".", "/") + ".py") for name in modules)


def _seen_from(project: Path, words: list[str]) -> list[str]:
    """Rewrite the paths among the arguments, so that they name the same files from the project's folder."""
    moved = words[:1]
    is_result = words[0] in _NAME_RESULTS
    for before, word in itertools.pairwise(words):
        is_result &= not word.startswith("-")
        flag, value = before, word
        if word.startswith("--") and "=" in word:
            flag, value = word.split("=", 1)
        looks_like_path = "." in value or "/" in value
        is_path = flag in ("--output", "-o") or (looks_like_path and (is_result or os.path.exists(value)))
        if is_path and not os.path.isabs(value) and "://" not in value:
            word = word.removesuffix(value) + os.path.relpath(value, project)
        moved.append(word)
    return moved
