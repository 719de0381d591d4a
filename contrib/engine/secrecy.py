"""Keeping the values of private parameters out of logs, the journal, notifications and the scheduler's page."""

import re
import shlex
from collections.abc import Iterator, Sequence

import luigi
from luigi.parameter import ParameterVisibility

from contrib.engine import luigi_private

_MASK = "***"


def _private(task: luigi.Task | type[luigi.Task]) -> Iterator[tuple[str, luigi.Parameter]]:
    return (pair for pair in task.get_params() if pair[1].visibility is not ParameterVisibility.PUBLIC)


def masked_text(text: str, task: luigi.Task) -> str:
    for name, parameter in _private(task):
        if len(value := str(parameter.serialize(task.param_kwargs[name]))) > 3:  # a shorter one would match anything
            text = text.replace(shlex.quote(value), _MASK).replace(value, _MASK)
    return text


def masked_arguments(words: Sequence[str]) -> list[str]:
    """Also hides a password in a URL."""
    flags = {
        f"--{prefix}{name}".replace("_", "-")
        for cls in luigi_private.registered_classes()
        for name, parameter in _private(cls)
        if not isinstance(parameter, luigi.BoolParameter)
        for prefix in ("", f"{cls.get_task_family()}-")
    }
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, _ = word.partition("=")
        plain = re.sub(r"(://[^/:\s]*):[^/\s]+@", rf"\1:{_MASK}@", word)
        masked.append(_MASK if before in flags else f"{flag}={_MASK}" if equals and flag in flags else plain)
    return masked
