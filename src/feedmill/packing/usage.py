"""How well rows that are already packed use their capacity, in one pass and bounded memory."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.nested import Offsets
from feedmill.packing import statistics
from feedmill.packing.collate import SEQ_LENS
from feedmill.packing.plan import Plan
from feedmill.packing.rows import lengths_of
from feedmill.packing.samples import MOST, Samples, too_large

_MOST_SAMPLES_TRIED = 1 << 17
_WORTH_A_HINT = 0.1


class PackUsage:
    """Takes the pack step's description from the manifest, and then each batch in order."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.capacity: dict[str, int] = description["capacity"]
        self.ranks: int = description["ranks"]
        self.samples = self.packs = 0
        # Any further list is joined, and leaves no trace of its samples' lengths.
        self._by_sample = {name: name for name in description["summed"]}
        if description["seq_lens"] in self.capacity:
            self._by_sample.setdefault(description["seq_lens"], SEQ_LENS)
        self._totals = dict.fromkeys(self.capacity, 0)
        self._histograms: dict[str, Counter[int]] = {name: Counter() for name in self._by_sample}
        self._alone = 0
        self._ratio_sums = np.zeros(len(self.capacity))
        self._open_step = np.empty((len(self.capacity), 0), np.int64)
        # The samples of every `_stride`th pack: a row of their packs' numbers, then their sizes.
        self._tried = np.empty((1 + len(self._by_sample), 0), np.int64)
        self._stride = 1

    @property
    def columns(self) -> list[str]:
        """Those that `add` needs."""
        return list({self._by_sample.get(name, name): 0 for name in [SEQ_LENS, *self.capacity]})

    def add(self, batch: pa.RecordBatch) -> None:
        starts = nested.offsets_of(lengths_of(batch[SEQ_LENS]))
        sizes = {
            name: batch[column].flatten().to_numpy().astype(np.int64)
            for name, column in self._by_sample.items()
        }
        loads = np.stack(
            [
                np.diff(nested.offsets_of(sizes[name])[starts])
                if name in sizes
                else lengths_of(batch[name])
                for name in self.capacity
            ]
        )
        limits = np.array([*self.capacity.values()])[:, None]
        is_alone = too_large(loads, self.capacity)
        pack_of = np.repeat(np.arange(len(batch)), np.diff(starts))
        for name, row in zip(self.capacity, np.minimum(loads, limits), strict=True):
            self._totals[name] += int(row.sum())
        for name, row in sizes.items():
            values, counts = np.unique(row[~is_alone[pack_of]], return_counts=True)
            self._histograms[name].update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        self._add_steps(loads)
        self._keep_some(np.stack([self.packs + pack_of, *sizes.values()]))
        self._alone += int(is_alone.sum())
        self.packs += len(batch)
        self.samples += len(pack_of)

    def lower_bound(self) -> int:
        bounds = [-(-self._totals[name] // most) for name, most in self.capacity.items()]
        for name, histogram in self._histograms.items():
            sizes, counts = np.array([*histogram.items()], np.int64).reshape(-1, 2).T
            bound = statistics.bound_for_one(sizes, counts, self.capacity[name])
            bounds.append(self._alone + max(bound, bool(histogram)))
        return max(bounds)

    def fill(self, name: str, rows: int) -> float:
        """Of `rows` rows of the whole capacity: the packs, or the samples if each were padded."""
        return self._totals[name] / (rows * self.capacity[name])

    def dist_ratios(self) -> dict[str, float]:
        sums = self._ratio_sums + self._summed_ratios(self._open_step)
        return dict(zip(self.capacity, (sums / -(-self.packs // self.ranks)).tolist(), strict=True))

    def better_capacities(self) -> list[tuple[str, int, float]]:
        """Each column in which a little more capacity saves over a tenth of the packs: that
        capacity, and the share saved. It is found by packing some of the samples again."""
        if len(self._by_sample) < len(self.capacity):
            return []
        sizes, found = self._tried[1:].astype(np.int32), []
        ranks = self.ranks if self._stride == 1 else 1

        def packs_at(changed: Mapping[str, int]) -> int:
            capacity = {name: changed.get(name, self.capacity[name]) for name in self._by_sample}
            return len(Plan(Samples(sizes, capacity, sizes.shape[1]), ranks, seed=0))

        now = packs_at({})
        for name, most in self.capacity.items():
            low, high = most, min(MOST, most + max(1, most // 10))
            # Any capacity saves in proportion. That is no news, even where one more is a lot more.
            enough = now * min(1 - _WORTH_A_HINT, 0.99 * most / high)
            if (packs := packs_at({name: high})) >= enough:
                continue
            while high - low > 1:
                middle = (low + high) // 2
                if (there := packs_at({name: middle})) < enough:
                    high, packs = middle, there
                else:
                    low = middle
            found.append((name, high, 1 - packs / now))
        return found

    def _add_steps(self, loads: Offsets) -> None:
        loads = np.concatenate([self._open_step, loads], axis=1)
        whole = loads.shape[1] - loads.shape[1] % self.ranks
        self._ratio_sums += self._summed_ratios(loads[:, :whole])
        self._open_step = loads[:, whole:]

    def _summed_ratios(self, loads: Offsets) -> list[float]:
        return [float(statistics.dist_ratios(row, self.ranks).sum()) for row in loads]

    def _keep_some(self, samples: Offsets) -> None:
        chosen = samples[:, samples[0] % self._stride == 0]
        self._tried = np.concatenate([self._tried, chosen], axis=1)
        while self._tried.shape[1] > _MOST_SAMPLES_TRIED and self._tried[0, -1]:
            self._stride *= 2
            self._tried = self._tried[:, self._tried[0] % self._stride == 0]
