"""Finding a Kerberos ticket, a grid proxy or a bearer token where their own tools do, and reading when they expire."""

import base64
import contextlib
import io
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from contrib.errors import UserError


@dataclass(frozen=True)
class Kind:
    name: str
    title: str
    variable: str
    """The environment variable that tells a program where the file is."""
    renew: str
    read: Callable[[], bytes]
    expiry: Callable[[bytes], float]

    def find(self) -> "Credential | None":
        try:
            data = self.read()
            return Credential(self, data, self.expiry(data)) if data else None
        except (OSError, ValueError, EOFError):
            return None


@dataclass(frozen=True)
class Credential:
    kind: Kind
    data: bytes
    expires: float

    @property
    def is_valid(self) -> bool:
        return time.time() < self.expires

    @property
    def lapse(self) -> str:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self.expires))
        return f"Your {self.kind.title} expired at {when}. Run `{self.kind.renew}`"


def _file(path: str, *, in_public_folder: bool = False) -> bytes:
    with open(path, "rb") as file:
        # Anybody can put a file of that name in /tmp.
        return b"" if in_public_folder and os.fstat(file.fileno()).st_uid != os.geteuid() else file.read(1 << 22)


def _ticket_cache() -> bytes:
    name = os.environ.get("KRB5CCNAME", "")
    if name.startswith(("FILE:", "/")):
        return _file(name.removeprefix("FILE:"))
    # A cache in the kernel's keyring or in KCM has no file that a job could be given, so one is made.
    with contextlib.suppress(OSError, subprocess.SubprocessError, StopIteration), tempfile.TemporaryDirectory() as home:
        listed = subprocess.run(["klist"], capture_output=True, text=True, timeout=20, check=True).stdout
        granting = next(word for word in listed.split() if word.startswith("krbtgt/"))
        export = ["kvno", "--cached-only", "--out-cache", f"{home}/cache", granting]
        subprocess.run(export, capture_output=True, timeout=20, check=True)
        return _file(f"{home}/cache")
    return b"" if name else _file(f"/tmp/krb5cc_{os.geteuid()}", in_public_folder=True)


def _ticket_expiry(data: bytes) -> float:
    """Return when the ticket-granting ticket in a cache of version 3 or 4 ends. klist's dates vary by locale."""
    stream = io.BytesIO(data)

    def number(length: int = 4) -> int:
        if len(field := stream.read(length)) < length:
            raise EOFError
        return int.from_bytes(field)

    def principal() -> list[bytes]:
        _, count = number(), number()
        return [stream.read(number()) for _ in range(count + 1)]

    if (version := number(2)) not in (0x503, 0x504):
        raise ValueError("not a ticket cache")
    stream.read(number(2) if version == 0x504 else 0)
    realm, ends = principal()[0], {}
    while stream.tell() < len(data):
        _, server = principal(), principal()
        stream.read(2 if version == 0x504 else 4)
        stream.read(number())  # the session key
        _, _, end, _ = number(), number(), number(), number()
        stream.read(5)
        for _ in ("addresses", "authorisation data"):
            for _ in range(number()):
                number(2)
                stream.read(number())
        for _ in ("ticket", "second ticket"):
            stream.read(number())
        if server[0] != b"X-CACHECONF:":
            ends[tuple(server[1:])] = end
    return ends.get((b"krbtgt", realm)) or max(ends.values())


def _proxy() -> bytes:
    named = os.environ.get("X509_USER_PROXY")
    return _file(named) if named else _file(f"/tmp/x509up_u{os.geteuid()}", in_public_folder=True)


def _proxy_expiry(data: bytes) -> float:
    from cryptography import x509

    return min(certificate.not_valid_after_utc.timestamp() for certificate in x509.load_pem_x509_certificates(data))


def _token() -> bytes:
    """Look for a token in the order of WLCG's Bearer Token Discovery."""
    if token := os.environ.get("BEARER_TOKEN", "").strip():
        return token.encode()
    name, runtime = f"bt_u{os.geteuid()}", os.environ.get("XDG_RUNTIME_DIR")
    for path in filter(None, [os.environ.get("BEARER_TOKEN_FILE"), runtime and f"{runtime}/{name}"]):
        with contextlib.suppress(FileNotFoundError):
            return _file(path).strip()
    return _file(f"/tmp/{name}", in_public_folder=True).strip()


def _token_expiry(data: bytes) -> float:
    """Return when a token expires. One that is not a JWT has no date, and counts as valid for ever."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(data.split(b".")[1] + b"=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return math.inf


KINDS = {
    kind.name: kind
    for kind in (
        Kind("kerberos", "Kerberos ticket", "KRB5CCNAME", "kinit", _ticket_cache, _ticket_expiry),
        Kind("proxy", "grid proxy", "X509_USER_PROXY", "voms-proxy-init", _proxy, _proxy_expiry),
        Kind("token", "bearer token", "BEARER_TOKEN_FILE", "htgettoken", _token, _token_expiry),
    )
}


def bearer_token() -> str:
    token = KINDS["token"].find()
    if token and not token.is_valid:
        raise UserError(token.lapse + ".")
    return token.data.decode() if token else ""


def advice() -> str:
    """Return a sentence for someone whom a server has refused."""
    found = [credential for kind in KINDS.values() if (credential := kind.find())]
    if lapsed := [credential for credential in found if not credential.is_valid]:
        return lapsed[0].lapse + "."
    if found:
        return f"It did not accept your {' or '.join(credential.kind.title for credential in found)}."
    return "No Kerberos ticket, grid proxy or bearer token was found: run `kinit`, `voms-proxy-init` or `htgettoken`."
