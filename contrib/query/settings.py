"""The [query] section of luigi.cfg."""

import os

import luigi

from contrib.engine.resources import parse_memory
from contrib.engine.settings import folder
from contrib.errors import UserError


class query(luigi.Config):
    """Each key is also a flag: `--query-cache-size`."""

    cache_size = luigi.Parameter(default="10GB", description="The most that cached columns and compiled loops take")
    catalogue = luigi.Parameter(default="datasets.yml", description="The file that lists scope:name datasets")


def cache_settings() -> tuple[str, int]:
    """The cache's folder, and its size in bytes."""
    size = str(query().cache_size).strip()
    try:
        return os.path.abspath(folder("cache", "query")), 0 if size == "0" else parse_memory(size)
    except ValueError as error:
        raise UserError(f"[query] cache_size = {size}: {error}.") from None
