"""sWeights for each year, the full luminosity, and the mass fit."""

from typing import Any

import luigi
import msgspec

from contrib import UserError
from tasks.hep.classification import ChooseCandidates, YearStage
from tasks.hep.physics.tally import Tally
from tasks.hep.records import write_json
from tasks.hep.schema import SWEIGHT
from tasks.hep.selection import Merge, Targets
from tasks.hep.stage import Stage


class SWeight(YearStage):
    """Weight one year's data so that the background under the peak cancels."""

    def requires(self) -> dict[str, Any]:
        simulated = self.analysis.listing(self.variation, "mc").years() if self.document.samples.mc else []
        years = [self.year] if self.year in simulated else simulated
        return {
            "data": self.earlier(ChooseCandidates),
            "mc": [self.stage(ChooseCandidates, sample="mc", year=year) for year in years],
        }

    def derived_settings(self) -> dict[str, Any]:
        fit = self.document.fit
        return {"fit": (fit.observable, fit.range, fit.signal, fit.background)}

    def output(self) -> Targets:
        return self.pair(self.year, "sweighted", self.stem)

    def run(self) -> None:
        import numpy as np

        from tasks.hep import trees
        from tasks.hep.physics.fitting import FitFailed
        from tasks.hep.physics.measuring import fit_files
        from tasks.hep.physics.splot import signal_weights

        given, fit, weigh = self.input(), self.document.fit, None
        data, tally = given["data"]["candidates"].path, Tally.load(given["data"]["tally"].path)
        try:
            weigh = signal_weights(fit_files(fit, data, [year["candidates"].path for year in given["mc"]]))
        except FitFailed as error:
            # The mass fit does not use sWeights, and may well succeed where one thin year cannot.
            tally.warnings.append(f"{self.year} has no sWeights and is left out of the spectra: {error}")

        def weighed(chunk: Any) -> Any:
            chunk[SWEIGHT] = weigh(chunk[fit.observable]) if weigh else np.full(chunk.rows, np.nan)
            return chunk

        trees.rewrite(data, self.output()["candidates"].path, weighed, [SWEIGHT])
        tally.save(self.output()["tally"].path)


class FullLuminosity(Merge):
    """Join the years for the fit. While blind, nothing has fitted the signal, so there are no sWeights."""

    def requires(self) -> list[YearStage]:
        cls = SWeight if self.sample == "data" and not self.document.blind else ChooseCandidates
        return [self.stage(cls, sample=self.sample, year=year) for year in self.years()]

    def output(self) -> Targets:
        return self.pair("full_lumi", self.stem)

    def run(self) -> None:
        self.whole_sample().save(self.output()["tally"].path)
        self.merge()


class FullSampleStage(Stage):
    def requires(self) -> dict[str, FullLuminosity]:
        return {sample: self.stage(FullLuminosity, sample=sample) for sample in self.document.sample_names()}

    def paths(self) -> dict[str, str]:
        return {sample: targets["candidates"].path for sample, targets in self.input().items()}


class FitMass(FullSampleStage):
    """Fit the observable. While blind, fit only the background, outside the signal window."""

    def derived_settings(self) -> dict[str, Any]:
        return {"fit": self.document.fit, "blind": self.document.hidden}

    def output(self) -> luigi.LocalTarget:
        return self.file("fit", "fit.json")

    def run(self) -> None:
        from tasks.hep.physics import measuring
        from tasks.hep.physics.fitting import FitFailed

        fit, paths = self.document.fit, self.paths()
        counted = {
            sample: measuring.in_range(path, fit, Tally.load(self.input()[sample]["tally"].path).rows)
            for sample, path in paths.items()
        }
        data = paths.pop("data")
        try:
            fitted = measuring.fit_files(fit, data, list(paths.values()), self.document.hidden)
        except FitFailed as error:
            raise UserError(f"{self.place}: fit: {error}") from None
        found, picture = measuring.summary(fitted, fit)
        if self.generated:
            found["toy_truth"] = measuring.toy_truth(data, fit, blind=self.document.blind)
        write_json(self.output().path, {"fit": found, "picture": picture, "in_range": msgspec.to_builtins(counted)})
