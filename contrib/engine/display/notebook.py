"""The live table as a notebook's cell shows it."""

from collections.abc import Callable

from IPython.display import display
from rich.console import RenderableType
from rich.padding import Padding


class CellOutput:
    def __init__(self, table: Callable[[], RenderableType]) -> None:
        self._table = table
        self._handle = display(self._now(), display_id=True)

    def _now(self) -> Padding:
        return Padding(self._table(), 0)  # a Padding can show itself as HTML

    def refresh(self) -> None:
        self._handle.update(self._now())

    def stop(self) -> None:
        self.refresh()
