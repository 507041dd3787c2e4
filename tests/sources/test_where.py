"""`where` on folders, datasets and every other kind of source."""

import datetime as dt
import json
import pickle

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.errors import UsageError
from feedmill.manifest.manifest import MARKER
from feedmill.storage.disk import Disk

day = pc.field("day")
NULL = "__HIVE_DEFAULT_PARTITION__"


def lake(top, *folders, **columns):
    """Each folder's one row has its place among them as its id."""
    for number, folder in enumerate(folders):
        (top / folder).mkdir(parents=True, exist_ok=True)
        own = {name: [values[number]] for name, values in columns.items()}
        pq.write_table(pa.table({"id": [number], **own}), top / folder / "a.parquet")
    return top


def ids(source, where, **options):
    return fm.read(source, where=where, **options).to_arrow()["id"].to_pylist()


def loaded(loader):
    return [each for batch in loader for each in batch["id"].tolist()]


@pytest.fixture
def listed(monkeypatch):
    folders, children = [], Disk.children
    monkeypatch.setattr(Disk, "children", lambda s, f: folders.append(f) or children(s, f))
    return folders


@pytest.mark.parametrize("spelled", ["", "day=*", "**/*.parquet", "day={1..7}", "*/a.parquet"])
def test_nothing_in_a_folder_that_is_ruled_out_stops_a_read(tmp_path, listed, spelled):
    lake(tmp_path, *(f"day={number}" for number in range(1, 8)))
    (tmp_path / "day=1/a.parquet").write_bytes(b"PAR1 cut short")
    (tmp_path / "day=2/_manifest.json").write_text("{")
    (tmp_path / "day=3/_delta_log").mkdir()
    (tmp_path / "day=3/_delta_log/00000000000000000000.json").write_text("{")
    (tmp_path / "day=4/loop").symlink_to(tmp_path / "day=4")
    (tmp_path / "day=5" / MARKER).touch()
    for number in range(1, 6):
        with pytest.raises(fm.FeedmillError):
            fm.read(tmp_path / f"day={number}")
    listed.clear()
    for where in ("day > 5", day.isin([6, 7]), ~(day <= 5) & (pc.field("id") >= 0)):
        assert ids(f"{tmp_path}/{spelled}", where) == [5, 6]
    assert not [each for each in listed if any(f"day={n}" in each for n in range(1, 6))]


def test_named_files_are_ruled_out_by_their_folders(tmp_path):
    files = sorted(lake(tmp_path, "day=1", "day=2").glob("*/*"))
    files[0].write_bytes(b"PAR1 cut short")
    assert fm.read(files, where="day = 2").to_arrow().to_pylist() == [{"id": 1, "day": 2}]


def test_nested_and_null_partitions(tmp_path, listed):
    folders = ["eu/year=2023/day=1", "eu/year=2024/day=1", "eu/year=2024/day=2"]
    lake(tmp_path, *folders, f"us/year=2024/day={NULL}", "us/year=2024")
    assert ids(tmp_path, "year = 2024 and day != 2") == [1]
    assert not [each for each in listed if "2023" in each or "day=2" in each or NULL in each]
    assert sorted(ids(tmp_path, day.is_null())) == [3, 4]
    assert ids(tmp_path, (pc.field("year") == 2023) | (day == 2)) == [0, 2]
    assert ids(tmp_path, pc.field("year") + day == 2025) == [1]


def test_a_partitions_type_comes_from_the_folders_that_are_ruled_out_too(tmp_path):
    lake(tmp_path, "month=09", "month=10", ".")
    assert fm.read(tmp_path, where="month = 10").to_arrow()["month"].to_pylist() == ["10"]
    only_loose = fm.read(tmp_path, where=pc.field("month").is_null())
    assert only_loose.schema == fm.read(tmp_path).schema
    assert only_loose.count() == 1


def test_a_later_name_may_make_text_of_folders_that_were_judged_as_numbers(tmp_path):
    lake(tmp_path, "day=10", "day=9", "old/day=x")
    assert ids(tmp_path, "day < '9'") == [0]


@pytest.mark.parametrize(
    ("names", "where"),
    [
        (["07", "12"], "k = 7"),
        (["07", "12"], "k > 9"),
        (["2024-01-05", "2024-02-01"], "k > 2024-1-9"),
    ],
)
def test_a_number_is_not_compared_with_padded_names_in_silence(tmp_path, names, where):
    with pytest.raises(UsageError, match="letter by letter"):
        fm.read(lake(tmp_path, *(f"k={name}" for name in names)), where=where)


def test_padded_names_and_dates_are_compared_as_spelled_or_as_typed(tmp_path, listed):
    lake(tmp_path, "hour=07/day=2024-01-09", "hour=12/day=2024-01-10")
    assert ids(tmp_path, "hour > 09") == ids(tmp_path, "day > 2024-01-09") == [1]
    listed.clear()
    assert ids(tmp_path, "hour > 9", types={"hour": "int8"}) == [1]
    assert ids(tmp_path, day > dt.date(2024, 1, 9), types={"d*": "date"}) == [1]
    assert not [each for each in listed if "01-09" in each]


@pytest.mark.parametrize(
    ("values", "where"),
    [
        ([9.5, 10.5], "k > 9.7"),
        (["10", "9"], "k > '5'"),
        ([False, True], "k = True"),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], pc.field("k") > dt.date(2024, 1, 1)),
        ([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)], "k = 2024-01-02"),
    ],
)
def test_names_are_compared_in_the_type_that_the_files_give_the_column(tmp_path, values, where):
    pl.DataFrame({"id": [0, 1], "k": values}).write_parquet(tmp_path, partition_by="k")
    assert ids(tmp_path, where) == [1]


def test_names_are_not_gone_by_once_a_file_shows_that_it_has_other_values(tmp_path):
    lake(tmp_path, "day=1", "day=2", "day=3", day=[3, 1, 2])
    assert ids(tmp_path, "day = 3") == [0]
    assert ids(tmp_path, "day >= 2") == [0, 2]


def test_no_match_gives_no_rows_and_the_columns_of_a_sound_file(tmp_path):
    top = lake(tmp_path / "lake", "day=1", "day=2")
    schema = fm.read(top).schema
    (top / "day=1/a.parquet").write_bytes(b"PAR1 cut short")
    nothing = fm.read(top, where="day > 2")
    assert nothing.to_arrow() == schema.empty_table()
    assert nothing.write(tmp_path / "out").rows == 0
    with pytest.raises(UsageError, match="cannot hold"):
        fm.read(top, where="day = monday")
    with pytest.raises(UsageError, match='no column "ib"'):
        fm.read(top, where="day > 2 and ib = 1")
    (top / "day=2/_manifest.json").write_text("{")
    with pytest.raises(fm.FeedmillError, match=r"matches no folder.*day=1/a\.parquet"):
        fm.read(top, where="day > 2")


TABLE = pa.table({"id": range(6), "n": [1, 2, 3] * 2, "s": [{"a": n, "b": -n} for n in range(6)]})


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv", "jsonl", "tfrecord", "hdf5"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_every_format(tmp_path, format, is_ours):
    for number in (0, 1):
        rows = fm.read(TABLE.select(["id", "n"])[3 * number : 3 * number + 3])
        rows.write(folder := tmp_path / f"day={number}", format=format)
        if not is_ours:
            (folder / "_manifest.json").unlink()
    dataset = fm.read(tmp_path, where="day = 1 and n > 1", columns="id")
    assert dataset.head(1).to_pydict() == {"id": [4]}
    assert dataset.to_arrow().to_pydict() == {"id": [4, 5]}
    assert repr(fm.read(tmp_path, where="day = 1")) == "<Dataset: read>"


@pytest.mark.parametrize("kind", ["table", "frame", "stream", "dataset", "file"])
def test_the_compared_columns_need_not_be_among_those_read(tmp_path, kind):
    pq.write_table(TABLE, path := tmp_path / "a.parquet", row_group_size=2)
    makers = {"frame": TABLE.to_pandas, "stream": TABLE.to_reader, "file": lambda: path}
    make = (makers | {"table": lambda: TABLE, "dataset": lambda: fm.read(TABLE)})[kind]
    for where in ("s.a > 3 and n < 3", (pc.field("s", "a") > 3) & (pc.field("n") < 3)):
        for columns in (["id"], ["s.b", "i*"], ["*"], ["s.a"], ["s"]):
            found = fm.read(make(), where=where, columns=columns).to_arrow()
            assert found == fm.read(TABLE[4:5], columns=columns).to_arrow()


def test_files_as_rows_keep_their_labels_and_the_others_are_not_opened(tmp_path):
    for name in ("cat/1", "dog/1", "dog/2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert fm.read(tmp_path, format="files", where="bytes = dog/2").count() == 1
    assert fm.read(tmp_path, format="files", where="folder = eel").count() == 0
    dogs = fm.read(tmp_path, format="files", where="folder = dog", columns=["bytes", "label"])
    (tmp_path / "cat/1").unlink()
    assert dogs.to_arrow().to_pydict() == {"bytes": [b"dog/1", b"dog/2"], "label": [1, 1]}
    assert dogs.classes == {"label": ["cat", "dog"]}


def days(top, numbers):
    for number in numbers:
        rows = pa.table({"id": range(4 * number, 4 * number + 4), "day": [number] * 4})
        fm.read(rows).write(top, append=True)
    return top


def test_the_last_days_of_a_grown_dataset_load_with_no_pass(tmp_path):
    shards = sorted(days(tmp_path, range(4)).glob("*.parquet"))
    content = bytearray(shards[0].read_bytes())
    content[4:40] = bytes(36)
    shards[0].write_bytes(content)
    dataset = fm.read(tmp_path, where="day >= 2", columns="id")
    assert loaded(fm.Loader(dataset, 4, framework="numpy")) == list(range(8, 16))
    assert pickle.loads(pickle.dumps(dataset._pipeline)).head(1).to_pydict() == {"id": [8]}
    assert ids(tmp_path, "day >= 2", as_of=3) == list(range(8, 12))


@pytest.mark.filterwarnings("ignore:counting the rows")
@pytest.mark.parametrize("later", [[3, 3], [0, 3]], ids=["settled", "filtered"])
def test_a_state_outlives_an_append(tmp_path, later):
    def loader():
        return fm.Loader(fm.read(tmp_path, where="day >= 1"), 2, shuffle=True, framework="numpy")

    days(tmp_path, range(3))
    batches = iter(first := loader())
    next(batches)
    state, rest = first.state_dict(), loaded(batches)
    fm.read(pa.table({"id": [12, 13], "day": later})).write(tmp_path, append=True)
    (resumed := loader()).load_state_dict(state)
    assert loaded(resumed) == rest
    assert sorted(loaded(resumed)) == ids(tmp_path, "day >= 1")


def test_other_rows_have_another_write_id_and_refuse_a_state(tmp_path):
    # The rows differ in a column that is not among those which a state samples.
    table = pa.table({f"c{n:02}": [0, 0] for n in range(40)} | {"c01": [1, 2]})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=1)
    one, two = (fm.read(path, where=f"c01 = {n}") for n in (1, 2))
    state = fm.Loader(one, 1, framework="numpy").state_dict()
    with pytest.raises(fm.FeedmillError, match="other data"):
        fm.Loader(two, 1, framework="numpy").load_state_dict(state)
    one.write(tmp_path / "out")
    fm.read(path, where="c01==1").write(tmp_path / "out")
    with pytest.raises(fm.FeedmillError, match="overwrite"):
        two.write(tmp_path / "out")


def test_an_append_does_not_take_part_of_a_file_for_another_part(tmp_path):
    table = pa.table({"id": range(6), "day": [0, 0, 1, 1, 2, 3]})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=2)
    for _ in range(2):
        fm.read(path, where="day = 0").write(tmp_path / "out", append=True)
    # Neither needs a filter, so nothing in the steps tells them apart.
    with pytest.raises(fm.FeedmillError, match="another `where`"):
        fm.read(path, where="day = 1").write(tmp_path / "out", append=True)
    assert fm.read(tmp_path / "out").to_arrow() == table[:2]


def test_a_grown_datasets_days_are_appended_to_another_one_by_one(tmp_path):
    days(tmp_path / "in", range(3))
    for where in ("day = 0", "day <= 1", "day = 1", "day = 2"):
        fm.read(tmp_path / "in", where=where).write(tmp_path / "out", append=True)
    assert ids(tmp_path / "out", None) == list(range(12))


def test_appends_of_a_moving_window_of_folders_add_each_once(tmp_path):
    top = lake(tmp_path / "lake", "day=0", "day=1", "day=2", "day=3")
    for where in ("day <= 1", "day >= 1 and day <= 2", "day > 9", "day >= 2 and id >= 0"):
        fm.read(top, where=where).write(tmp_path / "out", append=True)
    assert ids(tmp_path / "out", None) == [0, 1, 2, 3]


def test_stored_token_counts_and_packed_ranks_still_hold(tmp_path):
    for number in range(3):
        samples = pa.table({"input_ids": [[number + 1] * 4] * 8})
        fm.read(samples).pack({"input_ids": 8}, ranks=2).write(tmp_path / f"day={number}")
    dataset = fm.read(tmp_path, where="day > 0", columns=["input_ids", "seq_lens"])
    assert dataset._pipeline.ranks == 2
    stream = fm.Loader(dataset, 1, sequence_length=8, framework="numpy")
    assert {each for batch in stream for each in batch["input_ids"].flat} == {2, 3}


@pytest.mark.parametrize(("shards", "ranks"), [(2, 2), (4, None)])
def test_ranks_hold_only_while_whole_steps_are_left_out(tmp_path, shards, ranks):
    fm.read(pa.table({"id": range(4)})).write(tmp_path, shards=shards)
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    (tmp_path / "_manifest.json").write_text(json.dumps(manifest | {"ranks": 2}))
    assert fm.read(tmp_path).count() == 4
    assert fm.read(tmp_path, where=f"id >= {4 // shards}")._pipeline.ranks == ranks


def test_commands(tmp_path, feedmill):
    top = lake(tmp_path / "lake", "day=1", "day=2", "day=3")
    (top / "day=1/a.parquet").write_bytes(b"PAR1 cut short")
    both = "--where", "day > 1", "--where", "id != 1"
    assert feedmill("head", top, *both, "--json")[1] == '{"id": 2, "day": 3}\n'
    assert feedmill("convert", top, tmp_path / "out", *both)[0] == 0
    assert ids(tmp_path / "out", None) == [2]
    facts = json.loads(feedmill("inspect", top, *both, "--json")[1])
    assert (facts["rows"], [each["rows"] for each in facts["shards"]]) == (1, [1])
    assert feedmill("head", top, "--where", "day = 2 or day = 3")[0] == 2

    assert feedmill("verify", top)[0] == 1
    for sources in ([top], top.iterdir()):
        assert feedmill("verify", *sources, "--where", "day > 1")[:2] == (
            0,
            "ok: 2 files, 2 rows\n",
        )
    assert "whole files" in feedmill("verify", top, *both)[2]
    assert "nothing was verified" in feedmill("verify", top, "--where", "day > 3")[2]


def test_like_still_reads_text_as_it_was_fitted(tmp_path, feedmill):
    fm.read(pa.table({"user": ["007", "x"], "n": [1, 2]})).vocab("user").write(tmp_path / "train")
    (path := tmp_path / "new.csv").write_text("user,n\n1,1\n2,2\n")
    out = feedmill("head", path, "--like", tmp_path / "train", "--where", "n > 1", "--json")[1]
    assert out == '{"user": 0, "n": 2}\n'


def test_a_stray_folder_is_named_and_a_pattern_leaves_it_out(tmp_path):
    lake(tmp_path, *(f"day={number}" for number in range(1, 11)), "day=11.tmp")
    with pytest.raises(UsageError, match=r"(?s)day=11\.tmp .*Move .* day=\*\[0-9\]\.$"):
        fm.read(tmp_path, where="day <= 2")
    assert ids(tmp_path / "day=*[0-9]", "day <= 2") == [0, 1]


@pytest.mark.parametrize("format", ["csv", "jsonl", "arrow", "parquet"])
@pytest.mark.parametrize("values", [[1, 2], ["a", "b"], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]])
def test_a_file_with_any_row_of_another_folder_ends_the_trust_in_names(tmp_path, format, values):
    one, two = values
    for at, own in enumerate([[one, one, two], [two, one, None]]):
        rows = fm.read(pa.table({"id": range(3 * at, 3 * at + 3), "k": own}))
        rows.write(folder := tmp_path / f"k={values[at]}", format=format)
        (folder / "_manifest.json").unlink()
    assert ids(tmp_path, f"k = {one}") == [0, 1, 4]
    assert ids(tmp_path, f"k = {two}") == [2, 3]


def test_a_null_in_a_file_that_agrees_with_its_folder_matches_nothing(tmp_path):
    for name, content in {"day=1": 'id,day\n"cut', "day=2": "id,day\n0,2\n1,\n"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text(content)
    assert ids(tmp_path, "day = 2") == [0]


@pytest.mark.parametrize(
    "until",
    [
        lambda n: f"date <= 2024-01-0{n} and c = DE",
        lambda n: f"c = DE and day <= {n}",
        lambda n: (day <= n) & pc.field("c").isin(["DE"]),
    ],
)
def test_a_nightly_where_may_move_in_what_the_folders_prove(tmp_path, until):
    for n in (1, 2, 3):
        (folder := tmp_path / f"in/date=2024-01-0{n}/day={n}").mkdir(parents=True)
        (folder / "a.csv").write_text(f"id,date,c\n{n},2024-01-0{n},DE\n-1,2024-01-0{n},FR\n")
        fm.read(tmp_path / "in", where=until(n)).write(tmp_path / "out", append=True)
    assert ids(tmp_path / "out", None) == [1, 2, 3]
    for other in ("day <= 3 and c = FR", "day <= 3", "date <= 2024-01-03"):
        with pytest.raises(fm.FeedmillError, match="another `where`"):
            fm.read(tmp_path / "in", where=other).write(tmp_path / "out", append=True)


def test_a_nightly_where_may_move_in_what_a_grown_datasets_ranges_prove(tmp_path):
    for n in (1, 2):
        rows = pa.table({"id": [n, -1], "day": [n, n]})
        fm.read(rows).write(tmp_path / "in", format="arrow", append=True)
        fm.read(tmp_path / "in", where=f"day <= {n} and id > 0").write(
            tmp_path / "out", append=True
        )
    assert ids(tmp_path / "out", None) == [1, 2]


@pytest.mark.parametrize("writes", [1, 2])
def test_a_column_of_ids_is_not_compared_with_a_raw_value(tmp_path, writes):
    for n in range(writes):
        raw = fm.read(pa.table({"id": [n, n], "carrier": ["UA", "UA"], "tail": ["a", "b"]}))
        raw.vocab("carrier").hash("tail", buckets=9).write(tmp_path, append=True)
    for source in (tmp_path, fm.read(tmp_path)):
        for where in ("carrier = UA", pc.field("carrier") == "UA"):
            with pytest.raises(UsageError, match="holds a vocabulary's ids"):
                fm.read(source, where=where)
    with pytest.raises(UsageError, match="holds hashes"):
        fm.read(tmp_path, where="tail = a", types={"tail": "string"})
    number = fm.read(tmp_path).head(1)["carrier"][0]
    assert fm.read(tmp_path, where=f"carrier = {number}").count() == 2 * writes
