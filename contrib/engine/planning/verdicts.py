"""The part of a plan that tracked and plain tasks share: what each node gives its readers, and its record."""

import functools
from collections.abc import Iterable

import luigi

from contrib.engine.base.naming import find_class, from_stored_parameters
from contrib.engine.outputs.artifacts import Artifact, Derived, Look
from contrib.engine.planning.borrowing import Borrowing
from contrib.engine.planning.fingerprint import Fingerprints
from contrib.engine.planning.graph import MOST_LISTED, Graph, Kind, Node, State
from contrib.engine.planning.made_files import MadeFiles
from contrib.engine.planning.reviving import Reviving
from contrib.engine.state.entries import TERMS, Record, Stamped, Usage, Yielded
from contrib.engine.state.journal import Journal
from contrib.engine.state.kept_store import KeptStore
from contrib.engine.state.shared_store import SharedStore
from contrib.engine.tracking.uses import CurrentUses


class Verdicts:
    def __init__(self, journal: Journal, run: str = "") -> None:
        self.journal, self.run = journal, run
        self.graph = Graph()
        self.fingerprints = Fingerprints(journal)
        self.made = MadeFiles(journal, self.graph)
        self.borrowing = Borrowing(self.made)
        self.uses = CurrentUses(journal, self.made.is_made)
        self.kept = KeptStore()
        self.reviving = Reviving()
        self.has_temporaries = False
        self.has_borrowers = False
        self.has_accepted = False
        self.undecided: set[Node] = set()
        """The nodes whose requirements are not final yet. Any temporary output may turn out to be one."""
        self.forced: set[Node] = set()
        """The nodes that earlier passes of this run have been forced to run."""
        self.ran: dict[Node, None] = {}
        """As in Luigi, a task that has run is not asked again whether it is `complete()`."""

    @functools.cached_property
    def shared(self) -> SharedStore | None:
        return SharedStore.configured()

    def set_provides(self, node: Node) -> None:
        """Decide what counts for the node's readers, where that is not simply its outputs."""

        def of_members() -> list[tuple[str, Look]]:
            return [(item.name, self.look(dep, item)) for dep in node.deps for item in dep.provides]

        def of_outputs() -> list[tuple[str, Look]]:
            return [(item.name, self.look(node, item)) for item in node.outputs]

        def of_last_run() -> list[tuple[str, Look]]:
            stamp = f"{node.record.run} {node.record.usage.started}" if node.record else ""
            return [("", (stamp, None))]

        if node.kind is Kind.WRAPPER:
            node.provides = [*node.outputs, Derived(node.key, of_members)]
        elif not node.outputs or not all(artifact.tracked for artifact in node.outputs):
            node.provides = [*node.outputs, Derived(node.key, of_last_run)]
        elif len(node.outputs) > MOST_LISTED:
            node.provides = [Derived(node.key, of_outputs)]
        elif node.record and node.record.effect:
            effect = node.record.effect
            node.provides = [*node.outputs, Derived(node.key, lambda: [("", (effect, None))])]
        else:
            node.provides = node.outputs

    def look(self, node: Node, artifact: Artifact) -> Look:
        """Look at an output. A temporary output that is gone keeps its recorded stamp."""
        seen = artifact.look(self.journal)
        if seen[0] is None and artifact.temporary and node.record:
            return dict(node.record.outputs).get(artifact.name), None
        return seen

    def provided(self, node: Node) -> list[Stamped]:
        if node.provided is None:
            node.provided = [(artifact.name, self.look(node, artifact)[0]) for artifact in node.provides]
        return node.provided

    def inputs(self, node: Node) -> list[Stamped]:
        return [stamped for dep in node.deps for stamped in self.provided(dep)]

    def settled_inputs(self, deps: Iterable[Node]) -> list[Stamped]:
        """Return the stamps from those of these nodes that are complete."""
        return [stamped for dep in deps if dep.complete for stamped in self.provided(dep)]

    def succeeded(self, node: Node, record: Record | None, state: State = State.DONE) -> None:
        node.record = record
        node.provided = None
        node.needed = False
        node.replayed = 0
        node.set(state)
        self.set_provides(node)
        if record and node.provides is node.outputs and node.kind is Kind.TRACKED:
            node.provided = record.outputs

    def revive(self, nodes: list[Node], reader: Node | None = None) -> list[Node]:
        """A reader of these nodes must run. Make stale those whose temporary outputs are gone, and return them."""
        return self.reviving.revive(nodes, reader) if self.has_temporaries else []

    def recall(self, yielded: Yielded, record: Record) -> luigi.Task | None:
        """Make a task that was yielded in an earlier run. Return None if its class or its defaults have changed."""
        try:
            cls = find_class(yielded.name)
            if self.fingerprints.codebase.defaults(cls) != record.defaults.get(cls.get_task_family()):
                return None
            return from_stored_parameters(cls, yielded.parameters)
        except Exception:
            return None

    def new_record(
        self, node: Node, inputs: list[Stamped], outputs: list[Stamped], usage: Usage, terms: int = TERMS
    ) -> Record:
        record = Record(node.key, node.family, node.parameters, "", {}, inputs, outputs, self.run, usage)
        if node.kind is Kind.TRACKED:
            code = self.fingerprints.code(node, terms)
            if code.id not in self.journal.codes:
                self.journal.add(code)
            record.code, record.terms = code.id, terms
            record.temporary = [artifact.name for artifact in node.outputs if artifact.temporary]
            record.protected = [artifact.name for artifact in node.outputs if artifact.protected]
        return record
