"""One attempt at a task, in the process that runs it."""

import contextlib
import functools
import inspect
import io
import itertools
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import luigi
from luigi.task import DynamicRequirements, flatten
from luigi.task_register import Register

from contrib.engine.base import luigi_patches, pinned_files
from contrib.engine.base.masking import (
    masked_urls,
    secret_variables,
    without,
)
from contrib.engine.base.naming import file_name, key_of
from contrib.engine.base.nesting import listed, rebuilt
from contrib.engine.observing.messages import Begin, How, Observation
from contrib.engine.observing.observer import Observer
from contrib.engine.outputs import staging
from contrib.engine.outputs.artifacts import Artifact, InPlaceArtifact, LocalArtifact, artifact_of, signature
from contrib.engine.outputs.stable_paths import StablePaths, can_be_stable
from contrib.engine.state import file_view, leftovers
from contrib.engine.state.entries import Read, Use
from contrib.engine.tracking import config, scripts, uses
from contrib.engine.tracking.modules import is_project
from contrib.engine.worker import memoise, sealing, seeds, snapshot
from contrib.engine.worker.edited_scripts import with_pinned_scripts
from contrib.engine.worker.failures import describe_failure
from contrib.engine.worker.inbox import Inbox
from contrib.engine.worker.messages import Ending, Link, Needs, Order, Outcome, PackedTask, Status
from contrib.engine.worker.node_view import refresh_view
from contrib.engine.worker.scratch import scratch_folder
from contrib.engine.worker.shell import environment_now
from contrib.engine.worker.shell_template import Command
from contrib.engine.worker.usage import Meter
from contrib.errors import SET_ADVICE, UserError
from contrib.files import STAGING_PREFIX

_LARGEST_ATTRIBUTE = 1 << 16
_COMMANDS_KEPT = 5
_LONGEST_COMMAND = 2000
_POOL_STARTERS = (
    *("multiprocessing.popen_fork", "multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"),
    *("joblib.externals.loky.backend.popen_loky_posix", "loky.backend.popen_loky_posix"),
)
"""Modules that are imported only to start a pool's processes."""
current: "Attempt | None" = None


class _Paused(BaseException):
    """The attempt gives up its slot while what it yielded runs."""


class Attempt:
    def __init__(self, order: Order, link: Link, observer: Observer) -> None:
        self.order, self._link, self._observer = order, link, observer
        self._began_ns = time.time_ns() - 10_000_000  # file times are coarser than the clock
        self.folder = os.getcwd()
        self.yielded: list[luigi.Task] = []
        self.cleanup = contextlib.ExitStack()
        """Closed when the attempt ends, however it does."""
        self._stable = StablePaths(order.tag, has_folder=order.has_folder)
        self._scratch: str | None = None
        self._outcome = Outcome(order.tag, order.tag)
        self._items: memoise.MemoisedItems | None = None
        self._items_share_files = False
        self._inbox = Inbox(order, link)

    def tell(self, kind: str, value: Any) -> None:
        self._link.send(Status(self.order.tag, kind, value))
        if kind == "announce":
            self._outcome.announced.append(value)

    def ignore(self, path: str) -> None:
        """From now on, nothing in this file or folder counts in the fingerprint. With "/", nothing at all does."""
        if path == "/":
            self.cleanup.enter_context(self.unobserved())
        else:
            self._observer.ignore(path)

    def unobserved(self) -> contextlib.AbstractContextManager[None]:
        """Nothing that the task reads or starts inside this block counts in its fingerprint."""
        return self._observer.paused(everyone=True)

    def engines_own(self) -> contextlib.AbstractContextManager[None]:
        """What this thread reads inside the block does not count. The task's other threads and processes go on."""
        return self._observer.paused(everyone=False)

    def note_variable(self, name: str) -> None:
        self._observer.note_variable(name)

    def note_command(self, text: str, folder: str) -> None:
        """Count the variables that a command names, when it is not started through `shell`."""
        self._observer.note_command(text, folder)

    def note_remote_listing(self, search: str, found: list[str]) -> None:
        if not self._observer.is_paused:
            self._outcome.scripts[search] = scripts.listing_digest(found)

    def prepare_command(self, command: Command) -> Command:
        """Take note of a command, and return it as it is to be run."""
        self._show_command(command.shown)
        self._observer.note_command(command.script)
        if not self.order.named or os.getcwd() != self.folder:
            return command
        with self.engines_own():
            return command._replace(script=with_pinned_scripts(command.script, self.order, self._began_ns))

    def _show_command(self, shown: str) -> None:
        if self.order.print_commands:
            self.tell("command", shown)
        if len(self._outcome.commands) < _COMMANDS_KEPT:
            shown = staging.unstaged(shown[:_LONGEST_COMMAND])
            self._outcome.commands.append(masked_urls(without(shown, _secret_values())))

    def scratch(self) -> str:
        self._scratch = self._scratch or self.cleanup.enter_context(scratch_folder())
        return self._scratch

    def memoise(
        self, stamps: Mapping[str, str], compute: memoise.Compute, files: Iterable[str] | None
    ) -> dict[str, bytes]:
        if self._items is None:
            with self.engines_own():
                self._items = memoise.MemoisedItems(self.order)
        if files is not None:
            self._items_share_files = True
            self._observer.declare(self._absolute(map(os.path.normpath, files)))
            return self._items.get(stamps, compute)
        self._observer.count_data(False)  # each item's files are in its stamp
        try:
            return self._items.get(stamps, compute)
        finally:
            self._observer.count_data(True)

    def run(self) -> Outcome:
        global current
        outcome, meter, task = self._outcome, Meter(), None
        outcome.unseen_input = refresh_view(self.order)
        if outcome.unseen_input:
            return outcome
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
                describe_failure(error, task, outcome)
            finally:
                current = None
        outcome.usage = meter.stop()
        outcome.usage.cpus = self.order.request.cpus or 1
        if seen := outcome.observation:
            outcome.usage.peak_memory = max(outcome.usage.peak_memory, seen.peak_memory)
            outcome.usage.cpu += seen.further_cpu
            outcome.spent = seen.may_have_cached or _has_started_pool()
        return outcome

    def _build(self) -> luigi.Task:
        cls, values = self.order.task.unpack()
        if self.order.is_tracked:
            # New objects, so that no value cached on a task hides a read of config from this attempt.
            Register.clear_instance_cache()
            task: luigi.Task = type.__call__(cls, **values)
        else:
            task = cls(**values)
        if self.order.attributes:
            vars(task).update(pickle.loads(self.order.attributes))
        return task

    def _perform(self, task: luigi.Task, reads: set[Read]) -> None:
        order, outcome = self.order, self._outcome
        declared = listed(task.output())
        artifacts = [artifact_of(target) for target in flatten(declared)]
        for name, planned in itertools.zip_longest((artifact.name for artifact in artifacts), order.outputs):
            if name != planned:
                raise UserError(
                    f"output() gave {name} when the task ran, but {planned} when it was planned.{SET_ADVICE}"
                )
        try:
            if order.is_tracked:
                self._stage(task, declared, artifacts)
            self._connect(task)
            before = dict(vars(task))
            seeds.apply(order.seeds)
            self._run_observed(task, artifacts)
            if order.is_tracked:
                sealing.seal(artifacts, self._stable, order, outcome)
            else:
                sealing.check_plain(task, artifacts, outcome)
        finally:
            self._stable.give_back()
        outcome.explanation = str(task.on_success() or "")
        if not order.is_tracked or luigi_patches.has_event_handlers():
            outcome.attributes = _pickled_changes(before, vars(task))
        if self._items:
            if self._items_share_files and outcome.observation:
                self._items.depend_on(outcome.observation.uses)
            self._items.stage(order.tag, reads, outcome.scripts)
            outcome.memoised = True
        outcome.reads = self._counted(reads)

    def _stage(self, task: luigi.Task, declared: Any, artifacts: list[Artifact]) -> None:
        """Make `output()` give the private paths that this attempt writes."""
        targets = {}
        for artifact in artifacts:
            # An earlier attempt that was lost with its node may still be writing at the stable path.
            if self.order.is_first_attempt and can_be_stable(artifact):
                targets[artifact.name] = self._stable.stage(artifact)
            else:
                targets[artifact.name] = artifact.stage(self.order.tag)
        staged = rebuilt(declared, (targets[artifact.name] for artifact in artifacts))
        for name, held in vars(task).items():  # an output that __init__ has stored
            if isinstance(held, luigi.LocalTarget):
                vars(task)[name] = targets.get(artifact_of(held).name, held)
        task.output = lambda: staged  # type: ignore[method-assign]

    def _run_observed(self, task: luigi.Task, artifacts: list[Artifact]) -> None:
        order = self.order
        local = [artifact for artifact in artifacts if isinstance(artifact, LocalArtifact)]
        begin = Begin(
            declared=self._absolute(order.declared),
            outputs=self._absolute(artifact.name for artifact in local if isinstance(artifact, InPlaceArtifact)),
            staging=self._absolute({self._stable.folder_of(artifact.name) for artifact in local}),
            unhashed=self._absolute(order.unhashed),
        )
        self._observer.begin(order.snapshot, snapshot.load(order.snapshot).modules.values(), begin, environment_now())
        if not order.is_tracked:
            self.ignore("/")
        try:
            steps = task.run()
            if inspect.isgenerator(steps):
                self._follow(steps)
            _return_to(self.folder)
            for held in vars(task).values():
                if isinstance(held, io.IOBase) and not held.closed:
                    held.flush()
            self._note_what_was_loaded_earlier()
        except BaseException:
            _return_to(self.folder)
            self._keep_scratch_if_it_holds_moved_files(local)
            raise
        finally:
            self._outcome.observation = self._observer.end()
        if order.imports_by_name or _has_started_pool():
            _doubt_edited(self._outcome.observation)

    def _absolute(self, names: Iterable[str]) -> list[bytes]:
        return [os.fsencode(os.path.join(self.folder, name)) for name in names]

    def _note_what_was_loaded_earlier(self) -> None:
        """The driver and the fork server read these files before the attempt began, so the kernel did not see it."""
        if self.order.imports_by_name:
            for name, module in list(sys.modules.items()):
                path = getattr(module, "__dict__", {}).get("__file__")
                if path and path.endswith(".py") and is_project(name, path):
                    self._observer.saw(path, How.NAMED)
        if any(name.startswith(("matplotlib", "mplhep")) for name in self.order.libraries):
            self._observer.saw("matplotlibrc", How.NAMED)
        if self._observer.obstacle and _has_started_pool():
            for name in self.order.named:
                self._observer.saw(name, How.NAMED)

    def _keep_scratch_if_it_holds_moved_files(self, outputs: list[LocalArtifact]) -> None:
        for folder in (self._stable.folder_of(artifact.name) for artifact in outputs[:1]):
            if self._scratch and leftovers.holds_moved_files(folder) and os.listdir(self._scratch):
                shutil.copytree(self._scratch, os.path.join(folder, "scratch"), symlinks=True)

    def _counted(self, reads: set[Read]) -> list[Read]:
        """A config file that is an input counts whole already. One that the attempt has written is its own work."""
        counted = config.counted(reads)
        if not counted:
            return []
        written = self._outcome.observation.written if self._outcome.observation else []
        passed_over = {*written, *self.order.declared}
        return [read for read in counted if read.file not in passed_over and STAGING_PREFIX not in read.file]

    def _connect(self, task: Any) -> None:
        def teller(kind: str) -> Callable[[Any], None]:
            return lambda value: self.tell(kind, value)

        task.set_tracking_url = teller("tracking_url")
        task.set_status_message = teller("status_message")
        task.set_progress_percentage = teller("progress_percentage")
        task.decrease_running_resources = teller("decrease_resources")
        task.scheduler_messages = self._inbox if task.accepts_messages else None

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
            with self.engines_own():
                outputs = [artifact_of(target) for task in tasks for target in flatten(task.output())]
            provided = [artifact.name for artifact in outputs if isinstance(artifact, LocalArtifact)]
            self._outcome.yields.append(keys)
            self.yielded += tasks
            if not satisfied.issuperset(keys):
                self._link.send(Needs(self.order.tag, [PackedTask.of(task) for task in tasks]))
                if not self._inbox.await_resume():
                    raise _Paused
            with self.engines_own():
                file_view.look_again()
                for name in provided:
                    signature(name)  # another host may have made it just now
                paths = needed.paths
            self._observer.declare(self._absolute(provided))


@contextlib.contextmanager
def _restoring_folder() -> Iterator[None]:
    home = os.getcwd()
    try:
        yield
    finally:
        _return_to(home)


def _return_to(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # the task has removed the folder that it was in
        if os.getcwd() == folder:
            return
    os.chdir(folder)


_secret_values = functools.cache(secret_variables)


def _has_started_pool() -> bool:
    return any(name in sys.modules for name in _POOL_STARTERS)


def _doubt_edited(seen: Observation) -> None:
    """The task may have used the snapshot's text of an edited file or the new text, so the file counts as changed."""
    edited = set(map(file_name, pinned_files.edited()))
    seen.uses = [Use(use.kind, use.name, uses.CHANGED) if use.name in edited else use for use in seen.uses]


def _pickled_changes(before: dict[str, Any], after: dict[str, Any]) -> bytes:
    """Pickle the small attributes that `run()` has set, for event handlers and `complete()` in the driver."""
    changes = {}
    for name, value in after.items():
        if name not in before or before[name] is not value:
            with contextlib.suppress(Exception):
                if sys.getsizeof(value) + len(pickled := pickle.dumps(value)) < _LARGEST_ATTRIBUTE:
                    changes[name] = pickled
    return pickle.dumps(changes) if changes else b""
