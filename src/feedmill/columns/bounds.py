"""What a condition may give for runs of rows, of which only some bounds are known.

Every answer errs on one side: an outcome that is left out is impossible, and one that is in may be.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedmill.columns import casting, exact, nested
from feedmill.columns.expressions import (
    COMPARISONS,
    OPAQUE,
    Call,
    Field,
    Literal,
    Node,
    evaluate,
    paths_in,
    walk,
)
from feedmill.columns.fields import Path
from feedmill.errors import RowError

Flags: TypeAlias = npt.NDArray[np.bool_]
Outcomes: TypeAlias = npt.NDArray[np.uint8]
"""For each run, a bit for each of these."""
TRUE, FALSE, NULL = 1, 2, 4
ANY = TRUE | FALSE | NULL

_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}
# The last two come of options that pyarrow cannot rebuild.
_FAILURES = (pa.ArrowException, ValueError, TypeError)


class Bounds(NamedTuple):
    """Of one column, for each of some runs of rows."""

    kind: pa.DataType
    least: pa.Array
    """Null where unknown. No NaN counts. Text is `large_binary`, as it may be cut anywhere."""
    most: pa.Array
    is_single: Flags
    """Whether each value that is not null is `least`, to the bit."""
    has_values: Flags
    """Whether it may have any that are not null."""
    has_nulls: Flags

    @classmethod
    def unknown(cls, kind: pa.DataType, runs: int) -> Self:
        ends, always = pa.nulls(runs, _type_of_ends(kind)), np.ones(runs, bool)
        return cls(kind, ends, ends, ~always, always, always)

    @classmethod
    def of_constants(cls, values: Sequence[pa.Scalar | None], kind: pa.DataType) -> "Bounds":
        """Each run has its value in every row, cast to `kind`. None stands for any values."""
        # Most runs share theirs.
        distinct = {id(each): each for each in values if each is not None and each.is_valid}
        numbers = {key: number for number, key in enumerate([*distinct, id(None)], 1)}
        unknown = cls.unknown(kind, 1)
        null = unknown._replace(has_values=~unknown.has_values)
        every = cls.joined([null, *_constants(list(distinct.values()), kind), unknown])
        return every.take(np.array([numbers.get(id(each), 0) for each in values], np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Bounds"]) -> Self:
        kinds, least, most, *flags = zip(*parts, strict=True)
        ends = pa.concat_arrays(least), pa.concat_arrays(most)
        return cls(kinds[0], *ends, *map(np.concatenate, flags))

    def take(self, runs: nested.Offsets) -> "Bounds":
        ends = (each.take(nested.array_of(runs)) for each in (self.least, self.most))
        return Bounds(self.kind, *ends, *(each[runs] for each in self[3:]))

    def differs_from(self, constants: "Bounds") -> bool:
        """Whether any run is sure to hold another value than its constant."""
        if self.least.null_count == len(self.least):
            return False
        # Text that was cut lies further out than any value.
        tests = (pc.greater, pc.less) if _is_bytes(self.kind) else (pc.not_equal,) * 2
        pairs = zip(tests, (self.least, self.most), strict=True)
        return any(test(ends, constants.least).true_count for test, ends in pairs)

    def cast(self, kind: pa.DataType) -> "Bounds":
        """Once the values are cast. Few casts keep their order."""
        if self.kind == kind:
            return self
        if _keeps_order(self.kind, kind):
            with suppress(pa.ArrowException):
                least, most = (exact.cast(each, _type_of_ends(kind)) for each in self[1:3])
                return self._replace(kind=kind, least=least, most=most)
        return Bounds.unknown(kind, len(self.least))._replace(has_values=self.has_values)


def _constants(values: Sequence[pa.Scalar], kind: pa.DataType) -> list[Bounds]:
    try:
        own = [casting.cast(pa.array(values), kind, "")] if values else []
    except (RowError, *_FAILURES):
        if len(values) == 1:
            return [Bounds.unknown(kind, 1)]
        return [each for value in values for each in _constants([value], kind)]
    ends, always = [each.cast(_type_of_ends(kind)) for each in own], np.ones(len(values), bool)
    return [Bounds(kind, each, each, always, always, ~always) for each in ends]


def value_type(kind: pa.DataType) -> pa.DataType:
    """Of the values that a condition sees."""
    return kind.value_type if types.is_dictionary(kind) else kind


def outcomes(node: Node, columns: Mapping[Path, Bounds], runs: int) -> Outcomes:
    """Any field that `columns` lacks may hold anything."""
    match node:
        case Call("invert", (argument,)):
            return _INVERTED[outcomes(argument, columns, runs)]
        case Call(function, (left, right)) if function in _CONNECTIVES:
            sides = outcomes(left, columns, runs), outcomes(right, columns, runs)
            return _CONNECTIVES[function][sides]
    paths = paths_in(node)
    is_known = all(path in columns for path in paths) and not any(
        each is OPAQUE or (isinstance(each, Call) and each.function == "random")
        for each in walk(node)
    )
    found = np.full(runs, ANY, np.uint8)
    if is_known and runs:
        # The filter then meets the same failure, and names the row.
        with suppress(*_FAILURES):
            if len(paths) == 1:
                return _of_one_column(node, paths[0], columns[paths[0]])
            found[:] = _of_constants(node, {path: columns[path] for path in paths})
    return found


def _of_one_column(node: Node, path: Path, bounds: Bounds) -> Outcomes:
    def at(values: pa.Array) -> Outcomes:
        return _bits(evaluate(node, {path: values}))

    found = np.full(len(bounds.least), ANY, np.uint8)
    if (bounds.has_values & ~bounds.is_single).any():
        found[:] = _of_range(node, bounds)
        if types.is_floating(bounds.kind):
            found |= at(nested.array_of(np.array([np.nan])).cast(bounds.kind))
    if bounds.is_single.any():
        found = np.where(bounds.is_single, at(_singles(bounds)), found)
    found *= bounds.has_values
    if bounds.has_nulls.any():
        found |= at(pa.nulls(1, bounds.kind)) * bounds.has_nulls
    return found


def _of_constants(node: Node, columns: Mapping[Path, Bounds]) -> Outcomes:
    found = _bits(evaluate(node, {path: _singles(each) for path, each in columns.items()}))
    for each in columns.values():
        found[each.has_values & (each.has_nulls | ~each.is_single)] = ANY
    return found


def _singles(bounds: Bounds) -> pa.Array:
    if (is_single := bounds.is_single & bounds.has_values).all():
        return bounds.least.cast(bounds.kind)
    is_wanted = nested.array_of(is_single.view(np.uint8))
    others = pa.nulls(len(is_wanted), bounds.least.type)
    return pc.if_else(is_wanted.cast(pa.bool_()), bounds.least, others).cast(bounds.kind)


def _of_range(node: Node, bounds: Bounds) -> Outcomes | int:
    """For values from `least` to `most`."""
    match node:
        case Call("is_null" | "is_nan", (Field(),)):
            return FALSE
        case Call("is_valid", (Field(),)):
            return TRUE
        case Call(function, (Field(), Literal(value))) if function in COMPARISONS:
            return _compared(function, value, bounds)
        case Call(function, (Literal(value), Field())) if function in COMPARISONS:
            return _compared(_MIRRORED.get(function, function), value, bounds)
        case Call("is_in", (Field(),), options) if options is not None:
            return _among(options["value_set"].values, bounds)
    return ANY


def _compared(function: str, value: pa.Scalar, bounds: Bounds) -> Outcomes | int:
    if not value.is_valid:
        return NULL
    if not _compares_in_order(bounds.kind, value.type):
        return ANY
    literal = Literal(value.cast(_type_of_ends(value.type)))

    def test(name: str, ends: pa.Array) -> pa.Array:
        return evaluate(Call(name, (Field(()), literal)), {(): ends})

    if function in ("equal", "not_equal"):
        ends = test("less_equal", bounds.least), test("greater_equal", bounds.most)
        never = _is(FALSE, ends[0]) | _is(FALSE, ends[1])
        found = np.where(never, FALSE, TRUE | FALSE).astype(np.uint8)
        return found if function == "equal" else _INVERTED[found]
    # It changes once along the range, if at all, so the ends show all that it gives.
    found = _bits(test(function, bounds.least)) | _bits(test(function, bounds.most))
    return np.where(found & NULL, TRUE | FALSE, found).astype(np.uint8)


def _among(values: pa.Array, bounds: Bounds) -> Outcomes | int:
    """Arrow casts either side to the other's type, so only a cast that changes nothing will do."""
    if not _compares_in_order(bounds.kind, values.type):
        return ANY
    others = FALSE | (NULL if values.null_count else 0)
    values = values.drop_null()
    if types.is_floating(values.type):
        values = values.filter(pc.invert(pc.is_nan(values)))
    own = values.cast(bounds.least.type)
    if not own.cast(values.type).equals(values):
        return ANY
    # The sort is stable, so a value that equals an end comes to lie between the two.
    every, runs = pa.concat_arrays([bounds.least, own, bounds.most]), len(bounds.least)
    order = pc.sort_indices(every).to_numpy()
    before = np.empty(len(every), np.int64)
    before[order] = np.cumsum((runs <= order) & (order < runs + len(own)))
    is_unknown = _is(TRUE, bounds.least.is_null()) | _is(TRUE, bounds.most.is_null())
    holds_any = is_unknown | (before[-runs:] > before[:runs])
    return np.where(holds_any, TRUE | others, others).astype(np.uint8)


def _is_bytes(kind: pa.DataType) -> bool:
    return nested.is_text(kind) or nested.is_binary(kind)


def _type_of_ends(kind: pa.DataType) -> pa.DataType:
    return pa.large_binary() if _is_bytes(kind) else kind


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_float32(kind) or types.is_float64(kind))


def _is_exact(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_decimal(kind))


def _is_moment(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_date(kind))


def _compares_in_order(a: pa.DataType, b: pa.DataType) -> bool:
    """Whether Arrow brings them to one type without swapping any two values."""
    tests = _is_bytes, _is_number, _is_exact, _is_moment, types.is_time, types.is_duration
    return any(test(a) and test(b) for test in (*tests, types.is_boolean))


def _keeps_order(source: pa.DataType, target: pa.DataType) -> bool:
    # NaN becomes a null integer, and a clock that is put back may go into the day before.
    if types.is_floating(source) and not types.is_floating(target):
        return False
    is_to_day = types.is_timestamp(source) and source.tz and types.is_date(target)
    return _compares_in_order(source, target) and not is_to_day


def _bits(results: pa.Array) -> Outcomes:
    if results.type != pa.bool_():
        raise TypeError("it is not a condition")
    is_true, is_valid = (
        np.unpackbits(np.frombuffer(each.buffers()[1], np.uint8), bitorder="little")[
            each.offset : each.offset + len(each)
        ]
        for each in (results, results.is_valid())
    )
    return np.where(is_valid, np.where(is_true, TRUE, FALSE), NULL).astype(np.uint8)


def _is(outcome: int, results: pa.Array) -> Flags:
    return np.equal(_bits(results), outcome)


def _first_of(*order: int) -> Outcomes:
    """By the outcomes of two sides: those of a connective that gives the earlier in `order`."""
    table = np.zeros((ANY + 1, ANY + 1), np.uint8)
    for left, right in np.ndindex(table.shape):
        for a, b in product((TRUE, FALSE, NULL), repeat=2):
            table[left, right] |= min(a, b, key=order.index) if left & a and right & b else 0
    return table


_CONNECTIVES = {
    "and_kleene": _first_of(FALSE, NULL, TRUE),
    "or_kleene": _first_of(TRUE, NULL, FALSE),
    "and": _first_of(NULL, FALSE, TRUE),
    "or": _first_of(NULL, TRUE, FALSE),
}
_INVERTED: Outcomes = np.array(
    [each & NULL | bool(each & TRUE) * FALSE | bool(each & FALSE) * TRUE for each in range(8)],
    np.uint8,
)
