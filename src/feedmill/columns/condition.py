"""What `read(where=)` takes: text, or a pyarrow expression."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import comparisons, expressions, fields, names, nested
from feedmill.columns.bounds import value_type
from feedmill.columns.comparisons import Comparison
from feedmill.columns.expressions import OPAQUE, Call, Field, Literal, Node
from feedmill.errors import UsageError, shown
from feedmill.storage import reason


@dataclass(frozen=True)
class Condition:
    digest: str
    """Equal only for conditions that keep the same rows."""
    names: tuple[str, ...] = field(repr=False, compare=False)
    """The columns that it reads. In text, a name may be that of a struct's field."""
    comparisons: Sequence[Comparison] = field(default=(), repr=False, compare=False)
    expression: pc.Expression | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, given: object) -> Self:
        if isinstance(given, str):
            parsed = comparisons.parse(given)
            digest = hashlib.sha256(repr([each[:3] for each in parsed]).encode()).hexdigest()
            return cls(digest, tuple(dict.fromkeys(each.column for each in parsed)), parsed)
        if not isinstance(given, pc.Expression):
            raise UsageError(
                'where takes text such as "day >= 5 and country = DE", or a pyarrow expression, '
                f"not {shown(given)}."
            )
        if (content := expressions.serialized(given)) is None:
            raise UsageError(
                "where cannot tell which columns the expression reads.\n"
                "Give each by its name, or pass the expression to filter()."
            )
        read = dict.fromkeys(path[0] for path in expressions.tree_of(content)[1])
        return cls(hashlib.sha256(content).hexdigest(), tuple(read), expression=given)

    def on(self, schema: pa.Schema) -> Node:
        """Raises UsageError if it does not fit the columns."""
        if self.expression is not None:
            _check(self.expression, schema)
        else:
            for name in self.names:
                if not fields.find(name, schema):
                    inner = map(fields.dotted, dict(_fields(schema)))
                    raise names.missing(name, [*schema.names, *inner])
        return self.on_some(schema)

    def on_some(self, schema: pa.Schema) -> Node:
        """Where the other columns are yet to be seen. It raises as `on` does, for these."""
        if self.expression is None:
            return _all_of([_compared(each, schema) for each in self.comparisons])
        tree, _ = expressions.tree_of(expressions.serialized(self.expression))
        for call in expressions.walk(tree):
            is_comparison = isinstance(call, Call) and call.function in expressions.COMPARISONS
            if is_comparison and all(p[0] in schema.names for p in expressions.paths_in(call)):
                with suppress(ValueError):  # It has options that pyarrow cannot rebuild.
                    _check(expressions.expression_of(call), schema)
        return tree

    def as_expression(self, schema: pa.Schema) -> pc.Expression:
        tree = self.on(schema)
        return expressions.expression_of(tree) if self.expression is None else self.expression


def type_at(path: fields.Path, schema: pa.Schema) -> pa.DataType | None:
    """Of the values that a condition sees there, if there is such a field."""
    if path[0] not in schema.names:
        return None
    column = schema.field(path[0])
    kind = dict(_fields(pa.schema([column]))).get(path) if path[1:] else column.type
    return None if kind is None else value_type(kind)


def _fields(schema: pa.Schema) -> list[tuple[fields.Path, pa.DataType]]:
    return list(fields.within(fields.columns_of(schema)))


def _compared(comparison: Comparison, schema: pa.Schema) -> Node:
    if not (path := fields.find(comparison.column, schema)):
        return OPAQUE
    if (kind := type_at(path, schema)) == pa.null():
        return Literal(pa.scalar(False))
    value, column = comparison.typed(kind), Field(path)
    if value.type != pa.float16():
        return Call(comparison.function, (column, Literal(value)))
    # Arrow compares none of those.
    wide = expressions.serialized(pc.field(*path).cast(pa.float32()))
    return Call(comparison.function, (expressions.tree_of(wide)[0], Literal(value.cast("float32"))))


def _all_of(nodes: Sequence[Node]) -> Node:
    if not (half := len(nodes) // 2):
        return nodes[0]
    return Call("and_kleene", (_all_of(nodes[:half]), _all_of(nodes[half:])))


def _check(expression: pc.Expression, schema: pa.Schema) -> None:
    try:
        kind = expressions.projected(expression, nested.empty_batch(schema)).type
    except pa.ArrowException as error:
        if missing := re.match(r"No match for FieldRef\.Name\((.*?)\) in ", str(error)):
            raise names.missing(missing[1], schema.names) from error
        raise UsageError(
            f"where does not fit the columns: {reason(error)}.\n"
            "Give the value its column's type, or the column another with types=."
        ) from error
    if kind != pa.bool_():
        raise UsageError(f"where gives {kind}, not true or false. Compare it to a value.")
