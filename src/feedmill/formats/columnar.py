"""What the writers of columnar formats share: their rows stay in Arrow until a block is sealed."""

from collections.abc import Sequence

import pyarrow as pa

from feedmill.columns import hidden, invalid, nested, sizes
from feedmill.formats.contract import Notices, Rows, Writer
from feedmill.formats.options import WriteOptions

# Each column of each block has a fixed cost. So past this many columns blocks grow with them, or
# the time would grow as their square.
_USUAL_LEAVES = 1024


class ColumnarWriter(Writer):
    block_bytes: int

    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        self._schema, self._options = schema, options
        leaves = min(max(_USUAL_LEAVES, sum(map(_leaves, schema.types))), 16 * _USUAL_LEAVES)
        self.block_bytes = self.block_bytes * leaves // _USUAL_LEAVES
        self._sizes = sizes.RowSizes(schema)
        self._checked = [each.name for each in schema if nested.holds(each.type, self.needs_check)]
        self._may_hide = [index for index, field in enumerate(schema) if _is_nested(field.type)]

    def needs_check(self, kind: pa.DataType) -> bool:
        """Whether a column with this type in it may hold a value that the format cannot store."""
        return False

    def check(self, array: pa.Array, column: str) -> None:
        invalid.refuse(array, column)

    def prepare(self, batch: pa.RecordBatch) -> Rows:
        for name in self._checked:
            self.check(batch.column(name), name)
        if self._may_hide:
            arrays = batch.columns
            for index in self._may_hide:
                arrays[index] = hidden.cleared(arrays[index])
            batch = pa.RecordBatch.from_arrays(arrays, schema=batch.schema)
        return Rows(batch, self._sizes.offsets(batch))

    def seal(self, parts: Sequence[Rows]) -> object:
        """One run of each column, so that the bytes written cannot depend on where batches end."""
        return sizes.combined(pa.Table.from_batches([part.data for part in parts]))

    def warning(self, notices: Notices) -> str:
        raise AssertionError(f"columnar formats store values exactly, yet noted {notices}")


def _leaves(kind: pa.DataType) -> int:
    kind = nested.unwrapped_type(kind)
    return sum(_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _is_nested(kind: pa.DataType) -> bool:
    return nested.holds(kind, lambda each: each.num_fields or pa.types.is_dictionary(each))
