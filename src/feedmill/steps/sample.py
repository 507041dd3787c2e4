"""sample: keeps a share of the rows, by a random draw of each row's number."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import as_json, names, nested
from feedmill.columns.meaning import Meanings
from feedmill.errors import UsageError, quoted, shown
from feedmill.plan.division import Divider, Parts, Words
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Record, Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number
from feedmill.steps import fill_null


@dataclass(eq=False)
class Sample(Step):
    name, is_quick = "sample", True

    fraction: float | list[list[Any]]
    """With `per`, pairs of a value and its fraction, since JSON's keys are only text."""
    per: str | None
    seed: int
    generator: int = field(init=False)
    weight: str | None
    depth: int = 0
    """The earlier samples of these rows, whose draws this one must not repeat."""
    replaces: bool = False
    """Whether `weight` is there already, as the 1s that a Preprocessor gives."""
    divider: Divider = field(default_factory=Divider, metadata=UNRECORDED)

    @classmethod
    def of(
        cls, plan: Plan, fraction: object, per: str | None, seed: int, weight: str | None
    ) -> Self:
        if isinstance(fraction, Mapping) != (per is not None):
            raise UsageError(
                "sample takes one fraction, as in sample(0.1), or a dict and a column, as in "
                'sample({0: 0.1}, per="clicked").'
            )
        checked: float | list[list[Any]]
        if per is not None and isinstance(fraction, Mapping):
            kind = _type_of(per, plan.schema)
            checked = [[_to_json(per, key, kind), _checked(each)] for key, each in fraction.items()]
        else:
            checked = _checked(fraction)
        depth = sum(each["step"] == cls.name and each["fraction"] != 1 for each in plan.records)
        seed, replaces = whole_number("seed", seed, least=0), _are_ones(plan, weight)
        return cls(plan.schema, checked, per, seed, weight, depth, replaces)

    def __post_init__(self) -> None:
        self.schema, self.generator = self.input_schema, randomness.VERSION
        if (weight := self.weight) is not None and not self.replaces:
            if not isinstance(weight, str) or not weight or weight in self.schema.names:
                raise UsageError(
                    f"the weights cannot go into a column {shown(weight)}.\n"
                    "Choose a new name with weight= or --sample-weight, or rename that column."
                )
            self.schema = self.schema.append(pa.field(weight, pa.float32()))
        values, fractions = None, [self.fraction]
        if self.per is not None and isinstance(self.fraction, list):
            values = _values(self.per, [key for key, _ in self.fraction], self.input_schema)
            fractions = [*(each for _, each in self.fraction), 1.0]
        key = randomness.key(self.seed, "sample", self.depth)
        self._rule = _Rule(np.array(fractions), key, self.per, values)
        self._draws = bool(self._rule.fractions.min() < 1)

    @property
    def changes(self) -> Literal["values", "rows"]:  # type: ignore[override]
        """One that keeps every row only adds the weights, a batch at a time."""
        return "rows" if self._draws else "values"

    @property
    def needs_pass(self) -> bool:
        return self._draws

    @property
    def draws_by_number(self) -> bool:
        return self._draws

    @property
    def needs_count(self) -> bool:
        return self._draws and self.per is not None and not self.divider.has_counted

    def for_serving(self) -> Self | None:
        return (
            None
            if self.weight is None or self.replaces
            else type(self)(self.input_schema, 1.0, None, 0, self.weight)
        )

    def meanings(self, before: Meanings) -> Meanings:
        return before

    def origin(self, column: str) -> str | None:
        return None if column == self.weight else column

    def remade(self, plan: Plan, changes: Record, found: Record) -> Plan:
        return super().remade(plan, changes | {"divider": Divider()}, found)

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        if self._draws:
            rows = self.divider.part(0, rows, self._rule, workspace.engine)
        if self.weight is None:
            return rows
        weighing = replace(self, divider=Divider())
        weighing._draws, weighing.schema = False, self.schema
        return rows.then(weighing)

    def inputs_for(self, wanted: list[str]) -> list[str]:
        goes_by = self._rule.columns if self._draws or self.weight in wanted else []
        return list(dict.fromkeys([name for name in wanted if name != self.weight] + goes_by))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self.weight not in wanted:
            return batch
        weights = nested.array_of(self._rule.weights(batch))
        arrays = [weights if name == self.weight else batch.column(name) for name in wanted]
        return pa.RecordBatch.from_arrays(arrays, wanted)


class _Rule:
    """Part 0 is the rows that are kept."""

    part_count = 2

    def __init__(
        self, fractions: npt.NDArray[np.float64], key: int, per: str | None, values: pa.Array | None
    ) -> None:
        """`fractions` has one for each of `values`, and last, that of all other rows."""
        self.fractions, self._key, self._values = fractions, key, values
        self.columns = [] if per is None else [per]
        # Of 63 bits, so that a fraction of 1 has a bound above every draw.
        self._bounds = (fractions * 2.0**63).astype(np.uint64)
        self._weights = (1 / np.maximum(fractions, 2.0**-63)).astype(np.float32)

    def of_values(self, batch: pa.RecordBatch) -> Words:
        return self._bounds[self._places(batch)]

    def parts(self, numbers: Words, of_values: Words | None) -> Parts:
        bounds = self._bounds[-1] if of_values is None else of_values
        return (randomness.draws(self._key, numbers) >> np.uint64(1) >= bounds).astype(np.intp)

    def weights(self, batch: pa.RecordBatch) -> npt.NDArray[np.float32]:
        return self._weights[self._places(batch)]

    def _places(self, batch: pa.RecordBatch) -> npt.NDArray[np.int32]:
        if self._values is None:
            return np.zeros(len(batch), np.int32)
        column = _comparable(batch.column(self.columns[0]))
        return np.asarray(pc.index_in(column, self._values).fill_null(len(self._values)))


def _are_ones(plan: Plan, column: str | None) -> bool:
    """Whether it is the weights of a saved sample, unchanged."""
    for step in reversed(plan.steps if column in plan.schema.names else ()):
        if isinstance(step, Sample) and step.weight == column:
            return bool(step.fitted_in)
        if column is None or (column := step.origin(column)) is None:
            break
    return False


def _checked(fraction: object) -> float:
    if (
        isinstance(fraction, bool)
        or not isinstance(fraction, Real)
        or not 0 <= float(fraction) <= 1
    ):
        raise UsageError(f"a fraction must be a number from 0 to 1, not {shown(fraction)}.")
    return float(fraction)


def _type_of(per: str, schema: pa.Schema) -> pa.DataType:
    names.require(per, schema.names)
    kind = schema.field(per).type
    if nested.unwrapped_type(kind).num_fields:
        raise UsageError(
            f"column {quoted(per)} is {kind}, and per needs one plain value in each row.\n"
            "Make such a column with map(), or sample by another."
        )
    return kind


def _to_json(per: str, key: object, kind: pa.DataType) -> Any:
    try:
        return None if key is None else fill_null.to_json(per, key, kind)
    except UsageError as error:
        raise UsageError(
            f"column {quoted(per)} is {kind}, so no row can hold {shown(key)}.\n"
            "Give the fractions by values of that type, and by None for its nulls."
        ) from error


def _values(per: str, keys: list[Any], schema: pa.Schema) -> pa.Array:
    kind = nested.unwrapped_type(_type_of(per, schema))
    # A column with no type has only nulls, and any text stands for the values that it lacks.
    if pa.types.is_null(kind):
        return pa.array([None if key is None else str(key) for key in keys], pa.string())

    def one(key: Any) -> pa.Array:
        if isinstance(key, dict):
            return as_json.to_array(key)
        return (
            pa.nulls(1, kind) if key is None else pa.repeat(fill_null.scalar_of(per, key, kind), 1)
        )

    values = _comparable(pa.concat_arrays([nested.empty_array(kind), *map(one, keys)]))
    for place, first in enumerate(pc.index_in(values, values).to_pylist()):
        if place != first:
            raise UsageError(
                f"{shown(keys[place])} in column {quoted(per)} has two fractions. Give one."
            )
    return values


def _comparable(array: pa.Array) -> pa.Array:
    """In a type that Arrow's `index_in` takes. It goes by bits, in which -0.0 is not 0.0."""
    array = nested.unwrapped(array)
    if pa.types.is_floating(array.type):
        numbers = pc.add(array.cast(pa.float64()), 0.0)
        return pc.if_else(pc.is_nan(numbers), np.nan, numbers)
    if pa.types.is_decimal(array.type):
        return array.cast(pa.decimal256(76, array.type.scale))
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array
