"""Damage to our own shards is an error, and never another row."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill import _native
from feedmill.columns import sizes
from feedmill.formats.checksums import CheckedFile
from feedmill.formats.hdf5 import pages, writer
from feedmill.writing import cutting
from tests.damage import drop_span_checksums, flip
from tests.tables import contents, numbered, storable
from tests.writing.test_write import crc32c

TABLE = numbered(600)
STORED = Path(__file__).parents[1] / "stored"
MISMATCH = "cannot be read at rows .* not match the manifest's checksum.*\n.*overwrite=True"
FORMATS = ["csv", "jsonl", "arrow", "hdf5", "parquet", "tfrecord", "webdataset"]
COMPRESSED = [("csv", "gzip"), ("arrow", "zstd"), ("hdf5", "gzip"), ("tfrecord", "gzip")]
COMPRESSED += [("webdataset", "gzip")]
every_format = pytest.mark.parametrize(
    ("format", "compression"), [(each, None) for each in FORMATS] + COMPRESSED
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, request):
    # In a tar, each value takes a kilobyte.
    cut, size = cutting.cut, 200_000 if "webdataset" in request.node.name else 3000
    monkeypatch.setattr(cutting, "cut", lambda rows, limits, _: cut(rows, limits, size))
    monkeypatch.setattr(sizes, "PIECE_BYTES", 3000)
    monkeypatch.setattr(writer, "_CHUNK_BYTES", 1024)
    monkeypatch.setattr(writer, "_METADATA_BYTES", 2048)
    for module in (pages, writer):
        monkeypatch.setattr(module, "PAGE_BYTES", 4096)


def written(folder, format, compression=None, table=TABLE):
    (shard,) = fm.read(table).write(folder, format=format, compression=compression).shards
    assert len(shard._starts) > 2
    return folder / shard.name, shard


def places(shard, count):
    return [0, shard.bytes - 1, *random.Random(0).sample(range(shard.bytes), count)]


def rows_before_error(batches, match=None):
    rows = []
    with pytest.raises(fm.FeedmillError, match=match):
        rows.extend(row for batch in batches() for row in batch.to_pylist())
    return rows


@pytest.mark.parametrize(("format", "compression"), [*every_format.args[1], ("megatron", None)])
def test_no_row_of_a_damaged_piece_is_handed_on(tmp_path, format, compression):
    path, shard = written(tmp_path, format, compression, table := storable(TABLE, format))
    # Parquet has bytes that nothing reads, such as a page's statistics, so take each last value.
    in_pages = [offset - 1 for offset, _ in shard._checksums[1:]]
    for at in in_pages if format == "parquet" else places(shard, 8):
        flip(path, at)
        rows = rows_before_error(lambda: fm.read(tmp_path).batches(), shard.name)
        assert rows == table[: len(rows)].to_pylist()
        flip(path, at)


@pytest.mark.parametrize("format", FORMATS)
def test_a_rank_a_choice_of_columns_and_head_get_no_other_rows(tmp_path, format):
    def by_rank():
        options = {"columns": ["id"], "shuffle": True, "framework": "numpy", "world_size": 2}
        return [batch["id"].tolist() for batch in fm.Loader(tmp_path, 50, rank=1, **options)]

    path, shard = written(tmp_path, format)
    ways = [
        by_rank,
        lambda: fm.read(tmp_path, columns=["text"]).to_arrow(),
        lambda: fm.read(tmp_path).head(200),
    ]
    for way in ways:
        right, errors = way(), 0
        for at in places(shard, 8):
            flip(path, at, 4)
            try:
                assert way() == right
            except fm.FeedmillError:
                errors += 1
            flip(path, at, 4)
        assert errors


@pytest.mark.parametrize("format", ["csv", "jsonl", "arrow"])
def test_the_error_names_the_rows_and_other_pieces_still_read(tmp_path, format):
    path, shard = written(tmp_path, format)
    (first, offset), (end, _) = shard._starts[1:3]
    dataset = fm.read(tmp_path)
    assert dataset.to_arrow().equals(TABLE)
    flip(path, offset + 500)
    assert dataset.head(first).equals(TABLE[:first])
    with pytest.raises(
        fm.FeedmillError, match=f"{path} cannot be read at rows {first + 1} to {end}:"
    ):
        dataset.to_arrow()


@pytest.mark.parametrize("format", [*FORMATS, "megatron"])
def test_a_shard_under_anothers_name_is_found(tmp_path, format):
    table = storable(pa.table({"x": np.arange(1000, 1200)}), format)
    first, second = fm.read(table).write(tmp_path, format=format, compression=None, shards=2).shards
    assert first.bytes == second.bytes
    shutil.copy(tmp_path / first.name, tmp_path / second.name)
    with pytest.raises(fm.FeedmillError, match=f"{second.name} {MISMATCH}"):
        fm.read(tmp_path).to_arrow()


def test_each_piece_checks_arrows_dictionaries_and_reads_no_other_rows(tmp_path):
    words = [pa.array([f"word{part}"] * 800).dictionary_encode() for part in range(4)]
    table = pa.table({"word": pa.chunked_array(words)})
    path, shard = written(tmp_path, "arrow", table=table)
    first, last = (fm.read(tmp_path)._pipeline.source.pieces[i] for i in (0, -1))
    flip(path, shard._starts[1][1] - 100)
    with pytest.raises(fm.FeedmillError, match=MISMATCH):
        next(first.read(["word"]))
    assert next(last.read(["word"]))["word"][-1].as_py() == "word3"
    flip(path, path.read_bytes().index(b"word1"))
    with pytest.raises(fm.FeedmillError, match=MISMATCH):
        next(last.read(["word"]))


def test_a_parquet_footer_is_checked_whichever_columns_are_read(tmp_path):
    path, _ = written(tmp_path, "parquet")
    flip(path, path.read_bytes().rindex(b"parquet-cpp"))
    with pytest.raises(fm.FeedmillError, match=MISMATCH):
        fm.read(tmp_path, columns=["id"]).head(1)


def test_a_parquet_page_that_claims_another_encoding_is_not_believed(tmp_path):
    table = pa.table({"x": np.arange(40, dtype=np.float32) % 2, "y": range(40)})
    (shard,) = fm.read(table).write(tmp_path, compression=None).shards
    path = tmp_path / shard.name
    page = pq.read_metadata(path).row_group(0).column(0).data_page_offset
    # In Thrift: 40 values, by dictionary, and the levels' encoding, which becomes BIT_PACKED.
    flip(path, path.read_bytes().index(b"\x15\x50\x15\x10\x15\x06", page) + 5, 0x06 ^ 0x08)
    with pytest.raises(fm.FeedmillError, match=MISMATCH):
        fm.read(tmp_path, columns=["x"]).to_arrow()


@every_format
def test_an_older_shard_is_checked_by_the_read_that_completes_it(tmp_path, format, compression):
    path, shard = written(tmp_path, format, compression)
    drop_span_checksums(tmp_path)
    assert fm.read(tmp_path).to_arrow().equals(TABLE)
    for at in places(shard, 4):
        flip(path, at)
        with pytest.raises(fm.FeedmillError, match=shard.name):
            fm.read(tmp_path).to_arrow()
        with pytest.raises(fm.FeedmillError, match=shard.name):
            list(fm.Loader(tmp_path, 100, shuffle=True, framework="numpy"))
        flip(path, at)


@pytest.mark.parametrize("format", [each for each in FORMATS if (STORED / "v1" / each).exists()])
def test_a_shard_that_was_released_is_checked_before_its_first_row(tmp_path, format):
    path = min(shutil.copytree(STORED / "v1" / format, tmp_path / "copy").glob("part-*"))
    for at in range(0, path.stat().st_size, path.stat().st_size // 6):
        flip(path, at)
        assert not rows_before_error(lambda: fm.read(path.parent).batches(), path.name)
        flip(path, at)


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_skipping_leaves_out_damaged_pieces_and_counts_them(tmp_path, format):
    path, shard = written(tmp_path, format)
    (first, offset), (end, _) = shard._starts[1:3]
    flip(path, path.read_bytes().index(b"row", offset))
    with pytest.warns(fm.FeedmillWarning, match=f"skipped {end - first} rows in 1 file"):
        kept = fm.read(tmp_path, on_error="skip").head(600)
    assert kept.equals(pa.concat_tables([TABLE[:first], TABLE[end:]]))


def test_damage_to_a_manifest_changes_no_row(tmp_path):
    written(tmp_path, "csv")
    path = tmp_path / "_manifest.json"
    text = path.read_text()
    for key in ('"schema"', '"starts"', '"checksums"'):
        for at in range(text.index(key), text.index("\n", text.index(key)), 5):
            flip(path, at)
            with suppress(fm.FeedmillError):
                assert fm.read(tmp_path).to_arrow().equals(TABLE)
            flip(path, at)
    manifest = json.loads(text)
    manifest["shards"][0]["starts"][1][1] += 1
    path.write_text(json.dumps(manifest))
    with pytest.raises(fm.FeedmillError, match="manifest's entry .* is damaged"):
        fm.read(tmp_path).head(1)


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("pattern", ["part-*", "_vocab/*", "_manifest.json"])
def test_the_same_write_with_overwrite_mends_any_file(tmp_path, pattern, is_older):
    dataset = fm.read(TABLE).vocab("text")
    dataset.write(tmp_path, shards=2)
    sound = contents(tmp_path)
    if is_older:
        drop_span_checksums(tmp_path)
    flip(max(tmp_path.glob(pattern)), 0)
    dataset.write(tmp_path, shards=2, overwrite=True)
    assert contents(tmp_path) == sound


def test_other_rows_replace_a_dataset_whose_manifest_is_cut_short(tmp_path):
    fm.read(TABLE).write(tmp_path, shards=2)
    manifest = tmp_path / "_manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:100])
    with pytest.raises(fm.FeedmillError, match="is damaged"):
        fm.read(TABLE[:5]).write(tmp_path)
    (shard,) = fm.read(TABLE[:5]).write(tmp_path, overwrite=True).shards
    assert sorted(contents(tmp_path)) == ["_manifest.json", shard.name]


@pytest.mark.parametrize("change", [("part-00001", "part-00003"), ('"parquet"', '"parqueu"'), None])
def test_an_overwrite_mends_a_manifest_that_has_a_wrong_name_or_is_lost(tmp_path, change):
    fm.read(TABLE).write(tmp_path, shards=2)
    sound, manifest = contents(tmp_path), tmp_path / "_manifest.json"
    if change:
        manifest.write_text(manifest.read_text().replace(*change))
    else:
        manifest.unlink()
        with pytest.raises(fm.FeedmillError, match="holds other data files"):
            fm.read(TABLE[:5]).write(tmp_path, overwrite=True)
    fm.read(TABLE).write(tmp_path, shards=2, overwrite=True)
    assert contents(tmp_path) == sound


def test_an_overwrite_leaves_a_sound_dataset_alone(tmp_path):
    path, _ = written(tmp_path, "hdf5")
    before = path.stat().st_ino
    fm.read(TABLE).write(tmp_path, format="hdf5", compression=None, overwrite=True)
    assert path.stat().st_ino == before


def test_head_reads_one_piece_of_a_shard(tmp_path, monkeypatch):
    _, shard = written(tmp_path, "arrow")
    read, asked = CheckedFile.read, []
    monkeypatch.setattr(CheckedFile, "read", lambda *call: asked.append(call[1:3]) or read(*call))
    fm.read(tmp_path).head(1)
    assert asked == [(0, shard._starts[1][1])]


@pytest.mark.parametrize("format", FORMATS)
def test_each_cut_has_the_checksum_of_all_before_it(tmp_path, format):
    content = written(tmp_path, format)[0].read_bytes()
    (shard,) = json.loads((tmp_path / "_manifest.json").read_text())["shards"]
    for offset, crc in shard["checksums"][:3]:
        assert crc32c(content[:offset]) == crc


def test_every_path_of_the_kernel_gives_the_plain_checksum(instructions):
    data = random.Random(0).randbytes(14_000)
    for size in (0, 1, 1023, 1024, 1025, 1279, 1280, 6144, 13_999):
        whole, tail = crc32c(data[: size + 1]), memoryview(data)[1 : size + 1]
        assert _native.crc32c(tail, crc32c(data[:1])) == whole
        assert _native.crc32c_joined(crc32c(data[:1]), _native.crc32c(tail), size) == whole
