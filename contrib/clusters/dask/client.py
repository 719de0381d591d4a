"""Running a batch of pickled calls through a Dask client. Run as a program, it does this for its parent process."""

import concurrent.futures
import contextlib
import functools
import os
import queue
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import distributed

from contrib.clusters.dask import worker
from contrib.clusters.dask.remote import Answers, CallBatch, RemotePool
from contrib.errors import UserError


def pool_on(client: distributed.Client, slots: int, tend: Callable[[int], None] = lambda _: None) -> RemotePool:
    """`tend` is called several times a second with the number of unfinished items, and may raise to give up."""
    return RemotePool(functools.partial(_answers, client, tend), slots)


def _answers(client: distributed.Client, tend: Callable[[int], None], batch: CallBatch) -> Answers:
    ended = queue.SimpleQueue[tuple[Any, bytes | Exception]]()
    # Not scatter(): what a task has made is made again when its worker is lost.
    shared = [client.submit(bytes, data, pure=False) for data in (batch.code, batch.function)]
    unfinished = {}
    for index, item in enumerate(batch.items):
        future = client.submit(worker.call, *shared, item, pure=False, priority=-index)
        unfinished[future.key] = index, future
        # Fetched in Dask's thread: if its worker has just gone, that waits for the next, which `tend` must start.
        future.add_done_callback(lambda done: ended.put((done.key, _fetch(done))))
    try:
        while unfinished:
            tend(len(unfinished))
            try:
                key, answer = ended.get(timeout=0.2)
            except queue.Empty:
                continue
            index, future = unfinished.pop(key)
            future.release()
            yield index, answer
    finally:
        for future in (*(future for _, future in unfinished.values()), *shared):
            future.release()


def _fetch(future: "distributed.Future[bytes]") -> bytes | Exception:
    try:
        return future.result()
    except distributed.KilledWorker:
        return UserError("Dask workers kept dying on the same piece of work. Do they lack memory?")
    except (concurrent.futures.CancelledError, OSError) as error:
        return UserError(f"The Dask scheduler was lost: {' '.join(str(error).split())}")
    except Exception as error:
        return error


def _relay(address: str, pipe: Connection) -> None:
    """Send the number of threads. Then take batches: send one answer for each True received, and stop at False."""

    def tend(_: int) -> None:
        if pipe.poll():  # out of turn, so the other end has given up
            raise EOFError

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        pipe.send(UserError(f"[dask] scheduler = {address}: no Dask scheduler answers there ({error})."))
        os._exit(1)  # a client that never started waits a minute when it is dropped
    with client, contextlib.suppress(EOFError, ConnectionError):
        pipe.send(sum(client.nthreads().values()))
        while True:
            with contextlib.closing(_answers(client, tend, pipe.recv())) as pending:
                while pipe.recv():
                    pipe.send(next(pending))


if __name__ == "__main__":
    _relay(sys.argv[1], Connection(int(sys.argv[2])))
