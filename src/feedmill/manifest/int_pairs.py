"""A shard's `starts` or `checksums`, as one run of bytes.

A trillion tokens have half a million such pairs. As tuples they take four times the memory, and
making them sets the garbage collector off again and again.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

Pair = tuple[int, int]


class IntPairs(Sequence[Pair]):
    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data
        """In little-endian int64."""

    @classmethod
    def of(cls, pairs: Sequence[Any]) -> "IntPairs":
        """Raises ValueError or TypeError if they are anything else."""
        if type(pairs) is cls:
            return pairs
        if not set(map(len, pairs)) <= {2}:
            raise ValueError("a pair of numbers is longer or shorter")
        try:
            return cls(struct.pack(f"<{2 * len(pairs)}q", *chain.from_iterable(pairs)))
        except struct.error:
            raise ValueError("a pair of numbers holds something else") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return IntPairs, (self.data,)

    def __deepcopy__(self, _: object) -> tuple[Pair, ...]:
        """So that `dataclasses.asdict` of a Shard is plain JSON."""
        return tuple(self)

    def __len__(self) -> int:
        return len(self.data) // 16

    def __iter__(self) -> Iterator[Pair]:
        return struct.iter_unpack("<2q", self.data)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return tuple(self)[at]
        return struct.unpack_from("<2q", self.data, 16 * range(len(self))[at])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, IntPairs):
            return self.data == other.data
        return tuple(self) == other

    def __hash__(self) -> int:
        return hash(tuple(self))
