"""Whole tables as bytes, in Arrow's stream format, which can be read where they lie."""

import hashlib

import pyarrow as pa


def to_bytes(table: pa.Table, compression: str | None = None) -> pa.Buffer:
    """In one batch where they fit, so that no reader has to join chunks."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write_table(table.combine_chunks())
    return sink.getvalue()


def from_bytes(content: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def digest(table: pa.Table) -> str:
    return hashlib.sha256(to_bytes(table)).hexdigest()[:32]
