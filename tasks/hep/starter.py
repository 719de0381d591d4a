"""The project that `greenpipe init hep` makes."""

import shutil
from pathlib import Path

from tasks.hep.analysis import toy_file


def start(folder: Path) -> str:
    """Write a project into `folder`, and give the command that runs it."""
    shutil.copyfile(toy_file(), folder / "analysis.yml")
    (folder / "luigi.cfg").write_text("[FitResults]\nconfig = analysis.yml\n\n[NetworkScan]\nconfig = analysis.yml\n")
    return "luigi --module tasks FitResults"
