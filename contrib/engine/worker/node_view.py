"""A node may remember an older version of a file. It must prove that it sees what the driver saw."""

import os
import time

from contrib.engine.outputs.artifacts import signature
from contrib.engine.state import file_view
from contrib.engine.worker import snapshot
from contrib.engine.worker.messages import Order
from contrib.files import STAGING_PREFIX

_PATIENCE_WITH_CACHES = (0.1, 0.5, 2, 0)


def refresh_view(order: Order) -> str:
    """Make sure that this host sees the files as the driver did. Return an input for which that fails."""
    file_view.look_again()
    for name in order.files_written:
        file_view.refresh_folder(os.path.dirname(name).partition(STAGING_PREFIX)[0])
    if order.signatures and snapshot.load(order.snapshot).folder != os.getcwd():  # it has copies of its own
        return ""
    for name, expected in order.signatures.items():
        for pause in _PATIENCE_WITH_CACHES:
            if signature(name) == expected:
                break
            time.sleep(pause)
            file_view.look_again()
        else:
            return name
    return ""
