"""What can be wrong with a record, and how it is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from feedmill.errors import FeedmillError, counted
from feedmill.formats.tfrecord.content import Region

MOST_KEYS = 100_000


class Stop(IntEnum):
    """Why a native kernel stopped, as in native/tfrecord/frame_reader.h."""

    ENOUGH = 0
    INCOMPLETE = 1
    BAD_LENGTH = 2
    TOO_LONG = 3
    BAD_CHECKSUM = 4
    MALFORMED = 5
    TOO_MANY_KEYS = 6


_PROBLEMS = {
    Stop.INCOMPLETE: "the data ends inside this record",
    Stop.BAD_LENGTH: "the record's length does not match its checksum",
    Stop.TOO_LONG: "the record claims 2 GiB or more, which no protocol buffer can hold",
    Stop.BAD_CHECKSUM: "the record does not match its checksum",
    Stop.MALFORMED: "the record is neither a tf.train.Example nor a SequenceExample",
    Stop.TOO_MANY_KEYS: f"there are over {MOST_KEYS:,} different keys, which is the limit",
}
_SKIP = 'on_error="skip" or --on-error skip'
READ_RAW = 'Read the records as bytes with record="raw" or --record raw.'


@dataclass(frozen=True)
class RecordPlace:
    region: Region
    record: int
    """From 0. A damaged stretch counts as one."""
    offset: int

    def __str__(self) -> str:
        where = self.region.describe(self.offset)
        return f"{self.region.input.name}, record {self.record + 1:,}, at {where}"


@dataclass(frozen=True)
class Damage:
    place: RecordPlace
    stop: Stop
    detail: str | None = None
    """What says more than `stop` does."""
    skipped_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.place}: {self.detail or _PROBLEMS[self.stop]}"

    def error(self) -> FeedmillError:
        if self.stop is Stop.TOO_MANY_KEYS:
            return FeedmillError(f"{self}.\n{READ_RAW}")
        if self.stop is not Stop.MALFORMED:
            return FeedmillError(
                f"{self}.\nThe file is damaged or cut short. Copy or write it again, or read "
                f"what is sound with {_SKIP}."
            )
        if self.place.record:
            return FeedmillError(f"{self}.\nLeave such records out with {_SKIP}. {READ_RAW}")
        return FeedmillError(
            f"{self}, so the file holds some other protocol buffer, or none.\n{READ_RAW}"
        )


def skipped(damages: Sequence[Damage], kept_rows: int, lost_rows: int | None = None) -> str:
    """A damaged stretch may have held any number of records, so only a manifest knows how many."""
    size = sum(damage.skipped_bytes for damage in damages)
    files = len({damage.place.region.input.name for damage in damages})
    rows = f"{counted(lost_rows, 'record')} and " if lost_rows is not None else ""
    return (
        f"skipped {rows}{counted(size, 'byte')} at {counted(len(damages), 'damaged place')} in "
        f"{counted(files, 'file')}, and kept {counted(kept_rows, 'record')}. "
        f"The first is {damages[0]}."
    )
