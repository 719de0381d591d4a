"""What a task's code may ask about the current run and earlier ones."""

from contrib.engine.base import pinned_files
from contrib.engine.base.naming import file_name
from contrib.engine.base.settings import folder
from contrib.engine.state.file_makers import FileMakers
from contrib.engine.state.journal import Journal
from contrib.engine.state.journal_index import By
from contrib.engine.worker import attempt


def current_run() -> str:
    """Return a text that stays the same during one run. Use it as the key for a cache of what is on disk."""
    if attempt.current:
        return attempt.current.order.run
    return f"plan {pinned_files.generation}"


def made_by(path: str) -> str | None:
    """Return the task that last made this file, such as "Select(index=3)", or None if no task has made it."""
    record = FileMakers(Journal(folder("state")), By.OUTPUT).get(file_name(path))
    return record.key if record else None
