"""Finding out whether tasks can be observed on this host."""

import ctypes
import os
import socket

from contrib.engine.observing import seccomp

_WORD = ctypes.create_string_buffer(b"greenpipe")


def obstacle_to_reading(listener: seccomp.Listener, child: int) -> str:
    """A site can forbid reading a child's memory, and so its paths. A forked child has our data at our addresses."""
    if listener.text(child, ctypes.addressof(_WORD)) != _WORD.value:
        return "the system does not let a process read its children's memory"
    return ""


def can_observe() -> str:
    """Return an empty text if tasks can be observed here, and otherwise the reason why not."""
    ours, theirs = socket.socketpair()
    child = os.fork()
    if not child:
        try:
            ours.close()
            socket.send_fds(theirs, [b"ready"], [seccomp.install_filter()])
            theirs.recv(1)
        except OSError as error:
            theirs.send(str(error.strerror).encode())
        finally:
            os._exit(0)
    with ours, theirs:
        message, descriptors, _, _ = socket.recv_fds(ours, 1000, 1)
        obstacle = message.decode()
        if descriptors:
            obstacle = obstacle_to_reading(seccomp.Listener(descriptors[0]), child)
            os.close(descriptors[0])
        ours.send(b".")
    os.waitpid(child, 0)
    return obstacle
