"""A study in a test's project, with either the real tools or scripts that stand in for them."""

import csv
import gzip
import shutil
import tempfile
from pathlib import Path

import yaml
from support.project import BIN

from tasks.metagenomics.toy import SPECIES, World, write_fastq

STAND_INS = Path(__file__).parent / "stand_ins"
COMMON, RARE = SPECIES[:2]
TOY_PATHWAYS = ["--bypass-translated-search", "--pathways-database", "db/reactions.tsv,db/pathways.tsv"]


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


class Lab:
    def __init__(self, project, tools=None, path=f"{BIN}:/usr/bin:/bin"):
        """`tools` is the folder of the real ones."""
        self.project, self.world = project, World()
        self.tools = Path(tools or shutil.copytree(STAND_INS, project.path.parent / "bin"))
        self.tmp = Path(tempfile.mkdtemp(prefix="tmp ", dir=project.path.parent))
        self.tmp.chmod(0o777)
        project.env.update(PATH=f"{self.tools}:{path}", TMPDIR=str(self.tmp))
        self.world.write_databases(project / "db")
        self.config = {
            "samples": "reads",
            "kneaddata": {"reference_db": "db/host.fasta", "options": ["--bypass-trf"]},
            "humann": {"nucleotide_database": "db/pangenomes", "options": ["--bypass-prescreen", *TOY_PATHWAYS]},
        }
        if not tools:
            self.config["kneaddata"]["options"].append("--bypass-trim")
            self.config["humann"]["options"].append("--minpath off")

    def write_pairs(self, name, pairs, ending=".fastq.gz"):
        for mate in (1, 2):
            write_fastq(self.project / f"reads/{name}_R{mate}{ending}", (pair[mate - 1] for pair in pairs))

    def add(self, name, **counts):
        pairs = self.world.pairs(counts or {COMMON: 6, "unknown": 1, "host": 3})
        self.write_pairs(name, pairs)
        return pairs

    def command(self, *flags):
        self.project.write("study.yml", yaml.safe_dump(self.config))
        return ["Metagenomics", "--config", "study.yml", *flags]

    def run(self, *flags, ok=True):
        """Gives the tasks that ran, as "KneadData A" or "AbundanceTables"."""
        keys = self.project.ran(*self.command(*flags), ok=ok)
        self.text = self.project.last.text
        assert "Traceback" not in self.text, self.text
        named = {(key.partition("(")[0], key.partition("sample=")[2].split(",")[0].strip("')")) for key in keys}
        return {f"{family} {sample}".strip() for family, sample in named if family != "Metagenomics"}

    def result(self, name):
        return self.project / "results/metagenomics" / name

    def table(self, name):
        header, *rows = rows_of(self.result(name))
        return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}

    def clean_names(self, sample):
        files = sorted(self.result(f"samples/{sample}/reads").iterdir())
        return {file.name.partition(".")[0]: gzip.decompress(file.read_bytes()).decode().split()[::4] for file in files}

    def files_holding(self, text):
        """Of all that a run may have written."""
        found = []
        for path in (*self.project.path.rglob("*"), *self.tmp.rglob("*")):
            if path.is_file() and not any(path.is_relative_to(self.project / name) for name in ("reads", "db")):
                data = path.read_bytes()
                if text.encode() in (gzip.decompress(data) if path.suffix == ".gz" else data):
                    found.append(path)
        return found


def a_host_read(pairs):
    return next(forward.split()[1] for forward, _ in pairs if forward.startswith("@host"))
