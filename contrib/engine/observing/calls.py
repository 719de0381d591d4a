"""Turning each trapped system call into a note. Every file that a task opens waits for this, so it must be quick."""

import os
import socket
import sys

from contrib.engine.base.pinned_files import UNOBSERVED
from contrib.engine.observing import processes, variables
from contrib.engine.observing.fuse_relay import DEVICE, FuseRelay
from contrib.engine.observing.messages import EVERYONE
from contrib.engine.observing.recorder import Recorder
from contrib.engine.observing.seccomp import CALLS, Action, Call, Listener
from contrib.engine.tracking import system
from contrib.files import STAGING_PREFIX

_CURRENT_FOLDER = 0xFFFFFF9C
_UNOBSERVED = os.fsencode(UNOBSERVED)
_STAGED = os.fsencode(STAGING_PREFIX)
_FUSE = os.fsencode(DEVICE)
_MOST_REMEMBERED = 100_000
_CONNECT = Action.CONNECT
_TRUNCATES = os.O_TRUNC | os.O_EXCL


class NeedsPrivileges(Exception):
    """The task is about to run a setuid program, which would not work under the filter."""


class CallHandler:
    def __init__(self, listener: Listener, paused: memoryview) -> None:
        self._listener, self._paused = listener, paused
        self.notes: Recorder | None = None
        self._system_files: set[bytes] = set()
        """Absolute paths that are known not to matter, as programs spell them. They are most of all calls."""
        self._harmless_programs: set[str] = set()
        self.relay: FuseRelay | None = None

    def stop_relaying(self) -> None:
        if self.relay:
            self.relay.close()
            self._listener = Listener(self.relay.descriptor)

    def serve_one(self) -> None:
        listener = self._listener
        try:
            notice = listener.receive()
        except OSError:  # the caller has been killed
            return
        try:
            if self.notes and self._paused[0] not in (notice[0], EVERYONE):
                self._note(self.notes, notice)
        except OSError:  # it has been killed meanwhile, or has named a descriptor that it does not have
            pass
        try:  # noqa: SIM105  a context manager would cost as much as the call
            listener.resume()
        except OSError:
            pass

    def _note(self, notes: Recorder, notice: tuple[int, ...]) -> None:
        thread, call = notice[0], CALLS[notice[1]]
        if call.action is _CONNECT:
            notes.used_network |= self._is_service(thread, notice[2 + call.path], notice[3 + call.path])
            return
        text = self._listener.text(thread, notice[2 + call.path])
        if text in self._system_files and not notes.imports.undecided and call.action is not Action.RUN:
            return
        if text is None:
            notes.escaped = True
        elif text == _FUSE and call.action is Action.OPEN and not self.relay:
            self._listener = self.relay = FuseRelay(self._listener.descriptor)
        elif text.startswith(_UNOBSERVED):
            return
        elif _STAGED in text and call.action is not Action.RENAME and not notes.made_links:
            notes.made_links = call.action is Action.SYMLINK and b"/" in text.partition(_STAGED)[2]
        else:
            self._dispatch(notes, call, notice, text)

    def _dispatch(self, notes: Recorder, call: Call, notice: tuple[int, ...], text: bytes) -> None:
        thread, action = notice[0], call.action
        path = _absolute(thread, text, notice[1 + call.path] if call.is_at else _CURRENT_FOLDER)
        if path.startswith(variables.CHANNEL):
            notes.variables.add(path.removeprefix(variables.CHANNEL))
            return
        if action is Action.LOOK:
            notes.imports.looked(thread, path)
        if action in (Action.LOOK, Action.OPEN) and self._is_system_file(notes, text, path):
            return
        if action is Action.LOOK:
            notes.look(thread, path)
            return
        if action is Action.OPEN or action is Action.OPEN_HOW:
            flags = notice[3 + call.path]
            if action is Action.OPEN_HOW:
                flags = int.from_bytes(self._listener.memory(thread, flags, 8), sys.byteorder)
            _note_open(notes, thread, path, flags, by_absolute_path=text.startswith(b"/"))
        elif action is Action.RUN:
            self._refuse_privileged(path)
            notes.run(thread, path)
        elif action is Action.RENAME:
            notes.rename(thread, path, self._second_path(call, notice))
        elif action is Action.LINK:
            notes.read(thread, path)
            notes.write(thread, self._second_path(call, notice))
        elif action is Action.MAKE_FOLDER:
            notes.make_folder(thread, path)
        elif action is Action.REMOVE:
            notes.remove(thread, path)
        else:
            notes.made_links |= action is Action.SYMLINK
            notes.write(thread, path)

    def _is_system_file(self, notes: Recorder, text: bytes, path: str) -> bool:
        if not text.startswith(b"/") or notes.places.is_in_project(path) or system.installed_package(path):
            return False
        if not (system.is_system_file(path) or system.is_python_itself(path)):
            return False
        if len(self._system_files) < _MOST_REMEMBERED and text != _FUSE:
            self._system_files.add(text)
        return True

    def _second_path(self, call: Call, notice: tuple[int, ...]) -> str:
        if call.is_at:
            folder, address = notice[3 + call.path], notice[4 + call.path]
        else:
            folder, address = _CURRENT_FOLDER, notice[3 + call.path]
        return _absolute(notice[0], self._listener.text(notice[0], address) or b"", folder)

    def _is_service(self, thread: int, address: int, size: int) -> bool:
        """The C library talks to some local daemons by itself, to look up names. Any other peer may keep state."""
        peer = self._listener.memory(thread, address, min(size, 110))
        family = int.from_bytes(peer[:2], sys.byteorder)
        if family == socket.AF_UNIX:
            return not any(word in peer for word in (b"nscd", b"/sss/", b"systemd", b"dbus", b"/dev/log"))
        return family in (socket.AF_INET, socket.AF_INET6)

    def _refuse_privileged(self, path: str) -> None:
        if path in self._harmless_programs or os.geteuid() == 0:
            return
        if processes.gains_privileges(path):
            raise NeedsPrivileges(path)
        self._harmless_programs.add(path)


def _absolute(thread: int, text: bytes, folder: int) -> str:
    path = os.fsdecode(text)
    if not path.startswith("/"):
        descriptor = folder & 0xFFFFFFFF
        start = f"/proc/{thread}/cwd" if descriptor == _CURRENT_FOLDER else f"/proc/{thread}/fd/{descriptor}"
        path = f"{os.readlink(start)}/{path}"
    if "/.." in path:  # folding it away would name another file when it follows a symbolic link
        above, _, rest = (path + "/").rpartition("/../")
        path = f"{os.path.realpath(above + '/..')}/{rest}" if above else path
    if "//" in path or "/." in path or path[-1] == "/":
        return "/" + os.path.normpath(path).lstrip("/")
    return path


def _note_open(notes: Recorder, thread: int, path: str, flags: int, *, by_absolute_path: bool) -> None:
    access = flags & os.O_ACCMODE
    if flags & os.O_TMPFILE == os.O_TMPFILE:
        return
    if flags & os.O_DIRECTORY and not flags & os.O_PATH:
        notes.list_folder(thread, path, by_absolute_path=by_absolute_path)
        return
    notes.imports.did_something_else(thread)
    if flags & os.O_PATH:
        notes.look(thread, path)
    elif access == os.O_WRONLY or flags & _TRUNCATES or (flags & os.O_CREAT and not os.path.exists(path)):
        notes.write(thread, path)
    else:  # SQLite and HDF5 open for writing what they may only read
        notes.read(thread, path, may_write=access == os.O_RDWR)
