"""Asking a server what it holds, now."""

import time
from collections.abc import Callable, Iterator

from contrib.errors import UserError
from contrib.storage import servers, urls
from contrib.storage.store import DANGLING, UNFINISHED, Entry, Missing, Unfinished, is_staged, refuse_dangling

_TICK = 1.1


def settled(ask: Callable[[], list[Entry]]) -> list[Entry]:
    """A time in whole seconds would not show a second write within the same one, so let that second pass."""
    entries, now = ask(), time.time()
    ages = [now - int(entry.modified) for entry in entries if entry.stamp.startswith("stat:")]
    if recent := [age for age in ages if -_TICK < age < _TICK]:
        time.sleep(_TICK - min(recent))
        return ask()
    return entries


def stat(url: str) -> Entry | None:
    try:
        return servers.call(url, lambda store: store.stat(url))
    except Missing:
        return None


def settled_stat(url: str) -> Entry | None:
    return next(iter(settled(lambda: [entry] if (entry := stat(url)) else [])), None)


def children(url: str) -> list[Entry]:
    return _visible(servers.call(url, lambda store: list(store.children(url))))


def page(prefix: str, token: str) -> tuple[list[Entry], str]:
    return servers.call(prefix, lambda store: store.page(prefix, token))


def starting_with(prefix: str) -> Iterator[Entry]:
    token = None
    while token != "":
        entries, token = page(prefix, token or "")
        yield from entries


def _visible(entries: list[Entry]) -> list[Entry]:
    """Leave out the traces of uploads, and refuse a folder that is only partly written."""
    if markers := [entry.location for entry in entries if entry.location.endswith(UNFINISHED)]:
        folder = min(markers, key=len).removesuffix(UNFINISHED)
        raise Unfinished(f"{folder} is incomplete: a run is writing it, or was killed then. Let that run finish it.")
    return [entry for entry in entries if not is_staged(entry.location)]


def is_unfinished(folder: str) -> bool:
    return servers.store_for(folder).is_flat and bool(page(folder + UNFINISHED, "")[0])


def _real(entries: list[Entry]) -> list[Entry]:
    for entry in entries:
        if entry.stamp == DANGLING:
            refuse_dangling(entry.location)
    return [entry for entry in entries if entry.stamp != DANGLING]


def files_in(url: str, *, recursive: bool = True) -> list[Entry]:
    return _real(_files_and_links(url, recursive=recursive))


def _files_and_links(url: str, *, recursive: bool) -> list[Entry]:
    if not recursive:
        found = children(url)
    elif servers.store_for(url).is_flat:
        found = list(starting_with(url + "/"))
    else:
        found = servers.call(url, lambda store: list(store.walk(url)))
    if not found and not stat(url):
        raise Missing(f"{url} does not exist.")
    return [entry for entry in _visible(found) if not entry.is_folder]


def matching(pattern: str) -> list[Entry]:
    server, path = urls.split(pattern)
    wildcard = urls.WILDCARD.search(path)
    if not wildcard or urls.WILDCARD.search(server):
        raise UserError(f"{pattern}: a wildcard cannot stand in the name of a host or bucket.")
    literal = server + path[: wildcard.start()]
    top = literal.rpartition("/")[0]
    patterns = (server + path)[len(top) + 1 :].split("/")
    if servers.store_for(top).is_flat and (len(patterns) > 1 or literal != top + "/"):
        found = [*starting_with(literal), *(starting_with(top + UNFINISHED) if literal != top + "/" else ())]
    else:
        found = list(_descend(top, patterns))

    def bears_on_it(url: str) -> bool:
        names = url[len(top) + 1 :].split("/")
        if url.endswith(UNFINISHED):  # its folder may lack a file that would match
            return urls.path_matches([*names[:-1], "any"], patterns if patterns[-1] == "**" else [*patterns[:-1], "*"])
        return urls.path_matches(names, patterns)

    return _real(_visible([entry for entry in found if bears_on_it(entry.location)]))


def _descend(folder: str, patterns: list[str]) -> Iterator[Entry]:
    """Yield the files that may match, listing only the folders that do."""
    first, *rest = patterns
    try:
        if first == "**":
            yield from files_in(folder)
        elif not rest:
            yield from _files_and_links(folder, recursive=False)
        elif not urls.WILDCARD.search(first):
            yield from _descend(f"{folder}/{first}", rest)
        else:
            named = [entry for entry in children(folder) if urls.name_matches(entry.location.rpartition("/")[2], first)]
            for entry in _real(named):
                if entry.is_folder:
                    yield from _descend(entry.location, rest)
    except Missing:
        return
