"""A `.STALE` file beside each result that a run could not bring up to date."""

import contextlib
import os
import time

from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.outputs.artifacts import LocalArtifact
from contrib.engine.planning.graph import Kind, Node, without_wrappers
from contrib.engine.state.entries import Marked
from contrib.engine.state.journal import Journal

SUFFIX = ".STALE"


def update_marks(journal: Journal, nodes: list[Node], requested: list[Node], *, add: bool) -> list[str]:
    """Remove the marks of complete tasks. With `add`, mark the stale results and return their names.

    A result is an output of a requested task, or any output in the results folder.
    """
    results = file_name(folder("results")) + "/"
    wanted = set(without_wrappers(requested))
    stale = []
    for node in nodes:
        if node.kind is Kind.EXTERNAL:
            continue
        if node.complete and journal.marked:
            for artifact in node.outputs:
                _unmark(journal, artifact.name)
        elif not node.complete and add and node.key in journal.records:
            for artifact in node.outputs:
                is_result = node in wanted or artifact.name.startswith(results)
                if is_result and isinstance(artifact, LocalArtifact) and artifact.exists():
                    _mark(journal, artifact.name)
                    stale.append(artifact.name)
    return stale


def _mark(journal: Journal, name: str) -> None:
    journal.add(Marked(name, True))
    when = time.strftime("%Y-%m-%d %H:%M %Z")
    with contextlib.suppress(OSError), open(name + SUFFIX, "w") as file:
        file.write(f"{name} is from an earlier run. The run of {when} could not bring it up to date.\n")


def _unmark(journal: Journal, name: str) -> None:
    if name in journal.marked:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name + SUFFIX)
        journal.add(Marked(name, False))
