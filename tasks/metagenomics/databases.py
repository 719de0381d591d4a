"""Finding the tools' databases, and saying how to download one that is missing."""

import os
import re
import shlex

from contrib import UserError
from tasks.metagenomics.profiles import KNOWN_TO_HUMANN

_INDEX_FILE = re.compile(r"(.+?)\.(?:rev\.[12]|[1-4])\.bt2l?")
_FASTA = re.compile(r"\.(?:fa|fna|fasta)(?:\.gz)?$", re.IGNORECASE)
_METAPHLAN_INDEX = "mpa_vJun23_CHOCOPhlAnSGB_202403"
_INDEX_OF_4_2 = "mpa_vJan25_CHOCOPhlAnSGB_202503"
_HUMANN = {
    "nucleotide_database": ("pangenomes", r"g__.*", "v201901_v31", "chocophlan full"),
    "protein_database": ("DIAMOND database", r".*\.dmnd", "201901b", "uniref uniref90_diamond"),
}


def _names(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def indexes(path: str) -> list[str]:
    """The Bowtie 2 indexes in a folder, or the one that a prefix or a file names. KneadData would use just one."""
    if os.path.isdir(path):
        files = [os.path.join(path, name) for name in _names(path) if not name.startswith(".")]
        return sorted({match[1] for file in files if (match := _INDEX_FILE.fullmatch(file))})
    prefix = match[1] if (match := _INDEX_FILE.fullmatch(path)) else path
    return [prefix] if index_files(prefix) else []


def index_files(prefix: str) -> list[str]:
    """It lists no folder, because a task that has listed one reruns when anything is added there."""
    files = [
        f"{prefix}.{part}.{ending}" for part in ("1", "2", "3", "4", "rev.1", "rev.2") for ending in ("bt2", "bt2l")
    ]
    return [file for file in files if os.path.lexists(file)]


def _check_index(path: str, download: str) -> None:
    if not (found := indexes(path)):
        raise UserError(f"{path} holds no Bowtie 2 index. Download it with: {download}")
    for prefix in found:
        if sum(os.path.getsize(file) > 0 for file in index_files(prefix)) < 6:
            raise UserError(f"{prefix} lacks some of a Bowtie 2 index's six files. Download it again with: {download}")


def is_fasta(path: str) -> bool:
    """Whether a host reference has yet to be indexed. An index is often named after its FASTA file.

    One that is older than the file may lack a genome that has been added since.
    """
    if not _FASTA.search(path):
        return False
    if not os.path.isfile(path):
        return not indexes(path)
    return os.path.getmtime(path) > max(map(os.path.getmtime, index_files(path)), default=-1)


def fasta_stem(path: str) -> str:
    return _FASTA.sub("", os.path.basename(path))


def _check_dna(path: str) -> None:
    """Bowtie 2 indexes proteins without complaint, and then no read is host."""
    from tasks.metagenomics import fastq

    with fastq.opened(path) as file:
        start = file.read(1 << 16).lstrip()
    letters = b"".join(line for line in start.upper().splitlines() if not line.startswith(b">"))
    if not start.startswith(b">") or len(letters.translate(None, b"ACGTN")) >= len(letters) / 4:
        raise UserError(f"{path}, the host's genome, is not a FASTA file of DNA.")


def check_host(path: str) -> None:
    if is_fasta(path):
        if not os.path.isfile(path) or not os.path.getsize(path):
            raise UserError(f"{path}, the host's genome, is missing or empty.")
        _check_dna(path)
        return
    _check_index(path, _in_new_folder(path, ["kneaddata_database", "--download", "human_genome", "bowtie2", path]))


def _in_new_folder(folder: str, command: list[str]) -> str:
    """The download commands make only the last part of a path."""
    if os.path.isdir(os.path.dirname(folder) or "."):
        return shlex.join(command)
    return f"{shlex.join(['mkdir', '-p', folder])} && {shlex.join(command)}"


def _suits_humann(index: str) -> bool:
    return any(mark in index for mark in KNOWN_TO_HUMANN)


def metaphlan_index(folder: str, named: str | None) -> str | None:
    """Return the index to use, or None if there is none. Left to itself, MetaPhlAn would download the newest."""
    if named:
        return named
    present = [name.removesuffix(".pkl") for name in _names(folder) if name.endswith(".pkl")]
    candidates = [name for name in present if _suits_humann(name)] or present
    if len(candidates) > 1:
        raise UserError(f"{folder} holds {' and '.join(candidates)}. Choose one with `index:` under metaphlan.")
    return next(iter(candidates), None)


def check_metaphlan(folder: str, named: str | None, folder_flag: str, *, for_humann: bool) -> None:
    newest = _INDEX_OF_4_2 if folder_flag == "--db_dir" and not for_humann else _METAPHLAN_INDEX
    index = metaphlan_index(folder, named) or newest
    if for_humann and not _suits_humann(index):
        download = shlex.join(["metaphlan", "--install", "--index", _METAPHLAN_INDEX, folder_flag, folder])
        raise UserError(f"HUMAnN 3.9 does not take profiles made with {index}. Use the one from: {download}")
    download = shlex.join(["metaphlan", "--install", "--index", index, folder_flag, folder])
    if not os.path.isfile(os.path.join(folder, f"{index}.pkl")):
        raise UserError(f"{folder} does not hold the MetaPhlAn database {index}. Download it with: {download}")
    _check_index(os.path.join(folder, index), download)


def _humann_download(choice: str, folder: str) -> str:
    return _in_new_folder(folder, ["humann_databases", "--download", *choice.split(), folder, "--update-config", "no"])


def check_mapping(path: str) -> None:
    if not os.path.isfile(path):
        download = _humann_download("utility_mapping full", os.path.dirname(os.path.dirname(path)) or ".")
        raise UserError(f"{path} does not exist. This puts the mapping files in a folder utility_mapping: {download}")


def check_humann(key: str, folder: str) -> None:
    what, pattern, release, choice = _HUMANN[key]
    names, kind = _names(folder), choice.split()[0]
    if not any(re.fullmatch(pattern, name) for name in names):
        # The command makes a subfolder named after the database.
        parent, base = os.path.split(folder)
        target, then = folder, f" (then set {key} to its subfolder {kind})"
        if base == kind:
            target, then = parent or ".", ""
        download = _humann_download(choice, target)
        raise UserError(f"{folder} holds no {what}. Download it{then} with: {download}")
    if stray := [name for name in names if release not in name]:
        raise UserError(f"{folder} holds {stray[0]}, and HUMAnN 3.9 refuses any file there that is not of {release}.")


def check_own_index(folder: str) -> None:
    if len(indexes(folder)) != 1:
        raise UserError(f"With --bypass-nucleotide-index, {folder} must hold exactly one Bowtie 2 index.")


def files_of(path: str) -> list[str]:
    return [os.path.join(path, name) for name in _names(path)] if os.path.isdir(path) else [path]


def pangenome_species(folder: str) -> set[str]:
    named = {match[0].lower() for name in _names(folder) if (match := re.search(r"s__[^.]+", name))}
    return named | {name.removesuffix("_group") for name in named}


def size_of(*paths: str) -> int:
    return sum(os.path.getsize(file) for path in paths for file in files_of(path) if os.path.isfile(file))
