"""What a run shows: a live table on a terminal, a few plain lines otherwise."""

import contextlib
import os
import sys
import time
from dataclasses import dataclass
from typing import Any

from contrib.engine.display.logs import without_staging
from contrib.engine.display.tally import Tally
from contrib.engine.planning.graph import Kind, Node, State
from contrib.text import duration, printable

_FAILURES_IN_FULL = 5
_FAILURES_LISTED = 20
_HEARTBEAT = 30


@dataclass
class _Family:
    total: int = 0
    ran: int = 0
    restored: int = 0
    unchanged: int = 0
    failed: int = 0
    blocked: int = 0

    @property
    def ended(self) -> int:
        return self.ran + self.restored + self.unchanged + self.failed + self.blocked

    def add(self, state: State) -> None:
        if state is State.DONE:
            self.ran += 1
        elif state is State.FRESH:
            self.unchanged += 1
        elif state is State.FAILED:
            self.failed += 1
        elif state is State.BLOCKED:
            self.blocked += 1

    def __str__(self) -> str:
        parts = {"ran": self.ran, "restored": self.restored}
        parts |= {"still up to date": self.unchanged, "failed": self.failed, "not run": self.blocked}
        return ", ".join(f"{number:,} {name}" for name, number in parts.items() if number)


class Display:
    def __init__(self, tally: Tally, *, quiet: bool, plain: bool) -> None:
        self._tally = tally
        self._quiet = quiet
        self._is_in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
        is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._is_live = (is_terminal or self._is_in_notebook) and not quiet and not plain
        self._live: Any = None
        self._families: dict[str, _Family] = {}
        self._running: dict[Node, dict[str, Any]] = {}
        self._said: set[str] = set()
        self._failures = 0
        self._began = self._shown = time.monotonic()

    def say(self, text: str, style: str = "") -> None:
        """Print whatever the verbosity. Users' text cannot steer the terminal."""
        text = printable(text)
        if self._live and not self._is_in_notebook:
            self._live.console.print(text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            with contextlib.suppress(OSError):  # the terminal has gone away
                print(text, file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        if not self._quiet:
            self.say(text)

    def note_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.note(text)

    def expect(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.does_work:
                self._families.setdefault(node.family, _Family()).total += 1
        if self._is_live and not self._live and self._families:
            self._live = self._start_live()

    def _start_live(self) -> Any:
        if self._is_in_notebook:
            from contrib.engine.display.notebook import CellOutput

            return CellOutput(self._table)
        from rich.console import Console
        from rich.live import Live

        live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, get_renderable=self._table)
        live.start(refresh=True)
        return live

    def started(self, node: Node, *, queued: bool = False) -> None:
        self._tally.started(node, queued=queued)
        self._running[node] = {"since": time.monotonic()}

    def paused(self, node: Node) -> None:
        self._tally.put_back(node)
        self._running.pop(node, None)

    def status(self, node: Node, kind: str, value: Any) -> None:
        if kind == "announce":
            self.say(str(value))
        elif kind == "command":
            self.say(f"{node.key}: {without_staging(value)}")
        elif node in self._running:
            self._running[node][kind] = value
            self._tally.status(node, kind, value)

    def retrying(self, node: Node, cause: str) -> None:
        self.paused(node)
        self.note(f"{node.key} failed, and is tried again: {cause}")

    def failed(self, node: Node, cause: str, log: str | None, tail: str) -> None:
        self._failures += 1
        if self._failures <= _FAILURES_LISTED:
            self.say(f"FAILED {node.key}: {cause}", "bold red")
        elif self._failures == _FAILURES_LISTED + 1:
            self.say("More tasks have failed; `greenpipe status` lists them all.", "bold red")
        if self._failures <= _FAILURES_IN_FULL and log:
            lines = [line for line in tail.splitlines() if line.strip() and line != cause]
            self.say("\n".join([*(f"  | {line}" for line in lines), f"  log: {log}"]))

    def ended(self, node: Node) -> None:
        self._tally.ended(node)
        self._running.pop(node, None)
        family = self._families.get(node.family)
        if family is None or node.kind is Kind.WRAPPER:
            return
        if node.state is State.DONE and node.record and node.record.is_restored:
            family.restored += 1
        else:
            family.add(node.state)
        if family.ended < family.total or self._live or family.blocked == family.total:
            return
        if node.family not in self._said or time.monotonic() - self._shown > 2:  # a loop of yields ends it often
            self._said.add(node.family)
            self._line(f"{node.family}: {family}")

    def _line(self, text: str) -> None:
        self._shown = time.monotonic()
        self.note(f"[{duration(self._shown - self._began):>7}] {text}")

    def tick(self) -> None:
        waited = time.monotonic() - self._shown
        if self._live and waited > 0.2:
            self._shown = time.monotonic()
            self._live.refresh()
        elif not self._live and waited > max(_HEARTBEAT, (self._shown - self._began) / 4):
            ended = sum(family.ended for family in self._families.values())
            total = sum(family.total for family in self._families.values())
            news = "".join(f"; {node.key}: {text}" for node, text in self._news(1))
            self._line(f"{ended:,} of {total:,} ended, {len(self._running):,} under way{news}")

    def _news(self, most: int) -> list[tuple[Node, str]]:
        news = []
        for node, status in list(self._running.items())[:most]:
            percent = f"{status['progress_percentage']}%" if "progress_percentage" in status else ""
            parts = [
                duration(time.monotonic() - status["since"]),
                percent,
                status.get("job"),
                status.get("status_message"),
            ]
            news.append((node, printable("  ".join(str(part) for part in parts if part)).replace("\n", " ")))
        return news

    def _table(self) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        families = sorted(self._families.items(), key=lambda item: item[1].ended == item[1].total)[:20]
        for name, family in (item for item in self._families.items() if item in families):
            colour = "red" if family.failed or family.blocked else "green"
            bar = ProgressBar(family.total, family.ended, width=24, complete_style=colour, finished_style=colour)
            done = Text(f"{family.ended:,}/{family.total:,}", justify="right")
            table.add_row(Text(name), bar, done, Text(str(family), style="dim"))
        lines = [
            Text(f"  {node.key}  {text}", "cyan", no_wrap=True, overflow="ellipsis") for node, text in self._news(6)
        ]
        if len(self._running) > len(lines):
            lines.append(Text(f"  and {len(self._running) - len(lines):,} more", "dim"))
        return Group(table, *lines)

    def close(self) -> None:
        self._running.clear()
        if self._live:
            self._live.stop()
            self._live = None
