"""The samples' sizes and the capacity, checked once where the user gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from feedmill.errors import (
    FeedmillError,
    RowError,
    UsageError,
    counted,
    listed,
    quoted,
    shown,
    warn,
)
from feedmill.runtime.arguments import by_column, one_of, whole_number

MOST = 2**31 - 1
"""Of samples in one plan, of ranks, and for a size or a capacity."""

MOST_RESOURCES = 64

Sizes = npt.NDArray[np.int32]
"""A row for each resource, in the order of the capacity's keys, and a column for each sample."""


def check_capacity(capacity: object) -> dict[str, int]:
    if isinstance(capacity, Real):
        raise UsageError(
            f'capacity takes a dict by column name, as in {{"input_ids": {shown(capacity)}}}.'
        )
    given = by_column("capacity", capacity)
    if not 1 <= len(given) <= MOST_RESOURCES:
        raise UsageError(
            f'capacity must name 1 to {MOST_RESOURCES} resources, as in {{"input_ids": 4096}}.'
        )
    return {
        name: whole_number(f"the capacity of {quoted(name)}", most, most=MOST)
        for name, most in given.items()
    }


def whole_sizes(name: str, given: Any) -> npt.NDArray[np.int32]:
    """Raises RowError at the first that is null, negative, fractional or too large."""
    try:
        values = np.asarray(given)
    except (ValueError, TypeError):
        values = np.asarray(None)
    if values.ndim != 1 or values.dtype.kind not in "iufO":
        raise UsageError(
            f"the sizes of {quoted(name)} must be a list of numbers, one for each sample, "
            f"not {shown(given)}."
        )
    numbers = values
    if values.dtype.kind == "O":
        numbers = np.array(
            [min(max(each, -1), MOST + 1) if isinstance(each, Real) else np.nan for each in values],
            np.float64,
        )
    if numbers.dtype.kind == "f":
        numbers = numbers.astype(np.float64, copy=False)
    right = (numbers >= 0) & (numbers <= MOST)
    if numbers.dtype.kind == "f":
        right &= numbers == np.floor(numbers)
    if is_masked := isinstance(given, np.ma.MaskedArray):
        right &= ~np.ma.getmaskarray(given)
    if not right.all():
        row = int(right.argmin())
        found = shown(given[row] if is_masked else values[row])
        found = "null" if found in ("None", "nan", "<NA>", "--") else found
        raise RowError(
            row, f"{quoted(name)} is {found}, but a size must be a whole number from 0 to {MOST:,}."
        )
    return numbers.astype(np.int32, copy=False)


def too_large(sizes: npt.NDArray[np.integer], capacity: Mapping[str, int]) -> npt.NDArray[np.bool_]:
    over = np.zeros(sizes.shape[1], np.bool_)
    for row, most in zip(sizes, capacity.values(), strict=True):
        over |= row > most
    return over


def excess(sizes: Sizes, capacity: Mapping[str, int], sample: int) -> str:
    """Says how one sample is too large."""
    return " and ".join(
        f"{quoted(name)} is {size:,}, over the capacity of {most:,}"
        for size, (name, most) in zip(sizes[:, sample].tolist(), capacity.items(), strict=True)
        if size > most
    )


@dataclass(frozen=True, eq=False)
class Samples:
    sizes: Sizes
    capacity: dict[str, int]
    given: int
    """With those that were dropped."""
    numbers: npt.NDArray[np.intp] | None = None
    """Of those in `sizes`, if any were dropped."""

    @classmethod
    def check(cls, sizes: object, capacity: object, oversize: str) -> Self:
        capacity = check_capacity(capacity)
        if oversize in ("split", "truncate"):
            raise UsageError(
                f"oversize={quoted(oversize)} needs the tokens, and these are only their counts.\n"
                'Use Dataset.pack, or choose from "error", "drop" and "alone".'
            )
        one_of("oversize", oversize, ["error", "drop", "alone"])
        matrix = _stacked(by_column("sizes", sizes), capacity)
        over = too_large(matrix, capacity)
        count = int(np.count_nonzero(over))
        if not count or oversize == "alone":
            return cls(matrix, capacity, len(over))
        first = int(over.argmax())
        which = f"At index {first:,}, {excess(matrix, capacity, first)}."
        if oversize == "error":
            raise FeedmillError(
                f"{count:,} of {counted(len(over), 'sample')} cannot fit a pack. {which}\n"
                'Raise the capacity, or pass oversize="drop" or "alone".'
            )
        warn(f"dropped {count:,} of {counted(len(over), 'sample')} for being too large. {which}")
        return cls(matrix[:, ~over], capacity, len(over), np.flatnonzero(~over))


def _stacked(sizes: Mapping[str, Any], capacity: Mapping[str, int]) -> Sizes:
    if sizes.keys() != capacity.keys():
        raise UsageError(
            f"sizes has {listed(sizes) or 'nothing'}, but capacity has {listed(capacity)}.\n"
            "Give both the same keys."
        )
    try:
        rows = [whole_sizes(name, sizes[name]) for name in capacity]
    except RowError as error:
        raise FeedmillError(f"sizes, at index {error.row:,}: {error.problem}") from None
    if len({len(row) for row in rows}) > 1:
        counts = (f"{len(row):,} of {quoted(n)}" for n, row in zip(capacity, rows, strict=True))
        raise UsageError(f"sizes has {' and '.join(counts)}. Give each sample one of each.")
    if len(rows[0]) > MOST:
        raise UsageError(f"a plan holds {MOST:,} samples at most. Dataset.pack takes any number.")
    return np.stack(rows)
