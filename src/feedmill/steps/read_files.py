"""read_files: adds the bytes of the file that each path names."""

import os
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.columns import features, fields, json_values, nested, sizes
from feedmill.engines import engine, tasks
from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError, RowError, UsageError, quoted, shown
from feedmill.formats.files import MOST_FILE_BYTES
from feedmill.plan.pass_output import PassOutput, renumbered, spilled_pieces
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.spill import spill
from feedmill.plan.step import AddingStep, check_new_column
from feedmill.plan.workspace import Workspace
from feedmill.runtime import parallel, randomness
from feedmill.runtime.progress import Advance
from feedmill.steps.hash import ALL_BUCKETS, hash_values
from feedmill.storage import reason

R = TypeVar("R")

_TITLE = "finding files"


@dataclass(eq=False)
class ReadFiles(AddingStep):
    name, needs_files = "read_files", True

    root: str | None = None

    def __post_init__(self) -> None:
        schema = self.input_schema
        self._holder, *self._field = fields.path_of(self.column, schema)
        kind = self._paths(nested.empty_array(schema.field(self._holder).type)).type
        if not _names_files(nested.leaf_type(kind)):
            raise UsageError(
                f"column {quoted(self.column)} is {kind}. Name a column of paths, or lists of them."
            )
        check_new_column(self.into, schema)
        self.schema = schema.append(pa.field(self.into, _in_same_lists(kind, pa.large_binary())))
        self._folder = os.path.realpath(os.path.expanduser(self.root or os.curdir))
        # A saved root stays as recorded, though on this machine it may be a link.
        if self.root is not None and not self.fitted_in:
            if not os.path.isdir(os.path.expanduser(self.root)):
                raise UsageError(f"the root {self.root} is not a folder on this machine.")
            self.root = self._folder

    def check_ready(self) -> None:
        if self.root is not None and not os.path.isdir(self._folder):
            raise FeedmillError(
                f"the root {self.root} is not a folder on this machine.\nPut the files there, or "
                f"a link to their folder, or do without them, as with drop={quoted(self.into)}."
            )

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        """Cuts the rows again, by the bytes that their files will add.

        A thousand paths are a few kilobytes, and their files may be gigabytes. Tasks, batches and
        the Loader's windows are all sized from pieces, so the pieces must reflect the files. The
        rows are spilled, so that a small piece of a large row group can be read alone.
        """
        rows.source.count_rows()
        # A Loader's state rests on the pieces, so an append must not change the earlier ones.
        planned = tasks.apart(rows.piece_bytes, sizes.PIECE_BYTES, chain(*rows.source.appended()))
        files = spill(workspace, partial(self._cut, rows), planned, _TITLE, rows.known_rows())
        pieces = spilled_pieces(
            [(file, range(len(file))) for file in files],
            "the rows",
            rows.locate,
            lambda file: np.array(file.note["bytes"], np.int64),
        )
        ends = list(accumulate(int(file.rows.sum()) for file in files))
        firsts = [planned[bisect_right(ends, each.first_row)].pieces.start for each in pieces]
        added = renumbered(rows.source, firsts)
        return Pipeline(PassOutput(rows.schema, pieces, rows.ranks, added), (self,))

    def digest_of_files(self, rows: Pipeline, runner: Engine) -> str:
        """A sum, so that it does not depend on the rows' order, or on how they are cut."""
        planned = tasks.by_bytes(rows.piece_bytes, sizes.PIECE_BYTES)
        sums = engine.run(runner, partial(self._sum, rows), planned, _TITLE, rows.known_rows())
        return f"{self._folder}:{sum(sums) % 2**64}"

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(self._holder if name == self.into else name for name in wanted))

    def apply(self, batch: pa.RecordBatch, wanted: list[str]) -> pa.RecordBatch:
        if self.into not in wanted:
            return batch
        made = self._converted(batch, self.make)
        return batch.select(self.inputs_for(wanted)).append_column(self.into, made)

    def make(self, texts: pa.Array) -> pa.Array:
        paths, held = _paths_and_held(texts)
        found = pa.array(self._each_file(paths, _content), pa.large_binary())
        return found if held is None else pc.coalesce(held, found)

    def _converted(self, batch: pa.RecordBatch, convert: nested.Convert) -> pa.Array:
        """`convert` takes the paths out of any lists, and its results are put back in them."""
        return nested.convert_leaves(self._paths(batch[self._holder]), convert)

    def _paths(self, holder: pa.Array) -> pa.Array:
        return _without_json(self.column, fields.pick(self._field, holder))

    def _cut(
        self, rows: Pipeline, task: tasks.Task, advance: Advance, note: dict[str, Any]
    ) -> Iterator[pa.RecordBatch]:
        note["bytes"] = []

        def measured(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, nested.Offsets]:
            added = _running_sums(self._converted(batch, self._sizes))
            return batch, sizes.row_offsets(batch) + added

        for batch, running in rows.stream(measured, task.pieces):
            for start, stop in pairwise(sizes.cuts(running, sizes.PIECE_BYTES)):
                note["bytes"].append(int(running[stop] - running[start]))
                yield batch[start:stop]
            advance(len(batch))

    def _sum(self, rows: Pipeline, task: tasks.Task, advance: Advance) -> int:
        def summed(batch: pa.RecordBatch) -> tuple[int, int]:
            (digests,) = nested.leaves(self._converted(batch, self._digests))
            return int(digests.to_numpy().sum()), len(batch)

        total = 0
        for own, count in rows.stream(summed, task.pieces, columns=[self._holder]):
            total += own
            advance(count)
        return total

    def _sizes(self, texts: pa.Array) -> pa.Array:
        paths, held = _paths_and_held(texts)
        found = self._stamps(paths)[0]
        if held is not None:
            found = found + pc.binary_length(held).fill_null(0).to_numpy()
        return nested.array_of(found)

    def _digests(self, texts: pa.Array) -> pa.Array:
        paths = _paths_and_held(texts)[0]
        digests = hash_values(ALL_BUCKETS, paths).fill_null(0).to_numpy().view(np.uint64)
        for numbers in self._stamps(paths).view(np.uint64):
            digests = randomness.draws(0, digests + numbers)
        return nested.array_of(digests)

    def _stamps(self, paths: pa.Array) -> npt.NDArray[np.int64]:
        """The files' sizes, and their times."""
        found = self._each_file(paths, lambda _, status: (status.st_size, status.st_mtime_ns))
        return np.array([each or (0, 0) for each in found], np.int64).reshape(-1, 2).T

    def _each_file(
        self, texts: pa.Array, use: Callable[[str, os.stat_result], R]
    ) -> list[R | None]:
        paths = texts.to_pylist()
        resolve_folder = cache(os.path.realpath)

        def one(row: int) -> R | None:
            if paths[row] is None:
                return None
            given = os.fsdecode(paths[row])
            try:
                return use(*self._find(given, resolve_folder))
            except (OSError, ValueError) as error:
                where = "" if os.path.isabs(given) else f" Relative paths start at {self._folder}."
                raise RowError(
                    row,
                    f"column {quoted(self.column)} names {quoted(given[:300])}, which cannot be "
                    f"read: {reason(error)}.{where}\n"
                    "Correct the path, filter the row out, or set the folder with root= or --root.",
                ) from error

        return parallel.on_disk_threads(one, range(len(paths)))

    def _find(self, given: str, resolve_folder: Callable[[str], str]) -> tuple[str, os.stat_result]:
        folder, name = os.path.split(os.path.join(self._folder, given))
        path = os.path.join(resolve_folder(folder), name)
        if name in (os.curdir, os.pardir) or os.path.islink(path):
            path = os.path.realpath(path)
        # Before any look at the file, so that the error tells nothing of what lies outside.
        if self.root and not f"{path}/".startswith(os.path.join(self._folder, "")):
            raise ValueError("it leads outside the root")
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if status.st_size > MOST_FILE_BYTES:
            raise ValueError(
                f"it has {status.st_size:,} bytes, and the limit is {MOST_FILE_BYTES:,}"
            )
        return path, status


def _without_json(column: str, array: pa.Array) -> pa.Array:
    """A path in some rows and a list of them in others, as LLaVA has it, is read as JSON."""
    if nested.is_list(array.type):
        return nested.convert_items(array, partial(_without_json, column))
    if not json_values.is_json(array.type):
        return array
    lists = [[v] if isinstance(v, str) else v for v in json_values.to_python(array, column)]
    for row, paths in enumerate(lists):
        if not isinstance(paths, list | None) or not all(
            isinstance(each, str | None) for each in paths or ()
        ):
            raise RowError(
                row,
                f"column {quoted(column)} holds {shown(paths)}, and read_files takes a path, a "
                "list of paths or null.\nCorrect the value, or filter the row out.",
            )
    return pa.array(lists, pa.list_(pa.large_string()))


def _names_files(kind: pa.DataType) -> bool:
    """Paths, or Hugging Face's struct of a file's bytes and path."""
    if features.is_bytes_and_path(kind):
        return all(nested.may_be_text(field.type) for field in kind)
    return nested.may_be_text(kind)


def _in_same_lists(kind: pa.DataType, leaf: pa.DataType) -> pa.DataType:
    if not nested.is_list(kind := nested.unwrapped_type(kind)):
        return leaf
    return nested.list_type(kind, _in_same_lists(kind.value_type, leaf))


def _paths_and_held(texts: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """A struct that holds its bytes has no file to read, whatever its path says."""
    if not pa.types.is_struct(nested.unwrapped_type(texts.type)):
        return texts, None
    texts = nested.unwrapped(texts)
    own = nested.fields_by_name(texts)
    held, paths = (nested.unwrapped(own[n]).cast(pa.large_binary()) for n in ("bytes", "path"))
    return pc.if_else(held.is_null(), paths, None), held


def _running_sums(numbers: pa.Array) -> nested.Offsets:
    """From 0 and after each row, through any lists."""
    if not nested.is_list(numbers.type):
        return nested.offsets_of(numbers.to_numpy())
    offsets, items = nested.list_parts(numbers)
    return _running_sums(items)[offsets]


def _content(path: str, status: os.stat_result) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
