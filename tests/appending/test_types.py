"""A day's columns take the types and the order of the dataset's."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests.tables import contents

FIRST = "user,price,note\nann,1.5,hi\n007,2.5,\n"
DAYS = {
    "digits and integers": "user,price,note\n007,1,12\n8,2,13\n",
    "blank": "user,price,note\n007,,\n",
    "another order": "note,price,user\n12,1,007\n",
}
JOBS = {
    "none": lambda rows: rows,
    "hash": lambda rows: rows.hash("user", "note", buckets=1000).log1p("price"),
    "select": lambda rows: rows.select("*").dedup().clip("price", max=2),
    "filter": lambda rows: rows.filter(pc.field("user").is_valid()).fill_null({"price": 0}),
    "map": lambda rows: rows.map(lambda batch: batch.append_column("again", batch["note"])),
}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, text):
    with open(name, "w") as file:
        file.write(text)
    return fm.read(name)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("day", DAYS)
def test_a_day_lines_up_as_if_it_had_been_read_with_the_first(day, job):
    JOBS[job](put("1.csv", FIRST)).write("out", append=True)
    JOBS[job](put("2.csv", DAYS[day])).write("out", append=True)
    types = {"user": "string", "price": "float64", "note": "string"}
    expected = JOBS[job](fm.read(["1.csv", "2.csv"], types=types)).to_arrow()
    assert fm.read("out").to_arrow().equals(expected)


def test_json_structs_and_lists_may_be_blank_or_have_fewer_fields():
    first = {"tags": ["a"], "at": {"x": 1.5, "y": 2.5}, "when": "soon"}
    second = {"when": "2024-01-02", "at": {"y": 1}, "tags": []}
    for number, row in enumerate([first, second]):
        put(f"{number}.jsonl", json.dumps(row)).write("out", append=True)
    assert fm.read("out").to_arrow().to_pylist() == [first, second | {"at": {"x": None, "y": 1.0}}]


def test_a_folders_value_stays_text(tmp_path):
    for month in ("09", "10"):
        for part in "ab":
            (folder := tmp_path / month / f"month={month}" / part).mkdir(parents=True)
            fm.read(pa.table({"part": [part]})).write_file(folder / "x.parquet")
        fm.read(month).write("out", append=True)
    assert fm.read("out").to_arrow()["month"].to_pylist() == ["09", "09", "10", "10"]


@pytest.mark.parametrize("job", ["none", "hash"])
@pytest.mark.parametrize("source", ["2.csv", "?.csv"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,note,price,more\nbob,x,1,2\n", r'2\.csv has the column "more", which out lacks'),
        ("user,note,price\nbob,x,1\nbob,x,\n", None),
        ("user,note\nbob,x\n", '"price"'),
    ],
)
def test_other_columns_are_an_error_that_changes_nothing(job, source, text, message):
    JOBS[job](put("1.csv", FIRST)).write("out")
    put("2.csv", text)
    if message is None:
        assert JOBS[job](fm.read(source)).write("out", append=True).rows == 4
        return
    before = contents(Path("out"))
    with pytest.raises(fm.FeedmillError, match=message) as caught:
        JOBS[job](fm.read(source)).write("out", append=True)
    # A step that is made on the day alone misses the column before any write is called.
    assert "2.csv" in str(caught.value) or (job, source) == ("hash", "2.csv")
    assert contents(Path("out")) == before


def test_a_value_that_does_not_fit_is_named_with_its_file():
    put("1.csv", "n,unused\n1,1\n").select("n").write("out")
    with pytest.raises(fm.FeedmillError, match=r'(?s)2\.csv.*"n".*1\.5'):
        put("2.csv", "n,unused\n2,x\n1.5,y\n").select("n").write("out", append=True)
    assert put("3.csv", "more,n,unused\n0,2,x\n").select("n").write("out", append=True).rows == 2


def test_typed_rows_are_cast_only_where_no_value_changes():
    def add(**columns):
        fm.read(pa.table({"n": [1], "x": [0.5], "s": ["a"]} | columns)).write("out", append=True)

    add(n=pa.array([0], pa.int8()), x=pa.array([0], pa.float32()))
    add(n=[2.0], s=pa.array(["b"], pa.large_string()))
    add(n=[float("nan")], s=[None])
    with pytest.raises(fm.FeedmillError, match=r'the table, row 1: column "n" .*300'):
        add(n=[300])
    with pytest.raises(fm.FeedmillError, match='"s" is int64, and was string when out was made'):
        add(s=[7])
    with pytest.warns(fm.FeedmillWarning, match='"x" is float.* 1 of its new values was rounded'):
        add(x=[0.1])
    assert fm.read("out").to_arrow()["n"].to_pylist() == [0, 2, None, 1]
    fm.read(pa.table({"n": [1], "x": [0.5], "s": [7]}), types={"s": "string"}).write(
        "out", append=True
    )


def test_a_column_that_had_only_nulls_says_how_to_give_it_a_type():
    fm.read(pa.table({"id": [1], "x": [None]})).write("out")
    with pytest.raises(fm.FeedmillError, match=r"(?s)had only nulls.*types="):
        fm.read(pa.table({"id": [2], "x": ["a"]})).write("out", append=True)


@pytest.mark.parametrize("format", ["parquet", "arrow", "tfrecord", "csv", "jsonl"])
def test_each_day_may_have_its_own_categories(format):
    days = [[f"{day}-{n}" for n in range(count)] for day, count in enumerate([80, 80, 140])]
    for number, day in enumerate(days):
        kind = pa.dictionary(pa.int8() if len(day) < 128 else pa.int16(), pa.string())
        rows = fm.read(pa.table({"c": pa.array(day).cast(kind)}))
        rows.write("out", format=format, append=True)
        manifest = rows.vocab("c", extend="ids" if number else None).write("ids", append=True)
        assert fm.read("out").shuffle().write(f"copy{number}").rows == manifest.rows
    assert manifest.vocab_sizes == {"c": 301}
    assert fm.read("out", as_of=1).to_arrow()["c"].to_pylist() == days[0]
    found = fm.read("out").to_arrow()
    assert found["c"].to_pylist() == [value for day in days for value in day]
    batches = fm.Loader("out", 300, shuffle=True, framework="numpy")
    assert sorted(next(iter(batches))["c"]) == sorted(found["c"].to_pylist())


@pytest.mark.parametrize("option", ["extend", "using"])
def test_a_saved_vocabulary_of_strings_takes_a_day_of_digits(option):
    put("1.csv", "user\nann\n12\n007\n").vocab("user").write("out")
    day = put("2.csv", "user\n12\n").vocab(**{option: "out"})
    for other_use in (day.to_arrow, day.head, lambda: day.write("other")):
        with pytest.raises(fm.FeedmillError, match="holds strings"):
            other_use()
    assert not Path("other").exists()
    day.write("out", append=True)
    ids = fm.read("out").to_arrow()["user"].to_pylist()
    assert fm.Preprocessor.load("out").decode("user", ids) == ["ann", "12", "007", "12"]


def test_a_tfrecords_list_of_one_value_stays_a_list():
    for number, tags in enumerate([[1, 2], [3]]):
        fm.read(pa.table({"tags": [tags]})).write_file(f"{number}.tfrecord")
        fm.read(f"{number}.tfrecord").write("out", append=True)
    assert fm.read("out").to_arrow()["tags"].to_pylist() == [[1, 2], [3]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("steps", [[], ["--vocab", "n"]])
def test_an_empty_file_is_a_day_with_no_rows(feedmill, suffix, steps):
    for day, text in enumerate(["n\n1\n" if suffix == "csv" else '{"n": 1}', ""]):
        Path(f"{day}.{suffix}").write_text(text)
        assert feedmill("convert", f"*.{suffix}", "out", "--append", *steps)[::2] == (0, "")
    assert fm.read("out", as_of=2).to_arrow().to_pylist() == [{"n": 1}]
