"""Two stages for each file: `greenpipe run --module basic All`."""

import luigi
import luigi.util

from contrib import File, Task, expand, load_config

CONFIG = load_config("config.yml")
PROCESS = "python src/process.py --input {input} --output {output} --note {note}"


class Select(Task):
    sample = luigi.Parameter()
    year = luigi.IntParameter()
    index = luigi.IntParameter()

    def requires(self):
        return File(f"scratch/{self.sample}/{self.year}/events_{self.index}.txt")

    def output(self):
        return luigi.LocalTarget(f"scratch/{self.sample}/{self.year}/selected/{self.index}.txt")

    def run(self):
        self.shell(PROCESS, note=CONFIG["selection"])


@luigi.util.requires(Select)
class PostProcess(Task):
    def output(self):
        return luigi.LocalTarget(f"scratch/{self.sample}/{self.year}/post_processed/{self.index}.txt")

    def run(self):
        self.shell(PROCESS, note="post-processed")


class All(luigi.WrapperTask):
    def requires(self):
        return expand(PostProcess, sample=["data", "mc"], year=CONFIG["years"], index=range(CONFIG["files"]))
