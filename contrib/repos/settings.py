"""The [repos] section of luigi.cfg."""

import os

import luigi

DATABASE = "store.sqlite"
PIN = "GREENPIPE_REPOS_PIN_1"
"""The variable that tells a run's tasks, on any node, which store they read and as of when."""


class repos(luigi.Config):
    store = luigi.Parameter(default="repo-store", description="The folder that holds versioned data")
    defer = luigi.BoolParameter(description="Only record jobs, and leave them to Rebuild or `greenpipe data run`")


def store_folder(given: str | os.PathLike[str] | None = None) -> str:
    return os.path.abspath(os.path.expanduser(given or str(repos().store)))


def has_store(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, DATABASE))
