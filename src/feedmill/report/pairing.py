"""Two profiles' values on one axis, each with its count on either side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.report import leaves
from feedmill.report.profile import Profile
from feedmill.report.significance import Counts, Draws
from feedmill.report.sketch import Texts


@dataclass(frozen=True)
class Paired:
    values: npt.NDArray[Any]
    """Distinct and in order: numbers, or strings' keys."""
    ours: Counts
    theirs: Counts
    draws: Draws
    as_json: Callable[[Any], Any]
    """Spells one of the values."""

    def only(self, kept: npt.NDArray[np.bool_]) -> "Paired":
        ours, theirs = self.ours[kept], self.theirs[kept]
        draws = (
            self.draws[0] * ours.sum() / max(1, self.ours.sum()),
            self.draws[1] * theirs.sum() / max(1, self.theirs.sum()),
        )
        return Paired(self.values[kept], ours, theirs, draws, self.as_json)

    @property
    def is_empty(self) -> bool:
        """On either side."""
        return not (self.ours.any() and self.theirs.any())

    @property
    def is_whole(self) -> bool:
        return self.values.dtype.kind != "f" or bool((self.values == self.values.round()).all())

    @property
    def pooled(self) -> Counts:
        """The counts as they would be if the sides were one."""
        ours = self.ours * (self.draws[0] / self.ours.sum())
        return ours + self.theirs * (self.draws[1] / self.theirs.sum())  # type: ignore[no-any-return]

    def quantiles(self, counts: Counts, *shares: float) -> list[Any]:
        """For each, the least value that such a share of `counts` does not exceed."""
        running = np.cumsum(counts)
        ranks = np.maximum(np.multiply(shares, running[-1]), np.finfo(float).tiny)
        return list(self.values[running.searchsorted(ranks)].tolist())


def numbers(ours: Profile, theirs: Profile) -> Paired:
    kind = common_type(ours, theirs)
    sides = [(as_type(each.numbers(), kind), each.sketch.spread[1]) for each in (ours, theirs)]
    finer = theirs if ours.family == "date" else ours
    return _paired(sides, ours, theirs, finer.as_json)


def ends(own: Profile, kind: np.dtype[Any]) -> list[Any]:
    """Its least and greatest number, which a sample may lack."""
    keys = np.array([own.sketch.low, own.sketch.high], np.int64)
    return list(as_type(own.numbers(keys), kind).tolist())


def sizes(ours: Profile, theirs: Profile) -> Paired:
    """Of the strings that are not empty."""
    paired = _paired([ours.sketch.spread, theirs.sketch.spread], ours, theirs, int)
    return paired.only(paired.values > 0)


def texts(ours: Profile, theirs: Profile) -> Paired:
    """Those that are not empty."""
    both: list[Texts] = [each.sketch.texts for each in (ours, theirs) if each.sketch.texts]

    def as_json(key: int) -> Any:
        own = next(each for each in both if key in each.keys)
        return leaves.values_as_json(pa.binary(), [own.value(int(np.argmax(own.keys == key)))])[0]

    paired = _paired([(each.keys, each.counts) for each in both], ours, theirs, as_json)
    empty = np.concatenate([each.keys[each.sizes == 0] for each in both])
    return paired.only(paired.values != empty[0]) if len(empty) else paired


def common_type(ours: Profile, theirs: Profile) -> np.dtype[Any]:
    """The narrower of two floats, since 0.1 is another number in each."""
    if widths := [e.kind.bit_width for e in (ours, theirs) if pa.types.is_floating(e.kind)]:
        return np.dtype(f"float{min(widths)}")
    none = np.zeros(0, np.int64)
    return np.result_type(ours.numbers(none), theirs.numbers(none))


def as_type(values: npt.NDArray[Any], kind: np.dtype[Any]) -> npt.NDArray[Any]:
    if kind.kind != "f":
        return values.astype(kind, copy=False)
    with np.errstate(over="ignore"):
        narrow = values.astype(kind)
    return np.where(np.isinf(narrow), values, narrow).astype(np.float64, copy=False)


def _paired(
    sides: list[tuple[Any, Any]], ours: Profile, theirs: Profile, as_json: Callable[[Any], Any]
) -> Paired:
    (a, a_counts), (b, b_counts) = sides
    values = np.concatenate([a, b])
    # Numbers come as two runs, which a stable sort merges.
    order = values.argsort(kind="stable")
    values = values[order]
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    counts = np.concatenate([a_counts, b_counts])[order]
    own = np.add.reduceat(counts * (order < len(a)), firsts)
    rest = np.add.reduceat(counts, firsts) - own
    return Paired(values[firsts], own, rest, (ours.value_draws, theirs.value_draws), as_json)
