"""Versioned data: repos, branches, transactions, and the pipelines that follow them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contrib.repos.api import JobsFailed, Store
    from contrib.repos.splitting import Split

__all__ = ["JobsFailed", "Split", "Store", "commit_of", "commits_of"]


def commit_of(url: str) -> str:
    """Return the commit that this run reads for a repo:// URL or pattern."""
    from contrib.repos import views

    return views.commit_of(url)


def commits_of(locations: Iterable[str]) -> dict[str, str]:
    """Return the commit that this run reads for each `repo@ref` among these paths, URLs or patterns."""
    places = {location.split("/")[2] for location in locations if location.startswith("repo://")}
    return {place: commit_of(f"repo://{place}") for place in sorted(places)}


def __getattr__(name: str) -> Any:
    # Every run imports this package, and few of them need SQLite.
    if name not in ("JobsFailed", "Split", "Store"):
        raise AttributeError(name)
    from contrib.repos import api

    return getattr(api, name)
