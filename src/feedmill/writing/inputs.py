"""The records in which a manifest names its inputs. docs/stored-formats.md gives their bytes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from feedmill import _native
from feedmill.columns import nested
from feedmill.engines import scanning
from feedmill.errors import FeedmillError
from feedmill.formats.inputs import COMPRESSED_SUFFIXES, Input, compression_of
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import Manifest
from feedmill.plan.plan import Plan
from feedmill.runtime import parallel, progress
from feedmill.sources.file_rows import FileRowSource
from feedmill.sources.origins import Origin
from feedmill.storage import File

RECORD = np.dtype(
    [(name, "<u8") for name in ("place", "size", "time", "tail", "content", "folders", "where")]
)
"""0 stands for unknown, or for none."""
Records = npt.NDArray[np.void]
BY_TIME = 1
"""As a tail: the file was not read, since its store gives a hash of its content as its time."""
_IN_PART = 1
"""As a `where`: it came by way of a dataset that was not read whole."""

TAIL_BYTES = 64 << 10
_CHUNK_BYTES = 8 << 20
_FILES_A_JOB = 256
_JOBS_A_TASK = 32

# A plain write may never be appended to, so it spends little on its inputs.
_MOST_INPUTS = 100_000
_BUDGET_ON_DISK = 256 << 20
_BUDGET_ON_STORE = 1 << 20
# Opening a file takes as long as hashing about this much.
_LEAST_BYTES_A_FILE = 128 << 10


def of_write(plan: Plan, *, is_thorough: bool) -> bytes | None:
    """Unless `is_thorough`, only the smallest files are hashed whole, and the others' tails."""
    if (origins := plan.source.origins(None if is_thorough else _MOST_INPUTS)) is None:
        return None
    records = stamps(origins, plan)
    earlier = _inherited(origins, records)
    if is_thorough:
        add_contents(records, origins, range(len(origins)))
        return earlier + records.tobytes()
    if len(earlier) // RECORD.itemsize + len(records) > _MOST_INPUTS:
        return None
    whole, rest = _within_budget(origins)
    # Where files are rows, their names and sizes say enough, and to open one is to read it.
    tails = [] if isinstance(plan.source, FileRowSource) else rest
    if tails and origins[tails[0]].files[0].is_fixed:
        records["tail"][tails], tails = BY_TIME, []
    # The write may not need the file at fault. If it does, it has more to say of it.
    with suppress(FeedmillError, OSError):
        add_tails(records, origins, tails, whole)
        return earlier + records.tobytes()
    return None


def of_dataset(dataset: Manifest) -> tuple[Records, bool]:
    """Also whether those are all."""
    content, is_complete = manifests.inputs(dataset)
    return np.frombuffer(content, RECORD, len(content) // RECORD.itemsize), is_complete


def stamps(origins: Sequence[Origin], plan: Plan | None) -> Records:
    """With all that is known with no read."""
    records = np.zeros(len(origins), RECORD)
    records["size"] = [each.size for each in origins]
    records["time"] = [0 if each.time is None else each.time % 2**64 or 1 for each in origins]
    records["place"] = _of_texts([each.place for each in origins])
    records["tail"] = _of_texts([each.checksums for each in origins])
    records["content"] = _of_texts([each.digest for each in origins])
    records["folders"] = _of_texts([each.folders for each in origins])
    if plan is None:
        return records
    filters = (step for step in plan.steps if step.is_of_read and step.changes == "rows")
    texts = [step.record["expression"] for step in filters]
    # A source that has judged its files by a `where` has spoken for the filter that this added.
    has_own = any(each.where is not None for each in origins) and not plan.source.settled
    rest = "".join(texts[has_own:])
    records["where"] = _of_texts(
        [f"{each.where or ''}{rest}{each.lost_rows or ''}" for each in origins]
    )
    return records


def add_contents(records: Records, origins: Sequence[Origin], which: Sequence[int]) -> None:
    """Reads those files whole, on the cluster if the write has one."""
    unknown = [at for at in which if _needs_read(origins[at])]
    jobs = _jobs(origins, unknown, [], is_checked=True)
    total = sum(span.length for job in jobs for span in job)
    with progress.bar("hashing the input", total, "bytes") as advance:
        found = scanning.each(_hashes, jobs, advance, together=_JOBS_A_TASK)
        _fill(records, origins, jobs, found, set(unknown))


def add_tails(
    records: Records, origins: Sequence[Origin], which: Sequence[int], whole: Sequence[int] = ()
) -> None:
    """Those in `whole` get their contents too."""
    unknown = [at for at in which if _needs_read(origins[at])]
    jobs = _jobs(origins, whole, unknown, is_checked=False)
    found = parallel.ordered(lambda job: _hashes(job, lambda _: None), jobs)
    _fill(records, origins, jobs, found, set(whole))


def namesakes(origins: Sequence[Origin]) -> npt.NDArray[np.uint64]:
    """For each, the places that it had if it has since been compressed, or the reverse."""
    suffixes, places = ("", *COMPRESSED_SUFFIXES), []
    for each in origins:
        # Only a file of rows has a line break in its place.
        path, is_of_rows, _ = each.place.rpartition("\n")
        stem = path.rpartition(".")[0] if path.endswith(COMPRESSED_SUFFIXES) else path
        places += [f"{stem}{suffix}\n" if is_of_rows else "" for suffix in suffixes]
    return _of_texts(places).reshape(len(origins), len(suffixes))


def when_decompressed(origin: Origin, size: int) -> tuple[int, int] | None:
    """The tail and the content that its record would then have, if it has that size."""
    file, hashes = origin.files[0], []
    compression = compression_of(file.read(0, 16).to_pybytes())
    with Input(file, compression, origin.member or None).open() as stream:
        for end in reversed(range(size, 0, -_CHUNK_BYTES) or [0]):
            chunk = pa.py_buffer(stream.read(length := min(end, _CHUNK_BYTES)))
            if len(chunk) < length:
                return None
            hashes.append(_hash(chunk))
        if stream.read(1):
            return None
    tail, content = _words([_hash(chunk[-TAIL_BYTES:]), b"".join(hashes)]).tolist()
    return tail, content


def _inherited(origins: Sequence[Origin], records: Records) -> bytes:
    """Those of the datasets that it reads, so that a daily job can go on after a rewrite."""
    datasets = {id(each.dataset): each.dataset for each in origins if each.dataset}
    whole = Counter(id(each.dataset) for each in compress(origins, records["where"] == 0))
    found = []
    for key, dataset in datasets.items():
        own = of_dataset(dataset)[0].copy()
        if whole[key] < dataset._shard_count:
            own["where"] = _IN_PART
        found.append(own.tobytes())
    return b"".join(found)


class _Span(NamedTuple):
    file: File
    offset: int
    length: int


def _needs_read(origin: Origin) -> bool:
    return not (origin.digest or origin.checksums)


def _within_budget(origins: Sequence[Origin]) -> tuple[list[int], list[int]]:
    """Those to hash whole, and the others."""
    whole, rest, spent = list[int](), list[int](), 0
    unknown = (at for at, each in enumerate(origins) if _needs_read(each))
    for at in sorted(unknown, key=lambda at: origins[at].size):
        size, file = origins[at].size, origins[at].files[0]
        if size <= len(file.head or b""):
            whole.append(at)
            continue
        spent += max(size, _LEAST_BYTES_A_FILE)
        budget = (
            _BUDGET_ON_DISK if file.storage.is_local else _BUDGET_ON_STORE * (not file.is_fixed)
        )
        (whole if spent <= budget else rest).append(at)
    return whole, rest


def _jobs(
    origins: Sequence[Origin], whole: Sequence[int], tails: Sequence[int], *, is_checked: bool
) -> list[list[_Span]]:
    """Each file once, however many members it has. Chunks count from its end, so the last one
    holds all the tail."""
    files = {file.path: (file, False) for at in tails for file in origins[at].files[:1]}
    files |= {file.path: (file, True) for at in whole for file in origins[at].files}
    jobs: list[list[_Span]] = []
    room = 0
    for file, is_whole in files.values():
        if not is_checked and not file.storage.is_local:
            # The read of its rows comes later, and checks that it has not changed.
            file = replace(file, is_fixed=True)
        start, most = 0, _CHUNK_BYTES
        if not is_whole:
            start, most = max(0, file.size - TAIL_BYTES), TAIL_BYTES
        for end in reversed(range(file.size, start, -most) or [0]):
            length = min(most, end - start)
            if room <= 0:
                jobs.append([])
                room = _CHUNK_BYTES
            jobs[-1].append(_Span(file, end - length, length))
            # A store's requests must not wait for one another.
            room -= max(length, _CHUNK_BYTES // _FILES_A_JOB) if file.storage.is_local else room
    return jobs


def _hashes(job: Sequence[_Span], advance: progress.Advance) -> list[tuple[bytes, bytes]]:
    """Of each span, and of its tail."""
    found = []
    for file, offset, length in job:
        content = file.read(offset, length) if length else pa.py_buffer(b"")
        if len(content) != length:
            raise file.changed()
        own = _hash(content)
        found.append((own, _hash(content[-TAIL_BYTES:]) if length > TAIL_BYTES else own))
        advance(length)
    return found


def _fill(
    records: Records,
    origins: Sequence[Origin],
    jobs: list[list[_Span]],
    found: Iterator[list[tuple[bytes, bytes]]],
    whole: set[int],
) -> None:
    pairs = (
        pair for job, own in zip(jobs, found, strict=True) for pair in zip(job, own, strict=True)
    )
    by_path = {
        path: [hashes for _, hashes in run]
        for path, run in groupby(pairs, lambda pair: pair[0].file.path)
    }
    if not by_path:
        return
    read = [at for at, each in enumerate(origins) if each.files and each.files[0].path in by_path]
    tails, contents = [], []
    for at in read:
        files, member = origins[at].files, _encoded(origins[at].member)
        tails.append(by_path[files[0].path][-1][1] + member)
        # A small file is all tail.
        is_whole = at in whole or (len(files) == 1 and files[0].size <= TAIL_BYTES)
        chunks = (own for file in files for own, _ in by_path[file.path]) if is_whole else ()
        contents.append(b"".join(chunks) + member if is_whole else b"")
    records["tail"][read], records["content"][read] = _words(tails), _words(contents)


def _hash(content: pa.Buffer) -> bytes:
    found = np.empty(2, "<u8")
    _native.xxh3_128(content, np.array([0, len(content)], np.int64), found)
    return found.tobytes()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _of_texts(texts: Sequence[str]) -> npt.NDArray[np.uint64]:
    return _words(list(map(_encoded, texts)))


def _words(values: Sequence[bytes]) -> npt.NDArray[np.uint64]:
    """0 for an empty one."""
    offsets = nested.offsets_of(np.fromiter(map(len, values), np.int64, len(values)))
    hashes = np.empty((len(values), 2), np.uint64)
    _native.xxh3_128(b"".join(values), offsets, hashes)
    return hashes[:, 0] * (np.diff(offsets) > 0)
