"""What signals mean to a run."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def handling_signals(finish_gently: Callable[[], None]) -> Iterator[None]:
    """SIGTERM acts like Ctrl-C. SIGUSR1 lets the running tasks finish and starts no more, as in Luigi."""
    handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        handlers[signal.SIGTERM] = signal.default_int_handler
        handlers[signal.SIGUSR1] = lambda *_: finish_gently()
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
