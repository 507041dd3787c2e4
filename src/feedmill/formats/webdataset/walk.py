"""Walks one tar from end to end, to find its columns and where its samples lie."""

from collections.abc import Generator
from typing import NamedTuple

from feedmill import _native
from feedmill.columns import sizes
from feedmill.errors import FeedmillError, printable, quoted
from feedmill.formats.inputs import DAMAGE, Input
from feedmill.runtime import parallel
from feedmill.runtime.progress import Advance
from feedmill.storage import reason

END = 1 << 62
"""An offset past any tar's end."""
BLOCK = 512
MOST_END_BYTES = 22 * BLOCK
"""Two blocks of zeros end a tar, and tools pad that to a record of twenty."""

_STEP_BYTES = 32 << 20
_STREAM_BYTES = 256 << 10
_FETCH_BYTES = 8 << 20
# Past this, fetching a member from a store takes longer than a request for the next header.
_MOST_FETCHED_MEMBER_BYTES = 2 << 20
_HEADER_FETCH_BYTES = 64 << 10
_AGAIN = "Copy or download it again, or leave it out of the source."
_FAULTS = {
    "checksum": f"the header of {{}} does not match its checksum, so the tar is damaged.\n{_AGAIN}",
    "size": f"the header of {{}} has no valid size, so the tar is damaged.\n{_AGAIN}",
    "extended": f"the extended header {{}} is damaged, or takes over 16 MiB.\n{_AGAIN}",
    "zeros": f"the header before {{}} is all zeros, so the tar is damaged.\n{_AGAIN}",
    "global": "the global header {} gives all members one name or size.\n"
    "Make the tar again without that --pax-option.",
    "sparse": "{} is stored as a sparse file.\nUnpack the tar, and make it again without --sparse.",
    "repeat": "{} repeats a field of its sample.\n"
    "Give each sample a key of its own, and each of its members an extension of its own.",
    "fields": f"{{}} brings the extensions to over {_native.MOST_TAR_FIELDS:,}. A key ends at the "
    "first dot of a file's name.\nMake the tar again with no dots in the keys.",
}

_Steps = Generator[int, None, None]
"""Walks a little further each time, and gives how far it has come."""


class Block(NamedTuple):
    """Whole samples, which make one batch. Offsets are of the tar once decompressed."""

    rows: int
    start: int
    stop: int
    content_bytes: int


class TarIndex(NamedTuple):
    """All that a walk finds. Saved Loader states depend on its blocks."""

    blocks: list[Block]
    columns: dict[str, tuple[int, int]]
    """The bytes of all its members, and of the largest."""
    skipped: list[tuple[int, str]]
    """For each of SampleWalk's reasons, how many members, and the first one's name."""
    first_gap: int
    """Where an archive ends and yet more members follow, or -1."""
    last_zeros: int
    stray_bytes: int
    """After the last archive's end, where they are not zeros."""
    is_whole: bool


class _PastEnd(Exception):
    """What follows the end of an archive is no header."""


def index_of(source: Input, advance: Advance, enough: int | None = None) -> TarIndex:
    """`advance` gets stored bytes. With `enough`, it may stop once it has those rows."""
    walk, is_whole, told, stray = _native.SampleWalk(0, sizes.BATCH_BYTES), True, 0, 0
    steps = _through_stream if source.compression else _through_file
    places = steps(source, walk, _STEP_BYTES if enough is None else _STREAM_BYTES)
    try:
        for place in places:
            parallel.check()
            if not source.compression:
                advance(place - told)
                told = place
            # The last sample may have more members.
            if enough is not None and walk.rows > enough:
                is_whole = False
                break
        else:
            walk.end_sample()
    except _PastEnd:
        stray = _stray_bytes(source, walk.next)
    finally:
        places.close()
    advance(source.file.size - told)
    columns: dict[str, tuple[int, int]] = {}
    for extension, total, largest in walk.fields():
        before = columns.get(name := _column(source, extension), (0, 0))
        columns[name] = before[0] + total, max(before[1], largest)
    skipped = [(count, member_name(first)) for count, first in walk.skipped()]
    blocks = list(map(Block._make, walk.blocks()))
    return TarIndex(blocks, columns, skipped, walk.first_gap, walk.zeros, stray, is_whole)


def member_name(name: bytes) -> str:
    return printable(quoted(name[:200].decode(errors="backslashreplace")))


def check(source: Input, fault: tuple[str, int, bytes] | None) -> None:
    """Takes what `SampleWalk.advance` gave."""
    if fault is None:
        return
    source.file.check_unchanged()
    kind, offset, name = fault
    if kind == "checksum" and not offset:
        raise FeedmillError(
            f"{source.name}, byte 0: the header of {member_name(name[:60])} does not match its "
            f"checksum, so this is not a tar, or is damaged.\n{_AGAIN}"
        )
    raise FeedmillError(f"{_place(source, offset)}: {_FAULTS[kind].format(member_name(name))}")


def _check_step(
    source: Input, walk: _native.SampleWalk, fault: tuple[str, int, bytes] | None
) -> None:
    if fault and fault[:2] == ("checksum", walk.next) and 2 * BLOCK <= walk.zeros < walk.next:
        raise _PastEnd
    check(source, fault)


def _stray_bytes(source: Input, start: int) -> int:
    """POSIX leaves the rest of the last record undefined. More than that is damage."""
    source.file.check_unchanged()
    size = source.file.size
    if source.compression:
        with source.open() as stream:
            size = 0
            while size - start <= MOST_END_BYTES and (more := stream.read(_STREAM_BYTES)):
                size += len(more)
    if size - start > MOST_END_BYTES:
        raise FeedmillError(
            f"{_place(source, start)}: the archive has ended, and what follows is neither padding "
            f"nor another tar, so it may be damaged.\n{_AGAIN} If it is known to be whole, cut the "
            f"plain tar there with `truncate -s {start}`."
        )
    return size - start


def _through_file(source: Input, walk: _native.SampleWalk, step: int) -> _Steps:
    file = source.file
    if not file.storage.is_local:
        yield from _through_store(source, walk)
    else:
        with file.open() as opened:
            while (before := walk.next) < file.size:
                try:
                    with parallel.waiting():
                        fault = walk.advance(opened.fileno(), 0, min(before + step, file.size))
                except OSError as error:
                    raise source.damaged(error) from error
                _check_step(source, walk, fault)
                if walk.next == before:
                    break
                yield min(walk.next, file.size)
        file.check_unchanged()
    _check_end(source, walk, file.size)


def _through_store(source: Input, walk: _native.SampleWalk) -> _Steps:
    file, length = source.file, _HEADER_FETCH_BYTES
    while (start := walk.next) < file.size:
        content = file.read(start, length)
        _check_step(source, walk, walk.advance(content, start, END))
        yield min(walk.next, file.size)
        if start + len(content) == file.size:
            return
        is_large = walk.next > start and walk.next - walk.last_start > _MOST_FETCHED_MEMBER_BYTES
        most = _FETCH_BYTES if walk.next > start else END
        length = _HEADER_FETCH_BYTES if is_large and not walk.zeros else min(8 * length, most)


def _through_stream(source: Input, walk: _native.SampleWalk, step: int) -> _Steps:
    end, held = 0, b""
    with source.open() as stream:
        while True:
            try:
                more = stream.read(max(_STREAM_BYTES, len(held)))
            except DAMAGE as error:
                raise FeedmillError(
                    f"{_place(source, end)}: its {source.compression} is damaged or cut short"
                    f"{_after(walk)}: {reason(error)}.\n{_AGAIN}"
                ) from error
            if not more:
                break
            end, content = end + len(more), held + more
            start = end - len(content)
            _check_step(source, walk, walk.advance(content, start, END))
            held = content[walk.next - start :]
            yield end
    _check_end(source, walk, end)


def _check_end(source: Input, walk: _native.SampleWalk, size: int) -> None:
    if walk.next > size:
        raise FeedmillError(
            f"{_place(source, walk.last_start)}: the tar is cut short within "
            f"{member_name(walk.last_name)}, at {size:,} bytes of {walk.next:,} or more.\n{_AGAIN}"
        )
    # Fewer than a block of bytes after an archive's end can hold no member.
    if walk.zeros >= BLOCK and size - walk.next < BLOCK:
        return
    if walk.next < size:
        raise FeedmillError(
            f"{_place(source, walk.next)}: the tar is cut short within a header{_after(walk)}."
            f"\n{_AGAIN}"
        )
    way_out = " If it is known to be whole, end the plain tar with `truncate -s +1024`."
    raise FeedmillError(
        f"{_place(source, size)}: the tar is cut short{_after(walk)}, as it lacks the zeros that "
        f"end one.\n{_AGAIN}{way_out if size else ''}"
    )


def _column(source: Input, extension: bytes) -> str:
    try:
        return extension.decode().lower()
    except UnicodeDecodeError:
        raise FeedmillError(
            f"{source.name} has a member whose extension, {member_name(extension)}, is not UTF-8."
            "\nRename it, and make the tar again."
        ) from None


def _after(walk: _native.SampleWalk) -> str:
    return f" after {member_name(walk.last_name)}" if walk.last_start >= 0 else ""


def _place(source: Input, offset: int) -> str:
    return f"{source.name}, byte {offset:,}{' once decompressed' if source.compression else ''}"
