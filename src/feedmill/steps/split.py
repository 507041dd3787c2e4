"""split: gives each row a part, by a random draw of its key or else of its number."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pyarrow as pa

from feedmill.columns import names, nested
from feedmill.errors import RowError, UsageError, how_to_set, quoted, shown
from feedmill.plan.division import Divider, Parts, Words
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Record, Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import randomness
from feedmill.runtime.arguments import by_column, whole_number
from feedmill.steps import hash as hashing


@dataclass(frozen=True, eq=False)
class _Rule:
    bounds: Words
    """The draws at which the second and later parts begin."""
    key: int
    columns: Sequence[str]

    @property
    def part_count(self) -> int:
        return len(self.bounds) + 1

    def parts(self, numbers: Words, of_values: Words | None) -> Parts:
        draws = randomness.draws(self.key, numbers) if of_values is None else of_values
        return np.searchsorted(self.bounds, draws, side="right")

    def of_values(self, batch: pa.RecordBatch) -> Words:
        draws = np.zeros(len(batch), np.uint64)
        for name in self.columns:
            hashes = hashing.hash_values(hashing.ALL_BUCKETS, _as_key(batch.column(name)))
            if hashes.null_count:
                raise RowError(
                    int(np.argmax(hashes.is_null())),
                    f"column {quoted(name)} is null, so the row has no key to be split by.\n"
                    f"Fill it with {how_to_set('fill_null', name, 'VALUE')}, or filter it out.",
                )
            draws = randomness.draws(self.key, draws + hashes.to_numpy().view(np.uint64))
        return draws


def _as_key(array: pa.Array) -> pa.Array:
    is_date = pa.types.is_date(nested.unwrapped_type(array.type))
    return nested.unwrapped(array).cast(pa.string()) if is_date else array


def split(
    plan: Plan, shares: Mapping[str, float], by: names.Names | None, seed: int, *, set_aside: bool
) -> dict[str, "Split"]:
    """A step for each part. `set_aside` is for a caller that will read them all, in order."""
    fractions = _checked(shares)
    keys = [] if by is None else names.match([by], plan.schema.names)
    if by is not None and not keys:
        raise UsageError("by is empty. Name a column, or leave it out to split by row.")
    seed = whole_number("seed", seed, least=0)
    depth, shared = sum(step.name == Split.name for step in plan.steps), Divider(set_aside)
    return {n: Split(plan.schema, fractions, keys, seed, n, depth, shared) for n in fractions}


def _checked(shares: object) -> dict[str, float]:
    if not isinstance(shares, Mapping) or not shares:
        raise UsageError('split takes shares such as {"train": 0.9, "val": 0.1}.')
    given = by_column("split", shares)
    for name, share in given.items():
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise UsageError(
                f"the share of {quoted(name)} must be above 0 and at most 1, not {shown(share)}."
            )
    if abs((total := math.fsum(given.values())) - 1) > 1e-6:
        raise UsageError(
            f"the shares add up to {total:g}. Make them add up to 1, so that every row has a part."
        )
    return {name: float(share) for name, share in given.items()}


def _check_key(name: str, kind: pa.DataType) -> None:
    plain = nested.unwrapped_type(kind)
    if nested.is_list(plain) or not (pa.types.is_date(plain) or hashing.is_hashable(plain)):
        raise UsageError(
            f"column {quoted(name)} is {kind}, and a key must be a string, an integer or a date.\n"
            f"Cast it first, with {how_to_set('cast', name, 'string')}, or split by another."
        )


@dataclass(eq=False)
class Split(Step):
    """One part. It needs a pass, since a row's part may depend on its number."""

    name, changes, needs_pass = "split", "rows", True

    shares: dict[str, float]
    by: list[str]
    seed: int
    generator: int = field(init=False)
    part: str
    depth: int = 0
    """The earlier splits in the plan, whose draws this one must not repeat."""
    shared: Divider = field(default_factory=Divider, metadata=UNRECORDED)

    def __post_init__(self) -> None:
        self.schema, self.generator = self.input_schema, randomness.VERSION
        for name in self.by:
            _check_key(name, self.schema.field(name).type)
        ends = [math.fsum([*self.shares.values()][:count]) for count in range(1, len(self.shares))]
        bounds = np.array([min(int(end * 2**64), 2**64 - 1) for end in ends], np.uint64)
        self._rule = _Rule(bounds, randomness.key(self.seed, "split", self.depth), self.by)

    @property
    def draws_by_number(self) -> bool:
        return not self.by

    @property
    def needs_count(self) -> bool:
        return bool(self.by) and not self.shared.has_counted

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(wanted + self.by))

    def remade(self, plan: Plan, changes: Record, found: Record) -> Plan:
        return super().remade(plan, changes | {"shared": Divider()}, found)

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        part = list(self.shares).index(self.part)
        return self.shared.part(part, rows, self._rule, workspace.engine)
