"""Columns of Arrow's JSON type."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.saved import blocks_of

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=6), st.booleans(), st.sampled_from([None, 1]))
def test_values_that_disagree_come_back_as_they_were_written(json_file, values, as_ascii, indent):
    values = [[{"a": 1}], [{"a": [1]}], *values]
    rows = [{"before": 1, "x": value, "after": "a"} for value in values]
    with blocks_of(128):
        table = json_file.table(json.dumps(rows, ensure_ascii=as_ascii, indent=indent))
    assert table.schema.types == [pa.int64(), pa.json_(), pa.string()]
    spell = json.JSONEncoder(ensure_ascii=as_ascii, separators=(",", ":")).encode
    assert table["x"].to_pylist() == [None if each is None else spell(each) for each in values]


def test_any_column_can_be_read_as_json(json_file):
    content = (
        '{"n": 1.50, "s": "a", "o": {"b": 1, "a": null}, "t": "[1, 2]"}\n{"s": "1", "t": "[x"}'
    )
    table = json_file.table(content, types={"*": "json"})
    assert set(table.schema.types) == {pa.json_()}
    assert table.to_pydict() == {
        "n": ["1.50", None],
        "s": ['"a"', '"1"'],
        "o": ['{"b":1,"a":null}', None],
        "t": ["[1, 2]", '"[x"'],
    }


def test_files_that_disagree_with_each_other_become_json(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": {"a": "b"}}')
    (tmp_path / "b.jsonl").write_text('{"x": {"a": ["b"]}}')
    assert fm.read(tmp_path).to_arrow()["x"].to_pylist() == ['{"a":"b"}', '{"a":["b"]}']


def test_lists_and_structs_cast_to_json_if_it_has_their_values():
    table = pa.table({"x": [[{"a": 1}, {"b": "é"}, None], None], "y": [[b"\xff"], []]})
    found = fm.read(table).cast({"x": "json"}).to_arrow()["x"]
    assert found.to_pylist() == ['[{"a":1},{"b":"é"},null]', None]
    with pytest.raises(fm.FeedmillError, match='column "y" .* cannot be cast'):
        fm.read(table).cast({"y": "json"})
