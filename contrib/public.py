"""The names that `contrib` offers. Importing this puts greenpipe's worker in the place of Luigi's."""

import configparser
import sys

try:
    from contrib import launch
except (configparser.Error, UnicodeDecodeError) as error:  # importing Luigi reads its configuration
    sys.exit(
        f"luigi.cfg cannot be read. It must be UTF-8 with no byte-order mark, and each section given once. {error}"
    )
from contrib.engine.config import Config, load_config
from contrib.engine.hooks import RunReport, on_failure, on_success
from contrib.engine.patterns import expand, matching, wildcards
from contrib.engine.settings import folder
from contrib.engine.targets import File, directory, marker, protected, target, temporary
from contrib.engine.task import HTCondorTask, SlurmTask, Task, run_after
from contrib.errors import UserError

__all__ = [
    "Config",
    "File",
    "HTCondorTask",
    "RunReport",
    "SlurmTask",
    "Task",
    "UserError",
    "directory",
    "expand",
    "folder",
    "load_config",
    "marker",
    "matching",
    "on_failure",
    "on_success",
    "protected",
    "run_after",
    "target",
    "temporary",
    "wildcards",
]

launch.install()
