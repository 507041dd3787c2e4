"""What would not read back equal is refused before the commit."""

from decimal import Decimal

import pyarrow as pa
import pytest

import feedmill as fm

EVERY = "parquet arrow tfrecord csv jsonl webdataset hdf5"
REQUIRED = pa.struct([pa.field("a", pa.int8(), nullable=False)])
UNSTORABLE = {
    "not UTF-8": (pa.array([b"a", b"\xff"]).view(pa.string()), EVERY.replace("parquet", "")),
    "split character": (pa.array([b"", b"\xc3", b"\xa9"]).view(pa.string()), "tfrecord"),
    "too many digits": (
        pa.array([Decimal(1), Decimal(10**20)], pa.decimal128(30, 0)).view(pa.decimal128(3, 0)),
        EVERY,
    ),
    "past float32": (pa.array([Decimal(1), Decimal(10**44)], pa.decimal256(50, 5)), "tfrecord"),
    "part of a day": (pa.array([0, 1], pa.date64()), "parquet arrow csv jsonl webdataset"),
    "far date": (pa.array([0, 86_400_000 << 33], pa.date64()), "parquet csv jsonl webdataset"),
    "past midnight": (
        pa.array([0, 2**31 - 1], pa.time32("s")),
        "parquet arrow csv jsonl webdataset",
    ),
    "far second": (pa.array([0, 10**17], pa.timestamp("s")), "parquet csv jsonl webdataset"),
    "required null": (
        pa.StructArray.from_arrays([pa.array([1, None], pa.int8())], fields=list(REQUIRED)),
        "parquet",
    ),
}


@pytest.mark.parametrize(
    ("case", "format"),
    [(case, format) for case, (_, formats) in UNSTORABLE.items() for format in formats.split()],
)
def test_a_value_that_would_not_read_back_is_named(case, format, tmp_path):
    rows = fm.read(pa.table({"c": UNSTORABLE[case][0]}))
    with pytest.raises(fm.FeedmillError, match='the table, row 2: column "c" holds'):
        rows.write(tmp_path, format=format)
    assert not list(tmp_path.glob("part-*"))


def test_tfrecord_refuses_a_name_that_it_would_cut_short(tmp_path):
    rows = fm.read(pa.table({"a\0b": [1]}))
    with pytest.raises(fm.FeedmillError, match="has a NUL character in its name"):
        rows.write(tmp_path, format="tfrecord")
    rows.rename({"a\0b": "ab"}).write(tmp_path, format="tfrecord")
    assert fm.read(tmp_path).to_arrow().to_pylist() == [{"ab": 1}]
