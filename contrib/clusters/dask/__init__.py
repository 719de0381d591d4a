"""Tasks that spread their own work over Dask: threads here, a running scheduler, or worker jobs on a cluster."""

from contrib.clusters.dask.pool import Pool
from contrib.clusters.dask.task import DaskTask

__all__ = ["DaskTask", "Pool"]
