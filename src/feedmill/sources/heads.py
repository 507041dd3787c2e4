"""Tells files' formats with as little reading as can be: from a store, many at a time."""

from collections.abc import Sequence

from feedmill.formats import detect, parquet
from feedmill.formats.contract import Format
from feedmill.sources.walk import Listed

# Readers look at a file's start several times over, and a small file is all start.
_HEAD_BYTES = 256 << 10
_MOST_KEPT_BYTES = 64 << 20


def identified(files: Sequence[Listed], given: Format | None) -> list[Listed]:
    found = list(files)
    to_fetch: list[tuple[int, int]] = []
    room = _MOST_KEPT_BYTES
    for at, each in enumerate(files):
        file = each.file
        if each.shard or each.index_file:
            continue
        if given in (None, parquet.FORMAT) and file.size and file.path.endswith(".parquet"):
            # Its footer is read next, and shows whether the name is true.
            found[at] = Listed(file, format=parquet.FORMAT)
        elif not file.storage.is_local:
            length = min(file.size, _HEAD_BYTES)
            room -= length
            to_fetch.append((at, length if room >= 0 else 0))

    def identify(job: tuple[int, int]) -> None:
        at, length = job
        file = files[at].file.with_head(length) if length else files[at].file
        found[at] = files[at]._replace(file=file, inputs=detect.identify(file, given))

    if to_fetch:
        files[to_fetch[0][0]].file.storage.each(identify, to_fetch)
    return found
