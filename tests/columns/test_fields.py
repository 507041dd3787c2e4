"""A struct's fields, chosen by name."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm

ROWS = [
    {"id": 0, "meta": {"n": 1, "at": {"x": 2, "y": 3}}, "turns": [{"role": "a", "size": 4}]},
    {"id": 1, "meta": None, "turns": None},
    {
        "id": 2,
        "meta": {"n": None, "at": {"x": 5, "y": 6}},
        "turns": [None, {"role": "b", "size": 7}],
    },
]
# Sliced, so that there are values which no row shows.
TABLE = pa.Table.from_pylist([ROWS[2], *ROWS]).slice(1)
VALUES = {
    "id": [0, 1, 2],
    "meta.n": [1, None, None],
    "meta.at": [{"x": 2, "y": 3}, None, {"x": 5, "y": 6}],
    "meta.at.x": [2, None, 5],
    "meta.at.y": [3, None, 6],
    "turns.role": [["a"], None, [None, "b"]],
    "turns.size": [[4], None, [None, 7]],
}


@pytest.fixture(params=["select", "table", "stream", "parquet", "arrow", "json"])
def choose(request, tmp_path):
    if request.param == "select":
        return fm.read(TABLE).select
    source = tmp_path / "rows"
    if request.param == "json":
        source.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    elif request.param in ("parquet", "arrow"):
        fm.read(TABLE).write(source, format=request.param)
    source = {"table": TABLE, "stream": TABLE.to_reader()}.get(request.param, source)
    return lambda columns: fm.read(source, columns=columns)


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        (["meta.at.y", "id", "meta.n"], ["meta.at.y", "id", "meta.n"]),
        (["meta.*"], ["meta.n", "meta.at"]),
        (["*x", "turns.role", "t*.*"], ["meta.at.x", "turns.role", "turns.size"]),
    ],
)
def test_chosen_fields_become_columns_in_the_order_given(choose, wanted, found):
    table = choose(wanted).to_arrow()
    assert list(table.to_pydict().items()) == [(name, VALUES[name]) for name in found]


def test_a_misspelt_field_gets_a_suggestion(choose):
    with pytest.raises(fm.FeedmillError, match=r'no column "turns.rol". Did you mean "turns.role"'):
        choose(["turns.rol"]).to_arrow()


@pytest.mark.parametrize("name", ["a.b", "a.*", "*b"])
def test_a_name_or_pattern_that_means_a_column_means_no_field(name):
    table = pa.table({"a": [{"b": 1, "c": 2}], "a.b": [3]})
    for chosen in fm.read(table).select(name), fm.read(table, columns=name):
        assert chosen.to_arrow().to_pylist() == [{"a.b": 3}]
    assert fm.read(table).drop(name).to_arrow().to_pylist() == [{"a": {"b": 1, "c": 2}}]


def test_two_fields_of_one_name_are_refused():
    with pytest.raises(fm.FeedmillError, match=r'more than one field is named "a.b.c"'):
        fm.read(pa.table({"a": [{"b.c": 1}], "a.b": [{"c": 2}]})).select("a.b.c")


def test_a_struct_loses_the_fields_that_are_dropped_and_goes_with_its_last():
    dropped = fm.read(TABLE).drop("id", "meta.at.*", "turns.size")
    assert dropped.to_arrow().to_pydict() == {
        "meta": [{"n": 1}, None, {"n": None}],
        "turns": [[{"role": "a"}], None, [None, {"role": "b"}]],
    }
    assert dropped.drop("*.role").schema.names == ["meta"]


def test_a_field_is_read_from_files_whose_structs_differ(tmp_path):
    metas = [{"n": 1, "z": "a"}, {"z": [1], "n": 2.5}, {"z": True}]
    for number, meta in enumerate(metas):
        pq.write_table(pa.table({"meta": [meta]}), tmp_path / f"{number}.parquet")
    pq.write_table(pa.table({"other": [0]}), tmp_path / "3.parquet")
    assert fm.read(tmp_path, columns="meta.n").to_arrow()[0].to_pylist() == [1, 2.5, None, None]


def test_a_field_of_hdf5s_records_is_read_beside_datasets_of_another_length(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["id"], file["longer"] = [0, 1], [0, 1, 2]
        file["at"] = np.array([(2, 3), (4, 5)], [("x", "i4"), ("y", "i4")])
    ((features, label),) = fm.Loader(tmp_path, 2, columns="id", label="at.y")
    assert (list(features), label.tolist()) == (["id"], [3, 5])


def test_the_command_line_chooses_fields(feedmill, tmp_path):
    pq.write_table(TABLE, source := tmp_path / "rows.parquet")
    flags = ["--columns", "meta.at,turns.role", "--select", "meta.*", "--drop", "meta.at.y"]
    assert feedmill("convert", source, tmp_path / "out", *flags)[0] == 0
    assert fm.read(tmp_path / "out").to_arrow().to_pydict() == {
        "meta.at": [{"x": 2}, None, {"x": 5}]
    }
    _, out, _ = feedmill("inspect", source, "--columns", "meta.n", "--json")
    assert {name: each["nulls"] for name, each in json.loads(out)["columns"].items()} == {
        "meta.n": 2
    }


def test_the_loader_serves_just_the_fields_that_are_named():
    table = pa.table({"w": [9], "m": [{"a": 1, "b": 2, "y1": 3, "y2": 4, "bad": {}}]})

    def batch(**options):
        return fm.Loader(table, 1, framework="numpy", **options).batch_at(0)

    features, label = batch(columns=["m.b", "w", "m.a"], label="m.y1", stack="int64")
    assert (features.tolist(), label.tolist()) == ([[2, 9, 1]], [3])
    features, labels = batch(columns="w", label=["m.y*"])
    assert (list(features), list(labels)) == (["w"], ["m.y1", "m.y2"])
    features, label = batch(columns=["m", "m.a"], label="m.y2")
    assert (list(features), label.tolist()) == (["m.a", "m.b", "m.y1"], [4])


@pytest.mark.parametrize("columns", [None, "m"])
def test_a_field_comes_in_line_with_the_tokens(columns):
    table = pa.table({"input_ids": [[3, 4]], "m": [{"gain": [0.5, 1.5], "id": 7}]})
    (batch,) = fm.Loader(table, 1, packed=True, columns=columns, per_token="m.gain")
    assert (batch["m.gain"].tolist(), "m.id" in batch) == ([[0.5, 1.5]], bool(columns))


@pytest.mark.parametrize(
    "paths", [pa.nulls(20), pa.nulls(20, pa.string()), pa.array(["a", None, "", "bc"] * 5)]
)
def test_a_null_string_in_a_struct_is_served_as_none(paths):
    images = pa.StructArray.from_arrays([pa.array([b"x"] * 20), paths], ["bytes", "path"])
    albums = pa.ListArray.from_arrays(np.arange(21), images)
    table, expected = pa.table({"id": range(20), "image": images, "album": albums}), paths.tolist()
    for columns in None, ["id", "image.path", "album"]:
        (batch,) = fm.Loader(table, 20, columns=columns, shuffle=True, device="cpu")
        shuffled = [expected[row] for row in batch["id"]]
        assert batch["image.path"] == batch["album.path"].values == shuffled
    assert [row["image.path"] for row in fm.read(table).to_torch()] == expected


def test_a_null_number_in_a_struct_is_an_error_whose_ways_out_work():
    dataset = fm.read(pa.table({"m": [{"n": 1, "x": 2}, {"n": None, "x": 3}]}))
    message = r'(?s)row 2: column "m.n" has a null.*fill_null.*columns=.*drop\("m.n"\)'
    with pytest.raises(fm.FeedmillError, match=message):
        list(fm.Loader(dataset, 2))
    for source, columns in (
        (dataset.fill_null({"m.n": 0}), None),
        (dataset, "m.x"),
        (dataset.drop("m.n"), None),
    ):
        assert fm.Loader(source, 2, columns=columns).batch_at(0)["m.x"].tolist() == [2, 3]
