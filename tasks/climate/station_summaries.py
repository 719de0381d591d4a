"""Monthly and annual statistics of each GHCN-Daily station."""

from typing import TYPE_CHECKING, Any

import luigi

from contrib import count
from tasks.climate.base_tasks import ClimateAnalysis, Scan, SetTask, places_of, stations_file_of

if TYPE_CHECKING:
    from tasks.climate.reduction import Reduction


class ScanMonths(Scan):
    """Read the files that have changed, and add up every month of every station."""

    def output(self) -> luigi.LocalTarget:
        return self.scratch_file("months-{}.v1.bin")

    def summarise(self, reduction: "Reduction") -> None:
        from tasks.climate.monthly import MonthTotals

        with open(self.output().path, "wb") as file:
            file.writelines(reduction.each_month_once(MonthTotals()))


class SummaryTables(SetTask):
    """Write the monthly and the annual table of one set."""

    cpus = "all"

    def requires(self) -> dict[str, Any]:
        return {"scan": ScanMonths.of(self.chosen), "places": places_of(self.chosen)}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {period: luigi.LocalTarget(self.chosen.result(period, "parquet")) for period in ("monthly", "annual")}

    def run(self) -> None:
        from tasks.climate.summary_tables import write_summaries

        chosen, paths = self.chosen, {period: target.path for period, target in self.output().items()}
        scan, listed = self.input()["scan"].path, stations_file_of(chosen)
        written = write_summaries(scan, chosen, listed, paths, self.threads, self.announce)
        stations = count(written["stations"], "station")
        self.announce(chosen.describe("monthly", f"{count(written['monthly'], 'month')} of {stations}"))
        self.announce(chosen.describe("annual", count(written["annual"], "year")))
        if written["impossible"]:
            days = count(written["impossible"], "day")
            self.announce(f"{chosen.name}: dropped the physically impossible values of {days}.")


class AnomalyPlot(SetTask):
    """Draw how far each year of one set was from the usual."""

    def requires(self) -> luigi.Task:
        return SummaryTables.of(self.chosen)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.chosen.result("anomalies", "png"))

    def run(self) -> None:
        from tasks.climate.plots import plot_anomalies

        plot_anomalies(self.input()["annual"].path, self.chosen, self.output().path)


class StationSummaries(ClimateAnalysis, luigi.WrapperTask):
    """Each station's monthly and annual statistics, as results/monthly-NAME.parquet and annual-NAME.parquet."""

    def requires(self) -> dict[str, dict[str, luigi.Task]]:
        return {
            chosen.name: {"tables": SummaryTables.of(chosen), "plot": AnomalyPlot.of(chosen)} for chosen in self.sets
        }

    def output(self) -> dict[str, dict[str, luigi.LocalTarget]]:
        """For each set by name, its "monthly" and "annual" tables and its "plot"."""
        return {name: {**made["tables"], "plot": made["plot"]} for name, made in self.input().items()}
