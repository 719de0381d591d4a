"""One attempt at a task, in the process that runs it."""

import collections
import contextlib
import inspect
import os
import pickle
import queue
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import luigi
from luigi.task import DynamicRequirements, flatten
from luigi.task_register import Register

from contrib.engine import config, items, luigi_private, snapshot, sources
from contrib.engine.artifacts import Artifact, artifact_of
from contrib.engine.code import scripts
from contrib.engine.code.modules import is_project
from contrib.engine.journal import Read
from contrib.engine.messages import Letter, Link, Needs, Order, Outcome, Resume, Status
from contrib.engine.naming import Packed, file_name, key_of
from contrib.engine.scratch import scratch_folder
from contrib.engine.shell import CommandFailed, Shell
from contrib.engine.stamps import STAGING_PREFIX
from contrib.engine.usage import Meter
from contrib.errors import UserError

_LARGEST_ATTRIBUTE = 1 << 16
current: "Attempt | None" = None


class _Paused(BaseException):
    """The attempt gives up its slot while what it yielded runs."""


class Attempt:
    def __init__(self, order: Order, link: Link) -> None:
        self.order, self._link = order, link
        self.shell = Shell(order.snapshot)
        self.folder = os.getcwd()
        self.yielded: list[luigi.Task] = []
        self.cleanup = contextlib.ExitStack()
        """Closed when the attempt ends, however it does."""
        self._scratch: str | None = None
        self._outcome = Outcome(order.tag, order.tag)
        self._items: items.Items | None = None
        self._letters: collections.deque[Letter] = collections.deque()

    def tell(self, kind: str, value: Any) -> None:
        self._link.send(Status(self.order.tag, kind, value))
        if kind == "announce":
            self._outcome.announced.append(value)

    def scratch(self) -> str:
        self._scratch = self._scratch or self.cleanup.enter_context(scratch_folder())
        return self._scratch

    def memoise(self, stamps: Mapping[str, str], compute: items.Compute) -> dict[str, bytes]:
        if self._items is None:
            self._items = items.Items(self.order.items, self.order.recipe, forced=self.order.forced)
        return self._items.get(stamps, compute)

    def run(self) -> Outcome:
        global current
        outcome, meter, task = self._outcome, Meter(), None
        files = snapshot.activate(self.order.snapshot).files
        with sources.pinning(files), config.recording() as reads, _restoring_folder():
            current = self
            try:
                with self.cleanup:
                    task = self._build()
                    self._perform(task, reads)
            except _Paused:
                outcome.ending = "paused"
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._describe(error, task)
            finally:
                current = None
        for name in self.shell.own_scripts():
            outcome.scripts.pop(name, None)
        outcome.usage = meter.stop()
        outcome.usage.cpus = self.order.request.cpus or 1
        return outcome

    def _build(self) -> luigi.Task:
        cls, values = self.order.task.unpack()
        if not self.order.recipe:
            return cls(**values)
        # New objects, so that no value cached on a task hides a read of config from this attempt.
        Register.clear_instance_cache()
        task: luigi.Task = type.__call__(cls, **values)
        return task

    def _perform(self, task: luigi.Task, reads: set[Read]) -> None:
        order, outcome, home = self.order, self._outcome, os.getcwd()
        declared = task.output()
        artifacts = [artifact_of(target) for target in flatten(declared)]
        if [artifact.name for artifact in artifacts] != order.outputs:
            raise UserError("output() gave other targets when the task ran than when it was planned.")
        if order.recipe:
            staged = _rebuilt(declared, iter([artifact.stage(order.tag) for artifact in artifacts]))
            task.output = lambda: staged  # type: ignore[method-assign]
        self._connect(task)
        before = dict(vars(task))
        steps = task.run()
        if inspect.isgenerator(steps):
            self._follow(steps)
        os.chdir(home)
        self._check_made(task, artifacts)
        outcome.explanation = str(task.on_success() or "")
        if not order.recipe or luigi_private.has_event_handlers():
            outcome.attributes = _pickled_changes(before, vars(task))
        outcome.scripts = (_imported_modules() if order.imports_by_name else {}) | self.shell.scripts()
        if self._items:
            self._items.stage(order.tag, reads, outcome.scripts)
            outcome.memoised = True
        # A config file that is an input already counts, whole.
        inputs = {name for name, _ in order.inputs} if reads else ()
        outcome.reads = [
            read for read in config.counted(reads) if read.file not in inputs and STAGING_PREFIX not in read.file
        ]

    def _check_made(self, task: luigi.Task, artifacts: list[Artifact]) -> None:
        for artifact in artifacts:
            sealed = artifact.seal(self.order.tag) if self.order.recipe else "" if artifact.exists() else None
            if sealed is not None:
                self._outcome.sealed.append(sealed)
            elif self.order.recipe:
                raise UserError(f"it returned without writing {artifact.name}. Write to the path that output() gives.")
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
                self._link.send(Needs(self.order.tag, [Packed.of(task) for task in tasks]))
                while not isinstance(reply := self._link.receive(wait=True), Resume):
                    if reply is None:
                        raise _Paused
                    self._letters.append(reply)
            paths = needed.paths

    def letters(self, *, wait: bool = False) -> collections.deque[Letter]:
        while isinstance(reply := self._link.receive(wait=wait and not self._letters), Letter):
            self._letters.append(reply)
        return self._letters

    def _describe(self, error: BaseException, task: luigi.Task | None) -> None:
        outcome = self._outcome
        if isinstance(error, UserError | CommandFailed):
            outcome.cause, outcome.ending = str(error), "refused" if isinstance(error, UserError) else "raised"
            outcome.signal = error.signal if isinstance(error, CommandFailed) else 0
            print(error, file=sys.stderr)
        else:
            outcome.cause, outcome.ending = f"{type(error).__name__}: {error}".removesuffix(": "), "raised"
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals is globals() and frames.tb_next:
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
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
        return not self._attempt.letters()

    def get(self, block: bool = True) -> Any:
        if not (letters := self._attempt.letters(wait=block)):
            raise queue.Empty
        letter = letters.popleft()
        return luigi.worker.SchedulerMessage(self, self._attempt.order.key, letter.id, letter.content)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def add_scheduler_message_response(self, key: str, letter: str, response: Any) -> None:
        self._attempt.tell("response", [letter, response])


@contextlib.contextmanager
def _restoring_folder() -> Iterator[None]:
    home = os.getcwd()
    try:
        yield
    finally:
        os.chdir(home)


def _rebuilt(structure: Any, targets: Iterator[Any]) -> Any:
    """The same nesting of dicts and lists, with the next of `targets` in each place."""
    if isinstance(structure, dict):
        return {key: _rebuilt(value, targets) for key, value in structure.items()}
    if isinstance(structure, list | tuple):
        values = [_rebuilt(value, targets) for value in structure]
        return structure._make(values) if hasattr(structure, "_make") else type(structure)(values)
    if inspect.isgenerator(structure):
        return list(targets)
    return None if structure is None else next(targets)


def _pickled_changes(before: dict[str, Any], after: dict[str, Any]) -> bytes:
    """The small attributes that `run()` set, for event handlers and `complete()` in the driver."""
    changes = {}
    for name, value in after.items():
        if name not in before or before[name] is not value:
            with contextlib.suppress(Exception):
                if sys.getsizeof(value) + len(pickled := pickle.dumps(value)) < _LARGEST_ATTRIBUTE:
                    changes[name] = pickled
    return pickle.dumps(changes) if changes else b""


def _imported_modules() -> dict[str, str]:
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    ours = [path for name, path in paths.items() if path and path.endswith(".py") and is_project(name, path)]
    return {file_name(path): scripts.module_digest(path) for path in ours if os.path.isfile(path)}


def watch_subprocesses() -> None:
    """Count the scripts that a task starts without `shell`. This lasts for the life of the process."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("subprocess.Popen", "os.system") and current:
            command = arguments[1] if event == "subprocess.Popen" else arguments[0]
            parts = [os.fsdecode(part) for part in (command if isinstance(command, list | tuple) else [command])]
            current.shell.note_words(word for part in parts for word in dict.fromkeys([part, *scripts.words(part)]))

    sys.addaudithook(audit)
