import json
import zipfile

import pyarrow as pa
import pytest

import feedmill as fm
from tests.tables import every_type, numbered, write_parquet


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_text_tells_shards_steps_columns_and_findings(feedmill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    table = pa.table({"n": [1, None, 4, 1], "xs": [[0.5, float("inf")], [], [1.5], None]})
    fm.read(table).select("n", "xs").write("train", shards=2)
    status, out, err = feedmill("inspect", "train")
    first, shards, *rest = out.splitlines()
    assert (status, err) == (0, "")
    assert first.startswith("train: 4 rows, 2 columns, ")
    assert first.endswith(" in 2 parquet shards")
    assert shards.startswith("shards: 2 rows each; ")
    assert rest == [
        "step: select (columns: n, xs)",
        "",
        "column  type           nulls  distinct  values",
        "------  -------------  -----  --------  ------",
        "n       int64              1         2  1 to 4; mean 2; top 1 (66.7%), 4 (33.3%)",
        "xs      list<float64>      1         2  0.5 to 1.5; mean 1; 1 infinite value",
        "                                        lengths 0 to 2, mean 1",
        "                                        top 0.5 (50%), 1.5 (50%)",
        "",
        "1 finding:",
        "  Infinities",
        '    "xs" has 1 infinite value.',
        "    Replace them with map(), or leave their rows out with filter().",
    ]


def test_the_text_marks_estimates(feedmill, tmp_path):
    out = feedmill("inspect", write_parquet(tmp_path / "a.parquet", numbered(200_000)))[1]
    assert out.splitlines()[4].split()[3].startswith("~")
    assert "~ marks an estimate." in out


@pytest.mark.parametrize(
    "format", ["parquet", "arrow", "tfrecord", "csv", "jsonl", "hdf5", "webdataset"]
)
def test_json_agrees_with_the_manifest_in_every_format(feedmill, tmp_path, format):
    manifest = fm.read(numbered(100, 2**60)).write(tmp_path / "out", format=format, shards=3)
    report = strict(feedmill("inspect", tmp_path / "out", "--json")[1])
    assert (report["rows"], report["format"]) == (100, format)
    assert report["shards"] == [
        {"name": str(tmp_path / "out" / shard.name), "rows": shard.rows, "bytes": shard.bytes}
        for shard in manifest.shards
    ]
    assert report["columns"]["id"]["max"] == 2**60 + 99


def test_json_is_strict_whatever_the_values_and_the_steps(feedmill, tmp_path):
    table = every_type().append_column("odd", pa.array([float("inf"), None, 1.7e308]))
    fm.read(table).fill_null({"odd": float("nan")}).write(tmp_path / "out", format="arrow")
    columns = strict(feedmill("inspect", tmp_path / "out", "--json")[1])["columns"]
    assert (columns["uint64"]["max"], columns["binary"]["max"]) == (2**64 - 1, {"base64": "AP8="})
    assert [columns["odd"][key] for key in ("nans", "infinities", "mean")] == [1, 1, 1.7e308]
    assert feedmill("inspect", tmp_path / "out")[0] == 0


def test_the_members_of_a_zip_count_its_bytes_once(feedmill, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("1.csv", "a,b\n1,2\n")
        archive.writestr("2.csv", "a,b\n3,4\n5,6\n")
    report = strict(feedmill("inspect", path, "--json", "--html", tmp_path / "a.html")[1])
    assert report["bytes"] == path.stat().st_size
    assert [shard["rows"] for shard in report["shards"]] == [1, 2]


def test_control_characters_never_reach_the_terminal(feedmill, tmp_path):
    nasty = "\x1b[2J\x9b\u202e\r"
    table = pa.table({nasty: [nasty] * 2, "struct": [{nasty: nasty * 99}] * 2})
    fm.read(table).select(table.column_names).write(tmp_path / nasty[:2])
    for flags in ([], ["--json"], ["--tf-features"]):
        status, out, _ = feedmill("inspect", tmp_path / nasty[:2], *flags)
        assert status == 0
        assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("lists", [False, True])
def test_the_printed_spec_runs_and_parses_the_records(feedmill, tmp_path, tf, lists):
    columns = {'a"\\\n': [1, 2], "😀": [[0.5], []], "s": ["x", "y"]}
    dataset = fm.read(pa.table(columns | ({"steps": [[[1, 2]], []]} if lists else {})))
    dataset.write(tmp_path / "out", format="tfrecord")
    code = feedmill("inspect", tmp_path / "out", "--tf-features")[1]
    exec(code, names := {"records": list(dataset.examples())})
    parsed = eval(code.splitlines()[-1].removeprefix("# "), names)
    spec = (names["context_features"], names["sequence_features"]) if lists else names["features"]
    assert spec == fm.tf_features(tmp_path / "out")
    assert (parsed[0] if lists else parsed)["😀"].to_list() == [[0.5], []]


def test_the_page_never_replaces_data_and_a_bad_place_is_refused_first(feedmill, tmp_path):
    path = write_parquet(tmp_path / "a.parquet", numbered(3))
    for place, words in [(path, "would replace"), (tmp_path / "no" / "a.html", "no such folder")]:
        status, out, err = feedmill("inspect", "--html", place, path)
        assert (status, out) == (2, "")
        assert words in err
    assert fm.read(path).count() == 3


def test_lists_of_one_length_show_it_once(feedmill, tmp_path):
    path = write_parquet(tmp_path / "in.parquet", pa.table({"v": [[1, 2, 3], [4, 5, 6]]}))
    out = feedmill("inspect", path)[1]
    assert "lengths 3" in out
    assert "lengths 3, mean" not in out
