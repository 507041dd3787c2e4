"""Vocabularies as Parquet files under a dataset's `_vocab/`: value, id and count, in id order."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.columns import meaning, nested
from feedmill.columns.meaning import Meaning
from feedmill.errors import FeedmillError, UsageError, listed, nearest, quoted, warn
from feedmill.formats.checksums import RESTORE
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import VocabFile
from feedmill.storage import Storage, locate_sources, public_name, reason
from feedmill.storage.checksums import checksum_text

_FITTED_ON = b"feedmill.fitted_on"


def as_table(values: pa.Array, counts: pa.Array) -> pa.Table:
    ids = nested.array_of(np.arange(1, len(values) + 1))
    return pa.table({"value": values, "id": ids, "count": counts})


def with_fitted_on(table: pa.Table, ids: Meaning | None) -> pa.Table:
    """Notes that the values which were counted were themselves ids."""
    return table.replace_schema_metadata(ids and {_FITTED_ON: json.dumps(ids.to_json())})


def fitted_on(table: pa.Table) -> Meaning | None:
    text = (table.schema.metadata or {}).get(_FITTED_ON)
    return Meaning.from_json(json.loads(text)) if text else None


def meaning_of(table: pa.Table, checksum: str | None) -> Meaning:
    """Of the ids that it gives. An older manifest knows it by its file's `checksum` alone."""
    digests = frozenset(filter(None, [meaning.digest_of_values(table["value"]), checksum]))
    return Meaning(meaning.VOCABULARY, digests, len(table) + 1).applied_to(fitted_on(table))


def for_columns(
    location: str, wanted: Sequence[str], present: Sequence[str]
) -> tuple[dict[str, str], dict[str, pa.Table]]:
    """The checksums and tables of a dataset's vocabularies: those `wanted`, or else all."""
    (storage, folder), name = locate_sources([location])[0], public_name(location)
    manifest = manifests.load(storage, folder, name)
    if manifest is None or not (saved := manifest._vocabularies):
        raise FeedmillError(
            f"{name} holds no vocabularies.\n"
            "Name the folder of a finished write that had a vocab step."
        )
    for column in wanted:
        if column not in saved:
            raise UsageError(
                f"{name} has no vocabulary for {quoted(column)}. {nearest(column, saved)}"
            )
    if missing := [column for column in wanted or saved if column not in present]:
        raise UsageError(
            f"{name} has a vocabulary for {listed(missing)}, and there is no such column."
            "\nName the columns that should be numbered."
        )
    for column, file in saved.items():
        if file.fitted_as and file.fitted_as in wanted and column not in present:
            warn(
                f"{name} has two vocabularies that were fitted as {quoted(file.fitted_as)}, and "
                f"the later one is applied. For the earlier, rename the column to {quoted(column)}."
            )
    tables = {column: load(storage, folder, name, saved[column]) for column in wanted or saved}
    return {column: saved[column].checksum for column in tables}, tables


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
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    return with_fitted_on(table, Meaning.from_json(file.fitted_on) if file.fitted_on else None)
