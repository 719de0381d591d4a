"""The mass fit, sWeights for each year, and the full luminosity."""

from typing import TYPE_CHECKING, Any

import luigi
import msgspec

from contrib import UserError
from tasks.hep.classification import ChooseCandidates, YearStage
from tasks.hep.physics.tally import Tally
from tasks.hep.records import read_json, write_json
from tasks.hep.schema import SWEIGHT
from tasks.hep.selection import Merge, Targets, whole_sample
from tasks.hep.stage import CopyFunction, Stage
from tasks.hep.user_code import is_reference

if TYPE_CHECKING:
    from tasks.hep.fitter.toys import Truth


def densities(stage: Stage) -> list[CopyFunction]:
    """The user's own shapes, which every stage that evaluates the model requires."""
    shapes = dict.fromkeys(component.shape for component in stage.document.components.values())
    return stage.copies(stage.analysis.function(shape) for shape in shapes if is_reference(shape))


def stored_model(path: str, key: str = "model") -> "Truth":
    from tasks.hep.fitter.toys import Truth

    return msgspec.convert(read_json(path)[key], Truth)


class FitMass(Stage):
    """Fit the observable. While blind, fit only the background, outside the signal window."""

    def _years(self, sample: str) -> list[str]:
        return self.analysis.listing(self.variation, sample).years()

    def requires(self) -> dict[str, Any]:
        samples = {
            sample: [self.stage(ChooseCandidates, sample=sample, year=year) for year in self._years(sample)]
            for sample in self.document.samples
        }
        return {"samples": samples, "functions": densities(self)}

    def derived_settings(self) -> dict[str, Any]:
        document = self.document
        fit = msgspec.structs.replace(document.fit, toys=None, log_scale=False)
        return {
            "fit": fit,
            "toys while blind": document.blind and document.fit.toys is not None,
            "blind": {sample: document.hidden_in(sample) for sample in document.samples},
            "generated": {name: sample.generated for name, sample in document.samples.items()},
            "luminosity": document.luminosity,
        }

    def output(self) -> luigi.LocalTarget:
        return self.file("fit", "fit.json")

    def check(self) -> None:
        super().check()
        if self.document.fit.categories or densities(self):
            from tasks.hep.early_checks import try_the_fit

            try_the_fit(self.analysis, self.variation)

    def run(self) -> None:
        from tasks.hep.fitter.minimising import FitFailed
        from tasks.hep.physics import consistency
        from tasks.hep.physics.categories import Selected
        from tasks.hep.physics.measuring import Measurement

        observable, samples = self.document.fit.observable, {}
        for sample, parts in self.input()["samples"].items():
            tally, paths = whole_sample(self, sample, parts), [part["candidates"].path for part in parts]
            samples[sample] = Selected(paths, tally, observable)
            if not self.document.is_simulated(sample):
                years = {f"the files of {year}": path for year, path in zip(self._years(sample), paths, strict=True)}
                has_event_id = None not in tally.multiples.values()
                consistency.refuse_shared(
                    years, observable, f"{self.place}: samples.{sample}", has_event_id=has_event_id
                )
        layout = self.analysis.layout(self.variation, samples["data"].tally.rows, from_copies=True)
        try:
            write_json(self.output().path, Measurement(self.document, layout, samples).to_store())
        except FitFailed as error:
            raise UserError(f"{self.place}: fit: {error}") from None
        except UserError as error:
            raise UserError(f"{self.place}: {error}") from None


class SWeight(YearStage):
    """Weight one year's data so that all components but one cancel. The shapes are those of the fit to all years."""

    def requires(self) -> dict[str, Any]:
        return {"data": self.earlier(ChooseCandidates), "fit": self.stage(FitMass), "functions": densities(self)}

    def derived_settings(self) -> dict[str, Any]:
        return {"fit.observable": self.document.fit.observable, "signal": self.document.signal}

    def output(self) -> Targets:
        return self.pair(self.year, "sweighted", self.stem)

    def run(self) -> None:
        import numpy as np

        from tasks.hep import trees
        from tasks.hep.fitter.model import Model
        from tasks.hep.fitter.splot import SWeights
        from tasks.hep.physics.categories import Selected

        given, observable = self.input(), self.document.fit.observable
        truth, tally = stored_model(given["fit"].path), Tally.load(given["data"]["tally"].path)
        model, selected = Model(truth.layout), Selected([], tally, observable)
        mixtures = [mixture for mixture in model.mixtures if mixture.channel.sample == self.sample]
        weighers = [SWeights(mixture, model.everything(truth.values.values())) for mixture in mixtures]
        columns = {f"{term.component}_sweight": term.component for each in mixtures for term in each.channel.terms}
        columns[SWEIGHT] = self.document.signal

        def weighed(chunk: Any) -> Any:
            masks = selected.masks(chunk, [mixture.channel for mixture in mixtures])
            for column, component in columns.items():
                chunk[column] = np.zeros(chunk.rows)
                for weigh, mask in zip(weighers, masks, strict=True):
                    chunk[column][mask] = weigh.of(component, chunk[observable][mask].astype(float))
            return chunk

        trees.rewrite(given["data"]["candidates"].path, self.output()["candidates"].path, weighed, list(columns))
        tally.save(self.output()["tally"].path)


class FullLuminosity(Merge):
    """Join the years. While anything is blind, there are no sWeights, because they add up to the signal."""

    def requires(self) -> list[YearStage]:
        document = self.document
        is_fitted = any(self.sample in document.samples_with(name) for name in document.components)
        is_open = not document.blind and not document.fit.blind_offset
        cls = SWeight if is_fitted and is_open else ChooseCandidates
        return [self.stage(cls, sample=self.sample, year=year) for year in self.years()]

    def output(self) -> Targets:
        return self.pair("full_lumi", self.stem)

    def run(self) -> None:
        whole_sample(self, self.sample, self.input()).save(self.output()["tally"].path)
        self.merge()
