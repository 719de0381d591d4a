"""The [environments] section of luigi.cfg."""

import luigi


class environments(luigi.Config):
    engine = luigi.Parameter(default="", description="apptainer, singularity, podman or docker; by default, the first")
    options = luigi.Parameter(default="", description="Further arguments for the engine's exec or run")
    mounts = luigi.Parameter(default="", description="Further folders that containers see, one on each line")
    variables = luigi.Parameter(default="", description="Names of further variables that containers get")
