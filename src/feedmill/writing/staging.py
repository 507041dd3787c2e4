"""Finished shards that wait under `_staging/`, each with a receipt, and finding them again."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from feedmill.engines import receipts
from feedmill.manifest import manifest
from feedmill.runtime.warning_counts import WarningCounts
from feedmill.storage import Storage
from feedmill.writing.shard_files import Finished


@dataclass(frozen=True)
class Staging:
    storage: Storage
    folder: str
    """Named for the write's id, so that a changed input or option finds nothing here."""

    def names(self, task: int, first: int) -> Iterator[str]:
        """New for each attempt, so that two attempts at one task cannot harm each other."""
        attempt = secrets.token_hex(4)
        return (f"{task}-{index}-{attempt}.shard" for index in count(first))

    def record(self, task: int, index: int, first_row: int, finished: Finished) -> None:
        receipt = manifest.shard_to_json(finished.shard)
        extra = {"first_row": first_row, "notices": sorted(finished.notices)}
        receipts.put(self.storage, self.folder, f"{task}-{index}.json", receipt | extra)

    def record_end(self, task: int, shards: int, rows: int, warnings: WarningCounts) -> None:
        receipt = {"shards": shards, "rows": rows, "tallies": warnings}
        receipts.put(self.storage, self.folder, f"{task}.done", receipt)

    def recover(self, task: int) -> tuple[list[Finished], WarningCounts | None]:
        """The task's first shards that are still whole, and if they are all, its warning counts."""
        found: list[Finished] = []
        rows = 0
        while finished := self._recover_shard(f"{task}-{len(found)}.json", rows):
            found.append(finished)
            rows += finished.shard.rows
        end = receipts.get(self.storage, self.folder, f"{task}.done")
        is_whole = (end.get("shards"), end.get("rows")) == (len(found), rows)
        return found, end.get("tallies") if is_whole else None

    def sweep(self) -> None:
        """Deletes the files that earlier runs left half written, which have no receipt."""
        names = {info.base_name for info in self.storage.children(self.folder)}
        rows = [name for name in sorted(names) if name.endswith((".shard", ".spill"))]
        halves = [name for name in rows if f"{name.rpartition('-')[0]}.json" not in names]
        self.storage.each(self.storage.delete, [f"{self.folder}/{name}" for name in halves])

    def _recover_shard(self, name: str, first_row: int) -> Finished | None:
        receipt = receipts.verified(self.storage, self.folder, name)
        # Receipts may be of different attempts, which an unsteady map could cut differently.
        if not receipt or receipt.get("first_row") != first_row:
            return None
        try:
            notices = frozenset((kind, column) for kind, column in receipt["notices"])
            return Finished(manifest.shard_from_json(receipt), notices)
        except (ValueError, KeyError, TypeError):
            return None
