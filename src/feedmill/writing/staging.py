"""The receipts of a task's shards, which wait under `_staging/<id>/` until the commit.

The folder is named for the write's id, so a changed input or option finds nothing in it.
"""

from collections.abc import Iterable, Iterator
from itertools import count

from feedmill.engines import receipts
from feedmill.engines.engine import Scratch
from feedmill.manifest import shards as entries
from feedmill.runtime.warning_counts import WarningCounts
from feedmill.writing.shard_files import Finished


def shard_names(task: int, first: int) -> Iterator[str]:
    return (receipts.attempt_name(f"{task}-{index}", receipts.SHARD) for index in count(first))


def record_shard(
    staging: Scratch, finished: Finished, first_row: int, counted: Iterable[str]
) -> None:
    """`counted` are the keys of the warning counts so far, on which columns' meanings depend."""
    extra = {
        "first_row": first_row,
        "notices": sorted(finished.notices),
        "counted": sorted(counted),
        "ranges": finished.ranges,
    }
    receipts.record(staging, entries.file_to_json(finished.shard) | extra)


def record_end(
    staging: Scratch, task: int, shards: int, rows: int, warnings: WarningCounts
) -> None:
    receipts.put(staging, f"{task}.done", {"shards": shards, "rows": rows, "warnings": warnings})


def recover(staging: Scratch, task: int) -> tuple[list[Finished], WarningCounts, bool]:
    """The task's leading shards that are intact, its warning counts, and whether it finished."""
    found: list[Finished] = []
    rows, counted = 0, []
    # Two attempts cut their shards at different rows if a map's results vary.
    while (receipt := receipts.find(staging, f"{task}-{len(found)}")) and (
        receipt["first_row"] == rows
    ):
        notices = frozenset((kind, column) for kind, column in receipt["notices"])
        found.append(Finished(entries.shard_from_json(receipt), notices, receipt["ranges"]))
        rows, counted = rows + receipt["rows"], receipt.get("counted", [])
    end = receipts.get(staging, f"{task}.done")
    if (end.get("shards"), end.get("rows")) == (len(found), rows):
        return found, end.get("warnings", {}), True
    return found, dict.fromkeys(counted, (0, 0)), False
