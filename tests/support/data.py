"""`greenpipe data`, and specs for it."""

import json
import shlex

from click.testing import CliRunner

from contrib.cli import main


class Data:
    """The real command, in this process: starting Python would be nearly all of each call's time."""

    def __call__(self, line, *, stdin=None, ok=True):
        self.last = result = CliRunner().invoke(main, ["data", *shlex.split(line)], input=stdin, catch_exceptions=False)
        assert (result.exit_code == 0) == ok, result.output
        return result.stdout if ok else result.output

    def raw(self, line):
        return [json.loads(text) for text in self(f"{line} --raw").splitlines()]

    def put(self, address, text, flags="", ok=True):
        return self(f"put file {shlex.quote(address)} {flags}", stdin=text, ok=ok)

    def pipeline(self, document, verb="create", flags="", ok=True):
        return self(f"{verb} pipeline {flags}", stdin=json.dumps(document), ok=ok)

    def jobs(self, flags=""):
        """Oldest first."""
        return [f"{job['pipeline']} {job['progress']} {job['state']}" for job in self.raw(f"list job {flags}")][::-1]

    def files(self, address):
        found = [file["path"] for file in self.raw(f"glob file {address}:/**") if file["type"] == "file"]
        return {path[1:]: self(f"get file {shlex.quote(f'{address}:{path}')}") for path in found}


def pfs(repo, glob="/*", **more):
    return {"pfs": {"repo": repo, "glob": glob, **more}}


UPPER = 'tr a-z A-Z < "$in" > "$PFS_OUT/${in##*/}"'


def spec(name="up", script=UPPER, input=None, transform=(), **more):
    return {
        "pipeline": {"name": name},
        "input": input or pfs("raw", name="in"),
        "transform": {"cmd": ["sh", "-e"], "stdin": [script], **dict(transform)},
        **more,
    }
