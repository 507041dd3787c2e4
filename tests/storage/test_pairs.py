"""Megatron's pairs on S3."""

import random

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.megatron import index, reader
from tests.formats.megatron.test_reading import drawn, pieces_of
from tests.pairs import build, documents_in, ids_of, prefixes
from tests.storage.test_reading import kinds, upload
from tests.tables import contents

ROWS = [[row] * (row % 7) for row in range(300)]


def test_a_pair_has_the_rows_and_the_pieces_that_it_has_on_a_disk(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 4000)
    monkeypatch.setattr(reader, "_HEAD_BYTES", 100)
    monkeypatch.setattr(index, "_MOST_FETCHED_BYTES", 1000)
    prefix = build(tmp_path / "a", drawn(random.Random(0), 400))
    folder, expected = upload(bucket, tmp_path, "in"), documents_in(prefix)
    cuts = [(piece.rows, piece.tokens) for piece in pieces_of(prefix)]
    assert len(cuts) > 3
    assert ids_of(fm.read(f"{folder}/a")) == expected
    for name in ("", "/a", "/a.bin", "/a.idx", "/*", "/*.idx", "/?"):
        assert [(piece.rows, piece.tokens) for piece in pieces_of(folder + name)] == cuts


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_file_that_is_cut_or_missing_is_named(bucket, tmp_path, suffix):
    build(tmp_path / "a", [[row] for row in ROWS])
    dataset = fm.read(prefix := upload(bucket, tmp_path, "in") + "/a")
    bucket.put(f"in/a{suffix}", bucket.get(f"in/a{suffix}")[:-2])
    with pytest.raises(fm.FeedmillError, match=f"a{suffix} has changed"):
        dataset.to_arrow()
    with pytest.raises(fm.FeedmillError, match=f"a{suffix} has .* bytes"):
        fm.read(prefix)
    bucket.delete(f"in/a{suffix}")
    with pytest.raises(fm.FeedmillError, match=f"a{suffix} is missing"):
        fm.read(prefix)


def test_a_write_has_a_disks_bytes_and_a_piece_takes_two_requests(bucket, tmp_path, feedmill):
    dataset = fm.read(pa.table({"input_ids": ROWS}))
    dataset.write(bucket / "out", format="megatron", shards=3)
    for dest in (bucket / "out", tmp_path):
        dataset.write(dest, format="megatron", shards=2, overwrite=True)
    assert bucket.contents("out") == contents(tmp_path)
    assert feedmill("verify", bucket / "out")[0] == 0
    assert ids_of(fm.read(bucket / f"out/{prefixes(tmp_path)[1].name}")) == ROWS[150:]
    stored = fm.read(bucket / "out")
    bucket.proxy.taken()
    assert ids_of(stored) == ROWS
    assert kinds(bucket.proxy.taken()) == {"GET": 4}


def test_pairs_are_read_without_the_right_to_list(bucket, tmp_path):
    build(tmp_path / "a", [[row] for row in ROWS])
    folder = upload(bucket, tmp_path, "in")
    (shard,) = fm.read(folder).write(bucket / "out", format="megatron").shards
    bucket.proxy.may_list = False
    own = bucket / f"out/{shard.name.removesuffix('.bin')}"
    for source in (f"{folder}/a", f"{folder}/a.idx", bucket / "out", own):
        assert ids_of(fm.read(source)) == ROWS
