"""The projects that `greenpipe init hep` and `greenpipe init branching-ratio` make."""

import shutil
from pathlib import Path

from tasks.hep.analysis import toy_file

_COMMAND = "luigi --module tasks FitResults"


def _name_the_analysis(folder: Path, *families: str) -> None:
    (folder / "luigi.cfg").write_text("\n".join(f"[{family}]\nconfig = analysis.yml\n" for family in families))


def start(folder: Path) -> str:
    """Write the toy's project into `folder`, and give the command that runs it."""
    shutil.copyfile(toy_file(), folder / "analysis.yml")
    _name_the_analysis(folder, "FitResults", "NetworkScan", "Candidates")
    return _COMMAND


def branching_ratio(folder: Path) -> str:
    """Write a worked measurement of a branching ratio into `folder`, and give the command that runs it."""
    for path in Path(__file__).with_name("template").iterdir():
        shutil.copyfile(path, folder / path.name.removesuffix(".template"))
    _name_the_analysis(folder, "FitResults", "Candidates")
    return _COMMAND
