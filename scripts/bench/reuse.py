"""Going back to an earlier config, beside DVC's run cache and Snakemake, and what keeping results costs."""

import itertools
import json
import statistics
from pathlib import Path

import engine
from harness import WORK, compare, fresh_folder, limit, main, timed
from repos import name_of, new_dvc

COMMAND = "sed s/^/{word}/ {input} > {output}"
FLOW = engine.STAGES.replace('"cat {input} > {output}"', f'{COMMAND!r}, word=load_config("config.yml")["word"]')
FLOW = FLOW.replace("import File,", "import load_config, File,")
SNAKEFILE = engine.SNAKEFILE.replace(
    'shell: "cat {input} > {output}"',
    f'params: word=config["word"]\n    shell: "{COMMAND.replace("{word}", "{params.word}")}"',
)
ONE_STAGE = FLOW + "\nclass All(luigi.WrapperTask):\n    def requires(self):\n        return map(A, range(500))\n"


class Configs:
    """A folder that has been run with two configs, and that goes back and forth between them."""

    def __init__(self, name: str, files: int, texts: dict[str, str], command: list[object]) -> None:
        self.folder, self._command = WORK / f"reuse-{name}", command
        self._env = {"N": str(files), "PYTHONPATH": "."}
        self.is_new = name.startswith("ours") or not (self.folder / "prepared").exists()
        if self.is_new:  # a peer takes minutes to prepare, so its folder is used again
            (fresh_folder(self.folder.name) / "in").mkdir()
            for path, text in (texts | {f"in/{index}.txt": f"{index}\n" for index in range(files)}).items():
                (self.folder / path).write_text(text)

    def run(self, word: str) -> float:
        (self.folder / "config.yml").write_text(f"word: {word}\n")
        seconds = timed(self._command, self.folder, env=self._env).seconds
        assert (self.folder / "a/7.txt").read_text() == f"{word}7\n"
        return seconds

    def prepare(self, words: str) -> None:
        for word in words if self.is_new else "":
            self.run(word)
        (self.folder / "prepared").touch()

    def go_back(self, repeat: int) -> float:
        other = {"x": "y", "y": "x"}
        return statistics.median(self.run(other[(self.folder / "a/7.txt").read_text()[0]]) for _ in range(repeat))


def _dvc() -> tuple[Configs, Path]:
    stage = {"deps": ["in/${item}.txt"], "outs": ["a/${item}.txt"]}
    stage["cmd"] = "sed s/^/${word}/ in/${item}.txt > a/${item}.txt"
    stages = {"vars": ["config.yml"], "stages": {"a": {"foreach": list(range(500)), "do": stage}}}
    dvc = WORK / "peers/dvc/bin/dvc"
    configs = Configs("dvc", 500, {"dvc.yaml": json.dumps(stages)}, [dvc, "repro", "--quiet"])
    if configs.is_new:
        (configs.folder / "a").mkdir()
        new_dvc(configs.folder)
    configs.prepare("xy")
    return configs, dvc


def dvc() -> None:
    ours = Configs("ours", 500, {"flow.py": ONE_STAGE}, ["luigi", "--module", "flow", "All", "--workers", 2])
    ours.prepare("xy")
    theirs, program = _dvc()
    compare("back to an earlier config, 500 jobs", ours.go_back(5), name_of(program), theirs.go_back(1), faster=10)


def snakemake() -> None:
    ours = Configs("ours", 1000, {"flow.py": FLOW}, engine.OURS)
    ours.prepare("xy")
    theirs = Configs("snakemake", 1000, {"Snakefile": 'configfile: "config.yml"' + SNAKEFILE}, engine.snakemake())
    theirs.prepare("x")  # it keeps nothing, so one config is enough
    compare("back to an earlier config, 3,001 jobs", ours.go_back(5), "Snakemake", theirs.go_back(1), faster=30)


def keeping() -> None:
    """Each rerun has a new config. The two folders take turns, so that both meet the same noise."""
    folders = [
        Configs(f"ours-{size}", 1000, {"flow.py": FLOW}, [*engine.OURS, "--kept-size", size]) for size in ("0", "2GB")
    ]
    times: list[list[float]] = [[], []]
    for word, (position, folder) in itertools.product("abcdef", enumerate(folders)):
        times[position].append(folder.run(word))
    without, kept = (statistics.median(seconds[1:]) for seconds in times)
    limit(f"rerunning 3,001 jobs takes {without:.3g} s; keeping adds", 100 * (kept / without - 1), "%", 5)


if __name__ == "__main__":
    main(dvc, snakemake, keeping)
