"""Planning a request and writing down the verdicts. This runs in a process of its own, which changes nothing."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import NoReturn

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.parameter import ParameterVisibility

from contrib.engine.base import overrides, pinned_files
from contrib.engine.base.masking import fit_to_share, masked_arguments, private_values
from contrib.engine.base.settings import greenpipe
from contrib.engine.display import explain
from contrib.engine.display.verdict import reasons_of, verdict_of
from contrib.engine.planning.goals import Goals
from contrib.engine.planning.graph import Node, State, without_wrappers
from contrib.engine.planning.plan import open_plan, paused_collector
from contrib.engine.run.requests import general_flags
from contrib.engine.run.run_record import ROOTS_KEPT, private_values_of
from contrib.engine.state.entries import Stamped
from contrib.engine.state.journal import Journal
from contrib.engine.state.run_history import encode
from contrib.engine.tracking.live_values import OldBytecode
from contrib.erasure import Excluded
from contrib.files import write_whole
from contrib.watch import notify
from contrib.watch.failed_starts import SURVEY, describe
from contrib.watch.model.recipes import Recipes
from contrib.watch.model.rows import Rerun, Survey, Table, TaskRow, attempt_of

_REASONS_KEPT = 12
_FORCING_FLAGS = ("--forceall", "-F", "--force", "-f", "--touch", "-t")
"""These are flags of `greenpipe snakemake`. A command that reruns one job must not keep them."""


def write_and_exit(tasks: list[luigi.Task], check_settings: Callable[[], object]) -> NoReturn:
    """The process ends here, so that nothing which follows the run in its program is done."""
    path = os.environ.pop(SURVEY)
    try:
        notify.take_section()  # its variables are secrets, which the page's process lacks
        check_settings()
        with pinned_files.pinning(), paused_collector():
            survey = _survey(tasks)
    except Exception as error:
        survey = Survey(problem=fit_to_share(describe(error)))
    write_whole(path, encode(survey))
    os._exit(0)


def _survey(tasks: list[luigi.Task]) -> Survey:
    plan = open_plan()
    # Forcing makes nothing out of date, and accepting outputs is for a run to do.
    goals = Goals(plan, tasks, greenpipe(force_all=False, force_from="", accept_existing=False))
    goals.judge()
    nodes = explain.in_order(goals.requested)
    places = {node: place for place, node in enumerate(nodes)}
    recipes = Recipes(plan.journal)
    rows = [_row(node, plan.journal, places, recipes) for node in nodes]
    broken = (node for node in nodes if node.state is State.BROKEN)
    errors = dict.fromkeys(_shared(reason, node) for node in broken for reason in node.reasons)
    return Survey(
        table=Table(rows, recipes.listed, recipes.codes, [_rerun(tasks)]),
        roots=[places[node] for node in without_wrappers(goals.requested) if node in places],
        root_keys=[node.key for node in goals.requested[:ROOTS_KEPT]],
        problem="\n".join(list(errors)[:3]),
        private=private_values_of(nodes),
        is_excluded=any(isinstance(error, Excluded) for error in plan.errors.values()),
        withheld=_withheld(nodes),
        try_again=any(isinstance(error, OldBytecode) for error in plan.errors.values()),
    )


def _withheld(nodes: list[Node]) -> set[str]:
    sound = (node for node in nodes if node.state is not State.BROKEN)
    return {key for node in sound for key in getattr(node.task, "withheld_settings", ())}


def _shared(text: str, node: Node) -> str:
    return fit_to_share(text, private_values(node.task))


def _row(node: Node, journal: Journal, places: dict[Node, int], recipes: Recipes) -> TaskRow:
    reasons = reasons_of(node)
    if len(reasons) > _REASONS_KEPT:
        reasons = [*reasons[:_REASONS_KEPT], f"and {len(reasons) - _REASONS_KEPT:,} more"]
    if node.state is State.BROKEN:
        reasons = [_shared(reason, node) for reason in reasons]
    return TaskRow(
        key=node.key,
        kind=node.kind.value,
        verdict=verdict_of(node, journal),
        reasons=reasons,
        needs=[places[other] for other in dict.fromkeys(node.upstream) if other in places],
        outputs=_outputs(node, journal),
        recipe=recipes.place_of(node),
        attempt=attempt_of(journal, node.key),
        flags=_flags(node.task) if node.does_work else "",
    )


def _outputs(node: Node, journal: Journal) -> list[Stamped]:
    """An input has the stamp that its readers were compared with. An output has the one that its task made."""
    record = journal.records.get(node.key)
    stamps = dict(record.outputs if record else node.provided or [])
    return [(artifact.name, stamps.get(artifact.name)) for artifact in node.outputs]


def _flags(task: luigi.Task) -> str:
    words = []
    for name, parameter in task.get_params():
        flag, value = "--" + name.replace("_", "-"), task.param_kwargs[name]
        if isinstance(parameter, luigi.BoolParameter) and parameter.parsing == parameter.IMPLICIT_PARSING:
            if value:
                words.append(flag)
        elif parameter.visibility is ParameterVisibility.PUBLIC:
            if value is not None:
                words.append(f"{flag}={parameter.serialize(value)}")
        elif not _is_default(task, name, parameter):
            words.append(f"{flag}=***")
    return shlex.join(words)


def _is_default(task: luigi.Task, name: str, parameter: luigi.Parameter) -> bool:
    family = task.get_task_family()
    if not parameter.has_task_value(family, name):
        return False
    return bool(parameter.task_value(family, name) == task.param_kwargs[name])


def _rerun(tasks: list[luigi.Task]) -> Rerun:
    if sys.argv[1:2] == ["snakemake"]:
        words = [word for word in masked_arguments(sys.argv[1:]) if word not in _FORCING_FLAGS]
        return Rerun(shlex.join(["greenpipe", *words]), names_task=False)
    parser = CmdlineParser.get_instance()
    module = getattr(parser and parser.known_args, "core_module", None) or type(tasks[0]).__module__
    if module == "__main__":
        module = os.path.relpath(sys.modules[module].__file__ or ".")
    chosen = [] if module == "tasks" else ["--module", module]
    # Each names its file, because a task that is run alone may not lead to that file.
    settings = [f"--set={one.file}:{'.'.join(one.keys)}={one.value}" for one in overrides.current]
    flags = [*general_flags(), *masked_arguments(settings)]
    return Rerun(shlex.join(["greenpipe", "run", *chosen]), shlex.join(flags))
