import csv
import datetime
import sys

import click

from contrib.engine.base.settings import folder
from contrib.engine.state.entries import Failure, Record
from contrib.engine.state.journal import Journal
from contrib.errors import UserError, did_you_mean

_MB = 1 << 20


def _row(entry: Record | Failure) -> dict[str, object]:
    used = entry.usage
    return {
        "task": entry.key,
        "family": entry.family,
        "state": "failed" if isinstance(entry, Failure) else "done",
        "started": datetime.datetime.fromtimestamp(used.started).astimezone().isoformat(timespec="seconds"),
        "wall_s": round(used.wall, 3),
        "cpu_s": round(used.cpu, 3),
        "peak_memory_mb": round(used.peak_memory / _MB, 1),
        "read_mb": round(used.read / _MB, 3),
        "written_mb": round(used.written / _MB, 3),
        "cpus": used.cpus,
        "requested_memory_mb": used.memory and used.memory // _MB,
        "requested_walltime_s": used.walltime,
        "cluster": used.cluster,
        "host": used.host,
        "job": used.job,
    }


@click.command()
@click.argument("families", nargs=-1)
@click.option("--module", hidden=True, expose_value=False)
def usage(families: tuple[str, ...]) -> None:
    """Print each task's wall time, CPU, peak memory and I/O as TSV."""
    journal = Journal(folder("state"))
    entries: list[Record | Failure] = [*journal.records.values(), *journal.failures.values()]
    known = {entry.family for entry in entries}
    for unknown in set(families) - known:
        raise UserError(f"No task {unknown!r} has run in this folder.{did_you_mean(unknown, known)}")
    rows = [_row(entry) for entry in entries if entry.usage.started and (not families or entry.family in families)]
    if not rows:
        raise UserError("No task has run in this folder.")
    writer = csv.DictWriter(sys.stdout, list(rows[0]), delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
