import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.parquet import decoder, reader
from feedmill.formats.parquet.row_group import RowGroup

MOST = 1 << 20
ROWS = 6000


@pytest.fixture
def decoded(monkeypatch):
    """The bytes of each batch as it is decoded, before anything slices it."""
    monkeypatch.setattr(decoder, "MOST_BATCH_BYTES", MOST)
    monkeypatch.setattr(sizes, "BATCH_BYTES", MOST // 32)
    monkeypatch.setattr(sizes, "_LEAST_BYTES_A_COLUMN", 32 << 10)
    found, batches = [], RowGroup.batches

    def measured(self, names):
        for batch in batches(self, names):
            found.append(batch.get_total_buffer_size())
            yield batch

    monkeypatch.setattr(RowGroup, "batches", measured)
    return found


def skewed(kind):
    """Two stretches of rows, one of them the last, take thousands of times what the others do."""
    is_long = np.arange(ROWS) % 3000 >= 2800
    texts = [
        None if i % 7 == 0 else "x" * (20_000 if long else 1) for i, long in enumerate(is_long)
    ]
    if kind == "numbers":
        offsets = np.r_[0, np.cumsum(np.where(is_long, 2500, 1))].astype(np.int32)
        return pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int64))
    if kind == "chats":
        return pa.array([[{"text": text, "turn": 1}] * (i % 3) for i, text in enumerate(texts)])
    return pa.array(texts)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("texts", {}),
        ("texts", {"compression": "brotli", "data_page_version": "2.0"}),
        ("texts", {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 50_000}),
        ("texts", {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}),
        ("numbers", {}),
        ("chats", {"compression": "lz4"}),
        ("chats", {"compression": "zstd", "write_statistics": False}),
    ],
)
def test_batches_stay_small_where_long_rows_follow_short_ones(tmp_path, decoded, kind, options):
    table = pa.table({"id": range(ROWS), "x": skewed(kind), "flag": np.arange(ROWS) % 3 == 0})
    pq.write_table(table, tmp_path / "t.parquet", **options)
    assert fm.read(tmp_path / "t.parquet").to_arrow().equals(table)
    assert max(decoded) < MOST < sum(decoded) / 5
    # And the short rows still come many at a time.
    assert len(decoded) < 200


def test_batches_stay_small_in_a_row_group_that_is_streamed(decoded, monkeypatch):
    monkeypatch.setattr(reader, "_LARGE_ROW_GROUP", 100)
    table = pa.table({"id": np.random.default_rng(0).random(ROWS), "x": skewed("texts")})
    memory = fsspec.filesystem("memory")
    pq.write_table(table, "/skewed/t.parquet", filesystem=memory)
    try:
        assert fm.read("/skewed/t.parquet", filesystem=memory).to_arrow().equals(table)
    finally:
        memory.rm("/skewed", recursive=True)
    assert max(decoded) < MOST
