"""The Loader's arguments, checked once, and the window that follows from them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from feedmill.columns import fields
from feedmill.dataset import Dataset, read
from feedmill.errors import FeedmillError, UsageError, nearest, shown, warn
from feedmill.loader.order import Order, Steps
from feedmill.loader.pieces import Pieces
from feedmill.loader.tokens import TokenOptions
from feedmill.loader.transform import Transform
from feedmill.packing.collate import INPUT_IDS, POSITION_IDS, SEQ_LENGTHS, USED
from feedmill.packing.per_token import boundary_columns
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.plan import Plan
from feedmill.runtime import randomness
from feedmill.runtime.arguments import whole_number
from feedmill.storage import StoreError
from feedmill.tensors.layout import Targets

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
    even: bool
    framework: str
    transform: Transform | None
    device: Any
    workers: int | None

    def __post_init__(self) -> None:
        if self.drop_last and not self.even:
            raise UsageError(
                "even=False serves every row, and drop_last=True does not. Leave one of them out."
            )
        if self.framework not in _FRAMEWORKS:
            hint = nearest(str(self.framework), _FRAMEWORKS)
            raise UsageError(f"there is no framework {shown(self.framework)}. {hint}")
        if self.device is not None and self.framework != "torch":
            raise UsageError('device needs framework="torch". Leave one of them out.')
        if self.framework == "torch":
            # Imported here, so that a missing torch or GPU shows before any data is read.
            from feedmill.loader.device import check_device

            check_device("cpu" if self.device is None else self.device)

    def steps(self, pieces: Pieces, start: int, world_size: int) -> Steps:
        size, together = self.batch_size, pieces.together
        return Steps(start, pieces.rows, size, world_size, self.drop_last, together, self.even)


class Ordering(NamedTuple):
    """An Order as it was asked for or loaded, with None for a default."""

    shuffle: bool
    seed: int
    lanes: int | None
    window: int | None

    def order(self, pieces: Pieces, world_size: int) -> Order:
        lanes = self.lanes or (1 if pieces.together > 1 else world_size)
        rows = self.window or max(1, WINDOW_BYTES // pieces.row_bytes)
        return Order(self.shuffle, self.seed, lanes, min(rows, randomness.MOST_PERMUTED))


def optional_count(option: str, value: object, most: int | None = None) -> int | None:
    return None if value is None else whole_number(option, value, most=most)


def open_plan(
    source: Any, columns: list[str] | None, targets: Targets, tokens: TokenOptions | None
) -> tuple[Plan, Targets]:
    """Reads just the columns that a batch needs. It spells out the targets' patterns."""
    of_tokens = (*USED, SEQ_LENGTHS, POSITION_IDS, *tokens.per_token) if tokens else ()
    implied = [*targets.columns, *of_tokens]
    dataset = source if isinstance(source, Dataset) else _read(source, columns, implied)
    for step in dataset._plan.steps:
        if step.needs_scratch:
            raise UsageError(
                f"a Dataset with a {step.name} step must be written before it is loaded.\n"
                "write() it, and give the Loader that folder."
            )
        if step.needs_count:
            warn(_COUNTING.format(f"the {step.name}"))
    if tokens:
        is_packs = any(step["step"] == "pack" for step in dataset._plan.records)
        tokens.check_packs(is_packs, dataset.schema)
    targets = targets.among(schema := dataset.schema)
    if columns is not None or (tokens and INPUT_IDS in schema.names):
        dataset = dataset.select(_needed(schema, columns or [], targets, tokens))
    return dataset._plan, targets


def _needed(
    schema: pa.Schema, columns: list[str], targets: Targets, tokens: TokenOptions | None
) -> list[str]:
    implied = {*targets.columns, *((*USED, *boundary_columns(schema)) if tokens else ())}
    own = [name for name in schema.names if name in implied]
    inner = [name for name in targets.columns if name not in own and fields.find(name, schema)]
    wanted = [columns, own, inner, tokens.per_token if tokens else ()]
    paths = [
        fields.path_of(name, schema) for name in fields.match(wanted, fields.columns_of(schema))
    ]
    # A struct brings all its fields into a batch.
    return list(map(fields.dotted, fields.outermost(paths)))


def _read(source: Any, columns: list[str] | None, implied: Sequence[str]) -> Dataset:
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
        if not fields.find(name, dataset.schema):
            with suppress(UsageError):  # There is no such column.
                dataset = _with_schema(read(source, columns=[*columns, name]))
                columns = [*columns, name]
    return dataset


def _with_schema(dataset: Dataset) -> Dataset:
    """Some formats are scanned only when their schema is asked for."""
    _ = dataset.schema
    return dataset


def check_lanes(given: int | None, packed_ranks: int | None) -> None:
    if packed_ranks not in (None, 1) and given not in (None, 1):
        raise UsageError(
            f"this dataset was packed for {packed_ranks:,} ranks, and {given:,} lanes would part "
            "the packs that were balanced together.\nLeave out lanes."
        )


def announce_count(pipeline: Pipeline) -> None:
    if pipeline.has_filters and pipeline.known_rows() is None:
        warn(_COUNTING.format("the filter"))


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
