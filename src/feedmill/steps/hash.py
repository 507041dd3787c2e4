"""hash: ids to buckets, exactly as tf.strings.to_hash_bucket_fast gives them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import pyarrow as pa

from feedmill.columns import meaning, names, nested, picking
from feedmill.columns.casting import how_to_cast
from feedmill.columns.kernels import Kernel
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import per_column
from feedmill.errors import UsageError, by_number, listed, quoted
from feedmill.plan.step import ColumnStep
from feedmill.runtime.arguments import whole_number

ALL_BUCKETS = 2**63 - 1


@dataclass(eq=False)
class Hash(ColumnStep):
    name = "hash"

    buckets: dict[str, int]
    """By column."""

    @classmethod
    def of(
        cls, schema: pa.Schema, wanted: Iterable[names.Names], buckets: int | Mapping[str, int]
    ) -> Self:
        columns = names.match(wanted, schema.names)
        if not columns:
            raise UsageError('hash needs the columns to hash, as in hash("user_id").')
        given = (
            per_column("buckets", buckets, schema.names)
            if isinstance(buckets, Mapping)
            else dict.fromkeys(columns, buckets)
        )
        if unhashed := [name for name in given if name not in columns]:
            raise UsageError(
                f"buckets names {listed(unhashed)}, which {by_number(unhashed, 'is', 'are')} not "
                "among those to hash."
            )
        check = partial(whole_number, "buckets", most=ALL_BUCKETS)
        return cls(schema, {name: check(given.get(name, ALL_BUCKETS)) for name in columns})

    def __post_init__(self) -> None:
        converters = {}
        for name, count in self.buckets.items():
            check_ids(name, self.input_schema.field(name).type, "be hashed")
            converters[name] = partial(nested.convert_leaves, convert=partial(hash_values, count))
        self.convert(converters, kernels={n: _kernel(count) for n, count in self.buckets.items()})

    def meanings(self, before: Meanings) -> Meanings:
        own = self.buckets.items()
        return {
            **before,
            **{n: meaning.of_hash(count).applied_to(before.get(n)) for n, count in own},
        }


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
            f"Cast it first, with {how_to_cast(name, kind, 'int64' if is_number else 'string')}."
        )


def hash_values(buckets: int, array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
        return picking.take(hash_values(buckets, array.dictionary), array.indices)
    array = nested.unwrapped(array)
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.int64())
    return _kernel(buckets)(array)


@lru_cache(maxsize=256)
def _kernel(buckets: int) -> Kernel:
    return Kernel("hash", pa.int64(), (buckets,))
