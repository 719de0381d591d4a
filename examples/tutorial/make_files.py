"""Lay out the raw files that the three pipelines read. Each holds only its own name."""

from pathlib import Path

from contrib import expand, load_config

config = load_config("config.yml")
pattern = "scratch/{sample}/{year}/events_{index}.txt"
for name in expand(pattern, sample=["data", "mc"], year=config["years"], index=range(config["files"])):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"{name}\n")
