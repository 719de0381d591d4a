"""A whole run: plan, claim the files, drive, and check last that what was asked for is complete."""

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import luigi
from luigi import Event

from contrib.engine import explain, extensions, hooks, luigi_private, resources, seeds, sources
from contrib.engine.aftermath import drop_settled_failures, is_news
from contrib.engine.board import Board
from contrib.engine.central import Central
from contrib.engine.claims import Claim, Holder, OtherRun, command_line
from contrib.engine.code.live import OldBytecode
from contrib.engine.code.store import stores
from contrib.engine.display import Display, count, duration
from contrib.engine.driver import Driver
from contrib.engine.fleet import Fleet, Places, Site, placement
from contrib.engine.freshness import Plan
from contrib.engine.goals import Goals
from contrib.engine.graph import Kind, Node, State, sources_of, upstream_of
from contrib.engine.journal import Journal, Run
from contrib.engine.marks import update_marks
from contrib.engine.naming import file_name
from contrib.engine.process import RUN_VARIABLE
from contrib.engine.publish import Publisher, protected_message
from contrib.engine.settings import folder, greenpipe
from contrib.engine.shape import record_shape
from contrib.engine.snapshot import SnapshotWriter
from contrib.engine.task import Task
from contrib.engine.temporaries import Temporaries
from contrib.errors import UserError

_PASSES = 3
_PROBLEMS_LISTED = 10
_FRESH_SHOWN = 5000
"""The most up-to-date tasks that a run shows in a scheduler not our own, where each costs a request."""


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Planning makes many objects and frees none, so the cycle collector would only walk them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if luigi_private.is_command():  # the plan lasts as long as the process
            gc.freeze()
        if enabled:
            gc.enable()


def open_plan(run: str = "") -> Plan:
    for extension in extensions.active:
        extension.run_started()
    resources.by_class.clear()
    for store in stores:
        store.load(folder("state"))
    return Plan(Journal(folder("state")), run)


class Session:
    def __init__(self, settings: greenpipe, workers: int, central: Central | None, places: Places) -> None:
        self._settings, self._workers, self._central, self._places = settings, workers, central, places
        self._run = time.strftime("%m%d%H%M%S") + os.urandom(3).hex()
        self._display = Display(quiet=settings.quiet, plain=settings.debug)
        self._began = time.time()
        self._most_shown = None if central and central.own else _FRESH_SHOWN
        self._ran: dict[Node, None] = {}
        self._clusters: set[str] = set()
        self._checked: set[Node] = set()
        self._obstacle: tuple[OtherRun, Holder, str] | None = None
        self._nodes: list[Node] = []
        self._requested: list[Node] = []
        self._driver: Driver | None = None
        self._logs: dict[str, str] = {}
        self.interrupted = self._may_yield = False
        self.problem = ""

    def run(self, tasks: list[luigi.Task], *, reported: bool = True) -> bool:
        succeeded = False
        seeds.note_state()
        try:
            with contextlib.ExitStack() as cleanup:
                cleanup.enter_context(sources.pinning({}))
                cleanup.enter_context(self._signals())
                earlier = [cleanup.enter_context(item.surround(tasks, self._workers)) for item in extensions.active]
                complete = self._attempt(tasks, cleanup) and not any(earlier)
            succeeded, self.problem = complete, "\n".join(filter(None, earlier))
        except UserError as error:
            self.problem = str(error)
        except OSError as error:
            self.problem = f"{error.filename or 'The run stopped'}: {error.strerror or error}."
        except KeyboardInterrupt:
            self.interrupted, self.problem = True, "Interrupted. The next run continues from here."
        if self.problem:
            self._display.say(self.problem)
        if reported and not self._settings.dry_run and not self.interrupted:
            report = self.report(tasks, succeeded)
            hooks.call(report)
            for extension in extensions.active:
                extension.run_ended(report)
        return succeeded

    def _attempt(self, tasks: list[luigi.Task], cleanup: contextlib.ExitStack) -> bool:
        settings = self._settings
        with paused_collector():
            self._plan = plan = open_plan(self._run)
            self._ran = plan.ran
            self._claim = Claim(plan.journal, self._run, command_line())
            if not settings.dry_run:
                site = Site(self._run, self._claim, settings, self._workers, self._display.note_once, self._may_want)
                cleanup.callback(self._claim.release)
                cleanup.callback(self._wind_up)
                self._fleet = cleanup.enter_context(contextlib.closing(Fleet(self._places, site)))
                self._fleet["local"]  # forks its template now, before planning opens connections or fills memory
                self._board = cleanup.enter_context(contextlib.closing(Board(self._run, self._central, self._workers)))
            goals = Goals(plan, tasks, settings)
            self._judge(goals)
        if any(isinstance(error, OldBytecode) for error in plan.errors.values()) and luigi_private.is_command():
            self._nodes = []
            cleanup.close()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        if settings.dry_run:
            self._check(self._nodes)
            print(explain.dry_run(explain.in_order(goals.requested)))
            return not self._report_problems(self._nodes)
        self._trigger_planning_events()
        succeeded = self._settle(goals)
        if succeeded:
            self._say_what_stands()
        return succeeded

    def _judge(self, goals: Goals) -> None:
        with paused_collector():
            goals.judge()
        self._nodes, self._requested = goals.nodes, goals.requested

    def _settle(self, goals: Goals) -> bool:
        """Run passes until a new plan finds nothing to do. One is enough unless something changed meanwhile."""
        passes, why = 0, ""
        while pending := [node for node in self._nodes if not node.complete]:
            self._check(pending)
            if any(node.state is State.BROKEN for node in pending):
                self._report_problems(pending)
                self._board.show(pending[: self._most_shown])
                return False
            if passes:
                stale = next((node for node in pending if node.reasons), pending[0])
                why = why or f"{stale.key}: {', '.join(stale.reasons)}"
                if passes == _PASSES:
                    advice = " A task must not write into its input, or hard-link a large one." * (
                        "while it ran" in why
                    )
                    raise UserError(f"Still out of date after {_PASSES} passes, so it keeps changing. {why}.{advice}")
                self._display.note(f"Something changed during the run, so it goes on. {why}.")
            if not self._take(self._nodes) or self._plan.journal.refresh():
                self._wait_for_obstacle()
            else:
                passes += 1
                why = self._drive(goals, pending)
                if self._obstacle:
                    passes -= 1
                    self._wait_for_obstacle()
                elif self._cannot_go_on() or not (why or all(node.complete for node in pending)):
                    return False
            self._judge(goals)
        if not self._ran:
            self._board.show_unchanged(self._requested, self._nodes[: self._most_shown])
        elif self._plan.has_temporaries and not self._settings.keep_temporary and self._claim.held:
            self._temporaries(goals).release(self._nodes)
        return True

    def _cannot_go_on(self) -> bool:
        failed = any(node.state in (State.FAILED, State.MISSING, State.BROKEN) for node in self._nodes)
        return failed or bool(self._driver and self._driver.stopping and not all(node.complete for node in self._nodes))

    def _temporaries(self, goals: Goals) -> Temporaries:
        temporaries = Temporaries(self._requested)
        for node in (*self._nodes, *goals.beyond) if self._plan.has_temporaries else ():
            if not node.complete:
                temporaries.watch(node, node.upstream)
        return temporaries

    def _drive(self, goals: Goals, pending: list[Node]) -> str:
        codebase = self._plan.fingerprints.codebase
        if any(node.is_generator for node in pending if node.kind is not Kind.EXTERNAL):
            for cls in luigi_private.registered_classes():  # pin the code of whatever they may yield
                if issubclass(cls, Task) and codebase.modules.get(cls.__module__):
                    with contextlib.suppress(UserError):
                        codebase.of(cls)
        work = [node for node in pending if node.kind in (Kind.OURS, Kind.PLAIN)]
        fresh = [node for node in self._nodes if node.complete]
        self._may_yield = any(node.is_generator for node in work)
        self._fleet.inherit(self._claim.writes)
        for cluster in sorted(self._clusters):
            self._fleet[cluster]  # opening it shows whether it can be reached
        self._report_problems(pending)
        up_to_date = sum(node.kind in (Kind.OURS, Kind.PLAIN) for node in fresh)
        self._display.note(f"{count(len(work), 'task')} to run or check, {up_to_date:,} up to date.")
        self._display.expect([node for node in explain.in_order(self._requested) if not node.complete])
        self._board.show([*pending, *fresh[: self._most_shown]])
        publisher = Publisher(
            self._plan, self._settings, SnapshotWriter(self._claim.folder, codebase.modules), self._display.say
        )
        parts = self._board, self._fleet, publisher, self._temporaries(goals), self._display
        self._driver = Driver(self._plan, self._settings, *parts, self._admit)
        try:
            self._driver.run(pending[::-1])
        finally:
            self._display.close()
            publisher.close()
            self._nodes = list(upstream_of(self._requested))
            for node in self._nodes:
                if node.state is State.DONE:
                    self._plan.ran[node] = None
                elif node.state is State.FAILED:
                    self._logs[node.key] = publisher.log_of(node)
        if self._driver.halted:
            raise UserError(self._driver.halted)
        changed = publisher.recheck_folders()
        return self._driver.unsettled or ("An input changed" if changed else "")

    def _may_want(self, key: str, cluster: str) -> bool:
        node = self._plan.graph.nodes.get(key)
        if node is None or node.state is State.UNSEEN:
            return self._may_yield
        return not node.complete and placement(node, self._settings)[0] == cluster

    def _admit(self, nodes: list[Node]) -> bool:
        self._check(nodes)
        self._report_problems(nodes)
        if not self._take([*nodes, *(dep for node in nodes for dep in node.deps)]):
            return False
        self._display.expect(nodes)
        return True

    def _check(self, nodes: list[Node]) -> None:
        """Refuse now what is certain to be refused later."""
        for node in nodes:
            if (
                node.state in (State.STALE, State.WAITING)
                and node.kind is not Kind.WRAPPER
                and node not in self._checked
            ):
                self._checked.add(node)
                if isinstance(node.task, Task) and resources.member(node.task, "check"):
                    node.task.check()
                cluster = placement(node, self._settings)[0]
                for extension in extensions.active:
                    extension.check(node.task, cluster)
                self._clusters.add(cluster)
                for artifact in node.outputs if node.kind is Kind.OURS and node.state is State.STALE else ():
                    if artifact.protected and not self._settings.replace_protected and artifact.exists():
                        raise UserError(protected_message(artifact, node))

    def _report_problems(self, nodes: list[Node]) -> bool:
        problems = dict.fromkeys(
            reason if node.state is State.BROKEN else f"MISSING {node.key}: {reason}"
            for node in nodes
            if node.state is State.BROKEN or node.state is State.MISSING
            for reason in node.reasons
        )
        for node in nodes:
            for artifact in node.outputs if node.state is State.MISSING else ():
                if maker := self._plan.graph.maker(artifact.name):
                    problems[f"{maker.key} makes {artifact.name}: require that task, and not the file."] = None
        for problem in list(problems)[:_PROBLEMS_LISTED]:
            self._display.say(problem, "bold red")
        if len(problems) > _PROBLEMS_LISTED:
            self._display.say(f"and {len(problems) - _PROBLEMS_LISTED:,} more")
        return bool(problems)

    def _take(self, nodes: list[Node]) -> bool:
        """Claim what these nodes may write, and what they read."""
        writes: list[str] = []
        reads: list[str] = []
        for node in nodes:
            names = [artifact.name for artifact in node.outputs]
            if node.kind is Kind.EXTERNAL or (node.complete and not any(item.temporary for item in node.outputs)):
                reads += names
            elif node.kind is not Kind.WRAPPER:
                writes += names or [node.key]
        self._obstacle = self._claim.extend(writes, reads)
        return self._obstacle is None

    def _wait_for_obstacle(self) -> None:
        if self._obstacle:
            other, holder, name = self._obstacle
            if holder.run == os.environ.get(RUN_VARIABLE):
                raise UserError(f"A task has started a run that needs {name}, which its own run holds. Use `yield`.")
            self._obstacle = None
            self._plan.just_seen.clear()
            self._plan.journal.flush()
            self._claim.release()  # two runs that each kept theirs could wait for each other
            self._display.note(f"Waiting for {holder}, which also uses {name}.")
            while other.is_alive():
                time.sleep(0.1)
            self._plan.journal.refresh()

    def _trigger_planning_events(self) -> None:
        for node in self._nodes if luigi_private.has_event_handlers() else ():
            task = node.task
            if node.state is State.BROKEN:
                task.trigger_event(Event.BROKEN_TASK, task, self._plan.errors[node])
            elif node.complete or node.state is State.MISSING:
                task.trigger_event(Event.DEPENDENCY_PRESENT if node.complete else Event.DEPENDENCY_MISSING, task)
            for dep in node.deps if not node.complete else ():
                task.trigger_event(Event.DEPENDENCY_DISCOVERED, task, dep.task)

    def _say_what_stands(self) -> None:
        for node in sources_of(self._requested):
            for text in node.record.announced if node.record and node not in self._ran else ():
                self._display.note(text)
        if edited := sources.edited() if self._ran else ():
            names = ", ".join(map(file_name, edited[:3]))
            self._display.say(f"{names} changed during the run, which used the earlier text. Run again to apply it.")
        took = duration(time.time() - self._began)
        ran = sum(node.kind is not Kind.WRAPPER for node in self._ran)
        self._display.note(f"Ran {count(ran, 'task')} in {took}." if ran else "Nothing to do.")

    def _wind_up(self) -> None:
        journal, complete = self._plan.journal, all(node.complete for node in self._nodes)
        with contextlib.suppress(*(() if complete else (OSError,))):
            nodes, requested = self._nodes, self._requested
            if self._plan.force and not complete:  # forcing makes nothing stale, so ask a plan that forces nothing
                requested = Plan(journal, self._run).judged(node.task for node in requested)
                nodes = list(upstream_of(requested))
            # While another run holds these files, it is for that run to say what is stale.
            for name in update_marks(journal, nodes, requested, add=not self._obstacle)[:_PROBLEMS_LISTED]:
                self._display.say(f"{name} is from an earlier run, and is marked stale.")
            roots = [node.key for node in self._requested[:20]]
            run = Run(self._run, command_line(), roots, self._began, time.time(), complete)
            drop_settled_failures(journal, run, self._nodes)
            if self._claim.held or (self._nodes and is_news(journal, run)):
                record_shape(self._plan, run, self._nodes)
                journal.add(run)
            if self._claim.held or self._settings.accept_existing or os.access(journal.folder, os.W_OK):
                journal.compact()
                for store in stores:
                    store.save(journal.folder)

    @contextlib.contextmanager
    def _signals(self) -> Iterator[None]:
        """SIGTERM is taken like Ctrl-C. SIGUSR1 lets what is running finish, as in Luigi."""

        def finish_gently(*_: Any) -> None:
            if self._driver:
                self._driver.stopping = True

        handlers: dict[int, Any] = {signal.SIGTERM: signal.default_int_handler, signal.SIGUSR1: finish_gently}
        if threading.current_thread() is not threading.main_thread():
            handlers = {}
        previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def history(self) -> luigi_private.History:
        """The run as Luigi's execution summary reads it."""
        history: luigi_private.History = []
        if self._settings.dry_run:
            return history
        # Like Luigi, it does not count what lies behind a task that was complete all along.
        busy = [*(node for node in self._nodes if not node.complete), *self._ran]
        met = [other for node in busy for other in node.upstream]
        for node in dict.fromkeys([*self._requested, *busy, *met]):
            if node.state is State.BROKEN:
                history.append((node.task, "UNKNOWN", False))
                continue
            complete = node.complete or node.state is State.UNSEEN  # the last plan had no need to look at it
            if node in self._ran or not complete:
                history.append((node.task, "PENDING", node.kind is not Kind.EXTERNAL))
            if complete or node.state is State.FAILED:
                history.append((node.task, "DONE" if complete else "FAILED", False))
        return history

    def report(self, tasks: list[luigi.Task], succeeded: bool) -> hooks.RunReport:
        bad = (State.FAILED, State.MISSING, State.BROKEN)
        failures = {node.key: "; ".join(node.reasons) for node in self._nodes if node.state in bad}
        failures.update({"run": self.problem} if self.problem else {})
        requested = [node.key for node in self._requested] or [task.get_task_family() for task in tasks]
        ran = [node.key for node in self._ran]
        return hooks.RunReport(succeeded, requested, ran, failures, self._logs, time.time() - self._began)
