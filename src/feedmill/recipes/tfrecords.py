"""A stand-in for the widely copied helper that saves a pandas frame as TFRecords."""

import math
import os
import uuid
from itertools import count, repeat
from numbers import Real
from typing import Any

from feedmill.dataset import read
from feedmill.errors import UsageError, shown
from feedmill.formats.table import check_write_options
from feedmill.formats.tfrecord.layout import lay_out
from feedmill.formats.tfrecord.writer import FRAME_BYTES
from feedmill.storage import below
from feedmill.writing import cutting, write
from feedmill.writing.loose_files import write_loose_files

__all__ = ["to_tfrecords"]


def to_tfrecords(
    dataframe: Any,
    dir: str | os.PathLike[str],
    *,
    max_mb: float = 50,
    compression_level: int | None = None,
) -> list[str]:
    """Writes gzip files named part-00000-<uuid4>.tfrecords into `dir`, and returns their paths.

    Each holds at most `max_mb` MiB of uncompressed records, not counting their framing. With list
    columns, rows are SequenceExamples; without, Examples. The index is left out.
    """
    if not isinstance(max_mb, Real) or not 0 < max_mb < math.inf:
        raise UsageError(f"max_mb must be a positive number, not {shown(max_mb)}.")
    if hasattr(dataframe, "reset_index"):
        dataframe = dataframe.reset_index(drop=True)
    plan = read(dataframe)._plan
    rows = plan.pipeline
    has_lists = any(each.shape == "steps" for each in lay_out(rows.schema, "sequence").features)
    options = check_write_options(
        format="tfrecord",
        compression="gzip",
        compression_level=compression_level,
        record="sequence" if has_lists else "example",
    )
    writer = write.make_writer(plan, options)
    limit = cutting.Limit(bytes=int(max_mb * 2**20), uncounted_row_bytes=FRAME_BYTES)
    limits = repeat(limit) if rows.known_rows() != 0 else [cutting.Limit(rows=0)]
    blocks = cutting.cut(rows.stream(writer.prepare), limits, writer.block_bytes)

    call = uuid.uuid4()
    names = (f"part-{number:05}-{call}.tfrecords" for number in count())
    written = write_loose_files(os.fspath(dir), blocks, writer, names)
    return [below(os.fspath(dir), name) for name in written]
