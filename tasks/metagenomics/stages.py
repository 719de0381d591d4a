"""The tasks that run a tool."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import luigi

from contrib import File, Task, UserError, directory
from contrib.storage import access
from tasks.metagenomics import accounting, databases, preflight, profiles, programs
from tasks.metagenomics.humann_tables import KINDS, keep_table
from tasks.metagenomics.inputs import InstalledProgram, SampleReads
from tasks.metagenomics.options import Options
from tasks.metagenomics.study import Study

_GB = 1 << 30


class _ToolTask(Task):
    """Resources follow the size of the database, which is most of what these tools hold in memory."""

    tool: ClassVar[str]
    config = luigi.Parameter()

    @property
    def study(self) -> Study:
        return Study(self.config)

    @property
    def options(self) -> Options:
        return self.study.options(self.tool)

    @property
    def container(self) -> str | None:  # type: ignore[override]
        return self.study.image(self.tool)

    def database_bytes(self) -> int:
        raise NotImplementedError

    @property
    def cpus(self) -> int:  # type: ignore[override]
        # With a small database the time goes to single-threaded Python, so a core does more on another sample.
        return 8 if self.database_bytes() > _GB // 2 else 1

    @property
    def memory(self) -> str:  # type: ignore[override]
        return f"{2 + min(30, round(2 * self.database_bytes() / _GB))}GB"

    def check(self) -> None:
        preflight.check_study(self.config)

    def installed(self) -> list[luigi.Task]:
        """The programs and files that the command uses. An image counts as a whole."""
        needed = [] if self.container else programs.programs_for(self.tool, self.options, in_image=False)
        versions = [InstalledProgram(program.command) for program in needed if program.counts]
        return [*versions, *map(File, self.options.files)]


class _SampleTask(_ToolTask):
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
        return [index for path in self.study.host_references for index in databases.indexes(path) or [path]]

    @property
    def index_files(self) -> list[str]:
        return [file for index in self.indexes for file in databases.index_files(index) or [index]]

    @property
    def trimmomatic(self) -> str | None:
        return None if self.container or self.options.has("--bypass-trim") else programs.trimmomatic(self.options)

    def database_bytes(self) -> int:
        return databases.size_of(*self.index_files)

    def requires(self) -> list[luigi.Task]:
        reads = [SampleReads(self.sample, path) for lane in self.lanes for path in lane]
        return [*reads, *map(File, [*self.index_files, *filter(None, [self.trimmomatic])]), *self.installed()]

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
        with self.tool_log(work) as log:
            self.shell(
                "TMPDIR={work} kneaddata {options} {reads} {indexes} {jar} --output {work}/out --output-prefix sample"
                " --reorder --serial --threads {cpus} --log {tool_log}",
                work=work,
                options=options.words,
                reads=list(raw.items()),
                indexes=[("--reference-db", os.path.abspath(index)) for index in self.indexes],
                jar=["--trimmomatic", os.path.dirname(self.trimmomatic)] if self.trimmomatic else [],
                tool_log=log,
            )
        report, made = log.read_text(errors="replace"), self.output()
        final = accounting.final_files(report, paired=self.paired)
        kept = {name: fastq.pack(files, f"{made['reads'].path}/{name}.fastq.gz") for name, files in final.items()}
        keeps_pairs = options.value("--decontaminate-pairs") != "unpaired"
        counts = accounting.account(report, fetched.reads, len(self.lanes), kept, keeps_pairs=keeps_pairs)
        accounting.write_counts(counts, made["counts"].path)


class _Profiler(_SampleTask):
    def merged_reads(self, work: Path) -> Path | None:
        """None when no read is clean, which MetaPhlAn and HUMAnN would take for an error."""
        from tasks.metagenomics import fastq

        merged = work / "sample.fastq"
        return merged if fastq.merge(self.input()["clean"]["reads"].path, str(merged)) else None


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
        self.shell(
            "TMPDIR={work} metaphlan {reads} {options} --input_type fastq --bowtie2db {database} --index {index}"
            " --offline --nproc {cpus} --bowtie2out {work}/hits.txt -o {work}/profile.tsv",
            work=work,
            reads=reads,
            options=self.options.words,
            database=os.path.abspath(self.database),
            index=databases.metaphlan_index(self.database, self.study.metaphlan_index),
        )
        profiles.keep_profile(f"{work}/profile.tsv", self.output().path)


def profiling_of(config: str, sample: str, lanes: Any) -> luigi.Task | None:
    study = Study(config)
    if study.skips_prescreen:
        return None
    given = study.given_profile(sample)
    return File(given) if given else MetaPhlAn(config=config, sample=sample, lanes=lanes)


class PangenomeIndex(_ToolTask):
    """With no prescreen every sample is aligned to all pangenomes, and HUMAnN would index them anew for each."""

    tool = "humann"
    cpus = "all"  # type: ignore[assignment]

    @property
    def database(self) -> str:
        return self.study.database("humann", "nucleotide_database")

    @property
    def memory(self) -> str:  # type: ignore[override]
        return f"{2 + 12 * databases.size_of(self.database) // _GB}GB"

    def requires(self) -> list[luigi.Task]:
        return [File(self.database), *([] if self.container else [InstalledProgram("bowtie2")])]

    def output(self) -> luigi.LocalTarget:
        return directory(self.study.path("pangenomes", kind="scratch"))

    def run(self) -> None:
        listing = Path(self.scratch(), "files")
        listing.write_text("\0".join(databases.pangenome_files(os.path.abspath(self.database))))
        self.shell(
            "xargs -0 gzip -cdf < {listing} > {listing}.ffn"
            " && bowtie2-build --quiet --threads {cpus} -f {listing}.ffn {output}/pangenomes",
            listing=listing,
        )


class HUMAnN(_Profiler):
    """Find a sample's gene families and pathways, and each species' part in them."""

    tool = "humann"

    def database_bytes(self) -> int:
        folders = self.study.humann_databases
        return databases.size_of(folders.get("protein_database") or folders.get("nucleotide_database", ""))

    def check(self) -> None:
        super().check()
        preflight.check_profile(self.study, self.sample)

    def requires(self) -> dict[str, Any]:
        study = self.study
        needed: dict[str, Any] = {key: File(path) for key, path in study.humann_databases.items()}
        if profile := profiling_of(self.config, self.sample, self.lanes):
            needed["taxonomic_profile"] = profile
        elif not study.skips_pangenomes:
            needed["nucleotide_database"] = PangenomeIndex(self.config)
        return {"clean": cleaning_of(self.config, self.sample, self.lanes), "tools": self.installed(), "flags": needed}

    def output(self) -> dict[str, luigi.LocalTarget]:
        return {kind.name: luigi.LocalTarget(self.path(f"{kind.name}.tsv")) for kind in KINDS}

    def process(self, work: Path) -> None:
        if reads := self.merged_reads(work):
            given = {key: os.path.abspath(access.local_path(item)) for key, item in self.input()["flags"].items()}
            with self.tool_log(work) as log:
                # The order in which HUMAnN adds numbers follows Python's hashes.
                self.shell(
                    "TMPDIR={work} PYTHONHASHSEED=0 humann {options} {flags} {indexed} --input {reads}"
                    " --input-format fastq --output {work}/out --threads {cpus} --o-log {tool_log}",
                    work=work,
                    reads=reads,
                    options=self.options.words,
                    flags=[(f"--{key.replace('_', '-')}", path) for key, path in given.items()],
                    indexed=["--bypass-nucleotide-index"] * self.study.skips_prescreen,
                    tool_log=log,
                )
            if self.study.given_profile(self.sample) and "ChocoPhlAn database is empty" in log.read_text():
                raise UserError("HUMAnN has a pangenome for none of the species in its profile.")
        for kind in KINDS:
            keep_table(kind, self.sample, work / "out" if reads else None, self.output()[kind.name].path)
