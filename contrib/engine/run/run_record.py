"""What the journal keeps about a whole run: its outcome, the shape of its graph, and the failures that still apply."""

from contrib.engine.base.masking import fit_to_share
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.planning.plan import Plan
from contrib.engine.state.journal import Forget, Journal, Members, Run

_OBSTACLES_KEPT = 10


def record_run(plan: Plan, run: Run, nodes: list[Node], *, did_work: bool) -> None:
    _drop_settled_failures(plan.journal, run, nodes)
    if did_work or (nodes and _is_news(plan.journal, run)):
        _describe_graph(run, nodes)
        _record_wrappers(plan, nodes)
        plan.journal.add(run)


def _drop_settled_failures(journal: Journal, run: Run, nodes: list[Node]) -> None:
    """A failure no longer applies if its task is complete again, or if the same request has succeeded without it."""
    if not journal.failures or not nodes:
        return
    complete = {node.key for node in nodes if node.complete}
    makers = journal.makers()
    superseded = set()
    if run.succeeded:
        superseded = {earlier.id for earlier in journal.runs.values() if earlier.roots == run.roots}
    for key, failure in list(journal.failures.items()):
        record = journal.records.get(key)
        if key in complete:
            journal.add(record or Forget(key))
        elif failure.run in superseded and not failure.unfinished:
            # Added again, a record would pass for the maker of files that another task has made since.
            if record and all(makers[name] is record for name, _ in record.outputs):
                journal.add(record)
            else:
                journal.add(Forget(key))


def _families(run: Run) -> frozenset[str]:
    return frozenset(key.partition("(")[0] for key in run.roots)


def _is_news(journal: Journal, run: Run) -> bool:
    """A run that ran nothing is recorded only if it failed, or if the last run or the last of its kind failed."""
    earlier = list(journal.runs.values())
    if not earlier:
        return False
    alike = [other for other in earlier if _families(other) == _families(run)]
    same = [other for other in alike if other.roots == run.roots]
    return not all(other.succeeded for other in (run, *earlier[-1:], *alike[-1:], *same[-1:]))


def replaced_runs(journal: Journal) -> set[str]:
    """Return the ids of the runs after which a run of the same families has succeeded."""
    succeeded: set[frozenset[str]] = set()
    replaced = set()
    for run in reversed(journal.runs.values()):
        if _families(run) in succeeded:
            replaced.add(run.id)
        elif run.succeeded:
            succeeded.add(_families(run))
    return replaced


def _describe_graph(run: Run, nodes: list[Node]) -> None:
    needs: dict[str, set[str]] = {}
    causes: dict[str, None] = {}
    for node in nodes:
        needs.setdefault(node.family, set()).update([other.family for other in node.upstream])
        if not node.complete:
            states = run.undone.setdefault(node.family, {})
            states[node.state.value] = states.get(node.state.value, 0) + 1
        if node.state is State.MISSING or node.state is State.BROKEN:
            causes.update(dict.fromkeys(node.reasons))
    run.obstacles = [fit_to_share(cause)[-2000:] for cause in list(causes)[:_OBSTACLES_KEPT]]
    run.stages = {family: sorted(above) for family, above in needs.items()}


def _record_wrappers(plan: Plan, nodes: list[Node]) -> None:
    """A reader's record has one stamp for a whole wrapper. The report needs the members behind that stamp."""
    readers = (node for node in nodes if node.complete and node.kind is not Kind.WRAPPER)
    queue = list(dict.fromkeys(other for node in readers for other in node.upstream if other.kind is Kind.WRAPPER))
    seen = set(queue)
    for wrapper in queue:
        inner = {dep for dep in wrapper.deps if dep.kind is Kind.WRAPPER} - seen
        seen |= inner
        queue += inner
        members = Members(wrapper.key, plan.inputs(wrapper))
        if plan.journal.members.get(wrapper.key) != members:
            plan.journal.add(members)
