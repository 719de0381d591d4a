"""The climate analysis: each GHCN-Daily station's widest temperature range in a day."""

import datetime
import os
from typing import Any

import luigi

from contrib import File, StampedTarget, Task, UserError, count, digest_of, directory, file_name, folder, stamps
from contrib.clusters.dask import DaskTask
from contrib.storage import is_remote
from tasks.climate import listing
from tasks.climate.sets import GENERATED_LABEL, KEYS, StationSet, station_sets


class _SourceTarget(StampedTarget):
    """Known by the stat or ETag of the files that are read, so that 37 GB is never read just to be hashed."""

    def __init__(self, path: str) -> None:
        super().__init__(path if is_remote(path) else file_name(path))
        self.path = path

    def exists(self) -> bool:
        return listing.exists(self.path)

    def stamp(self) -> str:
        return stamps.combined(listing.list_source(self.path).stamps)


class StationFiles(luigi.ExternalTask):
    """GHCN-Daily data as NOAA ships it: a file, an archive, a folder, a glob or a URL."""

    source = luigi.Parameter()

    def output(self) -> _SourceTarget:
        return _SourceTarget(self.source)


class GenerateStations(Task):
    """Make up a small set of stations."""

    cluster = "local"

    def output(self) -> luigi.LocalTarget:
        return directory(folder("scratch", "climate", ".generated"))  # hidden, so that no real source takes it in

    def run(self) -> None:
        from tasks.climate.generate import write_generated_set

        write_generated_set(self.output().path)


class ScanStations(DaskTask):
    """Read the files that have changed, and summarise every station."""

    source = luigi.Parameter()
    start = luigi.Parameter(default=datetime.date.min.isoformat())
    end = luigi.Parameter(default=datetime.date.max.isoformat())

    seldom_imported = ("numba",)

    def requires(self) -> luigi.Task:
        return StationFiles(source=self.source) if self.source else GenerateStations()

    def output(self) -> luigi.LocalTarget:
        name = digest_of([self.source, self.start, self.end])[:16]
        return luigi.LocalTarget(folder("scratch", "climate", f"stations-{name}.v1.npy"))

    def run(self) -> None:
        import numpy as np

        from tasks.climate.reduction import Progress, Reduction

        source, progress = self.input().path, Progress(self.show_progress)
        files = listing.required_listing(source)
        start, end = map(datetime.date.fromisoformat, (self.start, self.end))
        with self.pool() as pool:
            reduction = Reduction(pool, start, end, folder("cache", "climate"), progress, self.memoise)
            np.save(self.output().path, reduction.stations(source, files))
        shared = f", {progress.again:,} again for overlaps" * bool(progress.again)
        self.announce(f"Read {progress.files:,} of {count(len(files.sizes), 'file')}{shared}: {progress}.")
        if empty := [path for path, size in files.sizes.items() if not size]:
            self.announce(f"{count(len(empty), 'file')} of no bytes, such as {min(empty)}.")


class _Text(luigi.Parameter):
    """From Python it also takes a path, date, number or list of ids, and means what the flag would."""

    def normalize(self, value: object) -> str:
        return ",".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value)


class TemperatureRange(Task):
    """Each station's largest TMAX - TMIN in one day, as results/tdiff-NAME.parquet with a plot beside it."""

    source = _Text(default="", description="A folder, glob, file, archive or URL; without it, made-up data")
    name = _Text(default="", description="Names the result, and picks a set from --config")
    config = _Text(default="", description="A YAML file that names sets")
    start = _Text(default="", description="The first day, month or year that counts")
    end = _Text(default="", description="The last day, month or year that counts")
    stations = _Text(default="", description="Ids, their beginnings, or patterns: USW00094728,GM,US1*")
    min_days = _Text(default="", description="Leave out stations with fewer valid days")
    stations_file = _Text(default="", description="ghcnd-stations.txt, if not in or beside the source")

    cluster = "local"

    @property
    def sets(self) -> list[StationSet]:
        return station_sets(self.config, self.name, {key: getattr(self, key) for key in KEYS})

    @property
    def generated(self) -> bool:
        return not self.sets[0].source

    def requires(self) -> list[dict[str, Any]]:
        return [
            {"scan": ScanStations(source=chosen.source, start=str(chosen.start), end=str(chosen.end))}
            | ({"places": File(chosen.stations_file)} if chosen.stations_file else {})
            | ({} if chosen.source else {"generated": GenerateStations()})
            for chosen in self.sets
        ]

    def output(self) -> dict[str, dict[str, luigi.LocalTarget]]:
        """For each set by name, its "table" and its "plot"."""
        return {
            chosen.name: {
                kind: luigi.LocalTarget(folder("results", chosen.subfolder, f"tdiff-{chosen.name}.{ending}"))
                for kind, ending in (("table", "parquet"), ("plot", "png"))
            }
            for chosen in self.sets
        }

    def check(self) -> None:
        for target in luigi.task.flatten(self.output()) if self.generated else ():
            if os.path.exists(target.path):
                with open(target.path, "rb") as file:
                    if GENERATED_LABEL.encode() not in file.read():
                        advice = "Give --source for real data, or another --name."
                        raise UserError(f"{target.path} is not from generated data, so it is kept. {advice}")

    def run(self) -> None:
        for chosen, inputs in zip(self.sets, self.input(), strict=True):
            self._write(chosen, inputs, self.output()[chosen.name])

    def _write(self, chosen: StationSet, inputs: dict[str, Any], outputs: dict[str, luigi.LocalTarget]) -> None:
        import numpy as np

        from tasks.climate.places import read_places
        from tasks.climate.plot import write_plot
        from tasks.climate.table import matching, write_table

        summaries = np.load(inputs["scan"].path)
        wanted, unmatched = matching(summaries["station"], chosen.stations)
        if unmatched:
            complaint = f"{chosen.name}: no station with temperatures matches {', '.join(unmatched[:20])}."
            if not wanted.any():
                raise UserError(complaint)
            self.announce(complaint)
        summaries = summaries[wanted & (summaries["valid_days"] >= chosen.min_days)]
        listed = chosen.stations_file or (not chosen.source and f"{inputs['generated'].path}/{listing.STATIONS_FILE}")
        places = read_places(listed, summaries["station"].astype(str).tolist()) if listed else None
        write_table(outputs["table"].path, chosen, summaries, places)
        write_plot(outputs["plot"].path, chosen, summaries, places)
        result = folder("results", chosen.subfolder, f"tdiff-{chosen.name}.parquet")
        self.announce(
            f"{result}: {count(len(summaries), 'station')}{f', from {GENERATED_LABEL}' * (not chosen.source)}."
        )
