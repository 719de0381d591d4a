"""The steps of one sample."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import luigi

from contrib import File, UserError, directory
from contrib.storage import access
from tasks.metagenomics import accounting, databases, preflight, profiles, programs
from tasks.metagenomics.humann_tables import KINDS, keep_table
from tasks.metagenomics.indexing import HostIndex, PangenomeIndex
from tasks.metagenomics.inputs import SampleReads
from tasks.metagenomics.study import Study
from tasks.metagenomics.tool_task import GB, ToolTask


class _SampleTask(ToolTask):
    sample = luigi.Parameter()
    lanes = luigi.ListParameter(significant=False, description="Its files, which count as inputs of KneadData")

    def path(self, name: str) -> str:
        return self.study.path("samples", self.sample, name)

    def run(self) -> None:
        try:
            self.process(Path(self.scratch()))
        except UserError as error:
            raise UserError(f"sample {self.sample}: {error}") from None

    def process(self, work: Path) -> None:
        """`work` is private, and is removed however the attempt ends. Host reads are written nowhere else."""
        raise NotImplementedError

    @contextlib.contextmanager
    def tool_log(self, work: Path) -> Iterator[Path]:
        log = work / f"{self.tool}.log"
        log.touch()
        try:
            yield log
        finally:
            shutil.copyfile(log, self.log_path(self.tool))


def cleaning_of(config: str, sample: str, lanes: Any) -> "KneadData":
    return KneadData(config=config, sample=sample, lanes=lanes, paired=len(lanes[0]) == 2)


class KneadData(_SampleTask):
    """Fetch a sample's reads, trim them, and remove the host's."""

    tool = "kneaddata"
    paired = luigi.BoolParameter()

    @property
    def indexes(self) -> list[str]:
        """The host's indexes that exist already. Those to be built from FASTA files are in `genomes`."""
        paths = [path for path in self.study.host_references if not databases.is_fasta(path)]
        found: dict[str, str] = {}
        for path in paths:
            for index in databases.indexes(path) or [path]:
                found.setdefault(os.path.realpath(index), index)
        return list(found.values())

    @property
    def index_files(self) -> list[str]:
        return [file for index in self.indexes for file in databases.index_files(index) or [index]]

    @property
    def genomes(self) -> list[HostIndex]:
        return [HostIndex(self.config, path) for path in self.study.host_references if databases.is_fasta(path)]

    @property
    def trimmomatic(self) -> str | None:
        return None if self.container or self.options.has("--bypass-trim") else programs.trimmomatic(self.options)

    def database_bytes(self) -> int:
        return databases.size_of(*self.index_files, *(genome.source for genome in self.genomes))

    def working_bytes(self) -> int:
        """KneadData keeps the name of every pair in memory, which takes about three times the gzipped pair's size."""
        with contextlib.suppress(UserError):
            files = [access.stat(path) for lane in self.lanes for path in lane] if self.paired else []
            return sum(file.size * (4 if file.location.endswith(".gz") else 1) for file in files if file)
        return 0

    def requires(self) -> dict[str, Sequence[luigi.Task]]:
        return {
            "reads": [SampleReads(self.sample, path) for lane in self.lanes for path in lane],
            "indexes": [File(path) for path in self.index_files],
            "trimmomatic": [File(self.trimmomatic)] if self.trimmomatic else [],
            "genomes": self.genomes,
            "tools": self.installed(),
        }

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {"reads": directory(self.path("reads")), "counts": luigi.LocalTarget(self.path("read_counts.json"))}

    def process(self, work: Path) -> None:
        from tasks.metagenomics import fastq

        options = self.options
        raw = {flag: f"{work}/raw{flag}.fastq" for flag in (["-i1", "-i2"] if self.paired else ["-un"])}
        fetched = fastq.fetch(self.lanes, list(raw.values()))
        if fetched.looks_like_phred64 and not options.has("--quality-scores", "-q"):
            raise UserError("its qualities look like Phred+64. Add --quality-scores phred64 (or phred33) to options.")
        if fetched.longest < accounting.SHORTEST_KEPT and not options.has("--trimmomatic-options", "--bypass-trim"):
            raise UserError(
                f"its longest read has {fetched.longest} bases, and KneadData drops all below 60. Add to its options: "
                f'--trimmomatic-options, "SLIDINGWINDOW:4:20 MINLEN:{fetched.longest * 7 // 10}"'
            )
        report, made = self._clean(raw, work), self.output()
        final = accounting.final_files(report, has_host=self.study.has_host)
        if self.paired and not self.study.has_host:
            by_mate = [f"{work}/{name}.fastq" for name in accounting.PAIRED_FILES]
            fastq.sort_mates(final, fetched.reads // 2, by_mate)
            final = by_mate
        named = accounting.by_kept_name(final, paired=self.paired)
        kept = {name: fastq.pack(files, f"{made['reads'].path}/{name}.fastq.gz") for name, files in named.items()}
        keeps_pairs = options.value("--decontaminate-pairs") != "unpaired"
        counts = accounting.account(report, fetched.reads, len(self.lanes), kept, keeps_pairs=keeps_pairs)
        accounting.write_counts(counts, made["counts"].path)

    def _link_programs(self, folder: Path) -> None:
        """KneadData lists each folder of PATH until it finds a program, so it finds them all in this one.

        Otherwise those listings would count, and installing any program would rerun every sample.
        """
        folder.mkdir()
        paths = [found.path for found in self.input()["trimmomatic"]]
        if not self.container:
            paths += filter(None, map(shutil.which, ("java", "bowtie2", "trf")))
        for path in paths:
            (folder / os.path.basename(path)).symlink_to(os.path.abspath(path))

    def _clean(self, raw: dict[str, str], work: Path) -> str:
        """Run KneadData, and give its log."""
        indexes = [*self.indexes, *(genome.prefix for genome in self.genomes)]
        self._link_programs(work / "bin")
        with self.tool_log(work) as log:
            try:
                # Core dumps, Java's crash reports and files that options ask for hold raw reads too.
                self.shell(
                    'cd {work} && TMPDIR={work} PATH={work}/bin:"$PATH" kneaddata {options} {reads} {indexes} {jar}'
                    " --output {work}/out --output-prefix sample --reorder --serial --threads {cpus} --log {tool_log}",
                    work=work,
                    options=self.options.words,
                    reads=list(raw.items()),
                    indexes=[("--reference-db", os.path.abspath(index)) for index in indexes],
                    jar=["--trimmomatic", f"{work}/bin"] if self.input()["trimmomatic"] else [],
                    tool_log=log,
                )
            except subprocess.CalledProcessError:
                if not accounting.nothing_survived_trimming(log.read_text(errors="replace")):
                    raise
        return log.read_text(errors="replace")


class _Profiler(_SampleTask):
    def merged_reads(self, work: Path) -> Path | None:
        """One file, as these tools make no use of pairs. None if no read is clean, which they take for an error."""
        from tasks.metagenomics import fastq

        merged = work / "sample.fastq"
        return merged if fastq.unpack(databases.files_of(self.input()["clean"]["reads"].path), str(merged)) else None


class MetaPhlAn(_Profiler):
    """Find a sample's species and their abundances."""

    tool = "metaphlan"

    @property
    def database(self) -> str:
        return self.study.database("metaphlan", "database")

    def database_bytes(self) -> int:
        return databases.size_of(self.database)

    def requires(self) -> dict[str, Any]:
        clean = cleaning_of(self.config, self.sample, self.lanes)
        return {"clean": clean, "tools": [File(self.database), *self.installed()]}

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.path("profile.tsv"))

    def process(self, work: Path) -> None:
        if not (reads := self.merged_reads(work)):
            Path(self.output().path).write_text(profiles.EMPTY)
            return
        folder_flag, hits_flag = programs.metaphlan_flags(self.container)
        self.shell(
            "TMPDIR={work} metaphlan {reads} {options} --input_type fastq {folder_flag} {database} --index {index}"
            " --offline --nproc {cpus} {hits_flag} {work}/hits.txt -o {work}/profile.tsv",
            folder_flag=folder_flag,
            hits_flag=hits_flag,
            work=work,
            reads=reads,
            options=self.options.words,
            database=os.path.abspath(self.database),
            index=databases.metaphlan_index(self.database, self.study.metaphlan_index),
        )
        profiles.rewrite(f"{work}/profile.tsv", self.output().path)


def profiling_of(config: str, sample: str, lanes: Any) -> luigi.Task:
    given = Study(config).given_profile(sample)
    return File(given) if given else MetaPhlAn(config=config, sample=sample, lanes=lanes)


class HUMAnN(_Profiler):
    """Find a sample's gene families and pathways, and each species' part in them."""

    tool = "humann"

    def database_bytes(self) -> int:
        folders = self.study.humann_databases
        return databases.size_of(folders.get("protein_database") or folders.get("nucleotide_database", ""))

    def working_bytes(self) -> int:
        return 4 * GB  # its own tables of reactions and names, however small the sample

    def check(self) -> None:
        super().check()
        preflight.check_profile(self.study, self.sample)

    def requires(self) -> dict[str, Any]:
        study = self.study
        needed: dict[str, Any] = {key: File(path) for key, path in study.humann_databases.items()}
        if not study.skips_prescreen:
            needed["taxonomic_profile"] = profiling_of(self.config, self.sample, self.lanes)
        elif not study.skips_pangenomes:
            needed["nucleotide_database"] = PangenomeIndex(self.config, study.database("humann", "nucleotide_database"))
        return {"clean": cleaning_of(self.config, self.sample, self.lanes), "tools": self.installed(), "flags": needed}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {kind.name: luigi.LocalTarget(self.path(f"{kind.name}.tsv")) for kind in KINDS}

    def process(self, work: Path) -> None:
        if reads := self.merged_reads(work):
            given = {key: os.path.abspath(access.local_path(item)) for key, item in self.input()["flags"].items()}
            if profile := given.get("taxonomic_profile"):
                given["taxonomic_profile"] = f"{work}/profile.tsv"
                profiles.rewrite(profile, given["taxonomic_profile"])
            with self.tool_log(work) as log:
                # The order in which HUMAnN adds numbers follows Python's hashes.
                self.shell(
                    "TMPDIR={work} PYTHONHASHSEED=0 humann {options} {flags} {indexed} --input {reads}"
                    " --input-format fastq --output {work}/out --threads {cpus} --o-log {tool_log}",
                    work=work,
                    reads=reads,
                    options=self.options.words,
                    flags=[(f"--{key.replace('_', '-')}", path) for key, path in given.items()],
                    indexed=["--bypass-nucleotide-index"] if self.study.skips_prescreen else [],
                    tool_log=log,
                )
            if self.study.given_profile(self.sample) and b"ChocoPhlAn database is empty" in log.read_bytes():
                raise UserError("HUMAnN has a pangenome for none of the species in its profile.")
        for kind in KINDS:
            keep_table(kind, self.sample, work / "out" if reads else None, self.output()[kind.name].path)
