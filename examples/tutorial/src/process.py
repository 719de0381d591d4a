"""A stand-in for each stage's own program: it joins its inputs, and adds a line to say what was done."""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--input", type=Path, nargs="+", required=True)
parser.add_argument("--output", type=Path, required=True)
parser.add_argument("--note", required=True)
arguments = parser.parse_args()

lines = [line for file in arguments.input for line in file.read_text().splitlines()]
arguments.output.write_text("\n".join([*dict.fromkeys(lines), arguments.note, ""]))
