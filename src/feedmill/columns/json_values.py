"""Arrow's JSON type: columns as the Python values that they spell, and such values as JSON."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from feedmill.columns import nested
from feedmill.errors import RowError, quoted, shown

JSON = pa.json_()

_dumps = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def holds_tools_as_structs(kind: pa.DataType) -> bool:
    """Whether it has a list of tools, or of calls, whose free-form parts are structs."""

    def is_function(each: pa.DataType) -> bool:
        types = {field.name: field.type for field in each} if pa.types.is_struct(each) else {}
        free = (types[key] for key in ("parameters", "arguments") if key in types)
        return "name" in types and any(map(pa.types.is_struct, free))

    return nested.holds(kind, lambda each: nested.is_list(each) and nested.holds(each, is_function))


def can_spell(kind: pa.DataType) -> bool:
    """Whether JSON has every value of this type."""
    kind = nested.unwrapped_type(kind)
    if nested.is_list(kind) or pa.types.is_struct(kind):
        return all(can_spell(kind.field(index).type) for index in range(kind.num_fields))
    tests = pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating
    return nested.is_text(kind) or any(test(kind) for test in tests)


def to_python(array: pa.Array, column: str) -> Iterator[Any]:
    """JSON is parsed at any depth. A struct's null fields are left out, since Arrow gives each
    struct the keys of all the others. Raises RowError for text that is not JSON.

    A row at a time, since many objects at once keep the garbage collector busy.
    """
    convert = _converter(array.type)
    for row, value in enumerate((array.storage if is_json(array.type) else array).to_pylist()):
        try:
            yield value if value is None or convert is None else convert(value)
        except (ValueError, RecursionError) as error:
            raise RowError(
                row,
                f"column {quoted(column)} holds {shown(getattr(error, 'doc', value))}, which is "
                f"not JSON ({error}).\nCorrect the value, or export the data as JSON Lines.",
            ) from None


def from_python(values: Iterable[Any]) -> pa.Array:
    return _from_texts([None if value is None else _dumps(value) for value in values])


def from_strings(strings: pa.Array) -> pa.Array:
    """A string that spells an object or a list stands for it, and any other for itself."""

    def spelled(text: str) -> str:
        return text if isinstance(parsed(text), dict | list) else _dumps(text)

    return _from_texts([None if text is None else spelled(text) for text in strings.to_pylist()])


def parsed(value: Any) -> Any:
    """The object or list that a string spells. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _from_texts(texts: list[str | None]) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, pa.array(texts, pa.string()))


def _converter(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """None where Arrow's own values will do."""
    if is_json(kind):
        return json.loads
    kind = nested.unwrapped_type(kind)
    if nested.is_list(kind) and (item := _converter(kind.value_type)):
        return lambda items: [None if each is None else item(each) for each in items]
    if not pa.types.is_struct(kind):
        return None
    fields = {field.name: _converter(field.type) for field in kind}
    if not any(fields.values()):
        return _without_nulls
    return lambda struct: {
        key: convert(value) if (convert := fields[key]) else value
        for key, value in struct.items()
        if value is not None
    }


def _without_nulls(struct: dict[str, Any]) -> dict[str, Any]:
    if None not in struct.values():
        return struct
    return {key: value for key, value in struct.items() if value is not None}
