"""Where tasks run.

`local` runs them in warm processes on this machine. `batch` runs them in cluster jobs, through a plugin: `slurm`,
`htcondor`, `ssh`, or one found by entry point. `dask` gives a task workers of its own.
"""
