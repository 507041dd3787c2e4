"""embed: adds each text's or image's vector from a frozen encoder."""

from collections.abc import Container, Iterable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from feedmill.columns import casting, names, nested
from feedmill.columns.images import encoded, header, thumbnails
from feedmill.engines.engine import THREADS, Heavy
from feedmill.errors import RowError, UsageError, import_extra, quoted, shown, warn
from feedmill.plan.checkpoint import checkpointed
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import UNRECORDED, AddingStep, Record, check_new_column
from feedmill.plan.workspace import Workspace
from feedmill.runtime import warning_counts
from feedmill.runtime.arguments import flag, one_of
from feedmill.steps.select import Select

if TYPE_CHECKING:
    from feedmill.models.batching import Integers
    from feedmill.models.encoder import Settings
    from feedmill.models.loading import Floats

_LIBRARIES = ("torch", "transformers", "sentence-transformers", "tokenizers")
_IMAGE_LIBRARIES = ("torch", "transformers", "pillow", "simplejpeg")


@dataclass(eq=False)
class Embed(AddingStep):
    name, needs_model = "embed", True

    model: Any
    revision: str = field(default="", kw_only=True)
    prefix: str | None
    dtype: Any
    precision: Any
    trust_remote_code: bool
    images: bool = field(default=False, kw_only=True)
    before: Plan | None = field(default=None, kw_only=True, metadata=UNRECORDED)
    """The rows that it is first called on. With them, it works out `images` for itself."""
    device: Any = field(default=None, metadata=UNRECORDED)
    """So a write may resume on another."""
    saved: Record | None = field(default=None, metadata=UNRECORDED)
    """What it `found` when it first ran. With that, the model is loaded only if it is needed."""

    def __post_init__(self) -> None:
        names.require(self.column, self.input_schema.names)
        held = self.input_schema.field(self.column).type
        if not (nested.may_be_text(held) or encoded.is_image(held)):
            raise UsageError(
                f"column {quoted(self.column)} is {nested.unwrapped_type(held)}. Name a column of "
                "text, or of one encoded image to a row."
            )
        check_new_column(self.into, self.input_schema)
        self.dtype = _float_type("dtype", self.dtype, ["float32", "float16", "float64"])
        self.precision = _float_type(
            "precision", self.precision, ["float32", "float16", "bfloat16"]
        )
        if not isinstance(self.prefix, str | None):
            raise UsageError(f'prefix must be text such as "query: ", not {shown(self.prefix)}.')
        self.trust_remote_code = flag("trust_remote_code", self.trust_remote_code)
        if self.before:
            self.images, self.before = self._takes_images(held, self.before), None
        if not (encoded.is_image(held) if self.images else nested.may_be_text(held)):
            wanted = "encoded images" if self.images else "text"
            raise UsageError(f"column {quoted(self.column)} is {held}. Name a column of {wanted}.")
        if self.images and self.prefix:
            raise UsageError(
                f"prefix is for text, and column {quoted(self.column)} holds images. Leave it out."
            )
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
            if self.prefix is None:
                self.prefix = "" if self.images else self._encoder.default_prefix
        self._size = self.saved["size"] if self.saved else self._encoder.size
        kind = pa.list_(pa.type_for_alias(self.dtype), self._size)
        self.schema = self.input_schema.append(pa.field(self.into, kind))

    def _takes_images(self, held: pa.DataType, before: Plan) -> bool:
        """Bytes are whatever the model takes. For one that takes both, the first value tells."""
        files = self._settings.files
        from feedmill.models import image_models

        only_images = image_models.takes_only_images(files)
        if only_images and not encoded.is_image(held):
            raise UsageError(
                f"the model {files.name} does not take text, and column {quoted(self.column)} is "
                f"{held}.\nUse a text encoder. If the column holds images' paths, add their files "
                f"with read_files({quoted(self.column)}), and embed those."
            )
        if only_images or not nested.may_be_text(held):
            return True
        return (
            nested.is_binary(nested.unwrapped_type(held))
            and image_models.may_take_images(files)
            and not _is_utf8(_first_value(before.then(Select(before.schema, [self.column]))))
        )

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        return _IMAGE_LIBRARIES if self.images else _LIBRARIES

    @cached_property
    def checkpoint_rows(self) -> int:
        return int(self._encoder.checkpoint_rows)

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
        for module in ("torch", "transformers"):
            import_extra(module, "embed")
        from feedmill.models import devices, encoder, files

        device = devices.checked(self.device)
        if self.saved:
            found = files.ModelFiles.find_again(self.model, self.revision, self.saved["contents"])
        else:
            found = files.ModelFiles.find(self.model)
        return encoder.Settings(found, device, self.precision, self.trust_remote_code)

    @cached_property
    def _encoder(self) -> Any:
        settings = self._settings  # First, since it names a missing extra.
        from feedmill.models.encoder import encoder_for

        if self.images:
            header.check_installed()
            from feedmill.models.image import ImageEncoder

            return encoder_for(ImageEncoder, settings)
        import_extra("sentence_transformers", "embed")
        from feedmill.models.text import TextEncoder

        return encoder_for(TextEncoder, settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    def make(self, given: pa.Array) -> pa.Array:
        if self.images:
            given = encoded.as_bytes(given, self.column)
        else:
            given = self._as_text(nested.unwrapped(given))
        size = self._encoder.size
        values = np.zeros((len(given), size), self.dtype)
        distinct = given.dictionary_encode()
        rows = np.flatnonzero(given.is_valid())
        if len(rows):
            indices = distinct.indices.drop_null().to_numpy()
            try:
                values[rows] = self._vectors(distinct.dictionary, indices)
            except RowError as error:
                row = int(rows[np.argmax(indices == error.row)])
                raise RowError(row, error.problem) from error.__cause__
        return nested.fixed_size_list_of(given, pa.array(values.reshape(-1)), size)

    def _vectors(self, distinct: pa.Array, indices: "Integers") -> "Floats":
        if self.images:
            vectors = self._encoder.encode(encoded.contents(distinct), self.column, self.dtype)
        else:
            texts = distinct.to_pylist()
            vectors, was_cut = self._encoder.encode(texts, self.prefix or "", self.dtype)
            if cut := int(was_cut[indices].sum()):
                warning_counts.add(self._cut_message(), cut)
        by_row: Floats = vectors[indices]
        return by_row

    def _as_text(self, given: pa.Array) -> pa.Array:
        try:
            return casting.cast(given, pa.large_string(), self.column)
        except RowError as error:
            if not thumbnails.image_format(given[error.row].as_py()):
                raise
            from feedmill.models.image_models import AN_ENCODER, may_take_images

            if may_take_images(self._settings.files):
                why = "its first value is text.\nLeave out either the texts or the images."
            else:
                why = f"the model {self.model} takes no images.\nUse {AN_ENCODER}."
            raise RowError(
                error.row, f"column {quoted(self.column)} holds an image here, but {why}"
            ) from None

    def _cut_message(self) -> str:
        limit = self._encoder.most_tokens
        length = f"maximum length of {limit:,} tokens" if limit else "maximum length"
        return (
            f"embed cut {{count}} of the texts in column {quoted(self.column)} to the model's "
            f"{length}. To embed all of a long text, split it first."
        )


def _first_value(plan: Plan) -> bytes:
    """The first that is not null, in a plan of one column. It is empty if there is none."""

    def first(batches: Iterable[pa.RecordBatch]) -> bytes | None:
        values = (value.as_py() for batch in batches for value in nested.unwrapped(batch[0]))
        return next((value for value in values if value is not None), None)

    with warning_counts.collected():
        if (found := first(plan.sample().to_batches())) is None:
            with closing(plan.pipeline.stream(lambda batch: batch)) as batches:
                found = first(batches)
    return found or b""


def _is_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def _float_type(option: str, given: Any, choices: list[str]) -> str:
    """Takes a name, or numpy's, Arrow's or torch's type."""
    if isinstance(given, pa.DataType) and pa.types.is_floating(given):
        given = f"float{given.bit_width}"
    name = str(getattr(given, "__name__", given)).removeprefix("torch.")
    one_of(option, name, choices)
    return name
