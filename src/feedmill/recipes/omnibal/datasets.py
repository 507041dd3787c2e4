"""OmniBal's two classes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from feedmill.columns.nested import Offsets, offsets_of
from feedmill.errors import UsageError, counted, warn
from feedmill.packing.plan import Plan, arrays_of
from feedmill.packing.samples import MOST, Samples, Sizes, too_large
from feedmill.recipes.omnibal import summary
from feedmill.recipes.omnibal.groups import SEEDS, Groups, Limits, for_sequence_parallel, isf
from feedmill.recipes.omnibal.reading import Path, read_sizes, side_by_side
from feedmill.runtime.arguments import one_of, whole_number

T = TypeVar("T")

PerFile = int | Sequence[int]
Group = list[list[int]]
"""[index, vit_num, token_num] of each sample."""


class BaseDataset:
    """The samples as they are. An item is (token_num, vit_num)."""

    def __init__(self, json_files: Iterable[Path]) -> None:
        sizes = side_by_side(sizes for _, sizes in read_sizes(json_files))
        self.vit_nums: list[int] = sizes[0].tolist()
        self.lengths: list[int] = sizes[1].tolist()

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> tuple[int, int]:
        return self.lengths[index], self.vit_nums[index]


class BalancedDataset:
    """The samples in groups. An item is a list of (tiles, tokens), one for each of its groups.

    `method="feedmill"` makes fewer groups than OmniBal's "isf", with Feedmill's packer.
    """

    def __init__(
        self,
        json_files: Iterable[Path],
        max_seq_length: PerFile = 4096,
        llm_thresh: PerFile = 4050,
        iter_time: PerFile = 10,
        vit_packed_length: PerFile = 9,
        init: bool = True,
        fast_group: bool = False,
        vit_packed_thresh: PerFile | None = None,
        seed: PerFile = 1024,
        multi_group: bool = False,
        sp_num: int = 1,
        *,
        method: str = "isf",
    ) -> None:
        one_of("method", method, ["isf", "feedmill"])
        self.multi_group, self.sp_num = multi_group, whole_number("sp_num", sp_num, most=MOST)
        files = read_sizes(json_files)
        self._sizes = side_by_side(sizes for _, sizes in files)
        for name, sizes in [*files, ("all files", self._sizes)] if files[1:] else files:
            summary.log_samples(name, sizes)
        parts = [sizes for _, sizes in files] if multi_group else [self._sizes]
        self._part_starts = offsets_of([sizes.shape[1] for sizes in parts])
        limits = _limits_of_each(
            len(parts),
            max_seq_length=max_seq_length,
            llm_thresh=llm_thresh,
            iter_time=iter_time,
            vit_packed_length=vit_packed_length,
            vit_packed_thresh=vit_packed_length if vit_packed_thresh is None else vit_packed_thresh,
            seed=seed,
        )
        grouped = self._grouped(parts, limits, method) if init else []
        self._groups = Groups.chained(grouped)
        self._loads = self._groups.loads(self._sizes)
        of_items = self._loads.reshape(2, len(self), self.sp_num).sum(axis=2)
        self.group_lengths = [len(groups) // self.sp_num for groups in grouped]
        self.lengths: list[int] = of_items[1].tolist()
        self.info_dict: dict[str, Any] = {}
        if init:
            self.info_dict = summary.info_dict(of_items, len(self._groups.members))
            summary.log_groups(self.info_dict, self._loads, self.sp_num)

    def __len__(self) -> int:
        return len(self._groups) // self.sp_num

    def __getitem__(self, index: int) -> list[tuple[int, int]]:
        first = range(len(self))[index] * self.sp_num
        tiles, tokens = self._loads[:, first : first + self.sp_num].tolist()
        return list(zip(tiles, tokens, strict=True))

    # A list for each sample costs more than all the rest, so these are made on first use.

    @cached_property
    def token_lengths_list(self) -> list[Group]:
        """The samples of each file, or without `multi_group`, one list of them all."""
        return _cut(self._described(np.arange(self._sizes.shape[1])), self._part_starts)

    @cached_property
    def pack_group(self) -> list[Group]:
        starts = offsets_of(self._groups.counts)[:: self.sp_num]
        return _cut(self._described(self._groups.members), starts)

    @cached_property
    def sp_groups(self) -> list[list[Group]]:
        if self.sp_num == 1:
            return []
        groups = _cut(self._described(self._groups.members), offsets_of(self._groups.counts))
        return _cut(groups, np.arange(len(self) + 1) * self.sp_num)

    def _described(self, samples: Offsets) -> Group:
        described: Group = np.column_stack([samples, *self._sizes[:, samples]]).tolist()
        return described

    def _grouped(self, parts: list[Sizes], limits: list[Limits], method: str) -> list[Groups]:
        grouped, dropped, repeated = [], 0, 0
        for sizes, own, first in zip(parts, limits, self._part_starts, strict=False):
            groups = isf(sizes, own) if method == "isf" else _packed(sizes, own, self.sp_num)
            kept = len(groups.members)
            # Feedmill's steps are even already, in tiles as well as in tokens.
            if self.sp_num > 1 and (method == "isf" or len(groups) % self.sp_num):
                groups = for_sequence_parallel(groups, sizes, self.sp_num)
            dropped += sizes.shape[1] - kept
            repeated += len(groups.members) - kept
            grouped.append(Groups(groups.members + first, groups.counts))
        if dropped:
            warn(
                f"dropped {dropped:,} of {counted(self._sizes.shape[1], 'sample')} for being over "
                "max_seq_length or vit_packed_length. Raise those to keep them."
            )
        if repeated:
            warn(
                f"padding the groups to a multiple of sp_num repeats {repeated:,} of the samples."
                + (' method="feedmill" splits groups instead.' if method == "isf" else "")
            )
        return grouped


def _packed(sizes: Sizes, limits: Limits, sp_num: int) -> Groups:
    fits = np.flatnonzero(~too_large(sizes, limits.capacity))
    samples = Samples(sizes[:, fits], limits.capacity, sizes.shape[1], fits)
    members, starts = arrays_of(Plan(samples, sp_num, limits.seed))
    return Groups(members, np.diff(starts))


def _limits_of_each(parts: int, **given: PerFile) -> list[Limits]:
    checked = {}
    for name, value in given.items():
        values = list(value) if isinstance(value, list | tuple) else [value] * parts
        if len(values) != parts:
            raise UsageError(
                f"{name} has {counted(len(values), 'entry', 'entries')}. "
                "Give one number, or with multi_group=True, one for each of json_files."
            )
        least = 0 if name in ("llm_thresh", "vit_packed_thresh", "seed") else 1
        most = SEEDS - 1 if name == "seed" else MOST
        checked[name] = [whole_number(name, each, least, most) for each in values]
    return [Limits(**{name: checked[name][part] for name in checked}) for part in range(parts)]


def _cut(items: list[T], starts: Offsets) -> list[list[T]]:
    return [items[start:stop] for start, stop in pairwise(starts.tolist())]
