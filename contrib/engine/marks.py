"""A `.STALE` file beside each result that a run could not bring up to date."""

import contextlib
import os
import time

from contrib.engine.artifacts import LocalArtifact
from contrib.engine.graph import Kind, Node, sources_of
from contrib.engine.journal import Journal, Marked
from contrib.engine.naming import file_name
from contrib.engine.settings import folder

SUFFIX = ".STALE"


def update_marks(journal: Journal, nodes: list[Node], requested: list[Node], *, add: bool) -> list[str]:
    """Results are the outputs of the requested tasks, and any in the results folder. Gives those that are stale."""
    results, wanted, stale = file_name(folder("results")) + "/", set(sources_of(requested)), []
    for node in nodes:
        if node.kind is Kind.EXTERNAL or (not journal.marked if node.complete else not add):
            continue
        for artifact in node.outputs:
            name = artifact.name
            if node.complete and name in journal.marked:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name + SUFFIX)
                journal.add(Marked(name, False))
            elif node.complete or not isinstance(artifact, LocalArtifact) or node.key not in journal.records:
                continue
            elif (node in wanted or name.startswith(results)) and artifact.exists():
                stale.append(name)
                journal.add(Marked(name, True))
                with contextlib.suppress(OSError), open(name + SUFFIX, "w") as file:
                    when = time.strftime("%Y-%m-%d %H:%M")
                    file.write(f"{name} is from an earlier run. The run of {when} could not bring it up to date.\n")
    return stale
