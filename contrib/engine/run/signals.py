"""What signals mean to a run.

Ctrl-C stops it, and cancels its cluster jobs. SIGTERM and SIGHUP, which a reboot or a lost terminal sends, stop it and
leave the jobs for the next run. SIGUSR1 lets the running tasks finish and starts no more, as in Luigi.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Signals:
    def __init__(self, finish_gently: Callable[[], None]) -> None:
        self._finish_gently = finish_gently
        self.host_is_leaving = False

    def _leave(self, *_: object) -> None:
        if not self.host_is_leaving:  # systemd sends both signals, and the second must not cut the tidying short
            self.host_is_leaving = True
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            handlers[signal.SIGTERM] = self._leave
            handlers[signal.SIGUSR1] = lambda *_: self._finish_gently()
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
                handlers[signal.SIGHUP] = self._leave
        previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
