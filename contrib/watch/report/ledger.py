"""The journal as a graph: which task made each file, and from what."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field

from contrib.engine.fingerprint import SETTING
from contrib.engine.journal import Journal, Record, Stamped


@dataclass(eq=False, slots=True)
class Made:
    """A task's last success, among the others."""

    record: Record
    number: int
    inputs: list[Stamped] = field(default_factory=list)
    """With those that it yielded, and with each wrapper replaced by its members."""
    above: set["Made"] = field(default_factory=set)
    sources: list[Stamped] = field(default_factory=list)
    """The inputs that no task on record made, as they then were."""


@dataclass(frozen=True)
class Step:
    """Tasks of a family that ran from the same code."""

    family: str
    code: str
    tasks: int
    config: dict[str, list[str]]
    """The keys read in each file."""
    further: dict[str, str]
    """Digests of scripts, containers and the like."""


@dataclass(frozen=True)
class Lineage:
    steps: list[Step]
    sources: list[Stamped]


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        makers = journal.makers()
        # A task whose outputs have all been made again by another, under other parameters say, is history.
        current = (
            record
            for record in journal.records.values()
            if not record.outputs or any(makers[name] is record for name, _ in record.outputs)
        )
        self.tasks = {record.key: Made(record, number) for number, record in enumerate(current)}
        self.makers = {name: self.tasks[record.key] for name, record in makers.items()}
        self._made = {stamped: task for task in self.tasks.values() for stamped in task.record.outputs}
        for task in self.tasks.values():
            self._link(task)

    def maker_of(self, stamped: Stamped) -> Made | None:
        """The task that made this very content. One without outputs stands under its own key."""
        return self._made.get(stamped) or self.tasks.get(stamped[0])

    def _link(self, task: Made) -> None:
        record, members = task.record, self.journal.members
        queue = [*record.inputs, *(item for group in record.yields for one in group for item in one.inputs)]
        opened = set()
        for stamped in queue:
            if stamped[0] not in members:
                task.inputs.append(stamped)
                if (maker := self.maker_of(stamped)) is None:
                    task.sources.append(stamped)
                elif maker is not task:
                    task.above.add(maker)
            elif stamped[0] not in opened:
                opened.add(stamped[0])
                queue += members[stamped[0]].provided

    def lineage(self, task: Made) -> Lineage:
        """All that a task's outputs came from, nearest first."""
        groups: dict[tuple[str, str], list[Made]] = collections.defaultdict(list)
        sources: set[Stamped] = set()
        for ancestor in _ancestors(task):
            groups[ancestor.record.family, ancestor.record.code].append(ancestor)
            sources.update(ancestor.sources)
        steps = [step_of([member.record for member in group]) for group in groups.values()]
        return Lineage(steps, sorted(sources, key=lambda stamped: stamped[0]))


def _ancestors(task: Made) -> Iterator[Made]:
    seen, level = {task}, {task}
    while level:
        yield from sorted(level, key=lambda member: member.number)
        level = {other for member in level for other in member.above} - seen
        seen |= level


def settings_of(record: Record) -> dict[str, str]:
    return {name: digest for name, digest in record.facts.items() if name.startswith(SETTING)}


def step_of(records: list[Record]) -> Step:
    """It holds no digest of a setting, which would give a small number away to anyone who tried a few."""
    keys: dict[str, set[str]] = collections.defaultdict(set)
    for read in {read for record in records for read in record.reads}:
        if read.aspect != "kind":
            keys[read.file].add(".".join(map(str, read.keys)) or "(all of it)")
    further = {}
    for name, digest in {
        item for record in records for table in (record.scripts, record.facts) for item in table.items()
    }:
        if name.startswith(SETTING):
            keys["settings"].add(name.removeprefix(SETTING))
        else:
            further[name] = digest
    config = {file: sorted(names) for file, names in sorted(keys.items())}
    return Step(records[0].family, records[0].code, len(records), config, dict(sorted(further.items())))
