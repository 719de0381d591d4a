"""The [query] section of luigi.cfg."""

import os
import re

import luigi

from contrib.engine import cfg_text
from contrib.engine.resources import parse_memory
from contrib.engine.settings import folder
from contrib.errors import UserError

_NOTHING = re.compile(r"0\s*[kmgt]?i?b?", re.IGNORECASE).fullmatch


class query(luigi.Config):
    """Each key is also a flag: `--query-cache-size`."""

    cache_size = luigi.Parameter(default="10GB", description="The most that cached columns and compiled loops take")
    catalogue = luigi.Parameter(default="datasets.yml", description="The file that lists scope:name datasets")


cfg_text.tidy([query], namesake="Query")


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
