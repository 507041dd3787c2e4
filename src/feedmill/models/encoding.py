"""Calls a Hugging Face tokenizer on an array of texts, and gives flat arrays back."""

from array import array
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import nested, sizes
from feedmill.columns.nested import Offsets
from feedmill.errors import RowError
from feedmill.storage import reason

Ids = npt.NDArray[np.int32]

# The tokenizer takes over 100 bytes a token, and as much as ten tokens for each text, until its
# result is dropped.
_BYTES_PER_CALL = 1 << 18
_OVERHEAD_PER_TEXT = 32


class Encoded(NamedTuple):
    offsets: Offsets
    """Of each text's tokens."""
    ids: Ids


def encode(tokenizer: Any, texts: pa.Array, *, special: bool) -> Encoded:
    """`texts` has no nulls. A RowError holds only the tokenizer's reason."""
    return concatenate(
        list(map(_ids_of, _encode_in_batches(tokenizer.encode_batch_fast, texts, special)))
    )


def encode_with_spans(tokenizer: Any, texts: pa.Array) -> tuple[Encoded, Offsets]:
    """Adds no special tokens. Also gives the tokens' spans in characters of their own text, as a
    row of starts and a row of stops."""
    parts, spans = [], [np.zeros(0, np.int64)]
    for found in _encode_in_batches(tokenizer.encode_batch, texts, special=False):
        parts.append(_ids_of(found))
        pairs = chain.from_iterable(each.offsets for each in found)
        spans.append(np.fromiter(chain.from_iterable(pairs), np.int64, 2 * len(parts[-1][1])))
    starts, stops = np.concatenate(spans).reshape(-1, 2).T
    # Some tokenizers trim spaces from the offsets, which leaves a space's token an empty span.
    return concatenate(parts), np.stack([np.minimum(starts, stops - 1), stops])


def character_offsets(texts: pa.Array) -> Offsets:
    """Like Arrow's offsets, but in characters."""
    return nested.offsets_of(pc.utf8_length(texts).to_numpy())


def special_tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Those that go before a text, and after."""
    whole = tokenizer.encode("a")
    own = np.flatnonzero(np.equal(whole.special_tokens_mask, 0))
    first, end = (own[0], own[-1] + 1) if len(own) else (len(whole), len(whole))
    return whole.ids[:first], whole.ids[end:]


def with_special_tokens(encoded: Encoded, before: list[int], after: list[int]) -> Encoded:
    """With `before` and `after` around each text's ids."""
    offsets, ids = encoded
    if not (added := before + after):
        return encoded
    places = np.stack([offsets[:-1]] * len(before) + [offsets[1:]] * len(after), axis=1)
    ids = np.insert(ids, places.ravel(), np.tile(np.array(added, np.int32), len(places)))
    return Encoded(offsets + np.arange(len(offsets)) * len(added), ids)


def _encode_in_batches(
    call: Callable[..., list[Any]], texts: pa.Array, special: bool
) -> Iterator[list[Any]]:
    def encoded(start: int, stop: int) -> list[Any]:
        try:
            return call(texts[start:stop].to_pylist(), add_special_tokens=special)
        except Exception as error:  # The library raises nothing narrower, and names no text.
            if stop - start > 1:
                return [each for row in range(start, stop) for each in encoded(row, row + 1)]
            raise RowError(start, reason(error)) from error

    running = nested.offsets_of(pc.binary_length(texts).to_numpy() + _OVERHEAD_PER_TEXT)
    return (encoded(*span) for span in pairwise(sizes.cuts(running, _BYTES_PER_CALL)))


def _ids_of(found: list[Any]) -> tuple[Offsets, Ids]:
    lengths = np.fromiter(map(len, found), np.int64, len(found))
    # Of all ways from lists to an array, this holds the GIL least.
    ids = array("I")
    for each in found:
        ids.fromlist(each.ids)
    return lengths, np.frombuffer(ids, np.int32)


def concatenate(parts: list[tuple[Offsets, Ids]]) -> Encoded:
    """Each part is some texts' lengths, and their ids."""
    none = np.zeros(0, np.int64), np.zeros(0, np.int32)
    lengths, ids = map(np.concatenate, zip(none, *parts, strict=True))
    return Encoded(nested.offsets_of(lengths), ids)
