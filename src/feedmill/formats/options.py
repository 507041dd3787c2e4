"""The options of reading and writing, each checked once, where the user gives them."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, fields
from typing import Any, Self

import pyarrow as pa

from feedmill.columns.condition import Condition
from feedmill.columns.names import repeated
from feedmill.columns.types import parse_type
from feedmill.errors import UsageError, nearest, quoted, shown
from feedmill.runtime.arguments import by_column, flag, one_of, whole_number

FOR_EVERY_SOURCE = frozenset({"columns", "types", "where"})
DEFAULT_SHARD_SIZE = "256MB"


@dataclass(frozen=True)
class ReadOptions:
    """None means that the reader decides."""

    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    encoding: str | None = None
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    null_values: tuple[str, ...] | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    quoting: str | None = None
    date_format: str | None = None
    keep_blank_rows: bool = False
    record: str = "auto"
    on_error: str = "error"
    classes: tuple[str, ...] | None = None
    where: Condition | None = None
    as_of: int | None = None

    @classmethod
    def check(cls, given: Mapping[str, Any]) -> Self:
        known = [option.name for option in fields(cls)]
        for name in given.keys() - known:
            raise UsageError(f"read() has no option {quoted(name)}. {nearest(name, known)}")
        values = {name: value for name, value in given.items() if value is not None}
        for name in values.keys() & {"columns", "names", "null_values"}:
            values[name] = _strings(name, values[name])
        if "as_of" in values:
            values["as_of"] = whole_number("as_of", values["as_of"])
        if "classes" in values:
            values["classes"] = _classes(values["classes"])
        if "where" in values:
            values["where"] = Condition.of(values["where"])
        if "types" in values:
            types = values["types"]
            if isinstance(types, pa.Schema):
                types = dict(zip(types.names, types.types, strict=True))
            values["types"] = {
                name: parse_type(kind) for name, kind in by_column("types", types).items()
            }
        options = cls(**values)
        if options.columns == ():
            raise UsageError("columns is empty. Name at least one, or leave it out for all.")
        one_of("record", options.record, ["auto", "example", "sequence", "raw"])
        one_of("on_error", options.on_error, ["error", "skip"])
        for name in ("header", "keep_blank_rows"):
            flag(name, values.get(name, False))
        whole_number("skip_rows", values.get("skip_rows", 0), least=0)
        one_of("decimal", values.get("decimal", "."), [".", ","])
        one_of("thousands", values.get("thousands", ","), [",", ".", " ", "'"])
        if options.thousands and options.thousands == options.decimal:
            raise UsageError(f"decimal and thousands cannot both be {quoted(options.thousands)}.")
        one_of("quoting", values.get("quoting", "double"), ["double", "backslash", "none"])
        if not isinstance(spelling := values.get("date_format", "%"), str) or "%" not in spelling:
            raise UsageError(f'date_format must be such as "%d/%m/%Y", not {shown(spelling)}.')
        if "%f" in spelling:
            raise UsageError("date_format cannot read fractions of a second (%f). Use map().")
        if options.delimiter == "" or not isinstance(options.delimiter, str | None):
            raise UsageError(f'delimiter must be text such as ";", not {shown(options.delimiter)}.')
        try:
            "a".encode(options.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise UsageError(
                f"{shown(options.encoding)} is not an encoding. Some that are: utf-8, utf-16, "
                "cp1252, latin-1."
            ) from None
        return options

    def given(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        defaults = vars(type(self)())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


@dataclass(frozen=True)
class WriteOptions:
    """All that decides a write's bytes. Just one of `shards` and `shard_size` is set."""

    format: str
    shards: int | None
    shard_size: int | None
    compression: str | None
    compression_level: int | None
    record: str


def _strings(option: str, value: object) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    strings = tuple(item for item in items if isinstance(item, str))
    if len(strings) != len(items):
        raise UsageError(f"{option} takes a list of strings, not {shown(value)}.")
    return strings


def _classes(value: object) -> tuple[str, ...]:
    if isinstance(value, str | Mapping | Set):
        raise UsageError(
            f"classes takes a list of folders' names in the labels' order, not {shown(value)}.\n"
            'For those of another Dataset, pass its classes["label"].'
        )
    classes = tuple(map(str, _strings("classes", value)))
    if twice := repeated(classes):
        raise UsageError(f"classes has {twice} more than once. Name each folder once.")
    return classes
