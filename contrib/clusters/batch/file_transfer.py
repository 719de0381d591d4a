"""Running with no shared file system: a job gets a parcel of orders, code and inputs, and sends one back."""

import glob
import io
import os
import sys
import tarfile

import msgspec

from contrib.clusters.batch.pilot import Pilot
from contrib.clusters.batch.spool import Spool, Ticket
from contrib.engine.base import globbing
from contrib.engine.worker import node_view, snapshot
from contrib.engine.worker.messages import Order, encode
from contrib.errors import UserError

_MOST_TASKS = 10
_MOST_BYTES = 1 << 30
_SHORT = 600


def bundles(tickets: list[Ticket], long_families: set[str]) -> list[list[Ticket]]:
    """Split orders between jobs. A job sends back unstarted whatever it could not start in its first minute."""
    size = 1
    if (tickets[0].resources.walltime or 0) <= _SHORT:
        size = max(1, min(_MOST_TASKS, len(tickets) // 16))
    groups: list[list[Ticket]] = []
    room = 0
    for ticket in tickets:
        weight = sum(os.path.getsize(path) for path in _files_of(ticket.order) if os.path.exists(path))
        if ticket.order.family in long_families:  # it gets a job of its own
            weight += _MOST_BYTES
        if not groups or len(groups[-1]) >= size or weight > room:
            groups.append([])
            room = _MOST_BYTES
        groups[-1].append(ticket)
        room -= weight
    return groups


def _files_of(order: Order) -> list[str]:
    """An absolute path outside the project, such as one under /cvmfs, is taken to exist on the node."""
    paths = [*order.files_read, order.items]
    for path in order.input_lists:
        paths += node_view.read_list(path)
    return [path for path in paths if not os.path.isabs(path)]


def check(order: Order) -> None:
    for path in [*order.files_written, order.log, order.items]:
        if os.path.isabs(path):
            raise UserError(f"with file transfer it can write only inside the project's folder, not {path}")


def _member(path: str) -> str:
    return "tree" + os.path.abspath(path)


def pack(path: str, tickets: list[Ticket], environment: str) -> None:
    with tarfile.open(path, "w", dereference=True) as parcel:
        parcel.add(environment, "environment")
        files = {name for ticket in tickets for name in _files_of(ticket.order)}
        for name in sorted({*filter(os.path.exists, files), *(ticket.order.snapshot for ticket in tickets)}):
            parcel.add(name, _member(name))
        orders = {f"spool/todo/{ticket.group}/{ticket.order.tag}": ticket for ticket in tickets}
        for name, value in {"listings": globbing.answers.copy(), **orders}.items():
            header, content = tarfile.TarInfo(name), encode(value)
            header.size = len(content)
            parcel.addfile(header, io.BytesIO(content))


def _opened(path: str) -> tarfile.TarFile:
    parcel = tarfile.open(path)  # noqa: SIM115
    parcel.extraction_filter = lambda member, _: member  # `filter=` is missing before Python 3.11.4
    return parcel


def unpack(path: str, spool: Spool, orders: list[Order]) -> None:
    """Put a job's logs and staged outputs in place, and then its news. Nothing else in the parcel is taken."""
    if not os.path.exists(path) or not os.path.getsize(path):
        return
    exact = {_member(name) for order in orders for name in order.files_written}
    starts = (*(name + "/" for name in exact), *(_member(order.log.removesuffix("log")) for order in orders))
    exact |= {_member(f"{order.items}.{order.tag}") for order in orders}
    with _opened(path) as parcel:
        for member in parcel:
            if os.path.normpath(member.name) != member.name or not (member.isfile() or member.isdir()):
                continue
            member.mode &= 0o777
            if member.name in exact or member.name.startswith(starts):
                member.name = member.name.removeprefix("tree/")
                parcel.extract(member, "/")
            elif os.path.dirname(member.name) == "spool/news":
                member.name = os.path.basename(member.name)
                parcel.extract(member, spool.path("news"))


def _relocate(order: Order, sandbox: str) -> str:
    """Write the project's scripts and config into the sandbox. Return the project's folder there."""
    order.snapshot = sandbox + order.snapshot
    order.signatures, order.input_lists = {}, []  # its inputs are copies
    with open(order.snapshot, "rb") as file:
        pinned = msgspec.msgpack.decode(file.read(), type=snapshot.Snapshot)
    with open("listings", "rb") as file:
        pinned.listings = msgspec.msgpack.decode(file.read())
    for path, content in list(pinned.files.items()):
        if content is not None and not path.startswith(sandbox):
            pinned.files[sandbox + path] = content
            if not os.path.exists(sandbox + path):
                os.makedirs(os.path.dirname(sandbox + path), exist_ok=True)
                with open(sandbox + path, "wb", opener=lambda name, flags: os.open(name, flags, 0o700)) as file:
                    file.write(content)
    with open(order.snapshot, "wb") as file:
        file.write(msgspec.msgpack.encode(pinned))
    return sandbox + pinned.folder


def main(incoming: str, outgoing: str) -> None:
    home = os.getcwd()
    with _opened(incoming) as parcel:
        parcel.extractall()
    os.unlink(incoming)
    spool, sandbox = Spool(os.path.join(home, "spool")), os.path.join(home, "tree")
    spool.make()
    tickets = [ticket for ticket, _ in spool.tickets()]
    for ticket in tickets:
        folder = _relocate(ticket.order, sandbox)
        spool.post(ticket)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    Pilot(spool, tickets[0].group, os.environ["GREENPIPE_JOB"], latency_wait=0, alone=True).run()
    with tarfile.open(os.path.join(home, outgoing), "w", dereference=True) as parcel:
        for order in (ticket.order for ticket in tickets):
            made = glob.glob(glob.escape(order.log.removesuffix("log")) + "*")
            for name in filter(os.path.exists, [*made, *order.files_written, f"{order.items}.{order.tag}"]):
                parcel.add(name, os.path.relpath(name, home))
        parcel.add(spool.path("news"), "spool/news")


if __name__ == "__main__":
    main(*sys.argv[1:])
