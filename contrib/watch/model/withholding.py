"""Taking withheld values out of a report, wherever `--set` has put them.

This is done when the report is written, and not when a run is recorded, because an analysis may be blinded afterwards.
"""

import re
import shlex

from contrib.engine.state.run_history import Outcome
from contrib.watch.model.recipes import GIVEN_WITH_SET, WITHHELD, is_hidden
from contrib.watch.model.standing import Standing

_SETTING = re.compile(r"(?P<flag>--[\w-]+=)?(?P<path>[^-=][^=]*)=(?P<value>.*)", re.DOTALL)
_KEY_IN_SECTION = re.compile(r"""([\w-]+)["']?\s*:""")
_SWITCHES = ("true", "false")


def withhold(standing: Standing) -> None:
    """A key that one task withholds is withheld for all, since a `--set` is on record for every task of its run."""
    keys: set[str] | None = standing.withheld
    if standing.unplanned or standing.requests_left_out:
        keys = None
    for run in standing.runs:
        # A run may have been refused because a withheld key was mistyped.
        has_planned = run.roots and run.outcome is not Outcome.NOT_STARTED
        run.command = _masked_command(run.command, keys if has_planned else None)
    for request in standing.unplanned:
        request.command = _masked_command(request.command, None)
    for rerun in standing.table.reruns:
        rerun.before = _masked_command(rerun.before, keys)
        rerun.after = _masked_command(rerun.after, keys)
    for recipe in standing.table.recipes:
        for name, text in recipe.values.items():
            if _must_hide(name, text, keys if name.startswith(GIVEN_WITH_SET) else standing.withheld):
                recipe.values[name] = WITHHELD


def _must_hide(path: str, value: str, withheld: set[str] | None) -> bool:
    """`withheld` is None where a task that could not be planned may withhold any key."""
    if value.strip().lower() in _SWITCHES:
        return False
    if withheld is None:
        return True
    keys = [key.strip() for key in path.rpartition(":")[2].split(".")]
    keys += _KEY_IN_SECTION.findall(value)  # the value may be a whole section
    return is_hidden(keys, withheld)


def _masked_command(command: str, withheld: set[str] | None) -> str:
    try:
        words = shlex.split(command)
    except ValueError:  # the mask of a secret has replaced a quote
        return command.partition("=")[0]
    masked = [_masked_word(word, withheld) for word in words]
    if masked == words:
        return command
    return shlex.join(masked)


def _masked_word(word: str, withheld: set[str] | None) -> str:
    setting = _SETTING.fullmatch(word)
    if setting and _must_hide(setting["path"], setting["value"], withheld):
        return word[: setting.start("value")] + "***"
    return word
