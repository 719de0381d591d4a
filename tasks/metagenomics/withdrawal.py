"""Withdrawing a sample: removing all that the study's tasks have made from it."""

import contextlib
import glob
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import luigi

from contrib import UserError, did_you_mean, file_name, folder
from contrib.erasure import Traces
from contrib.storage import access, is_remote
from tasks.metagenomics import samples
from tasks.metagenomics.humann_tables import KINDS
from tasks.metagenomics.stages import HUMAnN, KneadData, MetaPhlAn
from tasks.metagenomics.study import Study
from tasks.metagenomics.tables import RESULTS
from tasks.metagenomics.uploads import UploadReads, UploadSample
from tasks.metagenomics.withdrawn import listed_reads, note_withdrawal, withdrawn_samples

_OF_ONE_SAMPLE = ("KneadData", "MetaPhlAn", "HUMAnN", "UploadReads", "UploadSample")
_OF_ALL_SAMPLES = ("AbundanceTables", "RegroupedTables", "StudyTables", "UploadTables")
_SAMPLE_FILES = ["reads", "read_counts.json", "profile.tsv", *(f"{kind.name}.tsv" for kind in KINDS)]
_REPORT = "report.html"
_WHY_KEPT_GO = "every earlier result that this project keeps, of any task, since any may be made from the sample"


@dataclass
class Withdrawal:
    study: Study
    sample: str
    traces: Traces
    files: list[str] = field(default_factory=list)
    """All that is to be removed."""
    tops: list[str] = field(default_factory=list)
    """The folder of results, and its copies."""
    reads: list[str] = field(default_factory=list)
    """The raw files."""
    left: dict[str, str] = field(default_factory=dict)
    """What may also hold the sample's data, and why it stays."""
    failures: list[str] = field(default_factory=list)
    kept_results: str | None = None

    @property
    def words(self) -> list[str]:
        """How logs name the sample."""
        name = self.sample
        in_keys = [f"sample={text}{end}" for text in (name, repr(name)) for end in ",)"]
        # --read-name1 takes the bare name of a file.
        bare = [file for file in map(os.path.basename, self.reads) if name in file]
        typed = [before + file for file in bare for before in ("=", "'", '"')]
        return [*in_keys, f"ample {name}:", f"Sample {name} is ", f"samples/{name}/", *self.reads, *typed]

    def described(self, location: str) -> str:
        if location == self.kept_results:
            return f"{location}: {_WHY_KEPT_GO}"
        return location

    def carry_out(self) -> list[str]:
        """Return what was removed. What could not be is in `failures`, and stays on record for another try."""
        removed = []
        with self.traces.locked(self.files):
            note_withdrawal(self.study, self.sample)
            for location in self.files:
                try:
                    access.remove(location)
                    removed.append(location)
                except (UserError, OSError) as error:
                    self.failures.append(f"{location}: {error}")
            self.traces.clear_state(removed)
            if self.failures:
                self.left[folder("state", "journal")] = "it names the sample's files, so that another try finds them"
            else:
                self.traces.forget(removed, self.words)
        for top in self.tops:
            _remove_empty_folders(f"{top}/samples/{self.sample}")
        return removed


def _remove_empty_folders(top: str) -> None:
    for path, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(path)


def plan_withdrawal(config: str, typed: str, leave: Collection[str] = ()) -> Withdrawal:
    """Find what is to be removed, apart from the uploads at the places in `leave`. This changes nothing."""
    study, sample = Study(config), samples.composed(typed)
    study.validate()
    samples.check_name(sample, f"sample {sample}")

    def is_chosen(family: str, parameters: Mapping[str, str]) -> bool:
        if parameters.get("config") != study.file:
            return False
        if family in _OF_ALL_SAMPLES:
            return parameters.get("inside", "") in ("", f"samples/{sample}/tables")
        return family in _OF_ONE_SAMPLE and parameters.get("sample") == sample

    withdrawal = Withdrawal(study, sample, Traces.of(is_chosen, _tasks_of(study, sample)))
    listed = listed_reads(study)
    own: list[str] = []
    joined: list[str] = []
    tops = _tops(study, sample, withdrawal.traces.outputs())
    given_up = _uploads_named(leave, tops[1:])
    for top in tops:
        if top in given_up:
            withdrawal.left[top] = "you gave --leave, so any copies there are yours to remove"
            continue
        try:
            present = _present(f"{top}/samples/{sample}", _own_names())
            own += present
            # A bucket may keep old versions of a table, which hold the sample though the current one does not.
            if (is_remote(top) and present) or _may_hold(top, sample):
                joined += _present(top, RESULTS)
            withdrawal.tops.append(top)
        except UserError as error:  # a server that cannot be reached must not keep the other copies
            withdrawal.failures.append(f"{top}: {error}")
    if not own and sample not in {*listed, *withdrawn_samples(study)}:
        raise UserError(f"{study.file}: there is no sample {sample!r}.{did_you_mean(sample, listed)}")
    withdrawal.reads = listed.get(sample, [])
    withdrawal.files = [*own, *joined]
    try:  # earlier joined tables may lie in the lab's store, even if the current ones do not hold the sample
        withdrawal.files += withdrawal.traces.copies(withdrawal.files)
    except UserError as error:
        withdrawal.failures.append(f"the lab's shared results: {error}")
    if not _may_hold(tops[0], sample):
        withdrawal.traces.keys = {key for key in withdrawal.traces.keys if not _is_of_whole_study(key)}
    withdrawal.files += withdrawal.traces.logs(withdrawal.words)
    if (own or joined) and os.path.isfile(_REPORT) and study.path().rstrip("/").encode() in Path(_REPORT).read_bytes():
        withdrawal.files.append(_REPORT)
    withdrawal.left.update(_left(withdrawal))
    withdrawal.kept_results = withdrawal.traces.kept_results()
    if withdrawal.kept_results:
        withdrawal.files.append(withdrawal.kept_results)
    return withdrawal


def _uploads_named(typed: Collection[str], uploads: list[str]) -> list[str]:
    places = list(map(_tidy, typed))
    for place in places:
        if place not in uploads:
            raise UserError(f"--leave {place}: no upload of the study is known there.{did_you_mean(place, uploads)}")
    return places


def _tidy(place: str) -> str:
    if is_remote(place):
        return place.rstrip("/")
    return file_name(place)


def _is_of_whole_study(key: str) -> bool:
    return key.startswith(_OF_ALL_SAMPLES) and "/tables" not in key


def _tasks_of(study: Study, sample: str) -> list[luigi.Task]:
    tasks: list[luigi.Task] = [KneadData(study.file, sample, (), paired) for paired in (True, False)]
    tasks += [stage(study.file, sample, ()) for stage in (MetaPhlAn, HUMAnN)]
    if study.upload:
        tasks += [upload(study.file, study.upload, sample, ()) for upload in (UploadReads, UploadSample)]
    return tasks


def _own_names() -> list[str]:
    return [*_SAMPLE_FILES, *(f"tables/{name}" for name in RESULTS)]


def _tops(study: Study, sample: str, recorded: list[str]) -> list[str]:
    """Return the folder of results, and every place to which they are known to have been copied."""
    tops = [study.path(), *filter(None, [study.upload])]
    for location in recorded:
        if f"/samples/{sample}/" in location:
            tops.append(location.rpartition(f"/samples/{sample}/")[0])
        elif location.endswith("/samples.tsv"):
            tops.append(location.removesuffix("/samples.tsv"))
    return list(dict.fromkeys(map(_tidy, tops)))


def _present(top: str, names: list[str]) -> list[str]:
    return [f"{top}/{name}" for name in names if access.stat(f"{top}/{name}")]


def _may_hold(top: str, sample: str) -> bool:
    """Say whether the joined tables in a folder may hold the sample. Each plot or Parquet file has a TSV beside it."""
    tables = _present(top, [name for name in RESULTS if name.endswith(".tsv")])
    return f"{top}/samples.tsv" not in tables or any(_names_sample(path, sample) for path in tables)


def _names_sample(table: str, sample: str) -> bool:
    with access.open_binary(table) as file:
        corner, *columns = file.readline().decode(errors="replace").rstrip("\n").split("\t")
        if corner.lower() == "sample":
            return any(line.startswith(f"{sample}\t".encode()) for line in file)
    return any(sample in (column, column.rpartition("_")[0]) for column in columns)


def _may_exist(location: str) -> bool:
    try:
        return bool(access.stat(location))
    except UserError:  # its server does not answer, which must not stop the withdrawal
        return True


def _left(withdrawal: Withdrawal) -> Iterator[tuple[str, str]]:
    study, sample, files, reads = withdrawal.study, withdrawal.sample, withdrawal.files, withdrawal.reads
    for path in reads:
        yield path, "these are its raw reads, which are yours to remove"
    if study.given_profile("") != study.given_profile(sample):
        yield str(study.given_profile(sample)), "you gave this profile"
    for source in study.sources:
        if reads and samples.is_sheet(source):
            yield source, "this sheet lists it"
    inside = tuple(f"{location}/" for location in files)
    for top in withdrawal.tops:
        if not access.stat(f"{top}/samples/{sample}"):
            continue
        for entry in access.list_files(f"{top}/samples/{sample}"):
            if entry.location.removesuffix(".STALE") not in files and not entry.location.startswith(inside):
                yield entry.location, "no task of the study made it"
    for location, task in withdrawal.traces.made_by_others([*files, *reads]).items():
        if location not in files and _may_exist(location):
            yield location, f"the task {task} made it from the sample's data"
    for other in glob.glob(f"{glob.escape(folder('results'))}/*/samples/{glob.escape(sample)}"):
        if file_name(os.path.dirname(os.path.dirname(other))) not in withdrawal.tops:
            yield other, "it has this name in another study, or under an earlier `name` of this one"
