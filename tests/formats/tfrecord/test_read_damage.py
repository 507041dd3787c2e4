"""Damage is told with its place, and skipping it keeps all that is sound and nothing else."""

import gzip
import threading
import warnings
import zlib
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests import records as r

RECORDS = [r.example(id=r.ints(i), text=r.strings(b"x" * i)) for i in range(4)]
SOUND = r.frames(RECORDS)
STARTS = [0, *accumulate(len(record) + 16 for record in RECORDS)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecord"


def record_at(offset):
    return int(np.searchsorted(STARTS, offset, side="right")) - 1


def flipped(data, offset, bit=0):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


def refusal(source):
    with pytest.raises(fm.FeedmillError) as caught:
        fm.read(source).to_arrow()
    return str(caught.value)


def salvaged(source):
    """The ids that are left, and the one warning."""
    with pytest.warns(fm.FeedmillWarning) as caught:
        table = fm.read(source, on_error="skip").to_arrow()
    (warning,) = caught
    return table["id"].to_pylist() if len(table) else [], str(warning.message)


def test_a_cut_anywhere_names_the_file_the_record_and_the_offset(path):
    for size in sorted(set(range(len(SOUND))) - set(STARTS)):
        path.write_bytes(SOUND[:size])
        record = record_at(size)
        message = refusal(path)
        assert f"{path}, record {record + 1}, at byte {STARTS[record]}: the data ends" in message
        assert 'on_error="skip"' in message
        ids, warning = salvaged(path)
        assert ids == list(range(record))
        assert warning.startswith(f"skipped {size - STARTS[record]} byte")


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_flipped_bit_anywhere_costs_just_its_record(path, wrap):
    for offset in range(len(SOUND)):
        path.write_bytes(wrap(flipped(SOUND, offset, offset % 8)))
        record = record_at(offset)
        assert f"record {record + 1}, at byte {STARTS[record]}" in refusal(path)
        ids, warning = salvaged(path)
        assert ids == [i for i in range(4) if i != record]
        assert f"skipped {len(RECORDS[record]) + 16} bytes at 1 damaged place" in warning


def test_checksums_are_checked_on_every_cpu(path, instructions):
    path.write_bytes(flipped(SOUND, STARTS[2] + 20))
    assert "record 3" in refusal(path)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [2**31 - 1, 2**31, 2**62, 2**64 - 1])
def test_an_absurd_length_with_a_sound_checksum_allocates_nothing_large(path, wrap, length):
    path.write_bytes(wrap(SOUND + r.header(length) + bytes(100)))
    before = pa.default_memory_pool().total_bytes_allocated()
    assert f"record 5, at byte {len(SOUND)}" in refusal(path)
    assert salvaged(path)[0] == [0, 1, 2, 3]
    assert pa.default_memory_pool().total_bytes_allocated() - before < 1 << 20


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [gzip.compress, zlib.compress])
def test_a_cut_anywhere_in_a_compressed_file_is_told_even_in_the_trailer(path, wrap):
    stored = wrap(SOUND)
    for size in range(3, len(stored)):
        path.write_bytes(stored[:size])
        whole = record_at(len(zlib.decompressobj(47).decompress(stored[:size])))
        assert "stream is cut short" in refusal(path)
        assert salvaged(path)[0] == list(range(whole))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [gzip.compress, zlib.compress])
def test_a_flipped_bit_in_a_compressed_file_never_alters_a_row(path, wrap):
    stored = wrap(SOUND)
    for offset in range(len(stored)):
        path.write_bytes(damaged := flipped(stored, offset, offset % 8))
        try:
            harmless = zlib.decompress(damaged, 47) == SOUND
        except zlib.error:
            harmless = False
        if not harmless:
            assert f"{path}, record " in refusal(path)
            ids = salvaged(path)[0]
            assert ids == sorted(set(ids) & {0, 1, 2, 3})
            assert len(ids) == 4 or offset < len(stored) - 4


@pytest.mark.parametrize("junk", [b"\0", b"\0" * 512, b"\x1f", b"more text"])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress, zlib.compress])
def test_trailing_garbage_is_never_silent(path, wrap, junk):
    path.write_bytes(wrap(SOUND) + junk)
    assert f"record 5, at byte {len(SOUND)}" in refusal(path)
    assert salvaged(path)[0] == [0, 1, 2, 3]


def test_skipping_goes_on_at_the_next_gzip_member(path):
    member = gzip.compress(SOUND)
    path.write_bytes(member[:10] + b"\x07" + member[11:] + member + b"junk" + member)
    assert salvaged(path)[0] == [0, 1, 2, 3] * 2


@pytest.mark.parametrize("piece_bytes", [50, 8 << 20])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_skipping_finds_the_next_record_after_lost_or_added_bytes(
    path, monkeypatch, wrap, piece_bytes
):
    monkeypatch.setattr(sizes, "PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(sizes, "BATCH_BYTES", piece_bytes // 2)
    shortened = SOUND[: STARTS[1] + 20] + SOUND[STARTS[1] + 25 :]
    path.write_bytes(wrap(shortened + bytes(777) + SOUND))
    ids, warning = salvaged(path)
    assert ids == [0, 2, 3, 0, 1, 2, 3]
    assert f"skipped {len(RECORDS[1]) + 11 + 777} bytes at 2 damaged places" in warning


@pytest.mark.parametrize("offset", [0, 1, 5, 9, 14])
def test_skipping_a_record_does_not_make_rows_of_records_stored_inside_it(path, offset):
    outer = r.frame(r.example(id=r.ints(9), text=r.strings(SOUND)))
    path.write_bytes(outer + flipped(outer, offset, 3) + outer)
    assert salvaged(path)[0] == [9, 9]


MALFORMED = {
    "unfinished varint": r.field(r.INT64, r.field(1, b"\x01\x80")),
    "varint of eleven bytes": r.field(r.INT64, r.field(1, b"\x80" * 10 + b"\x01")),
    "the same, across 64 bytes": r.field(r.INT64, r.field(1, bytes(60) + b"\x80" * 10 + b"\x01")),
    "part of a float": r.field(r.FLOAT, r.field(1, bytes(5))),
    "a double among floats": r.field(r.FLOAT, b"\x09" + bytes(8)),
    "length past the end": b"\x1a\x7f\x00",
    "length that wraps": b"\x1a" + r.varint(-1),
    "field zero": b"\x02\x00",
    "groups that never end": b"\x2b" * 5000,
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_record_is_told_and_leaves_no_trace_when_skipped(path, instructions, fault):
    bad = r.example(id=r.floats(1, 2), new=r.ints(1), bad=MALFORMED[fault])
    path.write_bytes(r.frames([RECORDS[0], bad, RECORDS[1]]))
    assert f"record 2, at byte {STARTS[1]}: the record is neither" in refusal(path)
    with pytest.warns(fm.FeedmillWarning):
        table = fm.read(path, on_error="skip").to_arrow()
    assert table.to_pydict() == {"id": [0, 1], "text": [b"", b"x"]}


def test_skipping_warns_once_from_the_calling_thread(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.tfrecord").write_bytes(flipped(SOUND, 20))
    told = []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda text, *_: told.append((str(text), threading.current_thread()))
        dataset = fm.read(tmp_path, on_error="skip")
        assert len(dataset.to_arrow()) == len(dataset.to_arrow()) == dataset.count() == 9
    ((message, thread),) = told
    assert "3 damaged places in 3 files, and kept 9 records" in message
    assert thread is threading.current_thread()


def own_shard(folder, compression):
    ids = np.arange(300_000, dtype=np.int32)
    options = {"format": "tfrecord", "shards": 1, "compression": compression}
    (shard,) = fm.read(pa.table({"id": ids})).write(folder, **options).shards
    assert len(shard._starts) >= 3
    return folder / shard.name, shard._starts


def test_damage_to_our_own_shard_is_told_and_skipping_keeps_its_types(tmp_path):
    shard, starts = own_shard(tmp_path, None)
    row, offset = starts[1]
    shard.write_bytes(flipped(shard.read_bytes(), offset + 3))
    assert f"{shard}, record {row + 1:,}, at byte {offset:,}: " in refusal(tmp_path)
    ids, warning = salvaged(tmp_path)
    assert ids == [*range(row), *range(row + 1, 300_000)]
    assert warning.startswith("skipped 1 record and ")
    with pytest.warns(fm.FeedmillWarning):
        assert fm.read(tmp_path, on_error="skip").schema == pa.schema({"id": pa.int32()})


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_skipping_keeps_the_compressed_blocks_after_a_damaged_one(tmp_path, compression):
    shard, starts = own_shard(tmp_path, compression)
    (first, offset), (last, _) = starts[1:3]
    data = shard.read_bytes()
    shard.write_bytes(data[:offset] + b"\x07" + data[offset + 1 :])
    place = f"record {first + 1:,}, at byte 0 of the compressed block at byte {offset:,}"
    assert place in refusal(tmp_path)
    ids, warning = salvaged(tmp_path)
    assert ids == [*range(first), *range(last, 300_000)]
    assert warning.startswith(f"skipped {last - first:,} records")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_skipping_keeps_what_is_left_of_our_own_shard_when_it_is_cut(tmp_path, compression):
    shard, starts = own_shard(tmp_path, compression)
    data, (row, offset) = shard.read_bytes(), starts[1]
    shard.write_bytes(data[:offset])
    ids, warning = salvaged(tmp_path)
    assert ids == list(range(row))
    assert "300,000" in warning or f"skipped {300_000 - row:,} records" in warning


def test_skipping_a_sound_dataset_changes_nothing(tmp_path):
    own_shard(tmp_path, "gzip")
    assert fm.read(tmp_path, on_error="skip").to_arrow().equals(fm.read(tmp_path).to_arrow())


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (r.example(x=r.strings(b"\xff\xfe")), 'record 2, at byte 31: column "x"'),
        (r.example(x=r.ints(300)), 'record 2, at byte 31: feature "x" does not fit'),
    ],
)
def test_a_shard_that_differs_from_its_manifest_is_refused(tmp_path, record, problem):
    (shard,) = fm.read(pa.table({"x": ["ab", "cd"]})).write(tmp_path, format="tfrecord").shards
    (tmp_path / shard.name).write_bytes(r.frames([r.example(x=r.strings(b"ab")), record]))
    assert problem in refusal(tmp_path)
