"""The side of a Dask worker: it runs the project's code as it was fingerprinted, whatever it has installed."""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Iterator

import msgspec

from contrib.digests import digest
from contrib.engine.worker import snapshot


def code_of(snapshot_path: str) -> bytes:
    """Return a snapshot's modules, without its config and settings, which can hold passwords."""
    whole = snapshot.load(snapshot_path) if snapshot_path else snapshot.Snapshot({}, {}, [], "", {})
    files = {path: whole.files.get(path) for path in whole.modules.values()}
    return msgspec.msgpack.encode(msgspec.structs.replace(whole, files=files, settings={}, salt=b""))


class _Stage:
    """A long-lived worker serves many runs, and a process can hold one version of a module at a time."""

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._code, self._users = b"", 0
        self._modules: set[str] = set()

    @contextlib.contextmanager
    def holding(self, code: bytes) -> Iterator[None]:
        with self._turn:
            self._turn.wait_for(lambda: self._code == code or not self._users)
            if self._code != code:
                self._switch_to(code)
            self._users += 1
        try:
            yield
        finally:
            with self._turn:
                self._users -= 1
                self._turn.notify_all()

    def _switch_to(self, code: bytes) -> None:
        from distributed import get_worker

        path = os.path.join(get_worker().local_directory, f"snapshot-{digest(code)}")
        with open(path, "wb") as file:
            file.write(code)
        self._modules.update(snapshot.activate(path).modules.keys() - {"__main__"})
        for name in self._modules:
            if sys.modules.pop(name, None):
                parent, _, base = name.rpartition(".")
                vars(sys.modules.get(parent, _Stage())).pop(base, None)  # or `from parent import base` finds it
        self._code = code


_stage = _Stage()


def call(code: bytes, function: bytes, item: bytes) -> bytes:
    """Everything travels as bytes, so that nothing imports the project before its snapshot is in place."""
    with _stage.holding(code):
        try:
            return pickle.dumps((pickle.loads(function)(pickle.loads(item)), None))
        except Exception as error:
            from tblib import pickling_support

            pickling_support.install(error)
            return pickle.dumps((None, error))


def serve(scheduler: str, *arguments: str) -> None:
    import dask.config
    from distributed.cli.dask_worker import main
    from distributed.comm.addressing import get_address_host
    from distributed.utils import get_ip

    # Only on the interface that leads to the scheduler. Given `--protocol tls://`, Dask would choose another.
    host = get_ip(get_address_host(scheduler))
    # These pages have no login, and the node has other users.
    with dask.config.set({"distributed.worker.http.routes": []}):
        main(
            [
                scheduler,
                *arguments,
                "--host",
                host,
                "--no-nanny",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
        )


if __name__ == "__main__":
    serve(*sys.argv[1:])
