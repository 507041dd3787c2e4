"""What other libraries write, we read; what we write, they read."""

import csv
import io

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.saved import blocks_of
from tests.tables import every_type

TEXT = st.text(st.sampled_from('ab ,;|:\t"\\\r\n1.é\ufeff'), min_size=1, max_size=12)
ROWS = st.lists(
    st.tuples(st.integers(-(2**63), 2**63 - 1), TEXT, st.floats(allow_nan=False), TEXT),
    min_size=1,
    max_size=20,
)
NAMES = ["n", "text", "x", "more"]
AS_TEXT = {"text": "string", "more": "string"}
DIALECTS = [
    ("double", {}),
    ("double", {"quoting": csv.QUOTE_ALL}),
    ("backslash", {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}),
]


def rows_of(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def written(table, folder, **options):
    manifest = fm.read(table).write(folder, format="csv", shards=1, overwrite=True, **options)
    return folder / manifest.shards[0].name


@pytest.mark.slow
@given(ROWS, st.sampled_from(",;\t|"), st.sampled_from(DIALECTS), st.integers(8, 200))
def test_what_python_writes_reads_back_wherever_blocks_end(csv_file, rows, delimiter, way, size):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **way[1]).writerows([NAMES, *rows])
    with blocks_of(size):
        table, _ = csv_file.told(text.getvalue(), quoting=way[0], types=AS_TEXT)
    assert rows_of(table) == rows


@given(st.text(st.sampled_from('a1,,"""\\ \r\n\n'), max_size=60), st.integers(4, 30))
def test_any_text_reads_the_same_wherever_blocks_end(csv_file, text, size):
    def outcome():
        try:
            return csv_file.told("a,b\n" + text, delimiter=",", skip_rows=0)[0]
        except fm.FeedmillError as error:
            return str(error)

    whole = outcome()
    with blocks_of(size):
        assert outcome() == whole
    assert "damaged" not in str(whole)


def test_what_pandas_writes_reads_as_its_frame(csv_file):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 2**62 + 1], "Int64"),
            "x": [1e-05, 1e22, 0.1],
            "flag": [True, False, True],
            "at": pd.to_datetime(["2024-01-01 10:00:00.5", None, "1999-12-31 00:00:00.0"]),
            "text": ["a,b", 'say "hi"', "NA"],
        }
    )
    expected = pa.Table.from_pandas(frame).to_pylist()
    assert csv_file.table(frame.to_csv(index=False)).to_pylist() == expected
    german, _ = csv_file.told(frame.to_csv(index=False, sep=";", decimal=","))
    assert german.to_pylist() == expected


@pytest.mark.slow
@given(rows=ROWS)
def test_our_csv_reads_back_in_python_pyarrow_and_pandas(tmp_path_factory, rows):
    table = pa.table([*map(list, zip(*rows, strict=True))], NAMES)
    path = written(table, tmp_path_factory.getbasetemp() / "our-csv")
    with path.open(newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert header == NAMES
    assert [(int(n), text, float(x), more) for n, text, x, more in lines] == rows
    by_arrow = pyarrow.csv.read_csv(
        path, convert_options=pyarrow.csv.ConvertOptions(column_types=table.schema)
    )
    assert by_arrow == table
    frame = pd.read_csv(path, dtype=AS_TEXT)
    assert [*frame.itertuples(index=False, name=None)] == rows
    assert fm.read(path.parent).to_arrow() == table


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_flat_type_reads_back_as_it_was(tmp_path, compression):
    nested = ["list", "large_list", "fixed_list", "tensor", "lists", "struct"]
    table = every_type().drop_columns([*nested, "binary"])
    written(table, tmp_path, compression=compression)
    found = fm.read(tmp_path).to_arrow()
    assert found.schema == table.schema
    assert found == table


@pytest.mark.parametrize("values", [["a", None, "", "\r", '""\r'], [None, 1, None], [None]])
def test_a_null_in_a_lone_column_is_a_row_for_every_reader(tmp_path, values):
    path = written(pa.table({"x": values}), tmp_path)
    assert fm.read(tmp_path).to_arrow()["x"].to_pylist() == values
    assert len(pd.read_csv(path)) == len(pyarrow.csv.read_csv(path)) == len(values)


def test_whole_floats_are_written_so_that_they_stay_floats(tmp_path):
    path = written(pa.table({"x": [4.0, -0.0, 123456789012.0, 1e300, float("nan")]}), tmp_path)
    assert path.read_text().split() == ["x", "4.0", "-0.0", "123456789012.0", "1e+300", "NaN"]


@pytest.mark.parametrize(
    ("values", "problem"),
    [([[1]], 'column "x" is list'), ([b"a", b"\xff"], 'row 2: column "x" holds bytes')],
)
def test_what_csv_cannot_hold_is_refused_by_column(tmp_path, values, problem):
    with pytest.raises(fm.FeedmillError, match=problem):
        written(pa.table({"x": values}), tmp_path)
