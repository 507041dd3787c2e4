"""Our own tars: the library and tar read them, and they read back exactly."""

import subprocess
import tarfile
import warnings

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.engines import tasks
from feedmill.formats.webdataset import members
from feedmill.writing import cutting, write
from tests.tables import contents, every_type, numbered, write_parquet
from tests.tars import by_library, packed, samples_of

SAMPLES = [
    {"__key__": "v1.2/é", "jpg": b"\xff" * 513, "cls": 3, "txt": "é", "json": {"a": [1]}},
    {"__key__": "k" * 96, "jpg": b"", "cls": -1},
    {"__key__": "k" * 97, "txt": "", "seg.png": bytes(1024)},
    {"__key__": "d/" * 255 + "k", "cls": 0},
]
TABLE = pa.table(
    {
        name: [each.get(name) for each in SAMPLES]
        for name in ("__key__", "jpg", "cls", "txt", "seg.png")
    }
    | {"json": pa.array(['{"a": [1]}', None, None, None], pa.json_())}
)


def written(table, folder, **options):
    manifest = fm.read(table).write(folder, format="webdataset", **options)
    assert fm.read(folder).to_arrow().equals(table)
    return [folder / shard.name for shard in manifest.shards]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_library_and_tar_read_what_is_written(tmp_path, feedmill, compression):
    paths = written(TABLE, tmp_path, compression=compression, shards=5)
    assert by_library(*paths) == SAMPLES
    assert feedmill("verify", tmp_path)[0] == 0
    for path in paths:
        listing = subprocess.run(["tar", "tf", path], capture_output=True, check=True)
        with tarfile.open(path) as tar:
            assert (len(listing.stdout.splitlines()), listing.stderr) == (len(tar.getnames()), b"")
    (tmp_path / "_manifest.json").unlink()
    assert samples_of(fm.read(tmp_path)) == SAMPLES


@pytest.mark.parametrize("size", [0, 8**11 - 1, 8**11, 1 << 45])
def test_a_header_is_the_one_that_python_makes(size):
    name = pa.array([b"a.b"], pa.large_binary())
    (header,) = members._headers(name, np.array([size]), "0", np.array([True])).to_pylist()
    info = tarfile.TarInfo("a.b")
    info.size = size
    assert header == info.tobuf(tarfile.GNU_FORMAT)


def test_every_type_reads_back(tmp_path):
    with pytest.warns(fm.FeedmillWarning, match="some rows have no value"):
        fm.read(table := every_type()).write(tmp_path, format="webdataset")
    found = fm.read(tmp_path).to_arrow()
    assert (found.schema, found.to_pylist()) == (table.schema, table.to_pylist())


def test_numbers_are_text_and_lists_and_structs_are_json(tmp_path):
    row = {"__key__": 7, "Score": 0.5, "ok": True, "ids.json": [1, 2], "json": {"a": "b"}}
    assert by_library(*written(pa.Table.from_pylist([row]), tmp_path)) == [
        {"__key__": "7", "score": b"0.5", "ok": b"true", "ids.json": [1, 2], "json": {"a": "b"}}
    ]


def test_a_hugging_face_image_is_its_bytes(tmp_path):
    images = [{"bytes": b"\xff", "path": None}, {"bytes": b"", "path": "a.jpg"}, None]
    table = pa.table({"__key__": [*"abcd"], "jpg": [*images, {"path": "b"}], "cls": [1, 2, 3, 4]})
    assert by_library(*written(table, tmp_path / "a")) == [
        {"__key__": "a", "jpg": b"\xff", "cls": 1},
        {"__key__": "b", "jpg": b"", "jpg.path": b"a.jpg", "cls": 2},
        {"__key__": "c", "cls": 3},
        {"__key__": "d", "jpg.path": b"b", "cls": 4},
    ]
    with pytest.raises(fm.FeedmillError, match='row 2: column "jpg" has neither bytes nor a path'):
        written(pa.table({"jpg": [images[1], {}]}), tmp_path / "b")


def test_a_folder_of_classes_becomes_the_usual_tars(tmp_path, feedmill):
    for name in ("cat/1.2.jpg", "dog/1.jpg"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        (tmp_path / "in" / name).write_bytes(name.encode())
    flags = ["--from", "files", "--to", "webdataset", "--rename", "bytes=jpg,label=cls"]
    assert feedmill("convert", tmp_path / "in", tmp_path / "out", *flags)[0] == 0
    found = by_library(*(tmp_path / "out").glob("*.tar"))
    assert [(each["jpg"], each["cls"]) for each in found] == [
        (b"cat/1.2.jpg", 0),
        (b"dog/1.jpg", 1),
    ]
    assert fm.read(tmp_path / "out").vocab_sizes == {"cls": 2}


def test_rows_with_no_key_get_unique_ones_whatever_the_workers_or_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    table = pa.table({"cls": [7] * 900})
    source = fm.read(write_parquet(tmp_path / "in.parquet", table, 130))
    options = {"format": "webdataset", "shard_size": 40_000}
    manifest = source.write(tmp_path / "one", workers=1, **options)
    assert max(shard.bytes for shard in manifest.shards) == 39 * 1024
    keys = [each["__key__"] for each in by_library(*sorted((tmp_path / "one").glob("*.tar")))]
    assert (keys, len(keys)) == (sorted(set(keys)), 900)

    record, recorded = write.record_shard, []

    def stopping(*arguments):
        record(*arguments)
        recorded.append(arguments)
        if len(recorded) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(write, "record_shard", stopping)
    with pytest.raises(KeyboardInterrupt):
        source.write(tmp_path / "many", workers=1, **options)
    source.write(tmp_path / "many", workers=5, **options)
    assert len(recorded) == len(manifest.shards)
    assert contents(tmp_path / "many") == contents(tmp_path / "one")


def test_the_bytes_do_not_depend_on_the_batches(tmp_path, monkeypatch):
    cut = cutting.cut
    monkeypatch.setattr(cutting, "cut", lambda rows, limits, _: cut(rows, limits, 30_000))
    table = numbered(100)
    sources = [table, pa.Table.from_batches(table.to_batches(7))]
    (whole,), (parts,) = (written(t, tmp_path / str(n)) for n, t in enumerate(sources))
    assert whole.read_bytes() == parts.read_bytes()


def test_a_row_with_no_value_is_kept_with_a_warning(tmp_path):
    table = pa.table({"__key__": ["a", "b"], "txt": [None, "x"]})
    with pytest.warns(fm.FeedmillWarning, match="each has an empty member, KEY._null"):
        paths = written(table, tmp_path)
    assert by_library(*paths) == [{"__key__": "a", "_null": b""}, {"__key__": "b", "txt": "x"}]


def test_values_that_the_library_cannot_decode_are_kept_with_a_warning(tmp_path):
    table = pa.table({"cls": ["cat"], "a.JSON": ["{"], "txt": [b"\xff"], "b.cls": ["1"]})
    with pytest.warns(fm.FeedmillWarning, match='column "a.JSON", "cls", "txt" has values'):
        written(table, tmp_path)


@pytest.mark.parametrize("key", [None, "", "a.jpg", "a/", ".a", "a\0", "a\nb", "__a__/b", "z"])
@pytest.mark.parametrize("batch_rows", [1, 2])
def test_a_key_that_would_not_read_back_is_refused_with_a_way_out(tmp_path, key, batch_rows):
    table = pa.table({"__key__": ["z", key], "a": [1, None], "b": [None, 2]})
    rows = fm.read(pa.Table.from_batches(table.to_batches(batch_rows)).to_reader())
    rows.count()
    problem = 'two rows in a row have the __key__ "z"' if key == "z" else 'row 2.*"__key__" is'
    with pytest.raises(fm.FeedmillError, match=f"{problem}.*\n.*--rename __key__=key"):
        rows.write(tmp_path, format="webdataset")
    rows.rename({"__key__": "key"}).write(tmp_path, format="webdataset")
    assert fm.read(tmp_path).to_arrow()["key"].to_pylist() == ["z", key]


@pytest.mark.parametrize("name", ["a/b", "", "__url__", "__bad__", "_null", "_NULL", "X", "y.path"])
def test_a_name_that_would_not_read_back_is_refused(tmp_path, name):
    table = pa.table({"x": [1], "y": [{"bytes": b"", "path": "p"}], name: [2]})
    with pytest.raises(fm.FeedmillError, match=f'"{name}".*\nRename it'):
        written(table, tmp_path)


@pytest.mark.parametrize(("dest", "suffix"), [("a.tar", ".tar"), ("a.tgz", ".tar.gz")])
def test_the_destinations_suffix_chooses_the_format(tmp_path, dest, suffix):
    assert fm.read(TABLE).write(tmp_path / dest).shards[0].name.endswith(suffix)


def test_the_manifest_counts_the_tokens(tmp_path):
    written(pa.table({"input_ids": [[1, 2], [3]]}), tmp_path)
    assert [piece.tokens for piece in fm.read(tmp_path)._plan.source.pieces] == [3]


def test_a_plain_tar_is_data_only_among_tars(tmp_path):
    rows, archive = fm.read(pa.table({"a": [1, 2]})), packed([("a.jpg", b"x")])
    (tmp_path / "images.tar").write_bytes(archive)
    with pytest.raises(fm.FeedmillError, match='other data files.*"images.tar"'):
        rows.write(tmp_path, format="webdataset")
    with warnings.catch_warnings(action="error"):
        rows.write(tmp_path)
        rows.write(tmp_path, format="csv", overwrite=True)
        assert fm.read(tmp_path).count() == 2
        (tmp_path / "_manifest.json").unlink()
        (tmp_path / "images.tar").rename(tmp_path / "_images.tar")
        assert fm.read(tmp_path).count() == 2
    rows.write(tars := tmp_path / "o.tar")
    (tars / "images.tar").write_bytes(archive)
    with pytest.warns(fm.FeedmillWarning, match='left out "images.tar"'):
        assert fm.read(tars).count() == 2


def test_an_ordered_dictionary_keeps_its_values_and_takes_the_rows_order(tmp_path):
    column = pa.DictionaryArray.from_arrays([1, 0], ["lo", "hi"], ordered=True)
    fm.read(pa.table({"x": column})).write(tmp_path, format="webdataset")
    found = fm.read(tmp_path).to_arrow()["x"].combine_chunks()
    assert found.to_pylist() == found.dictionary.to_pylist() == ["hi", "lo"]
