"""Running one step on one column, for the tests of the numeric steps."""

import re
from ast import literal_eval
from decimal import Decimal

import pyarrow as pa
import pytest

import feedmill as fm


def stepped(step, array, **options):
    """The column that the step makes of the array, in the type that it promised."""
    dataset = getattr(fm.read(pa.table({"x": array})), step)("x", **options)
    table = dataset.to_arrow()
    table.validate(full=True)
    assert table.schema == dataset.schema
    return table["x"]


def hiding(junk, values, kind=None):
    """The values, with `junk` under their nulls and on both sides of their slice."""
    padded = [junk, *values, junk]
    filled = pa.array([junk if each is None else each for each in padded], kind)
    bitmap = pa.array([each is not None for each in padded]).buffers()[1]
    children = [filled.values] if filled.type.num_fields else None
    buffers = [bitmap, *filled.buffers()[1 : filled.type.num_buffers]]
    return pa.Array.from_buffers(filled.type, len(padded), buffers, children=children)[1:-1]


def flat_layouts(junk):
    """Arrays of 1, null, 3 and 8. `junk` is a float that must not be seen."""
    values = [1, None, 3, 8]
    entries = pa.array([junk, 8.0, 3.0, 1.0, None])
    return [
        *(pa.array(values, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
        pa.array(values, pa.float32()).cast(pa.float16()),
        *(hiding(junk, values, kind) for kind in (pa.float32(), pa.float64())),
        *(hiding(Decimal(-9), values, kind(5, 2)) for kind in (pa.decimal32, pa.decimal256)),
        *(pa.DictionaryArray.from_arrays([0, 3, null, 2, 1], entries)[1:] for null in (None, 4)),
        pa.chunked_array([[1], [], [None, 3], [8]], pa.int64()),
    ]


def check_layouts(step, junk, expected, **options):
    """`expected` is what the step makes of 1, 3 and 8."""
    a, b, c = expected
    for array in flat_layouts(junk):
        assert stepped(step, array, **options).to_pylist() == [a, None, b, c], array.type
    number = pa.float64()
    for kind, hidden, values, wanted in (
        (pa.list_(number), [junk], [[1, None], None, [], [3, 8]], [[a, None], None, [], [b, c]]),
        (pa.list_(number, 2), [junk] * 2, [[1, 3], None, [None, 8]], [[a, b], None, [None, c]]),
        (
            pa.large_list(pa.list_(number)),
            [[junk]],
            [[[1], None], None, [[], [3, 8]]],
            [[[a], None], None, [[], [b, c]]],
        ),
    ):
        assert stepped(step, hiding(hidden, values, kind), **options).to_pylist() == wanted, kind
    tensor = pa.fixed_shape_tensor(number, [3, 1], ["row", "column"], [1, 0])
    storage = hiding([junk] * 3, [None, [1, 3, 8]], tensor.storage_type)
    made = stepped(step, pa.ExtensionArray.from_storage(tensor, storage), **options)
    assert made.to_pylist() == [None, [a, b, c]]
    assert made.type == pa.fixed_shape_tensor(
        made.type.value_type, [3, 1], ["row", "column"], [1, 0]
    )
    for nothing in (pa.nulls(2), pa.nulls(2, number), pa.nulls(0, number), pa.array([[], [None]])):
        assert stepped(step, nothing, **options).to_pylist() == nothing.to_pylist()


def after_the_advised_cast(table, call):
    """`call` must refuse the table. Gives its rows, once the cast in the message has been made."""
    with pytest.raises(fm.FeedmillError, match=r"with cast\(") as caught:
        call(fm.read(table))
    advised = literal_eval(re.search(r"cast\((\{.*\})\)", str(caught.value))[1])
    return call(fm.read(table).cast(advised)).to_arrow()
