"""How long datasets of packs stayed in whole steps, where an append has put an end to that."""

import json
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from feedmill.manifest.manifest import Manifest


class Balance(NamedTuple):
    ranks: int
    writes: tuple[int, ...]
    """For each dataset, the most writes with which it held."""


def first_balance(datasets: Sequence[Manifest]) -> Balance | None:
    """Of these, read one after another. Steps that a write has upset stay so."""
    if not (ranks := _ranks(datasets[0], 1)):
        return None

    def lasted(manifest: Manifest) -> int:
        def is_upset(writes: int) -> bool:
            is_short = manifest is not datasets[-1] and _rows(manifest, writes) % ranks > 0
            return is_short or _ranks(manifest, writes) != ranks

        return bisect_left(range(1, manifest._writes + 1), True, key=is_upset)

    return Balance(ranks, tuple(map(lasted, datasets)))


def _ranks(manifest: Manifest, writes: int) -> int | None:
    if writes == manifest._writes or not manifest._parts:
        return manifest._ranks
    ranks: int | None = json.loads(manifest._parts.head(writes - 1))["ranks"]
    return ranks


def _rows(manifest: Manifest, writes: int) -> int:
    return manifest._parts.first(writes).rows if manifest._parts else manifest.rows
