"""Functions that are called when a whole run has ended."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar


@dataclass(frozen=True)
class RunReport:
    succeeded: bool
    requested: list[str]
    """The tasks that were asked for, such as "FitResults(config='')"."""
    ran: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The cause for each task that failed or input that is missing; under "run", what stopped the run itself."""
    logs: dict[str, str] = field(default_factory=dict)
    """The log of each task that failed."""
    seconds: float = 0


Hook = TypeVar("Hook", bound=Callable[[RunReport], object])
_hooks: dict[bool, list[Callable[[RunReport], object]]] = {True: [], False: []}


def on_success(hook: Hook) -> Hook:
    """Call `hook(report)` after a run that ran something and ended complete."""
    _hooks[True].append(hook)
    return hook


def on_failure(hook: Hook) -> Hook:
    """Call `hook(report)` after a run that failed."""
    _hooks[False].append(hook)
    return hook


def call(report: RunReport) -> None:
    if report.succeeded and not report.ran:
        return
    for hook in _hooks[report.succeeded]:
        try:
            hook(report)
        except Exception:  # the results are no less complete for it
            traceback.print_exc()
