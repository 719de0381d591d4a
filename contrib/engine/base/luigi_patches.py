"""Every use of a name that Luigi does not promise to keep. tests/engine/test_luigi_contract.py checks each one."""

import argparse
import configparser
import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import luigi
import luigi.configuration
import luigi.interface
import luigi.scheduler
import luigi.worker
from luigi.cmdline_parser import CmdlineParser
from luigi.execution_summary import LuigiRunResult
from luigi.parameter import ParameterVisibility
from luigi.task_register import Register

from contrib.engine.base import extensions
from contrib.errors import UserError, did_you_mean

History = list[tuple[luigi.Task, str, bool]]
Runner = Callable[[list[luigi.Task], dict[str, Any], object], tuple[LuigiRunResult, int]]


def install(
    runner: Runner, flags: type[luigi.Config], check_module: Callable[[str], None], check_settings: Callable[[], None]
) -> None:
    """Make `luigi`, `luigi.run` and `luigi.build` call `runner`, which gives Luigi's result and an exit code."""

    def schedule_and_run(tasks: Iterable[luigi.Task], factory: Any = None, override_defaults: Any = None) -> Any:
        result, code = runner(list(tasks), dict(override_defaults or {}), factory)
        # Left to itself, the `luigi` command exits 0 after a failure.
        if sys._getframe(2).f_code.co_name == "run_with_retcodes":
            sys.exit(code)
        return result

    luigi.interface._schedule_and_run = schedule_and_run
    _extend_parser(flags, check_module, check_settings)
    _cache_parameters()
    _check_each_form_of_call_once()
    _compute_task_id_on_demand()
    _keep_secrets_out_of_summary()


def _refuse_arguments(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    """Print one line, where argparse would print a screenful of usage."""
    typed = re.match(r"unrecognized arguments: (-[^\s=]+)", message)
    advice = did_you_mean(typed[1], parser._option_string_actions, 0.7) if typed else ""
    parser.exit(2, f"{message[0].upper()}{message[1:]}.{advice or ' See --help.'}\n")


def _extend_parser(
    flags: type[luigi.Config], check_module: Callable[[str], None], check_settings: Callable[[], None]
) -> None:
    build, maybe_help = CmdlineParser._build_parser, CmdlineParser._possibly_exit_with_help

    def build_parser(root_task: str | None = None, help_all: bool = False) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = build(root_task, help_all)
        # Before the root task is known, its --path would be read as short for --paths-logs.
        parser.allow_abbrev = root_task is not None
        vars(parser)["error"] = functools.partial(_refuse_arguments, parser)
        workers = parser._option_string_actions["--workers"]
        workers.help, workers.metavar = "Local cores to use; all by default", "N"
        for name, parameter in flags.get_params():
            flag = "--" + name.replace("_", "-")
            if flag not in parser._option_string_actions:  # the root task's own parameter wins
                options = parameter._parser_kwargs(name, flags.get_task_family())
                parser.add_argument(flag, help=parameter.description, **options)
        return parser

    def check_root(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
        maybe_help(parser, args)
        check_module(args.core_module or "")
        if args.core_workers and not args.core_workers.isdecimal():
            sys.exit(f"--workers {args.core_workers}: give a number, or leave the flag out to use every core.")
        if args.root_task and args.root_task not in Register.task_names():
            sys.exit(f"There is no task {args.root_task!r}.{did_you_mean(args.root_task, Register.task_names())}")

    def task_from_arguments(self: CmdlineParser) -> Any:
        for name, parameter in self._get_task_cls().get_params():
            try:
                parameter._parse_or_no_value(text := getattr(self.known_args, name))
            except ValueError as error:
                sys.exit(f"--{name.replace('_', '-')} {text}: {error}")
        try:
            check_settings()
            return self._get_task_cls()(**self._get_task_kwargs())
        except UserError as error:
            sys.exit(str(error))
        except luigi.parameter.MissingParameterException as error:
            sys.exit(f"{self.known_args.root_task} {str(error).rpartition(']: ')[2]}.")

    CmdlineParser._build_parser = staticmethod(build_parser)  # type: ignore[method-assign]
    CmdlineParser._possibly_exit_with_help = staticmethod(check_root)  # type: ignore[method-assign]
    CmdlineParser.get_task_obj = task_from_arguments  # type: ignore[method-assign]


def _cache_parameters() -> None:
    """Luigi walks dir(cls) several times for each instance, which is most of the cost of a large graph."""
    cached: Any = functools.cache(luigi.Task.get_params.__func__)  # type: ignore[attr-defined]

    def set_attribute(cls: type, name: str, value: object) -> None:
        type.__setattr__(cls, name, value)
        if isinstance(value, luigi.Parameter):  # luigi.util.inherits adds parameters to a finished class
            cached.cache_clear()

    luigi.Task.get_params = classmethod(cached)  # type: ignore[assignment,method-assign]
    Register.__setattr__ = set_attribute  # type: ignore[assignment,method-assign]


def _check_each_form_of_call_once() -> None:
    """Luigi checks a task's arguments twice for each instance. Calls of the same form need that only once."""
    stock = luigi.Task.get_param_values.__func__  # type: ignore[attr-defined]
    accepted: dict[tuple[Any, ...], list[str]] = {}
    """For each form of call that leaves nothing to defaults: the names of its positional arguments."""

    def values(cls: type[luigi.Task], params: Any, args: Any, kwargs: Any) -> Any:
        form = cls, id(params), len(args), *kwargs
        names = accepted.get(form)
        if names is None:
            found = stock(cls, params, args, kwargs)
            if len(args) + len(kwargs) == len(params) and params is cls.get_params():
                accepted[form] = [name for name, parameter in params if parameter.positional][: len(args)]
            return found
        given = dict(zip(names, args, strict=True), **kwargs)
        return [(name, _hashable(parameter.normalize(given[name]))) for name, parameter in params]

    luigi.Task.get_param_values = classmethod(values)  # type: ignore[assignment,method-assign]


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, set)):
        return tuple(value)
    return value


def _compute_task_id_on_demand() -> None:
    """Making tasks is half of planning. Luigi hashes an id for each, which only a central scheduler needs."""

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        params = self.get_params()
        self.param_kwargs = dict(self.get_param_values(params, args, kwargs))
        for name, parameter in params:
            setattr(self, name, self.param_kwargs[name])
            parameter._warn_on_wrong_param_type(name, self.param_kwargs[name])
        self.set_tracking_url = self.set_status_message = self.set_progress_percentage = None

    def task_id(self: luigi.Task) -> str:
        public = self.to_str_params(only_significant=True, only_public=True)
        return str(luigi.task.task_id_str(self.get_task_family(), public))

    when_asked = functools.cached_property(task_id)
    when_asked.__set_name__(luigi.Task, "task_id")
    replaced = {"__init__": initialise, "task_id": when_asked, "__hash__": lambda self: hash(self.task_id)}
    for name, member in replaced.items():
        setattr(luigi.Task, name, member)


def _keep_secrets_out_of_summary() -> None:
    """The summary prints private parameters too, unless it finds a task's parameters too long to print."""
    length = luigi.execution_summary._get_len_of_params

    def length_unless_private(task: luigi.Task) -> int:
        public = all(parameter.visibility is ParameterVisibility.PUBLIC for _, parameter in task.get_params())
        return int(length(task)) if public else sys.maxsize

    luigi.execution_summary._get_len_of_params = length_unless_private


@contextlib.contextmanager
def command_line(arguments: list[str]) -> Iterator[luigi.Task]:
    """The task that these arguments name, with their flags in force."""
    with CmdlineParser.global_instance(arguments) as parser:
        yield parser.get_task_obj()


def is_command() -> bool:
    """Whether this process is the `luigi` command or `greenpipe run`, and so does nothing but this run."""
    return any(frame.f_code.co_name == "run_with_retcodes" for frame, _ in traceback.walk_stack(None))


def registered_classes() -> list[type[luigi.Task]]:
    return list(Register._reg)


def core_option_given(name: str) -> bool:
    """Whether a [core] option was set by a flag or in luigi.cfg, and is not just at its default."""
    values = [value for value, _ in getattr(luigi.interface.core, name)._value_iterator("core", name)]
    return any(value is not luigi.parameter._no_value for value in values[:-1])


def config_files() -> list[str]:
    return list(luigi.configuration.LuigiConfigParser._config_paths)


def raw_section(config: Any, section: str) -> Any:
    """Return the dict that holds a section's values as a file has them. `set` would refuse a value with a lone %."""
    if hasattr(config, "data"):  # TOML
        return config.data.setdefault(section, {})
    if section == config.default_section:
        return config.defaults()
    if section not in config:
        config.add_section(section)
    return config._sections[section]


def export_settings() -> dict[str, Any]:
    """Return luigi.cfg and the command line's flags, for a job that must give tasks the same parameters."""
    config, parser = luigi.configuration.get_config(), CmdlineParser.get_instance()
    if isinstance(config, luigi.configuration.LuigiConfigParser):
        sections = {name: dict(config.items(name, raw=True)) for name in config.sections()}
        for name, options in sections.items():
            for key in options:
                with contextlib.suppress(configparser.InterpolationError):  # an error only for whoever reads it
                    options[key] = config.get(name, key)
    else:
        sections = config.data
    secret = {name for extension in extensions.active for name in extension.secret_sections}
    sections = {name: options for name, options in sections.items() if name not in secret}
    flags = {name: value for name, value in vars(parser.known_args).items() if value} if parser else {}
    return {"sections": sections, "flags": flags}


def import_settings(settings: dict[str, Any]) -> None:
    config = luigi.configuration.get_config()
    if isinstance(config, luigi.configuration.LuigiConfigParser):
        for name in config.sections():
            config.remove_section(name)
        for name, options in settings["sections"].items():
            for option, value in options.items():
                config.set(name, option, value.replace("%", "%%"))
    else:
        config.data = settings["sections"]
    CmdlineParser._instance = SimpleNamespace(known_args=SimpleNamespace(**settings["flags"]))  # type: ignore[assignment]


def run_result(history: History, succeeded: bool) -> LuigiRunResult:
    """Luigi's execution summary, from (task, status, runnable) entries."""
    worker = SimpleNamespace(_add_task_history=history, _get_work_response_history=[], _scheduled_tasks={}, _id="")
    return LuigiRunResult(worker, succeeded)


def needs_only_what_it_requires(task: luigi.Task) -> bool:
    return type(task).deps is luigi.Task.deps and type(task)._requires is luigi.Task._requires


def has_event_handlers() -> bool:
    return bool(luigi.Task._event_callbacks)


class Unlisted:
    """A task class with this as its first base cannot be asked for by name."""

    _visible_in_registry = False


class UnlistedConfig(luigi.Config):
    """A direct subclass holds the keys that several sections share. Only its own subclasses are sections."""

    _visible_in_registry = False

    def __init_subclass__(cls) -> None:
        cls._visible_in_registry = UnlistedConfig not in cls.__bases__
