"""Tokenizes rendered chats, and finds the tokens that have a character in an assistant's turn."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill.columns.nested import Offsets
from feedmill.models import encoding, words
from feedmill.models.encoding import Encoded
from feedmill.models.labelling import Span

Mask = npt.NDArray[np.bool_]


def encode(
    tokenizer: object, by_word: words.WordTokenizer | None, chats: Sequence[tuple[str, list[Span]]]
) -> tuple[Encoded, Mask]:
    """A template writes its own special tokens, so none are added."""
    texts = pa.array([text for text, _ in chats], pa.large_string())
    # Positions count through all the texts. A gap follows each, for a trimmed offset to fall in.
    origins = encoding.character_offsets(texts) + np.arange(len(texts) + 1)
    spans = [
        (origin + start, origin + stop)
        for origin, (_, own) in zip(origins.tolist(), chats, strict=False)
        for start, stop in own
        if start < stop
    ]
    turns = np.array(spans, np.int64).reshape(-1, 2).T
    if by_word is None or by_word.trims_offsets:
        return _by_offsets(tokenizer, texts, origins[:-1], turns)

    firsts, each_word = by_word.split(texts)
    offsets, ids = by_word.encode(each_word)
    running = encoding.character_offsets(each_word)
    gaps = np.repeat(np.arange(len(texts)), np.diff(firsts))
    starts, stops = running[:-1] + gaps, running[1:] + gaps
    in_turn = np.repeat(_overlap(starts, stops, turns), np.diff(offsets))
    # Offsets are slow to get, and only a word in which a turn starts or stops needs them.
    edges = np.unique(np.searchsorted(starts, turns.ravel(), side="right") - 1)
    (edge_offsets, _), edge_in_turn = _by_offsets(
        tokenizer, each_word.take(edges), starts[edges], turns
    )
    tokens = np.repeat(offsets[edges] - edge_offsets[:-1], np.diff(edge_offsets)) + np.arange(
        edge_offsets[-1]
    )
    in_turn[tokens] = edge_in_turn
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


def _by_offsets(
    tokenizer: object, texts: pa.Array, origins: Offsets, turns: Offsets
) -> tuple[Encoded, Mask]:
    encoded, spans = encoding.encode_with_spans(tokenizer, texts)
    starts, stops = spans + np.repeat(origins, np.diff(encoded.offsets))
    return encoded, _overlap(starts, stops, turns)


def _overlap(starts: Offsets, stops: Offsets, turns: Offsets) -> Mask:
    """`turns` is a row of starts and a row of stops, in order."""
    return np.searchsorted(turns[0], stops) > np.searchsorted(turns[1], starts, side="right")
