"""What the end of a run means for the failures and the runs that are on record."""

from contrib.engine.graph import Node
from contrib.engine.journal import Forget, Journal, Run


def drop_settled_failures(journal: Journal, run: Run, nodes: list[Node]) -> None:
    """Those of tasks that are complete again, and of tasks that the same request has succeeded without."""
    if not (journal.failures and nodes):
        return
    complete, makers = {node.key for node in nodes if node.complete}, journal.makers()
    outdone = {earlier.id for earlier in journal.runs.values() if run.succeeded and earlier.roots == run.roots}
    for key, failure in list(journal.failures.items()):
        record = journal.records.get(key)
        if key in complete:
            journal.add(record or Forget(key))
        elif failure.run in outdone and not failure.unfinished:
            # Added again, a record would pass for the maker of files that another task has made since.
            stands = record and all(makers[name] is record for name, _ in record.outputs)
            journal.add(record if record and stands else Forget(key))


def _families(run: Run) -> frozenset[str]:
    return frozenset(key.partition("(")[0] for key in run.roots)


def is_news(journal: Journal, run: Run) -> bool:
    """A run that ran nothing is put on record if it failed, or if the last run or the last of its kind did."""
    earlier = list(journal.runs.values())
    alike = [other for other in earlier if _families(other) == _families(run)]
    same = [other for other in alike if other.roots == run.roots]
    return bool(earlier) and not all(other.succeeded for other in (run, *earlier[-1:], *alike[-1:], *same[-1:]))


def replaced_runs(journal: Journal) -> set[str]:
    """The runs after which the same families were asked for, under other parameters, and succeeded."""
    succeeded: set[frozenset[str]] = set()
    replaced = set()
    for run in reversed(journal.runs.values()):
        if _families(run) in succeeded:
            replaced.add(run.id)
        elif run.succeeded:
            succeeded.add(_families(run))
    return replaced
