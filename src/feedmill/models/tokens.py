"""Turns texts into a sentence-transformers model's inputs, a batch of any rows at a time."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import tokenizers
import torch
from sentence_transformers.base.modules import Transformer

from feedmill.columns.nested import offsets_of
from feedmill.columns.sizes import cuts
from feedmill.models.batching import Integers
from feedmill.runtime import parallel

Features = dict[str, Any]

_SAMPLE_TEXT = "  Is THIS, at 9:30, the café's last crème brûlée?\n"
_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids"}
_CHARACTERS_PER_CHUNK = 1 << 16
_CHARACTERS_PER_TOKEN = 4
# Above this, a maximum length is transformers' way to say that there is none.
_NO_LIMIT = 1 << 30


@dataclass(frozen=True)
class Tokens:
    lengths: Integers
    was_cut: npt.NDArray[np.bool_]
    features: Callable[[Integers], Features]


def most_tokens(model: Any) -> int | None:
    limit = model.max_seq_length
    return int(limit) if limit is not None and 0 < limit < _NO_LIMIT else None


def tokenizer_of(model: Any, prefix: str) -> Callable[[list[str]], Tokens]:
    tokenizer = getattr(model[0], "tokenizer", None)
    if getattr(tokenizer, "pad_token", "") is None:
        # As for GPT-2. Padding is masked, so any token will do.
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token  # type: ignore[union-attr]
    general = _ModelTokenizer(model, prefix)
    first = model[0]
    if (
        type(first) is Transformer
        and first.transformer_task == "feature-extraction"
        and list(first.modality_config) == ["text"]
        and not first.processing_kwargs
        and getattr(tokenizer, "is_fast", False)
    ):
        expected = general.example
        direct = _DirectTokenizer(model, prefix, expected)
        found = direct.tokenize([_SAMPLE_TEXT]).features(np.arange(1))
        if all(np.array_equal(found.get(key, ()), value) for key, value in expected.items()):
            return direct.tokenize
    return general.tokenize


class _DirectTokenizer:
    """Tokenizes each text once, and pads with numpy. It serves nearly every model."""

    def __init__(self, model: Any, prefix: str, example: Features) -> None:
        wrapper = model.tokenizer
        self._tokenizer = tokenizers.Tokenizer.from_str(wrapper.backend_tokenizer.to_str())
        self._tokenizer.encode_special_tokens = wrapper.split_special_tokens
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if limit := most_tokens(model):
            self._tokenizer.enable_truncation(limit, direction=wrapper.truncation_side)
        self._prefix = prefix
        pads = {"input_ids": wrapper.pad_token_id, "token_type_ids": wrapper.pad_token_type_id}
        self._pads = {key: pad for key, pad in pads.items() if key in example}
        self._constants = {k: v for k, v in example.items() if not isinstance(v, torch.Tensor)}

    def tokenize(self, texts: list[str]) -> Tokens:
        parts = list(parallel.ordered(self._encode, _chunks(texts)))
        lengths, was_cut, *values = (np.concatenate(each) for each in zip(*parts, strict=True))
        return Tokens(lengths, was_cut, partial(self._padded, offsets_of(lengths), values))

    def _encode(self, texts: list[str]) -> list[npt.NDArray[Any]]:
        found = self._tokenizer.encode_batch_fast([self._prefix + text for text in texts])
        return [
            np.array([len(each) for each in found], np.int64),
            np.array([bool(each.overflowing) for each in found]),
            *(
                np.array([id for each in found for id in getattr(each, _FIELDS[key])], np.int32)
                for key in self._pads
            ),
        ]

    def _padded(self, offsets: Integers, values: list[Integers], rows: Integers) -> Features:
        """Pads on the right, where it moves no token's position."""
        lengths = offsets[rows + 1] - offsets[rows]
        columns = np.arange(max(1, lengths.max()))
        mask = columns < lengths[:, None]
        indices = (offsets[rows, None] + columns)[mask]
        features = {**self._constants, "attention_mask": torch.from_numpy(mask.astype(np.int64))}
        for (key, pad), flat in zip(self._pads.items(), values, strict=True):
            padded = np.full(mask.shape, pad, np.int64)
            padded[mask] = flat[indices]
            features[key] = torch.from_numpy(padded)
        return features


class _ModelTokenizer:
    """Calls the model's `preprocess`: for chat templates, routers, static embeddings, own code."""

    def __init__(self, model: Any, prefix: str) -> None:
        self._model, self._prefix = model, prefix
        # Otherwise a text that looks like an image's path or address would be fetched.
        self._names_modality = isinstance(model[0], Transformer) or not {*model.modalities} <= {
            "text"
        }
        # A call may change the tokenizer's settings.
        self._lock = threading.Lock()
        self.example = self.preprocess([_SAMPLE_TEXT])

    def tokenize(self, texts: list[str]) -> Tokens:
        if "attention_mask" in self.example:
            lengths = self._lengths(texts)
            whole = {"text": {"truncation": False, "max_length": None}}
            was_cut = self._lengths(texts, processing_kwargs=whole) > lengths
        else:
            lengths = np.array([len(text) // _CHARACTERS_PER_TOKEN + 1 for text in texts], np.int64)
            was_cut = self._overflows(texts)
        return Tokens(lengths, was_cut, lambda rows: self.preprocess([texts[i] for i in rows]))

    def preprocess(self, texts: list[str], **options: Any) -> Features:
        inputs = [{"text": text} for text in texts] if self._names_modality else texts
        with self._lock:
            return dict(self._model.preprocess(inputs, prompt=self._prefix or None, **options))

    def _lengths(self, texts: list[str], **options: Any) -> Integers:
        masks = (
            self.preprocess(chunk, **options)["attention_mask"] for chunk in _chunks(texts, 32)
        )
        return np.concatenate([mask.numpy().sum(axis=1, dtype=np.int64) for mask in masks])

    def _overflows(self, texts: list[str]) -> npt.NDArray[np.bool_]:
        tokenizer = getattr(self._model[0], "tokenizer", None)
        if not isinstance(tokenizer, tokenizers.Tokenizer) or not tokenizer.truncation:
            return np.zeros(len(texts), bool)
        found = (tokenizer.encode(self._prefix + text, add_special_tokens=False) for text in texts)
        return np.array([bool(each.overflowing) for each in found])


def _chunks(texts: list[str], most: int = 4096) -> Iterator[list[str]]:
    """A tokenizer's results take a hundred times the text's memory, so few are made at once."""
    least = _CHARACTERS_PER_CHUNK // most
    running = offsets_of([max(len(text), least) for text in texts])
    return (texts[start:stop] for start, stop in pairwise(cuts(running, _CHARACTERS_PER_CHUNK)))
