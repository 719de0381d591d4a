"""The scheduler's process. It runs in its own folder, inherits a socket, and reads its token on standard input."""

import asyncio
import signal
import socket
import sys
from pathlib import Path
from typing import Any

import luigi
import luigi.server
import tornado.httpserver
import tornado.ioloop
from luigi.scheduler import RPC_METHODS, Scheduler, rpc_method

from contrib.watch.server import handlers
from contrib.watch.server.gate import Gate

_STATE = Path(f"luigi-{luigi.__version__}.pickle")
_PAUSED = Path("paused")
_PRUNE_EVERY_MS = 60_000


class _OwnScheduler(Scheduler):
    @rpc_method()  # type: ignore[untyped-decorator]
    def call_each(self, calls: list[tuple[str, dict[str, Any]]]) -> None:
        """Make many calls. A request costs ten times what a task does."""
        for method, arguments in calls:
            if method in RPC_METHODS:
                getattr(self, method)(**arguments)

    def pause(self, **_: object) -> None:
        _PAUSED.touch()
        super().pause()

    def unpause(self, **_: object) -> None:
        _PAUSED.unlink(missing_ok=True)
        super().unpause()


async def _serve(listener: socket.socket, token: str) -> None:
    scheduler = _OwnScheduler(state_path=str(_STATE))
    scheduler.load()
    _STATE.unlink(missing_ok=True)  # after a crash it would show an older run as the last
    if _PAUSED.exists():
        scheduler.pause()
    views = handlers.Views()
    application = luigi.server.app(scheduler)
    application.add_handlers(".*", handlers.routes(views, scheduler))
    application.add_transform(handlers.SafetyHeaders)
    listener.setblocking(False)
    tornado.httpserver.HTTPServer(Gate(token, application)).add_socket(listener)
    tornado.ioloop.PeriodicCallback(scheduler.prune, _PRUNE_EVERY_MS).start()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    views.close()
    scheduler.dump()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.stdin.read()))
