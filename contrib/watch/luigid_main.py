"""Luigi's own `luigid`, with one more call, which makes many. A request costs it ten times what a task does."""

from typing import Any

from luigi.cmdline import luigid
from luigi.scheduler import RPC_METHODS, Scheduler, rpc_method


def call_each(self: Scheduler, calls: list[tuple[str, dict[str, Any]]]) -> None:
    for method, arguments in calls:
        if method in RPC_METHODS:
            getattr(self, method)(**arguments)


if __name__ == "__main__":
    Scheduler.call_each = rpc_method()(call_each)  # type: ignore[attr-defined]
    luigid()
