"""The values of the [query] section."""

import os
import re

from contrib.engine import cfg_text
from contrib.engine.resources import parse_memory
from contrib.engine.settings import folder
from contrib.errors import UserError
from contrib.query_section import query

_NOTHING = re.compile(r"0\s*[kmgt]?i?b?", re.IGNORECASE).fullmatch


def catalogue_path() -> str:
    cfg_text.check([query])
    return str(query().catalogue)


def cache_settings() -> tuple[str, int]:
    """The cache's folder, and its size in bytes."""
    cfg_text.check([query])
    size = str(query().cache_size).strip()
    try:
        return os.path.abspath(folder("cache", "query")), 0 if _NOTHING(size) else parse_memory(size)
    except ValueError as error:
        raise UserError(f"luigi.cfg: [query] cache_size = {size}: {error}.") from None
