"""From selected candidates to the ones that are fitted: the network's cut, and one candidate for each event."""

from typing import Any

import luigi

from contrib import UserError
from tasks.hep.physics.tally import Row, Tally
from tasks.hep.records import read_json, write_json
from tasks.hep.scan import BestNetwork
from tasks.hep.schema import EVENT, MATCHED, SCORE, Best
from tasks.hep.selection import MergeFiles, SampleStage, Targets
from tasks.hep.training import NetworkStage, TrainingSet, TrainNetwork


class ChooseCut(NetworkStage):
    """Try the network on simulation and sidebands, settle its cut, and test that it is flat in mass."""

    def requires(self) -> dict[str, luigi.Task]:
        return self.samples() | {"model": self.model(), "examples": self.stage(TrainingSet)}

    def model(self) -> luigi.Task:
        return self.stage(BestNetwork if self.network.model == "scan" else TrainNetwork)

    def derived_settings(self) -> dict[str, Any]:
        return self.region_settings() | {"signal_window": self.document.signal_window, "network.cut": self.network.cut}

    def output(self) -> luigi.LocalTarget:
        return self.file("nn", "working_point.json")

    def run(self) -> None:
        from tasks.hep.physics.working_point import overtraining, working_point

        classifier = self.classifier(self.input()["model"]["network"].path)
        paths = {sample: self.input()[sample]["candidates"].path for sample in ("data", "mc")}
        window, sidebands = self.regions()
        found = working_point(classifier, paths, self.document.fit.observable, window, sidebands, self.network.cut)
        found |= {"signal_window": window, "sidebands": sidebands}
        found["training"] = overtraining(classifier, self.input()["examples"].path)
        found["lipschitz"] = [member.lipschitz for member in classifier.folds]
        write_json(self.output().path, found)


class YearStage(SampleStage):
    year = luigi.Parameter()

    def earlier(self, cls: type[SampleStage]) -> luigi.Task:
        return self.stage(cls, sample=self.sample, year=self.year)


class Classify(YearStage):
    """Score one year's candidates, and keep those that pass the network's cut."""

    def requires(self) -> dict[str, luigi.Task]:
        cut = self.stage(ChooseCut)
        return {"selected": self.earlier(MergeFiles), "cut": cut, "model": cut.model()}

    def output(self) -> Targets:
        return self.pair(self.year, "post_nn", self.stem)

    def run(self) -> None:
        from tasks.hep import trees
        from tasks.hep.physics.events import count_by_category
        from tasks.hep.physics.network import score

        given = self.input()
        classifier = self.stage(ChooseCut).classifier(given["model"]["network"].path)
        cut = read_json(given["cut"].path)["cut"]
        tally = Tally.load(given["selected"]["tally"].path)
        rows = {category: Row("network", f"{SCORE} >= {cut:g}") for category in tally.rows}

        def passing(chunk: Any) -> Any:
            chunk[SCORE] = score(classifier, chunk, chunk[EVENT])
            chunk = chunk.where(chunk[SCORE] >= cut)
            count_by_category(rows, chunk)
            return chunk

        trees.rewrite(given["selected"]["candidates"].path, self.output()["candidates"].path, passing, [SCORE])
        tally.extended(rows).save(self.output()["tally"].path)


class ChooseCandidates(YearStage):
    """Count one year's events with several candidates, and keep one of each if the analysis says so."""

    def requires(self) -> luigi.Task:
        return self.earlier(Classify if self.document.has_network else MergeFiles)

    def derived_settings(self) -> dict[str, Any]:
        return {"candidates": self.document.candidates, "fit.observable": self.document.fit.observable}

    def output(self) -> Targets:
        return self.pair(self.year, "chosen", self.stem)

    def run(self) -> None:
        from tasks.hep import trees
        from tasks.hep.physics.events import count_by_category, is_among, without_fakes
        from tasks.hep.physics.multiples import count, surplus

        source, tally = self.input()["candidates"].path, Tally.load(self.input()["tally"].path)
        rule, ranked_by = self.document.candidates, self.document.ranked_by
        if self.year in tally.multiples and rule != "all":
            raise UserError(f"{self.place}: candidates: name the run and event numbers under event_id.")
        highest, observable = isinstance(rule, Best) and rule.highest is not None, self.document.fit.observable
        tally.multiples.setdefault(self.year, count(source))
        dropped = None if rule == "all" else surplus(source, observable, ranked_by, highest=highest)
        how = f"{'highest' if highest else 'lowest'} {ranked_by}" if ranked_by else "at random"
        rows = {name: Row("candidates", "" if rule == "all" else f"one for each event, {how}") for name in tally.rows}

        def chosen(chunk: Any) -> Any:
            chunk = chunk if dropped is None else chunk.where(~is_among(chunk.entries, dropped))
            count_by_category(rows, chunk)
            return without_fakes(chunk)

        trees.rewrite(source, self.output()["candidates"].path, chosen, removed=MATCHED)
        tally.extended(rows).save(self.output()["tally"].path)
