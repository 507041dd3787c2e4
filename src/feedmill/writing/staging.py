"""The receipts of a task's shards, which wait under `_staging/<id>/` until the commit.

The folder is named for the write's id, so a changed input or option finds nothing in it.
"""

from collections.abc import Iterator
from itertools import count

from feedmill.engines import receipts
from feedmill.engines.engine import Scratch
from feedmill.manifest import manifest
from feedmill.runtime.warning_counts import WarningCounts
from feedmill.writing.shard_files import Finished


def shard_names(task: int, first: int) -> Iterator[str]:
    return (receipts.attempt_name(f"{task}-{index}", receipts.SHARD) for index in count(first))


def record_shard(staging: Scratch, finished: Finished, first_row: int) -> None:
    extra = {"first_row": first_row, "notices": sorted(finished.notices)}
    receipts.record(staging, manifest.shard_to_json(finished.shard) | extra)


def record_end(
    staging: Scratch, task: int, shards: int, rows: int, warnings: WarningCounts
) -> None:
    receipts.put(staging, f"{task}.done", {"shards": shards, "rows": rows, "tallies": warnings})


def recover(staging: Scratch, task: int) -> tuple[list[Finished], WarningCounts | None]:
    """The task's first shards that are still whole, and if they are all, its warning counts."""
    found: list[Finished] = []
    rows = 0
    while finished := _recover_shard(staging, f"{task}-{len(found)}", rows):
        found.append(finished)
        rows += finished.shard.rows
    end = receipts.get(staging, f"{task}.done")
    is_whole = (end.get("shards"), end.get("rows")) == (len(found), rows)
    return found, end.get("tallies") if is_whole else None


def _recover_shard(staging: Scratch, stem: str, first_row: int) -> Finished | None:
    receipt = receipts.find(staging, stem)
    # Two attempts cut their shards at different rows if a map's results vary.
    if not receipt or receipt.get("first_row") != first_row:
        return None
    try:
        notices = frozenset((kind, column) for kind, column in receipt["notices"])
        return Finished(manifest.shard_from_json(receipt), notices)
    except (ValueError, KeyError, TypeError):
        return None
