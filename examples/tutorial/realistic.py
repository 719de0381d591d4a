"""From the files to a fit, with merges, a network and sWeights: `greenpipe run --module realistic Fit`."""

import luigi
from truth_matched import CONFIG, PostProcess, Stage

from contrib import expand, on_success, protected, temporary


class MergeFiles(Stage):
    sample = luigi.Parameter()
    year = luigi.IntParameter()

    def requires(self):
        return expand(PostProcess, sample=self.sample, year=self.year, index=range(CONFIG["files"]))


class MergeYears(Stage):
    sample = luigi.Parameter()

    def requires(self):
        return expand(MergeFiles, sample=self.sample, year=CONFIG["years"])

    def output(self):
        return temporary(super().output())


class Train(Stage):
    memory, walltime = "4GB", "2h"  # add `gpus = 1` for the GPU partition

    def requires(self):
        return {sample: MergeYears(sample) for sample in ("data", "mc")}

    def output(self):
        return protected("network.txt")

    def run(self):
        self.shell("python src/process.py --input {input.data} {input.mc} --output {output} --note trained")


class Classify(Stage):
    sample = luigi.Parameter()
    year = luigi.IntParameter()

    def requires(self):
        return [MergeFiles(self.sample, self.year), Train()]


class SWeight(Stage):
    year = luigi.IntParameter()

    def requires(self):
        return expand(Classify, sample=["data", "mc"], year=self.year)


class FullLuminosity(Stage):
    sample = luigi.Parameter()

    def requires(self):
        if self.sample == "data":
            return expand(SWeight, year=CONFIG["years"])
        return expand(Classify, sample="mc", year=CONFIG["years"])


class Fit(Stage):
    def requires(self):
        return expand(FullLuminosity, sample=["data", "mc"])

    def output(self):
        return luigi.LocalTarget("results/fit.txt")


@on_success
def congratulate(report):
    print(f"The analysis is complete. {len(report.ran)} tasks ran.")
