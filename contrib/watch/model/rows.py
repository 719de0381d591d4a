"""The planner's verdicts as plain data, which can pass between processes and into the page."""

import msgspec

from contrib.engine.display.verdict import Verdict
from contrib.engine.state.entries import Failure, Record, Stamped, Usage
from contrib.engine.state.journal import Journal


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """The last time that a task ran."""

    run: str
    usage: Usage
    cause: str = ""
    """Why it failed, if it did."""
    reasons: list[str] = []
    commands: list[str] = []
    is_restored: bool = False
    """`run` only put an earlier result back. The usage and the commands are from the time when that was made."""


class TaskRow(msgspec.Struct, array_like=True, gc=False):
    key: str
    kind: str
    verdict: Verdict
    reasons: list[str]
    needs: list[int]
    """The places in the table of the tasks that it requires or has yielded."""
    outputs: list[Stamped]
    recipe: int | None
    attempt: Attempt | None
    flags: str
    """Its parameters, as flags for a shell."""
    request: int = 0

    @property
    def family(self) -> str:
        return self.key.partition("(")[0]


class Recipe(msgspec.Struct):
    """What a task was made with, besides its declared inputs. Many tasks share one."""

    code: str
    values: dict[str, str]
    """Settings and config values. They are empty for a task that is out of date, because only today's are known."""
    used: list[tuple[str, str, str]]
    """The kind, name and stamp of each program, script, image, variable and further file."""
    accepted: list[str]


class CodeList(msgspec.Struct):
    own: list[tuple[str, str]]
    """The user's functions and constants, each with its digest."""
    shipped: dict[str, int]
    """For each module that comes with greenpipe, how many of its parts are used."""
    libraries: list[tuple[str, str]]


class Rerun(msgspec.Struct):
    """The words that go before and after a task in a command that reruns it."""

    before: str = ""
    after: str = ""
    names_task: bool = True
    """False where a task is named by a file that it makes, as in a Snakefile."""


class Table(msgspec.Struct):
    tasks: list[TaskRow] = []
    """Each comes after those that it needs."""
    recipes: list[Recipe] = []
    codes: dict[str, CodeList] = {}
    reruns: list[Rerun] = []


class Survey(msgspec.Struct):
    """The plan of one request."""

    table: Table = msgspec.field(default_factory=Table)
    roots: list[int] = []
    """The tasks that were asked for, with each wrapper's members in its place."""
    root_keys: list[str] = []
    problem: str = ""
    """Why the request cannot be planned."""
    is_excluded: bool = False
    """The request is for data that may no longer be used, so it is no part of the project."""
    try_again: bool = False
    withheld: set[str] = set()
    """The keys that its tasks name in `withheld_settings`."""
    private: set[str] = set()
    """The values of private parameters, which a file's name or content may hold. They go no further than `Standing`."""


def attempt_of(journal: Journal, key: str) -> Attempt | None:
    entry: Record | Failure | None = journal.failures.get(key) or journal.records.get(key)
    if isinstance(entry, Failure):
        return Attempt(entry.run, entry.usage, entry.cause)
    if entry:
        return Attempt(entry.run, entry.usage, "", entry.reasons, entry.commands, entry.is_restored)
    return None
