"""One store for each server in each process, and retrying what fails in passing."""

import collections
import importlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from contrib.errors import UserError
from contrib.storage import urls
from contrib.storage.settings import storage
from contrib.storage.store import Missing, ServerError, Store

T = TypeVar("T")
R = TypeVar("R")

_STORES = {
    "s3": "contrib.storage.s3:S3Store",
    "root": "contrib.storage.xrootd:XRootDStore",
    "roots": "contrib.storage.xrootd:XRootDStore",
    "sftp": "contrib.storage.sftp:SFTPStore",
    "https": "contrib.storage.web:WebStore",
    "http": "contrib.storage.web:WebStore",
    "repo": "contrib.repos.store:RepoStore",
}
_opened: dict[tuple[int, str], Store] = {}
"""Each process opens its own stores. Those from before a fork stay here, or their finalisers would close them."""
_locks: dict[int, threading.RLock] = {}


def store_for(url: str) -> Store:
    server = urls.split(url)[0]
    key, scheme = (os.getpid(), server), server.partition("://")[0]
    if key not in _opened:
        if scheme not in _STORES:
            raise UserError(f"{url}: greenpipe cannot read or write {scheme}:// URLs.")
        if server.endswith("//"):
            raise UserError(f"{url}: no {'bucket' if scheme == 's3' else 'host'} follows {scheme}://.")
        module, _, name = _STORES[scheme].partition(":")
        with _locks.setdefault(key[0], threading.RLock()):
            try:
                store: Store = getattr(importlib.import_module(module), name)()
            except ModuleNotFoundError as error:
                extra = "[xrootd]" if scheme.startswith("root") else ""
                raise ServerError(f"{scheme}:// needs {error.name}. Run `pip install 'greenpipe{extra}'`.") from None
            store.server = server
            _opened.setdefault(key, store)
    return _opened[key]


def in_use() -> set[str]:
    return {server for _, server in list(_opened)}


def call(url: str, request: Callable[[Store], T]) -> T:
    """Make a request of a URL's server, again after each fault that may pass."""
    store, failures = store_for(url), 0
    while True:
        try:
            return request(store)
        except UserError:
            raise
        except Exception as error:
            explained = store.explain(error, url)
            if isinstance(explained, FileNotFoundError) and not isinstance(explained, Missing):
                explained = Missing(f"{url} does not exist.")
            if explained is not None:
                raise explained from None if explained is not error else error.__cause__
            failures += 1
            if failures > storage().retries:
                cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
                tries = "one try" if failures == 1 else f"{failures} tries"
                raise ServerError(f"{store.server}: gave up after {tries}: {cause}.") from None
        # Not the global generator, whose sequence a task may have seeded.
        time.sleep(min(30, 0.25 * 2**failures) * random.SystemRandom().uniform(0.5, 1))


def several_at_once(function: Callable[[T], R], items: Iterable[T], width: int) -> Iterator[R]:
    """Like `map`, holding few results at a time."""
    if width == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return
    waiting: collections.deque[Future[R]] = collections.deque()
    pool = ThreadPoolExecutor(width)
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= 2 * width:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
