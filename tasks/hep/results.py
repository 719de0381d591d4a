"""The task that publishes the measurement."""

import importlib.metadata
import os
import shutil
from typing import Any

import luigi
import msgspec
from luigi.task import flatten

from contrib import digest_of, directory
from tasks.hep import report, tables
from tasks.hep.analysis import NOMINAL
from tasks.hep.classification import ChooseCut
from tasks.hep.measurement import FitMass, FullLuminosity
from tasks.hep.physics.tally import Row, Tally
from tasks.hep.plotting import PlotFit, PlotNetwork, PlotSimulation, PlotSpectra
from tasks.hep.records import in_all_formats, read_json, write_json, write_yaml
from tasks.hep.samples import leaves
from tasks.hep.stage import Step
from tasks.hep.toy_studies import PlotPulls

_LIBRARIES = ("iminuit", "numpy", "scikit-learn", "scipy", "uproot")


class FitResults(Step):
    """The measurement: fit_results.yml, fit.png, and in fit_details the other plots and the variations."""

    is_final = True
    cluster = "local"

    def _parts(self, variation: str) -> dict[str, Any]:
        document = self.analysis.documents[variation]
        parts: dict[str, Any] = {"fit": self.stage(FitMass, variation=variation)}
        parts["fit plot"] = self.stage(PlotFit, variation=variation)
        parts["samples"] = {
            name: self.stage(FullLuminosity, variation=variation, sample=name) for name in document.samples
        }
        if document.has_network:
            parts["cut"] = self.stage(ChooseCut, variation=variation)
        return parts

    def _details(self) -> dict[str, Any]:
        """What only the nominal analysis gets."""
        document, parts = self.document, dict[str, Any]()
        if document.has_network:
            parts["network plot"] = self.stage(PlotNetwork)
        if document.network and document.has_network and document.network.model in ("mlp", "scan"):
            parts["model"] = self.stage(ChooseCut).model()
        if any(shape.sample for shape in document.components.values()):
            parts["simulation plots"] = self.stage(PlotSimulation)
        if document.plotted and not document.fit.blind_offset:
            parts["spectra"] = self.stage(PlotSpectra)
        if document.fit.toys:
            parts["toys"] = self.stage(PlotPulls)
        return parts

    def requires(self) -> dict[str, dict[str, Any]]:
        self.analysis.check_against_files()
        parts = {variation: self._parts(variation) for variation in self.analysis.documents}
        parts[NOMINAL] |= self._details()
        return parts

    def _commits(self) -> dict[str, str]:
        from contrib.repos import commits_of

        samples = [sample for document in self.analysis.documents.values() for sample in document.samples.values()]
        return commits_of(pattern for sample in samples for _, pattern in leaves(sample.files))

    def derived_settings(self) -> dict[str, Any]:
        return {"analysis": self.document, "commits": self._commits()}

    def output(self) -> dict[str, luigi.LocalTarget]:
        files = {name: luigi.LocalTarget(self.analysis.results(name)) for name in ("fit_results.yml", "fit.png")}
        return files | {"details": directory(self.analysis.results("fit_details"))}

    def _tallies(self, given: dict[str, Any]) -> dict[str, Tally]:
        """Each sample's counts, down to the candidates that enter the fit."""
        tallies = {sample: Tally.load(targets["tally"].path) for sample, targets in given["samples"].items()}
        for sample, rows in read_json(given["fit"].path)["in_range"].items():
            tallies[sample] = tallies[sample].extended(msgspec.convert(rows, dict[str, Row]))
        return tallies

    def _results(self, variation: str, given: dict[str, Any]) -> dict[str, Any]:
        tallies, fit = self._tallies(given), read_json(given["fit"].path)
        point = read_json(given["cut"].path) if "cut" in given else None
        found = report.results(self.analysis.documents[variation], fit, tallies, point)
        if "spectra" in given:
            found["warnings"] += report.spectra_warnings(read_json(given["spectra"]["numbers"].path)["spectra"])
        if "toys" in given:
            found["toys"] = read_json(given["toys"]["numbers"].path)["studies"]
            found["warnings"] += report.toy_warnings(found["toys"])
        found["provenance"] = self._origin(tallies)
        return found

    def _origin(self, tallies: dict[str, Tally]) -> dict[str, Any]:
        found = {
            "greenpipe": importlib.metadata.version("greenpipe"),
            "libraries": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            "analysis": {"file": self.analysis.file, "digest": digest_of(msgspec.to_builtins(self.document))},
            "recipe": self.provenance().get("recipe"),
        }
        if commits := self._commits():
            found["commits"] = commits
        found["inputs"] = {path: stamp for tally in tallies.values() for path, stamp in tally.inputs.items()}
        return found

    def _copy_details(self, nominal: dict[str, Any], details: str) -> None:
        plots = flatten([nominal["fit plot"], nominal.get("network plot"), nominal.get("spectra", {}).get("plots")])
        paths = [target.path for target in plots if target is not nominal["fit plot"][0]]
        for folder in flatten([nominal.get("simulation plots"), nominal.get("toys", {}).get("plots")]):
            paths += [os.path.join(folder.path, name) for name in os.listdir(folder.path)]
        for path in paths:
            shutil.copyfile(path, os.path.join(details, os.path.basename(path)))
        if "model" in nominal:
            write_json(f"{details}/network.json", read_json(nominal["model"]["network"].path), self.mark)
        if "spectra" in nominal:
            write_yaml(f"{details}/spectra.yml", read_json(nominal["spectra"]["numbers"].path), self.mark)

    def _write_text(self, path: str, lines: list[str]) -> None:
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join([*lines, ""]))

    def _incomparable(self) -> dict[str, set[str]]:
        given = self.input()
        nominal, fit = self._tallies(given[NOMINAL]), read_json(given[NOMINAL]["fit"].path)
        return {
            name: report.incomparable([self.document, document], [nominal, self._tallies(given[name])], fit)
            for name, document in self.analysis.documents.items()
        }

    def _compare(self, everything: dict[str, dict[str, Any]], names: list[str], details: str) -> dict[str, Any]:
        """Write the table of variations. Give it, and the systematic errors."""
        rows = report.comparison(everything, names)
        self._write_text(f"{details}/variations.md", [f"Variations, {self.mark}.", "", *tables.markdown(rows)])
        return {
            "variations": rows,
            "systematics": report.systematics(self.document, everything, names, self._incomparable()),
        }

    def run(self) -> None:
        given, made = self.input(), {name: target.path for name, target in self.output().items()}
        everything = {variation or "nominal": self._results(variation, parts) for variation, parts in given.items()}
        found, nominal, details = everything["nominal"], given.pop(NOMINAL), made["details"]
        names = report.main_results(self.document, read_json(nominal["fit"].path))
        shutil.copyfile(nominal["fit plot"][0].path, made["fit.png"])
        self._copy_details(nominal, details)
        warnings = [f"Warning: {text}" for text in found["warnings"]]
        for name, parts in given.items():
            for target, path in zip(parts["fit plot"], in_all_formats(f"{details}/variation-{name}"), strict=True):
                shutil.copyfile(target.path, path)
            write_yaml(f"{details}/variation-{name}.yml", everything[name], self.mark)
            own = [text for text in everything[name]["warnings"] if text not in found["warnings"]]
            if parts["fit"].path == nominal["fit"].path:
                own.append("it changes nothing in the fit.")
            warnings += [f"Warning: {name}: {text}" for text in own]
        if given:
            found |= self._compare(everything, names, details) | {"provenance": found.pop("provenance")}
        self._write_text(f"{details}/results.tex", [f"% {self.mark}", *tables.latex(found, self.document.labels)])
        write_yaml(made["fit_results.yml"], found, self.mark)
        for line in report.headline(found, names):
            self.announce(line)
        if given:
            self.announce("\n".join(tables.markdown(found["variations"])))
        for line in [*warnings, f"Results: {self.analysis.results('fit_results.yml')}, fit.png and fit_details/"]:
            self.announce(line)
