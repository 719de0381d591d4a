"""The [query] section of luigi.cfg. Every run reads it, and here that does not cost importing func_adl."""

import luigi


class query(luigi.Config):
    """Each key is also a flag: `--query-cache-size`."""

    cache_size = luigi.Parameter(default="10GB", description="The most that cached columns and compiled loops take")
    catalogue = luigi.Parameter(default="datasets.yml", description="The file that lists scope:name datasets")
