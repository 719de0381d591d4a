"""The program that a cluster job runs. Queued jobs name this module, so it stays here from release to release."""

import os
import signal
import sys

from contrib.clusters.batch.pilot import Pilot
from contrib.clusters.batch.spool import Spool


def main(folder: str, group: str, latency_wait: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        Pilot(Spool(folder), group, os.environ["GREENPIPE_JOB"], latency_wait=float(latency_wait)).run()
    except FileNotFoundError:
        if os.path.isdir(os.path.join(folder, "todo")):  # otherwise the run has ended and removed its spool
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
