"""A whole run: plan, lock the files, drive, and check last that what was asked for is complete."""

import contextlib
import os
import sys
import time

import luigi

from contrib.engine.base import extensions, hooks, luigi_patches, pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import greenpipe
from contrib.engine.display import explain
from contrib.engine.display.live import Display
from contrib.engine.outputs.staging_cleanup import StagingCleanup
from contrib.engine.planning.goals import Goals
from contrib.engine.planning.graph import Kind, Node, State, upstream_of, without_wrappers
from contrib.engine.planning.plan import Plan, open_plan, paused_collector
from contrib.engine.planning.tracked_task import TrackedTask
from contrib.engine.run import events
from contrib.engine.run.admission import PROBLEMS_LISTED, Admission
from contrib.engine.run.driver import Driver
from contrib.engine.run.executors import ExecutorFactory, Executors, RunContext, placement
from contrib.engine.run.orders import Orders
from contrib.engine.run.publish import Publisher
from contrib.engine.run.run_record import ROOTS_KEPT, RunRecorder, new_run_id, settle_failures
from contrib.engine.run.sharing import share_results
from contrib.engine.run.signals import Signals
from contrib.engine.run.stale_marks import update_marks
from contrib.engine.run.temporaries import Temporaries
from contrib.engine.scheduler import projects
from contrib.engine.scheduler.client import SchedulerClient
from contrib.engine.scheduler.schedulers import Schedulers
from contrib.engine.state.entries import Run
from contrib.engine.state.run_history import Outcome, Request
from contrib.engine.state.run_locks import RunLock, command_line
from contrib.engine.tracking import disk_cache
from contrib.engine.tracking.live_values import OldBytecode
from contrib.engine.worker import seeds
from contrib.engine.worker.snapshot import SnapshotWriter
from contrib.errors import UserError
from contrib.text import count, duration

_PASSES = 3
_UNSUCCESSFUL = (State.FAILED, State.MISSING, State.BROKEN)


class Session:
    def __init__(
        self, settings: greenpipe, workers: int, central: SchedulerClient | None, factory: ExecutorFactory
    ) -> None:
        self._settings, self._workers, self._central, self._factory = settings, workers, central, factory
        self._run = new_run_id()
        self._began = time.time()
        self._recorder = RunRecorder(self._run, command_line(), self._began)
        self._display = Display(self._recorder.tally, quiet=settings.quiet, plain=settings.debug)
        self._ran: dict[Node, None] = {}
        self._nodes: list[Node] = []
        self._requested: list[Node] = []
        self._driver: Driver | None = None
        self._logs: dict[str, str] = {}
        self._may_yield = False
        self._signals = Signals(self._finish_gently)
        self.interrupted = False
        self.problem = ""
        """What stopped the run, if that was no task's failure."""

    def run(self, tasks: list[luigi.Task], *, reported: bool = True, request: Request | None = None) -> bool:
        succeeded = False
        if not self._settings.dry_run:
            self._recorder.begin(request)
        seeds.note_state()
        try:
            succeeded = self._run_in_extensions(tasks)
        except UserError as error:
            self.problem = str(error)
        except OSError as error:
            self.problem = f"{error.filename or 'The run stopped'}: {error.strerror or error}."
        except UnicodeEncodeError as error:
            name = os.fsencode(error.object).decode(errors="backslashreplace")
            self.problem = f"{name}: this name is not UTF-8, so it cannot be recorded. Rename the file."
        except KeyboardInterrupt:
            self.interrupted = True
            self.problem = "Interrupted. The next run continues from here."
        except Exception as error:
            self._recorder.end(Outcome.FAILED, f"{type(error).__name__}: {error}")
            raise
        self._recorder.end(self._outcome(succeeded), self.problem)
        if self.problem:
            self._display.say(self.problem)
        if reported and not self._settings.dry_run and not self.interrupted:
            report = self.report(tasks, succeeded)
            hooks.call(report)
            for extension in extensions.active:
                extension.run_ended(report)
        return succeeded

    def _outcome(self, succeeded: bool) -> Outcome:
        if succeeded:
            return Outcome.SUCCEEDED if self._ran else Outcome.NOTHING_TO_DO
        if self.problem and not self.interrupted:
            return Outcome.FAILED
        if any(node.state in _UNSUCCESSFUL for node in self._nodes) and not self.interrupted:
            return Outcome.FAILED
        return Outcome.STOPPED

    def _run_in_extensions(self, tasks: list[luigi.Task]) -> bool:
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(pinned_files.pinning({}))
            cleanup.enter_context(self._signals.handled())
            errors = [cleanup.enter_context(item.surround(tasks, self._workers)) for item in extensions.active]
            complete = self._plan_and_run(tasks, cleanup)
        self.problem = "\n".join(filter(None, errors))
        return complete and not self.problem

    def _finish_gently(self) -> None:
        if self._driver:
            self._driver.stopping = True

    def _leaves_jobs(self) -> bool:
        return self._signals.host_is_leaving or self._lock.was_taken_over()

    def _plan_and_run(self, tasks: list[luigi.Task], cleanup: contextlib.ExitStack) -> bool:
        with paused_collector():
            self._open(cleanup)
            self._goals = Goals(self._plan, tasks, self._settings)
            self._judge()
        if any(isinstance(error, OldBytecode) for error in self._plan.errors.values()) and luigi_patches.is_command():
            self._nodes = []
            cleanup.close()
            self._recorder.discard()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        if self._settings.dry_run:
            self._admission.check(self._nodes)
            print(explain.dry_run(explain.in_order(self._requested)))
            return not self._admission.report_problems(self._nodes)
        events.trigger_planned(self._nodes, self._plan.errors)
        is_complete = self._settle()
        share_results(self._plan, self._nodes, self._display.note)
        if is_complete:
            self._conclude()
        return is_complete

    def _open(self, cleanup: contextlib.ExitStack) -> None:
        self._plan = open_plan(self._run, writes=not self._settings.dry_run)
        self._plan.shared  # noqa: B018  a mistyped place stops the run before any work
        self._ran = self._plan.ran
        self._lock = RunLock(self._plan.journal, self._run, command_line())
        self._admission = Admission(self._plan, self._lock, self._settings, self._display)
        if self._settings.dry_run:
            return
        projects.enter()
        cleanup.callback(self._lock.release)
        cleanup.callback(self._wind_up)
        note = self._display.note_once
        context = RunContext(
            self._run, self._lock, self._settings, self._workers, note, self._may_want, self._leaves_jobs
        )
        self._executors = cleanup.enter_context(contextlib.closing(Executors(self._factory, context)))
        self._executors["local"]  # starts the fork server now, before planning opens connections or fills memory
        self._schedulers = cleanup.enter_context(contextlib.closing(Schedulers(self._run, self._central)))

    def _judge(self) -> None:
        with paused_collector():
            self._goals.judge()
        self._nodes, self._requested = self._goals.nodes, self._goals.requested
        self._recorder.planned(self._requested, self._nodes)

    def _settle(self) -> bool:
        """Run passes until a new plan finds nothing to do. One is enough unless something changed meanwhile."""
        admission = self._admission
        passes = 0
        change = ""
        while pending := [node for node in self._nodes if not node.complete]:
            admission.check(pending)
            if any(node.state is State.BROKEN for node in pending):
                admission.report_problems(pending)
                self._schedulers.show(pending)
                return False
            if passes:
                self._explain_further_pass(passes, change, pending)
            # If another run has written the journal since we planned, we plan again before driving.
            if admission.lock(self._nodes) and not self._plan.journal.refresh():
                change = self._drive(pending)
                if not admission.conflict:
                    passes += 1
                    if self._cannot_go_on() or not (change or all(node.complete for node in pending)):
                        return False
            if admission.conflict:
                self._recorder.update(Outcome.PLANNING, f"It waits for {admission.conflict.holder}.")
            admission.wait_for_other_run()
            self._judge()
        return True

    def _explain_further_pass(self, passes: int, change: str, pending: list[Node]) -> None:
        if not change:
            stale = next((node for node in pending if node.reasons), pending[0])
            change = f"{stale.key}: {', '.join(stale.reasons)}"
        if passes < _PASSES:
            self._display.note(f"Something changed during the run, so it goes on. {change}.")
            return
        message = f"Still out of date after {_PASSES} passes, so it keeps changing. {change}."
        if "while it ran" in change:
            message += " A task must not write into its input."
        raise UserError(message)

    def _cannot_go_on(self) -> bool:
        if any(node.state in _UNSUCCESSFUL for node in self._nodes):
            return True
        was_stopped = bool(self._driver and self._driver.stopping)
        return was_stopped and not all(node.complete for node in self._nodes)

    def _temporaries(self) -> Temporaries:
        temporaries = Temporaries(self._requested, self._plan)
        if self._plan.has_temporaries:
            for node in (*self._nodes, *self._goals.beyond):
                if not node.complete:
                    temporaries.watch(node, node.upstream)
        return temporaries

    def _drive(self, pending: list[Node]) -> str:
        """Make one pass. Return what changed under it, if it cannot be the last."""
        self._may_yield = any(node.is_generator for node in pending if node.kind is not Kind.EXTERNAL)
        if self._may_yield:
            self._pin_code_of_all_tasks()
        self._executors.inherit(self._lock.writes)
        for cluster in sorted(self._admission.clusters):
            self._executors[cluster]  # opening it shows whether it can be reached
        self._announce(pending)
        self._recorder.remember_secrets(self._plan.journal, pending)
        plan, staging = self._plan, StagingCleanup()
        snapshots = SnapshotWriter(self._lock.folder, plan.fingerprints.codebase.modules)
        orders = Orders(plan, self._settings, snapshots, staging)
        publisher = Publisher(plan, staging, self._display)
        self._driver = Driver(
            plan,
            self._settings,
            self._schedulers,
            self._executors,
            orders,
            publisher,
            self._temporaries(),
            self._display,
            self._recorder,
            self._admission.admit,
        )
        try:
            self._driver.run(pending[::-1])
        finally:
            staging.close()
            self._nodes = list(upstream_of(self._requested))
            for node in self._nodes:
                if node.state is State.DONE:
                    plan.ran[node] = None
                elif node.state is State.FAILED:
                    self._logs[node.key] = orders.log_of(node)
        if self._driver.halted:
            raise UserError(self._driver.halted)
        if publisher.recheck_folders() and not self._driver.unsettled:
            return "An input changed"
        return self._driver.unsettled or ""

    def _pin_code_of_all_tasks(self) -> None:
        """A task may yield any other, so the snapshot must hold the code of all."""
        codebase = self._plan.fingerprints.codebase
        for cls in luigi_patches.registered_classes():
            if issubclass(cls, TrackedTask) and codebase.modules.get(cls.__module__):
                with contextlib.suppress(UserError):
                    codebase.of(cls)

    def _announce(self, pending: list[Node]) -> None:
        fresh = [node for node in self._nodes if node.complete]
        to_run = sum(node.does_work for node in pending)
        up_to_date = sum(node.does_work for node in fresh)
        self._admission.report_problems(pending)
        self._display.note(f"{count(to_run, 'task')} to run or check, {up_to_date:,} up to date.")
        self._display.expect([node for node in explain.in_order(self._requested) if not node.complete])
        self._schedulers.show([*pending, *fresh])

    def _may_want(self, key: str, cluster: str) -> bool:
        node = self._plan.graph.nodes.get(key)
        if node is None or node.state is State.UNSEEN:
            return self._may_yield
        return not node.complete and placement(node, self._settings)[0] == cluster

    def _conclude(self) -> None:
        """Everything is complete. Remove the last temporary outputs, and say what the run has done."""
        if not self._ran:
            self._schedulers.show_unchanged(self._requested, self._nodes)
        elif self._plan.has_temporaries and not self._settings.keep_temporary and self._lock.held:
            self._temporaries().release(self._nodes)
        for node in without_wrappers(self._requested):
            if node.record and node not in self._ran:
                for text in node.record.announced:
                    self._display.note(text)
        if self._ran and (edited := pinned_files.edited()):
            names = ", ".join(map(file_name, edited[:3]))
            self._display.say(f"{names} changed during the run, which used the earlier text. Run again to apply it.")
        restored = sum(bool(node.record and node.record.is_restored) for node in self._ran)
        ran = sum(node.kind is not Kind.WRAPPER for node in self._ran) - restored
        took = duration(time.time() - self._began)
        if restored:
            self._display.note(f"Ran {count(ran, 'task')} and restored {restored:,} in {took}.")
        elif ran:
            self._display.note(f"Ran {count(ran, 'task')} in {took}.")
        else:
            self._display.note("Nothing to do.")

    def _wind_up(self) -> None:
        """Record the run, however it has ended."""
        journal = self._plan.journal
        complete = all(node.complete for node in self._nodes)
        try:
            self._mark_stale_results(complete)
            roots = [node.key for node in self._requested[:ROOTS_KEPT]]
            run = Run(self._run, command_line(), roots, self._began, time.time(), complete)
            settle_failures(journal, run, self._nodes)
            if self._lock.held:
                journal.add(run)
            if self._lock.held or self._plan.has_accepted or os.access(journal.folder, os.W_OK):
                journal.compact()
                disk_cache.save_all(journal.folder)
        except OSError:
            if complete:  # otherwise the run has failed already, perhaps for the same reason
                raise

    def _mark_stale_results(self, complete: bool) -> None:
        nodes, requested = self._nodes, self._requested
        if self._plan.force and not complete:  # forcing makes nothing stale, so ask a plan that forces nothing
            requested = Plan(self._plan.journal, self._run).judged(node.task for node in requested)
            nodes = list(upstream_of(requested))
        # While another run holds these files, it is for that run to say what is stale.
        stale = update_marks(self._plan.journal, nodes, requested, add=not self._admission.conflict)
        for name in stale[:PROBLEMS_LISTED]:
            self._display.say(f"{name} is from an earlier run, and is marked stale.")

    def history(self) -> luigi_patches.History:
        if self._settings.dry_run:
            return []
        return events.history(self._requested, self._nodes, self._ran)

    def report(self, tasks: list[luigi.Task], succeeded: bool) -> hooks.RunReport:
        failures = {node.key: "; ".join(node.reasons) for node in self._nodes if node.state in _UNSUCCESSFUL}
        if self.problem:
            failures["run"] = self.problem
        requested = [node.key for node in self._requested] or [task.get_task_family() for task in tasks]
        ran = [node.key for node in self._ran]
        return hooks.RunReport(succeeded, requested, ran, failures, self._logs, time.time() - self._began)
