"""map: the user's own function from batch to batch."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from feedmill.columns import casting, names, nested, picking
from feedmill.errors import RowError, UsageError, listed, quoted, shown
from feedmill.runtime import parallel
from feedmill.runtime.caching import once

BatchFunction = Callable[[pa.RecordBatch], pa.RecordBatch]


class Map:
    def __init__(
        self,
        input_schema: pa.Schema,
        first_rows: Callable[[], pa.RecordBatch],
        function: BatchFunction,
        schema: pa.Schema | None,
        version: str | int | None,
    ) -> None:
        if not callable(function):
            raise UsageError(f"map takes a function of a RecordBatch, not {shown(function)}.")
        if not isinstance(schema, pa.Schema | None):
            raise UsageError(f"map's schema must be a pyarrow.Schema, not {shown(schema)}.")
        self._columns: list[str] = input_schema.names
        self._first_rows = first_rows
        self._function = function
        self._declared = schema
        self._name = getattr(function, "__qualname__", type(function).__qualname__)
        self._version = None if version is None else str(version)
        self.description: dict[str, Any] = {
            "step": "map",
            "function": self._name,
            "version": self._version,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "schema": self.schema, "_first_rows": None}

    @once
    def schema(self) -> pa.Schema:
        """The one declared, or else that of the function's result for the first rows."""
        found = self._declared
        if found is None:
            try:
                found = self._call(self._first_rows()).schema
            except RowError as error:
                raise error.at("the data", 0) from error.__cause__
        if repeated := names.repeated(found.names):
            raise UsageError(f"map gives more than one column named {repeated}. Rename one.")
        return pa.schema((field.name, nested.without_views_type(field.type)) for field in found)

    @property
    def identity(self) -> object | None:
        if self._version is None:
            return None
        return [self.description, self.schema.serialize().hex().decode()]

    def needs(self, wanted: list[str]) -> list[str]:
        return self._columns

    def vocab_sizes(self, before: Mapping[str, int]) -> Mapping[str, int]:
        return {}

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        result = self._call(batch.select(self._columns))
        if sorted(result.schema.names) != sorted(self.schema.names):
            raise self._fault(
                f"returned the columns {listed(result.schema.names)} in place of "
                f"{listed(self.schema.names)}.\nReturn the same columns for every batch."
            )
        arrays = [self._typed(result.column(field.name), field) for field in self.schema]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _call(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        try:
            with parallel.apart():
                result = self._function(picking.unsliced(batch))
        except Exception as error:
            raise self._fault(
                f"raised {type(error).__name__}: {error}\nCorrect the function or the data."
            ) from error
        if isinstance(result, pa.Table):
            arrays = [column.combine_chunks() for column in result.columns]
            result = pa.RecordBatch.from_arrays(arrays, result.column_names)
        if not isinstance(result, pa.RecordBatch):
            raise self._fault(f"returned a {type(result).__name__}.\nReturn a pyarrow.RecordBatch.")
        if len(result) != len(batch):
            raise self._fault(
                f"returned {len(result):,} rows for {len(batch):,}.\n"
                "Return one row for each, and drop rows with filter()."
            )
        return result

    def _typed(self, array: pa.Array, field: pa.Field) -> pa.Array:
        array = nested.without_views(array)
        if array.type == field.type:
            return array
        # A declared type is a request to cast. A guessed one is not, unless all is null.
        if self._declared is None and not pa.types.is_null(nested.leaf_type(array.type)):
            raise self._fault(
                f"returned column {quoted(field.name)} as {array.type}, but as {field.type} "
                f"for the first rows.\nSay what it returns with map(fn, schema=...)."
            )
        casting.check_castable(array.type, field.type, field.name)
        return casting.cast(array, field.type, field.name)

    def _fault(self, what: str) -> RowError:
        return RowError(0, f"for the batch that starts here, map's function {self._name} {what}")
