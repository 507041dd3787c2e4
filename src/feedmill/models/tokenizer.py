"""Texts as ids, by words where that is safe, with a sample of every batch checked."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from operator import ne
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import tables
from feedmill.models import auto_tokenizer, encoding, turns
from feedmill.models.encoding import Encoded
from feedmill.models.labelling import Marked
from feedmill.models.saved_tokenizer import SavedTokenizer
from feedmill.models.turns import Mask
from feedmill.models.words import WordTokenizer
from feedmill.runtime import warning_counts
from feedmill.runtime.caching import once

# Whole texts take several times as long as words, so later batches give a smaller sample.
_FIRST_SAMPLE_BYTES, _SAMPLE_BYTES = 64 << 10, 4 << 10
_SAMPLED_CHARACTERS = 512

# For so few ids, lists hold the GIL less than the many calls that make and compare arrays.
_Lists = list[list[int]]

# A table that two steps share, as a preference pair's do, is stored once.
_tables: WeakValueDictionary[str, pa.Table] = WeakValueDictionary()


@dataclass(eq=False)
class Tokenizer:
    """It pickles, and may run on many threads. A RowError holds only the library's reason."""

    saved: SavedTokenizer
    auto_definition: str
    """AutoTokenizer's own, where it has another."""
    _is_checked: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {"saved": self.saved, "auto_definition": self.auto_definition}

    def to_table(self) -> pa.Table:
        """One row, which needs neither the model's files nor transformers."""
        rest = asdict(self.saved)
        row = {"definition": rest.pop("definition"), "auto_definition": self.auto_definition}
        table = pa.Table.from_pylist([row | {"rest": json.dumps(rest)}])
        return _tables.setdefault(tables.digest(table), table)

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        (row,) = table.to_pylist()
        saved = SavedTokenizer(definition=row["definition"], **json.loads(row["rest"]))
        return cls(saved, row["auto_definition"])

    @once
    def backend(self) -> Any:
        return self.saved.build()

    def encode(self, texts: pa.Array) -> Encoded:
        """With its special tokens. `texts` are large strings, with no nulls."""
        if (words := self._checked(texts, special=True)) is None:
            return encoding.encode(self.backend, texts, special=True)
        return words.encode(texts, special=True)

    def encode_marked(self, marked: Sequence[Marked], *, special: bool) -> tuple[Encoded, Mask]:
        """Also gives the tokens that have a character in a span. Special ones at the end count."""
        texts = pa.array([text for text, _ in marked], pa.large_string())
        encoded, mask = turns.encode(self.backend, self._checked(texts, special), texts, marked)
        if not special:
            return encoded, mask
        before, after = encoding.special_tokens_around(self.backend)
        marks = Encoded(encoded.offsets, mask.astype(np.int32))
        marks = encoding.with_special_tokens(marks, [0] * len(before), [1] * len(after))
        return encoding.with_special_tokens(encoded, before, after), marks.ids.astype(np.bool_)

    @once
    def _words(self) -> WordTokenizer | None:
        return WordTokenizer.of(self.backend)

    @once
    def _auto(self) -> Any:
        return auto_tokenizer.build(self.saved, self.auto_definition, self.backend)

    def _checked(self, texts: pa.Array, special: bool) -> WordTokenizer | None:
        """The way by words, unless it differs from whole texts in a sample of these."""
        words, was_checked = self._words, self._is_checked
        if words is None and not self.auto_definition:
            return None
        twin = self._auto if self.auto_definition else None
        sample = _sample(texts, _SAMPLE_BYTES if was_checked else _FIRST_SAMPLE_BYTES)
        try:
            whole = _ids_of(self.backend, sample, special)
            auto = None if twin is None else _ids_of(twin, sample, special)
        except Exception:  # The library raises nothing narrower. The batch will name the row.
            return None
        if auto is not None:
            self._compare_with_auto(whole, auto)
        if words is None or whole == _by_words(words, sample, special):
            self._is_checked = True
            return words
        vars(self)["_words"] = None
        warning_counts.add(
            f"{self.saved.name} gives other ids word by word than for whole texts, which "
            "tokenize uses from that sample on. Rows that came before it may have wrong ids: "
            "please report this, with the tokenizer.",
            was_checked,
        )
        return None

    def _compare_with_auto(self, ours: _Lists, theirs: _Lists) -> None:
        warning_counts.add(
            f"transformers' AutoTokenizer gives other ids than the tokenizer.json of "
            f"{self.saved.name}, which tokenize follows, for {{count}} of the sampled texts "
            "({share}). To serve with the ids that you train on, load the model's tokenizer with "
            "PreTrainedTokenizerFast.from_pretrained. To train on AutoTokenizer's, save it with "
            "save_pretrained, and name that folder.",
            sum(map(ne, ours, theirs)),
            len(ours),
        )


def _sample(texts: pa.Array, nbytes: int) -> list[str]:
    """Texts from all over the batch. Long ones give a part each, further and further in."""
    lengths = np.minimum(pc.binary_length(texts).to_numpy(), _SAMPLED_CHARACTERS)
    total = int(lengths.sum()) + 32 * len(texts)
    count = min(len(texts), nbytes * len(texts) // max(1, total))
    parts = []
    for number in range(count):
        text = texts[number * (len(texts) - 1) // max(1, count - 1)].as_py()
        start = max(0, len(text) - _SAMPLED_CHARACTERS) * (number % 8) // 7
        parts.append(text[start : start + _SAMPLED_CHARACTERS])
    return parts


def _ids_of(backend: Any, sample: list[str], special: bool) -> _Lists:
    return [each.ids for each in backend.encode_batch_fast(sample, add_special_tokens=special)]


def _by_words(words: WordTokenizer, sample: list[str], special: bool) -> _Lists:
    offsets, ids = words.encode(pa.array(sample, pa.large_string()), special=special)
    return [ids[start:stop].tolist() for start, stop in pairwise(offsets.tolist())]
