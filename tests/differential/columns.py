"""Draws types and plain Python values, and builds Arrow arrays of them with junk hidden inside.

Dates and times are their integers, a map is a list of {"key", "value"}, and dictionaries and
extension types are the values behind them.
"""

import math
import struct
from decimal import Context, Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import types

EXACT = Context(prec=1000)
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
DECIMALS = [
    *(pa.decimal32(5, 2), pa.decimal64(18, 0), pa.decimal128(10, 2), pa.decimal128(38, 0)),
    *(pa.decimal128(38, 20), pa.decimal256(50, 5)),
]
TEXTS = [pa.string(), pa.large_string()]
BYTES = [pa.binary(), pa.large_binary(), pa.binary(3)]
MOMENTS = [
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("ns")),
    *(pa.timestamp("s"), pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ms", "Asia/Tokyo")),
    *(pa.duration("s"), pa.duration("ns")),
]
ODD = [pa.bool_(), pa.null(), pa.uuid(), pa.json_(), pa.bool8(), pa.string_view(), pa.binary_view()]

WORDS = ["a", "b", "cat", "0", "1", "7", "-3", "19.99", "é"]
ODD_WORDS = [
    *(
        "",
        " ",
        " x ",
        '"',
        ",",
        "a\nb",
        "\r",
        "\r\n",
        "\\",
        "\t",
        "\0",
        "\ufeffa",
        "日本",
        "🙂",
        "null",
    ),
    *("NaN", "NA", "true", "0x7F", "0xFF", "0xFFFFFFFF", "1e400", "1e-400", "1e3", "0.5", "1.2345"),
    *(str(2**53 + 1), str(2**24 + 1), str(2**63), "4" + "0" * 38, "1.50", "007", "long " * 300),
]
ODD_FLOATS = [0.0, -0.0, 0.1, 19.99, 1.2345, math.nan, math.inf, -math.inf, 65504.0, 2.0**24 + 2]
ODD_FLOATS += [2.0**31, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 1e22, 3.4e38, 1e300, 5e-324, 1e-7]


def unwrapped(kind):
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return unwrapped(kind.value_type)
    return unwrapped(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else kind


def is_list(kind):
    """Maps too."""
    kinds = pa.MapType | pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, kinds | pa.ListViewType | pa.LargeListViewType)


def is_text(kind):
    return kind in (*TEXTS, pa.string_view())


def is_bytes(kind):
    return kind in (*BYTES, pa.binary_view()) or types.is_fixed_size_binary(kind)


def item_of(kind):
    return kind.field(0).type


def narrowed(value, kind):
    with np.errstate(over="ignore"):
        return float(np.dtype(f"f{kind.byte_width}").type(value))


def bounds(kind):
    if types.is_unsigned_integer(kind):
        return 0, 2**kind.bit_width - 1
    return -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1


def draw_type(rng, depth=0):
    def inner():
        return draw_type(rng, depth + 1)

    def field(name):
        kind = inner()
        # Parquet refuses a required list of fixed size below a null.
        must_be = unwrapped(kind) == pa.null() or pa.types.is_fixed_size_list(unwrapped(kind))
        return pa.field(name, kind, nullable=rng.random() < 0.85 or must_be)

    shape = rng.choice(["flat"] * (5 + 7 * depth**2) + [*SHAPES])
    if shape == "list":
        return rng.choice([pa.list_, pa.list_, pa.large_list, pa.list_view])(field("item"))
    if shape == "fixed":
        return pa.list_(field("item"), rng.choice([1, 2, 3]))
    if shape == "matrix":
        return pa.list_(pa.list_(inner(), rng.choice([1, 2])), rng.choice([2, 3]))
    if shape == "tensor":
        return pa.fixed_shape_tensor(rng.choice(INTEGERS + FLOATS), rng.choice([[2], [2, 3]]))
    if shape == "struct":
        return pa.struct(map(field, "xyz"[: rng.randint(1, 3)]))
    if shape == "map":
        return pa.map_(rng.choice([pa.string(), pa.int32()]), inner())
    if shape == "dictionary":
        values = rng.choice([*TEXTS, *TEXTS, pa.int64(), pa.binary(), pa.timestamp("s")])
        return pa.dictionary(rng.choice([pa.int8(), pa.int32(), pa.uint16()]), values)
    if shape == "runs" and not depth:
        return pa.run_end_encoded(pa.int32(), rng.choice([pa.string(), pa.int64()]))
    return rng.choice(
        rng.choice([INTEGERS, INTEGERS, FLOATS, DECIMALS, TEXTS, BYTES, MOMENTS, ODD])
    )


SHAPES = [
    "list",
    "list",
    "list",
    "fixed",
    "matrix",
    "tensor",
    "struct",
    "struct",
    "map",
    "dictionary",
    "dictionary",
    "runs",
]


def usual_values(kind):
    if is_text(kind):
        return WORDS
    if is_bytes(kind):
        size = kind.byte_width if types.is_fixed_size_binary(kind) else None
        return [word.encode().ljust(size or 0, b"_")[:size] for word in WORDS]
    if types.is_floating(kind):
        return [0.0, 1.0, 2.0, 0.5, 100.0]
    if types.is_decimal(kind):
        return [Decimal(0), Decimal(1), Decimal(12), Decimal(-7)]
    if types.is_date64(kind):
        return [0, 86_400_000 * 19_000]
    return {pa.bool_(): [False, True], pa.null(): [None]}.get(kind, [0, 1, 2, 7, 100])


def extreme_values(kind):
    if is_text(kind):
        return ODD_WORDS
    if types.is_fixed_size_binary(kind):
        return [bytes(kind.byte_width), b"\xff" * kind.byte_width]
    if is_bytes(kind):
        return [b"", b"\0", b"\xff\xfe", b"a\0", b'"\n']
    if types.is_floating(kind):
        return [narrowed(value, kind) for value in ODD_FLOATS]
    if types.is_decimal(kind):
        units = [10**kind.precision - 1, 1 - 10**kind.precision, 1, 1999, 2**53 + 1, 2**24 + 1]
        return [Decimal(n).scaleb(-kind.scale, EXACT) for n in units if n < 10**kind.precision]
    if types.is_time(kind):
        return [86_400 * TICKS[kind.unit] - 1]
    if types.is_date64(kind):
        return [86_400_000 * days for days in (-1, 2_932_896, 2_932_897, -719_529, 2**33)]
    if types.is_integer(kind) or types.is_temporal(kind):
        least, most = bounds(kind)
        near = [-1, 255, 2**24 + 1, 1_700_000_000, 1_700_000_000_000_000, 2**53 + 1, 10**17]
        return [least, most, *(value for value in near if least <= value <= most)]
    return usual_values(kind)


def draw_values(rng, kind, count, nulls, extremes):
    """`nulls` and `extremes` are shares, at every level."""

    def drawer(kind, nullable=True):
        kind = unwrapped(kind)
        if is_list(kind):
            item = drawer(item_of(kind), kind.field(0).nullable)
            sizes = [kind.list_size] if types.is_fixed_size_list(kind) else [0, 1, 1, 2, 4]
            draw = lambda: [item() for _ in range(rng.choice(sizes))]  # noqa: E731
        elif types.is_struct(kind):
            fields = {each.name: drawer(each.type, each.nullable) for each in kind}
            draw = lambda: {name: field() for name, field in fields.items()}  # noqa: E731
        else:
            usual, extreme = usual_values(kind), extreme_values(kind)
            draw = lambda: rng.choice(extreme if rng.random() < extremes else usual)  # noqa: E731
        return lambda: None if nullable and rng.random() < nulls else draw()

    draw = drawer(kind)
    return [draw() for _ in range(count)]


def build(rng, kind, values):
    """A slice of a longer array, at every level, with other values under its nulls."""
    before, after = (junk(rng, kind, rng.choice([0, 0, 1, 3, 9])) for _ in range(2))
    return _build(rng, kind, [*before, *values, *after]).slice(len(before), len(values))


def junk(rng, kind, count):
    return draw_values(rng, kind, count, nulls=0, extremes=0.7)


def _build(rng, kind, values):
    count, valid = len(values), [value is not None for value in values]
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, build(rng, kind.storage_type, values))
    if types.is_dictionary(kind):
        unused = junk(rng, kind.value_type, 3) + [None] * (rng.random() < 0.2)
        entries = list(dict.fromkeys([v for v in values if v is not None] + unused))
        rng.shuffle(entries)
        places = {value: place for place, value in enumerate(entries)}
        indices = pa.array([places.get(value) for value in values], kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, build(rng, kind.value_type, entries))
    if types.is_run_end_encoded(kind):
        ends = [i + 1 for i in range(count) if values[i : i + 1] != values[i + 1 : i + 2]]
        runs = build(rng, kind.value_type, [values[end - 1] for end in ends])
        return pa.RunEndEncodedArray.from_arrays(pa.array(ends, pa.int32()), runs)
    if types.is_null(kind):
        return pa.nulls(count)
    bitmap = None if all(valid) else pa.array(valid).buffers()[1]
    hidden = iter(junk(rng, kind, valid.count(False)))
    values = [next(hidden) if value is None else value for value in values]
    if types.is_struct(kind):
        fields = [build(rng, each.type, [row[each.name] for row in values]) for each in kind]
        return pa.Array.from_buffers(kind, count, [bitmap], children=fields)
    if not is_list(kind):
        return pa.Array.from_buffers(kind, count, [bitmap, *flat(kind, values).buffers()[1:]])
    items = [item for row in values for item in row]
    # Arrow allows no slice of a map's entries.
    items = (_build if types.is_map(kind) else build)(rng, item_of(kind), items)
    sizes = np.array(list(map(len, values)), np.int64 if types.is_large_list(kind) else np.int32)
    buffers = [np.concatenate([[0], np.cumsum(sizes)]).astype(sizes.dtype), sizes]
    own = map(pa.py_buffer, buffers[: kind.num_buffers - 1])
    return pa.Array.from_buffers(kind, count, [bitmap, *own], children=[items])


def flat(kind, values):
    if types.is_temporal(kind):
        return pa.array(values, f"int{kind.bit_width}").view(kind)
    if types.is_float16(kind):
        return pa.array(values, pa.float32()).cast(kind)
    return pa.array(values, kind)


def plain(array):
    """Undoes `build`, a value at a time, with none of Arrow's kernels."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in plain(chunk)]
    if not len(array):
        return []
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if types.is_dictionary(kind):
        entries = plain(array.dictionary)
        return [None if index is None else entries[index] for index in array.indices.to_pylist()]
    if types.is_temporal(kind):
        return array.view(pa.type_for_alias(f"int{kind.bit_width}")).to_pylist()
    if types.is_struct(kind):
        fields = [plain(array.field(index)) for index in range(kind.num_fields)]
        rows = [dict(zip(kind.names, row, strict=True)) for row in zip(*fields, strict=True)]
    elif is_list(kind):
        if types.is_fixed_size_list(kind):
            ends = (np.arange(len(array) + 1) + array.offset) * kind.list_size
        else:
            dtype = np.int64 if types.is_large_list(kind) else np.int32
            ends = np.frombuffer(array.buffers()[1], dtype)[array.offset :][: len(array) + 1]
        items, ends = plain(array.values[ends[0] : ends[-1]]), (ends - ends[0]).tolist()
        rows = [items[start:end] for start, end in pairwise(ends)]
    else:
        return array.to_pylist()
    valid = array.is_valid().to_pylist()
    return [row if is_valid else None for row, is_valid in zip(rows, valid, strict=True)]


def as_key(value):
    """Equal for the values that `dedup` takes for equal."""
    if isinstance(value, list | dict):
        return tuple(map(as_key, value.values() if isinstance(value, dict) else value))
    return "NaN" if value != value else value


def comparable(value):
    """So that NaN equals NaN, and -0.0, 0.0, 0 and False all differ."""
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else struct.pack("d", value)
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    return type(value), value
