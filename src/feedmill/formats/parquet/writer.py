"""Writes one Parquet file on many cores.

pyarrow encodes a file on one thread. So each row group is written as a file of its own, in memory,
and a shard is their pages in a row, under one footer that has each offset moved.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.columns import nested
from feedmill.formats import columnar
from feedmill.formats.contract import Rows, ShardFile
from feedmill.formats.options import WriteOptions
from feedmill.formats.parquet import conversions, thrift
from feedmill.storage import Bytes

_MAGIC = b"PAR1"

# Field ids from parquet.thrift.
_FILE_ROWS, _FILE_ROW_GROUPS = 3, 4


class _Block(NamedTuple):
    pages: memoryview
    footer: memoryview
    rows: int


class ParquetWriter(columnar.ColumnarWriter):
    suffix = ".parquet"
    block_bytes = 16 << 20
    needs_check = staticmethod(conversions.may_change)
    check = staticmethod(conversions.refuse_changes)

    def __init__(self, schema: pa.Schema, options: WriteOptions) -> None:
        super().__init__(schema, options)
        if not self._can_store(schema):
            for field in schema:
                if not self._can_store(pa.schema([field])):
                    raise conversions.refusal(field)
        self._empty_footer = thrift.decode(bytes(self._encode(_no_rows(schema)).footer))

    def seal(self, parts: Sequence[Rows]) -> _Block:
        return self._encode(super().seal(parts))

    def new_shard(self, scratch_folder: str) -> "_Shard":
        return _Shard(self._empty_footer)

    def _can_store(self, schema: pa.Schema) -> bool:
        if any(nested.holds(kind, conversions.fails_with_rows) for kind in schema.types):
            return False
        try:
            self._encode(_no_rows(schema))
        except (pa.ArrowException, OSError):
            return False
        return True

    def _encode(self, table: pa.Table) -> _Block:
        memory = pa.BufferOutputStream()
        pq.write_table(
            table,
            memory,
            row_group_size=max(1, len(table)),
            compression=self._options.compression or "none",
            compression_level=self._options.compression_level,
            # The version that every reader knows.
            data_page_version="1.0",
            write_page_checksum=True,
            # An index holds offsets too, which would have to be moved.
            write_page_index=False,
        )
        file = memoryview(memory.getvalue())
        footer_start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        return _Block(file[len(_MAGIC) : footer_start], file[footer_start:-8], len(table))


def _no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([nested.empty_batch(schema)])


class _Shard(ShardFile):
    def __init__(self, empty_footer: thrift.Struct) -> None:
        self._empty_footer = empty_footer
        self._row_groups: list[bytes] = []
        self._rows = self._page_bytes = 0

    def begin(self) -> Sequence[Bytes]:
        return [_MAGIC]

    def append(self, block: _Block) -> Sequence[Bytes]:
        self._row_groups += _native.moved_row_groups(block.footer, self._page_bytes)
        self._rows += block.rows
        self._page_bytes += len(block.pages)
        return [block.pages]

    def end(self) -> Sequence[Bytes]:
        footer = thrift.encode(
            {
                **self._empty_footer,
                _FILE_ROWS: (thrift.I64, self._rows),
                _FILE_ROW_GROUPS: (thrift.LIST, (thrift.STRUCT, self._row_groups)),
            }
        )
        return [footer, len(footer).to_bytes(4, "little"), _MAGIC]
