"""The network's training, on simulated signal against the data's sidebands."""

from typing import TYPE_CHECKING, Any

import luigi

from contrib import UserError
from tasks.hep.schema import Interval, Network
from tasks.hep.selection import MergeYears
from tasks.hep.stage import Stage
from tasks.hep.user_code import Function, is_reference

if TYPE_CHECKING:
    from tasks.hep.physics.network import Classifier


class NetworkStage(Stage):
    @property
    def network(self) -> Network:
        if not (self.document.network and self.document.has_network):
            raise UserError(f"{self.place}: a network needs samples.mc and network.features.")
        return self.document.network

    @property
    def own_model(self) -> Function | None:
        """The function of the user's that makes the classifier."""
        return self.analysis.function(self.network.model) if is_reference(self.network.model) else None

    def classifier(self, path: str) -> "Classifier":
        from tasks.hep.physics import own_classifier
        from tasks.hep.physics.network import Classifier

        return own_classifier.load(path, self.own_model) if self.own_model else Classifier.load(path)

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
    """Pick the examples. An edit that leaves them the same retrains nothing."""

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
    """Train one perceptron, or one classifier of the user's, for each fold, on the other folds."""

    def requires(self) -> dict[str, Any]:
        return {"examples": self.stage(TrainingSet), "functions": self.copies(filter(None, [self.own_model]))}

    def derived_settings(self) -> dict[str, Any]:
        names = ["features", "folds", "seed"]
        if not self.own_model:
            names += ["hidden_layers", "epochs"]
        return {f"network.{name}": getattr(self.network, name) for name in names}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"network": self.file("nn", "classifier.pickle" if self.own_model else "network.json")}

    def run(self) -> None:
        from tasks.hep.physics import own_classifier
        from tasks.hep.physics.examples import Examples
        from tasks.hep.physics.network import Classifier
        from tasks.hep.physics.perceptron import train

        network, path = self.network, self.output()["network"].path
        examples = Examples.load(self.input()["examples"].path, network.features)
        if self.own_model:
            own_classifier.train(self.own_model, examples, network, path)
        else:
            Classifier(network.features, [train(examples, network, fold) for fold in range(network.folds)]).save(path)
