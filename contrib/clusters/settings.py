"""The [slurm], [htcondor], [ssh] and [dask] sections of luigi.cfg. Each key is also a flag: `--slurm-account`."""

import luigi

from contrib.engine.base.luigi_cfg import ShellLines
from contrib.engine.base.luigi_patches import UnlistedConfig


class Batch(UnlistedConfig):
    """The keys that every cluster's section has."""

    memory = luigi.Parameter(default="2GB", description="For a task that does not say")
    walltime = luigi.Parameter(default="", description="For a task that does not say; by default, the cluster's limit")
    cpus_for_all = luigi.IntParameter(default=8, description='What cpus = "all" asks for')
    max_memory = luigi.Parameter(default="64GB", description="The most that a retry asks for")
    max_walltime = luigi.Parameter(default="48h", description="The most that a retry asks for")
    restarts = luigi.IntParameter(default=3, description="Retries after preemption, a node failure, or running out")
    options = luigi.Parameter(default="", description="Lines passed to the cluster as they are")
    setup = ShellLines(default="", description="Shell lines that start each job; they count in fingerprints")
    python = luigi.Parameter(default="", description="The Python that jobs run; by default, this one")
    status_interval = luigi.FloatParameter(default=2.0, description="The fewest seconds between two queue queries")
    patience = luigi.FloatParameter(default=1800.0, description="Seconds to wait for a cluster that does not answer")
    latency_wait = luigi.FloatParameter(default=60.0, description="Seconds to wait for files on a slow file system")


class slurm(Batch):
    account = luigi.Parameter(default="", description="The account that pays for the jobs")
    partition = luigi.Parameter(default="", description="For a task that does not say")
    gpu_partition = luigi.Parameter(default="", description="The partition for tasks that ask for GPUs")
    login = luigi.Parameter(default="", description="Submit through this host, over SSH")
    request_memory = luigi.BoolParameter(
        default=True, parsing=luigi.BoolParameter.EXPLICIT_PARSING, description="false for a site that refuses --mem"
    )


class htcondor(Batch):
    account = luigi.Parameter(default="", description="The accounting group")
    universe = luigi.Parameter(default="vanilla", description="The universe of the jobs")
    requirements = luigi.Parameter(default="", description="An expression that a machine must meet")
    rank = luigi.Parameter(default="", description="An expression that says which machines are preferred")
    environment = luigi.Parameter(default="", description="NAME=value lines for the jobs")
    unmatched_wait = luigi.FloatParameter(default=600.0, description="Seconds that a job may match no machine")
    transfer = luigi.BoolParameter(description="Move files with each job, for a pool with no shared file system")


class ssh(Batch):
    hosts = luigi.Parameter(default="", description="Hosts with their slots: node1:8 node2:4")
    config_file = luigi.Parameter(default="~/.ssh/config", description="The SSH config file that describes the hosts")


class dask(luigi.Config):
    scheduler = luigi.Parameter(default="", description="The address of a running Dask scheduler to use")
    workers = luigi.IntParameter(default=4, description="With --cluster, the most worker jobs")
    host = luigi.Parameter(default="", description="This machine's name or address, as the cluster's nodes reach it")
