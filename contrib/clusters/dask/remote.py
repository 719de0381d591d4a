"""A pool of Dask workers in other processes, and the connection to a scheduler that is running already."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Pipe
from typing import Any, NamedTuple

import cloudpickle
import dask.config

from contrib.clusters.dask import worker
from contrib.clusters.dask.pool import Item, Pool, Result, ShowProgress
from contrib.engine.worker import attempt
from contrib.errors import UserError

Answers = Generator[tuple[int, bytes | Exception], None, None]
"""As each item ends: its index, and what `worker.call` gave or why Dask could not call it."""


class CallBatch(NamedTuple):
    code: bytes
    function: bytes
    items: list[bytes]


class RemotePool:
    in_process = False

    def __init__(self, answers: Callable[[CallBatch], Answers], slots: int) -> None:
        self._answers, self.slots = answers, slots

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[int, Result], object]
    ) -> None:
        code = worker.code_of(attempt.current.order.snapshot if attempt.current else "")
        batch = CallBatch(code, cloudpickle.dumps(function), [*map(cloudpickle.dumps, items)])
        with contextlib.closing(self._answers(batch)) as answers:
            for index, answer in answers:
                if isinstance(answer, Exception):
                    raise answer
                result, error = pickle.loads(answer)
                if error:
                    raise error
                take(index, result)


@contextlib.contextmanager
def connect(address: str, threads_here: int, show_progress: ShowProgress) -> Iterator[Pool]:
    """Give the workers of a running scheduler, through a client in a new process.

    A task may be forked from a notebook that has a Dask client. It then has that client's locks and thread pools, but
    not its threads, so a client cannot start in the task's own process.
    """
    pipe, theirs = Pipe()
    command = [sys.executable, "-P", "-m", "contrib.clusters.dask.client", address, str(theirs.fileno())]
    settings = dask.config.serialize({"distributed": dask.config.get("distributed", {})})

    def receive() -> Any:
        try:
            return pipe.recv()
        except (EOFError, ConnectionError):
            raise UserError(f"The process that talks to the Dask scheduler at {address} has died.") from None

    def answers(batch: CallBatch) -> Answers:
        pipe.send(batch)
        try:
            for _ in batch.items:
                pipe.send(True)
                yield receive()
        finally:
            with contextlib.suppress(ConnectionError):
                pipe.send(False)

    environment = os.environ | {"DASK_INTERNAL_INHERIT_CONFIG": settings}
    with subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()]), pipe:
        theirs.close()
        if isinstance(threads := receive(), Exception):
            raise threads
        if not threads:
            show_progress(None, f"waiting for a worker to join {address}")
        yield RemotePool(answers, threads or threads_here)
