"""`--touch`: calling the results that exist up to date, for Snakemake and for greenpipe."""

import argparse
import copy
import multiprocessing
import sys

import luigi

from contrib.engine.base import pinned_files
from contrib.engine.display import explain
from contrib.engine.planning import accepting
from contrib.engine.planning.graph import Kind, Node, State
from contrib.engine.planning.plan import Plan, open_plan
from contrib.engine.state.entries import Forget
from contrib.engine.state.run_locks import RunLock, command_line
from contrib.errors import UserError
from contrib.snakefiles import internals
from contrib.text import count


def tell_snakemake(given: argparse.Namespace) -> bool:
    """Let Snakemake touch the files and write its metadata. Another process does it, to leave no names here."""
    options = copy.copy(given)
    vars(options).update(use_conda=False, use_apptainer=False, software_deployment_method=set(), no_hooks=True)
    vars(options).update(cores=options.cores or 1, rerun_incomplete=True)
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not internals.hand_over(options)))
    process.start()
    process.join()
    return not process.exitcode


def accept(wanted: list[luigi.Task]) -> None:
    with pinned_files.pinning():
        plan = open_plan(writes=True)
        plan.accept_existing = True
        lock = RunLock(plan.journal, f"touch-{id(plan)}", command_line())
        tried: set[Node] = set()
        try:
            while _accept_known(plan, wanted, lock, tried):  # each checkpoint that is accepted shows further jobs
                pass
            plan.journal.flush()
        finally:
            lock.release()
    jobs = [node for node in tried if node.kind is Kind.TRACKED and node.outputs]
    left = sum(not node.complete for node in jobs)
    print(f"Accepted {count(len(jobs) - left, 'job')}. {count(left, 'job')} must still run.", file=sys.stderr)


def _accept_known(plan: Plan, wanted: list[luigi.Task], lock: RunLock, tried: set[Node]) -> bool:
    """Return whether there was anything new to accept."""
    plan.start_over()
    nodes = explain.in_order(plan.judged(wanted))
    for error in plan.errors.values():
        raise UserError(str(error))
    nodes = [node for node in nodes if not node.complete and node not in tried and node not in plan.undecided]
    if conflict := lock.extend([artifact.name for node in nodes for artifact in node.outputs], []):
        raise UserError(f"{conflict.holder} is using {conflict.file}. Try again when it has ended.")
    for node in nodes:
        plan.judge(node)
        if node.kind is Kind.TRACKED and node.state is State.STALE and node.record:
            _accept_one(plan, node)
    is_new = any(node.complete for node in nodes)
    tried.update(node for node in nodes if node.complete or not is_new)
    return is_new


def _accept_one(plan: Plan, node: Node) -> None:
    node.task.unit.has_run = True  # type: ignore[attr-defined]  # so that no flag forces it any more
    try:
        accepting.accept_changes(plan, node)
    except UserError:  # its outputs have been edited or removed
        if all(artifact.exists() for artifact in node.outputs):
            plan.journal.add(Forget(node.key))
    plan.judge(node)
