"""The plots, and the task that publishes the measurement."""

import importlib.metadata
import os
import shutil
from typing import Any

import luigi
import msgspec

from contrib import digest_of, directory
from tasks.hep import report
from tasks.hep.analysis import NOMINAL
from tasks.hep.classification import ChooseCut
from tasks.hep.measurement import FitMass, FullLuminosity, FullSampleStage
from tasks.hep.physics.tally import Row, Tally
from tasks.hep.records import read_json, write_json, write_yaml
from tasks.hep.samples import leaves
from tasks.hep.stage import Stage, Step

_MOST_SPECTRA = 40


class Plot(Stage):
    def axis(self, name: str) -> str:
        return self.document.axes.get(name, name)

    def derived_settings(self) -> dict[str, Any]:
        return {"label": self.label, "axes": self.axis(self.document.fit.observable)}


class PlotFit(Plot):
    """Draw the fit with its components and pulls."""

    def requires(self) -> FitMass:
        return self.stage(FitMass)

    def derived_settings(self) -> dict[str, Any]:
        return super().derived_settings() | {"blind": self.document.hidden}

    def output(self) -> luigi.LocalTarget:
        return self.file("plots", "fit.png")

    def run(self) -> None:
        from tasks.hep.plots import draw_fit

        found, axis = read_json(self.input().path), self.axis(self.document.fit.observable)
        draw_fit(found, self.document.hidden, axis, self.label, self.output().path, self.mark)


class PlotNetwork(Plot):
    """Draw the network's response, its ROC curve and its background efficiency against mass."""

    def requires(self) -> ChooseCut:
        return self.stage(ChooseCut)

    def output(self) -> luigi.LocalTarget:
        return self.file("plots", "network.png")

    def run(self) -> None:
        from tasks.hep.plots import draw_network

        found, axis = read_json(self.input().path), self.axis(self.document.fit.observable)
        draw_network(found, axis, self.label, self.output().path, self.mark)


class PlotSpectra(Plot, FullSampleStage):
    """Draw other variables in sWeighted data, against simulation."""

    def derived_settings(self) -> dict[str, Any]:
        document = self.document
        spectra, fit = [(name, self.axis(name)) for name in document.plotted], document.fit
        return {"label": self.label, "spectra": spectra, "fit": (fit.observable, fit.range), "blind": document.blind}

    def output(self) -> luigi.LocalTarget:
        return self.file("plots", "spectra.png")

    def run(self) -> None:
        from tasks.hep.physics.measuring import spectrum
        from tasks.hep.plots import draw_spectra

        document, paths = self.document, self.paths()
        spectra = [
            (self.axis(name), spectrum(name, paths["data"], paths.get("mc"), document.fit, document.blind))
            for name in document.plotted[:_MOST_SPECTRA]
        ]
        data_name = "Data sidebands" if document.blind else "sWeighted data"
        draw_spectra(spectra, data_name, self.label, self.output().path, self.mark)


class FitResults(Step):
    """The measurement: fit_results.yml, fit.png, and in fit_details the other plots and the variations."""

    is_final = True
    cluster = "local"

    def _parts(self, variation: str) -> dict[str, Any]:
        document = self.analysis.documents[variation]
        parts: dict[str, Any] = {name: self.stage(cls, variation=variation) for name, cls in _ALWAYS.items()}
        parts["samples"] = {
            sample: self.stage(FullLuminosity, variation=variation, sample=sample) for sample in document.sample_names()
        }
        if document.has_network:
            parts["cut"] = self.stage(ChooseCut, variation=variation)
        if document.has_network and variation == NOMINAL:
            parts |= {"network.png": self.stage(PlotNetwork), "model": parts["cut"].model()}
        if document.plotted and variation == NOMINAL:
            parts["spectra.png"] = self.stage(PlotSpectra)
        return parts

    def requires(self) -> dict[str, dict[str, Any]]:
        self.analysis.check_against_files()
        return {variation: self._parts(variation) for variation in self.analysis.documents}

    def _commits(self) -> dict[str, str]:
        from contrib.repos import commits_of

        samples = [each.sample(name) for each in self.analysis.documents.values() for name in each.sample_names()]
        return commits_of(pattern for sample in samples for _, pattern in leaves(sample.files))

    def derived_settings(self) -> dict[str, Any]:
        return {"analysis": self.document, "commits": self._commits()}

    def output(self) -> dict[str, luigi.LocalTarget]:
        files = {name: luigi.LocalTarget(self.analysis.results(name)) for name in ("fit_results.yml", "fit.png")}
        return files | {"details": directory(self.analysis.results("fit_details"))}

    def _results(self, variation: str, given: dict[str, Any]) -> dict[str, Any]:
        tallies = {sample: Tally.load(targets["tally"].path) for sample, targets in given["samples"].items()}
        fit = read_json(given["fit"].path)
        for sample, rows in fit["in_range"].items():
            tallies[sample] = tallies[sample].extended(msgspec.convert(rows, dict[str, Row]))
        point = read_json(given["cut"].path) if "cut" in given else None
        found = report.results(self.analysis.documents[variation], fit["fit"], tallies, point)
        commits = self._commits()
        found["provenance"] = {
            "greenpipe": importlib.metadata.version("greenpipe"),
            "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "analysis": {"file": self.analysis.file, "digest": digest_of(msgspec.to_builtins(self.document))},
            "recipe": self.provenance().get("recipe"),
            **({"commits": commits} if commits else {}),
            "inputs": {path: stamp for tally in tallies.values() for path, stamp in tally.inputs.items()},
        }
        return found

    def run(self) -> None:
        given, made = self.input(), {name: target.path for name, target in self.output().items()}
        everything = {variation or "nominal": self._results(variation, parts) for variation, parts in given.items()}
        found, nominal = everything["nominal"], given.pop(NOMINAL)
        self.announce(report.headline(found))
        shutil.copyfile(nominal["fit.png"].path, made["fit.png"])
        for name in nominal.keys() & {"network.png", "spectra.png"}:
            shutil.copyfile(nominal[name].path, os.path.join(made["details"], name))
        if "model" in nominal:
            write_json(f"{made['details']}/network.json", read_json(nominal["model"]["network"].path), self.mark)
        for name, parts in given.items():
            shutil.copyfile(parts["fit.png"].path, f"{made['details']}/variation-{name}.png")
            write_yaml(f"{made['details']}/variation-{name}.yml", everything[name], self.mark)
        warnings = [f"Warning: {text}" for text in found["warnings"]]
        for name in given:
            own = [text for text in everything[name]["warnings"] if text not in found["warnings"]]
            own += ["it changes nothing in the fit."] * (given[name]["fit"].path == nominal["fit"].path)
            warnings += [f"Warning: {name}: {text}" for text in own]
        if given:
            rows = report.comparison(everything)
            found |= {"variations": rows, "provenance": found.pop("provenance")}
            with open(f"{made['details']}/variations.md", "w", encoding="utf-8") as file:
                file.write("\n".join([f"Variations, {self.mark}.", "", *report.table(rows), ""]))
            self.announce("\n".join(report.table(rows)))
        write_yaml(made["fit_results.yml"], found, self.mark)
        for line in [*warnings, f"Results: {self.analysis.results('fit_results.yml')}, fit.png and fit_details/"]:
            self.announce(line)


_ALWAYS: dict[str, type[Stage]] = {"fit": FitMass, "fit.png": PlotFit}
_LIBRARIES = ("iminuit", "numpy", "scikit-learn", "scipy", "uproot")
