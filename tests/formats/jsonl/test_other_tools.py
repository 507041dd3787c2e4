"""What other libraries write, we read; what we write, they read."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.json
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.saved import blocks_of
from tests.tables import every_type

TEXT = st.text(st.sampled_from('a1 ,:{}[]"\\/\t\r\n\0\x7fé\u2028😀'), max_size=8)
LEAVES = [
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    TEXT,
]


def objects_of(shapes):
    fields = st.dictionaries(TEXT, shapes, min_size=1, max_size=3)
    return fields.map(lambda each: st.fixed_dictionaries({k: st.none() | each[k] for k in each}))


SHAPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: objects_of(inner) | inner.map(lambda it: st.lists(st.none() | it, max_size=3)),
    max_leaves=5,
)
ROWS = objects_of(SHAPES).flatmap(lambda row: st.lists(row, min_size=1, max_size=6))


def written(table, folder, **options):
    manifest = fm.read(table).write(folder, format="jsonl", shards=1, overwrite=True, **options)
    return folder / manifest.shards[0].name


@pytest.mark.slow
@given(ROWS, st.booleans(), st.booleans(), st.integers(8, 300))
def test_what_python_writes_reads_back_wherever_blocks_end(json_file, rows, array, ascii, size):
    lines = (json.dumps(row, ensure_ascii=ascii) for row in rows)
    with blocks_of(size):
        table = json_file.table(json.dumps(rows, indent=1) if array else "\n".join(lines))
    assert table.to_pylist() == rows


@pytest.mark.slow
@given(rows=ROWS)
def test_our_lines_read_back_in_python_and_here(tmp_path_factory, rows):
    table = pa.Table.from_pylist(rows)
    path = written(table, tmp_path_factory.getbasetemp() / "our-jsonl")
    assert [json.loads(line) for line in path.read_bytes().splitlines()] == rows
    found = fm.read(path.parent).to_arrow()
    found.validate(full=True)
    assert found == table


def test_our_lines_read_back_in_pyarrow_and_pandas_and_theirs_here(tmp_path, json_file):
    table = pa.table({"n": [1, 2**62 + 1], "x": [4.0, 0.1], "t": ['é"\n', None], "l": [[1], []]})
    path = written(table, tmp_path)
    assert pyarrow.json.read_json(path) == table
    frame = pd.read_json(path, lines=True, precise_float=True)
    assert pa.Table.from_pandas(frame).to_pydict() == table.to_pydict()
    assert json_file.table(frame.to_json(orient="records", lines=True)) == table


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_type_reads_back_as_it_was(tmp_path, compression):
    maps = pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int32()))
    table = every_type().drop_columns("binary").append_column("map", maps)
    written(table, tmp_path, compression=compression)
    found = fm.read(tmp_path).to_arrow()
    assert found.schema == table.schema
    assert found == table


def test_nan_is_written_as_python_writes_it_with_a_warning(tmp_path):
    table = pa.table({"x": [[float("nan"), -float("inf"), 1.0]]})
    with pytest.warns(fm.FeedmillWarning, match='NaN or Infinity was written for "x"'):
        path = written(table, tmp_path)
    assert path.read_text() == '{"x":[NaN,-Infinity,1.0]}\n'
    assert str(fm.read(tmp_path).to_arrow().to_pydict()) == str(table.to_pydict())
