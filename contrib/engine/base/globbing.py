"""The paths or URLs that match a glob."""

import glob

from contrib.engine.base import extensions

answers: dict[str, list[str]] = {}
"""The latest matches of each local glob."""
given: dict[str, list[str]] = {}
"""In a job that does not share the driver's files: the driver's answers."""


def paths(search: str) -> list[str]:
    if "://" in search:
        return [found for extension in extensions.active for found in extension.glob(search)]
    answers[search] = given[search] if search in given else glob.glob(search)
    return answers[search]
