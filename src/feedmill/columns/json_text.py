"""A hidden column that holds another's values as the JSON file wrote them.

Structs give all rows the same keys, order and types, so a step that needs free-form JSON asks the
source for this column too. No user sees it.
"""

import pyarrow as pa

from feedmill.columns.json_values import JSON

# From Unicode's private use area, so that no real column has it.
_PREFIX = "\ue000json:"


def field_for(column: str) -> pa.Field:
    """Takes the column's name in the file."""
    return pa.field(_PREFIX + column, JSON)


def is_hidden(name: str) -> bool:
    return name.startswith(_PREFIX)


def column_of(name: str) -> str:
    return name.removeprefix(_PREFIX)


def added(schema: pa.Schema, text: pa.Field) -> pa.Schema:
    return schema if text.name in schema.names else schema.append(text)


def visible(schema: pa.Schema) -> pa.Schema:
    return pa.schema(each for each in schema if not is_hidden(each.name))
