"""Describing the error that has ended an attempt."""

import contextlib
import pickle
import sys
import traceback

import luigi

from contrib.engine.base.masking import (
    fit_to_share,
    masked_text,
    private_values,
)
from contrib.engine.outputs import staging
from contrib.engine.worker.messages import Ending, Outcome
from contrib.engine.worker.shell import CommandFailed
from contrib.errors import UserError


def describe_failure(error: BaseException, task: luigi.Task | None, outcome: Outcome) -> None:
    """Print the error into the log, and put it into the outcome without any secret."""
    if type(error).__name__ == "BdbQuit":
        error = UserError("it reached a breakpoint(), which needs --debug.")
    outcome.ending = Ending.REFUSED if isinstance(error, UserError) else Ending.RAISED
    if isinstance(error, CommandFailed):
        outcome.signal = error.signal
    if isinstance(error, UserError | CommandFailed):
        outcome.cause = str(error)
        print(error, file=sys.stderr)
    else:
        outcome.cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__package__"] == __package__ and frames.tb_next:
            frames = frames.tb_next
        stack = "".join(traceback.format_exception(type(error), error, frames))
        print(masked_text(stack, task) if task else stack, end="", file=sys.stderr)
    outcome.cause = fit_to_share(outcome.cause, private_values(task) if task else ())
    outcome.cause = staging.unstaged(outcome.cause.strip()) or "failed"
    with contextlib.suppress(Exception):
        outcome.exception = pickle.dumps(error)
    try:
        outcome.explanation = str(task.on_failure(error)) if task else traceback.format_exc()
    except Exception:
        traceback.print_exc()
