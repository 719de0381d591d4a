"""Keeping secrets out of logs, the journal, notifications, the report and the scheduler's page."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

import luigi
from luigi.parameter import ParameterVisibility

from contrib.engine.base import luigi_patches

_MASK = "***"
_SET_FLAGS = ("--set", "--greenpipe-set")
_SECRET_NAME = re.compile(r"(?!.*_(FILE|PATH|DIR)$).*(TOKEN(?!IZ)|SECRET|PASSW|PASS$|CREDENTIAL|KEY$)", re.I)
_PASSWORD_IN_URL = re.compile(r"(://[^/:\s\"]*:)[^/\s\"\\]+(?=@)")
_SIGNATURE_IN_URL = re.compile(
    r"([?&][\w-]{0,30}(?:token|sig|signature|authz|key|secret|password)=)[^&\s'\"\\)]+", re.I
)
_SHORTEST_VARIABLE = 8


def _private(task: luigi.Task | type[luigi.Task]) -> Iterator[tuple[str, luigi.Parameter]]:
    return (pair for pair in task.get_params() if pair[1].visibility is not ParameterVisibility.PUBLIC)


def private_values(task: luigi.Task) -> list[str]:
    values = (str(parameter.serialize(task.param_kwargs[name])) for name, parameter in _private(task))
    return [value for value in values if len(value) > 3]  # a shorter one would match anything


def looks_secret(name: str, value: str) -> bool:
    """Say whether an environment variable seems to hold a secret."""
    return bool(_SECRET_NAME.match(name.removesuffix("_ID")) or _PASSWORD_IN_URL.search(value))


def without(text: str, values: Iterable[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        for spelling in (shlex.quote(value), value, repr(value)[1:-1]):
            text = text.replace(spelling, _MASK)
    return text


def masked_text(text: str, task: luigi.Task) -> str:
    return without(text, private_values(task))


def masked_urls(text: str) -> str:
    if "://" not in text:
        return text
    text = _PASSWORD_IN_URL.sub(rf"\1{_MASK}", text)
    return _SIGNATURE_IN_URL.sub(rf"\1{_MASK}", text)


def fit_to_share(text: str, private: Iterable[str] = ()) -> str:
    """Mask the secrets in a text that others will read: these values, secret variables, and passwords in URLs."""
    return masked_urls(without(text, [*private, *secret_variables()]))


def secret_variables() -> list[str]:
    values = (value for name, value in os.environ.items() if _SECRET_NAME.match(name))
    return [value for value in values if len(value) >= _SHORTEST_VARIABLE and not value.startswith("/")]


def masked_override(text: str) -> str:
    """Mask the value in `section.key=value`, if the key's name says that it is a secret or blinds a result."""
    path, equals, value = text.partition("=")
    keys = path.rpartition(":")[2].lower().split(".")
    blinds = any("blind" in key for key in keys) and value.strip().lower() not in ("true", "false", "null")
    if equals and (blinds or any(looks_secret(key, "") or key == "salt" for key in keys)):
        return f"{path}={_MASK}"
    return fit_to_share(text)


def masked_arguments(words: Sequence[str]) -> list[str]:
    """Mask the values of private parameters, and other secrets, in a command line."""
    flags = {
        f"--{prefix}{name}".replace("_", "-")
        for cls in luigi_patches.registered_classes()
        for name, parameter in _private(cls)
        if not isinstance(parameter, luigi.BoolParameter)
        for prefix in ("", f"{cls.get_task_family()}-")
    }
    masked = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, value = word.partition("=")
        if before in flags:
            masked.append(_MASK)
        elif before in _SET_FLAGS:
            masked.append(masked_override(word))
        elif equals and flag in _SET_FLAGS:
            masked.append(f"{flag}={masked_override(value)}")
        elif equals and flag in flags:
            masked.append(f"{flag}={_MASK}")
        else:
            masked.append(fit_to_share(word))
    return masked
