"""The paths or URLs that match a glob."""

import glob

from contrib.engine import extensions


def paths(search: str) -> list[str]:
    if "://" not in search:
        return glob.glob(search)
    return [found for extension in extensions.active for found in extension.glob(search)]
