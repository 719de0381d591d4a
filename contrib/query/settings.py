"""The values of the [query] section."""

import os
import re

from contrib.engine.base import luigi_cfg
from contrib.engine.base.resources import parse_memory
from contrib.engine.base.settings import folder
from contrib.errors import UserError
from contrib.sections import query

_NOTHING = re.compile(r"0\s*[kmgt]?i?b?", re.IGNORECASE).fullmatch


def catalogue_path() -> str:
    luigi_cfg.check([query])
    return str(query().catalogue)


def cache_settings() -> tuple[str, int]:
    """The cache's folder, and its size in bytes."""
    luigi_cfg.check([query])
    size = str(query().cache_size).strip()
    try:
        return os.path.abspath(folder("cache", "query")), 0 if _NOTHING(size) else parse_memory(size)
    except ValueError as error:
        raise UserError(f"luigi.cfg: [query] cache_size = {size}: {error}.") from None
