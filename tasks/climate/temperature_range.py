"""Each GHCN-Daily station's widest temperature range in a day."""

from typing import TYPE_CHECKING, Any

import luigi

from contrib import count
from tasks.climate.base_tasks import ClimateAnalysis, Scan, SetTask, places_of, stations_file_of

if TYPE_CHECKING:
    from tasks.climate.reduction import Reduction

_TENTHS = "tenths of a degree Celsius"
_UNITS = {"t_range": _TENTHS, "valid_days": "days", "tmax": _TENTHS, "tmin": _TENTHS}
_DROPPED = "values of -9999, values with a quality flag, and days that lack TMAX or TMIN"


class ScanStations(Scan):
    """Read the files that have changed, and find every station's widest day."""

    def output(self) -> luigi.LocalTarget:
        return self.scratch_file("stations-{}.v2.npy")

    def summarise(self, reduction: "Reduction") -> None:
        import numpy as np

        from tasks.climate.summaries import widest_days

        np.save(self.output().path, widest_days(reduction.each_month_once))


class RangeTable(SetTask):
    """Write the stations of one set. The plot is a task of its own, because its library is slow to load."""

    def requires(self) -> dict[str, Any]:
        return {"scan": ScanStations.of(self.chosen), "places": places_of(self.chosen)}

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.chosen.result("tdiff", "parquet"))

    def run(self) -> None:
        import numpy as np

        from tasks.climate import columns, table
        from tasks.climate.places import read_places

        chosen, ranges = self.chosen, np.load(self.input()["scan"].path)
        wanted = table.choose(ranges["station"], chosen, self.announce)
        ranges = ranges[wanted & (ranges["valid_days"] >= chosen.min_days)]
        data = {
            "station_id": columns.texts(ranges["station"]),
            "t_range": columns.numbers(ranges["t_range"]),
            "date": columns.dates(table.calendar_dates(ranges["date"])),
            "valid_days": columns.numbers(ranges["valid_days"]),
            "tmax": columns.numbers(ranges["tmax"]),
            "tmin": columns.numbers(ranges["tmax"] - ranges["t_range"]),
        }
        if listed := stations_file_of(chosen):
            data |= table.place_columns(read_places(listed, ranges["station"].astype(str).tolist()))
        impossible = int(ranges["impossible"].sum())
        table.write_table(self.output().path, data, chosen, _UNITS, dropped=_DROPPED, impossible_days=str(impossible))
        self.announce(chosen.describe("tdiff", count(len(ranges), "station")))
        if impossible:
            stations = count(int(np.count_nonzero(ranges["impossible"])), "station")
            self.announce(
                f"{chosen.name}: {count(impossible, 'physically impossible day')} at {stations}, such as TMAX below "
                "TMIN. They have no quality flag, so they count. Check the columns tmax and tmin."
            )


class RangePlot(SetTask):
    """Draw the distribution of one set's ranges, and a map of them."""

    def requires(self) -> luigi.Task:
        return RangeTable.of(self.chosen)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.chosen.result("tdiff", "png"))

    def run(self) -> None:
        from tasks.climate.plots import plot_ranges

        plot_ranges(self.input().path, self.chosen, self.output().path)


class TemperatureRange(ClimateAnalysis, luigi.WrapperTask):
    """Each station's largest TMAX - TMIN in one day, as results/tdiff-NAME.parquet with a plot beside it."""

    def requires(self) -> dict[str, dict[str, luigi.Task]]:
        return {chosen.name: {"table": RangeTable.of(chosen), "plot": RangePlot.of(chosen)} for chosen in self.sets}

    def output(self) -> Any:
        """For each set by name, its "table" and its "plot"."""
        return self.input()
