"""What the driver and a running task say to each other, on any cluster."""

import enum
import functools
import pickle
import selectors
from typing import Any, Protocol

import luigi
import msgspec

from contrib.engine.base.naming import ClassName, find_class
from contrib.engine.base.resources import Request
from contrib.engine.observing.messages import Observation
from contrib.engine.state.entries import Read, Stamped, Usage

_find_class = functools.cache(find_class)


class PackedTask(msgspec.Struct, array_like=True):
    """A task on its way to another process. Its values are pickled: not every parameter survives as text."""

    name: ClassName
    identity: int
    values: bytes

    @classmethod
    def of(cls, task: luigi.Task) -> "PackedTask":
        return cls(ClassName.of(type(task)), id(type(task)), pickle.dumps(task.param_kwargs))

    def unpack(self) -> tuple[type[luigi.Task], dict[str, Any]]:
        return _find_class(self.name, self.identity), pickle.loads(self.values)


class Order(msgspec.Struct, array_like=True, tag=True):
    """One attempt at one task. Orders are stored in spools, so a new field goes at the end and has a default."""

    tag: str
    """Names the attempt, and the folders in which it stages its outputs."""
    key: str
    family: str
    task: PackedTask
    request: Request
    log: str
    snapshot: str
    """The path of the code and config to run from."""
    basis: str
    """A digest of everything that the result depends on. Orders with one basis can stand in for each other."""
    recipe: str
    """The same without the inputs: code, parameters and environment."""
    inputs: list[Stamped]
    outputs: list[str]
    required: int = 0
    """How many tasks it required when it was planned."""
    libraries: list[str] = []
    timeout: float | None = None
    forced: bool = False
    imports_by_name: bool = False
    named: list[str] = []
    """The scripts and YAML files that its code and parameters name."""
    constants: list[tuple[str, str, str]] = []
    single_use: bool = False
    """No other task may follow it in its process."""
    seeds: dict[str, str] = {}
    """For `random` and `numpy.random`: a digest of their state in the driver."""
    print_commands: bool = False
    satisfied: list[str] = []
    """The keys of yielded tasks that an earlier attempt has already waited for."""
    items: str = ""
    """The path of its table of memoised items."""
    files_read: list[str] = []
    """For a cluster: its local inputs."""
    files_written: list[str] = []
    """For a cluster: the paths at which it leaves its local outputs."""
    facts: dict[str, str] = {}
    """What the extensions added to its recipe, such as the identity of its image."""
    job_environment: dict[str, str] = {}
    """For a task that `starts_jobs` of its own: the variables that they need, which only the driver knows."""
    observe: bool = True
    globals: list[tuple[str, str]] = []
    """The module and name of each global that it uses. If it changes one, its process runs no other task."""
    attributes: bytes = b""
    """The pickled attributes that another task has set on it."""
    declared: list[str] = []
    """Its local inputs. Under a wrapper, `inputs` has only one stamp for them all."""
    unhashed: list[str] = []
    signatures: dict[str, str | None] = {}
    """For a cluster: how the driver saw each local input. The node must see the same."""
    is_first_attempt: bool = False
    reuse_items: bool = True
    first_basis: str = ""
    """Its basis as release 0.1.0 worked it out."""
    input_lists: list[str] = []
    """Files that hold further signatures. Many orders share one, and a job checks it once."""
    has_folder: bool = False
    """The driver has given it an earlier attempt's empty staging folder."""
    last_run: str = ""
    """The run that wrote the task's present record."""

    @property
    def run(self) -> str:
        return self.tag.rpartition("-")[0]

    @property
    def is_tracked(self) -> bool:
        """False for a plain Luigi task, which has no fingerprint and writes its outputs in place."""
        return bool(self.recipe)


class Resume(msgspec.Struct, array_like=True, tag=True):
    """The tasks that an attempt yielded are complete."""


class UserMessage(msgspec.Struct, array_like=True, tag=True):
    """A message typed into the scheduler's web view, for a task that `accepts_messages`."""

    id: str
    content: str


class Status(msgspec.Struct, array_like=True, tag=True):
    """News from an attempt: "announce", "command", "job", or the name of a call to Luigi's scheduler."""

    tag: str
    kind: str
    value: Any


class Needs(msgspec.Struct, array_like=True, tag=True):
    """An attempt has yielded tasks, and waits for `Resume`."""

    tag: str
    tasks: list[PackedTask]


class Ending(enum.StrEnum):
    """How an attempt ended."""

    RETURNED = "returned"
    RAISED = "raised"
    REFUSED = "refused"
    """It raised a `UserError`, or cannot be run at all. Trying again would not help."""
    DIED = "died"
    TIMEOUT = "timeout"
    PAUSED = "paused"
    """It gave up waiting at a `yield`, and will start again from the top."""
    LOST = "lost"
    """Its cluster job vanished."""
    OUT_OF_MEMORY = "overmemory"
    OUT_OF_TIME = "overtime"


class Outcome(msgspec.Struct, array_like=True, tag=True):
    tag: str
    staged_as: str = ""
    """The tag of the attempt that did the work, which for an adopted job is an earlier run's."""
    cause: str = ""
    """Why it failed, in a line. Empty on success."""
    ending: Ending = Ending.RETURNED
    signal: int = 0
    """The signal that killed its process or its command."""
    again: Request | None = None
    """The fault was the cluster's, or the request too small: try again with this one."""
    explanation: str = ""
    exception: bytes = b""
    sealed: list[str] = []
    reads: list[Read] = []
    scripts: dict[str, str] = {}
    yields: list[list[str]] = []
    announced: list[str] = []
    memoised: bool = False
    spent: bool = False
    """Its process is no longer as it was, and must not run another task."""
    attributes: bytes = b""
    usage: Usage = msgspec.field(default_factory=Usage)
    commands: list[str] = []
    observation: Observation | None = None
    privileged_program: str = ""
    """It was stopped before it ran this setuid program, and must start again without being observed."""
    unseen_input: str = ""
    """Its node did not see this input as the driver had."""
    left_out: list[str] = []
    """The staged paths of the optional outputs that it has not written."""

    @property
    def succeeded(self) -> bool:
        return not self.cause and self.ending is Ending.RETURNED


Reply = Resume | UserMessage
Report = Status | Needs | Outcome
encode = msgspec.msgpack.Encoder(enc_hook=str).encode
decode_report = msgspec.msgpack.Decoder(Report).decode
decode_instruction = msgspec.msgpack.Decoder(Order | Reply).decode


class Link(Protocol):
    """An attempt's line to its driver."""

    def send(self, report: Report) -> None: ...

    def receive(self, *, wait: bool) -> Reply | None:
        """Return the next reply. Return None if there is none, or if the attempt should give up waiting."""


class Executor(Protocol):
    """A place where attempts run. Every attempt that is started and not stopped ends in one `Outcome`."""

    def has_room(self, request: Request | None = None) -> bool:
        """Whether it can start this now or, with no request, the smallest task."""

    def start(self, order: Order) -> None: ...

    def reply(self, tag: str, reply: Reply) -> None: ...

    def stop(self, tag: str) -> None: ...

    def watch(self, selector: selectors.BaseSelector) -> None:
        """Register what it waits on, each with a function as its data, to be called when that is readable."""

    def collect(self) -> tuple[list[Report], float]:
        """Do what is due. Return the new reports, and the seconds after which this should be called again."""

    def close(self) -> None:
        """Stop everything that still runs."""
