"""What the climate tasks share: their flags, their source of files, and the reading of it."""

import contextlib
import dataclasses
import datetime
import mmap
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import luigi
from luigi.task import flatten

from contrib import File, StampedTarget, Task, UserError, digest_of, directory, file_name, folder, stamps
from contrib.clusters.dask import DaskTask
from contrib.storage import is_remote
from tasks.climate import listing
from tasks.climate.sets import GENERATED_LABEL, KEYS, StationSet, station_sets

if TYPE_CHECKING:
    from tasks.climate.reduction import Reduction


class _SourceTarget(StampedTarget):
    """Its stamp comes from the stat or ETag of each file, so that 37 GB is never read just to be hashed."""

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


def files_of(source: str) -> luigi.Task:
    return StationFiles(source=source) if source else GenerateStations()


def places_of(chosen: StationSet) -> list[luigi.Task]:
    """Return what a task requires in order to read `stations_file_of(chosen)`."""
    if chosen.stations_file:
        return [File(chosen.stations_file)]
    return [] if chosen.source else [GenerateStations()]


def stations_file_of(chosen: StationSet) -> str:
    if chosen.stations_file or chosen.source:
        return chosen.stations_file
    return os.path.join(GenerateStations().output().path, listing.STATIONS_FILE)


def keep_real_results(outputs: Any) -> None:
    """Stop a run on generated data that would replace a result from real data."""
    for target in flatten(outputs):
        if os.path.exists(target.path) and not _is_labelled(target.path):
            advice = "Give --source for real data, or another --name."
            raise UserError(f"{target.path} is not from generated data, so it is kept. {advice}")


def _is_labelled(path: str) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(GENERATED_LABEL.encode()) >= 0


class _Text(luigi.Parameter):
    """From Python it also takes a path, date, number or list of ids, and means what the flag would."""

    def normalize(self, value: object) -> str:
        if isinstance(value, list | tuple):
            return ",".join(value)
        return "" if value is None else str(value)


class ClimateAnalysis(luigi.Task):
    """The flags that choose one or several sets of stations."""

    source = _Text(default="", description="A folder, glob, file, archive or URL; without it, made-up data")
    name = _Text(default="", description="Names the result, and picks a set from --config")
    config = _Text(default="", description="A YAML file that names sets")
    start = _Text(default="", description="The first day, month or year that counts")
    end = _Text(default="", description="The last day, month or year that counts")
    stations = _Text(default="", description="Ids, their beginnings, or patterns: USW00094728,GM,US1*")
    min_days = _Text(default="", description="Leave out stations with fewer valid days")
    stations_file = _Text(default="", description="ghcnd-stations.txt, if not in or beside the source")

    ignore_unconsumed = Task.ignore_unconsumed

    @property
    def sets(self) -> list[StationSet]:
        return station_sets(self.config, self.name, {key: getattr(self, key) for key in KEYS})

    @property
    def generated(self) -> bool:
        """Say whether the data is made up. `Rebuild` runs no such analysis beside one of real data."""
        return not self.sets[0].source


class ReadingTask(DaskTask):
    """A task that reads a source's files on Dask's workers."""

    seldom_imported = ("numba", "dask")

    @contextlib.contextmanager
    def reading(self, source: str, start: datetime.date, end: datetime.date, again: str) -> Iterator["Reduction"]:
        """Afterwards it announces what was read. `again` says why a file is read twice."""
        from tasks.climate.progress import Progress
        from tasks.climate.reduction import Reduction

        with stamps.already_counted():  # the task requires `StationFiles`, whose stamp is of this same listing
            files = listing.required_listing(source)
        progress = Progress(self.show_progress)
        with self.pool() as pool:
            yield Reduction(source, files, pool, start, end, folder("cache", "climate"), progress, self.memoise)
        for remark in progress.remarks(files.sizes, again):
            self.announce(remark)


class Scan(ReadingTask):
    """Summarises every station of a source, so that another choice of stations needs no file read again."""

    source = luigi.Parameter()
    start = luigi.Parameter(default=datetime.date.min.isoformat())
    end = luigi.Parameter(default=datetime.date.max.isoformat())

    @classmethod
    def of(cls, chosen: StationSet) -> Self:
        return cls(source=chosen.source, start=str(chosen.start), end=str(chosen.end))

    def requires(self) -> luigi.Task:
        return files_of(self.source)

    def scratch_file(self, pattern: str) -> luigi.LocalTarget:
        name = digest_of([self.source, self.start, self.end])[:16]
        return luigi.LocalTarget(folder("scratch", "climate", pattern.format(name)))

    def run(self) -> None:
        start, end = map(datetime.date.fromisoformat, (self.start, self.end))
        with self.reading(self.input().path, start, end, "for overlaps") as reduction, stamps.already_counted():
            self.summarise(reduction)

    def summarise(self, reduction: "Reduction") -> None:
        raise NotImplementedError


class SetTask(Task):
    """Makes a result for one set of stations. Its parameters are the fields of a `StationSet`."""

    name = _Text()
    source = _Text()
    start = _Text()
    end = _Text()
    stations = _Text()
    min_days = _Text()
    stations_file = _Text()
    subfolder = _Text()

    cluster = "local"

    @classmethod
    def of(cls, chosen: StationSet) -> Self:
        return cls(**dataclasses.asdict(chosen))

    @property
    def chosen(self) -> StationSet:
        start, end = map(datetime.date.fromisoformat, (self.start, self.end))
        patterns = tuple(filter(None, self.stations.split(",")))
        return StationSet(
            self.name, self.source, start, end, patterns, int(self.min_days), self.stations_file, self.subfolder
        )

    def check(self) -> None:
        if not self.source:
            keep_real_results(self.output())
