"""Whole tables as bytes, in Arrow's stream format, which can be read where they lie."""

import hashlib

import pyarrow as pa


def to_bytes(table: pa.Table) -> pa.Buffer:
    """In one batch where they fit, so that no reader has to join chunks."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table.combine_chunks())
    return sink.getvalue()


def from_bytes(content: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def digest(table: pa.Table) -> str:
    return hashlib.sha256(to_bytes(table)).hexdigest()[:32]
