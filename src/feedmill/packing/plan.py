"""pack: from the samples' sizes to which of them share a pack, and which packs share a step."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from feedmill import _native
from feedmill.errors import counted
from feedmill.packing import statistics
from feedmill.packing.samples import MOST, Samples
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number

VERSIONS = (1, 2)
"""One is stored beside whatever rests on a plan. Any change to a plan needs a new one, and the old
ones stay, for the states that name them. Version 2 adds patterns, for two resources."""

PackNumbers = npt.NDArray[np.uint32]
"""The number of each sample's pack."""


def version_for(capacity: Mapping[str, int]) -> int:
    """The oldest that gives today's plans, so that a new one leaves other writes up to date."""
    return 1 if len(capacity) == 1 else 2


def pack(
    sizes: Mapping[str, npt.ArrayLike],
    capacity: Mapping[str, int],
    *,
    ranks: int = 1,
    seed: int = 0,
    oversize: str = "error",
) -> "Plan":
    """Fills as few packs as it can, and orders them so that each `ranks` in a row are alike.

    `sizes` gives each sample's cost in each resource, and `capacity` the most that a pack holds.
    `oversize` is "error", "drop" or "alone". The plan is the same on every machine.
    """
    ranks = whole_number("ranks", ranks, most=MOST)
    seed = whole_number("seed", seed, least=0)
    return Plan(Samples.check(sizes, capacity, oversize), ranks, seed)


class Plan(Sequence[list[int]]):
    """`plan[i]` is the samples of pack i, which runs at step i // ranks on rank i % ranks."""

    def __init__(
        self,
        samples: Samples,
        ranks: int,
        seed: int,
        *,
        version: int = VERSIONS[-1],
        count_draw: int = 0,
        order_draw: int = 0,
        least_packs: int = 0,
        whole_steps: bool = True,
        previous_packs: PackNumbers | None = None,
    ) -> None:
        """The draws pick among a seed's plans, and `order_draw` has no effect on the length.

        Samples that share a pack in `previous_packs` are kept apart if they can be. It is
        overwritten with this plan's packs, which do not depend on what it held.
        """
        self._ranks, self._given, self._capacity = ranks, samples.given, samples.capacity
        # The kernel takes the last resource for the length. One that no sample uses would only
        # keep it from its best method for a single resource.
        by_name = dict(zip(samples.capacity, samples.sizes, strict=True))
        used = [name for name, row in by_name.items() if row.any()] or [*by_name][:1]
        self._used = sorted(used, key=lambda name: (samples.capacity[name], name))
        members, starts, loads, kinds, counts = _native.plan_packs(
            np.stack([by_name[name] for name in self._used]),
            [samples.capacity[name] for name in self._used],
            ranks,
            least_packs,
            whole_steps,
            randomness.key(seed, "pack", "count", count_draw),
            randomness.key(seed, "pack", "order", order_draw),
            version >= 2,
            previous_packs,
        )
        self._members: npt.NDArray[Any] = np.frombuffer(members, np.uint32)
        if samples.numbers is not None:
            self._members = samples.numbers[self._members]
        self._starts = np.frombuffer(starts, np.uint32)
        self._loads = np.frombuffer(loads, np.int64).reshape(-1, len(used)).T
        self._kinds = np.frombuffer(kinds, np.int32).reshape(-1, len(used)).T
        self._counts = np.frombuffer(counts, np.uint32)

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> list[int]: ...
    @overload
    def __getitem__(self, index: slice) -> list[list[int]]: ...
    def __getitem__(self, index: int | slice) -> list[int] | list[list[int]]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no pack {index:,} in a plan of {len(self):,}")
        index %= len(self)
        members: list[int] = self._members[self._starts[index] : self._starts[index + 1]].tolist()
        return members

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        return all(map(np.array_equal, arrays_of(self), arrays_of(other)))

    def __repr__(self) -> str:
        return f"<Plan: {counted(len(self._members), 'sample')} in {counted(len(self), 'pack')}>"

    @cached_property
    def stats(self) -> dict[str, Any]:
        """samples, packs, lower_bound and dropped; fill and dist_ratio, each by resource."""
        fill, dist_ratio = dict.fromkeys(self._capacity, 0.0), dict.fromkeys(self._capacity, 0.0)
        limits = [self._capacity[name] for name in self._used]
        for name, loads, most in zip(self._used, self._loads, limits, strict=True):
            if len(self):
                fill[name] = int(np.minimum(loads, most).sum()) / (len(self) * most)
            if len(self) and self._ranks > 1:
                ratios = statistics.dist_ratios(loads, self._ranks)
                dist_ratio[name] = math.fsum(ratios.tolist()) / len(ratios)
        kinds, counts = self._kinds.astype(np.int64), self._counts.astype(np.int64)
        return {
            "samples": self._given,
            "packs": len(self),
            "lower_bound": statistics.lower_bound(kinds, counts, limits),
            "dropped": self._given - len(self._members),
            "fill": fill,
            "dist_ratio": dist_ratio,
        }


def arrays_of(plan: Plan) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """The samples of all the packs in order, and the offsets of the packs among them."""
    return plan._members.astype(np.int64), plan._starts.astype(np.int64)
