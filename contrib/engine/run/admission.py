"""Before tasks may run, they are checked and their files are locked against other runs."""

import os
import time

from contrib.engine.base import extensions, resources
from contrib.engine.base.settings import greenpipe
from contrib.engine.display.live import Display
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.planning.plan import Plan
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.run.executors import placement
from contrib.engine.run.orders import refuse_protected
from contrib.engine.state.run_locks import Conflict, RunLock
from contrib.engine.worker.process import RUN_VARIABLE
from contrib.errors import UserError

PROBLEMS_LISTED = 10


class Admission:
    def __init__(self, plan: Plan, lock: RunLock, settings: greenpipe, display: Display) -> None:
        self._plan, self._lock, self._settings, self._display = plan, lock, settings, display
        self._checked: set[Node] = set()
        self.clusters: set[str] = set()
        """The clusters that the checked tasks would run on."""
        self.conflict: Conflict | None = None

    def admit(self, nodes: list[Node]) -> bool:
        """Check and lock nodes that turn up during a run. Return False if another run holds their files."""
        self.check(nodes)
        self.report_problems(nodes)
        if not self.lock([*nodes, *(dep for node in nodes for dep in node.deps)]):
            return False
        self._display.expect(nodes)
        return True

    def check(self, nodes: list[Node]) -> None:
        """Refuse now what is certain to be refused later."""
        for node in nodes:
            may_run = node.state in (State.STALE, State.WAITING) and node.kind is not Kind.WRAPPER
            if may_run and node not in self._checked:
                self._checked.add(node)
                self._check(node)

    def _check(self, node: Node) -> None:
        if isinstance(node.task, TrackedTask) and resources.member(node.task, "check"):
            node.task.check()
        cluster = placement(node, self._settings)[0]
        for extension in extensions.active:
            extension.check(node.task, cluster)
        self.clusters.add(cluster)
        if node.kind is Kind.TRACKED and node.state is State.STALE:
            refuse_protected(node, self._settings)
            _refuse_appending(node)

    def report_problems(self, nodes: list[Node]) -> bool:
        """Show the missing inputs and the errors in planning. Return whether there are any."""
        problems: list[str] = []
        advice: list[str] = []
        for node in nodes:
            if node.state is State.BROKEN:
                problems += node.reasons
            elif node.state is State.MISSING:
                problems += [f"MISSING {node.key}: {reason}" for reason in node.reasons]
                for artifact in node.outputs:
                    if maker := self._plan.graph.maker(artifact.name):
                        advice.append(f"{maker.key} makes {artifact.name}: require that task, and not the file.")
        lines = list(dict.fromkeys(problems + advice))
        for line in lines[:PROBLEMS_LISTED]:
            self._display.say(line, "bold red")
        if len(lines) > PROBLEMS_LISTED:
            self._display.say(f"and {len(lines) - PROBLEMS_LISTED:,} more")
        return bool(lines)

    def lock(self, nodes: list[Node]) -> bool:
        """Lock what these nodes may write, and what they read. Return False if another run is in the way."""
        writes: list[str] = []
        reads: list[str] = []
        for node in nodes:
            names = [artifact.name for artifact in node.outputs]
            if node.kind is Kind.EXTERNAL or (node.complete and not any(item.temporary for item in node.outputs)):
                reads += names
            elif node.kind is not Kind.WRAPPER:
                writes += names or [node.key]
        self.conflict = self._lock.extend(writes, reads)
        return self.conflict is None

    def wait_for_other_run(self) -> None:
        conflict = self.conflict
        if conflict is None:
            return
        if conflict.holder.run == os.environ.get(RUN_VARIABLE):
            raise UserError(
                f"A task has started a run that needs {conflict.file}, which its own run holds. Use `yield`."
            )
        self.conflict = None
        self._plan.just_seen.clear()
        self._plan.journal.flush()
        self._lock.release()  # two runs that each kept their locks could wait for each other
        self._display.note(f"Waiting for {conflict.holder}, which also uses {conflict.file}.")
        while conflict.run.is_alive():
            time.sleep(0.1)
        self._plan.journal.refresh()


def _refuse_appending(node: Node) -> None:
    """A task of luigi.contrib, such as CopyToTable, adds to its target. A second run would add everything again."""
    if not any(base.__module__.startswith("luigi.contrib") for base in type(node.task).__mro__):
        return
    for artifact in node.outputs:
        if not artifact.tracked and artifact.exists():
            raise UserError(
                f"{node.key} is stale, but running it again would add to what it wrote before. "
                f"Remove its rows and its entry in the marker table ({artifact.name}), and run again."
            )
