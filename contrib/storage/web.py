"""https:// and http://, to read."""

import asyncio
import base64
import contextlib
import email.utils
import functools
import netrc
import os
import re
import tempfile
import threading
import urllib.request
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from blake3 import blake3
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from contrib.errors import UserError
from contrib.storage import credentials, servers, urls
from contrib.storage.settings import listed, storage
from contrib.storage.store import Changed, Entry, Handle, Range, ServerError, Start, Store, stat_entry

T = TypeVar("T")
Use = Callable[[aiohttp.ClientResponse], Awaitable[T]]
_SMALL = 32 << 10
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10


def _as_sent(url: str) -> str:
    """Quote only what cannot be sent as it is. Any other change would break a signed URL's signature."""
    address = urlsplit(url)
    target = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", re.sub(r"^[^/]*//[^/?#]*|#.*", "", url))
    host = address.netloc if address.netloc.isascii() else address.netloc.encode("idna").decode()
    return f"{address.scheme}://{host}" + quote(target, safe="%/:?@!$&'()*+,;=[]", errors="surrogateescape")


def _proxy(scheme: str, host: str) -> str | None:
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _password(host: str) -> dict[str, str]:
    """Return the header for the host's login in ~/.netrc, if it has one."""
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        found = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).authenticators(host)
        if found:
            login = f"{found[0] or found[1]}:{found[2]}"
            return {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}
    return {}


class WebStore(Store):
    can_list = False

    def __init__(self) -> None:
        timeout = aiohttp.ClientTimeout(sock_connect=min(15, storage().timeout), sock_read=storage().timeout)
        # A .gz file with a Content-Encoding must stay as it is.
        options = {"timeout": timeout, "auto_decompress": False}
        self._system = HTTPFileSystem(client_kwargs=options, encoded=True, skip_instance_cache=True)
        self._token_hosts = listed(storage().token_hosts)
        # aiohttp can find these too, but it looks again for each request, which takes longer than a small file.
        self._proxy = functools.cache(_proxy)
        self._password = functools.cache(_password)

    def _login(self, scheme: str, host: str) -> dict[str, str]:
        if scheme == "https" and host in self._token_hosts:
            token = credentials.bearer_token()
            if token:
                return {"Authorization": f"Bearer {token}"}
        return self._password(host)

    async def _request(self, url: str, use: Use[T], headers: dict[str, str]) -> T:
        """fsspec's own calls report any failure as a missing file, and take a whole file for the range asked for."""
        session = await self._system.set_session()
        place = url
        for _ in range(_MOST_REDIRECTS):
            address = self._system.encode_url(_as_sent(place))
            sent = {"Accept-Encoding": "identity", **headers, **self._login(address.scheme, address.host or "")}
            proxy = self._proxy(address.scheme, address.host or "")
            async with session.get(address, headers=sent, proxy=proxy, allow_redirects=False) as response:
                if response.status in _REDIRECTS:
                    place = urljoin(place, response.headers.get("Location", ""))
                    continue
                if response.status != 416:
                    response.raise_for_status()
                return await use(response)
        raise aiohttp.InvalidURL(url)

    def get(self, url: str, use: Use[T], headers: dict[str, str]) -> T:
        result: T = sync(self._system.loop, self._request, url, use, headers)
        return result

    def explain(self, error: Exception, url: str) -> Exception | None:
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else 0
        if status in (404, 410):
            return FileNotFoundError()
        if status == 401:
            advice = "Put a password in ~/.netrc, or for a bearer token list the host in [storage] token_hosts."
            return ServerError(f"{self.server}: the login was refused. {advice}")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            advice = "SSL_CERT_FILE names the authorities to trust."
            return ServerError(f"{self.server}: its certificate is not trusted ({error.certificate_error}). {advice}")
        if isinstance(error, aiohttp.NonHttpUrlClientError | ValueError) and not isinstance(error, OSError):
            return UserError(f"{urls.without_query(url)} is not a URL that leads to a file.")
        if 400 <= status < 500 and status not in (408, 429):
            return UserError(
                f"{urls.without_query(url)}: the server answered {status} {getattr(error, 'message', '')}."
            )
        return None if isinstance(error, aiohttp.ClientError | ConnectionError | TimeoutError) else error

    async def _start(self, url: str, length: int) -> Start:
        async def describe(response: aiohttp.ClientResponse) -> Start | None:
            if response.status == 416:
                return Entry(url, 0, "empty"), b""
            headers, partial = response.headers, response.status != 200
            size = headers.get("Content-Range", "").rpartition("/")[2] if partial else headers.get("Content-Length", "")
            if size.isdigit() and "ETag" in headers:
                entry = Entry(url, int(size), f"etag:{size}:{headers['ETag']}")
            elif size.isdigit() and (date := email.utils.parsedate_tz(headers.get("Last-Modified", ""))):
                entry = stat_entry(url, int(size), email.utils.mktime_tz(date))
            else:
                return None if partial else await by_content(response)
            # An answer that is read to its end leaves the connection fit for the next request.
            return entry, await response.read() if partial or entry.size <= max(length, _SMALL) else b""

        async def by_content(response: aiohttp.ClientResponse) -> Start:
            hasher, size = blake3(), 0
            async for block in response.content.iter_any():
                hasher.update(block)
                size += len(block)
            return Entry(url, size, f"content:{hasher.hexdigest(16)}"), b""

        described = await self._request(url, describe, {"Range": f"bytes=0-{length - 1}"})
        return described or await self._request(url, by_content, {})

    def read_start(self, url: str, length: int) -> Start:
        start: Start = sync(self._system.loop, self._start, url, length)
        return start

    def read_starts(self, files: Sequence[str], length: int) -> dict[str, Start]:
        found: dict[str, Start] = {}
        waiting = iter(files)

        async def take_turns() -> None:
            for url in waiting:
                try:
                    found[url] = await self._start(url, length)
                except Exception as error:  # its caller asks for this file alone, and gets the error then
                    if not isinstance(self.explain(error, url), FileNotFoundError):
                        return

        async def together() -> None:
            await asyncio.gather(*(take_turns() for _ in range(self.parallel)))

        sync(self._system.loop, together)
        return found

    def stat(self, url: str) -> Entry:
        return self.read_start(url, 1)[0]  # a signed URL allows GET only

    def children(self, url: str) -> Iterable[Entry]:
        raise UserError(f"{url}: a web server cannot be listed. Name each file.")

    def read_whole(self, url: str) -> bytes:
        return self.get(url, aiohttp.ClientResponse.read, {})

    def handle(self, entry: Entry) -> Handle:
        return _Page(self, entry)


class _Page(Handle):
    def __init__(self, store: WebStore, entry: Entry) -> None:
        self._store, self._entry = store, entry
        self._copy: BinaryIO | None = None
        """The whole file, from a server that ignores ranges."""
        self._first = threading.Lock()
        self._has_ranges = False

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        with self._first:
            if not self._has_ranges:
                return [self._read(span) for span in ranges[:1]] + self._read_all(ranges[1:])
        return self._read_all(ranges)

    def _read_all(self, ranges: Sequence[Range]) -> list[bytes]:
        return list(servers.several_at_once(self._read, ranges, 8 if self._has_ranges else 1))

    def _read(self, span: Range) -> bytes:
        if self._copy is None:
            data = self._store.get(self._entry.location, self._take, {"Range": f"bytes={span[0]}-{span[1] - 1}"})
            if self._copy is None:
                return data
        return os.pread(self._copy.fileno(), span[1] - span[0], span[0])

    async def _take(self, response: Any) -> bytes:
        kind, _, known = self._entry.stamp.partition(":")
        if kind == "etag" and response.headers.get("ETag") not in (None, known.partition(":")[2]):
            raise Changed.at(self._entry.location)
        if response.status != 200:
            self._has_ranges = True
            return bytes(await response.read())
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        async for block in response.content.iter_any():
            copy.write(block)
        copy.flush()
        if copy.tell() != self._entry.size:
            raise ConnectionError(f"{self._entry.location} came with another length than was announced")
        self._copy = copy
        return b""

    def close(self) -> None:
        if self._copy:
            self._copy.close()
