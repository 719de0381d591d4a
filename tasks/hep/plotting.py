"""The stages that draw the fit, the simulation, the network and the spectra."""

import os
from collections.abc import Mapping
from typing import Any

import luigi

from contrib import directory
from tasks.hep import report
from tasks.hep.classification import ChooseCut
from tasks.hep.fitter import catalogue
from tasks.hep.measurement import FitMass, FullLuminosity, densities, stored_model
from tasks.hep.physics.tally import Tally
from tasks.hep.records import in_all_formats, read_json, write_json
from tasks.hep.stage import Stage

_MOST_SPECTRA = 40
_MOST_RESULTS = 5
"""One legend lists at most this many results."""


class Plot(Stage):
    def axis(self, name: str) -> str:
        title, unit = self.document.axes.get(name, name), self.document.units.get(name)
        return f"{title} [{unit}]" if unit and not title.endswith("]") else title

    def derived_settings(self) -> dict[str, Any]:
        return {"label": self.label, "axes": self.axis(self.document.fit.observable), "labels": self.document.labels}

    def files(self, name: str) -> list[luigi.LocalTarget]:
        return [self.file("plots", path) for path in in_all_formats(name)]


def _paths(targets: list[luigi.LocalTarget]) -> list[str]:
    return [target.path for target in targets]


class PlotFit(Plot):
    """Draw the fit with its components and pulls, in a panel for each category."""

    def requires(self) -> FitMass:
        return self.stage(FitMass)

    def derived_settings(self) -> dict[str, Any]:
        document = self.document
        shapes = {name: shape.shape for name, shape in document.components.items()}
        fit = {"log_scale": document.fit.log_scale, "shapes": shapes, "short form": not document.fit.components}
        return super().derived_settings() | fit

    def output(self) -> list[luigi.LocalTarget]:
        return self.files("fit")

    def _results(self, stored: Mapping[str, Any], category: str) -> list[tuple[str, Any]]:
        """A category's own version of each of the main results."""
        measured = stored["fit"]["derived"] | stored["fit"]["parameters"]
        known, found = stored["model"]["layout"]["parameters"], []
        for name in report.main_results(self.document, stored):
            # A total is replaced by its part in this category, and left out if it has none here.
            parts = {known[part]["category"]: part for part in known[name]["meanings"].values()}
            own: str | None = name
            if any(part == f"{name}_{each}" for each, part in parts.items()):
                own = parts.get(category)
            if own in measured and measured[own]["error"] > 0:
                found.append((name, measured[own]))
        return found[:_MOST_RESULTS]

    def run(self) -> None:
        from tasks.hep.fit_plots import FitLook, draw_fit

        stored, fit = read_json(self.input().path), self.document.fit
        look = FitLook(
            self.axis(fit.observable),
            self.label,
            {name: catalogue.is_smooth(shape.shape) for name, shape in self.document.components.items()},
            {panel["category"]: self._results(stored, panel["category"]) for panel in stored["panels"]},
            self.document.labels,
            log_scale=fit.log_scale,
            offset=stored["fit"].get("blind_offset"),
        )
        draw_fit(stored["panels"], stored["fit"]["goodness_of_fit"], look, _paths(self.output()), self.mark)


class PlotSimulation(Plot):
    """Draw each fit to simulation, and each template, on a logarithmic scale that shows the tails."""

    def requires(self) -> FitMass:
        return self.stage(FitMass)

    def output(self) -> luigi.LocalTarget:
        return directory(self.file("plots", "simulation").path)

    def run(self) -> None:
        from tasks.hep.fit_plots import FitLook, draw_fit

        axis = self.axis(self.document.fit.observable)
        for component, found in read_json(self.input().path)["simulated"].items():
            panels, parameters = found["panels"], found["parameters"]
            shape = [(name, each) for name, each in parameters.items() if each["error"]]
            results = {}
            if len(panels) == 1:
                results[panels[0]["category"]] = shape[:6]
            points, labels = f"Sample {found['sample']}", self.document.labels
            look = FitLook(axis, self.label, {component: False}, results, labels, points, log_scale=True)
            paths = in_all_formats(os.path.join(self.output().path, f"simulation-{component}"))
            draw_fit(panels, found["goodness_of_fit"], look, paths, self.mark)


class PlotNetwork(Plot):
    """Draw the network's response, its ROC curve and its background efficiency against mass."""

    def requires(self) -> ChooseCut:
        return self.stage(ChooseCut)

    def output(self) -> list[luigi.LocalTarget]:
        return self.files("network")

    def run(self) -> None:
        from tasks.hep.network_plots import draw_network

        found, axis = read_json(self.input().path), self.axis(self.document.fit.observable)
        draw_network(found, axis, self.label, _paths(self.output()), self.mark)


class PlotSpectra(Plot):
    """Measure the signal's distribution in other variables, and draw it against simulation."""

    def requires(self) -> dict[str, Any]:
        samples = {sample: self.stage(FullLuminosity, sample=sample) for sample in self.document.plotted_samples}
        return {"samples": samples, "fit": self.stage(FitMass), "functions": densities(self)}

    def derived_settings(self) -> dict[str, Any]:
        document = self.document
        spectra = [(name, self.axis(name), wanted) for name, wanted in document.plotted.items()]
        fit = document.fit.observable, document.signal, document.plotted_samples
        return {"label": self.label, "spectra": spectra, "fit": fit, "blind": document.blind}

    def output(self) -> dict[str, Any]:
        return {"plots": self.files("spectra"), "numbers": self.file("fit", "spectra.json")}

    def run(self) -> None:
        from tasks.hep.fit_plots import draw_spectra
        from tasks.hep.physics.categories import Selected
        from tasks.hep.physics.distributions import Distributions

        document, given = self.document, self.input()
        samples = {
            sample: Selected([part["candidates"].path], Tally.load(part["tally"].path), document.fit.observable)
            for sample, part in given["samples"].items()
        }
        distributions = Distributions(document, stored_model(given["fit"].path), samples)
        wanted = dict(list(document.plotted.items())[:_MOST_SPECTRA])
        found = {name: distributions.of(name, spectrum) for name, spectrum in wanted.items()}
        write_json(self.output()["numbers"].path, {"spectra": found})
        drawn = [(self.axis(name), found[name], spectrum.log_scale) for name, spectrum in wanted.items()]
        draw_spectra(drawn, self.label, _paths(self.output()["plots"]), self.mark)
