"""Tokenizes each distinct word once, for tokenizers in which that cannot change an id.

A byte-level tokenizer splits text with a pattern before its model sees it. Between some pairs of
characters, such as a letter and a space, every pattern below splits, whatever surrounds them. None
looks behind, and only whitespace looks ahead. So where text is cut into words at those pairs, its
ids are those of the words, one after another.
"""

import json
import re
import unicodedata
from array import array
from string import ascii_letters, digits, punctuation, whitespace
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns.nested import Offsets
from feedmill.errors import import_extra
from feedmill.models import encoding
from feedmill.models.encoding import Encoded
from feedmill.models.saved_tokenizer import with_model

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = [
    "|".join([letters, numbers, rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*", _SPACES])
    for letters, slash in [
        (rf"{_CONTRACTION}|{_LEAD}\p{{L}}+", ""),
        (f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?", "/"),
        (f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*", "/"),
    ]
    for numbers in (r"\p{N}{1,3}", r"\p{N}")
]
"""Those of cl100k, o200k and Tekken, which many models share. GPT-2's is built into ByteLevel."""

# At most 29 MB.
_MOST_CACHED = 1 << 19
# The tokenizer takes over 100 bytes a token, until its result is dropped.
_BYTES_PER_TEXT, _TEXTS_PER_CALL = 2 << 10, 128
_NO_ID = 0xFFFFFFFF
# Unicode keeps it for a program's own use.
_SEPARATOR = "\uffff"


class WordTokenizer:
    """A tokenizer with a cache of each word's ids. It may run on many threads."""

    def __init__(self, tokenizer: Any, before: list[int], after: list[int]) -> None:
        self._tokenizer = tokenizer
        self.before, self.after = before, after
        """The special tokens that go around a text."""
        self._boundaries = _word_boundaries(tokenizer).tobytes()
        self._separating = _with_separator(tokenizer)
        self._cache = _native.WordCache(_MOST_CACHED)

    @classmethod
    def of(cls, tokenizer: Any) -> Self | None:
        """None unless the tokenizer is sure to treat each word alone."""
        if not _keeps_words_apart(tokenizer):
            return None
        bare, whole = tokenizer.encode("a", add_special_tokens=False).ids, tokenizer.encode("a")
        if not bare or whole.special_tokens_mask.count(0) != len(bare):
            return None
        return cls(tokenizer, *encoding.special_tokens_around(tokenizer))

    @property
    def trims_offsets(self) -> bool:
        """If so, a word alone has other offsets than within a text."""
        return any(
            each.get("trim_offsets") for each in _settings_of(self._tokenizer.post_processor)
        )

    def split(self, texts: pa.Array) -> tuple[Offsets, pa.Array]:
        """Each text's first word, and the words. `texts` are large strings, with no nulls."""
        firsts, offsets = _native.split_words(texts, self._boundaries)
        words = pa.LargeStringArray.from_buffers(offsets.size // 8 - 1, offsets, texts.buffers()[2])
        return np.frombuffer(firsts, np.int64), words

    def encode(self, texts: pa.Array, *, special: bool) -> Encoded:
        """`texts` are large strings, with no nulls."""
        if self._cache.is_full:
            # Frequent words are back after one batch. Other threads finish with the old cache.
            self._cache = _native.WordCache(_MOST_CACHED)
        lookup = _native.WordLookup(self._cache, texts, self._boundaries)
        self._teach(lookup)
        offsets, ids = lookup.encoded()
        encoded = Encoded(np.frombuffer(offsets, np.int64), np.frombuffer(ids, np.int32))
        return (
            encoding.with_special_tokens(encoded, self.before, self.after) if special else encoded
        )

    def _teach(self, lookup: _native.WordLookup) -> None:
        """Many words go in one text, since each object to or from the library takes the GIL."""
        if (twin := self._separating) is not None:
            ids = _ids_of(twin, lookup.unknown(_SEPARATOR, _BYTES_PER_TEXT), [])
            if lookup.learn(ids, twin.token_to_id(_SEPARATOR)):
                return
        # Where a word has the separator in it, each is a text of its own.
        lookup.learn(_ids_of(self._tokenizer, lookup.unknown("", 0), [_NO_ID]), _NO_ID)


def _ids_of(tokenizer: Any, texts: list[str], ending: list[int]) -> "array[int]":
    ids = array("I")
    for first in range(0, len(texts), _TEXTS_PER_CALL):
        some = texts[first : first + _TEXTS_PER_CALL]
        for each in tokenizer.encode_batch_fast(some, add_special_tokens=False):
            ids.fromlist(each.ids)
            ids.fromlist(ending)
    return ids


def _with_separator(tokenizer: Any) -> Any:
    """A twin with one token more, on each side of which it starts anew. None if it cannot be."""
    twin = with_model(tokenizer, tokenizer.model)
    added = tokenizer.get_added_tokens_decoder()
    is_same = repr(sorted(twin.get_added_tokens_decoder().items())) == repr(sorted(added.items()))
    if not is_same or any(_SEPARATOR in token.content for token in added.values()):
        return None
    twin.add_tokens([import_extra("tokenizers", "text").AddedToken(_SEPARATOR, normalized=False)])
    return twin


def _word_boundaries(tokenizer: Any) -> npt.NDArray[np.bool_]:
    """For each pair of bytes, whether a word ends between them."""
    # An apostrophe may go on with a word. Except in GPT-2's pattern, any other mark may start one.
    marks = punctuation.replace("'", "")
    has_own_pattern = any(each["type"] == "Split" for each in _settings_of(tokenizer.pre_tokenizer))
    pairs = np.zeros((256, 256), np.bool_)
    for before, after in [
        (ascii_letters, digits + marks + whitespace),
        (digits, ascii_letters + marks + whitespace),
        (punctuation, digits + " "),
        (marks, " " if has_own_pattern else ascii_letters),
    ]:
        pairs[np.ix_(list(before.encode()), list(after.encode()))] = True
    pairs[0x80:, ord(" ")] = True
    for token in tokenizer.get_added_tokens_decoder().values():
        content = list(f"{token.content}\0{unicodedata.normalize('NFD', token.content)}".encode())
        pairs[content[:-1], content[1:]] = False
    return pairs


def _keeps_words_apart(tokenizer: Any) -> bool:
    match _settings_of(tokenizer.pre_tokenizer):
        case [*splits, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": has_pattern}]:
            patterns = [each for each in splits if each["type"] != "Digits"]
        case _:
            return False
    return (
        type(tokenizer.model).__name__ == "BPE"
        and not tokenizer.model.unk_token
        and bool(patterns or has_pattern)
        and all(map(_has_known_pattern, patterns))
        and all(each["type"] == "NFC" for each in _settings_of(tokenizer.normalizer))
        and not any(
            token.rstrip or token.single_word or re.search(r"[^ \t\r\n] ", token.content)
            for token in tokenizer.get_added_tokens_decoder().values()
        )
    )


def _has_known_pattern(split: dict[str, Any]) -> bool:
    return (
        split["type"] == "Split"
        and split["pattern"].get("Regex") in PATTERNS
        and (split["behavior"], split["invert"]) in [("Isolated", False), ("Removed", True)]
    )


def _settings_of(component: Any) -> list[dict[str, Any]]:
    """A normalizer's, pre-tokenizer's or post-processor's settings, with sequences written out."""

    def flat(part: dict[str, Any]) -> list[dict[str, Any]]:
        if part["type"] != "Sequence":
            return [part]
        (members,) = (value for value in part.values() if isinstance(value, list))
        return [each for member in members for each in flat(member)]

    return [] if component is None else flat(json.loads(component.__getstate__()))
