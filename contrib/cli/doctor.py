import contextlib
import os
import platform
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click
import psutil

from contrib.clusters import probe, site_check
from contrib.clusters.probe import Files, Findings, Locks
from contrib.clusters.registry import settings_of
from contrib.engine.base import luigi_cfg
from contrib.engine.base.settings import greenpipe
from contrib.engine.state.host_locks import SILENCE
from contrib.errors import UserError
from contrib.storage.credentials import KINDS, Credential
from contrib.storage.delegation import Delegation
from contrib.storage.settings import listed, storage

_LARGE_OFFSET = 5


class Verdict(NamedTuple):
    topic: str
    text: str
    is_problem: bool = False


def _file_system() -> str:
    """Return the kind of file system that this folder is on."""
    here = os.getcwd() + os.sep
    mounts = [one for one in psutil.disk_partitions(all=True) if here.startswith(os.path.join(one.mountpoint, ""))]
    kinds = {len(mount.mountpoint): mount.fstype for mount in mounts}
    return kinds[max(kinds)] if kinds else "an unknown file system"


def _python(found: Findings) -> Verdict:
    if found.version != probe.version_here():
        return Verdict("Python", f"The job has greenpipe {found.version}, with {found.python}. Install this one.", True)
    if found.python != probe.python_here():
        return Verdict("Python", f"The job has this greenpipe, with {found.python}.")
    return Verdict("Python", "The job runs this Python and this greenpipe.")


def _locks(files: Files) -> str:
    if files.locks is Locks.SHARED:
        return "The job sees a lock that is held here."
    fact = "Locks hold on one host only" if files.locks is Locks.LOCAL else "This file system has no locks"
    return f"{fact}. Runs are safe, but one that is suspended for {SILENCE:.0f} s gives way to a run on another host."


def _caches(files: Files) -> Verdict:
    if not files.refreshes:
        text = "The job saw old files even after it opened their folder. greenpipe cannot work safely here."
        return Verdict("Caches", f"{text} On NFS, ask for a mount without `nocto`.", True)
    if files.shows_old_files or files.hides_new_files:
        return Verdict("Caches", "The job remembers old files, as on NFS. Asking again cures that, and greenpipe does.")
    return Verdict("Caches", "The job sees changes at once.")


def _files(found: Findings) -> Iterator[Verdict]:
    if found.files is None:
        yield Verdict("Project", "Files are transferred, so the node need not see this folder. A file came back.")
        return
    yield Verdict("Project", "The job reads and writes this folder.")
    if found.host == os.uname().nodename:
        yield Verdict("Hosts", "The job ran on this host, so the next two lines say nothing about others.")
    yield Verdict("Locks", _locks(found.files))
    yield _caches(found.files)
    if abs(found.files.clock_offset) > _LARGE_OFFSET:
        yield Verdict("Clocks", f"The file server's differs from the node's by {found.files.clock_offset:+.0f} s.")


def _credentials(found: Findings, held: list[Credential]) -> Iterator[Verdict]:
    if not held:
        yield Verdict("Credentials", "You have no Kerberos ticket, grid proxy or bearer token here, so none was sent.")
    for credential in held:
        if not credential.is_valid:
            yield Verdict("Credentials", f"{credential.lapse}, if you need it.")
        elif credential.kind.variable in found.credentials:
            yield Verdict("Credentials", f"Your {credential.kind.title} arrives.")
        else:
            yield Verdict("Credentials", f"Your {credential.kind.title} does not arrive.", True)


def _gpus(found: Findings, asked: int) -> Verdict:
    if not asked:
        return Verdict("GPUs", "None was asked for. To test them, add `--gpus 1`.")
    given = ", ".join(found.gpus) or "none"
    return Verdict("GPUs", f"The job asked for {asked}, and got: {given}.", len(found.gpus) < asked)


def _verdicts(found: Findings, held: list[Credential], gpus: int) -> Iterator[Verdict]:
    yield Verdict("Job", f"It ran on {found.host}.")
    yield _python(found)
    yield from _files(found)
    if found.cannot_observe:
        yield Verdict("Observing", f"What tasks read cannot be observed there: {found.cannot_observe}", True)
    else:
        yield Verdict("Observing", "What tasks read can be observed there.")
    yield from _credentials(found, held)
    yield _gpus(found, gpus)
    yield Verdict("Scratch", f"{found.scratch} has {found.scratch_free / (1 << 30):.1f} GB free.")
    if found.process_limit > 0:
        yield Verdict("Processes", f"You may have {found.process_limit:,} processes and threads there.")
    if found.has_modules:
        yield Verdict("Modules", "The job has environment modules.")


@click.command()
@click.option("--cluster", help="The cluster to check. By default, the one in luigi.cfg.")
@click.option("--gpus", type=click.IntRange(0), default=0, help="Ask for this many GPUs, and see whether they arrive.")
@click.option("--wait", type=click.IntRange(1), default=1800, show_default=True, help="Seconds to wait for the job.")
def doctor(cluster: str | None, gpus: int, wait: int) -> None:
    """Check a site with one tiny job. Run it first on a new cluster, and paste its output into a bug report."""
    cluster = cluster or greenpipe().cluster
    if cluster != "local":
        luigi_cfg.check([type(settings_of(cluster))])
    click.echo(f"greenpipe {probe.version_here()}, {probe.python_here()}, {platform.platform()}")
    click.echo(f"Checking {cluster} from {os.uname().nodename}, in {os.getcwd()} ({_file_system()}).")
    asked = listed(storage().credentials)
    kinds = [kind for name, kind in KINDS.items() if asked == ["auto"] or name in asked]
    held = [credential for kind in kinds if (credential := kind.find())]
    try:
        with contextlib.closing(Delegation()) as delegation:
            delegation.give(credential for credential in held if credential.is_valid)
            variables = delegation.environment()
            found = site_check.examine(cluster, gpus=gpus, variables=variables, patience=wait, note=click.echo)
        verdicts = list(_verdicts(found, held, gpus))
    except (UserError, OSError) as error:
        verdicts = [Verdict("Job", str(error), True)]
    for verdict in verdicts:
        click.echo(f"{'PROBLEM' if verdict.is_problem else 'ok':8}{verdict.topic + ':':13}{verdict.text}")
    sys.exit(int(any(verdict.is_problem for verdict in verdicts)))
