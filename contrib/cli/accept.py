import click
import luigi
from luigi.task_register import Register

from contrib.cli._planning import LUIGI_ARGUMENTS, luigi_arguments, module_option, task_and_flags
from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.planning.accepting import accept_changes
from contrib.engine.planning.graph import Kind, Node
from contrib.engine.planning.plan import Plan, open_plan
from contrib.engine.state.run_locks import RunLock, command_line
from contrib.errors import UserError
from contrib.text import count, printable


@click.command(context_settings=LUIGI_ARGUMENTS)
@module_option
@task_and_flags
def accept(module: str, arguments: tuple[str, ...]) -> None:
    """Call stale tasks up to date, after a change that you know is harmless.

    Give a task with its parameters, or a family's name alone for every task of it that has run.
    """
    words = luigi_arguments(module, arguments)
    if len(arguments) == 1 and arguments[0] in Register.task_names():
        _accept(Register.get_task_cls(arguments[0]))
    else:
        with luigi_patches.command_line(words) as task:
            _accept(task)


def _accept(asked: luigi.Task | type[luigi.Task]) -> None:
    with pinned_files.pinning():
        plan = open_plan(writes=True)
        plan.start_over()
        nodes = plan.judged([asked] if isinstance(asked, luigi.Task) else _recorded_tasks(plan, asked))
        for error in plan.errors.values():
            raise UserError(str(error))
        if not any(node.kind is Kind.TRACKED and node.record for node in nodes):
            raise UserError(f"{asked.get_task_family()} has no recorded result here, so there is nothing to accept.")
        lock = RunLock(plan.journal, f"accept-{id(plan)}", command_line())
        try:
            if conflict := lock.extend([artifact.name for node in nodes for artifact in node.outputs], []):
                raise UserError(f"{conflict.holder} is using {conflict.file}. Try again when it has ended.")
            accepted = {node: accept_changes(plan, node) for node in nodes}
            plan.journal.flush()
        finally:
            lock.release()
    _show({node: changes for node, changes in accepted.items() if changes})


def _recorded_tasks(plan: Plan, cls: type[luigi.Task]) -> list[luigi.Task]:
    """Make the family's tasks again, but not those whose outputs another task has made since."""
    makers = plan.journal.makers()
    public = {name for name, parameter in cls.get_params() if parameter.visibility.name == "PUBLIC"}
    tasks = []
    for record in list(plan.journal.records.values()):
        if record.family == cls.get_task_family() and all(makers[name] is record for name, _ in record.outputs):
            tasks.append(
                cls.from_str_params({name: text for name, text in record.parameters.items() if name in public})
            )
    return tasks


def _show(accepted: dict[Node, list[str]]) -> None:
    for node, changes in accepted.items():
        click.echo(printable("\n    ".join([f"{node.key}:", *changes])))
    click.echo(f"Accepted the changes to {count(len(accepted), 'task')}." if accepted else "Nothing to accept.")
