"""The lazy plan: a source and a list of steps."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from feedmill.appending.append import append as append_rows
from feedmill.columns import features, fields, invalid, meaning, numeric
from feedmill.columns.names import Names, flatten, match
from feedmill.columns.types import TypeLike
from feedmill.engines.engine import cluster
from feedmill.errors import RowError, UsageError, shown
from feedmill.formats.options import ReadOptions
from feedmill.formats.table import check_write_options
from feedmill.formats.tfrecord.layout import lay_out
from feedmill.formats.tfrecord.writer import Encoder, each_record
from feedmill.manifest.manifest import Manifest
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.plan.step import Step
from feedmill.runtime.arguments import by_column, flag, whole_number
from feedmill.sources.by_shard import total
from feedmill.sources.frames import to_pandas
from feedmill.sources.opening import open_source
from feedmill.sources.stream import StreamSource
from feedmill.steps.bucketize import Bucketize
from feedmill.steps.cast import Cast
from feedmill.steps.clip import Clip
from feedmill.steps.count_tiles import CountTiles
from feedmill.steps.cross import Cross
from feedmill.steps.dedup import Dedup
from feedmill.steps.drop import Drop
from feedmill.steps.fill_null import FillNull
from feedmill.steps.filter import Filter, matching, with_compared_columns
from feedmill.steps.hash import ALL_BUCKETS, Hash
from feedmill.steps.log1p import Log1p
from feedmill.steps.lookup import Lookup
from feedmill.steps.map import BatchFunction, Map
from feedmill.steps.normalize import Normalize
from feedmill.steps.read_files import ReadFiles
from feedmill.steps.rename import Rename
from feedmill.steps.resize_images import ResizeImages
from feedmill.steps.sample import Sample
from feedmill.steps.select import Select
from feedmill.steps.shuffle import Shuffle
from feedmill.steps.split import split
from feedmill.steps.split_text import SplitText
from feedmill.steps.to_chat import ToChat
from feedmill.steps.vocab import Vocab
from feedmill.writing.single_file import FileOptions, write_file
from feedmill.writing.write import write

if TYPE_CHECKING:
    import pandas as pd
    import torch


def read(
    source: Any,
    *,
    format: str | None = None,
    columns: Names | None = None,
    where: str | pc.Expression | None = None,
    filesystem: Any = None,
    engine: str = "local",
    **options: Any,
) -> "Dataset":
    """Opens a file, folder, pattern or list of them; a frame; or an Arrow table or stream.

    The format and compression are told from the content, then the name. docs/reading.md lists
    the options: `delimiter`, `header`, `names`, `encoding`, `types`, `null_values`, and so on.
    `where` keeps the rows that match, as in "day >= 5 and country = DE", and leaves unread the
    folders and row groups that cannot hold any.
    With `format="files"` each file is a row, and subfolders are classes, or those in `classes`.
    `as_of=n` reads a dataset that has been appended to as it was after its first n writes.
    Paths may be URIs such as s3://, or lie in a `filesystem` of pyarrow's or fsspec's.
    With `engine="ray"`, the scan of files that carry no schema runs on a Ray cluster.
    """
    join = cluster(engine)
    checked = ReadOptions.check({"columns": columns, "where": where, **options})
    is_as_it_is = format is None and checked.given().keys() <= {"columns", "where"}
    if isinstance(source, Dataset) and is_as_it_is:
        if checked.where:
            return Dataset(matching(source._plan, checked))
        return source.select(checked.columns) if checked.columns else source
    opened = open_source(source, format, with_compared_columns(checked), filesystem, join)
    return Dataset(matching(Plan(opened), checked))


class Dataset:
    """Rows that are yet to be read. `feedmill.read` makes one, and each step returns a new one.

    Column lists take patterns such as "C*".
    """

    def __init__(self, _plan: Plan) -> None:
        self._plan = _plan

    def __repr__(self) -> str:
        steps = [step.name for step in self._plan.steps]
        return f"<Dataset: {' | '.join(['read', *steps])}>"

    def _repr_html_(self) -> str:
        from feedmill.columns.preview import as_html

        # Showing a Dataset must not start a pass over the data, or a model.
        if any(step.needs_pass or step.needs_model for step in self._plan.steps):
            title = f"{repr(self)[1:-1]}. Its rows take work to make: call head() to see some."
            return as_html(title, self.schema, self.head(0))
        rows = self.head()
        return as_html(repr(self)[1:-1], rows.schema, rows)

    @property
    def schema(self) -> pa.Schema:
        return self._plan.schema

    @property
    def vocab_sizes(self) -> dict[str, int]:
        """For each column of ids, the rows that its embedding table needs. It fits any `vocab`."""
        meanings = self._plan.meanings(self._plan.fitted())
        sample = partial(self._plan.sample, "fitted sample")
        return meaning.vocab_sizes(meaning.in_first_rows(meanings, sample))

    @property
    def classes(self) -> dict[str, list[str]]:
        """For each column of labels, from folders or a ClassLabel, the name of each number."""
        meanings = meaning.in_first_rows(self._plan.meanings(), self._plan.sample)
        return {n: names for n, each in meanings.items() if (names := features.classes_of(each))}

    def select(self, *cols: Names) -> "Dataset":
        """Keeps these columns, or fields such as "image.bytes", in this order."""
        return self._then(Select(self.schema, fields.match(cols, fields.columns_of(self.schema))))

    def drop(self, *cols: Names) -> "Dataset":
        return self._then(Drop(self.schema, fields.match(cols, fields.columns_of(self.schema))))

    def rename(self, names: Mapping[str, str], /) -> "Dataset":
        """Takes {old: new}."""
        return self._then(Rename(self.schema, by_column("rename", names)))

    def cast(self, types: Mapping[str, TypeLike], /) -> "Dataset":
        """Takes {column: type}. A value that would overflow or lose its fraction is an error."""
        return self._then(Cast.of(self._plan, types))

    def fill_null(self, values: Mapping[str, Any], /) -> "Dataset":
        """Takes {column: value}. One value fills inside lists, and a list fills null lists."""
        return self._then(FillNull.of(self.schema, values))

    def filter(self, expr: pc.Expression) -> "Dataset":
        """Keeps the rows for which a pyarrow expression is true."""
        return self._then(Filter(self.schema, expr))

    def dedup(self, *cols: Names) -> "Dataset":
        """Keeps the first of the rows that are equal in these columns, or else in all.

        Rows are compared by a 128-bit hash, in a pass. A warning says how many went.
        """
        return self._then(Dedup.of(self.schema, cols))

    def map(
        self,
        fn: BatchFunction,
        *,
        schema: pa.Schema | None = None,
        version: str | int | None = None,
    ) -> "Dataset":
        """Calls `fn`, from several threads, on each RecordBatch. It returns as many rows.

        Without `schema`, `fn` is also called once on the first rows, to learn it. Without
        `version`, a write cannot resume; change the version whenever `fn` changes.
        """
        return self._then(Map.of(self._plan, fn, schema, version))

    def clip(self, *cols: Names, min: float | None = None, max: float | None = None) -> "Dataset":
        """Brings numbers within these bounds."""
        return self._then(Clip.of(self.schema, cols, min, max))

    def log1p(self, *cols: Names) -> "Dataset":
        """log(1 + x), as float32. A value of -1 or less is an error."""
        return self._then(Log1p(self.schema, numeric.columns_for("log1p", cols, self.schema)))

    def normalize(self, *cols: Names) -> "Dataset":
        """(x - mean) / standard deviation, as float32. Both are fitted on these rows."""
        columns = numeric.columns_for("normalize", cols, self.schema)
        return self._then(Normalize(self.schema, columns))

    def bucketize(
        self,
        *cols: Names,
        boundaries: Iterable[float] | None = None,
        quantiles: int | None = None,
        into: str | None = None,
    ) -> "Dataset":
        """How many boundaries each number has reached. `quantiles` fits up to so many buckets.

        `into`, such as "{}_bin", names new columns, and keeps the numbers.
        """
        return self._then(Bucketize.of(self.schema, cols, boundaries, quantiles, into))

    def cross(self, *cols: Names, into: str, buckets: int) -> "Dataset":
        """Adds an id for each combination of these columns, as tf.ragged.cross_hashed does."""
        return self._then(Cross.of(self.schema, cols, into, buckets))

    def hash(self, *cols: Names, buckets: int | Mapping[str, int] = ALL_BUCKETS) -> "Dataset":
        """Replaces strings and integers with what tf.strings.to_hash_bucket_fast gives."""
        return self._then(Hash.of(self.schema, cols, buckets))

    def vocab(
        self,
        *cols: Names,
        min_count: int | Mapping[str, int] = 1,
        max_size: int | Mapping[str, int | None] | None = None,
        using: str | os.PathLike[str] | None = None,
        shared: bool = False,
        extend: str | os.PathLike[str] | None = None,
    ) -> "Dataset":
        """Replaces values with dense ids: 1 is the most frequent, and 0 is null or unknown.

        The vocabularies are saved with the output. `using` names such an output, and applies its
        vocabularies: to the columns given, or else to all that it has. `extend` does the same, and
        gives new values the ids that follow. `shared` counts one vocabulary over all the columns.
        """
        return self._then(Vocab.of(self._plan, cols, min_count, max_size, using, shared, extend))

    def split_text(self, col: Names, separator: str) -> "Dataset":
        """Replaces "a|b" with ["a", "b"], and "" with an empty list. `separator` is plain text."""
        return self._then(SplitText(self.schema, match([col], self.schema.names), separator))

    def lookup(self, table: Any, on: Names) -> "Dataset":
        """Adds a side table's other columns, by the key in `on`. A missing key gives nulls.

        `table` is a Dataset, or whatever `read` takes. It is read at once, and held in memory.
        """
        return self._then(Lookup.of(self.schema, read(table)._plan, on))

    def sample(
        self,
        fraction: float | Mapping[Any, float],
        *,
        per: str | None = None,
        seed: int = 0,
        weight: str | None = None,
    ) -> "Dataset":
        """Keeps about `fraction` of the rows. `weight` names a new column of 1 / fraction.

        With `per`, a column, `fraction` is a dict by its values, and other values are all kept.
        """
        return self._then(Sample.of(self._plan, fraction, per, seed, weight))

    def shuffle(self, seed: int = 0) -> "Dataset":
        """A uniform shuffle of all rows, through spill files."""
        return self._then(Shuffle(self.schema, seed))

    def split(
        self, shares: Mapping[str, float], /, by: Names | None = None, seed: int = 0
    ) -> dict[str, "Dataset"]:
        """Takes {name: share}. With `by`, a key keeps to one part, even as data grows."""
        return self._split(shares, by, seed, set_aside=False)

    def read_files(
        self, col: str, *, root: str | os.PathLike[str] | None = None, into: str = "bytes"
    ) -> "Dataset":
        """Adds the bytes of the file that each path names. No path may lead outside `root`."""
        return self._then(
            ReadFiles(self.schema, col, into, None if root is None else os.fspath(root))
        )

    def resize_images(
        self, col: Names, shorter_side: int, *, quality: int = 90, on_error: str = "error"
    ) -> "Dataset":
        """Stores larger images as upright JPEGs with this shorter side. Others keep their bytes.

        `on_error="skip"` leaves out each row with one that cannot be decoded, and warns of them.
        """
        columns = match([col], self.schema.names)
        step = ResizeImages(self.schema, columns, shorter_side, quality, on_error)
        rows = self._then(step)
        # No step both chooses rows and makes values, since a Preprocessor keeps only the values.
        return rows._then(replace(step, on_error="error")) if step.changes == "rows" else rows

    def count_tiles(
        self,
        col: str,
        *,
        tile: int = 448,
        most: int = 6,
        thumbnail: bool = True,
        into: str = "tiles",
    ) -> "Dataset":
        """Adds how many tiles InternVL cuts a row's images into, for `pack`. No image gives 0.

        In a list of n images, each gets up to `max(1, most // n)`, and any thumbnail besides.
        """
        return self._then(CountTiles(self.schema, col, into, tile, most, thumbnail))

    def to_chat(
        self,
        *,
        user: Names,
        assistant: str | None,
        system: str | None = None,
        into: str = "messages",
    ) -> "Dataset":
        """Replaces columns of text with a chat. Several of the user's join at a blank line."""
        return self._then(ToChat(self.schema, flatten([user]), assistant, system, into))

    def tokenize(
        self,
        col: str,
        model: str | os.PathLike[str],
        *,
        into: str = "input_ids",
        eos: bool = False,
        prompt: str | None = None,
        tools: str | None = "auto",
        train_on: str = "assistant",
        labels: str | None = "labels",
        generation_prompt: bool = False,
    ) -> "Dataset":
        """Replaces text, or a chat, with a Hugging Face tokenizer's ids, and a chat's `labels`.

        `prompt` names a column that goes before `col` and gets no labels, and `tools` one of tool
        definitions. `train_on` is "assistant", "last" or "all". docs/chats.md says more.
        """
        from feedmill.steps.tokenize import tokenized

        plan = tokenized(
            self._plan,
            col,
            prompt,
            tools,
            model=model,
            into=into,
            eos=eos,
            train_on=train_on,
            labels=labels,
            generation_prompt=generation_prompt,
        )
        return Dataset(plan)

    def embed(
        self,
        col: str,
        model: str | os.PathLike[str],
        *,
        into: str = "embedding",
        dtype: str = "float32",
        device: Any = None,
        prefix: str | None = None,
        precision: str = "float32",
        trust_remote_code: bool = False,
    ) -> "Dataset":
        """Adds each text's or image's vector, computed in `precision` and stored as `dtype`."""
        from feedmill.steps.embed import Embed

        step = Embed(
            self.schema,
            column=col,
            model=model,
            into=into,
            dtype=dtype,
            device=device,
            prefix=prefix,
            precision=precision,
            trust_remote_code=trust_remote_code,
            before=self._plan,
        )
        return self._then(step)

    def pack(
        self,
        capacity: Mapping[str, int],
        *,
        ranks: int = 1,
        seed: int = 0,
        oversize: str = "error",
    ) -> "Dataset":
        """One row for each pack. A list column counts its length, and an integer its value."""
        from feedmill.steps.pack import Pack

        return self._then(Pack(self.schema, capacity, ranks, seed, oversize))

    def write(
        self,
        dest: str | os.PathLike[str],
        *,
        format: str | None = None,
        shards: int | None = None,
        shard_size: int | str | None = None,
        compression: str | None = "auto",
        compression_level: int | None = None,
        record: str = "auto",
        overwrite: bool = False,
        append: bool = False,
        workers: int | None = None,
        engine: str = "local",
        filesystem: Any = None,
    ) -> Manifest:
        """Writes shards and a manifest into the folder `dest`, whole or not at all.

        The same call again resumes a write that was stopped, and does nothing after one that
        finished. `append` adds the inputs that `dest` lacks, in its format and with its types and
        fits. docs/writing.md describes the options.
        """
        if not isinstance(dest, str | os.PathLike):
            raise UsageError(f"dest must be the path of a folder, not {shown(dest)}.")
        if flag("append", append) and overwrite:
            raise UsageError(
                "append adds to a dataset, and overwrite replaces it.\nLeave one of them out."
            )
        given: dict[str, Any] = {
            "format": format,
            "shards": shards,
            "shard_size": shard_size,
            "compression": compression,
            "compression_level": compression_level,
            "record": record,
        }
        options = None if append else check_write_options(os.fspath(dest), **given)
        workers = None if workers is None else whole_number("workers", workers)
        join = cluster(engine, workers)
        if join and isinstance(self._plan.source, StreamSource):
            raise UsageError(
                "a stream can be read only in this process, and not by a cluster's workers.\n"
                'Write it with engine="local" first, and read that.'
            )
        if options is None:
            return append_rows(
                self._plan,
                os.fspath(dest),
                given,
                workers=workers,
                join_cluster=join,
                filesystem=filesystem,
            )
        return write(
            self._plan,
            os.fspath(dest),
            options,
            overwrite=overwrite,
            workers=workers,
            join_cluster=join,
            filesystem=filesystem,
        )

    def write_file(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Writes one plain file with no manifest, whole or not at all.

        It takes these options of `write`: format, compression, compression_level, record,
        overwrite, workers and filesystem.
        """
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"path must be the path of a file, not {shown(path)}.")
        dest, filesystem = os.fspath(path), options.pop("filesystem", None)
        write_file(self._plan, dest, FileOptions.check(dest, options), filesystem)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in order, a few megabytes at a time."""
        return self._pipeline.stream(lambda batch: batch)

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(list(self.batches()), self.schema)

    def to_pandas(self) -> "pd.DataFrame":
        """Integers with nulls come as pandas' nullable integers, never as floats."""
        table = self.to_arrow()
        try:
            with invalid.named(table):
                return to_pandas(table)
        except RowError as error:
            raise error.at(*self._pipeline.locate(error.row)) from None

    def to_torch(self) -> "torch.utils.data.Dataset[dict[str, Any]]":
        """A map-style dataset of row dicts, decoded once into a memory-mapped temporary file."""
        from feedmill.tensors.for_torch import RowDataset

        return RowDataset(self._pipeline)

    def to_hf(self) -> Any:
        """A `datasets.Dataset` of the rows, which are written once to a memory-mapped file."""
        from feedmill.writing.for_hf import to_hf

        return to_hf(self._plan)

    def head(self, n: int = 5) -> pa.Table:
        """The first rows, at once. Where no schema is stored, their types come from a sample."""
        return self._plan.head(whole_number("n", n, least=0))

    def count(self) -> int:
        return total(self._pipeline.counts())

    def examples(self) -> Iterator[bytes]:
        """Each row as a serialized tf.train.Example, or with lists of lists, SequenceExample."""
        encoder = Encoder(lay_out(self.schema, "auto"))
        return each_record(self._pipeline.stream(partial(encoder.encode, framed=False)))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    @property
    def _pipeline(self) -> Pipeline:
        """Makes the steps' passes, if they have not been made."""
        return self._plan.pipeline

    def _then(self, step: Step) -> "Dataset":
        return Dataset(self._plan.then(step))

    def _split(
        self, shares: Mapping[str, float], by: Names | None, seed: int, *, set_aside: bool
    ) -> dict[str, "Dataset"]:
        parts = split(self._plan, shares, by, seed, set_aside=set_aside)
        return {name: self._then(part) for name, part in parts.items()}
