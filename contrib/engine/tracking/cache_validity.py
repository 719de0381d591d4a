"""The analysis of a family is cached with every question that it asked. It is valid while the answers stay the same."""

import sys
from types import ModuleType
from typing import Any

import luigi

from contrib.digests import digest_of
from contrib.engine.base import extensions, luigi_patches
from contrib.engine.state.entries import Aspect
from contrib.engine.tracking import config, live_values
from contrib.engine.tracking.modules import Modules
from contrib.engine.tracking.reach import NOT_CODE

Question = tuple[str, ...]
"""The name of a method of `Probe` or `Modules`, and its arguments."""
Met = tuple[str, str]
"""A function or class, by its module and qualified name. A module has an empty name."""
_RUN_SETTINGS = {"core", "worker", "scheduler", "resources", "retcode", "greenpipe"}


def place_of(thing: Any) -> Met:
    return (thing.__name__, "") if isinstance(thing, ModuleType) else (thing.__module__ or "", thing.__qualname__)


def described(value: Any, terms: int) -> tuple[str, list[Met]]:
    met: list[Any] = []
    return digest_of(live_values.describe(value, met.append, by_state=terms > 1)), sorted(map(place_of, met))


class Probe:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._answers: dict[Question, tuple[Any, str]] = {}

    def ask(self, *question: str) -> Any:
        self._modules.asked.add(question)
        return self._answer(question)[0]

    def _answer(self, question: Question) -> tuple[Any, str]:
        if question not in self._answers:
            answer = getattr(self, question[0])(*question[1:])
            self._answers[question] = answer, digest_of(answer)
        return self._answers[question]

    def answers(self, questions: list[Question]) -> str:
        return digest_of("".join([self._answer(question)[1] for question in questions]))

    def module(self, name: str) -> object:
        module = self._modules.get(name)
        return module and (module.path, module.folders, module.text)

    def version(self, top: str) -> str | None:
        return self._modules.version(top)

    def is_imported(self, name: str) -> bool:
        return name in sys.modules

    def value(self, module: str, name: str, terms: str) -> tuple[str, list[Met], str]:
        """The text of `CUT = float(os.environ["CUT"])` stays the same while its value changes."""
        return *described(live_values.value_of(module, name), int(terms)), live_values.constant(module, name)

    def read_on_import(self, path: str) -> list[tuple[int, str, str]]:
        reads = (entry for entry in config.read_on_import.get(path, ()) if entry[1].aspect is not Aspect.KIND)
        return sorted(
            (line, f"config {read.file}: {'.'.join(map(str, read.keys))}", read.digest) for line, read in reads
        )

    def defaults(self, module: str, name: str) -> tuple[bool, dict[str, str]]:
        """Whether a class is a `luigi.Config`, and its parameters' defaults."""
        cls = live_values.value_of(module, name)
        if isinstance(cls, type) and issubclass(cls, luigi.Task):
            return issubclass(cls, luigi.Config), live_values.parameter_defaults(cls)
        return False, {}

    def given(self, family: str) -> dict[str, str]:
        """What luigi.cfg and the flags say for a class that has not been imported."""
        settings = luigi_patches.export_settings()
        flags = {name: text for name, text in settings["flags"].items() if name.startswith(family + "_")}
        return {**settings["sections"].get(family, {}), **flags}

    def sections(self) -> dict[str, str]:
        ignored = _RUN_SETTINGS.union(*(extension.run_sections for extension in extensions.active))
        return {
            f"the settings in [{section}]": digest_of(sorted(item for item in keys.items() if item[0] not in NOT_CODE))
            for section, keys in luigi_patches.export_settings()["sections"].items()
            if section not in ignored
        }
