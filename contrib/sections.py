"""The sections of luigi.cfg whose parts are loaded only when they are used. Every run takes their keys as flags."""

import luigi


class query(luigi.Config):
    """Each key is also a flag: `--query-cache-size`."""

    cache_size = luigi.Parameter(default="10GB", description="The most that cached columns and compiled loops take")
    catalogue = luigi.Parameter(default="datasets.yml", description="The file that lists scope:name datasets")


class repos(luigi.Config):
    store = luigi.Parameter(default="", description="The folder that holds versioned data; repo-store by default")
    defer = luigi.BoolParameter(description="Only record jobs, and leave them to Rebuild or `greenpipe data run`")
