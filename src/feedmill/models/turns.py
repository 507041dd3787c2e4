"""Tokenizes rendered chats, and finds the tokens that have a character in an assistant's turn."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns import nested
from feedmill.columns.nested import Offsets
from feedmill.models import encoding, words
from feedmill.models.encoding import Encoded
from feedmill.models.labelling import Marked

Mask = npt.NDArray[np.bool_]


def encode(
    tokenizer: object,
    by_word: words.WordTokenizer | None,
    texts: pa.Array,
    marked: Sequence[Marked],
) -> tuple[Encoded, Mask]:
    """`texts` are those of `marked`. Adds no special tokens."""
    is_by_word = by_word is not None and not by_word.trims_offsets
    # Positions count through all the texts. A gap after each is for a trimmed offset to fall in.
    origins = nested.offsets_of([len(text) + (not is_by_word) for text, _ in marked])
    spans = [
        (origin + start, origin + stop)
        for origin, (_, own) in zip(origins.tolist(), marked, strict=False)
        for start, stop in own
        if start < stop
    ]
    turns = np.array(spans, np.int64).reshape(-1, 2).T
    if by_word is None or not is_by_word:
        encoded, within = encoding.encode_with_spans(tokenizer, texts)
        starts, stops = within + np.repeat(origins[:-1], np.diff(encoded.offsets))
        return encoded, _overlap(starts, stops, turns)

    firsts, each_word = by_word.split(texts)
    offsets, ids = by_word.encode(each_word, special=False)
    running = encoding.character_offsets(each_word)
    # The words in which each turn starts and stops.
    edges = np.searchsorted(running, turns - [[0], [1]], side="right") - 1
    runs = np.diff(offsets[edges.T.ravel()], prepend=0, append=len(ids))
    in_turn = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    # Offsets are slow to get, and only those words need them. Most are the same in every chat.
    edges = np.unique(edges)
    distinct = each_word.take(edges).dictionary_encode()
    (known, _), within = encoding.encode_with_spans(tokenizer, distinct.dictionary)
    counts = offsets[edges + 1] - offsets[edges]
    places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    within = within[:, np.repeat(known[distinct.indices.to_numpy()], counts) + places]
    starts, stops = within + np.repeat(running[edges], counts)
    in_turn[np.repeat(offsets[edges], counts) + places] = _overlap(starts, stops, turns)
    return Encoded(offsets[firsts], ids), in_turn


def with_eos(encoded: Encoded, in_turn: Mask, eos: int) -> tuple[Encoded, Mask]:
    """Adds `eos` to each chat that ends otherwise. It is in a turn if the token before is."""
    offsets, ids = encoded
    # Counted from 1, so that 0 can stand for the last token of a chat that has none.
    lasts = np.where(np.diff(offsets) > 0, offsets[1:], 0)
    lacks = np.insert(ids, 0, -1)[lasts] != eos
    ends = offsets[1:][lacks]
    in_turn = np.insert(in_turn, ends, np.insert(in_turn, 0, False)[lasts[lacks]])
    return Encoded(offsets + np.insert(np.cumsum(lacks), 0, 0), np.insert(ids, ends, eos)), in_turn


def _overlap(starts: Offsets, stops: Offsets, turns: Offsets) -> Mask:
    """`turns` is a row of starts and a row of stops, in order."""
    return np.searchsorted(turns[0], stops) > np.searchsorted(turns[1], starts, side="right")
