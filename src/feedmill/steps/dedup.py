"""dedup: keeps the first of the rows that are equal in some columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from feedmill.columns import fields
from feedmill.columns.names import Names
from feedmill.engines import receipts
from feedmill.errors import FeedmillError, UsageError, listed
from feedmill.plan.first_rows import FirstRows
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.step import Step
from feedmill.plan.workspace import Workspace
from feedmill.runtime import warning_counts


@dataclass(eq=False)
class Dedup(Step):
    name, changes, needs_pass = "dedup", "rows", True

    columns: list[str]

    @classmethod
    def of(cls, schema: pa.Schema, cols: Sequence[Names]) -> Self:
        return cls(schema, fields.match(cols, fields.columns_of(schema)) if cols else schema.names)

    def __post_init__(self) -> None:
        if not self.columns:
            raise UsageError(
                "dedup has no columns to compare. Name some, or call dedup() for whole rows."
            )
        self.schema = self.input_schema
        self._keys = [fields.path_of(name, self.schema) for name in self.columns]
        # Kept, so that the parts of a later split share one pass.
        self._last: tuple[FirstRows, Pipeline] | None = None

    @property
    def needs_count(self) -> bool:
        return self._last is None

    def inputs_for(self, wanted: list[str]) -> list[str]:
        return list(dict.fromkeys(wanted + [path[0] for path in self._keys]))

    def run(self, rows: Pipeline, workspace: Workspace) -> Pipeline:
        if (last := self._last) is None or last[0].rows is not rows:
            found = FirstRows.find(rows, self._keys, workspace.engine)
            last = self._last = found, found.output()
        found, output = last
        if workspace.checkpoints:
            _check_resume(found.digest(), workspace)
        total = int(found.starts[-1])
        message = (
            f"dedup dropped {{count}} of {total:,} rows ({{share}}), which {{count:is|are}} "
            f"equal to an earlier one in {listed(self.columns)}."
        )
        warning_counts.add(message, found.dropped, total)
        return output


def _check_resume(digest: str, workspace: Workspace) -> None:
    """The shards that a stopped write finished hold the rows that its own pass chose."""
    scratch, name = workspace.scratch(), f"{workspace.name}.keys"
    if not (earlier := receipts.get(scratch, name)):
        receipts.put(scratch, name, {"digest": digest})
    elif earlier["digest"] != digest:
        raise FeedmillError(
            "the rows are not those that dedup compared when this write began, so it cannot "
            "resume.\nMake any map before dedup give the same result every time, and give it a "
            "new version."
        )
