"""Vocabularies as Parquet files under a dataset's `_vocab/`: value, id and count, in id order."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.columns import nested
from feedmill.errors import FeedmillError
from feedmill.formats.checksums import RESTORE
from feedmill.manifest.manifest import VocabFile
from feedmill.storage import Storage, reason
from feedmill.storage.checksums import checksum_text


def as_table(values: pa.Array, counts: pa.Array) -> pa.Table:
    ids = nested.array_of(np.arange(1, len(values) + 1))
    return pa.table({"value": values, "id": ids, "count": counts})


def load(storage: Storage, folder: str, name: str, file: VocabFile) -> pa.Table:
    """From the dataset in `folder`, which messages call `name`."""
    try:
        with storage.open(f"{folder}/{file.name}") as opened:
            content = opened.read_buffer()
    except OSError as error:
        raise FeedmillError(
            f"{name}/{file.name} cannot be read: {reason(error)}.\n{RESTORE}"
        ) from error
    if (found := checksum_text(_native.crc32c(content))) != file.checksum:
        raise FeedmillError(
            f"{name}/{file.name} has the checksum {found}, and the manifest says "
            f"{file.checksum}.\n{RESTORE}"
        )
    return pq.ParquetFile(pa.BufferReader(content)).read()
