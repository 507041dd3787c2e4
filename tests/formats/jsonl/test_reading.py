import json
from decimal import Decimal

import pyarrow as pa
import pytest

import feedmill as fm
from tests.saved import Saved, blocks_of

ROWS = [
    {"id": 1, "name": "Muñoz 😀", "tags": ["a", "}]"], "meta": {"x": 1.5, "on": True}},
    {"id": 2, "name": 'a "b"\\\n', "tags": [], "meta": {"x": None, "on": False}},
    {"id": 3, "name": "2024-01-01", "tags": None, "meta": None},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
WAYS = {
    "clean": "\n".join(LINES) + "\n",
    "no last line end": "\n".join(LINES),
    "CRLF": "\r\n".join(LINES),
    "CR": "\r".join(LINES),
    "blank lines": "\n" + "\n \n".join(LINES) + "\n\n",
    "escaped": "\n".join(map(json.dumps, ROWS)),
    "a comma after each line": ",\n".join(LINES) + ",\n",
    "joined files with marks": "".join(f"\ufeff{line}\n" for line in LINES),
    "UTF-16": "\n".join(LINES).encode("utf-16"),
    "one array": json.dumps(ROWS),
    "an indented array": json.dumps(ROWS, indent=2),
    "indented objects, as jq writes": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "objects on one line": "".join(LINES),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [16, 100, 1 << 20])
def test_any_way_of_saving_reads_as_the_clean_file(json_file, way, size):
    with blocks_of(size):
        assert json_file.table(WAYS[way]).to_pylist() == ROWS


@pytest.mark.parametrize("way", ["clean", "an indented array"])
def test_the_content_tells_the_format(tmp_path, way):
    assert Saved(tmp_path / "export.csv").table(WAYS[way]).to_pylist() == ROWS


def test_keys_may_be_missing_or_come_late_and_a_late_fraction_widens(json_file):
    content = '{"a": 1, "o": {}}\n{}\n' * 500 + '{"late": "x", "a": 1.5, "o": {"k": [2]}}\n'
    with blocks_of(256):
        first, empty, *_, last = json_file.table(content).to_pylist()
    assert first == {"a": 1, "o": {"k": None}, "late": None}
    assert empty == {"a": None, "o": None, "late": None}
    assert last == {"a": 1.5, "o": {"k": [2]}, "late": "x"}


def test_files_line_up_by_key(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"x": 1, "y": {"a": 1}}\n')
    (tmp_path / "2.jsonl").write_text('{"y": {"b": "z"}, "x": 2.5}\n')
    found = fm.read(tmp_path).to_arrow().to_pydict()
    assert found == {"x": [1, 2.5], "y": [{"a": 1, "b": None}, {"a": None, "b": "z"}]}


def lines_of(*values):
    return "".join(f'{{"x": {value}}}\n' for value in values)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([2**63 - 1, "null"], pa.array([2**63 - 1, None])),
        ([2**64 - 1, 1], pa.array([2**64 - 1, 1], pa.uint64())),
        ([2**64, 1], pa.array([str(2**64), "1"])),
        (["12e45678", 1], pa.array(["12e45678", "1"])),
        (['"007"', '"NA"'], pa.array(["007", "NA"])),
        (["-Infinity", 1], pa.array([-float("inf"), 1])),
    ],
)
def test_no_number_is_changed(json_file, written, expected):
    assert json_file.table(lines_of(*written))["x"].combine_chunks() == expected


def test_nan_as_python_writes_it_reads_even_when_its_key_is_not_wanted(json_file):
    content = '{"x": [NaN, 1], "y": 1}\n'
    assert str(json_file.columns(content)) == "{'x': [[nan, 1.0]], 'y': [1]}"
    assert json_file.open(content).select("y").to_arrow().to_pydict() == {"y": [1]}


@pytest.mark.parametrize("written", [[1.5, '"n/a"'], [2**53 + 1, 1.5], ["true", 1]])
def test_mixed_values_become_their_text_with_a_warning(json_file, written):
    table, [warning] = json_file.told(lines_of(*written))
    assert table["x"].to_pylist() == [str(value).strip('"') for value in written]
    assert 'column "x" is read as text' in warning


def test_mixed_shapes_become_json_and_can_be_read_as_text(json_file):
    content = lines_of(1, "null", '[1, {"a": "b"}]')
    assert json_file.open(content).schema.types == [pa.json_()]
    assert json_file.columns(content, types={"x": "string"})["x"] == ["1", None, '[1,{"a":"b"}]']


def test_a_decimal_is_made_from_the_digits(json_file):
    found = json_file.columns(lines_of("0.1000000000000000001"), types={"x": "decimal(20,19)"})
    assert found["x"] == [Decimal("0.1000000000000000001")]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"x": 1', "stops before it is complete"),
        ('{"x": 1,}', "a comma is left over"),
        ("{'x': 1}", "a key in double quotes"),
        ('{"x": True}', 'is not JSON, at "True}"'),
        ('{"x": 01}', 'a comma or "}"'),
        ('{"x": "a\tb"}', "control character"),
        ('{"x": "\\q"}', "backslash"),
        ('{"x": "\\ud800"}', "surrogate"),
        ('{"x": 1, "\\u0078": 2}', "the same key twice"),
        ('{"x": 1} {"x": 2}', "more text"),
        ("// a note", 'in braces, at "// a note"'),
        ('{"x": ' + "[" * 10_000, "deeper than the limit of 50"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_gives_its_line_and_can_be_skipped_without_a_trace(json_file, line, problem):
    content = '{"x": 1}\r\n\r\n' * 50 + line + '\r\n{"x": 2}\r\n'
    with blocks_of(64):
        error = json_file.error(content)
        table, [warning] = json_file.told(content, on_error="skip")
    assert "data.jsonl, line 101: " in error
    assert problem in error
    assert table == pa.table({"x": [1] * 50 + [2]})
    assert "skipped 1 bad row" in warning


def test_an_array_that_is_cut_anywhere_is_an_error(json_file):
    content = json.dumps(ROWS[:2], indent=1)
    for end in range(1, len(content)):
        assert "data.jsonl, line" in json_file.error(content[:end])


@pytest.mark.parametrize("content", ['{"data": [{"a": 1}, {"a": 2}]}', '{"a": {"0": 1, "1": 2}}'])
def test_a_table_wrapped_in_one_object_is_one_row_and_says_so(tmp_path, content):
    table, [warning] = Saved(tmp_path / "table.json").told(content)
    assert table.to_pylist() == [json.loads(content)]
    assert "one object a line" in warning


def test_keys_that_are_data_are_refused_unless_read_as_text(json_file):
    content = lines_of(*(f'{{"key{number}": 1}}' for number in range(10_001)))
    assert "more different keys than the limit of 10,000" in json_file.error(content)
    assert json_file.columns(content, types={"x": "string"})["x"][-1] == '{"key10000":1}'


@pytest.mark.parametrize(("content", "rows"), [("", 0), ("[]", 0), ("{}\n{}\n", 2)])
def test_rows_count_even_with_no_keys(json_file, content, rows):
    assert json_file.open(content).count() == rows
