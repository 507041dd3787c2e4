"""A later release must know the inputs that an earlier one recorded. `make` wrote the sample."""

import shutil
from pathlib import Path

import pyarrow as pa

import feedmill as fm

SAMPLE = Path(__file__).parent / "inputs"
TABLE = pa.table(
    {
        "id": [1, None, 3],
        "text": ["a", "", None],
        "on": [True, None, False],
        "at": [{"x": [1.5, None]}, None, {"x": None}],
    }
)
LINE = '{"id": 4, "text": "b", "on": true, "at": {"x": [2.5]}}\n'


def make(dest, folder):
    (folder / "day.jsonl").write_text(LINE)
    for source in (TABLE, folder / "day.jsonl"):
        manifest = fm.read(source).write(dest, append=True)
    return manifest


def test_a_table_and_a_moved_file_are_still_skipped(tmp_path):
    assert make(shutil.copytree(SAMPLE, tmp_path / "out"), tmp_path).rows == 4
