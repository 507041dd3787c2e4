"""The Loader's arguments, checked once, and the window that follows from them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from feedmill.columns import names
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError, UsageError, nearest, quoted, shown, warn
from feedmill.loader import packed
from feedmill.loader.order import Order
from feedmill.loader.pieces import Pieces
from feedmill.packing.collate import INPUT_IDS, SEQ_LENS
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number
from feedmill.storage import StoreError

WINDOW_BYTES = 512_000_000

_FRAMEWORKS = ("torch", "numpy")
_FEWEST_PIECES_A_WINDOW = 6
_COUNTING = (
    "counting the rows that {} keeps, which takes one pass over its columns.\n"
    "To spare every run and every rank that pass, write() the dataset first."
)


@dataclass(frozen=True)
class Delivery:
    """How an epoch's rows are handed over. None of it changes their order."""

    batch_size: int
    drop_last: bool
    rank: int
    world_size: int
    framework: str
    transform: Callable[[Any], Any] | None
    device: Any
    workers: int | None

    def __post_init__(self) -> None:
        if self.framework not in _FRAMEWORKS:
            hint = nearest(str(self.framework), _FRAMEWORKS)
            raise UsageError(f"there is no framework {shown(self.framework)}. {hint}")
        if self.transform is not None and not callable(self.transform):
            raise UsageError(f"transform takes a function of a batch, not {shown(self.transform)}.")
        if self.device is not None and self.framework != "torch":
            raise UsageError('device needs framework="torch". Leave one of them out.')
        if self.framework == "torch":
            # Imported here, so that a missing torch or GPU shows before any data is read.
            from feedmill.loader.device import check_device

            check_device("cpu" if self.device is None else self.device)


def optional_count(option: str, value: object, most: int | None = None) -> int | None:
    return None if value is None else whole_number(option, value, most=most)


def open_plan(source: Any, columns: names.Names | None, label: object, is_packed: bool) -> Plan:
    """Reads just the columns that a batch needs."""
    if not isinstance(label, str | None):
        raise UsageError(f"label takes the name of one column, not {shown(label)}.")
    # A label may be a struct's field, in which case `columns` has to name the struct.
    implied = (label, *packed.COLUMNS) if is_packed else (label,)
    columns = None if columns is None else names.flatten([columns])
    dataset = source if isinstance(source, Dataset) else _read(source, columns, implied)
    for step in dataset._plan.steps:
        if step.needs_scratch:
            raise UsageError(
                f"a Dataset with a {step.name} step must be written before it is loaded.\n"
                "write() it, and give the Loader that folder."
            )
        if step.needs_count:
            warn(_COUNTING.format(f"the {step.name}"))
    steps = [step["step"] for step in dataset._plan.records]
    if is_packed and "pack" in steps and SEQ_LENS not in dataset.schema.names:
        raise UsageError(
            f"these rows are packs, and without {quoted(SEQ_LENS)} their samples would attend to "
            "each other.\nKeep that column, under that name."
        )
    known = [name for name in dataset.schema.names if name in implied]
    if columns is not None or (is_packed and INPUT_IDS in known):
        dataset = dataset.select([] if columns is None else columns, known)
    return dataset._plan


def _read(source: Any, columns: list[str] | None, implied: Sequence[str | None]) -> Dataset:
    """Files whose other columns cannot be read, as in many of HDF5, are opened without them."""
    if not columns or hasattr(source, "__arrow_c_stream__"):
        return read(source)
    source = list(source) if isinstance(source, Iterator) else source
    try:
        # Whole where it can be, since the columns may change the pieces that a state was saved for.
        return _with_schema(read(source))
    except StoreError:
        raise
    except FeedmillError:
        pass
    dataset = _with_schema(read(source, columns=columns))
    for name in implied:
        if name is not None and name not in dataset.schema.names:
            with suppress(UsageError):  # There is no such column.
                dataset = _with_schema(read(source, columns=[*columns, name]))
                columns = [*columns, name]
    return dataset


def _with_schema(dataset: Dataset) -> Dataset:
    """Some formats are scanned only when their schema is asked for."""
    _ = dataset.schema
    return dataset


def lanes_of(given: int | None, world_size: int, packed_ranks: int | None) -> int:
    if packed_ranks in (None, 1):
        return given or world_size
    if given not in (None, 1):
        raise UsageError(
            f"this dataset was packed for {packed_ranks:,} ranks, and {given:,} lanes would part "
            "the packs that were balanced together.\nLeave out lanes."
        )
    return 1


def announce_count(pipeline: Pipeline) -> None:
    if pipeline.has_filters and pipeline.known_rows() is None:
        warn(_COUNTING.format("the filter"))


def window_rows(given: int | None, pieces: Pieces) -> int:
    rows = max(1, WINDOW_BYTES // pieces.row_bytes) if given is None else given
    return min(rows, randomness.MOST_PERMUTED)


def warn_of_poor_shuffle(order: Order, pieces: Pieces) -> None:
    rows = pieces.rows
    if not order.shuffle or rows <= order.window * order.lanes:
        return
    # The size of the piece that a row is in, on average over the rows.
    typical = sum(count * count for count in pieces.counts) // rows
    if order.window * order.lanes < _FEWEST_PIECES_A_WINDOW * typical:
        how = "before it is packed" if pieces.together > 1 else "once"
        warn(
            f"a window of {order.window:,} rows holds few of this dataset's row groups, which have "
            f"about {typical:,} rows each, so batches will be poorly mixed if the data is sorted.\n"
            f"Shuffle it {how} with `feedmill convert --shuffle`, or pass a larger window."
        )
