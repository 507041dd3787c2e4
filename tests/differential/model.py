"""What the manual says that casts and formats do to a value, in plain Python."""

import math
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyarrow import types

from tests.differential.columns import (
    EXACT,
    TICKS,
    bounds,
    is_bytes,
    is_list,
    is_text,
    item_of,
    narrowed,
    unwrapped,
)

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


class Refused(Exception):
    pass


def require(holds):
    if not holds:
        raise Refused


def each_leaf(value, kind, convert):
    """`convert` is given each value within, null or not, and its type."""
    kind = unwrapped(kind)
    if not kind.num_fields:
        return convert(value, kind)
    if value is None:
        return None
    if is_list(kind):
        return [each_leaf(item, item_of(kind), convert) for item in value]
    return {field.name: each_leaf(value[field.name], field.type, convert) for field in kind}


def leaf_types(kind):
    kind = unwrapped(kind)
    inner = [leaf for i in range(kind.num_fields) for leaf in leaf_types(kind.field(i).type)]
    return inner or [kind]


def innermost(kind):
    """The type at the bottom of any lists."""
    kind = unwrapped(kind)
    return innermost(item_of(kind)) if is_list(kind) and not types.is_map(kind) else kind


def shortest(value, kind):
    return Decimal(str(np.dtype(f"f{kind.byte_width}").type(value)))


def cast(value, source, target):
    if value is None or source == target:
        return value
    if types.is_temporal(source):
        return _cast_moment(value, source, target)
    if is_text(target):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if types.is_boolean(target):
        require(str(value).lower() in ("0", "1", "true", "false") or value in (0, 1))
        return value in (1, "1") or str(value).lower() == "true"
    if types.is_floating(target):
        return _cast_to_float(value, source, target)
    if isinstance(value, float):
        if math.isnan(value) and types.is_integer(target):
            return None
        require(math.isfinite(value))
        value = shortest(value, source) if types.is_decimal(target) else value
    elif isinstance(value, str) and types.is_integer(target):
        require(re.fullmatch(r"-?\d+" if bounds(target)[0] else r"\d+", value) or value[:2] == "0x")
        value = int(value, 16 if value[:2] == "0x" else 10)
    elif isinstance(value, str):
        require(re.fullmatch(NUMBER, value))
    units = Decimal(value).scaleb(getattr(target, "scale", 0), EXACT)
    require(units == int(units))
    if types.is_decimal(target):
        require(abs(int(units)) < 10**target.precision)
        return Decimal(value)
    require(bounds(target)[0] <= int(units) <= bounds(target)[1])
    return int(units)


def _cast_to_float(value, source, target):
    require(not isinstance(value, str) or re.fullmatch(f"{NUMBER}|NaN", value))
    stored = narrowed(float(value), target)
    require(not math.isinf(stored) or value in (math.inf, -math.inf))
    if isinstance(value, int):
        require(stored == value)
    elif re.fullmatch(r"-?\d+", value) if is_text(source) else types.is_decimal(source):
        exact = Decimal(value)
        require(exact != int(exact) or exact in (Decimal(stored), shortest(stored, target)))
    return stored


def _cast_moment(value, source, target):
    if types.is_date32(target):
        value //= 86_400 * TICKS[source.unit]
    elif types.is_timestamp(target):
        value, rest = divmod(value * TICKS[target.unit], TICKS[source.unit])
        require(not rest)
    require(bounds(target)[0] <= value <= bounds(target)[1])
    return value


def holds_type(form, kind):
    plain = unwrapped(kind)
    if form in ("tfrecord", "hdf5") and types.is_struct(plain):
        return all(holds_type(form, field.type) for field in plain)
    if form == "tfrecord":
        levels = ""
        while is_list(plain) and not types.is_map(plain):
            levels += "F" if types.is_fixed_size_list(plain) else "L"
            plain = unwrapped(item_of(plain))
        return not plain.num_fields and len(re.sub("F+", "F", levels)) <= 2
    if form == "hdf5":
        while types.is_fixed_size_list(plain):
            plain = unwrapped(item_of(plain))
        if is_list(plain):
            plain = unwrapped(item_of(plain))
            if is_text(plain) or is_bytes(plain) or types.is_decimal(plain):
                return False
        return not plain.num_fields and not types.is_null(plain)
    return form != "csv" or not plain.num_fields


def stored(form, value, kind, in_list=False):
    """The value as it reads back."""
    kind = unwrapped(kind)
    if value is None:
        require(form != "hdf5" and not (form == "tfrecord" and in_list))
        return None
    is_file = types.is_struct(kind) and sorted(kind.names) == ["bytes", "path"]
    inner = "jsonl" if form == "webdataset" and not is_file else form
    require(not (form == "webdataset" and is_file) or any(v is not None for v in value.values()))
    if is_list(kind):
        return [stored(inner, item, item_of(kind), in_list=True) for item in value]
    if types.is_struct(kind):
        fields = {each.name: stored(inner, value[each.name], each.type) for each in kind}
        is_absent = form == "tfrecord" and all(each is None for each in fields.values())
        return None if is_absent else fields
    return _LEAVES.get(form, lambda value, _: value)(value, kind)


def _in_parquet(value, kind):
    require(kind != pa.timestamp("s") or abs(value * 1000) < 2**63)
    require(kind != pa.date64() or abs(value // 86_400_000) < 2**31)
    return value


def _in_tfrecord(value, kind):
    if not (types.is_floating(kind) or types.is_decimal(kind)):
        return value
    rounded = narrowed(float(value), pa.float32())
    if types.is_floating(kind):
        return rounded
    require(math.isfinite(rounded))
    return Near(value, kind)


def _in_text(value, kind):
    if is_bytes(kind):
        require(value.decode(errors="replace").encode() == value)
    elif types.is_date(kind) or types.is_timestamp(kind):
        a_day = 1 if types.is_date32(kind) else 86_400 * TICKS[getattr(kind, "unit", "ms")]
        # The years 0 to 9999.
        require(-719_528 <= value // a_day <= 2_932_896)
        # Arrow cannot parse the first second of a timestamp's range.
        require(value != -(2**63))
    return value


def _in_hdf5(value, kind):
    require(not is_text(kind) or "\0" not in value)
    return value


class Near:
    """A decimal that has been through float32."""

    def __init__(self, value, kind):
        self.value, self.step = value, Decimal(1).scaleb(-kind.scale)

    def __repr__(self):
        return f"about {self.value}"

    def holds(self, found):
        return abs(found - self.value) <= abs(self.value) / 2**23 + self.step / 2


class NearFloat(Near):
    """A float32 that was worked out in float64."""

    def __init__(self, value):
        self.value, self.step = value, 1e-12


def crossed(words):
    """TensorFlow's FingerprintCat64 of these integers, from its default key."""
    factor, result = 0xC6A4A7935BD1E995, 0xDECAFCAFFE

    def mixed(bits):
        bits = bits * factor % 2**64
        return bits ^ bits >> 47

    for word in words:
        result = mixed(mixed(result ^ factor ^ mixed(word) * factor))
    return result


_LEAVES = {
    "parquet": _in_parquet,
    "tfrecord": _in_tfrecord,
    "csv": _in_text,
    "jsonl": _in_text,
    "hdf5": _in_hdf5,
    "webdataset": lambda value, kind: value if is_bytes(kind) else _in_text(value, kind),
}
