"""The base of a user's own reduction."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import luigi

from contrib import UserError, count
from tasks.climate.base_tasks import (
    ClimateAnalysis,
    ReadingTask,
    files_of,
    keep_real_results,
    places_of,
    stations_file_of,
)
from tasks.climate.sets import StationSet, checked_elements

if TYPE_CHECKING:
    from tasks.climate.station import Station

_DROPPED = "values of -9999, and values with a quality flag"


class StationReduction(ClimateAnalysis, ReadingTask):
    """Give it `elements` and `reduce`. It takes the usual flags, and writes results/CLASS_NAME-NAME.parquet."""

    elements: ClassVar[Sequence[str]] = ("TMAX", "TMIN", "PRCP")
    """The elements that `reduce` gets."""
    units: ClassVar[Mapping[str, str]] = {}
    """The unit of each column, for the Parquet metadata."""

    def reduce(self, station: "Station") -> Any:
        """Return the rows of one station: a dict of values or of arrays, a list of dicts, a DataFrame, or None."""
        raise NotImplementedError

    @property
    def result_name(self) -> str:
        """The first part of the result's name. It is `wet_days` for the class `WetDays`."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.get_task_family()).lower()

    def requires(self) -> dict[str, dict[str, Any]]:
        return {chosen.name: {"files": files_of(chosen.source), "places": places_of(chosen)} for chosen in self.sets}

    def output(self) -> dict[str, dict[str, luigi.LocalTarget]]:
        """For each set by name, its "table"."""
        paths = {chosen.name: chosen.result(self.result_name, "parquet") for chosen in self.sets}
        return {name: {"table": luigi.LocalTarget(path)} for name, path in paths.items()}

    def check(self) -> None:
        super().check()
        if type(self).reduce is StationReduction.reduce:
            raise UserError(f"{self.get_task_family()} needs a method `reduce(self, station)`.")
        checked_elements(self.elements, f"{self.get_task_family()}.elements")
        if self.generated:
            keep_real_results(self.output())

    def run(self) -> None:
        for chosen in self.sets:
            self._write(chosen)

    def _write(self, chosen: StationSet) -> None:
        from tasks.climate import each_station, table

        elements = checked_elements(self.elements, "elements")
        function = functools.partial(_reduce, type(self), self.param_kwargs)
        source = self.input()[chosen.name]["files"].path
        with self.reading(source, chosen.start, chosen.end, "to reduce their stations") as reduction:
            results = each_station.reduce_stations(reduction, elements, function, chosen, self.announce)
        data = each_station.joined(results, stations_file_of(chosen))
        table.write_table(self.output()[chosen.name]["table"].path, data, chosen, self.units, dropped=_DROPPED)
        rows = f"{count(len(data['station_id']), 'row')} for {count(len(results), 'station')}"
        self.announce(chosen.describe(self.result_name, rows))


def _reduce(task_class: type[StationReduction], parameters: dict[str, Any], station: "Station") -> Any:
    return _task(task_class, tuple(parameters.items())).reduce(station)


@functools.cache
def _task(task_class: type[StationReduction], parameters: tuple[tuple[str, Any], ...]) -> StationReduction:
    """A running task cannot travel to a worker, so each process makes its own."""
    return task_class(**dict(parameters))
