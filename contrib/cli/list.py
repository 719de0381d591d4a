import inspect

import click
import luigi

from contrib.cli._files import project_tasks
from contrib.cli._planning import luigi_arguments, module_option
from contrib.engine.base.masking import masked_urls
from contrib.engine.base.settings import greenpipe
from contrib.text import printable


def _flag(cls: type[luigi.Task], name: str, parameter: luigi.Parameter) -> str:
    flag, family = "--" + name.replace("_", "-"), cls.get_task_family()
    if not parameter.has_task_value(family, name):
        return f"{flag} VALUE"
    default = parameter.task_value(family, name)
    if not default or parameter.visibility is not luigi.parameter.ParameterVisibility.PUBLIC:
        return f"[{flag}]"
    return f"[{flag} {masked_urls(parameter.serialize(default))}]"


@click.command("list")
@module_option
def list(module: str) -> None:
    """Show the project's tasks. With their parameters, and the first line of what each says about itself."""
    name = luigi_arguments(module, ["--help"])[1]
    for cls in project_tasks(name):
        family = cls.get_task_family()
        if family.startswith("_") or not (cls.run is not luigi.Task.run or issubclass(cls, luigi.WrapperTask)):
            continue
        words = [family, *(_flag(cls, *pair) for pair in cls.get_params())]
        if family == greenpipe().default_task:
            words.append("(the default)")
        click.echo(printable(" ".join(words)))
        for line in inspect.cleandoc(vars(cls).get("__doc__") or "").splitlines()[:1]:
            click.echo(printable(f"    {line}"))
