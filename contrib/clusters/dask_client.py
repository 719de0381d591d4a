"""A pool on a Dask scheduler: one that is running already, or the one that worker jobs report to."""

import concurrent.futures
import contextlib
import pickle
import queue
from collections.abc import Callable, Iterator, Sequence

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
        client, ended = self._client, queue.SimpleQueue[distributed.Future[bytes]]()
        code = dask_worker.code_of(attempt.current.order.snapshot if attempt.current else "")
        # Not scatter(): what a task has made is made again when its worker is lost.
        shared = [client.submit(bytes, data, pure=False) for data in (code, cloudpickle.dumps(function))]
        unfinished = {}
        for index, item in enumerate(items):
            future = client.submit(dask_worker.call, *shared, cloudpickle.dumps(item), pure=False, priority=-index)
            unfinished[future] = index
            future.add_done_callback(ended.put)
        try:
            while unfinished:
                self._tend(len(unfinished))
                try:
                    future = ended.get(timeout=1)
                except queue.Empty:
                    continue
                result, error = pickle.loads(self._fetch(future, len(unfinished)))
                if error:
                    raise error
                take(unfinished.pop(future), result)
                future.release()
        finally:
            for future in (*unfinished, *shared):
                future.release()

    def _fetch(self, future: "distributed.Future[bytes]", unfinished: int) -> bytes:
        try:
            while future.status in ("pending", "lost"):  # its worker went just after finishing
                self._tend(unfinished)
                with contextlib.suppress(TimeoutError):
                    distributed.wait(future, timeout=1)
            result: bytes = future.result()
        except distributed.KilledWorker:
            raise UserError("Dask workers kept dying on the same piece of work. Do they lack memory?") from None
        except (concurrent.futures.CancelledError, OSError) as error:
            raise UserError(f"The Dask scheduler was lost: {' '.join(str(error).split())}") from None
        return result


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
