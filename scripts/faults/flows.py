"""The small analysis that the campaign runs, as tasks and as a Snakefile. Neither declares the file `suffix`."""

FLOW = """
import os, time
from pathlib import Path
import luigi
from contrib import File, Task, directory, temporary

def slowly(path, text):
    with open(path, "w") as file:
        for part in (text, "padding " * 2000, "END"):
            file.write(part)
            file.flush()
            time.sleep(0.01)

class Upper(Task):
    i = luigi.IntParameter()
    def requires(self):
        return File(f"in/{self.i}")
    def output(self):
        return temporary(f"{os.environ.get('PLACE', 'out')}/upper/{self.i}")
    def run(self):
        self.shell("(tr a-z A-Z < {input}; sleep 0.02; printf END) > {output}")

class Split(Task):
    i = luigi.IntParameter()
    def requires(self):
        return Upper(self.i)
    def output(self):
        return directory(f"out/split/{self.i}")
    def run(self):
        with self.input().open() as file:
            words = file.read().split()
        word = words[0] if words[1:] == ["END"] else "PARTIAL"
        for half in "ab":
            slowly(f"{self.output().path}/{half}", f"{word}{Path('suffix').read_text()} ")

class Merge(Task):
    def output(self):
        return luigi.LocalTarget("out/merged")
    def run(self):
        parts = yield [Split(i) for i in range(len(os.listdir("in")))]
        words = [Path(part.path, half).read_text().split()[0] for part in parts for half in "ab"]
        slowly(self.output().path, " ".join(words) + "\\n")
"""
SNAKEFILE = """
import os
rule Merge:
    input: expand("out/split/{i}", i=range(len(os.listdir("in"))))
    output: "out/merged"
    shell: "(for part in {input}; do cut -d' ' -f1 $part/a $part/b; sleep 0.01; done | xargs; printf END) > {output}"

rule Split:
    input: "out/upper/{i}"
    output: directory("out/split/{i}")
    shell:
        "mkdir -p {output}; word=$(sed -n 's/ END$//p' {input}); for half in a b; do "
        "(printf '%s ' $word$(cat suffix); sleep 0.03; printf END) > {output}/$half; done"

rule Upper:
    input: "in/{i}"
    output: temp("out/upper/{i}")
    shell: "(tr a-z A-Z < {input}; sleep 0.02; printf END) > {output}"
"""
