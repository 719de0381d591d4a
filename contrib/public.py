"""The names that `contrib` offers. Importing this puts greenpipe's worker in the place of Luigi's."""

import configparser
import sys

try:
    from contrib import launch
except (configparser.Error, UnicodeDecodeError) as error:  # importing Luigi reads its configuration
    sys.exit(
        f"luigi.cfg cannot be read. It must be UTF-8 with no byte-order mark, and each section given once. {error}"
    )
from contrib.digests import digest_of
from contrib.engine.base.hooks import RunReport, on_failure, on_success
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.base.tables import read_table
from contrib.engine.history import current_run, made_by
from contrib.engine.patterns import expand, matching, wildcards
from contrib.engine.targets import (
    File,
    StampedTarget,
    directory,
    in_place,
    marker,
    optional,
    protected,
    target,
    temporary,
)
from contrib.engine.task import HTCondorTask, SlurmTask, Task, run_after
from contrib.engine.tracking.config import Config, load_config, load_table
from contrib.errors import UserError, did_you_mean
from contrib.text import count, natural_order

__all__ = [
    "Config",
    "File",
    "HTCondorTask",
    "RunReport",
    "SlurmTask",
    "StampedTarget",
    "Task",
    "UserError",
    "count",
    "current_run",
    "did_you_mean",
    "digest_of",
    "directory",
    "expand",
    "file_name",
    "folder",
    "in_place",
    "load_config",
    "load_table",
    "made_by",
    "marker",
    "matching",
    "natural_order",
    "on_failure",
    "on_success",
    "optional",
    "protected",
    "read_table",
    "run_after",
    "target",
    "temporary",
    "wildcards",
]

try:
    launch.install()
except UserError as error:
    sys.exit(str(error))
