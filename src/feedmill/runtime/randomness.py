"""Feedmill's own random generator, since numpy's streams may change between its releases.

It has no state: each result is a pure function of a key, and the same on every machine.
"""

import hashlib

import numpy as np
import numpy.typing as npt

from feedmill import _native

VERSION = 1
"""Saved with any state that depends on these functions. Raise it if a result changes."""

MOST_PERMUTED = 2**32


def key(seed: int, *purpose: str | int) -> int:
    """A 64-bit key for one use of `seed`, unrelated to that of any other seed or use."""
    text = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def permutation(count: int, key: int) -> npt.NDArray[np.uint32]:
    """0 to `count` - 1 in a uniformly random order: Fisher and Yates' shuffle on SplitMix64."""
    return np.frombuffer(_native.permutation(count, key), np.uint32)


def draws(key: int, numbers: npt.NDArray[np.unsignedinteger]) -> npt.NDArray[np.uint64]:
    """SplitMix64's outputs at those positions. Different numbers give different draws."""
    return np.frombuffer(_native.draws(key, _words(numbers)), np.uint64)


def grouped(
    key: int, first: int, count: int, groups: int
) -> tuple[npt.NDArray[np.uint32], npt.NDArray[np.int64]]:
    """Sorts each i below `count` into one of `groups` random groups, by the draw of `first` + i.

    Also gives where each group starts, and the last one's end.
    """
    order, starts = _native.group_by_draw(key, first, count, groups)
    return np.frombuffer(order, np.uint32), np.frombuffer(starts, np.int64)


def by_draw(key: int, numbers: npt.NDArray[np.unsignedinteger]) -> npt.NDArray[np.uint32]:
    """The indices that sort `numbers` by their draws."""
    return np.frombuffer(_native.sort_by_draw(key, _words(numbers)), np.uint32)


def _words(numbers: npt.NDArray[np.unsignedinteger]) -> memoryview:
    return np.ascontiguousarray(numbers, np.uint64).data
