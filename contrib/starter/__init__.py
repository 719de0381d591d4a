"""The project that `greenpipe init blank` makes."""

import importlib.resources
from pathlib import Path


def blank(folder: Path) -> str:
    """Write a project into `folder`, and give the command that runs it."""
    for file in (importlib.resources.files(__name__) / "blank").iterdir():
        (folder / file.name.removesuffix(".template")).write_bytes(file.read_bytes())
    for year in (2012, 2018):
        (folder / "raw" / str(year)).mkdir(parents=True)
        for index in range(3):
            values = ((year + 37 * index + 13 * row) % 100 for row in range(20))
            (folder / "raw" / str(year) / f"{index}.txt").write_text("".join(f"{value}\n" for value in values))
    return "greenpipe run Summary"
