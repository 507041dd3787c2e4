"""Types that few formats or steps take. Each use gives the same rows, or a FeedmillError."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests.differential.chain import COMPRESSIONS

ROWS = 6
NULLS = pa.array([False, False, True, False, False, False])
NUMBERS, WORDS = pa.array(range(ROWS)), pa.array(list("abcdef"))
CODES = pa.array([1, 0, 1, 1, 0, 0], pa.int8())
ENDS = pa.array(range(ROWS + 1), pa.int32())


def encoded(entries):
    return pa.DictionaryArray.from_arrays(pa.array([1, 0, None, 1, 0, 0], pa.int32()), entries)


def repeated(value, kind):
    return pa.array([value, value, None] * 2, kind)


def in_struct(array):
    return pa.StructArray.from_arrays([array], ["f"], mask=NULLS)


def in_list(array):
    return pa.ListArray.from_arrays(ENDS, array, mask=NULLS)


def in_map(array):
    return pa.MapArray.from_arrays(ENDS, WORDS, array, mask=NULLS)


def in_fixed_size(array):
    return pa.FixedSizeListArray.from_arrays(array, 1, mask=NULLS)


PERMUTED = pa.fixed_shape_tensor(pa.int8(), [1, 2], dim_names=["a", "b"], permutation=[1, 0])
MATRIX = pa.list_(pa.list_(pa.int8(), 1), 2)
RARE = {
    "sparse union": pa.UnionArray.from_sparse(CODES, [NUMBERS, WORDS]),
    "dense union": pa.UnionArray.from_dense(CODES, ENDS[:ROWS], [NUMBERS, WORDS]),
    "interval": repeated((1, 2, 3), pa.month_day_nano_interval()),
    "no fields": repeated({}, pa.struct([])),
    "twin fields": pa.StructArray.from_arrays([NUMBERS, WORDS], ["f", "f"]),
    "no items": repeated([], pa.list_(pa.int8(), 0)),
    "no bytes": repeated(b"", pa.binary(0)),
    "negative scale": repeated(Decimal(1200), pa.decimal128(5, -2)),
    "small fraction": repeated(Decimal(12), pa.decimal128(2, 0)).view(pa.decimal128(2, 4)),
    "offset zone": repeated(dt.datetime(2020, 1, 1), pa.timestamp("s", "+05:30")),
    "permuted": pa.ExtensionArray.from_storage(PERMUTED, repeated([1, 2], PERMUTED.storage_type)),
    "opaque": pa.ExtensionArray.from_storage(pa.opaque(pa.int64(), "a", "b"), NUMBERS),
    "encoded lists": encoded(pa.array([[1], [2, 3]])),
    "encoded structs": encoded(pa.array([{"a": 1}, {"a": 2}])),
    "encoded matrices": encoded(pa.array([[[0], [0]], [[1], [2]], [[3], [4]]], MATRIX)[1:]),
    "encoded floats": encoded(pa.array([0.5, -0.0])),
    "encoded halves": encoded(pa.array([0.5, 2], pa.float32()).cast(pa.float16())),
    "encoded bools": encoded(pa.array([True, False])),
    "encoded nulls": encoded(pa.nulls(2)),
    "encoded twins": encoded(pa.array(["a", "a"])),
    "encoded twice": encoded(pa.array(["a", "b"]).dictionary_encode()),
    "encoded uuids": encoded(pa.array([b"a" * 16, b"b" * 16], pa.uuid())),
    "encoded views": encoded(pa.array(["a", "b"], pa.string_view())),
    "ordered": pa.DictionaryArray.from_arrays(CODES, pa.array(["z", "a"]), ordered=True),
    "encoded keys": pa.MapArray.from_arrays(ENDS, WORDS.dictionary_encode(), NUMBERS),
    "sorted keys": repeated([("a", 1)], pa.map_(pa.string(), pa.int8(), keys_sorted=True)),
    "runs of lists": pa.RunEndEncodedArray.from_arrays([2, ROWS], pa.array([[1], None])),
}


def rows_of(table):
    return {row["id"]: row["c"] for row in table.to_pylist()}


def uses(rows, folder):
    """Each gives a Dataset of some of the rows, or None if it makes something else of them."""
    yield lambda: rows
    yield lambda: rows.filter(pc.field("id") != 3)
    yield lambda: rows.shuffle()
    yield lambda: rows.split({"a": 0.7, "b": 0.3})["a"]
    yield lambda: rows.map(lambda batch: batch)
    yield lambda: rows.pack({"id": 9}).to_arrow().validate(full=True)
    yield lambda: rows.to_pandas().info(buf=open(folder / "info", "w"))  # noqa: SIM115
    yield lambda: list(rows.examples()).clear()
    yield lambda: rows._repr_html_().encode().decode() and None
    yield lambda: list(fm.Loader(rows, 2, framework="numpy")).clear()
    for step in (lambda: rows.hash("c"), lambda: rows.vocab("c"), lambda: rows.fill_null({"c": 1})):
        yield lambda: step().to_arrow().validate(full=True)  # noqa: B023
    for target in ("string", "int64", "category", "list<int64>"):
        yield lambda: rows.cast({"c": target}).to_arrow().validate(full=True)  # noqa: B023


WRAPS = [
    pytest.param(wrap, marks=pytest.mark.slow)
    for wrap in (in_struct, in_list, in_map, in_fixed_size)
]


@pytest.mark.parametrize("wrap", [None, *WRAPS])
@pytest.mark.parametrize("name", RARE)
def test_a_rare_type_is_kept_or_refused(name, wrap, ram_path, feedmill):
    array = wrap(RARE[name]) if wrap else RARE[name]
    table = pa.table({"id": range(ROWS - 2), "c": pa.chunked_array([array[1:3], array[4:]])})
    has_values = name != "twin fields"
    expected = rows_of(table) if has_values else None
    rows = fm.read(table)
    for use in uses(rows, ram_path):
        try:
            result = use()
            found = result and result.to_arrow()
        except fm.FeedmillError:
            continue
        if found and has_values:
            assert rows_of(found).items() <= expected.items()
    for form in COMPRESSIONS:
        try:
            rows.write(ram_path / form, format=form)
        except fm.FeedmillError:
            assert not (ram_path / form / "_manifest.json").exists()
            continue
        found = fm.read(ram_path / form).to_arrow()
        assert found.schema == rows.schema
        # TFRecord reads a struct of nulls as null.
        if has_values and (form, wrap) != ("tfrecord", in_struct):
            assert rows_of(found) == expected, form
    for command in (["head"], ["head", "--json"], ["inspect"], ["verify"]):
        assert feedmill(*command, ram_path / "arrow")[0] == 0, command


ODD_NAMES = [
    "",
    " ",
    ".",
    "..",
    "a.b",
    "a/b",
    "/",
    "a\nb",
    "a\r",
    "\0",
    '"',
    "\ufeff",
    "#",
    "*",
    "é",
]
ODD_NAMES += ["__index_level_0__", "key=1", "x" * 70_000]


@pytest.mark.slow
@pytest.mark.parametrize("form", COMPRESSIONS)
def test_an_odd_name_is_kept_or_refused(form, ram_path):
    kept = 0
    for number, name in enumerate(ODD_NAMES):
        tables = [
            {name: [1, 2]},
            {name: ["a", "b"], "a": [{name: 1}, {name: 2}]},
            {"z": [1], name: [2]},
        ]
        for table in map(pa.table, tables):
            dest = ram_path / f"{number}-{kept}"
            try:
                fm.read(table).write(dest, format=form)
            except fm.FeedmillError:
                continue
            assert fm.read(dest).to_arrow().to_pylist() == table.to_pylist(), name[:20]
            kept += 1
    assert kept > len(ODD_NAMES)
