import json
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from tests.tables import write_parquet

ROWS = 2000
JOB = (
    "--fill-null 'I*=0' --clip 'I*=0:' --log1p 'I*' --normalize 'I*' --bucketize I1,age "
    "--quantiles I1=4 --boundaries 18,65 --bucketize-into {}_bin --split-text 'tags=|' "
    "--cross user,item --cross late=I1_bin,age_bin --cross-buckets 50 --vocab user,tags "
    "--vocab-shared item,last --sample 0=0.25 --sample-per clicked --sample-weight weight --seed 3"
)
SPLIT = "--split train=0.6,val=0.3,test=0.1"


def clicks(seed):
    rng = np.random.default_rng(seed)
    return pa.table(
        {
            "row": np.arange(ROWS),
            "clicked": (rng.random(ROWS) < 0.2).astype(int),
            "I1": pa.array(rng.integers(-3, 1000, ROWS), mask=rng.random(ROWS) < 0.1),
            "I2": rng.exponential(5, ROWS),
            "age": rng.integers(5, 90, ROWS),
            "user": [f"u{each}" for each in rng.integers(0, 900, ROWS)],
            "item": rng.integers(0, 60 + 20 * seed, ROWS),
            "last": rng.integers(20, 90, ROWS),
            "tags": rng.choice(["a|b", "c", "b|c|d"], ROWS),
        }
    )


@pytest.fixture
def run(feedmill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_parquet(tmp_path / "in.parquet", clicks(0))
    write_parquet(tmp_path / "next.parquet", clicks(1))
    return lambda line: feedmill(*shlex.split(line))


@pytest.fixture
def convert(run):
    def succeed(line):
        status, out, error = run(f"convert {line}")
        assert status == 0, error
        return out

    return succeed


def rows(folder):
    return fm.read(folder).to_arrow()


def digest(folder):
    (manifest,) = Path(folder).glob("_*.json")
    return json.loads(manifest.read_text())["preprocessor"]["digest"]


def test_the_usual_job_equals_its_python_calls(convert):
    convert(f"in.parquet out {JOB}")
    expected = (
        fm.read("in.parquet")
        .split_text("tags", "|")
        .fill_null({"I*": 0})
        .clip("I*", min=0)
        .bucketize("age", boundaries=[18, 65], into="{}_bin")
        .cross("user", "item", into="user_x_item", buckets=50)
        .sample({0: 0.25}, per="clicked", weight="weight", seed=3)
        .bucketize("I1", quantiles=4, into="{}_bin")
        .cross("I1_bin", "age_bin", into="late", buckets=50)
        .log1p("I1", "I2")
        .normalize("I1", "I2")
        .vocab("user", "tags")
        .vocab("item", "last", shared=True)
    )
    assert rows("out").equals(expected.to_arrow())


@pytest.mark.parametrize("more", ["", "--split-by user --shuffle --to tfrecord"])
def test_only_the_first_part_is_sampled_and_fitted(convert, more):
    convert(f"in.parquet raw {SPLIT} --seed 3 {more}")
    convert(f"in.parquet out {SPLIT} {JOB} {more}")
    source = clicks(0)
    first = rows("out/train")
    counts = np.maximum(source["I1"].fill_null(0).to_numpy(), 0)
    logs = np.log1p(counts)
    fitted = logs[first["row"].to_numpy()]
    assert len(first) < len(rows("raw/train")) / 2
    assert set(first["weight"].to_pylist()) == {1, 4}
    assert np.bincount(first["I1_bin"]) == pytest.approx([len(first) / 4] * 4, abs=3)
    for part in ("val", "test"):
        table = rows(f"out/{part}")
        assert table["row"] == rows(f"raw/{part}")["row"]
        assert set(table["weight"].to_pylist()) == {1}
        expected = (logs[table["row"].to_numpy()] - fitted.mean()) / fitted.std()
        assert table["I1"].to_numpy() == pytest.approx(expected, abs=1e-5)
        assert digest(f"out/{part}") == digest("out/train")
    served = fm.Preprocessor.load("out/train").batch(source.take(table["row"]))
    assert served["I1_bin"].to_pylist() == table["I1_bin"].to_pylist()
    assert served["user"].to_pylist() == table["user"].to_pylist()


def test_a_repeated_or_resumed_run_takes_the_fits_that_were_written(convert, monkeypatch):
    line = f"in.parquet out {SPLIT} {JOB}"
    convert(line)
    Path("out/val").rename("before")
    monkeypatch.setattr("feedmill.plan.fitting.summarise", None)
    assert [each.split()[0] for each in convert(line).splitlines()] == [
        "out/train",
        "wrote",
        "out/test",
    ]
    assert rows("out/val").equals(rows("before"))


def test_new_fits_rewrite_the_later_parts(convert):
    for share in (0.5, 0.1):
        convert(f"in.parquet out {SPLIT} --normalize I2 --sample {share} --overwrite")
        assert digest("out/val") == digest("out/train")


@pytest.mark.parametrize(
    "made",
    [
        lambda raw: raw.normalize("I2"),
        lambda raw: raw.normalize("I2").select("age", "I2").pack({"age": 200}),
    ],
)
def test_parts_of_a_rewrite_never_take_its_older_fit(convert, made):
    made(fm.read("in.parquet")).write("old")
    convert("old raw --split a=0.1,b=0.9")
    convert("old out --split a=0.1,b=0.9 --normalize I2")
    first, raw, found = (np.hstack(rows(n)["I2"].to_pylist()) for n in ("raw/a", "raw/b", "out/b"))
    assert found == pytest.approx((raw - first.mean()) / first.std(), abs=1e-5)


@pytest.mark.parametrize("separator", [",", "|", "=", " ", ", ", "::", "-", "\t"])
def test_any_separator_may_be_typed(convert, separator):
    texts = [separator.join("123")]
    pq.write_table(pa.table({"a": texts, "b": ["x;y"]}), "text.parquet")
    flag = shlex.quote(f"a={separator},b=;".replace("\t", "\\t"))
    convert(f"text.parquet out --split-text {flag} --cast 'a=list<int8>'")
    assert rows("out").to_pylist() == [{"a": [1, 2, 3], "b": ["x", "y"]}]


def test_numbers_may_be_negative_and_keep_every_digit(convert):
    big = 2**53 + 1
    pq.write_table(pa.table({n: [-9, -1, big + 5] for n in "abcde"}), "n.parquet")
    convert(
        f"n.parquet out --clip a,b=-2:{big} --clip c=:-3,d=-5,0 --bucketize e --boundaries -5,1e3"
    )
    assert rows("out").to_pydict() == {
        **{name: [-2, -1, big] for name in "ab"},
        "c": [-9, -3, -3],
        "d": [-5, -1, 0],
        "e": [0, 1, 2],
    }


def test_a_cross_takes_raw_values_and_patterns_leave_added_columns_alone(convert):
    convert("in.parquet out --cross user,item --cross-buckets user_x_item=99 --hash 'user*'")
    expected = fm.read("in.parquet").cross("user", "item", into="user_x_item", buckets=99)
    assert rows("out").equals(expected.hash("user").to_arrow())


def test_vocabulary_limits_go_by_column(convert):
    limits = "--max-size 7 --max-size 'item,last=20' --min-count tags=700"
    columns = "--vocab user,item,tags --vocab-shared item,last"
    convert(f"in.parquet out --split-text 'tags=|' {columns} {limits}")
    assert fm.read("out").vocab_sizes == {"user": 8, "item": 21, "last": 21, "tags": 3}


@pytest.mark.parametrize("columns", ["", "--vocab user --vocab-shared item,last"])
def test_an_extended_vocabulary_grows_on_the_first_part(convert, columns):
    convert("in.parquet old --vocab user --vocab-shared item,last")
    convert(f"next.parquet out {SPLIT} --vocab-extend old --min-count 2 {columns}")
    first = fm.read("next.parquet").split({"train": 0.6, "val": 0.3, "test": 0.1})["train"]
    assert rows("out/train").equals(first.vocab(extend="old", min_count=2).to_arrow())
    assert digest("out/val") == digest("out/train")


@pytest.mark.filterwarnings("ignore:.*unknown to the vocabulary")
def test_like_applies_a_folder_or_a_file_with_nothing_fitted_again(convert):
    convert(f"in.parquet old {JOB}")
    saved = fm.Preprocessor.load("old")
    saved.save("saved")
    for like in ("old", "saved"):
        convert(f"next.parquet new-{like} --like {like}")
        assert rows(f"new-{like}").equals(saved.apply("next.parquet").to_arrow())
        assert digest(f"new-{like}") == digest("old")
    assert "up to date" in convert("next.parquet new-old --like old")


def test_like_needs_no_input_for_a_column_that_is_left_out(convert, run):
    convert(f"in.parquet old {JOB}")
    fm.read("next.parquet").drop("clicked").write("bare")
    status, _, error = run("convert bare out --like old")
    assert (status, 'needs "clicked"' in error, "--drop" in error) == (2, True, True)
    convert("bare out --like old --drop clicked")
    convert("bare few --like old --select late,user")
    assert rows("few").equals(rows("out").select(["late", "user"]))
    out = run("head bare --like old --drop clicked --json -n 1")[1]
    assert json.loads(out)["late"] == rows("out")["late"][0].as_py()


def test_like_gives_a_key_the_part_that_it_had(convert):
    flags = f"{SPLIT} --split-by user --seed 3"
    convert(f"in.parquet old {flags} {JOB}")
    convert(
        f"in.parquet new {flags} --like old/train --sample 0=0.25 --sample-per clicked "
        "--sample-weight weight"
    )
    assert set(rows("new/train")["weight"].to_pylist()) == {1, 4}
    for part in ("val", "test"):
        old = rows(f"old/{part}")
        assert rows(f"new/{part}").select(old.schema.names).equals(old)
        assert digest(f"new/{part}") == digest("new/train")


def test_like_refuses_a_map(run):
    fm.read("in.parquet").map(lambda batch: batch).write("old")
    status, _, error = run("convert next.parquet out --like old")
    assert (status, "map step" in error, "maps=[...]" in error) == (2, True, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--clip age", "COL=MIN:MAX"),
        ("--clip age=5", "COL=MIN:MAX"),
        ("--clip age=:", "COL=MIN:MAX"),
        ("--clip age=0: --clip age=:9", "given twice"),
        ("--split-text tags", "COL=SEPARATOR"),
        ("--bucketize age", "needs --boundaries or --quantiles"),
        ("--bucketize age --boundaries 1 --quantiles 2", "either boundaries or quantiles"),
        ("--bucketize age,I2 --quantiles I2=2", 'for "age"'),
        ("--bucketize age --quantiles I2=2", '--quantiles names "I2"'),
        ("--cross user,item", "needs --cross-buckets"),
        ("--cross user --cross item --cross-buckets 5", "two columns or more"),
        ("--cross age=user,item --cross-buckets 5", "--cross NAME=A,B"),
        ("--cross a=user,item --cross b=age,item --cross-buckets a=5", "--cross-buckets b=N"),
        ("--sample 0=0.5", "--sample-per"),
        ("--sample 0.5 --sample-per clicked", "--sample-per"),
        ("--sample 3=0.5 --sample-per item --hash item", "holds ids"),
        ("--vocab user --min-count item=2", '--min-count names "item"'),
        ("--vocab-shared item,last --vocab-shared item,age", "two groups"),
        ("--vocab-from a --vocab-extend b", "contradict"),
        ("--like old --normalize I2", "--normalize cannot go with it"),
        ("--like old --tokenize tags --model m", "--tokenize cannot go with it"),
        ("--trust-remote-code", "needs --like"),
    ],
)
def test_wrong_usage_says_what_to_type_and_writes_nothing(run, flags, message):
    status, _, error = run(f"convert in.parquet out {SPLIT} {flags}")
    assert (status, Path("out").exists()) == (2, False)
    assert message in error


def test_verify_reports_damaged_fits(convert, run):
    convert("in.parquet out --normalize I2")
    (file,) = Path("out").glob("_fitted-*.tables")
    file.write_bytes(file.read_bytes()[:-9] + b"123456789")
    status, out, _ = run("verify out")
    assert (status, f"{file} is damaged" in out) == (1, True)


@pytest.mark.parametrize("step", ["log1p", "normalize"])
def test_the_way_out_of_a_bad_number_works(convert, run, step):
    pq.write_table(pa.table({"a b": [1, -np.inf]}), "n.parquet")
    status, _, error = run(f"convert n.parquet out --{step} 'a b'")
    assert (status, "row 2" in error) == (1, True)
    flag = error[error.index("--clip") :].partition(", or")[0]
    convert(f"n.parquet out --{step} 'a b' {flag.replace('MIN', '-9').replace('MAX', '9')}")


def test_inspect_shows_the_steps_in_plain_words(convert, run):
    convert(f"in.parquet old {SPLIT} {JOB}")
    convert("next.parquet new --like old/train")
    convert("in.parquet scaled --hash row --buckets 99 --normalize row")
    text = "".join(run(f"inspect {each}")[1] for each in ("old/train", "old/val", "new"))
    run("inspect new --html page.html")
    assert "fraction: 0=0.25; per: clicked" in text
    assert 'separator: "|"' in text
    assert "using: an earlier output" in text
    assert "conform (read as: row=int64, " in text
    assert "<b>conform</b> read as: row=int64, " in Path("page.html").read_text()
    assert "99 buckets" not in run("inspect scaled")[1]
