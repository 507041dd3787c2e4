"""embed: adds each text's vector from a frozen encoder."""

from collections.abc import Container
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, nested
from feedmill.engines.engine import THREADS, Heavy
from feedmill.errors import RowError, UsageError, import_extra, quoted, shown, warn
from feedmill.plan.checkpoint import checkpointed
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.step import UNRECORDED, AddingStep, Record
from feedmill.plan.workspace import Workspace
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag, one_of

if TYPE_CHECKING:
    from feedmill.models.text import Settings, TextEncoder


@dataclass(eq=False)
class Embed(AddingStep):
    name, needs_model = "embed", True
    libraries = ("torch", "transformers", "sentence-transformers", "tokenizers")

    model: Any
    revision: str = field(default="", kw_only=True)
    prefix: str | None
    dtype: Any
    precision: Any
    trust_remote_code: bool
    device: Any = field(default=None, metadata=UNRECORDED)
    """So a write may resume on another."""
    saved: Record | None = field(default=None, metadata=UNRECORDED)
    """What it `found` when it first ran. With that, the model is loaded only if it is needed."""

    def __post_init__(self) -> None:
        self.check("text")
        self.dtype = _float_type("dtype", self.dtype, ["float32", "float16", "float64"])
        self.precision = _float_type(
            "precision", self.precision, ["float32", "float16", "bfloat16"]
        )
        if not isinstance(self.prefix, str | None):
            raise UsageError(f'prefix must be text such as "query: ", not {shown(self.prefix)}.')
        self.trust_remote_code = flag("trust_remote_code", self.trust_remote_code)
        if not self.saved:
            found = self._settings.files
            self.model, self.revision = found.name, found.revision
            self.device = self._settings.device
            if self._encoder.has_unused_code:
                warn(
                    f"the model {found.name} comes with code of its own, which was not run: "
                    "transformers' class stands in, and may give other vectors. If you trust the "
                    "code, pass trust_remote_code=True or --trust-remote-code."
                )
            self.prefix = self._encoder.default_prefix if self.prefix is None else self.prefix
        self._size = self.saved["size"] if self.saved else self._encoder.size
        kind = pa.list_(pa.type_for_alias(self.dtype), self._size)
        self.schema = self.input_schema.append(pa.field(self.into, kind))

    @cached_property
    def checkpoint_rows(self) -> int:
        return self._encoder.checkpoint_rows

    def check_ready(self) -> None:
        self._encoder  # noqa: B018 (a fault shows now, and not in the first request)

    def found(self, counted: Container[str]) -> Record:
        if self.saved:
            return self.saved
        from feedmill.models.files import contents_of

        return {"size": self._size, "contents": contents_of(self._settings.files)}

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        if not workspace.checkpoints:
            return rows.then(self)
        step = self if workspace.engine is THREADS else self._for_cluster()
        return checkpointed(rows, step, workspace, self.checkpoint_rows, self.heavy)

    @property
    def heavy(self) -> Heavy:
        kind = (self.device or "").partition(":")[0]
        return "cpu" if kind == "cpu" else "cuda" if kind == "cuda" else "best"

    def _for_cluster(self) -> "Embed":
        """A worker sees only the GPU that it is given, as cuda:0."""
        if self.heavy != "cuda" or self.device in ("cuda", "cuda:0"):
            return self
        warn(
            f"the cluster chooses each worker's GPU, so embed takes {quoted(self.device)} as "
            '"cuda". To keep a GPU free, leave it out of CUDA_VISIBLE_DEVICES when its node starts.'
        )
        step = copy(self)
        step.device, step._settings = "cuda", replace(self._settings, device="cuda")
        return step

    @cached_property
    def _settings(self) -> "Settings":
        for module in ("torch", "transformers", "sentence_transformers"):
            import_extra(module, "embed")
        from feedmill.models import devices, files, text

        device = devices.checked(self.device)
        if self.saved:
            found = files.ModelFiles.find_again(self.model, self.revision, self.saved["contents"])
        else:
            found = files.ModelFiles.find(self.model)
        return text.Settings(found, device, self.precision, self.trust_remote_code)

    @cached_property
    def _encoder(self) -> "TextEncoder":
        settings = self._settings  # First, since it names a missing extra.
        from feedmill.models.text import encoder_for

        return encoder_for(settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    def make(self, texts: pa.Array) -> pa.Array:
        texts = casting.cast(nested.unwrapped(texts), pa.large_string(), self.column)
        size = self._encoder.size
        values = np.zeros((len(texts), size), self.dtype)
        distinct = texts.dictionary_encode()
        rows = np.flatnonzero(texts.is_valid())
        if len(rows):
            indices = distinct.indices.drop_null().to_numpy()
            try:
                vectors, was_cut = self._encoder.encode(
                    distinct.dictionary.to_pylist(), self.prefix or "", self.dtype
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
            f"embed cut {{count}} of the texts in column {quoted(self.column)} to the model's "
            f"{length}. To embed all of a long text, split it first."
        )


def _float_type(option: str, given: Any, choices: list[str]) -> str:
    """Takes a name, or numpy's, Arrow's or torch's type."""
    if isinstance(given, pa.DataType) and pa.types.is_floating(given):
        given = f"float{given.bit_width}"
    name = str(getattr(given, "__name__", given)).removeprefix("torch.")
    one_of(option, name, choices)
    return name
