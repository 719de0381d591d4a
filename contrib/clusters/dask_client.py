"""A pool on a Dask scheduler: one that is running already, or the one that worker jobs report to."""

import concurrent.futures
import contextlib
import pickle
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import distributed

from contrib.clusters import dask_worker
from contrib.clusters.dask import DaskTask, Item, Pool, Result
from contrib.engine import attempt
from contrib.errors import UserError


class ClientPool:
    in_process = False

    def __init__(self, client: distributed.Client, slots: int, tend: Callable[[int], None]) -> None:
        """`tend` is called about once a second with the number of unfinished items, and may raise to give up."""
        self._client, self.slots, self._tend = client, slots, tend

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        client, ended = self._client, queue.SimpleQueue[tuple[Any, bytes | Exception]]()
        code = dask_worker.code_of(attempt.current.order.snapshot if attempt.current else "")
        # Not scatter(): what a task has made is made again when its worker is lost.
        shared = [client.submit(bytes, data, pure=False) for data in (code, cloudpickle.dumps(function))]
        unfinished = {}
        for index, item in enumerate(items):
            future = client.submit(dask_worker.call, *shared, cloudpickle.dumps(item), pure=False, priority=-index)
            unfinished[future.key] = index, future
            # Fetched in Dask's thread: if its worker has just gone, that waits for the next, which `tend` must start.
            future.add_done_callback(lambda done: ended.put((done.key, _fetch(done))))
        try:
            while unfinished:
                self._tend(len(unfinished))
                try:
                    key, answer = ended.get(timeout=1)
                except queue.Empty:
                    continue
                if isinstance(answer, Exception):
                    raise answer
                result, error = pickle.loads(answer)
                if error:
                    raise error
                index, future = unfinished.pop(key)
                take(index, result)
                future.release()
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


@contextlib.contextmanager
def connect(address: str, task: DaskTask) -> Iterator[Pool]:
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"[dask] scheduler = {address}: no Dask scheduler answers there ({error}).") from None
    with client:
        threads = sum(client.nthreads().values())
        if not threads:
            task.show_progress(None, f"waiting for a worker to join {address}")
        yield ClientPool(client, threads or task.threads, lambda _: None)
