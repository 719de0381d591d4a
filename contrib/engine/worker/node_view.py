"""A node may remember an older version of a file. It must prove that it sees what the driver saw."""

import os
import time

import msgspec

from contrib.digests import digest
from contrib.engine.outputs.artifacts import signature
from contrib.engine.state import file_view
from contrib.engine.worker.messages import Order
from contrib.files import STAGING_PREFIX, write_whole

_PATIENCE_WITH_CACHES = (0.1, 0.5, 2, 0)


def refresh_view(order: Order) -> str:
    """Make sure that this host sees the files as the driver did. Return an input for which that fails."""
    file_view.look_again()
    for name in order.files_written:
        file_view.refresh_folder(os.path.dirname(name).partition(STAGING_PREFIX)[0])
    return first_unseen(order.signatures)


def write_list(folder: str, signatures: dict[str, str | None]) -> str:
    content = msgspec.msgpack.encode(signatures)
    path = os.path.join(folder, f"inputs-{digest(content)}")
    write_whole(path, content)
    return path


def read_list(path: str) -> dict[str, str | None]:
    with open(path, "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=dict[str, str | None])


def first_unseen(signatures: dict[str, str | None]) -> str:
    for name, expected in signatures.items():
        for pause in _PATIENCE_WITH_CACHES:
            # Looking is what refreshes the view. Some inputs have no signature to compare.
            if signature(name) == expected or not expected:
                break
            time.sleep(pause)
            file_view.look_again()
        else:
            return name
    return ""
