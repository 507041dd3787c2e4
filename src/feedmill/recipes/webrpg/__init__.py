"""A stand-in for stage 2 of WebRPG's data preparation: MarkupLM's embeddings of web pages."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from feedmill.errors import UsageError, import_extra, shown
from feedmill.models.batching import Integers
from feedmill.recipes.webrpg import output, pages
from feedmill.runtime import parallel, progress
from feedmill.runtime.arguments import one_of, whole_number

if TYPE_CHECKING:
    from feedmill.recipes.webrpg.markup import PageEncoder

__all__ = ["embed_pages"]

# A window's pages are sorted by length and saved together. It takes a large model about a minute.
_WINDOW_PAGES = 64

_Path = str | os.PathLike[str]
_Chunks = tuple[range, list[pa.RecordBatch]]


def embed_pages(
    input_dir: _Path,
    output_dir: _Path,
    model: _Path,
    *,
    batch_size: int = 8,
    device: Any = None,
    start: int = 0,
    end: int | None = None,
    dtype: str = "float64",
    workers: int | None = None,
) -> list[str]:
    """Writes t2w_websrc_features_2_<i>.hdf5 for the i-th HDF5 file, and returns their paths.

    `end` is exclusive, and None or -1 means all. Files that are finished and up to date are
    skipped, and one that was under way resumes.
    """
    batch_size = whole_number("batch_size", batch_size)
    workers = None if workers is None else whole_number("workers", workers)
    one_of("dtype", dtype, ["float64", "float32", "float16"])
    source, dest = _folders(input_dir, output_dir)
    inputs = {i: pages.PageFile.examine(path) for i, path in _chosen(source, start, end)}
    for module in ("torch", "transformers"):
        import_extra(module, "embed")
    from feedmill.models import devices, files
    from feedmill.recipes.webrpg import markup

    device = devices.checked(device)
    found = files.ModelFiles.find(model)
    encoder = cache(partial(markup.PageEncoder, found, device))
    settings = [version("feedmill"), found.identity(), dtype]
    paths = [os.path.join(dest, f"t2w_websrc_features_2_{i}.hdf5") for i in inputs]
    total = sum(file.pages for file in inputs.values())
    with parallel.limited_to(workers), progress.bar("embedding", total, "pages") as advance:
        for file, path in zip(inputs.values(), paths, strict=True):
            identity = json.dumps([os.path.basename(file.path), file.stamp, settings])
            digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
            result = output.OutputFile(os.path.abspath(path), digest)
            _FileEmbedding(file, result, encoder, batch_size, dtype, advance).run()
    return paths


def _folders(*given: _Path) -> list[str]:
    for folder in given:
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            raise UsageError(f"{shown(folder)} is not the path of a folder on this machine.")
    source, dest = folders = [os.path.expanduser(folder) for folder in given]
    if os.path.realpath(source) == os.path.realpath(dest):
        raise UsageError(
            f"{dest} is both the input and the output, so a rerun would read its own results.\n"
            "Name another folder with output_dir or --output_dir."
        )
    return folders


def _chosen(folder: str, start: int, end: int | None) -> list[tuple[int, str]]:
    start = whole_number("start", start, least=0)
    end = None if end in (None, -1) else whole_number("end", end, least=start)
    paths = pages.files_in(folder)
    if start >= len(paths):
        raise UsageError(f"start is {start}, but the files of {folder} are 0 to {len(paths) - 1}.")
    return list(enumerate(paths))[start:end]


@dataclass(frozen=True)
class _FileEmbedding:
    file: pages.PageFile
    result: output.OutputFile
    encoder: Callable[[], "PageEncoder"]
    batch_size: int
    dtype: str
    advance: progress.Advance

    def run(self) -> None:
        if self.result.is_finished() and not self.result.has_unfinished_work():
            self._reuse(self.file.pages)
            return
        with self.result.locked() as result:
            if result.is_finished():
                self._reuse(self.file.pages)
                return
            self.file.check_depth(self.encoder().depth)
            every = range(self.file.pages)
            windows = [every[first : first + _WINDOW_PAGES] for first in every[::_WINDOW_PAGES]]
            missing = [window for window in windows if not result.has_part(window)]
            self._reuse(len(every) - sum(map(len, missing)))
            with closing(parallel.ordered(lambda job: job(), self._batches(missing))) as done:
                for window, results in groupby(done, lambda each: each[0]):
                    result.save_part(window, (each for _, part in results for each in part))
            result.publish(self._array_specs(), windows)

    def _reuse(self, count: int) -> None:
        progress.reused(count)
        self.advance(count)

    def _batches(self, windows: list[range]) -> Iterator[Callable[[], _Chunks]]:
        """Reads the next window while the pool is still at the end of the last."""
        for window in windows:
            read = self.file.read(window)
            with self.file.locating_errors(window):
                self.encoder().check(read)
            lengths = pages.lengths_of(read)
            for batch in self.encoder().runner.batches(lengths, self.batch_size):
                yield partial(self._chunks, window, read, lengths, batch)

    def _chunks(
        self, window: range, read: pages.Pages, lengths: Integers, batch: Integers
    ) -> _Chunks:
        with self.file.locating_errors(window):
            parts = self.encoder().encode(read, lengths, batch, self.dtype)
        chunks = [
            output.as_chunks(
                [window[row] for row in rows],
                {name: values[rows] for name, values in read.items()}
                | dict(zip(pages.OUTPUTS, results, strict=True)),
            )
            for rows, results in parts
        ]
        self.advance(len(batch))
        return window, chunks

    def _array_specs(self) -> output.ArraySpecs:
        count, elements = self.file.shapes["element_mask"]
        made = {
            name: ((count, rows, self.encoder().size), self.dtype)
            for name, rows in zip(pages.OUTPUTS, (elements, 1, elements), strict=True)
        }
        return {name: (self.file.shapes[name], kind) for name, kind in pages.DTYPES.items()} | made
