"""What the rest of Feedmill asks of a source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa

from feedmill.columns.condition import Condition
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.formats.contract import Piece
from feedmill.manifest.saved_steps import Written
from feedmill.sources.balance import Balance
from feedmill.sources.origins import Origin

UNCOUNTED = -1
"""The `rows` of a one-shot stream's piece. Every other piece knows its own."""


class Opened(NamedTuple):
    schema: pa.Schema
    pieces: Sequence[Piece]


class Source(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    @property
    def pieces(self) -> Sequence[Piece]:
        """Their batches have just the columns asked for, with the schema's types."""

    @property
    def ranks(self) -> int | None:
        """If the rows are packs that were balanced across ranks, the number of ranks."""

    def appended(self) -> list[list[range]]:
        """For each dataset that it reads, the pieces that each write after the first added."""

    def count_rows(self) -> None:
        """Sees to it that no piece is UNCOUNTED."""

    def peek(self, rows: int) -> Opened | None:
        """Pieces that hold the first `rows` rows, where using `pieces` would be slow or final."""


class BaseSource:
    """Defaults for one that has no manifest, and whose pieces are counted and can be read again."""

    ranks: int | None = None
    history: Sequence[dict[str, Any]] = ()
    meanings: Mapping[str, Meaning] = {}
    settled: Condition | None = None

    def count_rows(self) -> None:
        pass

    def peek(self, rows: int) -> Opened | None:
        return None

    def check_destination(self, path: str, name: str) -> None:
        pass

    def would_read(self, path: str) -> bool:
        return False

    def with_json_text(self, column: str) -> "InputSource | None":
        return None

    def with_types(self, types: Mapping[str, pa.DataType]) -> Self:
        return self

    def origins(self, most: int | None = None) -> Sequence[Origin] | None:
        return ()

    def only(self, origins: Sequence[int]) -> "InputSource":
        return self  # type: ignore[return-value]

    def datasets(self) -> Sequence[Written | None]:
        return ()

    def appended(self) -> list[list[range]]:
        return []

    def first_balance(self) -> Balance | None:
        return None

    def in_small_pieces(self) -> Self:
        return self

    def digest_of_names(self) -> str:
        return ""


class InputSource(Source, Protocol):
    """One that the user named, and not a pass's output."""

    @property
    def history(self) -> Sequence[dict[str, Any]]:
        """The steps that made it, if Feedmill made it all by the same ones."""

    @property
    def meanings(self) -> Meanings:
        """What its manifests say that its columns' ids mean."""

    @property
    def settled(self) -> Condition | None:
        """The `where` that it was opened with, if it has left out every row that fails it."""

    def identity(self) -> object | None:
        """JSON that differs whenever the rows might. None where that cannot be told."""

    def check_destination(self, path: str, name: str) -> None: ...

    def would_read(self, path: str) -> bool:
        """Whether it reads the file at this resolved path, or would once that is there."""

    def with_json_text(self, column: str) -> "InputSource | None":
        """A copy that also gives the column's hidden `json_text`, if it is read from JSON."""

    def with_types(self, types: Mapping[str, pa.DataType]) -> "InputSource":
        """A copy that parses these columns as these types, where it would have to guess theirs."""

    def origins(self, most: int | None = None) -> Sequence[Origin] | None:
        """Its inputs, found with no scan. A stream has none. None if there are over `most`."""

    def only(self, origins: Sequence[int]) -> "InputSource":
        """With just these of its `origins`, by number, and no hidden column."""

    def datasets(self) -> Sequence[Written | None]:
        """Those that Feedmill wrote and that it reads, with None for any other files."""

    def first_balance(self) -> Balance | None:
        """If its datasets' first writes were packs in whole steps, how long that held."""

    def in_small_pieces(self) -> "InputSource":
        """The same rows, cut finely enough for a shuffle, where any cut is as easy to read."""

    def digest_of_names(self) -> str:
        """Of its `where`, and of the paths, sizes and labels of files that are rows.

        The same on any machine.
        """
