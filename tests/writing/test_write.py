"""What a write puts in its folder."""

import json
import os
import re
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill import _native
from feedmill.engines import tasks
from feedmill.writing import cutting, shard_files
from feedmill.writing.cutting import cut
from tests.tables import contents, numbered, repeatable, storable, write_parquet

FORMATS = ["tfrecord", "parquet", "csv", "jsonl", "arrow"]


@pytest.fixture
def source(tmp_path):
    write_parquet(tmp_path / "in/a.parquet", numbered(700), row_group_size=64)
    write_parquet(tmp_path / "in/b.parquet", numbered(303, start=700))
    return tmp_path / "in"


def test_shards_are_named_in_row_order_and_outside_readers_need_nothing_else(source, tmp_path):
    manifest = fm.read(source).write(tmp_path / "out", shards=4)
    names = [shard.name for shard in manifest.shards]
    assert sorted(os.listdir(tmp_path / "out")) == ["_manifest.json", *names]
    assert re.fullmatch(r"part-00003-[0-9a-f]{16}\.parquet", names[3])
    assert [shard.rows for shard in manifest.shards] == [251, 251, 251, 250]
    assert pq.read_table(tmp_path / "out").equals(numbered(1003))
    assert (manifest.rows, manifest.schema, manifest.vocab_sizes) == (1003, numbered(0).schema, {})


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def test_a_loaded_manifests_shards_are_plain_json(source, tmp_path):
    written, loaded = (fm.read(source).write(tmp_path / "out") for _ in range(2))
    assert json.dumps(asdict(loaded.shards[0])) == json.dumps(asdict(written.shards[0]))


def test_the_manifest_describes_each_shard(source, tmp_path, instructions):
    assert crc32c(b"123456789") == 0xE3069283
    fm.read(source).hash("text", buckets=9).write(tmp_path / "out.tfrecord", shards=2)
    manifest = json.loads((tmp_path / "out.tfrecord/_manifest.json").read_text())
    assert manifest["format_version"] == 1
    assert manifest["steps"] == [{"step": "hash", "buckets": {"text": 9}}]
    for shard in manifest["shards"]:
        data = (tmp_path / "out.tfrecord" / shard["name"]).read_bytes()
        assert (shard["bytes"], shard["checksum"]) == (len(data), f"crc32c:{crc32c(data):08x}")
        assert shard["starts"] == [[0, 0]]


@pytest.mark.parametrize("format", [*FORMATS, "megatron", "webdataset"])
@pytest.mark.parametrize("rows", [0, 2])
def test_shards_are_empty_only_when_rows_run_out(tmp_path, format, rows):
    table = storable(numbered(rows), format)
    exact = fm.read(table).write(tmp_path / "a", format=format, shards=3)
    assert [shard.rows for shard in exact.shards] == [rows // 2, rows // 2, 0]
    assert len(fm.read(table).write(tmp_path / "b", format=format).shards) == 1
    for folder in "ab":
        assert fm.read(tmp_path / folder).to_arrow().equals(table)


@pytest.mark.parametrize("format", ["tfrecord", "csv", "jsonl"])
def test_shard_size_caps_the_bytes_unless_one_row_is_larger(tmp_path, format):
    table = pa.table({"text": ["x" * (5000 if i == 77 else i % 50 + 1) for i in range(300)]})
    manifest = fm.read(table).write(tmp_path, format=format, shard_size="1kB")
    assert [shard.rows for shard in manifest.shards if shard.bytes > 1000] == [1]
    assert sum(shard.bytes < 900 for shard in manifest.shards) <= 2
    assert fm.read(tmp_path).to_arrow().equals(table)


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_shard_size_caps_a_columnar_shards_bytes_in_memory(tmp_path, format):
    table = numbered(2000).append_column("tags", pa.array([[1] * (i % 9) for i in range(2000)]))
    shards = fm.read(table).write(tmp_path, format=format, shard_size="8KiB").shards
    sizes = [fm.read(tmp_path / shard.name).to_arrow().nbytes for shard in shards]
    assert 7000 < min(sizes[:-1]) <= max(sizes) <= 8192


@pytest.mark.parametrize("options", [{"shards": 7}, {"shard_size": 999}])
def test_a_filter_leaves_no_shard_empty(source, tmp_path, monkeypatch, options):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    wanted = (pc.field("id") < 30) | (pc.field("id") > 650)
    manifest = fm.read(source).filter(wanted).write(tmp_path / "out", **options)
    assert min(shard.rows for shard in manifest.shards) > 0
    assert pq.read_table(tmp_path / "out").equals(numbered(1003).filter(wanted))


@pytest.fixture(scope="module")
def large_source(tmp_path_factory):
    random = np.random.default_rng(0)
    table = numbered(150_000).append_column("x", pa.array(random.random(150_000, np.float32)))
    table = table.append_column("pad", pc.binary_repeat("ab", random.integers(0, 99, len(table))))
    return write_parquet(tmp_path_factory.mktemp("large") / "in.parquet", table, 23_456)


@pytest.mark.parametrize("format", FORMATS)
def test_a_shard_holds_nothing_of_where_its_batches_ended(tmp_path, format):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 100, 1001)
    columns = {"byte": values.astype(np.int8), "flag": values > 20, "text": values.astype(str)}
    table = pa.table({k: pa.array(v, mask=rng.random(1001) < 0.2) for k, v in columns.items()})
    found = []
    for rows in (1001, 10):
        batches = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(rows))
        dest = tmp_path / str(rows)
        shards = fm.read(batches).write(dest, format=format, shard_size=2000).shards
        found.append([(dest / shard.name).read_bytes() for shard in shards])
    assert len(found[0]) > 1
    assert found[0] == found[1]


def test_checksums_hold_where_a_shard_is_summed_in_several_calls(source, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_files, "_BYTES_A_WRITE", 5000)
    monkeypatch.setattr(cutting, "cut", lambda rows, limits, _: cut(rows, limits, 2000))
    (shard,) = fm.read(source).write(tmp_path / "out", format="tfrecord", workers=1).shards
    content = (tmp_path / "out" / shard.name).read_bytes()
    assert len(shard._checksums) > 10
    assert all(crc == _native.crc32c(content[:end]) for end, crc in shard._checksums)
    assert shard.checksum == f"crc32c:{_native.crc32c(content):08x}"


@pytest.mark.slow
@pytest.mark.parametrize("format", [*FORMATS, "tfrecord.gz"])
@pytest.mark.parametrize("options", [{"shards": 1}, {"shards": 5}, {"shard_size": "1MB"}])
def test_bytes_do_not_depend_on_the_workers(large_source, tmp_path, monkeypatch, format, options):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    options = options | repeatable(format)
    for workers in (1, 7):
        fm.read(large_source).write(tmp_path / f"{workers}.{format}", workers=workers, **options)
    assert contents(tmp_path / f"1.{format}") == contents(tmp_path / f"7.{format}")
    assert fm.read(tmp_path / f"7.{format}").to_arrow().equals(pq.read_table(large_source))


def test_different_datasets_never_share_a_name(source, tmp_path):
    def name(dataset, **options):
        return dataset.write(tmp_path / "out", overwrite=True, **options).shards[0].name

    words = pa.array(["a"]).dictionary_encode()
    names = [
        name(fm.read(source)),
        name(fm.read(source), shards=1),
        name(fm.read(source), compression_level=9),
        name(fm.read(source, columns=["id"])),
        name(fm.read(source).hash("id")),
        name(fm.read(source).hash("id", buckets=5)),
        name(fm.read(source).fill_null({"id": 1})),
        name(fm.read(source).fill_null({"id": 2})),
        name(fm.read(numbered(5))),
        name(fm.read(numbered(6).slice(1))),
        name(fm.read(pa.table({"w": words}))),
        name(fm.read(pa.table({"w": pa.array(["b"]).dictionary_encode()}))),
        name(fm.read(numbered(5).to_reader())),
        name(fm.read(numbered(5).to_reader())),
    ]
    assert name(fm.read(source), workers=1) == names[0]
    assert name(fm.read(numbered(5))) == names[8]
    os.utime(source / "a.parquet", ns=(1, 1))
    assert len({*names, name(fm.read(source))}) == len(names) + 1


def test_an_array_changed_in_place_is_another_dataset(tmp_path):
    numbers = np.arange(5)
    dataset = fm.read(pa.table({"x": numbers}))
    dataset.write(tmp_path)
    numbers[0] = 9
    with pytest.raises(fm.FeedmillError, match="another dataset"):
        dataset.write(tmp_path)


@pytest.mark.parametrize(
    ("dest", "suffix"),
    [
        ("a", ".parquet"),
        ("a.tfrecords/", ".tfrecord"),
        ("a.CSV", ".csv"),
        ("a.jsonl.gz", ".jsonl.gz"),
    ],
)
def test_the_format_follows_the_suffix(tmp_path, dest, suffix):
    assert fm.read(numbered(1)).write(f"{tmp_path}/{dest}").shards[0].name.endswith(suffix)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tfrecrd"}, 'Did you mean "tfrecord"'),
        ({"format": "text"}, "can be read but not written"),
        ({"shards": 2, "shard_size": 5}, "not both"),
        ({"shards": 0}, "shards must be a whole number"),
        ({"shards": 10**9}, "to 1,000,000"),
        ({"shard_size": "big"}, "must be a size"),
        ({"shard_size": 0}, "at least 1"),
        ({"format": "tfrecord", "compression": "zstd"}, 'Choose from "none", "gzip", "zlib"'),
        ({"format": "tfrecord", "compression_level": 3}, "has no levels"),
        ({"compression": "gzip", "compression_level": 10}, "from 1 to 9"),
        ({"record": "sequence"}, "applies to TFRecord"),
        ({"workers": 0}, "workers must be"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(numbered(1)).write(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_manifest_keeps_the_steps_that_made_its_input(tmp_path):
    fm.read(numbered(5)).hash("text", buckets=7).write(tmp_path / "hashed")
    again = fm.read(tmp_path / "hashed").shuffle().write(tmp_path / "shuffled")
    assert [step["step"] for step in again._steps] == ["hash", "shuffle"]
    mixed = fm.read([tmp_path / "hashed", tmp_path / "shuffled"]).write(tmp_path / "mixed")
    assert mixed._steps == []
