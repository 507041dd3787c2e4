"""What one pass leaves of a stream of plain values, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill import _native
from feedmill.runtime import parallel

Keys = npt.NDArray[np.int64]
Value = int | tuple[bytes, int]
"""A number's key (native/profile/scan.h), or a string's first bytes and its size."""

Leaf: TypeAlias = pa.Array | tuple[pa.Array, pa.Array]
"""Numbers, strings, or a dictionary's indices and strings."""

TOP = 10
# Below this, a count in a sample is mostly chance.
_LEAST_SAMPLED = 16
_LONGEST_HEAD = 200


@dataclass(frozen=True)
class Texts:
    """Each distinct string, in no order. They may be of a sample."""

    keys: Keys
    """A string has the same one in every sketch."""
    sizes: Keys
    counts: Keys
    heads: bytes

    def value(self, at: int) -> Value:
        start, size = int(self.sizes[:at].clip(max=_LONGEST_HEAD).sum()), int(self.sizes[at])
        return self.heads[start : start + min(size, _LONGEST_HEAD)], size

    def quantile(self, share: float) -> bytes:
        """The head of the least that such a share does not exceed, of those that are not empty."""
        offsets = np.append(0, self.sizes.clip(max=_LONGEST_HEAD).cumsum())
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.heads)]
        heads = pa.Array.from_buffers(pa.large_binary(), len(self.sizes), buffers)
        order = pc.sort_indices(heads).to_numpy()
        running = (self.counts * (self.sizes > 0))[order].cumsum()
        return bytes(heads[int(order[running.searchsorted(share * running[-1])])].as_py())


@dataclass(frozen=True)
class Sketch:
    count: int
    """Leaves out nulls, NaNs and infinities, as everything below them does."""
    nans: int
    infinities: int
    rises: int
    falls: int
    """How often a value is less than the one before it."""
    low: Value
    high: Value
    total: int
    """Of integers' keys, or of strings' sizes."""
    sums: tuple[float, float]
    """Of floats: in ones, and further in units of 2^64."""
    sizes: tuple[int, int]
    has_fraction: bool
    commonest: list[tuple[Value, int]]
    spread: tuple[Keys, Keys]
    """In order, each distinct key or string's size, and its count. It may be of a sample."""
    ranks: list[int]
    """Where `spread` is of a sample, how many of HyperLogLog's registers hold each rank."""
    texts: Texts | None
    """Of strings, where they were asked for."""

    @cached_property
    def sampled(self) -> int:
        return int(self.spread[1].sum())

    @property
    def is_exact(self) -> bool:
        return self.sampled == self.count

    def scaled(self, counts: Sequence[int]) -> list[int]:
        factor = self.count / self.sampled
        return list(counts) if self.is_exact else [round(count * factor) for count in counts]

    @cached_property
    def distinct(self) -> int:
        seen = len(self.spread[0])
        return seen if self.is_exact else min(max(seen, _cardinality(self.ranks)), self.count)

    @property
    def top(self) -> list[tuple[Value, int]]:
        """Of a sample, only the values that stand out by more than chance would have it."""
        if self.is_exact:
            return self.commonest
        usual = self.sampled / self.distinct
        least = _LEAST_SAMPLED + usual + 5 * math.sqrt(usual)
        return [(value, self.scaled([n])[0]) for value, n in self.commonest if n >= least]

    @property
    def falls_if_shuffled(self) -> float:
        shares = self.spread[1] / max(1, self.sampled)
        return (self.count - 1) * (1 - float(np.square(shares).sum())) / 2


def limits(leaves: int) -> tuple[int, int]:
    """For each leaf: the distinct values that are counted exactly, and the size of its sample."""
    share = 1 << 18 >> (leaves - 1).bit_length()
    return max(1024, share), min(max(4096, 4 * share), 1 << 16)


def new_profiler(leaves: int) -> _native.Profiler:
    return _native.Profiler(leaves, *limits(leaves))


def sketches(profiler: _native.Profiler, count: int, with_texts: bool = False) -> list[Sketch]:
    """One for each of its `count` leaves, once every batch has been added."""

    def finish(leaf: int) -> Sketch:
        found = profiler.finish(leaf, TOP, with_texts)
        found["total"] = int.from_bytes(found["total"], "little", signed=True)
        keys, counts = np.frombuffer(found.pop("pairs"), np.int64).reshape(2, -1)
        text_keys, heads = np.frombuffer(found.pop("text_keys"), np.int64), found.pop("heads")
        texts = Texts(text_keys, keys, counts, heads) if len(text_keys) else None
        order = keys.argsort()
        return Sketch(**found, spread=(keys[order], counts[order]), texts=texts)

    return list(parallel.ordered(finish, range(count)))


def _cardinality(ranks: Sequence[int]) -> int:
    """HyperLogLog, with Ertl's correction for empty registers (arXiv:1702.01284)."""
    registers = sum(ranks)
    weight = sum(count / 2**rank for rank, count in enumerate(ranks) if count) / registers
    if empty := ranks[0] / registers:
        weight += sum(empty ** (2**k) * 2 ** (k - 1) for k in range(1, 20))
    return round(registers / (2 * math.log(2) * weight))
