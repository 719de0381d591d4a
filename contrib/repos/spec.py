"""A pipeline's spec, with Pachyderm's field names."""

import datetime
import functools
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from contrib.errors import UserError
from contrib.repos.addresses import checked_name
from contrib.repos.globs import Glob


class _Section(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A ValueError from `__post_init__` is reported with its place in the spec."""


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}\.?[0-9]{0,9}) ?(?:([kmgtp])(i?))?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f'{text!r} is not a size: write it like "100K", "1.5GB" or "2GiB"')
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (" kmgtp".index(match[2] or " ")))


def seconds(text: str) -> int | None:
    if not text:
        return None
    from contrib.engine.base.resources import parse_duration  # it loads Luigi

    if text.strip().isdigit():
        raise ValueError("it needs a unit")
    return parse_duration(text)


class Trigger(_Section):
    branch: str = "master"
    size: str | int = ""
    commits: Annotated[int, msgspec.Meta(ge=0)] = 0
    all: bool = False

    def __post_init__(self) -> None:
        checked_name(self.branch, "branch")
        if not self.bytes and not self.commits:
            raise ValueError("a trigger needs a size or a number of commits")

    @property
    def bytes(self) -> int:
        return parse_size(str(self.size)) if self.size else 0

    def __str__(self) -> str:
        amounts = {"Size": self.size, "Commits": self.commits}
        conditions = [f"{name}({amount})" for name, amount in amounts.items() if amount]
        word = " and " if self.all else " or "
        return f"{self.branch} on {word.join(conditions)}"


class Pfs(_Section):
    repo: str
    glob: str
    branch: str = ""
    name: str = ""
    join_on: str = ""
    outer_join: bool = False
    group_by: str = ""
    empty_files: bool = False
    trigger: Trigger | None = None

    def __post_init__(self) -> None:
        self.name = checked_name(self.name or checked_name(self.repo, "repo"), "input")
        if self.name == "out":
            raise ValueError("an input cannot be named 'out'")
        if self.branch:
            checked_name(self.branch, "branch")
        glob = Glob(self.glob)
        for key in (self.join_on, self.group_by):
            glob.check_key(key)

    @property
    def source(self) -> tuple[str, str]:
        return self.repo, self.branch


class Cron(_Section):
    """At each tick, an empty file named after the time is committed to `repo`."""

    name: str
    spec: str
    repo: str = ""
    start: datetime.datetime | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        self.as_pfs()
        if self.start and not self.start.tzinfo:
            self.start = self.start.replace(tzinfo=datetime.UTC)
        try:
            self.after(datetime.datetime.now(datetime.UTC))
        except (UserError, ValueError, OverflowError):
            raise ValueError(f'{self.spec!r} is not a schedule. Write it like "15 2 * * *" or "@every 10m"') from None

    def as_pfs(self) -> Pfs:
        return Pfs(repo=self.repo or self.name, glob="/*", branch="master", name=self.name)

    def after(self, moment: datetime.datetime) -> datetime.datetime:
        """Return the time of the next tick."""
        word, _, interval = self.spec.strip().partition(" ")
        if word == "@every" and interval:
            return moment + datetime.timedelta(seconds=seconds(interval) or 0)
        from contrib.watch import crontab

        return crontab.next_time(crontab.parse_schedule(self.spec), moment.astimezone(datetime.UTC))


class Input(_Section):
    pfs: Pfs | None = None
    cron: Cron | None = None
    cross: "list[Input]" = []
    union: "list[Input]" = []
    join: "list[Input]" = []
    group: "list[Input]" = []

    def __post_init__(self) -> None:
        if sum(map(bool, (self.pfs, self.cron, self.cross, self.union, self.join, self.group))) != 1:
            raise ValueError("an input has exactly one of pfs, cron, cross, union, join and group")
        for leaf in self.leaves():
            if self.join and not leaf.join_on:
                raise ValueError(f"{leaf.name} is in a join, so it needs join_on")
            if self.group and not leaf.group_by:
                raise ValueError(f"{leaf.name} is in a group, so it needs group_by")
        names = [name for member in self.members for name in {leaf.name for leaf in member.leaves()}]
        if not self.union and len(set(names)) < len(names):
            raise ValueError(f"two inputs are named {max(names, key=names.count)!r}; give one another name")

    @property
    def members(self) -> "list[Input]":
        return self.cross or self.union or self.join or self.group

    @property
    def leaf(self) -> Pfs | None:
        """The repo that it reads, unless it combines other inputs."""
        return self.cron.as_pfs() if self.cron else self.pfs

    def leaves(self) -> Iterator[Pfs]:
        if self.leaf:
            yield self.leaf
        for member in self.members:
            yield from member.leaves()

    def crons(self) -> Iterator[Cron]:
        if self.cron:
            yield self.cron
        for member in self.members:
            yield from member.crons()

    def __str__(self) -> str:
        if self.pfs:
            return f"{self.pfs.repo}:{self.pfs.glob}"
        if self.cron:
            return f"{self.cron.name}:{self.cron.spec}"
        signs = {" ⨯ ": self.cross, " ∪ ": self.union, " ⋈ ": self.join, " group ": self.group}
        sign = next(sign for sign, members in signs.items() if members)
        return f"({sign.join(map(str, self.members))})"


class Secret(_Section):
    """A use of one of the user's secrets: as a folder with a file for each key, or as a variable with one key."""

    name: str
    mount_path: str = ""
    key: str = ""
    env_var: str = ""

    def __post_init__(self) -> None:
        checked_name(self.name, "secret")
        if bool(self.key) != bool(self.env_var) or not (self.mount_path or self.env_var):
            raise ValueError("a secret needs mount_path, or both key and env_var")
        if self.mount_path and not re.fullmatch(r"(?!/pfs(/|$))(/[\w-][\w.-]*)+/?", self.mount_path):
            raise ValueError("mount_path must be an absolute path outside /pfs")
        if self.env_var and not self.env_var.isidentifier():
            raise ValueError(f"{self.env_var!r} cannot name a variable")


class Transform(_Section):
    cmd: Annotated[list[str], msgspec.Meta(min_length=1)]
    stdin: list[str] = []
    env: dict[str, str] = {}
    image: str = ""
    working_dir: str = ""
    accept_return_code: list[int] = []
    err_cmd: list[str] = []
    err_stdin: list[str] = []
    secrets: list[Secret] = []

    def __post_init__(self) -> None:
        if any("\0" in word for word in (*self.cmd, *self.err_cmd, *self.env, *self.env.values())):
            raise ValueError("a command or a variable cannot contain a NUL character")
        for name in self.env:
            if not name or "=" in name:
                raise ValueError(f"{name!r} cannot name a variable")


class Requests(_Section):
    cpu: Annotated[float, msgspec.Meta(gt=0, le=100_000)] = 1
    memory: str = ""

    def __post_init__(self) -> None:
        self.megabytes  # noqa: B018

    @property
    def megabytes(self) -> int | None:
        return max(1, parse_size(self.memory) >> 20) if self.memory else None


class Name(_Section):
    name: str

    def __post_init__(self) -> None:
        checked_name(self.name, "pipeline")


class Spec(_Section):
    pipeline: Name
    input: Input
    transform: Transform
    description: str = ""
    output_branch: str = "master"
    merge_outputs: bool = False
    datum_tries: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 3
    datum_timeout: str = ""
    job_timeout: str = ""
    reprocess_spec: Literal["until_success", "every_job"] = "until_success"
    resource_requests: Requests = msgspec.field(default_factory=Requests)

    def __post_init__(self) -> None:
        checked_name(self.output_branch, "branch")
        for field, text in (("datum_timeout", self.datum_timeout), ("job_timeout", self.job_timeout)):
            try:
                seconds(text)
            except ValueError:
                advice = 'it needs a unit, and must be 1s or more: "30s", "5m" or "1h30m"'
                raise ValueError(f"{field}: {text!r} is not a time; {advice}") from None
        for cron in self.input.crons():
            cron.repo = checked_name(cron.repo or f"{self.pipeline.name}_{cron.name}", "repo")
        for number, leaf in enumerate((leaf for leaf in self.input.leaves() if leaf.trigger), 1):
            leaf.branch = leaf.branch or checked_name(f"{self.pipeline.name}-trigger-{number}", "branch")
        for leaf in self.input.leaves():
            leaf.branch = leaf.branch or "master"
            if leaf.repo == self.pipeline.name:
                raise ValueError(f"{leaf.repo} is the pipeline's own output, so it cannot be an input")

    @property
    def sources(self) -> list[tuple[str, str]]:
        """The (repo, branch) of each input, once."""
        return list(dict.fromkeys(leaf.source for leaf in self.input.leaves()))

    @property
    def output(self) -> tuple[str, str]:
        return self.pipeline.name, self.output_branch


def encoded(section: _Section) -> str:
    return msgspec.json.encode(section).decode()


@functools.lru_cache(1024)
def decode_spec(text: Any) -> Spec:
    return msgspec.json.decode(text, type=Spec)


def decode_trigger(text: str) -> Trigger:
    return msgspec.json.decode(text, type=Trigger)
