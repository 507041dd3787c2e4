"""split_text: text into the list of its parts."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import casting, nested
from feedmill.errors import UsageError, quoted, shown
from feedmill.plan.step import ColumnStep


@dataclass(eq=False)
class SplitText(ColumnStep):
    name = "split_text"

    columns: list[str]
    separator: str

    def __post_init__(self) -> None:
        if not self.columns:
            raise UsageError('split_text needs a column, as in split_text("genres", "|").')
        if not isinstance(self.separator, str) or not self.separator:
            raise UsageError(
                f'separator must be a string such as "|", not {shown(self.separator)}.'
            )
        for name in self.columns:
            kind = self.input_schema.field(name).type
            if not nested.may_be_text(nested.leaf_type(kind)):
                raise UsageError(
                    f"column {quoted(name)} is {kind}, and only text can be split.\n"
                    f"Cast it first, with {casting.how_to_cast(name, kind, 'string')}."
                )
        in_lists_too = partial(nested.convert_leaves, convert=partial(_parts, self.separator))
        self.convert(dict.fromkeys(self.columns, in_lists_too))


def _parts(separator: str, array: pa.Array) -> pa.Array:
    texts = nested.unwrapped(array)
    if pa.types.is_null(texts.type):
        texts = texts.cast(pa.string())
    elif pa.types.is_fixed_size_binary(texts.type):
        texts = texts.cast(pa.binary())
    parts = pc.split_pattern(texts, separator)
    lengths = pc.binary_length(texts)
    if pc.min(lengths).as_py() != 0:
        return parts
    # Arrow makes [""] of "". A null has no items, and `texts` says which lists stay null.
    filled = pc.if_else(lengths.cast(pa.bool_()), parts, pa.nulls(len(parts), parts.type))
    return nested.lists_of(parts.type, texts, *nested.list_parts(filled))
