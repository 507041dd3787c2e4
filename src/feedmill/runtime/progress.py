"""The one progress display. Bars appear only inside `shown`, which the command line uses."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

Advance = Callable[[int], None]


@dataclass
class WorkReport:
    """Figures for the summary that a command prints."""

    reused_rows: int = 0
    added: "Added | None" = None


class Added(NamedTuple):
    """What an append did."""

    rows: int = 0
    shards: int = 0
    bytes: int = 0
    inputs: int = 0
    skipped_inputs: int = 0


_report: ContextVar[WorkReport | None] = ContextVar("feedmill_report", default=None)


@contextmanager
def shown() -> Iterator[WorkReport]:
    """Shows the bars of the block's work, if stderr is a terminal."""
    token = _report.set(report := WorkReport())
    try:
        yield report
    finally:
        _report.reset(token)


@contextmanager
def hidden() -> Iterator[None]:
    token = _report.set(None)
    try:
        yield
    finally:
        _report.reset(token)


def reused(rows: int) -> None:
    """Notes rows that an earlier run had written, which must not count towards the speed."""
    if report := _report.get():
        report.reused_rows += rows


def appended(added: Added) -> None:
    if report := _report.get():
        report.added = added


@contextmanager
def bar(title: str, total: int | None, unit: str = "rows") -> Iterator[Advance]:
    """Gives a function that any thread may call with the `unit`s it has finished."""
    if _report.get() is None or not sys.stderr.isatty():
        yield lambda _: None
        return

    from rich import progress
    from rich.console import Console
    from rich.text import Text

    class Pace(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            done, speed = int(task.completed), task.speed or 0
            if unit == "bytes":
                return Text(f"{in_bytes(done)}  {in_bytes(speed)}/s")
            return Text(f"{done:,} {unit}  {abbreviated(speed)} {unit}/s")

    columns = (title, progress.BarColumn(24), Pace(), progress.TimeRemainingColumn(), "left")
    console = Console(stderr=True)
    display = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    try:
        # Without a thread to redraw it the bar stands still, and the work goes on.
        with suppress(RuntimeError):
            display.start()
        task = display.add_task(title, total=total)
        yield lambda amount: display.advance(task, amount)
    finally:
        display.stop()


def abbreviated(number: float) -> str:
    scaled, prefix = _scaled(number)
    return f"{scaled}{prefix}"


def in_bytes(number: float) -> str:
    scaled, prefix = _scaled(number)
    return f"{scaled} {prefix}B"


def _scaled(number: float) -> tuple[str, str]:
    power = sum(number >= 999.95 * 1000**step for step in range(4))
    digits = f"{number / 1000**power:.1f}" if power else f"{number:.0f}"
    return digits, ("", "k", "M", "G", "T")[power]
