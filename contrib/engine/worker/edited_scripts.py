"""An edit to a script during a run must not break the run. A command then gets the script as it was."""

import os
import re
import shlex

from contrib.engine.base import pinned_files
from contrib.engine.tracking import scripts
from contrib.engine.worker import snapshot
from contrib.engine.worker.messages import Order


def with_pinned_scripts(command: str, order: Order, began_ns: int) -> str:
    """Replace each script that has been edited since the run began by a copy of it as it was."""
    for name in order.named:
        path = os.path.abspath(name)
        pinned = pinned_files.pinned().get(path)
        if name not in command or pinned is None or name in order.outputs or name in order.declared:
            continue
        if not name.endswith(scripts.ENDINGS) and not pinned.startswith(b"#!"):
            continue
        if os.path.exists(path) and os.stat(path).st_ctime_ns >= began_ns:  # the task may have written it
            continue
        files = {file: text for file, text in scripts.script(path).files.items() if text}
        if any(pinned_files.on_disk(file) != text for file, text in files.items()):
            copies = {file: snapshot.copy_of(order.snapshot, file, text) for file, text in files.items()}
            alone = re.compile(rf"(?<![^\s;&|(])(?<!> )(\./)?{re.escape(name)}(?![^\s;&|)])")
            command = alone.sub(shlex.quote(copies.get(path, name)).replace("\\", r"\\"), command)
    return command
