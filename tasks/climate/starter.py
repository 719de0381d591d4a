"""The project that `greenpipe init climate` makes."""

from pathlib import Path

_ANALYSIS = """\
# What to reduce. Paths are relative to this file. Until a source is named, the data is generated.
# TemperatureRange and StationSummaries write tables and a plot for each set; `--name tiny` runs one of them.
#
# sets:
#   tiny: data/ghcnd_tiny              # a folder, a glob, a file or a URL
#   all:
#     source: data/ghcnd_all.tar.gz    # NOAA ships it at https://www.ncei.noaa.gov/pub/data/ghcn/daily/
#     start: 1991
#     end: 2020
#     stations: [USW, GM]              # ids, or their beginnings
#
# stations_file: data/ghcnd-stations.txt   # names and coordinates; found by itself in or beside the source

min_days: 30   # a key at this level holds for every set
"""
_SETTINGS = """\
[TemperatureRange]
config = climate.yml

[StationSummaries]
config = climate.yml

[Rebuild]
analyses = TemperatureRange, StationSummaries

# The files are read by threads on this machine, or with `--cluster slurm` by worker jobs.
[dask]
# workers = 4
# scheduler = tcp://127.0.0.1:8786
"""


def start(folder: Path) -> str:
    """Write a project into `folder`, and give the command that runs it."""
    (folder / "climate.yml").write_text(_ANALYSIS)
    (folder / "luigi.cfg").write_text(_SETTINGS)
    return "luigi --module tasks TemperatureRange"
