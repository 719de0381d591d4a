"""The scan over Lipschitz constants: a checkpoint lays out the experiments, and each is optimised and trained."""

import importlib.util
import os
import shutil
from collections.abc import Generator
from typing import Any

import luigi

from contrib import File, UserError, did_you_mean, digest_of, directory, protected, temporary
from tasks.hep.records import read_json, write_json, write_yaml
from tasks.hep.stage import Step
from tasks.hep.training import NetworkStage, TrainingSet

_EXTRA = ("torch", "monotonicnetworks", "optuna")


class LayOutScan(NetworkStage):
    """The checkpoint: a file for each experiment. What runs next is read from this folder."""

    cluster = "local"

    def derived_settings(self) -> dict[str, Any]:
        scan, network = self.document.scan, self.network
        directions = {}
        if scan.monotonic:
            directions = dict.fromkeys(scan.increasing, 1) | dict.fromkeys(scan.decreasing, -1)
        for name in directions:
            if name not in network.features:
                advice = did_you_mean(name, network.features)
                raise UserError(f"{self.place}: scan: {name} is not among network.features.{advice}")
        shared = {"robust": scan.robust, "directions": [directions.get(name, 0) for name in network.features]}
        shared |= {"features": network.features, "folds": network.folds}
        shared |= {"trials": scan.trials, "epochs": scan.epochs, "seed": scan.seed}
        return {"scan.lipschitz": scan.lipschitz, "scan": shared}

    def output(self) -> luigi.LocalTarget:
        return directory(self.file("scan", "experiments").path)

    def run(self) -> None:
        for constant in self.document.scan.lipschitz:
            experiment = {"lipschitz": constant, **self.derived_settings()["scan"]}
            write_json(os.path.join(self.output().path, f"lambda_{constant:g}.json"), experiment)


class Point(NetworkStage):
    """A stage of one experiment. It needs that experiment's file and not the whole layout, which others change."""

    experiment = luigi.Parameter()

    def earlier(self, cls: type["Point"]) -> luigi.Task:
        return self.stage(cls, experiment=self.experiment)

    def basis(self) -> dict[str, luigi.Task]:
        layout = self.stage(LayOutScan).output().path
        return {"examples": self.stage(TrainingSet), "experiment": File(path=f"{layout}/{self.experiment}.json")}

    def result(self, name: str) -> luigi.LocalTarget:
        variation = ["variations", self.variation] if self.variation else []
        return luigi.LocalTarget(self.analysis.results("network_scan", *variation, self.experiment, name))

    def is_precious(self, path: str) -> bool:
        return path.startswith(self.analysis.results("network_scan"))

    def training_folds(self) -> list[Any]:
        from tasks.hep.physics.examples import Examples
        from tasks.hep.physics.lipschitz import Experiment, Fold, device

        experiment = Experiment(**read_json(self.input()["experiment"].path))
        examples = Examples.load(self.input()["examples"].path, experiment.features)
        print(f"Training on {device()}.")
        return [Fold(examples, experiment, fold) for fold in range(experiment.folds)]


class OptimiseArchitecture(Point):
    """Search for each fold's depth, width and learning rate, among that fold's own training events."""

    gpus = 1

    def requires(self) -> dict[str, luigi.Task]:
        return self.basis()

    def output(self) -> luigi.LocalTarget:
        return self.file("scan", self.experiment, "studies.json")

    def run(self) -> None:
        from tasks.hep.physics.lipschitz import Architecture
        from tasks.hep.physics.study import search

        # Named by the fingerprint, so that trials are resumed only for the same code, settings and events.
        progress = self.file("scan", self.experiment, f"unfinished-{digest_of(self.provenance())}").path
        os.makedirs(progress, exist_ok=True)
        studies = []
        for index, fold in enumerate(self.training_folds()):

            def loss(values: dict[str, Any], fold: Any = fold) -> float:
                return float(fold.loss(fold.train(Architecture(**values))))

            studies.append(search(loss, fold.experiment.trials, fold.seed, f"{progress}/fold_{index}.json"))
        write_json(self.output().path, {"studies": studies})
        shutil.rmtree(progress)


class TrainModel(Point):
    """Train each fold's best architecture."""

    gpus = 1

    def requires(self) -> dict[str, luigi.Task]:
        return self.basis() | {"studies": self.earlier(OptimiseArchitecture)}

    def output(self) -> luigi.LocalTarget:
        return protected(self.result("trained_model.pt"))

    def run(self) -> None:
        from tasks.hep.physics import lipschitz

        folds, studies = self.training_folds(), read_json(self.input()["studies"].path)["studies"]
        best = [min(study, key=lambda trial: trial["loss"])["architecture"] for study in studies]
        made = [lipschitz.trained(fold, lipschitz.Architecture(**own)) for fold, own in zip(folds, best, strict=True)]
        lipschitz.save(self.output().path, self.mark, folds[0].experiment, made)


class ExportModel(Point):
    """Write the model as JSON, and score every example with it, which must agree with PyTorch."""

    def requires(self) -> dict[str, luigi.Task]:
        return {"examples": self.stage(TrainingSet), "model": self.earlier(TrainModel)}

    def output(self) -> dict[str, luigi.LocalTarget]:
        scores, notes = (self.file("scan", self.experiment, name) for name in ("training_results.root", "folds.json"))
        return {"network": self.result("network.json"), "scores": temporary(scores), "folds": notes}

    def run(self) -> None:
        from tasks.hep.physics.export import export

        given, made = self.input(), self.output()
        notes = export(
            given["model"].path, given["examples"].path, made["network"].path, made["scores"].path, self.mark
        )
        write_json(made["folds"].path, notes)


class PlotResponse(Point):
    """Draw one experiment's response and ROC curve."""

    def requires(self) -> luigi.Task:
        return self.earlier(ExportModel)

    def derived_settings(self) -> dict[str, Any]:
        return {"label": self.label}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"plot": self.result("response.png"), "summary": self.file("scan", self.experiment, "summary.json")}

    def run(self) -> None:
        from tasks.hep.network_plots import draw_network
        from tasks.hep.physics.examples import scores_in
        from tasks.hep.physics.performance import separation

        found = read_json(self.input()["folds"].path) | separation(*scores_in(self.input()["scores"].path))
        label = f"{self.label}, " * bool(self.label) + f"λ = {found['lipschitz']:g}"
        draw_network(found, "", label, [self.output()["plot"].path], self.mark)
        # The summary carries the network. A task that required ExportModel for it would remake the temporary scores.
        found["network"] = self.result("network.json").path
        write_json(self.output()["summary"].path, found | {"model": read_json(self.input()["network"].path)})


class BestNetwork(NetworkStage):
    """Run the experiments, and give each fold the network that did best among its own training events."""

    cluster = "local"

    def requires(self) -> dict[str, luigi.Task]:
        return {"layout": self.stage(LayOutScan), "examples": self.stage(TrainingSet)}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"network": self.file("scan", "best_network.json"), "points": self.file("scan", "points.json")}

    def check(self) -> None:
        super().check()
        if lacking := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
            raise UserError(
                f'The network scan needs {", ".join(lacking)}. In greenpipe\'s folder: pip install ".[scan]"'
            )

    def run(self) -> Generator[Any, Any, None]:
        names = [name.removesuffix(".json") for name in sorted(os.listdir(self.input()["layout"].path))]
        made = yield [self.stage(PlotResponse, experiment=name) for name in names]
        points = sorted((read_json(targets["summary"].path) for targets in made), key=lambda point: point["lipschitz"])
        networks = [point.pop("model") for point in points]
        best = [
            min(range(len(points)), key=lambda place: points[place]["folds"][fold]["validation_loss"])
            for fold in range(len(networks[0]["folds"]))
        ]
        members = [networks[place]["folds"][fold] for fold, place in enumerate(best)]
        write_json(self.output()["network"].path, networks[0] | {"folds": members})
        write_json(self.output()["points"].path, {"points": points, "best": best})


class NetworkScan(Step):
    """Compare the experiments, in network_scan.yml and network_scan.png."""

    is_final = True
    cluster = "local"

    def requires(self) -> BestNetwork:
        self.analysis.check_against_files()
        return self.stage(BestNetwork)

    def derived_settings(self) -> dict[str, Any]:
        return {"label": self.label, "scan": self.document.scan, "network.features": self.document.features}

    def output(self) -> dict[str, luigi.LocalTarget]:
        names = {"table": "network_scan.yml", "plot": "network_scan.png", "best": "network_scan/best_network.json"}
        return {key: luigi.LocalTarget(self.analysis.results(name)) for key, name in names.items()}

    def run(self) -> None:
        from tasks.hep.network_plots import draw_scan

        found, scan, made = read_json(self.input()["points"].path), self.document.scan, self.output()
        points = [{key: point[key] for key in ("lipschitz", "auc", "network", "folds")} for point in found["points"]]
        best = [{"fold": fold, "lipschitz": points[place]["lipschitz"]} for fold, place in enumerate(found["best"])]
        table = {"toy": self.generated, "features": self.document.features, "robust": scan.robust}
        table["monotonic"] = scan.monotonic and {"increasing": scan.increasing, "decreasing": scan.decreasing}
        write_yaml(made["table"].path, table | {"best": best, "points": points}, self.mark)
        write_json(made["best"].path, read_json(self.input()["network"].path), self.mark)
        draw_scan(found["points"], self.label, [made["plot"].path], self.mark)
        areas = ", ".join(f"{point['auc']:.4f} at {point['lipschitz']:g}" for point in points)
        chosen = ", ".join(f"{each['lipschitz']:g}" for each in best)
        self.announce(f"{'Toy samples. ' * self.generated}AUC by Lipschitz constant: {areas}. Best by fold: {chosen}.")
        self.announce(f"Results: {self.analysis.results('network_scan.yml')}, network_scan.png and network_scan/")
