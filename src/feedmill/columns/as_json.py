"""Arrow's types and values as JSON that loses nothing, for a step's record.

What has no plain spelling is an object: "text" for people, and "arrow", an IPC stream in base64.
"""

import base64
from contextlib import suppress
from typing import Any

import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.types import parse_type
from feedmill.errors import UsageError


def from_type(kind: pa.DataType) -> Any:
    # Arrow prints float32 as "float", which users write for float64.
    text = "float32" if kind == pa.float32() else str(kind)
    with suppress(UsageError):
        if parse_type(text).equals(kind, check_metadata=True):
            return text
    return from_array(nested.empty_array(kind), text)


def to_type(entry: Any) -> pa.DataType:
    return parse_type(entry) if isinstance(entry, str) else to_array(entry).type


def from_array(array: pa.Array, text: str) -> dict[str, str]:
    batch, sink = pa.record_batch([array], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return {"text": text, "arrow": base64.b64encode(sink.getvalue()).decode()}


def to_array(entry: dict[str, str]) -> pa.Array:
    return pa.ipc.open_stream(base64.b64decode(entry["arrow"])).read_next_batch().column(0)
