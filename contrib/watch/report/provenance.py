"""The journal as a graph: which task made each file, and from what."""

import collections
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field

from contrib.digests import digest_of
from contrib.engine.planning.fingerprint import SETTING
from contrib.engine.state.journal import Journal, Record, Stamped

_LARGE_MERGE = 20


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
        self._joint_stamps = functools.cache(self._find_joint_stamps)
        for task in self.tasks.values():
            self._link(task)
        self._behind = functools.lru_cache(4)(lambda merged: _Ancestry(_ancestors(merged)))

    def _find_joint_stamps(self, key: str) -> set[str]:
        """What a reader would now record for a wrapper, or for a task with very many outputs or with none."""
        if key in self.journal.members:
            return {digest_of(self.journal.members[key].provided)}
        record = self.tasks[key].record
        return {digest_of(record.outputs), digest_of([("", f"{record.run} {record.usage.started}")])}

    def maker_of(self, stamped: Stamped) -> Made | None:
        """The task that made this very content. One with a joint stamp stands under its own key."""
        name, stamp = stamped
        return self.tasks[name] if name in self.tasks and stamp in self._joint_stamps(name) else self._made.get(stamped)

    def _link(self, task: Made) -> None:
        record, members = task.record, self.journal.members
        queue = [*record.inputs, *(item for group in record.yields for one in group for item in one.inputs)]
        opened = set()
        for stamped in queue:
            if stamped[0] not in members or stamped[1] not in self._joint_stamps(stamped[0]):
                task.inputs.append(stamped)
                if (maker := self.maker_of(stamped)) is None:
                    task.sources.append(stamped)
                elif maker is not task:
                    task.above.add(maker)
            elif stamped[0] not in opened:
                opened.add(stamped[0])
                queue += members[stamped[0]].provided

    def lineage(self, task: Made) -> Lineage:
        """All that a task's outputs came from, nearest first. What lies behind a large merge is gone through once."""
        near = list(_ancestors({task}, widest=_LARGE_MERGE))
        far = self._behind(frozenset().union(*(member.above for member in near if len(member.above) > _LARGE_MERGE)))
        own = _Ancestry(member for member in near if member not in far.members)
        steps = [step_of(records + far.groups.get(key, [])) for key, records in own.groups.items()]
        steps += [step for key, step in far.steps.items() if key not in own.groups]
        return Lineage(steps, sorted(far.sources | own.sources, key=operator.itemgetter(0)))


class _Ancestry:
    def __init__(self, members: Iterable[Made]) -> None:
        self.members = dict.fromkeys(members)
        self.groups: dict[tuple[str, str], list[Record]] = {}
        for member in self.members:
            self.groups.setdefault((member.record.family, member.record.code), []).append(member.record)
        sources = {stamped for member in self.members for stamped in member.sources}
        self.sources = dict.fromkeys(sorted(sources, key=operator.itemgetter(0)))

    @functools.cached_property
    def steps(self) -> dict[tuple[str, str], Step]:
        return {key: step_of(records) for key, records in self.groups.items()}


def _ancestors(level: Set[Made], widest: float = math.inf) -> Iterator[Made]:
    """These tasks and all above them, but not above one that has more than `widest` right above it."""
    seen = set(level)
    while level:
        yield from sorted(level, key=lambda member: member.number)
        level = {other for member in level if len(member.above) <= widest for other in member.above} - seen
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
