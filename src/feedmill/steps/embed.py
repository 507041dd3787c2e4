"""embed: adds each text's vector from a frozen encoder."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, nested
from feedmill.errors import RowError, UsageError, import_extra, quoted, shown, warn
from feedmill.plan.step import check_text_and_new_column
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag, one_of

if TYPE_CHECKING:
    from feedmill.models.text import TextEncoder


class Embed:
    def __init__(
        self,
        schema: pa.Schema,
        column: str,
        model: str | os.PathLike[str],
        *,
        into: str,
        dtype: Any,
        device: Any,
        prefix: str | None,
        precision: Any,
        trust_remote_code: bool,
    ) -> None:
        check_text_and_new_column(schema, column, "text", into)
        self._dtype = _float_type("dtype", dtype, ["float32", "float16", "float64"])
        precision = _float_type("precision", precision, ["float32", "float16", "bfloat16"])
        if not isinstance(prefix, str | None):
            raise UsageError(f'prefix must be text such as "query: ", not {shown(prefix)}.')
        trust_remote_code = flag("trust_remote_code", trust_remote_code)
        for module in ("torch", "transformers", "sentence_transformers"):
            import_extra(module, "embed")
        from feedmill.models import devices, files, text

        device = devices.checked(device)
        found = files.ModelFiles.find(model)
        self._settings = text.Settings(found, device, precision, trust_remote_code)
        if self._encoder.has_unused_code:
            warn(
                f"the model {found.name} comes with code of its own, which was not run: "
                "transformers' class stands in, and may give other vectors. If you trust the "
                "code, pass trust_remote_code=True or --trust-remote-code."
            )
        self._column, self._into = column, into
        self._prefix = self._encoder.default_prefix if prefix is None else prefix
        kind = pa.list_(pa.type_for_alias(self._dtype), self._encoder.size)
        self.schema = schema.append(pa.field(into, kind))
        self.checkpoint_rows = self._encoder.checkpoint_rows
        self.uses_gpu = device is None or not device.startswith("cpu")
        self.description: dict[str, Any] = {
            "step": "embed",
            "column": column,
            "into": into,
            "model": found.name,
            "revision": found.revision,
            "prefix": self._prefix,
            "dtype": self._dtype,
            "precision": precision,
        }
        # Not the device, so that a write may resume on another.
        self.identity = [self.description, found.identity("sentence-transformers", "tokenizers")]

    @cached_property
    def _encoder(self) -> "TextEncoder":
        from feedmill.models.text import encoder_for

        return encoder_for(self._settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    def needs(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self._column if name == self._into else name for name in wanted))

    def vocab_sizes(self, before: Mapping[str, int]) -> Mapping[str, int]:
        return before

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self._into not in wanted:
            return batch
        texts = nested.unwrapped(batch.column(self._column))
        vectors = self._vectors(casting.cast(texts, pa.large_string(), self._column))
        return batch.select(self.needs(wanted)).append_column(self._into, vectors)

    def _vectors(self, texts: pa.Array) -> pa.Array:
        size = self._encoder.size
        values = np.zeros((len(texts), size), self._dtype)
        distinct = texts.dictionary_encode()
        rows = np.flatnonzero(texts.is_valid())
        if len(rows):
            indices = distinct.indices.drop_null().to_numpy()
            try:
                vectors, was_cut = self._encoder.encode(
                    distinct.dictionary.to_pylist(), self._prefix, self._dtype
                )
            except RowError as error:
                row = int(rows[np.argmax(indices == error.row)])
                raise RowError(row, error.problem) from error.__cause__
            values[rows] = vectors[indices]
            if cut := int(was_cut[indices].sum()):
                warning_counts.add(self._cut_message(), cut)
        return nested.fixed_size_list_of(texts, pa.array(values.reshape(-1)), size)

    def _cut_message(self) -> str:
        limit = self._encoder.most_tokens
        length = f"maximum length of {limit:,} tokens" if limit else "maximum length"
        return (
            f"embed cut {{count}} of the texts in column {quoted(self._column)} to the model's "
            f"{length}. To embed all of a long text, split it first."
        )


def _float_type(option: str, given: Any, choices: list[str]) -> str:
    """Takes a name, or numpy's, Arrow's or torch's type."""
    if isinstance(given, pa.DataType) and pa.types.is_floating(given):
        given = f"float{given.bit_width}"
    name = str(getattr(given, "__name__", given)).removeprefix("torch.")
    one_of(option, name, choices)
    return name
