"""What a write needs from whatever gives it rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from feedmill.engines.engine import Engine, Scratch, Workspace

R = TypeVar("R")

Lender = Callable[[], AbstractContextManager[Scratch]]
"""Lends a folder that the workers see, to a write that has no name yet, and so none of its own."""


class Feed(Protocol):
    @property
    def piece_bytes(self) -> Sequence[int]: ...

    @property
    def vocab_sizes(self) -> dict[str, int]: ...

    @property
    def ranks(self) -> int | None:
        """Where the rows are packs in whole steps, the packs in a step."""

    def known_rows(self) -> int | None:
        """The rows that will come, where no pass is needed to tell."""

    def counts(self, engine: Engine) -> Sequence[int]:
        """Each piece's rows after the steps. It may cost a pass."""

    def stream(
        self, finish: Callable[[pa.RecordBatch], R], pieces: range, skip: int, rows: int | None
    ) -> Iterator[R]:
        """`finish` of each batch, in order. It runs on the pool, and may raise RowError."""


class Job(Protocol):
    """What is known before any work is done."""

    @property
    def schema(self) -> pa.Schema: ...

    def is_empty(self) -> bool:
        """Whether the input is known to have no rows."""

    def identity(self, runner: Engine, lend: Lender) -> object | None:
        """JSON that differs whenever the rows might. None where that cannot be told."""

    def describe_steps(self) -> list[dict[str, Any]]: ...

    def check_destination(self, path: str, name: str) -> None:
        """Refuses a local folder in which a write would destroy or join the input."""

    def prepared(self, workspace: Workspace) -> Feed:
        """Makes the passes that must come before the first row can be written."""
