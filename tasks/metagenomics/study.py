"""The analysis file of a metagenomics study."""

import enum
import os
import re
from typing import Annotated, Literal, TypeVar

import msgspec

from contrib import UserError, did_you_mean, folder, load_config
from contrib.storage import refuse_lost_slash
from tasks.metagenomics.options import Options, parse_options
from tasks.metagenomics.programs import Program, programs_for
from tasks.metagenomics.samples import composed

IMAGES = {
    "kneaddata": "docker://quay.io/biocontainers/kneaddata:0.12.4--pyhdfd78af_0",
    "metaphlan": "docker://quay.io/biocontainers/metaphlan:4.1.1--pyhdfd78af_0",
    "humann": "docker://quay.io/biocontainers/humann:3.9--py312hdfd78af_0",
}

GROUPINGS = ("ec", "ko", "go", "pfam", "eggnog")
"""What gene families can be regrouped into."""
_NO_HOST = "none"


class Stages(enum.StrEnum):
    """How far the samples are taken."""

    CLEANING = "cleaning"
    TAXONOMY = "taxonomy"
    ALL = "all"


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


class StudyFile(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w .+\u0300-\u1fff-]*$")] | int | None = None
    samples: list[str] | str | None = None
    single_end: bool = False
    generated: bool = False
    exclude: list[str | int] | str | int | None = None
    stages: Stages = Stages.ALL
    tools: Literal["path", "containers"] = "path"
    kneaddata: _KneadData | None = None
    metaphlan: _MetaPhlAn | None = None
    humann: _HUMAnN | None = None
    regroup: dict[str, str] | None = None
    sheet_columns: list[str] | None = None
    colour_by: str | None = None
    upload: str | None = None
    upload_reads: bool = True


T = TypeVar("T")
_ADVICE = {
    "name": "it names a folder, so use only letters, digits, spaces and _.+-",
    "stages": "write cleaning, taxonomy or all.",
    "tools": "write path or containers.",
}
_SECTIONS: dict[str, type[_Tool]] = {"kneaddata": _KneadData, "metaphlan": _MetaPhlAn, "humann": _HUMAnN}


def _listed(value: list[T] | T | None) -> list[T]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class Study:
    """Values are read only when asked for, so that an edit reruns just the tasks that use it."""

    def __init__(self, path: str) -> None:
        self._config = load_config(path)
        self.file = self._config.file

    def validate(self) -> None:
        try:
            msgspec.convert(self._config.peek(), StudyFile)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            place = place.rstrip("`")
            if unknown := re.search(r"unknown field `(.*)`", cause):
                known = _SECTIONS.get(place, StudyFile).__struct_fields__
                advice = did_you_mean(unknown[1], known) or f" The keys are: {', '.join(known)}."
                cause = f"there is no key {unknown[1]!r}.{advice}"
            cause = _ADVICE.get(place, cause)
            raise UserError(": ".join(filter(None, [self.file, place.replace(".", ": "), cause]))) from None
        for tool in _SECTIONS:
            self.options(tool)
        if self.has_host and not self.host_references:
            raise UserError(
                f"{self.file}: kneaddata: give reference_db, or host reads would not be removed. "
                f"For samples with no host, such as soil or water, write `reference_db: {_NO_HOST}`."
            )
        for name in self.groupings:
            if name not in GROUPINGS:
                raise UserError(
                    f"{self.file}: regroup: there is no key {name!r}. The keys are: {', '.join(GROUPINGS)}."
                )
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
            raise UserError(f"{self.file}: {tool}: give {key}, the place that holds this database or is to hold it.")
        if "://" in path:
            raise UserError(f"{self.file}: {tool}: {key} must be on a file system that the jobs see, not at a URL.")
        return self._config.resolve(path)

    def database(self, tool: str, key: str) -> str:
        return self._database(tool, key, self._setting(tool, key))

    @property
    def stages(self) -> Stages:
        return Stages(self._config.get("stages", Stages.ALL))

    @property
    def tools(self) -> list[str]:
        """The tools that the study's stages run."""
        if self.stages is Stages.CLEANING:
            return ["kneaddata"]
        tools = ["kneaddata"]
        if self.has_profiles and not self.given_profile(""):
            tools.append("metaphlan")
        if self.stages is Stages.ALL:
            tools.append("humann")
        return tools

    @property
    def has_profiles(self) -> bool:
        if self.stages is Stages.ALL:
            return not self.skips_prescreen
        return self.stages is Stages.TAXONOMY

    @property
    def has_host(self) -> bool:
        return str(self._setting("kneaddata", "reference_db") or "").lower() != _NO_HOST

    @property
    def host_references(self) -> list[str]:
        """Each is listed once, however it is spelt."""
        if not self.has_host:
            return []
        found: dict[str, str] = {}
        for given in _listed(self._setting("kneaddata", "reference_db")):
            path = self._database("kneaddata", "reference_db", given)
            found.setdefault(os.path.realpath(path), path)
        return list(found.values())

    @property
    def groupings(self) -> list[str]:
        return list(self._config.get("regroup") or ())

    @property
    def sheet_columns(self) -> list[str] | None:
        """The columns of the sheet that go into samples.tsv. None means all."""
        chosen = self._config.get("sheet_columns")
        return None if chosen is None else list(chosen)

    @property
    def colour_by(self) -> str | None:
        name: str | None = self._config.get("colour_by")
        return name

    @property
    def metaphlan_index(self) -> str | None:
        return self._setting("metaphlan", "index")

    def options(self, tool: str) -> Options:
        return parse_options(tool, self._setting(tool, "options"), self._config.resolve, f"{self.file}: {tool}")

    @property
    def _humann_flags(self) -> Options:
        """A task that only asks about a flag must not come to depend on the files that the options name."""
        return parse_options("humann", self._setting("humann", "options"), None, f"{self.file}: humann")

    def image(self, tool: str) -> str | None:
        if named := self._setting(tool, "container"):
            return self._config.resolve(named)
        return IMAGES[tool] if self._config.get("tools") == "containers" else None

    def programs(self, tool: str) -> list[Program]:
        aligns = tool != "kneaddata" or self.has_host
        return programs_for(tool, self.options(tool), in_image=bool(self.image(tool)), aligns=aligns)

    def given_profile(self, sample: str) -> str | None:
        path = self._setting("humann", "taxonomic_profile") or self._humann_flags.value("--taxonomic-profile")
        return self._config.resolve(path.replace("{sample}", sample)) if path else None

    @property
    def skips_prescreen(self) -> bool:
        return self._humann_flags.has("--bypass-prescreen") or self.skips_pangenomes

    @property
    def skips_pangenomes(self) -> bool:
        """Whether HUMAnN aligns to an index that the user built, or to none."""
        return self._humann_flags.has("--bypass-nucleotide-index", "--bypass-nucleotide-search")

    @property
    def humann_databases(self) -> dict[str, str]:
        """Those that HUMAnN will search, by key."""
        options = self._humann_flags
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
    def withdrawals_file(self) -> str:
        return os.path.splitext(self.file)[0] + ".withdrawn.txt"

    @property
    def upload(self) -> str | None:
        place = self._config.get("upload")
        if not place:
            return None
        refuse_lost_slash(place)
        return self._config.resolve(place).rstrip("/")

    @property
    def uploads_reads(self) -> bool:
        return bool(self._config.get("upload_reads", True))

    def path(self, *parts: str, kind: str = "results") -> str:
        return os.path.join(folder(kind, str(self._config.get("name") or "metagenomics")), *filter(None, parts))
