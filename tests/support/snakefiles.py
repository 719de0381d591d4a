"""Running `greenpipe snakemake` in a test's project."""

import importlib.util

import pytest


class Snake:
    def __init__(self, project):
        if not importlib.util.find_spec("snakemake"):
            pytest.skip("needs the snakemake extra")
        self.project = project
        project.env["XDG_CACHE_HOME"] = str(project.path.parent / "cache")
        project.env.pop("PYTHONPATH")

    def define(self, text):
        self.project.write("Snakefile", text)

    def run(self, *arguments, ok=True):
        self.last = self.project.greenpipe("snakemake", *arguments, ok=ok)
        return self.last.text

    def ran(self, *arguments, ok=True):
        """Run, and give the keys of the jobs that ran and succeeded."""
        before = self.project.successes()
        self.run(*arguments, ok=ok)
        return {key for key, value in self.project.successes().items() if before.get(key) != value and value[1]}

    def stock(self, *arguments, ok=True):
        """Run Snakemake itself. Without threads it starts Python again, which fails for a path with a space."""
        flags = ["-c2", "--scheduler", "greedy", "--force-use-threads"]
        return self.project.run("snakemake", *flags, *arguments, ok=ok).text
