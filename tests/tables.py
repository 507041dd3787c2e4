"""Tables that many tests share."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def numbered(rows, start=0):
    ids = np.arange(start, start + rows)
    return pa.table({"id": ids, "text": pa.array([f"row {i}" for i in ids], pa.string())})


def storable(table, format):
    """For a format of just `input_ids`: the first column's numbers, each three times over."""
    if format != "megatron":
        return table
    ids = [[each] * 3 for each in table.column(0).to_pylist()]
    return pa.table({"input_ids": pa.array(ids, pa.list_(pa.int64()))})


def write_parquet(path, table, row_group_size=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=row_group_size)
    return path


def contents(folder):
    """Every file below a folder, with its bytes."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def repeatable(format):
    """Options under which a format gives the same bytes twice. The default gzip may not."""
    return {"compression_level": 1} if format in ("hdf5", "tfrecord.gz") else {}


def every_type():
    """Three rows of each type that TFRecord stores exactly. The middle row is null."""

    def column(first, last, kind=None):
        return pa.array([first, None, last], kind)

    integers = {
        name: column(int(np.iinfo(name).min), int(np.iinfo(name).max), name)
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    }
    tensor = pa.fixed_shape_tensor(pa.float32(), [2, 2])
    return pa.table(
        {
            **integers,
            "bool": column(True, False),
            "date32": column(dt.date(1969, 12, 31), dt.date(2024, 2, 29)),
            "date64": column(dt.date(1969, 12, 31), dt.date(2024, 2, 29), pa.date64()),
            "time32": column(1, 86_399, pa.time32("s")),
            "time64": column(1, 10**12 + 1, pa.time64("ns")),
            "seconds": column(-1, 1_700_000_000, pa.timestamp("s")),
            "zoned": column(-1, 1_700_000_000_123_456_789, pa.timestamp("ns", "Asia/Tokyo")),
            "duration": column(-5, 7, pa.duration("ms")),
            "float16": column(1.5, -0.25, pa.float32()).cast(pa.float16()),
            "float32": column(0.1, -3.0, pa.float32()),
            "float64": column(0.5, 2.0**100),
            "decimal": column(Decimal("1.25"), Decimal("-0.10"), pa.decimal128(6, 2)),
            "string": column("é", ""),
            "large_string": column("x" * 200, "y", pa.large_string()),
            "binary": column(b"\0\xff", b""),
            "large_binary": column(b"a", b"\0" * 4096, pa.large_binary()),
            "fixed_binary": column(b"ab", b"\0\0", pa.binary(2)),
            "uuid": column(uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes, pa.uuid()),
            "dictionary": column("a", "b").dictionary_encode(),
            "list": column([1, -2], [], pa.list_(pa.int32())),
            "large_list": column(["a", ""], ["b"], pa.large_list(pa.large_string())),
            "fixed_list": column([1.0, 2.0], [3.0, 4.0], pa.list_(pa.float32(), 2)),
            "tensor": pa.ExtensionArray.from_storage(
                tensor, column([1, 2, 3, 4], [5, 6, 7, 8], tensor.storage_type)
            ),
            "lists": column([[1], [], [56, 7]], []),
            "struct": column({"a": 1, "b": {"c": ["x"]}}, {"a": None, "b": {"c": []}}),
            "null": pa.nulls(3),
        }
    )
