"""One output file, which appears whole or not at all, and the parts from which it resumes.

A kill can leave an HDF5 file unreadable, so each window of pages is first saved as a part: a spill
file of compressed chunks. The last step copies them into place.
"""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from feedmill.engines import receipts
from feedmill.engines.engine import Scratch
from feedmill.errors import FeedmillError
from feedmill.formats import deflate
from feedmill.formats.hdf5.new_file import NewHdf5File
from feedmill.formats.hdf5.reader import by_path
from feedmill.formats.hdf5.values import Values, write_chunk
from feedmill.plan import spill
from feedmill.runtime import parallel
from feedmill.storage import LOCAL, Storage, reason, syncing
from feedmill.storage.renaming import NoRename
from feedmill.writing.write import BY_UPLOAD

ArraySpecs = Mapping[str, tuple[tuple[int, ...], str]]
"""Each dataset's shape and type."""

_ATTRIBUTE = "feedmill_id"
_PAGE = "page"
_RERUN = "Put that right and run the same command, which keeps the pages that are done."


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
    disk: Storage = LOCAL

    def is_finished(self) -> bool:
        try:
            with by_path(self.path, self.path) as file:
                return str(file.attrs.get(_ATTRIBUTE)) == self.id
        except OSError:
            return False

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Keeps other runs off this file. Afterwards, only parts that a rerun can use are left.

        Gives the same file, which changes nothing once the lock has been lost.
        """
        folder = os.path.dirname(self.path)
        try:
            with ExitStack() as stack:
                LOCAL.make_folder(folder)
                try:
                    disk = stack.enter_context(LOCAL.lock(self._hidden_path("lock")))
                except BlockingIOError:
                    raise FeedmillError(
                        f"another run is writing {self.path}.\n"
                        "Wait for it, or give each run its own range with --start and --end."
                    ) from None
                guarded = replace(self, disk=disk)
                stack.callback(guarded._delete_unneeded_parts)
                yield guarded
        except OSError as error:
            problem = f"{self.path} cannot be written: {reason(error)}."
            way_out = BY_UPLOAD if isinstance(error, NoRename) else _RERUN
            raise FeedmillError(f"{problem}\n{way_out}") from error

    def has_unfinished_work(self) -> bool:
        return any(os.path.exists(self._hidden_path(kind)) for kind in ("lock", "parts"))

    def has_part(self, window: range) -> bool:
        return receipts.find(self._parts, self._stem(window)) is not None

    def save_part(self, window: range, batches: Iterable[pa.RecordBatch]) -> None:
        self.disk.make_folder(self._parts.folder)
        receipts.record(self._parts, spill.save(self._parts, self._stem(window), batches))

    def publish(self, specs: ArraySpecs, windows: Iterable[range]) -> None:
        self.disk.make_folder(self._parts.folder)
        unfinished = os.path.join(self._parts.folder, f"whole-{secrets.token_hex(4)}.tmp")
        with open(unfinished, "w+b", buffering=0) as raw:
            parallel.run_tasks(partial(self._fill, specs, windows), [raw.fileno()])
            syncing.sync_file(raw.fileno())
        self.disk.move(unfinished, self.path)
        self.disk.sync_folder(os.path.dirname(self.path))

    def _fill(self, specs: ArraySpecs, windows: Iterable[range], descriptor: int) -> None:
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
                for name, (shape, dtype) in specs.items()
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
            if (receipt := receipts.find(self._parts, self._stem(window))) is None:
                raise FeedmillError(
                    f"{self._parts.folder}: a saved part is damaged.\n"
                    "Run the same command again, to make its pages anew."
                )
            part = spill.Spilled.from_receipt(self._parts, receipt)
            for number in range(len(part)):
                yield from part.read(number, number + 1)

    def _delete_unneeded_parts(self) -> None:
        is_finished = self.is_finished()
        for info in self.disk.children(self._parts.folder):
            name = info.base_name
            is_ours = name.startswith(self.id) and name.endswith((receipts.SPILL, receipts.RECEIPT))
            if is_finished or not is_ours:
                self.disk.delete(info.path)
        receipts.delete_unfinished(self._parts)
        with suppress(OSError):
            os.rmdir(self._parts.folder)

    @property
    def _parts(self) -> Scratch:
        return Scratch(self.disk, self._hidden_path("parts"))

    def _hidden_path(self, kind: str) -> str:
        folder, name = os.path.split(self.path)
        return os.path.join(folder, f"_{os.path.splitext(name)[0]}.{kind}")

    def _stem(self, window: range) -> str:
        return f"{self.id}-{window.start}-{window.stop}"
