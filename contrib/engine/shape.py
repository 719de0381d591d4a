"""What tasks' own records cannot say about a run's graph, kept in the journal for the report."""

from contrib.engine.freshness import Plan
from contrib.engine.graph import Kind, Node, State
from contrib.engine.journal import Members, Run
from contrib.engine.secrecy import fit_to_share

_OBSTACLES_KEPT = 10


def record_shape(plan: Plan, run: Run, nodes: list[Node]) -> None:
    needs: dict[str, set[str]] = {}
    wrappers: dict[Node, None] = {}
    for node in nodes:
        above = needs.setdefault(node.family, set())
        for other in node.upstream:
            above.add(other.family)
            if other.kind is Kind.WRAPPER and node.complete and node.kind is not Kind.WRAPPER:
                wrappers[other] = None
        if not node.complete:
            states = run.undone.setdefault(node.family, {})
            states[node.state.value] = states.get(node.state.value, 0) + 1
    blocking = (node for node in nodes if node.state is State.MISSING or node.state is State.BROKEN)
    causes = dict.fromkeys(reason for node in blocking for reason in node.reasons)
    run.obstacles = [fit_to_share(cause)[-2000:] for cause in list(causes)[:_OBSTACLES_KEPT]]
    run.stages = {family: sorted(above) for family, above in needs.items()}
    seen, queue = set(wrappers), list(wrappers)
    for wrapper in queue:
        inner = {dep for dep in wrapper.deps if dep.kind is Kind.WRAPPER} - seen
        seen |= inner
        queue += inner
        if plan.journal.members.get(wrapper.key) != (members := Members(wrapper.key, plan.inputs(wrapper))):
            plan.journal.add(members)
