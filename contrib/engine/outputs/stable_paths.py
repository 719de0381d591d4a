"""Tools such as samtools write their arguments into their output. So a staged path must be the same in every run.

A staging folder is named after its attempt, so that two attempts can never share one. The task gets to know it through
a link, whose name depends only on the output.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from contrib.engine.state import leftovers
from contrib.files import STAGING_PREFIX


@contextlib.contextmanager
def stable_paths(staged: dict[str, Any], tag: str) -> Iterator[None]:
    """Give these staged local targets, by their outputs' names, stable paths for as long as the block lasts."""
    links: dict[str, str | None] = {}
    try:
        for name, target in staged.items():
            folder = os.path.dirname(name)
            if folder not in links:
                links[folder] = _make_link(leftovers.link_path(name), tag)
            if link := links[folder]:
                target.path = target.path.replace(STAGING_PREFIX + tag, os.path.basename(link))
        yield
    finally:
        for link in filter(None, links.values()):
            with contextlib.suppress(OSError):
                os.unlink(link)


def _make_link(link: str, tag: str) -> str | None:
    """If the link exists, another attempt may still be writing through it, so this one does without."""
    try:
        os.symlink(STAGING_PREFIX + tag, link)
    except OSError:
        return None
    return link
