"""From the kinds of value that a column holds to the one type that changes none of them."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import pyarrow as pa

from feedmill.columns import nested
from feedmill.formats.options import ReadOptions

# The bits of ValueKind in native/text/value_kinds.h, which says what each means.
(
    INTEGER,
    NEGATIVE,
    INEXACT,
    UNSIGNED,
    FLOAT,
    POINT,
    POINT_OR_GROUP,
    COMMA,
    COMMA_OR_GROUP,
    NAN,
    BOOL,
    DATE,
    LOCAL_TIME,
    ZONED_TIME,
    MILLIS,
    MICROS,
    NANOS,
    FAR_OFF,
    ID,
    SYMBOLS,
    WORDS,
    NULL_WORD,
    UNTIDY,
    LIST,
    OBJECT,
    POINT_GROUPS,
    DAY_FIRST,
    MONTH_FIRST,
    DAY_OR_MONTH_FIRST,
) = (1 << bit for bit in range(29))

TEXT = SYMBOLS | WORDS
INTEGERS = INTEGER | NEGATIVE | INEXACT | UNSIGNED
POINTS = POINT | POINT_OR_GROUP
COMMAS = COMMA | COMMA_OR_GROUP
NUMBERS = INTEGERS | FLOAT | POINTS | COMMAS | NAN
_FRACTIONS = MILLIS | MICROS | NANOS | FAR_OFF


def only(kinds: int, allowed: int) -> bool:
    return not kinds & ~allowed


def type_for(kinds: int, decimal: str = ".") -> pa.DataType:
    """`kinds` are those of the values that are not null."""
    if not kinds:
        return pa.null()
    if only(kinds, INTEGERS & ~UNSIGNED):
        return pa.int64()
    if only(kinds, INTEGERS & ~NEGATIVE):
        return pa.uint64()
    if only(kinds, INTEGER | NEGATIVE | FLOAT | NAN | (POINTS if decimal == "." else COMMAS)):
        return pa.float64()
    if kinds == BOOL:
        return pa.bool_()
    if only(kinds, DATE | FAR_OFF):
        return pa.date32()
    is_local = only(kinds, DATE | LOCAL_TIME | _FRACTIONS)
    is_zoned = only(kinds, ZONED_TIME | _FRACTIONS)
    if (is_local or is_zoned) and not (kinds & NANOS and kinds & FAR_OFF):
        units = {NANOS: "ns", MICROS: "us", MILLIS: "ms"}
        unit = next((unit for bit, unit in units.items() if kinds & bit), "s")
        return pa.timestamp(unit, "UTC" if is_zoned else None)
    return pa.string()


def asked_for(column: str, types: Mapping[str, pa.DataType]) -> pa.DataType | None:
    """The type that `types=` gives a column, by name or pattern. The last that fits wins."""
    fits = (kind for key, kind in reversed([*types.items()]) if _names(key, column))
    return next(fits, None)


def is_read(column: str, options: ReadOptions) -> bool:
    return options.columns is None or any(_names(key, column) for key in options.columns)


def is_inferred(column: str, options: ReadOptions) -> bool:
    """Whether the user will see the type that we choose."""
    return is_read(column, options) and asked_for(column, options.types) is None


def is_verbatim(kind: pa.DataType | None) -> bool:
    """Whether a type asks for the text as it stands."""
    if kind is None:
        return False
    kind = nested.without_views_type(nested.unwrapped_type(kind))
    return nested.is_text(kind) or nested.is_binary(kind)


def _names(key: str, column: str) -> bool:
    return key == column or (not set(key).isdisjoint("*?[") and fnmatchcase(column, key))
