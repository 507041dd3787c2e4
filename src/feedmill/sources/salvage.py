"""`on_error="skip"` for our own shards, in formats whose rows have no checksums of their own."""

from collections.abc import Sequence

from feedmill.errors import counted, warn
from feedmill.formats.byte_rows import stored_blocks
from feedmill.formats.checksums import Mismatch
from feedmill.formats.contract import Format, Scan, Stored
from feedmill.formats.inputs import Input
from feedmill.runtime import parallel


def without_damage(format: Format, shards: Sequence[tuple[Input, Stored]]) -> list[Scan] | None:
    """Each shard's pieces that match their checksums, or None if all do."""
    faults = list(parallel.ordered(_faults, shards))
    if not any(faults):
        return None
    assert format.open_shard is not None
    scans = []
    for (shard, stored), found in zip(shards, faults, strict=True):
        pieces = format.open_shard(shard, stored)
        scans.append(Scan(stored.schema, [each for each in pieces if each.first_row not in found]))
    kept = sum(piece.rows for scan in scans for piece in scan.pieces)
    lost = sum(stored.rows for _, stored in shards) - kept
    first = next(fault for found in faults for fault in found.values())
    warn(
        f"skipped {counted(lost, 'row')} in {counted(sum(map(bool, faults)), 'file')}, and kept "
        f"{counted(kept, 'row')}. The first fault is in {first}"
    )
    return scans


def _faults(shard: tuple[Input, Stored]) -> dict[int, str]:
    """By each damaged block's first row."""
    blocks, found = stored_blocks(*shard), {}
    for block in blocks:
        try:
            block.as_stored()
        except Mismatch as error:
            # One checksum for the whole file cannot say which block is at fault.
            for each in [block] if block.file.has_spans else blocks:
                found[each.first_row] = str(error).partition("\n")[0]
    return found
