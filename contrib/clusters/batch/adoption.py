"""Which spool a run uses: a dead run's, if that run was working on the same files, and otherwise a new one.

A run that uses a spool has a file `jobs/SPOOL` in its folder. That keeps the folder, whose snapshot its jobs still
read, from being swept.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator

from contrib.clusters.batch.spool import FORMAT, Spool
from contrib.engine.run.executors import RunContext
from contrib.engine.state.host_locks import listed
from contrib.engine.state.run_locks import OtherRun, runs_in

_ENDED = ".ended"


def spools_of(run: OtherRun) -> list[str]:
    return listed(os.path.join(run.folder, "jobs"))


def cluster_of(spool: str) -> str:
    return os.path.basename(spool).rsplit(".", 2)[0]


def abandoned(state: str, writes: set[str] | None = None) -> Iterator[str]:
    """Yield the spools that no live run uses, newest first. With `writes`, only those of runs that wanted them."""
    runs = sorted(runs_in(state), key=lambda run: run.folder, reverse=True)
    users = [(run, spool) for run in runs for spool in spools_of(run)]
    passed = {spool for run, spool in users if run.is_alive()}
    for run, spool in users:
        if spool not in passed and (writes is None or not writes.isdisjoint(run.read()[1].writes)):
            passed.add(spool)
            yield os.path.join(state, "spools", spool)


def open_spool(cluster: str, context: RunContext, folder: str | None) -> Spool:
    """Become the one driver of the spool in `folder`, or of a new one if another run has just taken that."""
    spool = Spool(folder or "")
    with context.lock.journal.locked():
        if not folder or not spool.own():
            spool = Spool(os.path.join(context.lock.state, "spools", f"{cluster}.{FORMAT}.{context.run}"))
            spool.own()
    os.makedirs(os.path.join(context.lock.folder, "jobs"), exist_ok=True)
    open(os.path.join(context.lock.folder, "jobs", os.path.basename(spool.folder)), "w").close()
    return spool


def remove_ended(spools: str) -> None:
    """Remove every ended spool. On NFS one can outlast its own run, while a job still has a file in it open."""
    for name in listed(spools):
        if name.endswith(_ENDED):
            for _ in range(3):  # a job that is just leaving may write one more file
                shutil.rmtree(os.path.join(spools, name), ignore_errors=True)


def leave(spool: Spool, context: RunContext, *, remove: bool) -> None:
    users = [OtherRun(context.lock.folder)]
    if remove:
        with contextlib.suppress(OSError):  # in one step, so that a job sees all of it or none
            os.rename(spool.folder, spool.folder + _ENDED)
        remove_ended(os.path.dirname(spool.folder))
        users = runs_in(context.lock.state)
    spool.disown()
    for run in users:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(run.folder, "jobs", os.path.basename(spool.folder)))
            os.rmdir(os.path.join(run.folder, "jobs"))
