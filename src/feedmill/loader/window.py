"""Fills each lane's windows on the pool, a bounded way ahead of the rows that are handed over."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from feedmill.loader.order import Order, Share, Window
from feedmill.loader.pieces import Decoding, Defer, Filled, LaneDecoder, Pieces
from feedmill.runtime import parallel
from feedmill.tensors.blocks import Picks, Run

# Rows decoded ahead for each row handed over. Spread so, decoding never crowds out the batches.
_PACE_SHUFFLED = 2
_PACE_IN_ORDER = 8

_LEAST_BYTES_FOR_A_JOB = 16 << 20

# An unshuffled lane decodes ahead by this many windows, which are at most this part of a full one.
_WINDOWS_IN_ORDER = 4


def as_read(order: Order) -> Order:
    """With the windows in which a lane is decoded. In order, their size changes no batch."""
    return order if order.shuffle else replace(order, window=-(-order.window // _WINDOWS_IN_ORDER))


@dataclass
class _Opening:
    """A window some of whose parts are yet to be started."""

    window: Window
    defer: Defer
    fill: Callable[[list[Run]], Any]
    started: list[Decoding] = field(default_factory=list)


class Picking(NamedTuple):
    """Rows of one window, and their places in some batches that follow each other."""

    filled: Callable[[], Filled]
    inside: range
    slots: range
    window: Window

    def picks(self, before: int = 0) -> Picks:
        """For a worker to call, which then waits for the window. `before` moves the places on."""
        return Picks(*self.filled(), self.inside, before + self.slots.start, self.slots.step)


class Held(NamedTuple):
    """Rows, or tokens, `start` up to `stop` of one window."""

    filled: Callable[[], Any]
    """For a worker to call, which then waits for the window."""
    start: int
    stop: int
    window: Window


class Lane:
    """One pass over one lane, from its row `first`. Only the consumer's thread calls it.

    A shuffled lane holds its current window and the next. One in order holds `budget` rows.
    A mix's source has a `part` of the whole budget, and reads ahead for that part of the time.
    """

    def __init__(
        self, pieces: Pieces, windows: Iterator[Window], first: int, budget: int, part: float = 1
    ) -> None:
        self._part = part
        self._pieces = pieces
        self._decoder = LaneDecoder(pieces)
        self._first = first
        self._budget = budget
        self._windows = windows
        self._opening: _Opening | None = None
        self._open: deque[tuple[Window, Callable[[], Any]]] = deque()
        self._reached = 0

    def picks(self, share: Share) -> list[Picking]:
        """Shares must come in order."""
        rows, slots = share.rows, share.slots
        found = []
        while rows:
            window, filled = self._window_of(rows[0])
            count = len(range(rows.start, min(rows.stop, window.stop), rows.step))
            inside = range(rows.start - window.start, rows[count - 1] + 1 - window.start, rows.step)
            found.append(Picking(filled, inside, slots[:count], window))
            rows, slots = rows[count:], slots[count:]
        self._read_ahead(window, share.rows.start)
        return found

    def holding(self, start: int, stop: int) -> list[Held]:
        """As `picks`, for all that lies between two of its rows."""
        found, first = [], start
        while start < stop:
            window, filled = self._window_of(start)
            end, shift = min(stop, window.stop), window.skip - window.start
            found.append(Held(filled, start + shift, end + shift, window))
            start = end
        # The next call is likely to want as many.
        self._read_ahead(window, first if window.key is None else 2 * stop - first)
        return found

    def _window_of(self, row: int) -> tuple[Window, Callable[[], Any]]:
        while not self._open or self._open[0][0].stop <= row:
            if self._open:
                self._open.popleft()
            else:
                self._start_next()
        return self._open[0]

    def _read_ahead(self, current: Window, row: int) -> None:
        if current.key is None:
            horizon = row + min(self._budget, _PACE_IN_ORDER * (row - self._first))
        else:
            size = current.stop - current.start
            used = int((row - max(current.stop - size * self._part, self._first)) / self._part)
            # A store's pieces are asked for sooner, or the cores would wait at each new window.
            horizon = current.stop + (
                size if parallel.has_fetched() else min(size, _PACE_SHUFFLED * used)
            )
        while self._reached < horizon and self._start_next():
            pass

    def _start_next(self) -> bool:
        """Starts decoding the lane's next part, if there is one."""
        if self._opening is None:
            if (window := next(self._windows, None)) is None:
                return False
            # In order, or for a mix's small windows, a job would only hold a thread while it waits.
            nbytes = (window.stop - window.start) * self._pieces.unit_bytes
            is_small = self._part < 1 and nbytes < _LEAST_BYTES_FOR_A_JOB
            defer: Defer = cache if window.key is None or is_small else parallel.later
            self._opening = _Opening(window, defer, self._pieces.filling(window, defer))
            self._reached = window.start
        window, started = self._opening.window, self._opening.started
        part = window.parts[len(started)]
        is_last = len(started) == len(window.parts) - 1
        started.append(
            self._decoder.start(part, window.rest if is_last and self._part < 1 else None)
        )
        self._reached += part.rows
        if len(started) == len(window.parts):
            self._open.append((window, self._opening.defer(partial(_fill, self._opening))))
            self._opening = None
        return True


def _fill(opened: _Opening) -> Any:
    return opened.fill([run for part in opened.started for run in part()])
