"""The network's training, on simulated signal against the data's sidebands."""

from typing import Any

import luigi

from contrib import UserError
from tasks.hep.schema import Interval, Network
from tasks.hep.selection import MergeYears
from tasks.hep.stage import Stage


class NetworkStage(Stage):
    @property
    def network(self) -> Network:
        if not (self.document.network and self.document.samples.mc):
            raise UserError(f"{self.place}: a network needs samples.mc and network.features.")
        return self.document.network

    def samples(self) -> dict[str, luigi.Task]:
        return {sample: self.stage(MergeYears, sample=sample) for sample in ("data", "mc")}

    def region_settings(self) -> dict[str, Any]:
        """The fit's range counts only where the sidebands are taken from it."""
        fit, sidebands = self.document.fit, self.network.sidebands
        regions = sidebands or (fit.range, self.document.signal_window)
        return {"fit.observable": fit.observable, "network.sidebands": regions}

    def regions(self) -> tuple[Interval, list[Interval]]:
        """The signal window and the sidebands."""
        from tasks.hep import trees
        from tasks.hep.physics.examples import default_window, sidebands_of

        fit, window = self.document.fit, self.document.signal_window
        if window is None:
            window = default_window(trees.column(self.input()["mc"]["candidates"].path, fit.observable))
        return window, self.network.sidebands or sidebands_of(fit.range, window)


class TrainingSet(NetworkStage):
    """Pick the examples. Whatever leaves them the same retrains nothing."""

    def requires(self) -> dict[str, luigi.Task]:
        return self.samples()

    def derived_settings(self) -> dict[str, Any]:
        network = self.network
        return self.region_settings() | {"network": (network.features, network.max_events, network.folds)}

    def output(self) -> luigi.LocalTarget:
        return self.file("nn", "examples.root")

    def run(self) -> None:
        from tasks.hep import trees
        from tasks.hep.physics.examples import within, write_examples

        network, (data, mc) = self.network, (self.input()[name]["candidates"].path for name in ("data", "mc"))
        chosen = within(trees.column(data, self.document.fit.observable), self.regions()[1])
        try:
            write_examples(data, chosen, mc, network.features, network.max_events, network.folds, self.output().path)
        except UserError as error:
            raise UserError(f"{self.place}: network: {error}") from None


class TrainNetwork(NetworkStage):
    """Train one perceptron for each fold, on the other folds."""

    def requires(self) -> TrainingSet:
        return self.stage(TrainingSet)

    def derived_settings(self) -> dict[str, Any]:
        names = ("features", "folds", "hidden_layers", "epochs", "seed")
        return {f"network.{name}": getattr(self.network, name) for name in names}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"network": self.file("nn", "network.json")}

    def run(self) -> None:
        from tasks.hep.physics.examples import Examples
        from tasks.hep.physics.network import Classifier
        from tasks.hep.physics.perceptron import train

        network = self.network
        examples = Examples.load(self.input().path, network.features)
        members = [train(examples, network, fold) for fold in range(network.folds)]
        Classifier(network.features, members).save(self.output()["network"].path)
