"""What `read(where=)` takes: text, or a pyarrow expression."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import comparisons, expressions, fields, figures, meaning, names, nested
from feedmill.columns.bounds import Bounds, value_type
from feedmill.columns.comparisons import Comparison
from feedmill.columns.expressions import OPAQUE, Call, Field, Literal, Node
from feedmill.errors import UsageError, quoted, shown
from feedmill.storage import reason

_IDS = {
    meaning.VOCABULARY: "a vocabulary's ids",
    meaning.HASH: "hashes",
    meaning.BUCKETS: "the numbers of buckets",
    meaning.CLASSES: "the numbers of classes",
}
_MOST_ROWS_SEEN = 256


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
            return cls._of_text(comparisons.parse(given))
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

    @classmethod
    def _of_text(cls, parsed: Sequence[Comparison]) -> Self:
        digest = hashlib.sha256(repr([each[:3] for each in parsed]).encode()).hexdigest()
        return cls(digest, tuple(dict.fromkeys(each.column for each in parsed)), parsed)

    def parts(self) -> list[Self]:
        """A row matches where it matches them all."""
        if self.expression is None:
            return [self._of_text([each]) for each in self.comparisons]
        if len(nodes := expressions.conjuncts(self._tree())) > 1:
            with suppress(ValueError):  # It has options that pyarrow cannot rebuild.
                return [self.of(expressions.expression_of(each)) for each in nodes]
        return [self]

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
        tree = _with_unsigned(self._tree(), schema)
        for call in expressions.walk(tree):
            is_comparison = isinstance(call, Call) and call.function in expressions.COMPARISONS
            if is_comparison and all(p[0] in schema.names for p in expressions.paths_in(call)):
                with suppress(ValueError):  # It has options that pyarrow cannot rebuild.
                    _check(expressions.expression_of(call), schema)
        return tree

    def as_expression(self, schema: pa.Schema) -> pc.Expression:
        tree = self.on(schema)
        if self.expression is None:
            return expressions.expression_of(tree)
        if any(type_at(path, schema) == pa.uint64() for path in expressions.paths_in(tree)):
            with suppress(ValueError):
                return expressions.expression_of(tree)
        return self.expression

    def check_ids(self, meanings: meaning.Meanings) -> None:
        """Refuses to compare a column of ids with a value that one may stand for."""
        pairs = [(each.column, each.value) for each in self.comparisons]
        for node in expressions.walk(self._tree()) if self.expression is not None else ():
            match node:
                case Call(_, (Field((name,)), Literal(value))) if nested.is_text(value.type):
                    pairs.append((name, str(value)))
        for name, text in pairs:
            what = name in meanings and _IDS.get(meanings[name].kind)
            if what and not comparisons.NUMBER.fullmatch(text):
                raise UsageError(
                    f"column {quoted(name)} holds {what}, and not values such as {shown(text)}.\n"
                    "Compare it with the number that stands for the value, or apply where to the "
                    "raw data."
                )

    def check_folders(self, schema: pa.Schema, values: Sequence[Mapping[str, pa.Scalar]]) -> None:
        """Like the next two, it refuses a figure that is spelled unlike its column's text."""
        for each in self._figures:
            if (kind := type_at((each.column,), schema)) is not None and nested.is_text(kind):
                named = {id(own := v.get(each.column, pa.NA)): own for v in values}.values()
                figures.check(each, (str(v.as_py()) for v in named if v.is_valid), are_folders=True)

    def check_bounds(self, columns: Mapping[fields.Path, Bounds]) -> None:
        for each in self._figures:
            for path, own in columns.items():
                if fields.dotted(path) == each.column and nested.is_text(own.kind):
                    figures.check(each, _texts(pa.concat_arrays([own.least, own.most])))

    def check_rows(self, batch: pa.RecordBatch) -> None:
        """Just the first few."""
        for each in self._figures:
            path = fields.find(each.column, batch.schema)
            if path and nested.is_text(type_at(path, batch.schema)):
                first = fields.pick(path[1:], batch[path[0]][:_MOST_ROWS_SEEN])
                figures.check(each, _texts(first.cast(pa.large_binary())))

    @cached_property
    def _figures(self) -> list[Comparison]:
        return list(filter(figures.is_figure, self.comparisons))

    def _tree(self) -> Node:
        return expressions.tree_of(expressions.serialized(self.expression))[0]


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


def _with_unsigned(node: Node, schema: pa.Schema) -> Node:
    """Arrow would compare a uint64 with a Python int as int64, which cannot hold half of them."""
    if not isinstance(node, Call) or node is OPAQUE:
        return node

    def fitted(each: Node) -> Node:
        if is_of_unsigned and isinstance(each, Literal) and pa.types.is_integer(each.value.type):
            number = each.value.as_py()
            kind = pa.decimal128(20) if (number or 0) < 0 else pa.uint64()
            return Literal(pa.scalar(number, kind))
        return _with_unsigned(each, schema)

    kinds = (type_at(each.path, schema) for each in node.arguments if isinstance(each, Field))
    is_of_unsigned = node.function in expressions.COMPARISONS and pa.uint64() in kinds
    return replace(node, arguments=tuple(map(fitted, node.arguments)))


def _texts(values: pa.Array) -> Iterable[str]:
    return (each.decode(errors="replace") for each in values.drop_null().unique().to_pylist())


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
