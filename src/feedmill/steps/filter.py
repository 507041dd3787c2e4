"""filter: the rows for which an expression is true, also as the `where` of `read`."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, expressions, fields, names, nested
from feedmill.columns.condition import Condition
from feedmill.errors import RowError, UsageError, shown
from feedmill.formats.options import ReadOptions
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, Step
from feedmill.steps.select import Select
from feedmill.storage import reason


@dataclass(eq=False)
class Filter(Step):
    """The pipeline applies the mask itself, so that it can still tell where each row came from."""

    name, changes = "filter", "rows"

    condition: pc.Expression = field(metadata=UNRECORDED)
    where: Condition | None = field(default=None, metadata=UNRECORDED)
    """That it came from."""
    expression: str = field(init=False)
    """The condition as text, for people."""
    digest: str | None = field(init=False)
    """Of all that the text leaves out too, such as types. None where Arrow cannot serialize it."""

    def __post_init__(self) -> None:
        if not isinstance(self.condition, pc.Expression):
            raise UsageError(
                'filter takes a pyarrow expression, such as pyarrow.compute.field("age") > 17, '
                f"not {shown(self.condition)}."
            )
        self.schema = self.input_schema
        self._check()
        text = self.arrow_text
        self.expression, self.digest = text, None
        if (serialized := expressions.serialized(self.condition)) is not None:
            self.digest = hashlib.sha256(serialized).hexdigest()
            self.expression = _with_whole_sets(text, serialized)
        # pyarrow does not say which columns an expression reads, but its text holds their names.
        self._columns = [name for name in self.schema.names if name in text]
        if "FieldPath(" in text or not self._columns or not self._binds():
            self._columns = self.schema.names

    @property
    def arrow_text(self) -> str:
        return expressions.text_of(self.condition.__str__)

    @property
    def is_repeatable(self) -> bool:
        return self.digest is not None

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(wanted + self._columns))

    def mask(self, batch: pa.RecordBatch) -> pa.Array:
        """True for the rows to keep. As in SQL, a row that gives null is not one of them."""
        batch = batch.select(self._columns)
        if self.where:
            self.where.check_rows(batch)
        try:
            return self._evaluate(batch).fill_null(False)
        except pa.ArrowInvalid as error:
            row = casting.first_failure(
                batch.to_struct_array(), lambda rows: self._evaluate(pa.record_batch(rows))
            )
            problem = f"the filter failed: {reason(error)}.\nCorrect the value or the expression."
            if "not in range" in problem:
                problem += " A number may need its column's type, as in pa.scalar(0, pa.uint64())."
            raise RowError(row, problem) from error

    def _evaluate(self, batch: pa.RecordBatch) -> pa.Array:
        return expressions.projected(self.condition, batch)

    def _binds(self) -> bool:
        try:
            self._evaluate(nested.empty_batch(self.schema).select(self._columns))
        except pa.ArrowException:
            return False
        return True

    def _check(self) -> None:
        try:
            kind = self._evaluate(nested.empty_batch(self.schema)).type
        except pa.ArrowException as error:
            if missing := re.match(r"No match for FieldRef\.Name\((.*?)\) in ", str(error)):
                raise names.missing(missing[1], self.schema.names) from error
            raise UsageError(
                f"the filter does not fit the columns: {reason(error)}. Cast them first."
            ) from error
        if kind != pa.bool_():
            raise UsageError(f"the filter gives {kind}, not true or false. Compare it to a value.")


def with_compared_columns(options: ReadOptions) -> ReadOptions:
    """For the source, which must give them even where `columns` leaves them out."""
    if not (options.where and options.columns):
        return options
    return replace(options, columns=(*options.columns, *options.where.names))


def matching(plan: Plan, options: ReadOptions) -> Plan:
    """With the steps for what the source has not settled. `options` are as the user gave them."""
    if not (where := options.where):
        return plan
    schema, is_of_read = plan.schema, all(step.is_of_read for step in plan.steps)
    is_settled = not plan.steps and plan.source.settled == where
    if not is_settled:
        where.check_ids(plan.meanings())
        plan = plan.then(Filter(schema, where.as_expression(schema), where, is_of_read=is_of_read))
    if options.columns:
        # A pattern such as "*" does not mean a field that is a column just to be compared.
        inner = {fields.dotted(path) for path, _ in fields.within(fields.columns_of(schema))}
        own = [each for each in fields.columns_of(schema) if each[0] not in inner & {*where.names}]
        if (kept := fields.match([options.columns], own)) != schema.names:
            plan = plan.then(Select(schema, kept, is_of_read=is_of_read))
    return plan


def with_types(plan: Plan, types: Mapping[str, pa.DataType]) -> Plan:
    """As the source's own method, if `matching` made all the steps. What they compare stays."""
    compared = {name for s in plan.steps if isinstance(s, Filter) for name in s.inputs_for([])}
    free = {name: kind for name, kind in types.items() if name not in compared}
    return plan.as_read_from(plan.source.with_types(free))


def _with_whole_sets(text: str, serialized: pa.Buffer) -> str:
    """Arrow's text leaves out the middle of a long `isin`, and the end of a long value in it.

    A serialized expression is one row, with a column for each literal and each call's options.
    """
    for column in pa.ipc.open_file(serialized).read_all().columns:
        if pa.types.is_struct(column.type) and "value_set" in column.type.names:
            values = column[0]["value_set"].values
            limits = dict.fromkeys(("window", "container_window", "element_size_limit"), 2**30 - 1)
            whole = values.to_string(skip_new_lines=True, **limits)
            text = text.replace(f":{expressions.text_of(values.to_string)}", f":{whole}", 1)
    return text
