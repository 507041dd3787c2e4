"""A pyarrow expression as a tree that can be looked into, and the values of its parts."""

import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns.fields import Path

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

# Trees are walked by recursion.
_MOST_DEPTH = 200


@dataclass(frozen=True)
class Field:
    path: Path


@dataclass(frozen=True, eq=False)
class Literal:
    value: pa.Scalar


@dataclass(frozen=True, eq=False)
class Call:
    function: str
    arguments: "tuple[Node, ...]"
    options: pa.StructScalar | None = None


Node: TypeAlias = Field | Literal | Call

OPAQUE = Call("", ())
"""Stands for a part of which nothing is known."""


def text_of(spell: Callable[[], str]) -> str:
    """Arrow cuts a long value of an `isin` short, even within a character."""
    try:
        return spell()
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")


def serialized(expression: pc.Expression) -> pa.Buffer | None:
    """None where Arrow cannot do it, as for a column that goes by its number."""
    try:
        return expression.__reduce__()[1][0]
    except pa.ArrowException:
        return None


def tree_of(content: pa.Buffer) -> tuple[Node, list[Path]]:
    """Of a `serialized` expression, with the fields that it reads.

    That is an IPC file whose metadata spells the tree, and whose one row has the values.
    """
    file = pa.ipc.open_file(content)
    row, entries = file.get_batch(0), _metadata(file.schema)
    arguments: list[list[Node]] = [[]]
    options, paths, depth = None, [], 0
    for key, value in entries:
        if key == "call":
            arguments.append([])
            depth = max(depth, len(arguments))
        elif key == "options":
            options = row.column(int(value))[0]
        elif key == "end":
            call, options = Call(value, tuple(arguments.pop()), options), None
            arguments[-1].append(call)
        elif key == "literal":
            arguments[-1].append(Literal(row.column(int(value))[0]))
        else:
            is_nested = key == "nested_field_ref"
            path = tuple(next(entries)[1] for _ in range(int(value))) if is_nested else (value,)
            arguments[-1].append(Field(path))
            paths.append(path)
    return arguments[0][0] if depth <= _MOST_DEPTH else OPAQUE, paths


def _metadata(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """From the schema's flatbuffer, since pyarrow keeps just one of the keys that repeat."""
    message = schema.serialize().to_pybytes()[8:]

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", message, at)[0])

    def member(table: int, index: int) -> int:
        at = table + number("H", table - number("i", table) + 4 + 2 * index)
        return at + number("I", at)

    def text(at: int) -> str:
        return str(message[at + 4 : at + 4 + number("I", at)], "utf-8")

    # Message.header, and then Schema.custom_metadata.
    pairs = member(member(number("I", 0), 2), 2)
    for at in range(pairs + 4, pairs + 4 + 4 * number("I", pairs), 4):
        pair = at + number("I", at)
        yield text(member(pair, 0)), text(member(pair, 1))


def walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def paths_in(node: Node) -> list[Path]:
    return list(dict.fromkeys(each.path for each in walk(node) if isinstance(each, Field)))


def conjuncts(node: Node) -> list[Node]:
    """It is true where all of them are."""
    if isinstance(node, Call) and node.function in ("and", "and_kleene"):
        return [each for argument in node.arguments for each in conjuncts(argument)]
    return [node]


def expression_of(node: Node, renamed: Mapping[Path, str] = {}) -> pc.Expression:
    if isinstance(node, Field):
        return pc.field(renamed[node.path]) if renamed else pc.field(*node.path)
    if isinstance(node, Literal):
        return pc.scalar(node.value)
    arguments = [expression_of(each, renamed) for each in node.arguments]
    options = None if node.options is None else _options(node.options)
    return pc.Expression._call(node.function, arguments, options)


def _options(value: pa.StructScalar) -> pc.FunctionOptions:
    batch, content = pa.record_batch({"": pa.repeat(value, 1)}), pa.BufferOutputStream()
    with pa.ipc.new_file(content, batch.schema) as file:
        file.write_batch(batch)
    return pc.FunctionOptions.deserialize(content.getvalue())


def evaluate(node: Node, columns: Mapping[Path, pa.Array]) -> pa.Array:
    """For each row of `columns`, or for one if there are none."""
    match node:
        case Call(function, (Field(path), Literal(value))) if (
            function in COMPARISONS and value.type == columns[path].type
        ):
            # Nothing is cast, so this gives what the engine would, which is slow to import.
            return pc.call_function(function, [columns[path], value])
    renamed = {path: str(number) for number, path in enumerate(columns)}
    arrays = {renamed[path]: array for path, array in columns.items()} or {"": pa.nulls(1)}
    return projected(expression_of(node, renamed), pa.record_batch(arrays))


def projected(expression: pc.Expression, batch: pa.RecordBatch) -> pa.Array:
    from pyarrow import acero  # Slow to import, and few jobs need it.

    table = acero.TableSourceNodeOptions(pa.Table.from_batches([batch]))
    plan = [
        acero.Declaration("table_source", table),
        acero.Declaration("project", acero.ProjectNodeOptions([expression], ["value"])),
    ]
    result = acero.Declaration.from_sequence(plan).to_table(use_threads=False)
    return result.column(0).combine_chunks()
