"""Arrow's safe cast of flat arrays, less the changes it lets through and its needless refusals.

A fraction may round to the nearest float, a timestamp gives its date or its time, and NaN is a null
integer. Any other change raises ArrowInvalid.
"""

import decimal
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedmill.columns import nested, picking

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_TICKS_A_DAY = {"s": 86_400e0, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    result = _conversion(target)(array, target)
    if types.is_time(target) or types.is_date64(target):
        # Arrow takes any integer for one, and then refuses to read it.
        result.validate(full=True)
    return result


def _conversion(target: pa.DataType) -> Callable[[pa.Array, pa.DataType], pa.Array]:
    conversions = (
        (types.is_integer, _to_integer),
        (types.is_floating, _to_float),
        (nested.is_text, _to_text),
        (types.is_decimal, _to_decimal),
        (types.is_boolean, _to_bool),
        (types.is_date, _to_date),
    )
    return next((convert for fits, convert in conversions if fits(target)), pa.Array.cast)


def _to_integer(array: pa.Array, target: pa.DataType) -> pa.Array:
    if types.is_floating(array.type):
        array = _widened(array)
        if (is_nan := pc.is_nan(array)).true_count:
            array = pc.if_else(is_nan, None, array)
        # On Arm, the float just past the largest integer becomes that integer.
        end = 2.0 ** (target.bit_width - types.is_signed_integer(target))
        _require(pc.less(array, _number(end)))
    elif types.is_decimal(array.type) and array.type.bit_width < 128:
        # Arrow holds the integer's range against these in their own width.
        array = array.cast(pa.decimal128(array.type.precision, array.type.scale))
    result = array.cast(target)
    if _is_string(array.type) and types.is_signed_integer(target):
        # Arrow reads hexadecimal as bits, so that 0xFF is -1.
        is_negative = pc.less(result, _number(0))
        if is_negative.true_count:
            _require(pc.starts_with(picking.where(array, is_negative), "-"))
    return result


def _to_float(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if types.is_integer(source):
        # Arrow refuses by range, even a value that the float holds exactly.
        result = array.cast(target, safe=False)
        _require(pc.equal(_to_integer(result, source), array))
        return result
    if types.is_decimal(source) or _is_string(source):
        # By its text, since Arrow makes 19.990000000000002 of the decimal 19.99.
        return _parsed_floats(array.cast(pa.large_string()), target, types.is_decimal(source))
    result = array.cast(target)
    if types.is_floating(source) and target.bit_width < source.bit_width:
        _require(pc.equal(pc.is_inf(result.cast(source)), pc.is_inf(array)))
    return result


def _parsed_floats(text: pa.Array, target: pa.DataType, are_decimals: bool) -> pa.Array:
    result = text.cast(pa.float64())
    result = result if target == pa.float64() else _to_float(result, target)
    # Below this, every whole number has a float of its own.
    end = 2.0 ** (np.finfo(f"f{target.byte_width}").nmant + 1)
    is_large = pc.greater_equal(pc.abs(result.cast(pa.float64())), _number(end))
    if not is_large.true_count:
        return result
    text, large = picking.where(text, is_large), picking.where(result, is_large)
    overflows = pc.and_(pc.is_inf(_widened(large)), pc.match_substring_regex(text, _NUMBER))
    _require(pc.invert(overflows))
    # Text with a point is a float's, and a narrower float rounds it as it would that float.
    with_zeros = are_decimals or target == pa.float64()
    is_whole = pc.match_substring_regex(text, r"^[+-]?\d+(\.0*)?$" if with_zeros else r"^[+-]?\d+$")
    pairs = picking.where(text, is_whole).to_pylist(), picking.where(large, is_whole).to_numpy()
    for digits, stored in zip(*pairs, strict=True):
        if decimal.Decimal(digits) not in (
            decimal.Decimal(float(stored)),
            decimal.Decimal(str(stored)),
        ):
            raise pa.ArrowInvalid("a whole number would change")
    return result


def _to_decimal(array: pa.Array, target: pa.DataType) -> pa.Array:
    """By its text: Arrow rounds a float, and wraps around on too many digits."""
    source = array.type
    if types.is_integer(source):
        array, source = array.cast(pa.decimal128(20, 0)), pa.decimal128(20, 0)
    if types.is_decimal(source):
        if source.scale <= target.scale and _whole_digits(source) <= _whole_digits(target):
            return array.cast(target)
    elif not (types.is_floating(source) or _is_string(source)):
        return array.cast(target)
    text = _shortest(array)
    whole, places = _whole_digits(target), target.scale
    if whole < 0 or places < 0:
        return _each_decimal(text, target)
    fits = pc.match_substring_regex(text, rf"^[+-]?(0|\d{{0,{whole}}})(\.\d{{0,{places}}})?$")
    if not fits.false_count:
        return text.cast(target)
    usual, others = pc.if_else(fits, text, None), pc.if_else(fits, None, text)
    return pc.coalesce(usual.cast(target), _each_decimal(others, target)).cast(target)


def _each_decimal(text: pa.Array, target: pa.DataType) -> pa.Array:
    _require(pc.match_substring_regex(text, _NUMBER))
    context = decimal.Context(target.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
    one, width = decimal.Decimal(1), target.byte_width

    def units(number: str) -> bytes:
        scaled = decimal.Decimal(number, context).scaleb(target.scale, context)
        return int(scaled.quantize(one, context=context)).to_bytes(width, "little", signed=True)

    try:
        values = [each and units(each) for each in text.to_pylist()]
    except decimal.DecimalException as error:
        raise pa.ArrowInvalid("a value would change") from error
    return pa.array(values, pa.binary(width)).view(target)


def _shortest(array: pa.Array) -> pa.Array:
    if not types.is_float16(array.type):
        return array.cast(pa.large_string())
    # Arrow spells it as a float32.
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    return pa.array(
        array.to_numpy(zero_copy_only=False).astype(str), pa.large_string(), mask=is_null
    )


def _to_bool(array: pa.Array, target: pa.DataType) -> pa.Array:
    if not (types.is_integer(array.type) or types.is_floating(array.type)):
        return array.cast(target)
    array = _widened(array)
    result = array.cast(target)
    _require(pc.equal(result.cast(array.type), array))
    return result


def _to_date(array: pa.Array, target: pa.DataType) -> pa.Array:
    result = array.cast(target)
    if types.is_timestamp(array.type) or types.is_date64(array.type):
        # Arrow wraps around. A zone, and the time of day, move a date by less than two days.
        _require(pc.less(pc.abs(pc.subtract(_days(result), _days(array))), _number(2.0)))
    return result


def _days(array: pa.Array) -> pa.Array:
    kind = array.type
    if types.is_date32(kind):
        return array.view(pa.int32()).cast(pa.float64())
    ticks = array.view(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, _number(_TICKS_A_DAY[getattr(kind, "unit", "ms")]))


def _to_text(array: pa.Array, target: pa.DataType) -> pa.Array:
    source, result = array.type, array.cast(target)
    # Arrow prints a placeholder, or the wrong year, for a date that is too far off.
    if types.is_timestamp(source) or types.is_date(source):
        _require(pc.equal(result.cast(source), array))
    elif types.is_time(source):
        _require(pc.invert(pc.starts_with(result, "<")))
    return result


def _is_string(kind: pa.DataType) -> bool:
    return nested.is_text(kind) or types.is_binary(kind) or types.is_large_binary(kind)


def _whole_digits(kind: pa.DataType) -> int:
    return int(kind.precision - kind.scale)


def _widened(array: pa.Array) -> pa.Array:
    """Few of Arrow's functions take a float16."""
    return array.cast(pa.float32()) if types.is_float16(array.type) else array


def _number(value: float) -> pa.Scalar:
    return nested.array_of(np.array([value]))[0]


def _require(holds: pa.Array) -> None:
    if holds.false_count:
        raise pa.ArrowInvalid("a value would change")
