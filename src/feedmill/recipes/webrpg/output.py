"""One output file, which appears whole or not at all, and the parts from which it resumes.

A kill can leave an HDF5 file unreadable, so each window of pages is first saved as a part of its
own: an Arrow stream of compressed chunks, and its checksum. The last step copies them into place.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from feedmill import _native
from feedmill.errors import FeedmillError
from feedmill.formats import deflate
from feedmill.formats.hdf5.new_file import NewHdf5File
from feedmill.formats.hdf5.reader import by_path
from feedmill.formats.hdf5.values import Values, write_chunk
from feedmill.runtime import parallel
from feedmill.storage import LOCAL, reason
from feedmill.storage.checksums import checksum_of

ArraySpecs = Mapping[str, tuple[tuple[int, ...], str]]
"""Each dataset's shape and type."""

_ATTRIBUTE = "feedmill_id"
_PAGE = "page"
_END_OF_STREAM = bytes(4)
# What any bytes sum to once their own checksum follows them.
_SOUND = "crc32c:48674bc7"


def as_chunks(pages: Sequence[int], datasets: Mapping[str, Values]) -> pa.RecordBatch:
    chunks = {
        name: pa.array([deflate.zlib_stream(page.tobytes(), None) for page in values], pa.binary())
        for name, values in datasets.items()
    }
    return pa.record_batch({_PAGE: pages, **chunks})


@dataclass(frozen=True)
class OutputFile:
    path: str
    id: str
    """Differs whenever the content might."""

    def is_finished(self) -> bool:
        try:
            with by_path(self.path, self.path) as file:
                return str(file.attrs.get(_ATTRIBUTE)) == self.id
        except OSError:
            return False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs off this file, and leaves behind only parts that may yet serve."""
        folder = os.path.dirname(self.path)
        try:
            with ExitStack() as stack:
                LOCAL.make_folder(folder)
                try:
                    stack.enter_context(LOCAL.lock(self._hidden("lock")))
                except BlockingIOError:
                    raise FeedmillError(
                        f"another run is writing {self.path}.\n"
                        "Wait for it, or give each run its own range with --start and --end."
                    ) from None
                stack.callback(self._tidy)
                yield
        except OSError as error:
            raise FeedmillError(
                f"{self.path} cannot be written: {reason(error)}.\n"
                "Put that right and run the same command, which keeps the pages that are done."
            ) from error

    def has_unfinished_work(self) -> bool:
        return any(os.path.exists(self._hidden(kind)) for kind in ("lock", "parts"))

    def has_part(self, window: range) -> bool:
        return os.path.exists(self._part(window))

    def save_part(self, window: range, batches: Iterable[pa.RecordBatch]) -> None:
        LOCAL.make_folder(self._hidden("parts"))
        unfinished = f"{self._part(window)}.tmp"
        crc = 0
        with LOCAL.create(unfinished) as sink:
            for number, batch in enumerate(batches):
                for message in [batch] if number else [batch.schema, batch]:
                    sink.write([content := message.serialize()])
                    crc = _native.crc32c(content, crc)
            sink.write([_END_OF_STREAM, _native.crc32c(_END_OF_STREAM, crc).to_bytes(4, "little")])
            sink.sync()
        LOCAL.move(unfinished, self._part(window))

    def publish(self, layout: ArraySpecs, windows: Iterable[range]) -> None:
        LOCAL.make_folder(self._hidden("parts"))
        unfinished = os.path.join(self._hidden("parts"), "whole.tmp")
        with open(unfinished, "w+b", buffering=0) as raw:
            parallel.run_tasks(partial(self._fill, layout, windows), [raw.fileno()])
            os.fsync(raw.fileno())
        LOCAL.move(unfinished, self.path)
        LOCAL.sync_folder(os.path.dirname(self.path))

    def _fill(self, layout: ArraySpecs, windows: Iterable[range], descriptor: int) -> None:
        with closing(NewHdf5File(descriptor)) as file:
            file.root.attrs[_ATTRIBUTE] = self.id
            datasets = {
                name: file.root.create_dataset(
                    name,
                    shape,
                    dtype,
                    chunks=(1, *shape[1:]),
                    maxshape=shape if shape[0] else (None, *shape[1:]),
                    compression="gzip",
                    track_times=False,
                )
                for name, (shape, dtype) in layout.items()
            }
            for batch in self._saved(windows):
                parallel.check()
                pages = batch.column(_PAGE).to_pylist()
                for name, dataset in datasets.items():
                    for page, chunk in zip(pages, batch.column(name).to_pylist(), strict=True):
                        write_chunk(dataset, page, chunk)
                file.check()
        file.check()

    def _saved(self, windows: Iterable[range]) -> Iterator[pa.RecordBatch]:
        for window in windows:
            pages = 0
            with suppress(pa.ArrowException, OSError), LOCAL.open(self._part(window)) as file:
                is_sound = checksum_of(LOCAL, self._part(window)) == _SOUND
                for batch in pa.ipc.open_stream(file) if is_sound else ():
                    yield batch
                    pages += len(batch)
            if pages != len(window):
                LOCAL.delete(self._part(window))
                raise FeedmillError(
                    f"{self._part(window)}, which an earlier run saved, is damaged.\n"
                    "Run the same command again, to make its pages anew."
                )

    def _tidy(self) -> None:
        folder = self._hidden("parts")
        finished = self.is_finished()
        for part in LOCAL.children(folder):
            if finished or not part.base_name.startswith(self.id) or part.extension == "tmp":
                LOCAL.delete(part.path)
        with suppress(OSError):
            os.rmdir(folder)

    def _hidden(self, kind: str) -> str:
        folder, name = os.path.split(self.path)
        return os.path.join(folder, f"_{os.path.splitext(name)[0]}.{kind}")

    def _part(self, window: range) -> str:
        return os.path.join(self._hidden("parts"), f"{self.id}-{window.start}-{window.stop}")
