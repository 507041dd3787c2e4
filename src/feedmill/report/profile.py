"""A column's sketches as a tree, in the form in which two datasets' can be compared."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import display, nested
from feedmill.report import leaves, statistics
from feedmill.report.sketch import Sketch

NUMBERS = ("integer", "float", "decimal", "boolean")
MOMENTS = ("date", "timestamp")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400


@dataclass(frozen=True)
class Profile:
    """Of a column, a struct's field or a list's items."""

    type: pa.DataType
    slots: int
    """Its values, null or not."""
    draws: float
    """How many independent ones they are worth: the items of one list may be all alike."""
    burst: int
    """The most that one row may hold."""
    sketch: Sketch
    """Of its values, or of a list's lengths."""
    kind: pa.DataType
    """The type of what was sketched."""
    items: "Profile | None" = None
    fields: Mapping[str, "Profile"] = field(default_factory=dict)

    @property
    def family(self) -> str:
        return family(self.type)

    @property
    def present(self) -> int:
        """Those that are neither null nor NaN."""
        if self.items or leaves.has_values(self.kind):
            return self.sketch.count + self.sketch.infinities
        return self.sketch.total

    @property
    def empty(self) -> float:
        """About how many are strings of no bytes."""
        sizes, counts = self.sketch.spread
        if self.family != "text" or not len(sizes) or sizes[0]:
            return 0
        return int(counts[0]) * self.sketch.count / self.sketch.sampled

    @property
    def value_draws(self) -> float:
        """What its sketched values are worth, since a sample of them adds its own noise."""
        draws = self.draws * self.sketch.count / max(1, self.slots)
        return draws if self.sketch.is_exact else _joined(draws, self.sketch.sampled)

    def numbers(self, keys: Any = None) -> Any:
        """Those of the sketch's `spread`, or of `keys`. Times are in seconds."""
        stored = leaves.numbers(self.kind, self.sketch.spread[0] if keys is None else keys)
        if pa.types.is_decimal(self.kind):
            return stored / 10.0**self.kind.scale
        if self.kind == pa.date32():
            return stored * float(_DAY)
        if leaves.is_moment(self.kind):
            # Apart, so that an instant is the same float in every unit.
            seconds, rest = np.divmod(stored, self._per_second)
            return seconds + rest / self._per_second
        return stored

    def as_json(self, number: float) -> Any:
        """One of `numbers`, or a number among them, as the report spells this type."""
        if leaves.is_moment(self.kind):
            units = number // _DAY if self.kind == pa.date32() else number * self._per_second
            most = 2 ** (self.kind.bit_width - 1) - 1
            return leaves.numbers_as_json(self.kind, [max(-most, min(most, round(units)))])[0]
        if pa.types.is_boolean(self.kind) and number in (0, 1):
            return bool(number)
        is_narrow = self.kind == pa.float32() and abs(number) <= float(np.finfo(np.float32).max)
        return display.shortest(np.array([number], np.float32))[0] if is_narrow else number

    @property
    def _per_second(self) -> int:
        return _PER_SECOND[getattr(self.kind, "unit", "ms")]


def family(kind: pa.DataType) -> str:
    """Types of one family differ only in their width, unit or encoding."""
    kind, types = nested.unwrapped_type(kind), pa.types
    tests = {
        "text": leaves.is_string,
        "list": nested.has_items,
        "struct": types.is_struct,
        "integer": types.is_integer,
        "float": types.is_floating,
        "decimal": types.is_decimal,
        "boolean": types.is_boolean,
        "date": types.is_date,
        "timestamp": types.is_timestamp,
        "time": types.is_time,
        "duration": types.is_duration,
    }
    return next((name for name, test in tests.items() if test(kind)), str(kind))


def are_comparable(ours: str, theirs: str) -> bool:
    return ours == theirs or any({ours, theirs} <= {*group} for group in (NUMBERS, MOMENTS))


def of(
    declared: pa.DataType, slots: int, sketches: Iterator[Sketch], draws: float, burst: int = 1
) -> Profile:
    """Takes the same sketches as `statistics.describe`."""
    kind, sketch = nested.unwrapped_type(declared), next(sketches)
    own = (declared, slots, draws, burst)
    if nested.has_items(kind):
        longest = sketch.high if sketch.count and isinstance(sketch.high, int) else 0
        worth = _lists_worth(sketch, longest)
        # Inner lists are themselves worth less than their number.
        worth = worth if draws == slots else min(worth, draws)
        items = of(kind.field(0).type, sketch.total, sketches, worth, burst * max(1, longest))
        return Profile(*own, sketch, pa.int64(), items)
    if pa.types.is_struct(kind):
        named = zip(statistics.told_apart(kind.names), kind, strict=True)
        fields = {name: of(each.type, slots, sketches, draws, burst) for name, each in named}
        return Profile(*own, sketch, kind, fields=fields)
    if leaves.is_wide_decimal(kind):
        return Profile(*own, next(sketches), pa.float64())
    return Profile(*own, sketch, kind)


def _lists_worth(lengths: Sketch, longest: int) -> float:
    """Kish's effective size: a few long lists outweigh many short ones."""
    if not lengths.total:
        return 0
    each, counts = lengths.spread
    squares = float((np.square(each, dtype=float) * counts).sum()) * lengths.count / lengths.sampled
    return lengths.total**2 / max(squares, longest**2, lengths.total)


def _joined(draws: float, sampled: float) -> float:
    return draws * sampled / (draws + sampled)


def blank_share(own: Profile, slots: int) -> tuple[float, float]:
    """Of `slots`, the share that is null, NaN or an empty string, and the draws behind that."""
    if not slots:
        return 0, 0
    draws = own.draws * slots / own.slots
    if own.empty and not own.sketch.is_exact:
        draws = _joined(draws, own.sketch.sampled)
    return min(1, max(0, (slots - own.present + own.empty) / slots)), draws


def rarest(own: Profile) -> int:
    """The count, in its sketch, up to which a value may have come from a single row."""
    kept = own.sketch.sampled / max(1, own.sketch.count)
    return min(own.burst, math.ceil(2 * own.burst * kept) + 1)
