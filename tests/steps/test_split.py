import datetime as dt
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.formats.parquet import reader
from tests.tables import contents, numbered, write_parquet

SHARES = {"train": 0.7, "val": 0.2, "test": 0.1}


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visits(rows):
    return numbered(rows).append_column("user", pa.array(np.arange(rows) * 7 % 3_001))


def column(parts, name="id"):
    return {part: dataset.to_arrow()[name].to_pylist() for part, dataset in parts.items()}


@pytest.mark.parametrize("by", [None, "user", ["user", "text"]])
def test_every_row_is_in_one_part_in_order_and_in_about_its_share(by):
    parts = fm.read(visits(30_000)).split(SHARES, by=by)
    found = column(parts)
    assert sorted(row for rows in found.values() for row in rows) == list(range(30_000))
    for name, share in SHARES.items():
        assert found[name] == sorted(found[name])
        assert parts[name].count() == len(found[name]) == pytest.approx(30_000 * share, rel=0.15)
    assert found != column(fm.read(visits(30_000)).split(SHARES, by=by, seed=1))


@pytest.mark.parametrize("by", [None, "user"])
def test_rows_keep_their_part_as_data_grows_and_however_it_is_stored(tmp_path, by):
    before = column(fm.read(visits(4_000)).split(SHARES, by=by))
    grown = write_parquet(tmp_path / "in.parquet", visits(9_000), 700)
    after = column(fm.read(grown).split(SHARES, by=by))
    assert {name: [row for row in rows if row < 4_000] for name, rows in after.items()} == before


def test_a_key_lands_in_one_part_whatever_its_type_or_place():
    table = visits(9_000)
    users = {k: set(v) for k, v in column(fm.read(table).split(SHARES, "user"), "user").items()}
    assert sum(map(len, users.values())) == 3_001
    other = fm.read(table[::-1]).cast({"user": "string"}).split(SHARES, "user")
    assert {k: set(map(int, v)) for k, v in column(other, "user").items()} == users


def test_the_parts_of_a_key_never_change():
    table = pa.table({"id": range(12), "day": [dt.date(2024, 1, 1 + i) for i in range(12)]})
    halves = {"a": 0.5, "b": 0.5}
    found = [column(fm.read(table).split(halves, by))["a"] for by in (None, "id", "day")]
    assert found == [[3, 4, 9, 10, 11], [2, 5, 6, 7, 9, 10], [0, 2, 3, 4, 5, 6, 7, 8]]


@pytest.mark.parametrize("by", [None, "user"])
def test_a_part_can_be_split_again(by):
    train = fm.read(visits(30_000)).split({"train": 0.8, "test": 0.2}, by)["train"]
    again = train.split({"train": 0.8, "test": 0.2}, by)
    assert again["test"].count() == pytest.approx(30_000 * 0.16, rel=0.15)


def test_steps_before_and_after_see_the_same_parts_in_a_write(tmp_path):
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", visits(5_000), 400))
    kept = dataset.filter(pc.field("user") > 500)
    val = kept.split(SHARES)["val"].select("id")
    val.write(tmp_path / "val", shards=3)
    assert pq.read_table(tmp_path / "val").equals(val.to_arrow())
    assert fm.read(kept.to_arrow()).split(SHARES)["val"].select("id").to_arrow() == val.to_arrow()


def test_a_stream_serves_every_part():
    parts = fm.read(visits(1_000).to_reader(90)).split(SHARES, "user")
    assert column(parts) == column(fm.read(visits(1_000)).split(SHARES, "user"))


def test_the_loader_serves_a_part_and_announces_the_count_of_keys():
    val = fm.read(visits(2_000)).split(SHARES, "user")["val"]
    with pytest.warns(fm.FeedmillWarning, match="counting the rows that the split keeps"):
        loaders = [fm.Loader(val, 16, rank=0, world_size=2, shuffle=True, framework="numpy")]
    loaders.append(fm.Loader(val, 16, rank=1, world_size=2, shuffle=True, framework="numpy"))
    served = [row for loader in loaders for batch in loader for row in batch["id"].tolist()]
    assert sorted(served) == val.to_arrow()["id"].to_pylist()


def test_errors_name_the_row_in_the_file(tmp_path):
    table = numbered(900).append_column(
        "v", pa.array([None if i == 450 else 1 for i in range(900)])
    )
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", table, 200))
    with pytest.raises(fm.FeedmillError, match=r'row 451: column "v" is null.*\nFill it'):
        dataset.split(SHARES, "v")["val"].count()
    part = dataset.split({"a": 0.5, "b": 0.5})["a"]
    first_too_large = next(row for row in part.to_arrow()["id"].to_pylist() if row > 127)
    with pytest.raises(fm.FeedmillError, match=rf"in\.parquet, row {first_too_large + 1}: "):
        part.cast({"id": "int8"}).to_arrow()


@pytest.mark.parametrize(
    ("shares", "by", "message"),
    [
        ({"a": 0.8, "b": 0.1}, None, "add up to 0.9"),
        ({"a": 90, "b": 10}, None, "at most 1"),
        ({"a": 1, "b": 0}, None, "above 0"),
        ({"a": float("nan")}, None, "above 0"),
        ([0.5, 0.5], None, "takes shares"),
        ({"a": 1}, "usr", 'Did you mean "user"'),
        ({"a": 1}, "price", "a key must be"),
        ({"a": 1}, [], "by is empty"),
    ],
)
def test_wrong_usage_fails_at_once(shares, by, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"user": [1], "price": [1.5]})).split(shares, by)


FLAGS = ["--split", "train=0.7,val=0.2,test=0.1", "--seed", "4", "--shards", "2"]


@pytest.mark.parametrize("by", [None, "user"])
def test_convert_reads_the_input_once_and_writes_what_python_does(
    tmp_path, feedmill, monkeypatch, by
):
    source = write_parquet(tmp_path / "in.parquet", visits(6_000), 100)
    read, real = [], reader._File.read

    def counted(self, *arguments):
        for batch in real(self, *arguments):
            read.append(len(batch) * ("text" in batch.schema.names))
            yield batch

    monkeypatch.setattr(reader._File, "read", counted)
    flags = [*FLAGS, *["--split-by", "user"] * bool(by)]
    status, out, _ = feedmill("convert", source, tmp_path / "cli", *flags)
    assert (status, len(out.splitlines())) == (0, 3)
    assert 6_000 <= sum(read) <= 6_400  # Shards that meet inside a row group both read it.
    for name, part in fm.read([source]).split(SHARES, by, seed=4).items():
        part.write(tmp_path / "python" / name, shards=2)
    assert contents(tmp_path / "cli") == contents(tmp_path / "python")


def test_convert_builds_vocabularies_from_the_first_part_alone(tmp_path, feedmill):
    source = write_parquet(tmp_path / "in.parquet", visits(6_000), 1_000)
    flags = [*FLAGS, "--split-by", "user", "--vocab", "user", "--shuffle"]
    status, _, error = feedmill("convert", source, tmp_path / "out", *flags)
    assert (status, error.count("100% of the values")) == (0, 2)
    train = fm.read(source).split(SHARES, "user", seed=4)["train"].to_arrow()
    for part in SHARES:
        (file,) = tmp_path.glob(f"out/{part}/_vocab/*")
        vocabulary = pq.read_table(file)
        assert set(vocabulary["value"].to_pylist()) == set(train["user"].to_pylist())
        assert pc.sum(vocabulary["count"]).as_py() == len(train)
    steps = json.loads((tmp_path / "out/val/_manifest.json").read_text())["steps"]
    assert [step["step"] for step in steps] == ["split", "vocab", "shuffle"]
    assert feedmill("convert", source, tmp_path / "out", *flags)[1].count("up to date") == 3


@pytest.mark.parametrize(
    "flags",
    [
        ["--split", "../up=0.5,b=0.5"],
        ["--split", "a=half,b=0.5"],
        ["--split-by", "user"],
        ["--seed", "1"],
        ["--max-size", "5"],
    ],
)
def test_convert_refuses_flags_that_make_no_sense(tmp_path, feedmill, flags):
    source = write_parquet(tmp_path / "in.parquet", visits(10))
    assert feedmill("convert", source, tmp_path / "out", *flags)[0] == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("in_tmp_path")
def test_rows_set_aside_give_the_same_bytes_with_a_long_dictionary(tmp_path, feedmill):
    pq.write_table(pa.table({"user": numbered(3_000)["text"].dictionary_encode()}), "in.parquet")
    assert feedmill("convert", "in.parquet", "out", "--split", "a=0.9,b=0.1")[0] == 0
    fm.read("in.parquet").split({"a": 0.9, "b": 0.1})["b"].write("b")
    assert contents(tmp_path / "out/b") == contents(tmp_path / "b") != {}


@pytest.mark.usefixtures("in_tmp_path")
def test_convert_puts_no_parts_into_a_dataset_or_an_empty_path(tmp_path, feedmill):
    pq.write_table(numbered(10), "in.parquet")
    fm.read("in.parquet").write("out")
    status, _, error = feedmill("convert", "in.parquet", "out", "--split", "a=1", "--overwrite")
    assert (status, "out holds a dataset" in error) == (1, True)
    assert feedmill("convert", "in.parquet", "", "--split", "a=1")[0] == 2
    assert not list(tmp_path.glob("**/a"))


@pytest.mark.usefixtures("in_tmp_path")
def test_convert_warns_of_the_parts_of_an_earlier_split(feedmill):
    pq.write_table(numbered(10), "in.parquet")
    convert = ("convert", "in.parquet", "out", "--overwrite", "--split")
    assert [feedmill(*convert, "train=0.5,val=0.5")[2] for _ in range(2)] == ["", ""]
    status, _, error = feedmill(*convert, "train=0.5,test=0.5")
    assert (status, 'out also holds "val",' in error) == (0, True)


def test_a_bad_row_of_one_part_does_not_fail_a_map_of_another():
    parts = fm.read(pa.table({"x": [1.0] * 49 + [0.5]})).split({"a": 0.5, "b": 0.5})
    good, bad = sorted(parts.values(), key=lambda part: 0.5 in part.to_arrow()["x"].to_pylist())
    found = good.cast({"x": "int8"}).map(lambda batch: batch).to_arrow()
    assert found["x"].to_pylist() == [1] * good.count()
    with pytest.raises(fm.FeedmillError, match="row 50: .* holds 0.5"):
        bad.cast({"x": "int8"}).map(lambda batch: batch).to_arrow()
