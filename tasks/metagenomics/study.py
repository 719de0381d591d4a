"""The analysis file of a metagenomics study."""

import os
import re
from typing import Annotated, Literal, TypeVar

import msgspec

from contrib import UserError, did_you_mean, folder, load_config
from tasks.metagenomics.options import Options, parse_options
from tasks.metagenomics.samples import composed

IMAGES = {
    "kneaddata": "docker://quay.io/biocontainers/kneaddata:0.12.4--pyhdfd78af_0",
    "metaphlan": "docker://quay.io/biocontainers/metaphlan:4.1.1--pyhdfd78af_0",
    "humann": "docker://quay.io/biocontainers/humann:3.9--py312hdfd78af_0",
}


class _Tool(msgspec.Struct, forbid_unknown_fields=True):
    options: list[str | int | float] | str | None = None
    container: str | None = None


class _KneadData(_Tool):
    reference_db: list[str] | str | None = None


class _MetaPhlAn(_Tool):
    database: str | None = None
    index: str | None = None


class _HUMAnN(_Tool):
    nucleotide_database: str | None = None
    protein_database: str | None = None
    taxonomic_profile: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w .+\u0300-\u1fff-]*$")] | int | None = None
    samples: list[str] | str | None = None
    single_end: bool = False
    generated: bool = False
    exclude: list[str | int] | str | int | None = None
    tools: Literal["path", "containers"] = "path"
    kneaddata: _KneadData | None = None
    metaphlan: _MetaPhlAn | None = None
    humann: _HUMAnN | None = None
    upload: str | None = None
    upload_reads: bool = True


T = TypeVar("T")
_NAME_ADVICE = "it names a folder, so use only letters, digits, spaces and _.+-"
_SECTIONS: dict[str, type[_Tool]] = {"kneaddata": _KneadData, "metaphlan": _MetaPhlAn, "humann": _HUMAnN}


def _listed(value: list[T] | T | None) -> list[T]:
    return value if isinstance(value, list) else [] if value is None else [value]


class Study:
    """Values are read only when asked for, so that an edit reruns just the tasks that use it."""

    def __init__(self, path: str) -> None:
        self._config = load_config(path)
        self.file = self._config.file

    def validate(self) -> None:
        try:
            msgspec.convert(self._config.peek(), _File)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            place = place.rstrip("`")
            if unknown := re.search(r"unknown field `(.*)`", cause):
                known = _SECTIONS.get(place, _File).__struct_fields__
                advice = did_you_mean(unknown[1], known) or f" The keys are: {', '.join(known)}."
                cause = f"there is no key {unknown[1]!r}.{advice}"
            cause = {"tools": "write path or containers.", "name": _NAME_ADVICE}.get(place, cause)
            raise UserError(": ".join(filter(None, [self.file, place.replace(".", ": "), cause]))) from None
        for tool in _SECTIONS:
            self.options(tool)
        if not self.host_references:
            raise UserError(f"{self.file}: kneaddata: give reference_db, or host reads would not be removed.")
        if self.options("kneaddata").value("--decontaminate-pairs") == "lenient":
            raise UserError(
                f"{self.file}: kneaddata: options: `lenient` keeps reads that align to the host among the clean ones. "
                "To keep their mates, use `unpaired`."
            )
        if self.given_profile("") and self.skips_prescreen:
            raise UserError(f"{self.file}: humann: a taxonomic profile is ignored when the prescreen is bypassed.")

    def _setting(self, tool: str, key: str) -> str | None:
        section = self._config.get(tool)
        value: str | None = None if section is None else section.get(key)
        return value

    def _database(self, tool: str, key: str, path: str | None) -> str:
        if not path:
            raise UserError(f"{self.file}: {tool}: give {key}, the folder that holds this database or is to hold it.")
        if "://" in path:
            raise UserError(f"{self.file}: {tool}: {key} must be on a file system that the jobs see, not at a URL.")
        return self._config.resolve(path)

    def database(self, tool: str, key: str) -> str:
        return self._database(tool, key, self._setting(tool, key))

    @property
    def host_references(self) -> list[str]:
        paths = _listed(self._setting("kneaddata", "reference_db"))
        return [self._database("kneaddata", "reference_db", path) for path in paths]

    @property
    def metaphlan_index(self) -> str | None:
        return self._setting("metaphlan", "index")

    def options(self, tool: str) -> Options:
        return parse_options(tool, self._setting(tool, "options"), self._config.resolve, f"{self.file}: {tool}")

    def image(self, tool: str) -> str | None:
        if named := self._setting(tool, "container"):
            return self._config.resolve(named)
        return IMAGES[tool] if self._config.get("tools") == "containers" else None

    def given_profile(self, sample: str) -> str | None:
        path = self._setting("humann", "taxonomic_profile") or self.options("humann").value("--taxonomic-profile")
        return self._config.resolve(path.replace("{sample}", sample)) if path else None

    @property
    def skips_prescreen(self) -> bool:
        return self.options("humann").has("--bypass-prescreen") or self.skips_pangenomes

    @property
    def skips_pangenomes(self) -> bool:
        """Whether HUMAnN aligns to an index that the user built, or to none."""
        return self.options("humann").has("--bypass-nucleotide-index", "--bypass-nucleotide-search")

    @property
    def humann_databases(self) -> dict[str, str]:
        """Those that HUMAnN will search, by key."""
        options = self.options("humann")
        unless = {"nucleotide_database": "--bypass-nucleotide-search", "protein_database": "--bypass-translated-search"}
        return {key: self.database("humann", key) for key, flag in unless.items() if not options.has(flag)}

    @property
    def sources(self) -> list[str]:
        return [self._config.resolve(path) for path in _listed(self._config.get("samples"))]

    @property
    def is_single_end(self) -> bool:
        return bool(self._config.get("single_end"))

    @property
    def is_generated(self) -> bool:
        return bool(self._config.get("generated"))

    @property
    def excluded(self) -> list[str]:
        return [composed(str(name)) for name in _listed(self._config.get("exclude"))]

    @property
    def upload(self) -> str | None:
        place = self._config.get("upload")
        return self._config.resolve(place).rstrip("/") if place else None

    @property
    def uploads_reads(self) -> bool:
        return bool(self._config.get("upload_reads", True))

    def path(self, *parts: str, kind: str = "results") -> str:
        return os.path.join(folder(kind, str(self._config.get("name") or "metagenomics")), *filter(None, parts))
