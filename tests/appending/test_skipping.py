"""Which inputs an append takes, and which it knows to be in the dataset already."""

import base64
import bz2
import gzip
import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xxhash

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.inputs import Input
from feedmill.sources import memory, table_digest
from feedmill.storage import File
from feedmill.writing import inputs
from tests.tables import contents, every_type, numbered, write_parquet


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, *ids):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write("id,text\n" + "".join(f"{each},row\n" for each in ids))


def add(source, **options):
    fm.read(source, **options).write("out", append=True)
    return fm.read("out").to_arrow()["id"].to_pylist()


@pytest.mark.parametrize("append", [False, True])
def test_the_whole_folder_gives_only_its_new_files(append):
    put("days/2.csv", 3, 4)
    fm.read("days").write("out", append=append)
    put("days/1.csv", 1)
    put("days/3.csv", 5)
    assert add("days") == [3, 4, 1, 5]
    before = contents(Path("out"))
    assert fm.read("days").write("out", append=True).rows == 4
    assert contents(Path("out")) == before


def test_a_file_at_its_place_is_neither_hashed_nor_scanned(monkeypatch):
    put("days/1.csv", 1)
    add("days")
    put("days/2.csv", 2)
    rows, seen = fm.read("days"), set()
    for owner, name in ((File, "open"), (Input, "open")):
        real = getattr(owner, name)
        spy = lambda self, *a, real=real, **k: seen.add(self.name) or real(self, *a, **k)  # noqa: E731
        monkeypatch.setattr(owner, name, spy)
    rows.write("out", append=True)
    assert seen == {"days/2.csv"}


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("change", ["move", "copy", "touch"])
def test_a_file_is_known_by_its_content(append, change, monkeypatch):
    put("days/1.csv", 1)
    fm.read("days").write("out", append=append)
    if change == "touch":
        os.utime("days/1.csv", ns=(1, 123_456_789))
    else:
        os.rename("days", "old")
        os.mkdir("days")
        (os.rename if change == "move" else shutil.copyfile)("old/1.csv", "days/first.csv")
    assert add("days") == [1]
    put("days/2.csv", 2)
    assert add("days") == [1, 2]
    # Its new place was noted with those rows.
    monkeypatch.setattr(inputs, "_hashes", None)
    assert add("days") == [1, 2]


@pytest.mark.parametrize("ids", [[2], [1, 2]])
def test_a_changed_file_is_an_error_and_a_new_name_the_way_out(ids):
    put("today.csv", 1)
    add("today.csv")
    before = contents(Path("out"))
    put("today.csv", *ids)
    os.utime("today.csv", (5, 5))
    with pytest.raises(fm.FeedmillError, match=r"today\.csv has changed since its rows were"):
        add("today.csv")
    assert contents(Path("out")) == before
    os.rename("today.csv", "tuesday.csv")
    assert add("tuesday.csv") == [1, *ids]


def test_a_twin_is_skipped_with_a_warning_whose_way_out_works():
    put("days/1.csv", 1)
    add("days")
    put("days/2.csv", 1)
    with pytest.warns(fm.FeedmillWarning, match=r"2\.csv was skipped.*same bytes as days/1\.csv"):
        assert add("days") == [1]
    assert add(fm.read("days/2.csv").to_arrow()) == [1, 1]


def test_the_same_bytes_under_other_partition_values_are_other_rows():
    put("lake/day=1/a.csv", 7)
    add("lake")
    put("lake/day=2/a.csv", 7)
    add("lake")
    os.rename("lake", "moved")
    add("moved")
    assert fm.read("out").to_arrow()["day"].to_pylist() == [1, 2]


def test_files_that_differ_only_far_from_their_end_are_told_apart(monkeypatch):
    monkeypatch.setattr(inputs, "_CHUNK_BYTES", 70_000)
    rest = range(100_000, 120_000)
    put("a.csv", 1, *rest)
    put("b.csv", 2, *rest)
    add("a.csv")
    assert len(add("b.csv")) == 2 * 20_001


def test_a_tail_alone_is_relied_on_only_with_a_warning(monkeypatch):
    monkeypatch.setattr(inputs, "_BUDGET_ON_DISK", 0)
    put("a.csv", *range(20_000))
    os.utime("a.csv", ns=(1, 123_456_789))
    fm.read("a.csv").write("out")
    os.rename("a.csv", "moved.csv")
    assert len(add("moved.csv")) == 20_000
    shutil.copyfile("moved.csv", "copied.csv")
    with pytest.warns(fm.FeedmillWarning, match=r"copied\.csv was skipped, as it seems to be in"):
        assert len(add("copied.csv")) == 20_000
    put("a.csv", *range(19_999), 19_998)
    with pytest.raises(fm.FeedmillError, match="has changed"):
        add("a.csv")


@pytest.mark.parametrize("time", [0, 1_700_000_000])
def test_a_whole_second_does_not_stand_for_the_content(time):
    put("today.csv", 1)
    os.utime("today.csv", (time, time))
    assert add("today.csv") == add("today.csv") == [1]
    put("today.csv", 2)
    os.utime("today.csv", (time, time))
    with pytest.raises(fm.FeedmillError, match="has changed"):
        add("today.csv")


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2)])
def test_a_file_that_was_compressed_where_it_lay_is_still_in(suffix, packer, append, monkeypatch):
    monkeypatch.setattr(inputs, "_CHUNK_BYTES", 70_000)
    monkeypatch.setattr(inputs, "_BUDGET_ON_DISK", 1 << 20)
    put("days/1.csv", *range(20_000))
    fm.read("days").write("out", append=append)
    text, packed = Path("days/1.csv").read_bytes(), Path(f"days/1.csv.{suffix}")
    os.remove("days/1.csv")
    for other in (text + b"7,row\n", text[:-10], text.replace(b"\n5,", b"\n6,")):
        packed.write_bytes(packer.compress(other))
        with pytest.raises(fm.FeedmillError, match="but for its compression"):
            add("days")
    packed.write_bytes(packer.compress(text))
    put("days/2.csv", -1)
    assert add("days") == add("days") == [*range(20_000), -1]


def test_a_file_that_was_decompressed_is_refused_and_a_new_name_the_way_out():
    Path("1.csv.gz").write_bytes(gzip.compress(b"id,text\n1,row\n"))
    add("1.csv.gz")
    put("1.csv", 1)
    with pytest.raises(fm.FeedmillError, match="but for its compression"):
        add("1.csv")
    os.rename("1.csv", "other.csv")
    assert add("other.csv") == [1, 1]


@pytest.mark.parametrize("append", [False, True])
def test_a_rewritten_dataset_still_knows_its_inputs(append):
    for day in (1, 2, 3):
        put(f"days/{day}.csv", day)
        assert add("days") == list(range(1, day + 1))
        fm.read("out").write("compact", shards=2, append=append)
        shutil.rmtree("out")
        os.rename("compact", "out")


@pytest.mark.parametrize(("source", "where"), [("all/part-00000*", None), ("all", "id < 2")])
def test_a_rewrite_of_some_rows_holds_its_inputs_in_part(source, where):
    put("a.csv", 1, 2)
    fm.read("a.csv").write("all", shards=2)
    fm.read(source, where=where).write("out")
    with pytest.raises(fm.FeedmillError, match="could repeat or be lost"):
        add("a.csv")


def test_a_dataset_that_was_overwritten_has_changed():
    fm.read(numbered(2)).write("days")
    add("days")
    fm.read(numbered(3)).write("days", overwrite=True)
    with pytest.raises(fm.FeedmillError, match="the dataset in days has changed"):
        add("days")
    os.rename("days", "tuesday")
    assert add("tuesday") == [0, 1, 0, 1, 2]


@pytest.mark.parametrize("format", ["csv", "tfrecord"])
def test_a_shard_that_was_read_while_damaged_is_not_taken_to_be_in(format):
    put("a.csv", 1, 2)
    shard = Path("days", fm.read("a.csv").write("days", format=format, shards=2).shards[1].name)
    sound = shard.read_bytes()
    shard.write_bytes(sound.replace(b"row", b"rot"))
    for _ in range(2):
        with pytest.warns(fm.FeedmillWarning, match="skipped"):
            assert add("days", on_error="skip") == [1]
    shard.write_bytes(sound)
    with pytest.raises(fm.FeedmillError, match="undamaged"):
        add("days")


def test_a_name_and_a_size_alone_do_not_skip_a_file(monkeypatch):
    monkeypatch.setattr(inputs, "_BUDGET_ON_DISK", 0)
    for day in (1, 2):
        put(f"{day}/cat/a.txt", day)
        os.utime(f"{day}/cat/a.txt", ns=(1, 1000 * day))
    fm.read("1", format="files").write("out")
    os.rename("1", "moved")
    assert fm.read("moved", format="files").write("out", append=True).rows == 1
    with pytest.raises(fm.FeedmillError, match="may or may not be in"):
        fm.read("2", format="files").write("out", append=True)
    os.rename("2/cat/a.txt", "2/cat/b.txt")
    assert fm.read("2", format="files").write("out", append=True).rows == 2


def test_a_plain_write_is_not_stopped_by_a_file_that_it_need_not_open():
    put("all/a.txt", 1)
    names = fm.read("all", format="files").select("path")
    os.remove("all/a.txt")
    assert names.write("out").rows == 1


def test_too_many_inputs_for_a_plain_write_leave_a_warning(monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_INPUTS", 1)
    put("days/1.csv", 1)
    put("days/2.csv", 2)
    fm.read("days").write("out")
    with pytest.warns(fm.FeedmillWarning, match="nothing can be skipped"):
        assert add("days/2.csv") == [1, 2, 2]
    assert add("days/2.csv") == [1, 2, 2]


def test_the_record_is_as_documented(monkeypatch):
    monkeypatch.setattr(inputs, "_CHUNK_BYTES", 70_000)
    put("lake/day=1/a.csv", *range(12_000))
    add("lake")
    with open("out/_manifest.json") as root, open("lake/day=1/a.csv", "rb") as file:
        found, data = base64.b64decode(json.load(root)["inputs"]), file.read()

    def whole(content):
        return xxhash.xxh3_128_intdigest(content).to_bytes(16, "little")

    def word(content):
        return xxhash.xxh3_128_intdigest(content) % 2**64

    assert np.frombuffer(found, "<u8").tolist() == [
        word(f"{os.path.realpath(file.name)}\n".encode()),
        len(data),
        os.stat(file.name).st_mtime_ns,
        word(whole(data[-65_536:])),
        word(whole(data[:-70_000]) + whole(data[-70_000:])),
        word(b"day=1"),
        0,
    ]


def test_an_input_with_no_rows_is_remembered_and_adds_no_shard():
    put("1.csv", 1)
    put("2.csv")
    add("1.csv")
    for shards in (None, 3):
        manifest = fm.read("2.csv").write("out", append=True, shards=shards)
        assert (manifest._writes, len(manifest.shards), manifest.rows) == (2, 1, 1)


def test_members_of_a_zip_are_inputs_of_their_own():
    os.mkdir("days")
    for day in (1, 3):
        with zipfile.ZipFile(f"days/{day}.zip", "w") as archive:
            archive.writestr("a.csv", f"id,text\n{day},x\n")
            archive.writestr("b.csv", f"id,text\n{day + 1},x\n")
        add("days")
    os.rename("days", "moved")
    assert add("moved") == [1, 2, 3, 4]


def test_a_pair_has_changed_if_its_index_has():
    def pair(rows):
        fm.read(pa.table({"input_ids": rows})).write("own", format="megatron", overwrite=True)
        for name in os.listdir("own"):
            if name.startswith("part"):
                shutil.copyfile(f"own/{name}", f"pair{name[-4:]}")
        return fm.read("pair.bin")

    pair([[1, 2], [3]]).write("out", append=True)
    assert pair([[1, 2], [3]]).write("out", append=True).rows == 2
    with pytest.raises(fm.FeedmillError, match="has changed"):
        pair([[1], [2, 3]]).write("out", append=True)


def test_our_own_shards_are_known_with_no_read(monkeypatch):
    monkeypatch.setattr(inputs, "_hashes", None)
    fm.read(numbered(4)).write("days", shards=2)
    add("days")
    fm.read(numbered(2, start=4)).write("days", append=True)
    shutil.copytree("days", "copy", copy_function=shutil.copyfile)
    assert add("copy") == add("days") == list(range(6))
    fm.read(numbered(2, start=4).to_reader()).write("again")
    with pytest.warns(fm.FeedmillWarning, match="seems to be in"):
        assert add("again") == list(range(6))


def test_files_as_rows_are_skipped_one_by_one_and_keep_their_labels():
    def photo(path, content):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            file.write(content)

    def labels(folder):
        fm.read(folder, format="files").write("out", append=True)
        return fm.read("out").to_arrow()["label"].to_pylist()

    photo("all/cat/a.txt", "one")
    photo("all/dog/b.txt", "two")
    fm.read("all", format="files").write("out")
    photo("all/dog/a.txt", "one")
    assert labels("all") == [0, 1, 1]
    shutil.copytree("all", "copy", copy_function=shutil.copyfile)
    assert labels("copy") == [0, 1, 1]
    photo("today/dog/c.txt", "three")
    assert labels("today") == [0, 1, 1, 1]
    photo("all/ant/d.txt", "four")
    with pytest.raises(fm.FeedmillError, match='"label" holds other classes'):
        labels("all")


def test_a_table_is_known_however_it_is_cut_and_a_stream_is_always_added():
    table = numbered(6)
    fm.read(table).write("out")
    chunks = pa.concat_tables([table[:1], table[1:]])
    assert add(chunks) == add(table.select(["text", "id"])) == add(table.to_pandas()) == [*range(6)]
    assert add(table.take([1, 0, 2, 3, 4, 5]))[6:] == [1, 0, 2, 3, 4, 5]
    assert len(add(table.to_reader())) == 18
    assert len(add(table.to_reader())) == 24
    before = contents(Path("out"))
    add(table[:0].to_reader())
    assert contents(Path("out")) == before


def test_a_tables_digest_goes_by_its_values_alone(monkeypatch):
    monkeypatch.setattr(table_digest, "_LEAST_BLOCK_ROWS", 4)

    def digest(table):
        return fm.read(table)._plan.source.origins()[0].digest

    rng, some = random.Random(0), every_type()
    table = pa.concat_tables([some] * 5)
    expected = digest(table)
    for piece_bytes in (1, 3000, 9000):
        monkeypatch.setattr(sizes, "PIECE_BYTES", piece_bytes)
        cut = rng.randrange(len(table))
        assert digest(pa.concat_tables([table[:cut], table[cut:]])) == expected
    monkeypatch.undo()
    for name in some.column_names:
        column = some.select([name])
        turned = pa.concat_tables([column[1:], column[:1]])
        assert (digest(turned) == digest(column)) == pa.types.is_null(column.schema.types[0]), name
    hidden = pa.py_buffer(b"\x01")
    for values in (["a", "b"], [1, 2], [True, True], [[1], [2]], [{"a": 1}, {"a": 2}]):
        full, clean = pa.array(values), pa.array([values[0], None])
        own = [hidden, *full.buffers()[1 : full.type.num_buffers]]
        inner = [full.values] if pa.types.is_list(full.type) else getattr(full, "flatten", list)()
        masked = pa.Array.from_buffers(full.type, 2, own, children=inner or None)
        assert digest(pa.table({"x": masked})) == digest(pa.table({"x": clean}))
    unlike = [["ab", "c"], ["a", "bc"], [0.0, 1.0], [-0.0, 1.0], [[1], []], [[], [1]], [[1], None]]
    assert len({digest(pa.table({"x": each})) for each in unlike}) == len(unlike)


def test_a_table_is_hashed_once_for_each_write(monkeypatch):
    calls, real = [], memory.digest
    monkeypatch.setattr(memory, "digest", lambda *given: calls.append(1) or real(*given))
    fm.read(numbered(2)).write("out")
    add(numbered(3))
    assert len(calls) == 2


def test_a_daily_where_takes_each_day_once():
    for day in (1, 2, 3):
        put(f"lake/day={day}/a.csv", day, day + 10)
    assert add("lake", where="day == 1", columns=["id"]) == [1, 11]
    assert add("lake", where="day == 2", columns=["id"]) == [1, 11, 2, 12]
    assert add("lake", columns=["id"]) == [1, 11, 2, 12, 3, 13]


@pytest.mark.parametrize("kind", ["csv", "row groups", "table"])
def test_an_input_that_was_taken_in_part_cannot_come_again_otherwise(kind):
    put("a.csv", 0, 1, 2, 3)
    sources = {"csv": "a.csv", "table": numbered(4)}
    source = sources.get(kind) or write_parquet(Path("a.parquet"), numbered(4), row_group_size=2)
    assert add(source, where="id < 2") == add(source, where="id < 2") == [0, 1]
    for where in ("id >= 2", pc.field("id") < 3, None):
        with pytest.raises(fm.FeedmillError, match="that another `where` chose"):
            add(source, where=where)


def test_two_new_files_with_the_same_bytes_get_a_warning():
    put("days/0.csv", 0)
    add("days")
    put("days/1.csv", 1)
    put("days/1 (1).csv", 1)
    with pytest.warns(fm.FeedmillWarning, match="same bytes, and the rows of both were added"):
        assert add("days") == [0, 1, 1]


def test_a_new_key_in_an_object_has_a_way_out():
    Path("days").mkdir()
    Path("days/0.jsonl").write_text('{"id": 0, "meta": {"lang": "en"}}\n')
    add("days")
    Path("days/1.jsonl").write_text('{"id": 1, "meta": {"lang": "en", "src": "x"}}\n')
    with pytest.raises(fm.FeedmillError, match='in place of the append, and with the type "json"'):
        add("days")
    fm.read("days", types={"meta": "json"}).write("out", overwrite=True)
    Path("days/2.jsonl").write_text('{"id": 2, "meta": {"other": 1}}\n')
    assert add("days") == [0, 1, 2]
