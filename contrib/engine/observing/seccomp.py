"""Linux's seccomp with user notification: the filter that a task's process installs, and the supervisor's end of it."""

import contextlib
import ctypes
import enum
import errno
import fcntl
import os
import struct
from typing import NamedTuple


class Action(enum.Enum):
    OPEN = enum.auto()
    OPEN_HOW = enum.auto()
    """`openat2`, whose flags lie in a structure."""
    LOOK = enum.auto()
    RUN = enum.auto()
    WRITE = enum.auto()
    MAKE_FOLDER = enum.auto()
    REMOVE = enum.auto()
    RENAME = enum.auto()
    LINK = enum.auto()
    SYMLINK = enum.auto()
    CONNECT = enum.auto()


class Call(NamedTuple):
    action: Action
    x86_64: int
    aarch64: int | None
    path: int
    """Which argument is the path."""
    is_at: bool = False
    """The argument before each path is the descriptor of a folder, as in `openat`."""
    flags: int | None = None
    """For a `stat` call: the argument that may say AT_EMPTY_PATH, which is how the C library does `fstat`."""


_CALLS = {
    "openat": Call(Action.OPEN, 257, 56, 1, True),
    "newfstatat": Call(Action.LOOK, 262, 79, 1, True, flags=3),
    "statx": Call(Action.LOOK, 332, 291, 1, True, flags=2),
    "open": Call(Action.OPEN, 2, None, 0),
    "openat2": Call(Action.OPEN_HOW, 437, 437, 1, True),
    "stat": Call(Action.LOOK, 4, None, 0),
    "lstat": Call(Action.LOOK, 6, None, 0),
    "access": Call(Action.LOOK, 21, None, 0),
    "faccessat": Call(Action.LOOK, 269, 48, 1, True),
    "faccessat2": Call(Action.LOOK, 439, 439, 1, True),
    "readlink": Call(Action.LOOK, 89, None, 0),
    "readlinkat": Call(Action.LOOK, 267, 78, 1, True),
    "chdir": Call(Action.LOOK, 80, 49, 0),
    "execve": Call(Action.RUN, 59, 221, 0),
    "execveat": Call(Action.RUN, 322, 281, 1, True),
    "creat": Call(Action.WRITE, 85, None, 0),
    "truncate": Call(Action.WRITE, 76, 45, 0),
    "mkdir": Call(Action.MAKE_FOLDER, 83, None, 0),
    "mkdirat": Call(Action.MAKE_FOLDER, 258, 34, 1, True),
    "unlink": Call(Action.REMOVE, 87, None, 0),
    "rmdir": Call(Action.REMOVE, 84, None, 0),
    "unlinkat": Call(Action.REMOVE, 263, 35, 1, True),
    "rename": Call(Action.RENAME, 82, None, 0),
    "renameat": Call(Action.RENAME, 264, 38, 1, True),
    "renameat2": Call(Action.RENAME, 316, 276, 1, True),
    "link": Call(Action.LINK, 86, None, 0),
    "linkat": Call(Action.LINK, 265, 37, 1, True),
    "symlink": Call(Action.SYMLINK, 88, None, 1),
    "symlinkat": Call(Action.SYMLINK, 266, 36, 2, True),
    "connect": Call(Action.CONNECT, 42, 203, 1),
}
_MACHINE = os.uname().machine
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""For each processor: its audit code, and the number of the call `seccomp`."""
CALLS = {number: call for call in _CALLS.values() if (number := getattr(call, _MACHINE, None)) is not None}

_LOAD, _IF_EQUAL, _IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_AT_EMPTY_PATH = 0x1000
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_PR_SET_NO_NEW_PRIVS = 38
_PAGE = 4096
_SHORT_PATH = 128
_NOTICE = struct.Struct("=8xI4xi12x6Q")
NOTICE_SIZE = _NOTICE.size
_IOVEC = struct.Struct("PN")

libc = ctypes.CDLL(None, use_errno=True)


def _program() -> bytes:
    """Return the filter as classic BPF. A step is (operation, steps to skip if true, steps to skip if false, value)."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[_MACHINE][0]), allow, (_LOAD, 0, 0, 0)]
    for number, call in CALLS.items():
        body = [notify]
        if call.flags is not None:
            body = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_SET, 0, 1, _AT_EMPTY_PATH), allow, notify]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])


def install_filter() -> int:
    """Filter this process and all its future children. Return the descriptor that the supervisor must serve."""
    release = tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])
    if _MACHINE not in _MACHINES or release < (5, 5):
        raise OSError(errno.ENOSYS, "it needs Linux 5.5 or later, on x86-64 or AArch64")
    program = _program()
    code = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    flags = _NEW_LISTENER | _SPEC_ALLOW
    if release >= (5, 19):  # a signal then does not interrupt a call that the supervisor is dealing with
        flags |= _WAIT_KILLABLE
    listener: int = libc.syscall(_MACHINES[_MACHINE][1], 1, flags, description)
    if listener < 0 and ctypes.get_errno() == errno.EACCES:  # an ordinary user must first give up setuid programs
        libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        listener = libc.syscall(_MACHINES[_MACHINE][1], 1, flags, description)
    if listener < 0:
        raise OSError(ctypes.get_errno(), f"the kernel refuses a seccomp filter ({os.strerror(ctypes.get_errno())})")
    return listener


class Listener:
    """The supervisor's end. Each `receive` must be followed by `resume`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        with contextlib.suppress(OSError):  # from Linux 6.6, the two processes take turns on one core
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)
        self.notice = bytearray(NOTICE_SIZE)
        self._answer = bytearray(struct.pack("QqiI", 0, 0, 0, 1))  # let the call go on
        self._room = ctypes.create_string_buffer(_PAGE + 1)
        self._here = _IOVEC.pack(ctypes.addressof(self._room), _PAGE)
        self._read = libc.process_vm_readv

    def receive(self) -> tuple[int, ...]:
        """Return the calling thread, the number of its call, and the call's six arguments."""
        self.notice = self._next_notice()
        return _NOTICE.unpack(self.notice)

    def _next_notice(self) -> bytearray:
        notice = bytearray(NOTICE_SIZE)
        fcntl.ioctl(self.descriptor, _RECEIVE, notice)
        return notice

    def resume(self) -> None:
        self._answer[:8] = self.notice[:8]
        fcntl.ioctl(self.descriptor, _SEND, self._answer)

    def memory(self, thread: int, address: int, size: int) -> bytes:
        if self._read(thread, self._here, 1, _IOVEC.pack(address, size), 1, 0) <= 0:
            return b""
        return self._room.raw[:size]

    def text(self, thread: int, address: int) -> bytes | None:
        """Return the C string at an address, or None if that process's memory is closed to us."""
        for size in (_SHORT_PATH, _PAGE):
            if self._read(thread, self._here, 1, _IOVEC.pack(address, size), 1, 0) <= 0:
                return None
            text = self._room.value
            if len(text) < size:
                break
        return text
