"""A stage for simulation only, and a base that the stages share: `greenpipe run --module truth_matched All`."""

import luigi

from contrib import File, Task, expand, load_config

CONFIG = load_config("config.yml")


class Stage(Task):
    """Runs src/process.py on whatever it requires. Its output is named after its family and parameters."""

    def note(self):
        return self.task_family

    def output(self):
        return luigi.LocalTarget("/".join(["scratch", self.task_family, *self.to_str_params().values()]) + ".txt")

    def run(self):
        self.shell("python src/process.py --input {input} --output {output} --note {note}", note=self.note())


class FileStage(Stage):
    sample = luigi.Parameter()
    year = luigi.IntParameter()
    index = luigi.IntParameter()

    def raw(self):
        return File(f"scratch/{self.sample}/{self.year}/events_{self.index}.txt")


class TruthMatch(FileStage):
    def requires(self):
        return self.raw()

    def note(self):
        return CONFIG["truth_matching"]


class Select(FileStage):
    def requires(self):
        return self.clone(TruthMatch) if self.sample == "mc" else self.raw()

    def note(self):
        return CONFIG["selection"]


class PostProcess(FileStage):
    def requires(self):
        return self.clone(Select)


class All(luigi.WrapperTask):
    def requires(self):
        return expand(PostProcess, sample=["data", "mc"], year=CONFIG["years"], index=range(CONFIG["files"]))
