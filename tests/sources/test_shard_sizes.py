import json

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.formats.byte_rows import StoredBlock
from feedmill.writing import cutting

LENGTHS = np.random.default_rng(0).integers(1, 60, 400)
LISTS = pa.table({"input_ids": [list(range(n)) for n in LENGTHS]})
FLAT = pa.table({"n": LENGTHS, "text": ["x" * n for n in LENGTHS], "flag": LENGTHS > 9})


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    cut = cutting.cut
    monkeypatch.setattr(cutting, "cut", lambda rows, limits, _: cut(rows, limits, 2000))


def sizes_agree(dataset):
    pieces = dataset._plan.source.pieces
    planned = list(zip(pieces.rows, pieces.nbytes, pieces.tokens, strict=True))
    assert {type(each) for each in (*pieces.rows, *pieces.nbytes)} <= {int}
    assert planned == [(each.rows, each.nbytes, each.tokens) for each in pieces]
    return len(planned)


@pytest.mark.parametrize(
    ("format", "compression", "table"),
    [
        *((each, None, LISTS) for each in ("parquet", "arrow", "jsonl", "tfrecord", "megatron")),
        *((each, "gzip", FLAT) for each in ("parquet", "csv", "tfrecord", "webdataset")),
        ("parquet", None, FLAT.select(["flag"]).take(np.arange(90_000) % 400)),
    ],
)
def test_a_dataset_is_planned_with_the_sizes_of_pieces_that_are_not_made(
    tmp_path, monkeypatch, format, compression, table
):
    fm.read(table).write(tmp_path / "out", format=format, compression=compression, shards=3)
    with monkeypatch.context() as patch:
        patch.setattr(StoredBlock, "__new__", None)
        dataset = fm.read(tmp_path / "out")
    assert sizes_agree(dataset) > 3
    assert sizes_agree(fm.read(tmp_path / "out/part-0000[02]*")) > 2


def test_empty_shards_and_several_datasets_keep_their_places(tmp_path):
    fm.read(LISTS[:2]).write(tmp_path / "few", shards=4)
    fm.read(LISTS).write(tmp_path / "many", shards=2)
    dataset = fm.read([tmp_path / "few", tmp_path / "many"])
    assert sizes_agree(dataset) > 4
    assert dataset.to_arrow().to_pylist() == LISTS[:2].to_pylist() + LISTS.to_pylist()


@pytest.mark.parametrize(
    ("first", "error"),
    [
        ([1, 4], "part-00001.* has 199 rows, and the manifest says 200"),
        *((each, "json is damaged") for each in ([10**30, 4], [0.5, 4], [0], [0, 4, 4], 0, "04")),
    ],
)
def test_starts_that_cannot_be_right_are_refused(tmp_path, first, error):
    fm.read(LISTS).write(tmp_path / "out", shards=2)
    manifest = json.loads((path := tmp_path / "out/_manifest.json").read_text())
    manifest["shards"][1]["starts"][0] = first
    path.write_text(json.dumps(manifest))
    with pytest.raises(fm.FeedmillError, match=error):
        fm.read(tmp_path / "out")
