"""paramiko's SFTP client over the `ssh` program, which logs in as usual and encrypts in its own process."""

import collections
import contextlib
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import paramiko

from contrib.storage.settings import storage
from contrib.storage.store import ServerError

Request = tuple[Any, ...]
"""A command, and its arguments."""
Answer = paramiko.Message | OSError | EOFError
_BYTES_IN_FLIGHT = 4 << 20
_MOST_PIECE = 128 << 10
_OPTIONS = (
    *("BatchMode=yes", "ControlMaster=no", "RequestTTY=no", "RemoteCommand=none", "PermitLocalCommand=no"),
    *("ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
)
_REFUSALS = {
    "IDENTIFICATION HAS CHANGED": "its host key is not the one in known_hosts. Check with `ssh {host}`.",
    "Host key verification failed": "its host key is unknown. Log in once with `ssh {host}` to accept it.",
    "Permission denied (": "the login was refused. `ssh {host}` must work with no password.",
    "Too many authentication failures": "the login was refused. `ssh {host}` must work with no password.",
    "subsystem request failed": "it offers no SFTP.",
    "user config file": "{said}",
    "bad configuration option": "{said}",
}


def _command(server: str) -> list[str]:
    try:
        address = urlsplit(server)
        port = ["-p", str(address.port)] if address.port else []
    except ValueError:
        raise ServerError(f"{server} is not an address. Write sftp://user@host:port/path.") from None
    if not shutil.which("ssh"):
        raise ServerError(f"{server} needs OpenSSH's `ssh` on {os.uname()[1]}. It is not on PATH.")
    config = ["-F", os.path.expanduser(storage().ssh_config)] if storage().ssh_config else []
    options = [f"-o{option}" for option in (*_OPTIONS, f"ConnectTimeout={min(20, storage().timeout)}")]
    host = address.netloc.removesuffix(f":{address.port}").replace("[", "").replace("]", "")
    return ["ssh", *config, *port, *options, "-s", "--", host, "sftp"]


class _Channel:
    """A socket, as paramiko wants a channel. It would wait on a bare one for ever."""

    def __init__(self, ours: socket.socket) -> None:
        ours.settimeout(storage().timeout)
        self._socket = ours
        self._reader = ours.makefile("rb")
        self.recv = self._reader.read  # given a packet in parts, paramiko would copy it again for each

    def send(self, packet: bytes) -> int:
        self._socket.sendall(packet)
        return len(packet)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def get_name(self) -> str:
        return "ssh"


class Session(paramiko.SFTPClient):
    """`ssh` ends when this process does, however that ends, because its input closes."""

    piece = 32 << 10
    """The most to read or write in one request. Every server takes this much."""

    def __init__(self, server: str) -> None:
        command, (ours, theirs) = _command(server), socket.socketpair()
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BYTES_IN_FLIGHT)
        self._channel = _Channel(ours)
        with tempfile.TemporaryFile() as errors:
            with theirs:
                streams = [(os.POSIX_SPAWN_DUP2, (theirs if to < 2 else errors).fileno(), to) for to in range(3)]
                # In its own session, so that an upload can still be removed after Ctrl-C.
                self._ssh = os.posix_spawnp("ssh", command, os.environ, file_actions=streams, setsid=True)
            try:
                super().__init__(self._channel)  # type: ignore[arg-type]
            except (OSError, paramiko.SSHException, paramiko.SFTPError) as error:
                self.close()
                errors.seek(0)
                said = " ".join(errors.read().decode(errors="replace").split()) or str(error)
                if cause := next((_REFUSALS[sign] for sign in _REFUSALS if sign in said), None):
                    raise ServerError(f"{server}: {cause.format(host=command[-2], said=said)}") from None
                raise ConnectionError(said) from None
        with contextlib.suppress(OSError):  # only OpenSSH's server answers this
            [limits] = self.in_flight([(paramiko.sftp.CMD_EXTENDED, "limits@openssh.com")])
            _, reading, writing = (limits.get_int64() for _ in range(3))
            self.piece = max(self.piece, min(reading, writing, _MOST_PIECE))

    def close(self) -> None:
        self._channel.close()
        os.killpg(self._ssh, signal.SIGTERM)
        os.waitpid(self._ssh, 0)

    def in_flight(self, requests: Iterable[Request]) -> Iterator[paramiko.Message]:
        """Like `attempts`, but it raises the first refusal."""
        for answer in self.attempts(requests):
            if isinstance(answer, Exception):
                raise answer
            yield answer

    def attempts(self, requests: Iterable[Request]) -> Iterator[Answer]:
        """Yield the answer to each request, or the server's refusal. Many are on their way at once.

        paramiko's own files drop the errors of such writes, and spend time in the square of such reads.
        """
        client: Any = self
        answers, waiting = _Answers(), collections.deque[int]()

        def first() -> Answer:
            while waiting[0] not in answers:
                client._read_response()
            kind, message = answers.pop(waiting.popleft())
            if kind == paramiko.sftp.CMD_STATUS:
                try:
                    client._convert_status(message)
                except (OSError, EOFError) as refusal:
                    return refusal
            return message

        for request in requests:
            waiting.append(client._async_request(answers, *request))
            if len(waiting) * self.piece >= _BYTES_IN_FLIGHT:
                yield first()
        while waiting:
            yield first()


class _Answers(dict[int, tuple[int, paramiko.Message]]):
    """A server may answer in any order."""

    def _async_response(self, kind: int, message: paramiko.Message, number: int) -> None:
        self[number] = kind, message
