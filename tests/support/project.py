"""A folder in which tests run the real commands."""

import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return value


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr


class Running:
    def __init__(self, process, stdout, stderr):
        self.process, self._stdout, self._stderr = process, stdout, stderr

    @property
    def text(self):
        return self._stdout.read_text(errors="replace") + self._stderr.read_text(errors="replace")

    def wait(self, *, ok=True, seconds=600):
        """`ok` says whether it must succeed or must fail; None accepts either."""
        code = self.process.wait(seconds)
        result = Result(code, self._stdout.read_text(errors="replace"), self._stderr.read_text(errors="replace"))
        assert ok is None or (code == 0) == ok, f"exit code {code}\n{result.text}"
        return result


class Project:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(self.path)}
        self.popen_options = {}
        self._started = []

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def edit(self, name, old, new):
        text = self.read(name)
        assert old in text, f"{old!r} is not in {name}"
        (self.path / name).write_text(text.replace(old, new))

    def read(self, name):
        return (self.path / name).read_text()

    def start(self, *command, stdin=subprocess.DEVNULL):
        stem = f"{self.path}.{len(self._started)}"
        with open(f"{stem}.out", "wb") as out, open(f"{stem}.err", "wb") as err:
            streams = {"stdin": stdin, "stdout": out, "stderr": err}
            words = [str(word) for word in command]
            process = subprocess.Popen(words, cwd=self.path, env=self.env, **streams, **self.popen_options)
        self._started.append(process)
        return Running(process, Path(out.name), Path(err.name))

    def run(self, *command, ok=True):
        return self.start(*command).wait(ok=ok)

    def luigi(self, *arguments, module="tasks", ok=True):
        return self.run("luigi", "--module", module, *arguments, ok=ok)

    def greenpipe(self, *arguments, ok=True):
        return self.run("greenpipe", *arguments, ok=ok)

    def successes(self):
        """For each task that has succeeded, a value that changes whenever it runs again."""
        from contrib.engine.state.journal import Journal

        records = Journal(str(self.path / ".greenpipe")).records
        return {key: (record.run, record.usage.started) for key, record in records.items()}

    def ran(self, *arguments, module="tasks", ok=True):
        """Run luigi, and give the keys of the tasks that ran and succeeded, such as "Select(index=1)"."""
        before = self.successes()
        self.last = self.luigi(*arguments, module=module, ok=ok)
        return {key for key, value in self.successes().items() if before.get(key) != value}

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.terminate()
                process.wait(60)
