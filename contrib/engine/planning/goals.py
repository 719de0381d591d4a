"""What a run is asked to do: its roots, narrowed by --until and widened by --force-all and --force-from."""

import luigi

from contrib.engine.base import luigi_patches
from contrib.engine.base.settings import greenpipe
from contrib.engine.planning import overriding
from contrib.engine.planning.graph import Kind, Node, upstream_of
from contrib.engine.planning.plan import Plan
from contrib.errors import UserError, did_you_mean


def _families(text: str) -> set[str]:
    return set(text.replace(",", " ").split())


def _refuse_unknown(flag: str, names: set[str], known: set[str], loaded: set[str]) -> None:
    if unknown := names - known:
        name = min(unknown)
        advice = " It is known only once a checkpoint has run." if name in loaded else did_you_mean(name, known)
        raise UserError(f"{flag} {name}: this run has no such task.{advice}")


class Goals:
    def __init__(self, plan: Plan, tasks: list[luigi.Task], settings: greenpipe) -> None:
        self._plan, self._tasks = plan, tasks
        self._until, self._force_from = _families(settings.until), _families(settings.force_from)
        self._force_all = settings.force_all
        self.requested: list[Node] = []
        """The nodes that must be complete for the run to succeed."""
        self.nodes: list[Node] = []
        """Those, and everything above them."""
        self.beyond: list[Node] = []
        """The nodes that --until leaves out."""
        plan.accept_existing = settings.accept_existing
        if self._force_all or self._force_from:
            plan.force = self._is_forced

    def _is_forced(self, node: Node) -> bool:
        if node in self._plan.forced:
            return False
        if self._force_all or node.family in self._force_from or any(dep.forced for dep in node.upstream):
            return True
        record = self._plan.journal.records.get(node.key)
        if record is None:
            return False
        yielded = (item.key.partition("(")[0] for group in record.yields for item in group)
        return not self._force_from.isdisjoint(yielded)

    def judge(self) -> None:
        """Plan, or plan again. What a pass has forced is not forced twice."""
        self._plan.forced.update(node for node in self._plan.graph.nodes.values() if node.forced and node.complete)
        self._plan.start_over()
        self.requested = self._plan.judged(self._tasks)
        self.nodes = list(upstream_of(self.requested))
        if self._plan.has_borrowers and self._plan.borrowing.restore_edges(self.nodes):
            self._plan.start_over()
            self.requested = self._plan.judged(self._tasks)
            self.nodes = list(upstream_of(self.requested))
        if not self._plan.errors:
            self._check_names()
            overriding.check(self._plan, self.nodes)
        if self._until and not self._plan.errors:
            everything = self.nodes
            self.requested = [node for node in everything if node.family in self._until]
            self.nodes = list(upstream_of(self.requested))
            self.beyond = list(set(everything).difference(self.nodes))
        self._plan.revive(self.requested)  # a temporary output that is asked for by name must exist

    def _check_names(self) -> None:
        if not (self._until or self._force_from):
            return
        kinds = {node.family: node.kind for node in self.nodes}
        may_yield = any(node.is_generator and not node.complete for node in self.nodes if node.kind is Kind.TRACKED)
        loaded = set()
        if may_yield:
            loaded = {cls.get_task_family() for cls in luigi_patches.registered_classes()}
        _refuse_unknown("--until", self._until, {*kinds}, loaded)
        _refuse_unknown("--force-from", self._force_from, {*kinds, *loaded}, loaded)
        for name in self._force_from:
            if kinds.get(name) is Kind.PLAIN:
                raise UserError(f"--force-from {name}: a plain Luigi task cannot be rerun safely. Remove its outputs.")
