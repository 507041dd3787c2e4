"""hash: ids to buckets, exactly as tf.strings.to_hash_bucket_fast gives them."""

from collections.abc import Iterable, Mapping
from functools import partial

import pyarrow as pa

from feedmill import _native
from feedmill.columns import names, nested, picking
from feedmill.columns.buffers import validity
from feedmill.columns.names import per_column
from feedmill.errors import UsageError, how_to_set, listed, quoted
from feedmill.plan.step import ColumnStep, with_types
from feedmill.runtime.arguments import whole_number

ALL_BUCKETS = 2**63 - 1


def hash_columns(
    schema: pa.Schema, wanted: Iterable[names.Names], buckets: int | Mapping[str, int]
) -> ColumnStep:
    columns = names.match(wanted, schema.names)
    if not columns:
        raise UsageError('hash needs the columns to hash, as in hash("user_id").')
    given = (
        per_column("buckets", buckets, schema.names)
        if isinstance(buckets, Mapping)
        else dict.fromkeys(columns, buckets)
    )
    if unhashed := [name for name in given if name not in columns]:
        raise UsageError(f"buckets names {listed(unhashed)}, which is not among those to hash.")
    counts = {
        name: whole_number("buckets", given.get(name, ALL_BUCKETS), most=ALL_BUCKETS)
        for name in columns
    }
    converters = {
        name: partial(nested.convert_leaves, convert=partial(hash_values, count))
        for name, count in counts.items()
    }
    types = {}
    for name, convert in converters.items():
        check_ids(name, schema.field(name).type, "be hashed")
        types[name] = convert(nested.empty_array(schema.field(name).type)).type
    return ColumnStep(
        with_types(schema, types),
        {"step": "hash", "buckets": counts},
        converters,
        partial(_vocab_sizes, counts),
    )


def is_hashable(kind: pa.DataType) -> bool:
    tests = (nested.is_text, nested.is_binary, pa.types.is_integer, pa.types.is_null)
    return any(test(kind) for test in tests)


def check_ids(name: str, kind: pa.DataType, use: str) -> None:
    leaf = nested.leaf_type(kind)
    if not is_hashable(leaf):
        is_number = pa.types.is_floating(leaf) or pa.types.is_decimal(leaf)
        raise UsageError(
            f"column {quoted(name)} is {kind}, and only strings and integers can {use}: "
            "other values have no one spelling.\n"
            f"Cast it first, with {how_to_set('cast', name, 'int64' if is_number else 'string')}."
        )


def hash_values(buckets: int, array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
        return picking.take(hash_values(buckets, array.dictionary), array.indices)
    array = nested.unwrapped(array)
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.int64())
    hashes = _native.hash_to_buckets(array, buckets)
    return pa.Array.from_buffers(pa.int64(), len(array), [validity(array), hashes])


def _vocab_sizes(buckets: Mapping[str, int], before: Mapping[str, int]) -> Mapping[str, int]:
    """No table has a row for each of ALL_BUCKETS, so such a column has no size."""
    return {name: size for name, size in {**before, **buckets}.items() if size != ALL_BUCKETS}
