"""What appends have added to a source, and whether a state from before them can go on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from feedmill.errors import FeedmillError, counted
from feedmill.loader.eras import Writes
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.sources.balance import Balance


@dataclass(frozen=True)
class Growth:
    added: Sequence[Sequence[range]] = ()
    """For each dataset, the pipeline's pieces that each write after its first added."""
    _piece_count: int = 0
    _fitting: str | None = None
    """The name of a step that is fitted to all the rows."""
    _drawing: str | None = None
    """That of one which keeps rows by their numbers."""
    _balance: Balance | None = None
    """Of packs whose steps are no longer whole."""

    @classmethod
    def of(cls, plan: Plan, pipeline: Pipeline) -> Self:
        if not any(added := pipeline.source.appended()):
            return cls(added)
        fitting = next((step.name for step in plan.steps if step.needs_fit), None)
        drawing = next((step.name for step in plan.steps if step.draws_by_number), None)
        is_whole = all(step.changes != "rows" for step in plan.steps)
        balance = plan.source.first_balance() if is_whole and not pipeline.ranks else None
        return cls(added, len(pipeline.source.pieces), fitting, drawing, balance)

    @property
    def writes(self) -> Writes:
        return tuple(1 + len(each) for each in self.added)

    def as_of(self, writes: Writes) -> Self:
        pairs = zip(self.added, writes, strict=True)
        return replace(self, added=[added[: count - 1] for added, count in pairs])

    def includes(self, writes: Writes) -> bool:
        return _is_within(writes, self.writes)

    def lost_ranks(self, writes: Writes) -> int | None:
        """Those that the rows were balanced for after these writes, and no longer are."""
        balance = self._balance
        return balance.ranks if balance and _is_within(writes, balance.writes) else None

    def since(self, writes: Writes) -> list[range]:
        """The pieces that came after these writes."""
        pairs = zip(self.added, writes, strict=True)
        return [pieces for added, count in pairs for pieces in added[count - 1 :] if pieces]

    def check(self, writes: Writes, afresh: str) -> None:
        """Refuses a state of these writes if its rows are missing, or have changed."""
        for number, (then, now) in enumerate(zip(writes, self.writes, strict=True), 1):
            if then > now:
                which = f"dataset {number:,} of the source" if len(writes) > 1 else "the dataset"
                raise FeedmillError(
                    f"this state was made on {counted(then, 'write')} of {which}, and this Loader "
                    f"reads {now:,}.\nLeave out as_of, or pass as_of={then} or more. If the "
                    f"dataset has been overwritten, the state cannot go on. {afresh}"
                )
        if self._fitting and writes != self.writes:
            raise FeedmillError(
                f"the data has grown since this state, so {self._fitting} has been fitted to other "
                f"rows, and gives other values.\n{_as_it_was(writes)}So that states "
                f"outlive appends, fit it in the write, or use a saved fit. {afresh}"
            )
        newer = self.since(writes)
        is_at_end = not newer or newer[0].start + sum(map(len, newer)) == self._piece_count
        if self._drawing and not is_at_end:
            raise FeedmillError(
                "since this state, a dataset has grown that is not the source's last, so "
                f"{self._drawing}, which goes by the rows' numbers, keeps other rows.\n"
                f"{_as_it_was(writes)}So that states outlive appends, make each "
                f"dataset a source of a mix. {afresh}"
            )


def _is_within(writes: Writes, most: Writes) -> bool:
    return len(writes) == len(most) and all(a <= b for a, b in zip(writes, most, strict=True))


def _as_it_was(then: Writes) -> str:
    return f"To go on, read the data with as_of={then[0]}. " if len(set(then)) == 1 else ""
