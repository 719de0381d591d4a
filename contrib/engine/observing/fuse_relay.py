"""Serving a task that runs a FUSE daemon, as Apptainer does for an image.

When the supervisor reads a path from a process, or looks at a file, it may have to wait for that daemon. So the
daemon's own calls must never wait for the supervisor. A thread lets them go on at once, and passes on all others.
"""

import contextlib
import os
import select
import threading

from contrib.engine.observing import processes
from contrib.engine.observing.seccomp import NOTICE_SIZE, Listener
from contrib.engine.tracking import system

DEVICE = "/dev/fuse"


class FuseRelay(Listener):
    def __init__(self, kernel: int) -> None:
        super().__init__(kernel)
        self.waiting, self._pass_on = os.pipe()
        """This descriptor is readable while a call waits for the supervisor."""
        self.has_unknown_daemon = False
        self._stopping, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._sort_calls, daemon=True)
        self._thread.start()

    def _next_notice(self) -> bytearray:
        return bytearray(os.read(self.waiting, NOTICE_SIZE))

    def _sort_calls(self) -> None:
        kernel, poller = Listener(self.descriptor), select.poll()
        for descriptor in (self.descriptor, self._stopping):
            poller.register(descriptor, select.POLLIN)
        while poller.poll() == [(self.descriptor, select.POLLIN)]:
            with contextlib.suppress(OSError):  # the caller has been killed
                thread = kernel.receive()[0]
                if processes.has_open(thread, DEVICE):
                    self.has_unknown_daemon |= not system.is_runtime(processes.program_name(thread))
                    kernel.resume()
                else:
                    os.write(self._pass_on, kernel.notice)

    def close(self) -> None:
        """Stop the thread, and let the calls that it has passed on go on."""
        os.close(self._stop)
        self._thread.join()
        while select.select([self.waiting], [], [], 0)[0]:
            self.receive()
            with contextlib.suppress(OSError):
                self.resume()
