"""Vocabularies as Parquet files under a dataset's `_vocab/`: value, id and count, in id order."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill import _native
from feedmill.columns import meaning, nested
from feedmill.columns.meaning import Meaning
from feedmill.errors import FeedmillError, UsageError, listed, nearest, quoted, warn
from feedmill.formats import detect
from feedmill.formats.checksums import RESTORE
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import MARKER, Manifest
from feedmill.manifest.shards import VocabFile
from feedmill.storage import Storage, locate_sources, public_name
from feedmill.storage.checksums import checksum_text

_FITTED_ON = b"feedmill.fitted_on"
_EXTENDS = b"feedmill.extends"


def as_table(values: pa.Array, counts: pa.Array) -> pa.Table:
    ids = nested.array_of(np.arange(1, len(values) + 1))
    return pa.table({"value": values, "id": ids, "count": counts})


def with_fitted_on(table: pa.Table, ids: Meaning | None) -> pa.Table:
    """Notes that the values which were counted were themselves ids."""
    return _noted(table, _FITTED_ON, json.dumps(ids.to_json()) if ids else "")


def fitted_on(table: pa.Table) -> Meaning | None:
    return Meaning.from_json(json.loads(text)) if (text := _note(table, _FITTED_ON)) else None


def as_extension(table: pa.Table, base: pa.Table, checksum: str, ids: Meaning | None) -> pa.Table:
    """Notes that it grew from `base`, whose file has `checksum`, by values that meant `ids`."""
    expected, before = fitted_on(base), _note(base, _EXTENDS).split()
    table = with_fitted_on(table, ids if ids and expected and ids.grew_from(expected) else expected)
    # Only the first of a line can be in a manifest that knows it by its checksum alone.
    gone = meaning_of(base, None if before else checksum).digests - meaning_of(table, None).digests
    return _noted(table, _EXTENDS, " ".join([*before, *map(meaning.short, sorted(gone))]))


def meaning_of(table: pa.Table, checksum: str | None) -> Meaning:
    """Of the ids that it gives. An older manifest knows it by its file's `checksum` alone."""
    digests = frozenset(filter(None, [meaning.digest_of_values(table["value"]), checksum]))
    own = Meaning(meaning.VOCABULARY, digests, len(table) + 1).applied_to(fitted_on(table))
    return replace(own, extends=_note(table, _EXTENDS))


def _note(table: pa.Table, key: bytes) -> str:
    return str((table.schema.metadata or {}).get(key, b""), "utf-8")


def _noted(table: pa.Table, key: bytes, text: str) -> pa.Table:
    notes = {**(table.schema.metadata or {}), key: text}
    return table.replace_schema_metadata({k: note for k, note in notes.items() if note} or None)


class NotYetWritten(FeedmillError):
    """Where vocabularies were sought, a first write may yet put them."""


class Saved:
    """The vocabularies of the dataset at `location`. Columns that share one have the same file."""

    def __init__(self, location: str) -> None:
        self._storage, self._folder = locate_sources([location])[0]
        self.name = public_name(location)
        manifest = manifests.load(self._storage, self._folder, self.name)
        if manifest is None or not manifest._vocabularies:
            found = () if manifest else self._storage.children(self._folder)
            names = {each.base_name for each in found}
            is_free = not manifest and (MARKER in names or all(map(detect.is_hidden, names)))
            raise (NotYetWritten if is_free else FeedmillError)(
                f"{self.name} holds no vocabularies.\n"
                "Name the folder of a finished write that had a vocab step."
            )
        self._files = manifest._vocabularies

    def files_for(
        self, wanted: Sequence[str], present: Sequence[str], shared: bool
    ) -> dict[str, VocabFile]:
        """Of those `wanted`, or else of all. If `shared`, a column with none takes the others'."""
        name, saved, columns = self.name, self._files, wanted or list(self._files)
        known = {column: saved[column] for column in columns if column in saved}
        for column in columns:
            if column not in known and not (shared and known):
                raise UsageError(
                    f"{name} has no vocabulary for {quoted(column)}. {nearest(column, saved)}"
                )
        if missing := [column for column in columns if column not in present]:
            raise UsageError(
                f"{name} has a vocabulary for {listed(missing)}, and there is no such column."
                "\nName the columns that should be numbered."
            )
        if shared and len({file.name for file in known.values()}) > 1:
            raise UsageError(
                f"{name} has separate vocabularies for {listed(known)}, and joining them would "
                "move ids.\nLeave shared=True out, or fit a new vocabulary on all the raw data."
            )
        for column, file in saved.items():
            if file.fitted_as and file.fitted_as in wanted and column not in present:
                warn(
                    f"{name} has two vocabularies that were fitted as {quoted(file.fitted_as)}, "
                    "and the later one is applied. For the earlier, rename the column to "
                    f"{quoted(column)}."
                )
        return {column: known.get(column, next(iter(known.values()))) for column in columns}

    def sharing(self, file: VocabFile) -> list[str]:
        return [column for column, each in self._files.items() if each.name == file.name]

    def load(self, file: VocabFile) -> pa.Table:
        return load(self._storage, self._folder, self.name, file)


def with_values(manifest: Manifest, storage: Storage, folder: str, name: str) -> Manifest:
    """With each vocabulary's length, which an older one lacks, and which outlives its file."""
    if manifest._parts:
        return manifest
    counted = {
        file.name: len(load(storage, folder, name, file)) if file.values is None else file.values
        for file in {file.name: file for file in manifest._vocabularies.values()}.values()
    }
    files = {key: replace(f, values=counted[f.name]) for key, f in manifest._vocabularies.items()}
    return replace(manifest, _vocabularies=files)


def load(storage: Storage, folder: str, name: str, file: VocabFile) -> pa.Table:
    """From the dataset in `folder`, which messages call `name`."""
    try:
        content = manifests.read_side_file(storage, folder, name, file)
    except FeedmillError:
        if grown := manifests.successor(storage, folder, name, file):
            return load(storage, folder, name, grown)
        raise
    if (found := checksum_text(_native.crc32c(content))) != file.checksum:
        raise FeedmillError(
            f"{name}/{file.name} has the checksum {found}, and the manifest says "
            f"{file.checksum}.\n{RESTORE}"
        )
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).slice(0, file.values)
    return with_fitted_on(table, Meaning.from_json(file.fitted_on) if file.fitted_on else None)
