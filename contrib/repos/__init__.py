"""Versioned data: repos, branches, transactions, and the pipelines that follow them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from contrib.repos.api import Store

__all__ = ["Store", "commits_of"]


def commits_of(locations: Iterable[str]) -> dict[str, str]:
    """The commit that this run reads for each `repo@ref` among these paths, URLs or patterns."""
    urls = [location for location in locations if location.startswith("repo://")]
    if not urls:
        return {}
    from contrib.repos import reading

    return reading.commits_of(urls)


def __getattr__(name: str) -> Any:
    # Every run imports this package, and few of them need SQLite.
    if name != "Store":
        raise AttributeError(name)
    from contrib.repos.api import Store

    return Store
