"""Taking URLs apart, and matching them against patterns."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from urllib.parse import unquote

from contrib.errors import UserError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]*://[^/]*)(.*)", re.DOTALL).fullmatch
_QUERY = re.compile(r"\?[\w.-]+=.*")
_WITH_PORT = re.compile(r".*(:\d+|\])").fullmatch
_TOKEN = re.compile(r"[?&](authz|access_token|private_token)=", re.IGNORECASE).search
WILDCARD = re.compile(r"[*?]|\[.+\]")


def is_remote(location: str) -> bool:
    """Say whether this is a URL, and not a local path."""
    return "://" in location and _URL(location) is not None


def refuse_lost_slash(location: str) -> None:
    """`pathlib.Path` turns s3://bucket into s3:/bucket, and writing there would make a local folder named `s3:`."""
    match = re.match(r"(s3|roots?|sftp|https?|repo):/(?!/)", location, re.IGNORECASE)
    if match:
        raise UserError(f"{match[1]}:/... is not a URL. Write it with two slashes: {match[1]}://...")


def split(url: str) -> tuple[str, str]:
    """Return the server, such as `s3://bucket`, and the path with its leading slash."""
    match = _URL(url)
    if not match:
        raise UserError(f"{url} is not a URL.")
    scheme, _, host = match[1].partition("://")
    if (":" in host or "@" in host or "?" in url) and scheme != "repo":
        _refuse_secrets(url, scheme.lower(), host)
    return f"{scheme.lower()}://{host}", match[2]


def _refuse_secrets(url: str, scheme: str, host: str) -> None:
    login, _, place = host.rpartition("@")
    if ":" in login or (login and is_web(url)):  # on the web, a lone name is a token
        raise UserError(
            f"{scheme}://{place}: a password in a URL would be written to logs and records. "
            "Use ~/.netrc for HTTP, or a key for SFTP."
        )
    if ":" in place and (scheme == "s3" or not _WITH_PORT(place)):  # or a password with a slash
        raise UserError(
            f"{scheme}://...: there is a colon in its "
            + ("bucket's name. Logins and servers go in AWS_* variables." if scheme == "s3" else "host, but no port.")
        )
    if _TOKEN(url):
        raise UserError(
            f"{scheme}://{place}: a token in a URL would be written to logs and records. "
            "Put it in BEARER_TOKEN, and for HTTPS list the host in [storage] token_hosts."
        )


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def without_query(url: str) -> str:
    return url.partition("?")[0] if is_web(url) else _QUERY.sub("", url)


def tidy(url: str) -> str:
    """Return the one spelling that we use for a place. On the web a final slash matters."""
    server, path = split(url)
    return server + (path if is_web(url) else path.rstrip("/"))


def normal(url: str) -> str:
    """Return a target's name. Where folders are real, `a//b` and `./a/b` name the same file as `a/b`."""
    server, path = split(tidy(url))
    if not server.startswith(("root", "sftp")) or not path:
        return server + path
    place = without_query(path)
    plain = posixpath.normpath("/" + place.lstrip("/"))
    if server.startswith("root"):
        plain = "/" + plain
    return server + plain + path[len(place) :]


def base_name(url: str) -> str:
    path = without_query(url).rstrip("/")
    name = (unquote(path) if is_web(url) else path).rpartition("/")[2]
    return name if name.strip(".") else "download"


def has_wildcards(location: str) -> bool:
    """Say whether this path or URL is a pattern."""
    return WILDCARD.search(without_query(location) if is_remote(location) else location) is not None


def name_matches(name: str, pattern: str) -> bool:
    """As in a shell, a wildcard does not match a leading dot."""
    return fnmatch.fnmatchcase(name, pattern) and (not name.startswith(".") or pattern.startswith("."))


def path_matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    reached = {0}
    for position, pattern in enumerate(patterns):
        if pattern != "**":
            reached = {at + 1 for at in reached if at < len(names) and name_matches(names[at], pattern)}
            continue
        before, reached = reached, set() if position == len(patterns) - 1 else set(reached)
        for at, name in enumerate(names):
            if (at in before or at in reached) and not name.startswith("."):
                reached.add(at + 1)
    return len(names) in reached
