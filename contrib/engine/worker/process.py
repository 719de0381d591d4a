"""A process that runs attempts one after another. Each gets its own log, and starts from the same environment."""

import contextlib
import faulthandler
import logging
import os
import sys
from traceback import print_exc, walk_stack
from typing import Any

from contrib.engine.observing.observer import Observer
from contrib.engine.tracking import live_values
from contrib.engine.worker import attempt, snapshot
from contrib.engine.worker.messages import Ending, Link, Order, Outcome
from contrib.engine.worker.shared_state import SharedState
from contrib.engine.worker.shell import environment_now

RUN_VARIABLE = "GREENPIPE_RUN"
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "GREENPIPE_CPUS"),
)


def limit_threads(cpus: int) -> None:
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(cpus)))
    if "numpy" in sys.modules:  # loaded libraries have already read those variables
        import threadpoolctl

        threadpoolctl.threadpool_limits(cpus)
    if "pyarrow" in sys.modules:
        sys.modules["pyarrow"].set_cpu_count(cpus)


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in walk_stack(sys._getframe()))


def _plot_style(table: str) -> list[tuple[str, object]]:
    if "matplotlib" not in sys.modules:
        return []
    return [item for item in dict.items(getattr(sys.modules["matplotlib"], table)) if not item[0].startswith("backend")]


class TaskProcess:
    def __init__(self, observer: Observer, *, elsewhere: bool) -> None:
        """A process that is `elsewhere` was not forked from the driver."""
        self._is_stranger = elsewhere
        # `python` in a command is this Python, also under cron and in a venv that was never activated.
        if not elsewhere:  # a job's script has done so, before the `setup` lines that may choose another
            os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        os.environ.setdefault("MPLBACKEND", "agg")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        faulthandler.enable()
        logger = logging.getLogger("luigi-interface")
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.handlers = [handler for handler in logger.handlers if type(handler) is not logging.StreamHandler]
        logger.addHandler(logging.StreamHandler(sys.stderr))
        self._observer = observer
        self._shared = SharedState()
        if "numpy.random" in sys.modules:  # or every forked process would draw the same numbers
            sys.modules["numpy.random"].seed()
        self._cpus = 0
        self._environment: dict[bytes, bytes] = {}
        sys.addaudithook(self._keep_imported_variables)

    def _keep_imported_variables(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A module sets its variables only when first imported, so the next task would lack them."""
        if event == "os.putenv" and _is_importing():
            self._environment[arguments[0]] = arguments[1]

    def run(self, order: Order, link: Link) -> Outcome:
        cpus = order.request.cpus or 1
        if cpus != self._cpus:
            limit_threads(cpus)
            os.environ[RUN_VARIABLE] = order.run
            self._cpus, self._environment = cpus, environment_now().copy()
        try:
            _open_log(order.log)
        except OSError as error:
            return Outcome(order.tag, order.tag, f"cannot write its log {order.log}: {error.strerror}", Ending.REFUSED)
        if self._is_stranger:
            if cause := _load_project(order):
                return Outcome(order.tag, order.tag, cause, Ending.REFUSED)
            self._is_stranger = False
            self._environment = environment_now().copy()
        streams, style = (sys.stdout, sys.stderr), _plot_style("rcParams")
        self._shared.note(order.globals)
        outcome = attempt.Attempt(order, link, self._observer).run()
        outcome.spent |= order.single_use or self._shared.has_changed(order.globals)
        outcome.spent |= bool(order.request.gpus)  # an idle process would keep the GPU's memory from the next task
        outcome.spent |= _plot_style("rcParams") != (style or _plot_style("rcParamsOrig"))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
        sys.stdout, sys.stderr = streams
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        if environment_now() != self._environment:
            os.environ.clear()
            os.environb.update(self._environment)
        return outcome


def _load_project(order: Order) -> str:
    """In a cluster job: import the project as the driver has it. Return why that failed, or an empty text."""
    try:
        snapshot.enter(order.snapshot, order.task.name.module)
    except Exception as error:
        print_exc()
        return f"its module cannot be imported on the node: {error!r}"
    live_values.snapshot_folder = snapshot.load(order.snapshot).folder
    for module, name, known in order.constants:
        if module in sys.modules and live_values.constant(module, name) != known:
            return (
                f"{module}.{name} has another value in its job than when it was planned. "
                "Make it a parameter or a config value or, if it describes the machine, set it in run()."
            )
    return ""


def _open_log(path: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    try:
        log = os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        log = os.open(path, flags, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
