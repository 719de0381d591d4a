"""The [repos] section of luigi.cfg."""

import luigi

from contrib.repos.settings import DEFAULT_STORE


class repos(luigi.Config):
    store = luigi.Parameter(default=DEFAULT_STORE, description="The folder that holds versioned data")
    defer = luigi.BoolParameter(description="Only record jobs, and leave them to Rebuild or `greenpipe data run`")
