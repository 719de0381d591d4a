"""Pseudo-experiments of the fit, in batches that a cluster can run side by side."""

import itertools
import os
from typing import Any

import luigi

from contrib import directory
from tasks.hep.measurement import FitMass, densities, stored_model
from tasks.hep.records import in_all_formats, read_json, write_json
from tasks.hep.schema import Toys
from tasks.hep.stage import Stage

AS_FITTED = "fitted"


class ToyStage(Stage):
    @property
    def toys(self) -> Toys:
        return self.document.fit.toys or Toys()

    @property
    def studies(self) -> dict[str, dict[str, float]]:
        """The values that each study injects, by its name."""
        inject, found = self.toys.inject, {}
        for values in itertools.product(*inject.values()):
            injected = dict(zip(inject, values, strict=True))
            found[",".join(f"{name}={value:g}" for name, value in injected.items()) or AS_FITTED] = injected
        return found


class ToyModel(ToyStage):
    """Write the model that one study's toys are drawn from. An edit that leaves it the same reruns no toy."""

    study = luigi.Parameter()
    cluster = "local"

    def requires(self) -> FitMass:
        return self.stage(FitMass)

    def derived_settings(self) -> dict[str, Any]:
        return {"fit.toys.inject": self.studies[self.study], "blind": self.document.blind}

    def output(self) -> luigi.LocalTarget:
        return self.file("toys", self.study, "model.json")

    def run(self) -> None:
        stored, injected = read_json(self.input().path), self.studies[self.study]
        model = stored["whole_model" if self.document.blind else "model"]
        model["values"] |= injected
        if injected:
            # A signal that is injected may be too faint to fix its own mean and width, as the data's could.
            model["layout"]["constraints"] += stored["dropped_constraints"]
        write_json(self.output().path, {"model": model})


class RunToys(ToyStage):
    """Draw and fit one batch of toys."""

    study = luigi.Parameter()
    first = luigi.IntParameter()
    last = luigi.IntParameter()

    def requires(self) -> dict[str, Any]:
        return {"model": self.stage(ToyModel, study=self.study), "functions": densities(self)}

    def derived_settings(self) -> dict[str, Any]:
        return {"fit.toys.seed": self.toys.seed}

    def output(self) -> luigi.LocalTarget:
        return self.file("toys", self.study, f"{self.first}-{self.last}.json")

    def run(self) -> None:
        from tasks.hep.fitter import toys

        truth = stored_model(self.input()["model"].path)
        write_json(self.output().path, toys.fit_batch(truth, self.toys.seed, range(self.first, self.last + 1)))


class PlotPulls(ToyStage):
    """Sum up each study, and draw its pulls."""

    def requires(self) -> dict[str, list[RunToys]]:
        number, size = self.toys.number, self.toys.per_task
        batches = [(first, min(first + size, number) - 1) for first in range(0, number, size)]
        return {
            study: [self.stage(RunToys, study=study, first=first, last=last) for first, last in batches]
            for study in self.studies
        }

    def derived_settings(self) -> dict[str, Any]:
        return {"label": self.label, "fit.toys": self.toys}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"numbers": self.file("toys", "summary.json"), "plots": directory(self.file("plots", "pulls").path)}

    def run(self) -> None:
        from tasks.hep.fit_plots import draw_pulls
        from tasks.hep.fitter import toys

        found = {}
        for study, targets in self.input().items():
            batches = [read_json(target.path) for target in targets]
            parameters, pulls = toys.summary(batches)
            failed = sum(batch["failed"] for batch in batches)
            found[study] = {"number": self.toys.number, "failed": failed, "injected": self.studies[study]}
            found[study]["parameters"] = parameters
            if pulls:
                name = "pulls" if study == AS_FITTED else f"pulls-{study}"
                title = ", ".join(
                    filter(None, [self.label, f"{self.toys.number:,} toys", study.replace(AS_FITTED, "")])
                )
                paths = in_all_formats(os.path.join(self.output()["plots"].path, name))
                draw_pulls(pulls, parameters, title, paths, self.mark)
        write_json(self.output()["numbers"].path, {"studies": found})
