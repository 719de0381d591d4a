"""One attempt at a task, in the process that runs it."""

import collections
import contextlib
import inspect
import io
import itertools
import os
import pickle
import queue
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import luigi
from luigi.task import DynamicRequirements, flatten
from luigi.task_register import Register

from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.base.masking import fit_to_share, masked_text, private_values
from contrib.engine.base.naming import key_of
from contrib.engine.outputs.artifacts import Artifact, artifact_of
from contrib.engine.state.journal import Read
from contrib.engine.tracking import config, scripts
from contrib.engine.worker import memoise, seeds, snapshot
from contrib.engine.worker.messages import Ending, Link, Needs, Order, Outcome, PackedTask, Resume, Status, UserMessage
from contrib.engine.worker.scratch import scratch_folder
from contrib.engine.worker.shell import CommandFailed
from contrib.engine.worker.usage import Meter
from contrib.engine.worker.used_files import Witness, has_started_pool
from contrib.errors import SET_ADVICE, UserError
from contrib.files import STAGING_PREFIX

_LARGEST_ATTRIBUTE = 1 << 16
_COMMANDS_KEPT = 5
_LONGEST_COMMAND = 2000
_NOT_THE_TASK = ("contrib.", "tokenize", "linecache")
current: "Attempt | None" = None


class _Paused(BaseException):
    """The attempt gives up its slot while what it yielded runs."""


class Attempt:
    def __init__(self, order: Order, link: Link) -> None:
        self.order, self._link = order, link
        self.witness = Witness(order.snapshot, [*(name for name, _ in order.inputs), *order.outputs])
        self.folder = os.getcwd()
        self.yielded: list[luigi.Task] = []
        self.cleanup = contextlib.ExitStack()
        """Closed when the attempt ends, however it does."""
        self._scratch: str | None = None
        self._outcome = Outcome(order.tag, order.tag)
        self._items: memoise.MemoisedItems | None = None
        self._messages: collections.deque[UserMessage] = collections.deque()

    def tell(self, kind: str, value: Any) -> None:
        self._link.send(Status(self.order.tag, kind, value))
        if kind == "announce":
            self._outcome.announced.append(value)

    def note_command(self, shown: str) -> None:
        if self.order.print_commands:
            self.tell("command", shown)
        if len(self._outcome.commands) < _COMMANDS_KEPT:
            shown = shown[:_LONGEST_COMMAND].replace(f"{STAGING_PREFIX}{self.order.tag}/", "")
            self._outcome.commands.append(fit_to_share(shown) if "://" in shown else shown)

    def scratch(self) -> str:
        self._scratch = self._scratch or self.cleanup.enter_context(scratch_folder())
        return self._scratch

    def memoise(self, stamps: Mapping[str, str], compute: memoise.Compute) -> dict[str, bytes]:
        self.witness.stop_counting_data()
        if self._items is None:
            self._items = memoise.MemoisedItems(self.order.items, self.order.recipe, forced=self.order.forced)
        return self._items.get(stamps, compute)

    def run(self) -> Outcome:
        global current
        outcome, meter, task = self._outcome, Meter(), None
        files = snapshot.activate(self.order.snapshot).files
        with pinned_files.pinning(files), config.recording() as reads, _restoring_folder():
            current = self
            try:
                with self.cleanup:
                    task = self._build()
                    self._perform(task, reads)
            except _Paused:
                outcome.ending = Ending.PAUSED
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._describe(error, task)
            finally:
                current = None
        for name in self.witness.own_scripts():
            outcome.scripts.pop(name, None)
        outcome.usage = meter.stop()
        outcome.usage.cpus = self.order.request.cpus or 1
        return outcome

    def _build(self) -> luigi.Task:
        cls, values = self.order.task.unpack()
        if not self.order.is_tracked:
            return cls(**values)
        # New objects, so that no value cached on a task hides a read of config from this attempt.
        Register.clear_instance_cache()
        task: luigi.Task = type.__call__(cls, **values)
        return task

    def _perform(self, task: luigi.Task, reads: set[Read]) -> None:
        order, outcome, home = self.order, self._outcome, os.getcwd()
        declared = task.output()
        artifacts = [artifact_of(target) for target in flatten(declared)]
        for name, planned in itertools.zip_longest((artifact.name for artifact in artifacts), order.outputs):
            if name != planned:
                raise UserError(
                    f"output() gave {name} when the task ran, but {planned} when it was planned.{SET_ADVICE}"
                )
        if order.is_tracked:
            targets = {artifact.name: artifact.stage(order.tag) for artifact in artifacts}
            staged = rebuilt(declared, (targets[artifact.name] for artifact in artifacts))
            for name, held in vars(task).items():  # an output that __init__ has stored
                if isinstance(held, luigi.LocalTarget):
                    vars(task)[name] = targets.get(artifact_of(held).name, held)
            task.output = lambda: staged  # type: ignore[method-assign]
        self._connect(task)
        before = dict(vars(task))
        seeds.apply(order.seeds)
        steps = task.run()
        if inspect.isgenerator(steps):
            self._follow(steps)
        os.chdir(home)
        for held in vars(task).values():
            if isinstance(held, io.IOBase) and not held.closed:
                held.flush()
        self._check_made(task, artifacts)
        outcome.explanation = str(task.on_success() or "")
        if not order.is_tracked or luigi_patches.has_event_handlers():
            outcome.attributes = _pickled_changes(before, vars(task))
        self._count_the_unseen(reads)
        outcome.scripts = self.witness.digests()
        if self._items:
            self._items.stage(order.tag, reads, outcome.scripts)
            outcome.memoised = True
        # A config file that is an input already counts, whole.
        inputs = {*self.witness.written, *(name for name, _ in order.inputs)} if reads else ()
        outcome.reads = [
            read for read in config.counted(reads) if read.file not in inputs and STAGING_PREFIX not in read.file
        ]

    def _count_the_unseen(self, reads: set[Read]) -> None:
        """Where the attempt cannot be watched, count all that its code names."""
        order, pooled = self.order, has_started_pool()
        if pooled or order.imports_by_name:
            for name in order.named:
                if not name.endswith(config.ENDINGS):
                    self.witness.script(os.path.abspath(name))
                elif pooled:
                    with contextlib.suppress(UserError):
                        reads.add(config.whole_file(name))
        if order.imports_by_name:
            self.witness.imported()
        if pooled:
            self.witness.doubt_edited()

    def _check_made(self, task: luigi.Task, artifacts: list[Artifact]) -> None:
        for artifact in artifacts:
            if self.order.is_tracked:
                sealed = artifact.seal(self.order.tag)
                if sealed is None:
                    advice = "Write to the path that output() gives."
                    raise UserError(f"it returned without writing {artifact.name}. {advice}")
                self._outcome.sealed.append(sealed)
            elif artifact.exists():
                self._outcome.sealed.append("")
            elif not task.complete():
                raise UserError(f"it returned without writing {artifact.name}.")

    def _connect(self, task: Any) -> None:
        def teller(kind: str) -> Callable[[Any], None]:
            return lambda value: self.tell(kind, value)

        task.set_tracking_url = teller("tracking_url")
        task.set_status_message = teller("status_message")
        task.set_progress_percentage = teller("progress_percentage")
        task.decrease_running_resources = teller("decrease_resources")
        task.scheduler_messages = _Inbox(self) if task.accepts_messages else None

    def _follow(self, steps: Generator[Any, Any, Any]) -> None:
        """Hold `run()` at each `yield` until the driver has completed what it yielded. Nothing is done twice."""
        satisfied, paths = set(self.order.satisfied), None
        while True:
            try:
                yielded = steps.send(paths)
            except StopIteration:
                return
            needed = yielded if isinstance(yielded, DynamicRequirements) else DynamicRequirements(yielded)
            tasks = needed.flat_requirements
            if not all(isinstance(task, luigi.Task) for task in tasks):
                raise UserError("run() yielded something that is not a task.")
            keys = [key_of(task) for task in tasks]
            self._outcome.yields.append(keys)
            self.yielded += tasks
            if not satisfied.issuperset(keys):
                self._link.send(Needs(self.order.tag, [PackedTask.of(task) for task in tasks]))
                while not isinstance(reply := self._link.receive(wait=True), Resume):
                    if reply is None:
                        raise _Paused
                    self._messages.append(reply)
            paths = needed.paths

    def messages(self, *, wait: bool = False) -> collections.deque[UserMessage]:
        while isinstance(reply := self._link.receive(wait=wait and not self._messages), UserMessage):
            self._messages.append(reply)
        return self._messages

    def _describe(self, error: BaseException, task: luigi.Task | None) -> None:
        outcome = self._outcome
        if type(error).__name__ == "BdbQuit":
            error = UserError("it reached a breakpoint(), which needs --debug.")
        outcome.ending = Ending.REFUSED if isinstance(error, UserError) else Ending.RAISED
        if isinstance(error, CommandFailed):
            outcome.signal = error.signal
        if isinstance(error, UserError | CommandFailed):
            outcome.cause = str(error)
            print(error, file=sys.stderr)
        else:
            outcome.cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals is globals() and frames.tb_next:
                frames = frames.tb_next
            stack = "".join(traceback.format_exception(type(error), error, frames))
            print(masked_text(stack, task) if task else stack, end="", file=sys.stderr)
        outcome.cause = fit_to_share(outcome.cause, private_values(task) if task else ())
        outcome.cause = outcome.cause.strip().replace(f"{STAGING_PREFIX}{self.order.tag}/", "") or "failed"
        with contextlib.suppress(Exception):
            outcome.exception = pickle.dumps(error)
        try:
            outcome.explanation = str(task.on_failure(error)) if task else traceback.format_exc()
        except Exception:
            traceback.print_exc()


class _Inbox:
    """Luigi's `scheduler_messages`: a queue of what people send the task from the web view."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def empty(self) -> bool:
        return not self._attempt.messages()

    def get(self, block: bool = True) -> Any:
        if not (waiting := self._attempt.messages(wait=block)):
            raise queue.Empty
        message = waiting.popleft()
        return luigi.worker.SchedulerMessage(self, self._attempt.order.key, message.id, message.content)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def add_scheduler_message_response(self, key: str, message: str, response: Any) -> None:
        self._attempt.tell("response", [message, response])


@contextlib.contextmanager
def _restoring_folder() -> Iterator[None]:
    home = os.getcwd()
    try:
        yield
    finally:
        os.chdir(home)


def rebuilt(structure: Any, targets: Iterator[Any]) -> Any:
    """Return the same nesting of dicts and lists, with the next of `targets` in each place."""
    if isinstance(structure, dict):
        return {key: rebuilt(value, targets) for key, value in structure.items()}
    if isinstance(structure, list | tuple):
        values = [rebuilt(value, targets) for value in structure]
        return structure._make(values) if hasattr(structure, "_make") else type(structure)(values)
    if isinstance(structure, Iterator):  # flatten() has used it up
        return list(targets)
    if isinstance(structure, Iterable):
        return [rebuilt(value, targets) for value in structure]
    return None if structure is None else next(targets)


def _pickled_changes(before: dict[str, Any], after: dict[str, Any]) -> bytes:
    """Pickle the small attributes that `run()` has set, for event handlers and `complete()` in the driver."""
    changes = {}
    for name, value in after.items():
        if name not in before or before[name] is not value:
            with contextlib.suppress(Exception):
                if sys.getsizeof(value) + len(pickled := pickle.dumps(value)) < _LARGEST_ATTRIBUTE:
                    changes[name] = pickled
    return pickle.dumps(changes) if changes else b""


def watch_attempts() -> None:
    """Count the scripts that a task starts without `shell`, and the files that it opens. This cannot be undone."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and current:
            file, _, flags = arguments
            if isinstance(file, str | os.PathLike) and not sys._getframe(1).f_globals.get("__name__", "").startswith(
                _NOT_THE_TASK
            ):
                if flags & os.O_ACCMODE != os.O_RDONLY:
                    current.witness.writes(os.fsdecode(file))
                else:
                    current.witness.opened(os.fsdecode(file), snapshot.load(current.order.snapshot).modules.values())
        elif event == "os.rename" and current:
            current.witness.writes(os.fsdecode(arguments[1]))
        elif event in ("subprocess.Popen", "os.system") and current:
            command, beside = arguments[1:3] if event == "subprocess.Popen" else (arguments[0], None)
            parts = [os.fsdecode(part) for part in (command if isinstance(command, list | tuple) else [command])]
            words = [word for part in parts for word in dict.fromkeys([part, *scripts.words(part)])]
            for path in current.witness.command(words, os.fsdecode(beside or "")).values():
                current.witness.script(path)

    sys.addaudithook(audit)
