"""What planning does once for many files must come out as it would for each."""

import os
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.storage import disk
from tests.tables import write_parquet


@pytest.fixture(params=[1, 1000], ids=["by listing", "file by file"])
def linked(request, tmp_path, monkeypatch):
    """A source that is a link to one of two files, which have the same size and time."""
    monkeypatch.setattr(disk, "_FILES_WORTH_A_LISTING", request.param)
    for number, name in enumerate(["one", "two"]):
        (tmp_path / name).mkdir()
        write_parquet(tmp_path / name / "x.parquet", pa.table({"id": [number + 1]}))
        os.utime(tmp_path / name / "x.parquet", ns=(0, 0))
    (tmp_path / "in").mkdir()
    (link := tmp_path / "in/x.parquet").symlink_to("../one/x.parquet")
    return link


def test_a_link_that_leads_to_another_file_makes_another_dataset(linked, tmp_path):
    first = fm.read(linked.parent).write(tmp_path / "out")
    assert fm.read(tmp_path / "one").write(tmp_path / "out").shards == first.shards
    linked.unlink()
    linked.symlink_to("../two/x.parquet")
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        fm.read(linked.parent).write(tmp_path / "out")


def test_a_write_refuses_the_folder_that_a_linked_input_lies_in(linked, tmp_path):
    with pytest.raises(fm.FeedmillError, match="holds the input"):
        fm.read(linked.parent).write(tmp_path / "one")


def test_files_whose_leaves_are_alike_keep_their_own_columns(tmp_path):
    for name in "ab":
        table = pa.table({name: [{"x": 1}]})
        pq.write_table(table, tmp_path / f"{name}.parquet", store_schema=False)
    expected = {"a": [{"x": 1}, None], "b": [None, {"x": 1}]}
    assert fm.read(tmp_path).to_arrow().to_pydict() == expected


@pytest.mark.parametrize("format_name", ["parquet", "tfrecord"])
def test_a_pickled_source_carries_no_pieces_and_makes_the_same(tmp_path, format_name):
    fm.read(pa.table({"id": range(5)})).write(tmp_path / "a", format=format_name, shards=8)
    fm.read(pa.table({"id": range(5, 9)})).write(tmp_path / "b", format=format_name, shards=2)
    dataset = fm.read([tmp_path / "a", tmp_path / "b"])
    source = dataset._plan.source
    before = pickle.dumps(source)
    assert [piece.rows for piece in source.pieces] == [1, 1, 1, 1, 1, 2, 2]
    assert len(pickle.dumps(source)) == len(before)
    pieces = pickle.loads(before).pieces
    assert pieces[-1] is pieces[5:][1]
    ids = [row for piece in pieces for batch in piece.read(["id"]) for row in batch[0].to_pylist()]
    assert ids == list(range(9))
