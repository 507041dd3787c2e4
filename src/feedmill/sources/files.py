"""A source of files."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import features, json_text, meaning, nested
from feedmill.columns.condition import Condition
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.columns.names import MissingColumn
from feedmill.engines import scanning
from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError, UsageError, listed, warn
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Format, Piece, Scan, Statistics, Stored
from feedmill.formats.inputs import Input
from feedmill.formats.megatron.index import BIN, IDX
from feedmill.formats.options import FOR_EVERY_SOURCE, ReadOptions
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import Manifest
from feedmill.manifest.saved_steps import Written
from feedmill.sources import documents, piece_pruning, salvage, write_pruning
from feedmill.sources.balance import Balance, first_balance
from feedmill.sources.conform import Conformer, merged_schema, sightings_in
from feedmill.sources.entries import Entries, Entry, appended_files, entries_of, folders_below_roots
from feedmill.sources.file_pieces import FilePieces, Sizes
from feedmill.sources.folder_pruning import RuledOut, refuse_numbers_as_text
from feedmill.sources.memory import table_pieces
from feedmill.sources.origins import Origin, of_file
from feedmill.sources.partitions import partition_values
from feedmill.sources.piece_pruning import NOTHING, WHOLE, Choice
from feedmill.sources.shard_sizes import shard_sizes
from feedmill.sources.source import Opened
from feedmill.sources.walk import Listed, Root
from feedmill.storage import File

_SHARD_NUMBER = re.compile(r"/part-0*(\d+)-[0-9a-f]{16}\.[^/\n]*")
_MIXED = {
    meaning.VOCABULARY: (
        "vocabularies",
        "vocab(using=) or --vocab-from for all but the first, or vocab(extend=) of the one before",
    ),
    meaning.TOKENIZER: ("tokenizers", "one tokenizer"),
    meaning.HASH: ("hashes", "the same buckets"),
    meaning.BUCKETS: ("boundaries", "the same boundaries"),
    meaning.CLASSES: ("classes", "the same classes= or --classes"),
}


class FileSource:
    """Formats that carry no schema are scanned when one is first needed."""

    def __init__(
        self,
        roots: Sequence[Root],
        files: Sequence[Listed],
        given: Format | None,
        options: ReadOptions,
        cluster: Callable[[], Engine] | None = None,
        ruled_out: RuledOut | None = None,
    ) -> None:
        self._roots = roots
        self.options = options
        self._cluster = cluster
        self._entries, self.format = entries_of(files, given)
        ruled_out = ruled_out or RuledOut()
        # The folders that a `where` has ruled out have a say in the columns and their types.
        folders = folders_below_roots(self._entries, self._roots)
        values = partition_values([*folders, *ruled_out.folders])
        self._constants, self._unread_values = values[: len(folders)], values[len(folders) :]
        self._is_ruled_out = ruled_out.is_all
        self._choice: Choice | None = None
        fit = self.format.read_options | FOR_EVERY_SOURCE | {"as_of"}
        if unfit := sorted(options.given().keys() - fit):
            raise UsageError(
                f"{listed(unfit)} cannot apply to {self._entries[0].input.name}, which is "
                f"{self.format.name}.\nLeave it out, or name the format with format= or --from."
            )
        self._may_be_documents = given is None and documents.check_guess(
            roots, files, self._entries, self.format
        )
        if given is None and self.format.warn_of_guess:
            self.format.warn_of_guess(self._entries[0].input, options)
        self._opened: Opened | None = None
        self._features: Meanings = {}
        self._scanned: list[Scan | Manifest] = []
        if self.format.sample is None or all(map(self._uses_manifest, self._entries)):
            self._open()

    @property
    def schema(self) -> pa.Schema:
        return self._open().schema

    @property
    def pieces(self) -> Sequence[Piece]:
        return self._open().pieces

    @property
    def settled(self) -> Condition | None:
        is_settled = self._choice and all(share.is_settled for share in self._choice.shares)
        return self.options.where if is_settled else None

    @property
    def belied(self) -> frozenset[str]:
        return self._choice.belied if self._choice else frozenset()

    def check_where(self) -> None:
        assert self.options.where is not None
        values = [*self._constants, *self._unread_values]
        refuse_numbers_as_text(self.options.where, self.schema, values)

    @cached_property
    def meanings(self) -> Meanings:
        schema, ids = self.schema, {}
        for name, found in self._meanings_by_write().items():
            # A ClassLabel that holds for every file has the names of these classes.
            if name in self._features:
                found = [each for each in found if each and each.classes] or found
            if (merged := meaning.merged(found)) and schema.get_field_index(name) >= 0:
                ids[name] = merged
        return {**self._features, **ids}

    @cached_property
    def ranks(self) -> int | None:
        """Only where the source is whole datasets, each of whole steps but perhaps the last."""
        entries = self._entries
        if self.options.on_error == "skip" or entries[0].manifest is None:
            return None
        ranks, at = entries[0].manifest._ranks, 0
        if ranks and self._choice and self._choice.grain % ranks:
            return None
        while ranks and at < len(entries):
            if (manifest := entries[at].manifest) is None or manifest._ranks != ranks:
                return None
            found, at = entries[at : at + len(manifest.shards)], at + len(manifest.shards)
            is_whole = [entry.shard for entry in found] == manifest.shards
            if not is_whole or (at < len(entries) and manifest.rows % ranks):
                return None
        return ranks

    @cached_property
    def history(self) -> Sequence[dict[str, Any]]:
        first, *rest = [manifest._steps if manifest else [] for manifest in self._manifests()]
        is_common = all(other == first for other in rest)
        return first if is_common and self.options.record != "raw" else []

    def files(self) -> list[tuple[Input, Stored | None]]:
        """Each input, with what its manifest says if it is one of our own shards."""
        entries = map(self._entries.__getitem__, self._wanted())
        return [(entry.input, _stored(entry) if entry.manifest else None) for entry in entries]

    def count_rows(self) -> None:
        self._open()

    def with_json_text(self, column: str) -> Self | None:
        schema, pieces = self._open()
        # A struct's field has no text of its own.
        if not any(_has_json_text(scan) and column in scan.schema.names for scan in self._scanned):
            return None
        # Our own shards, beside other tools' files, hold nothing but structs.
        if any(column in scan.schema.names and not _has_json_text(scan) for scan in self._scanned):
            return None
        assert isinstance(pieces, FilePieces)
        source, text = copy(self), json_text.field_for(column)
        schema = json_text.added(schema, text)

        def adding(conformer: Conformer) -> Conformer:
            present = [*conformer.present, *[text.name] * (column in conformer.present)]
            return replace(conformer, schema=schema, present=present)

        source._opened = Opened(schema, pieces.conformed_by(adding))
        return source

    def with_types(self, types: Mapping[str, pa.DataType]) -> Self:
        if self.format.sample is None or all(map(self._uses_manifest, self._entries)):
            # Only a folder's value is guessed: month=10 is a number, unless month=09 is beside it.
            keys = {key for each in {id(c): c for c in self._constants}.values() for key in each}
            types = {n: kind for n, kind in types.items() if n in keys and nested.is_text(kind)}
        if not types:
            return self
        if self._opened and all(pa.field(*each) in self.schema for each in types.items()):
            return self
        source = copy(self)
        source.options = replace(self.options, types={**types, **self.options.types})
        source._opened = None
        return source

    def origins(self, most: int | None = None) -> list[Origin] | None:
        if most is not None and len(self._entries) > most:
            return None
        spelled = {
            at: "/".join(f"{key}={value}" for key, value in sorted(each.items()))
            for at, each in {id(each): each for each in self._constants}.items()
        }
        places, found = iter(self._resolved()), []
        for entry, constants in zip(self._entries, self._constants, strict=True):
            place = "\n".join([next(places) for _ in entry.input.files])
            found.append(_origin(entry, place, spelled[id(constants)]))
        if self.options.on_error == "skip" and any(entry.shard for entry in self._entries):
            self._open()
            for at, (entry, scan) in enumerate(zip(self._entries, self._scanned, strict=True)):
                if entry.shard and isinstance(scan, Scan):
                    lost = entry.shard.rows - sum(piece.rows for piece in scan.pieces)
                    found[at] = found[at]._replace(lost_rows=lost)
        if not (self._choice and (where := self.options.where)):
            return found
        parts = ["" if share == WHOLE else where.digest for share in self._choice.shares]
        return [found[at]._replace(where=parts[at]) for at in self._wanted()]

    def only(self, origins: Sequence[int]) -> Self:
        origins = list(map(self._wanted().__getitem__, origins))
        is_plain = not (self._opened and any(map(json_text.is_hidden, self.schema.names)))
        if is_plain and len(origins) == len(self._entries):
            return self
        source = copy(self)
        for name in ("meanings", "ranks", "history"):
            vars(source).pop(name, None)
        source._entries = Entries(self._entries[at] for at in origins)
        source._constants = [self._constants[at] for at in origins]
        source._opened = None
        if choice := self._choice:
            source._choice = choice._replace(shares=[choice.shares[at] for at in origins])
        if self._opened:
            source._scanned = [self._scanned[at] for at in origins]
            # The columns that an option names may all have been in the other files.
            with suppress(MissingColumn):
                source._opened = source._conformed(source._scanned)
        return source

    def datasets(self) -> list[Written | None]:
        def of(entry: Entry) -> Written | None:
            file, parent = entry.input.file, posixpath.dirname
            place = file.storage, parent(file.path), parent(file.name) or "."
            return Written(entry.manifest, *place) if entry.manifest else None

        entries = self._entries if self.options.record != "raw" else []
        return list(map(of, {id(entry.manifest): entry for entry in entries}.values()))

    def appended(self) -> list[list[range]]:
        pieces = self.pieces
        assert isinstance(pieces, FilePieces)
        return [list(map(pieces.of_files, each)) for each in appended_files(self._entries)]

    def first_balance(self) -> Balance | None:
        datasets = list(filter(None, self._manifests()))
        shards = [shard for manifest in datasets for shard in manifest.shards]
        is_whole = [entry.shard for entry in self._entries] == shards
        return first_balance(datasets) if is_whole and self.options.on_error != "skip" else None

    def in_small_pieces(self) -> Self:
        return self

    def digest_of_names(self) -> str:
        return self.options.where.digest if self.options.where else ""

    def peek(self, rows: int) -> Opened | None:
        sample = self.format.sample
        if self._opened or self.options.where or sample is None:
            return None
        if any(map(self._uses_manifest, self._entries)):
            return None
        # A sample would go round the checksums, unless its records have their own.
        if self.format.salvage is None and any(entry.manifest for entry in self._entries):
            return None
        scans: list[Scan] = []
        for entry in self._entries:
            with documents.suggesting_files(self._may_be_documents):
                first = sample(entry.input, self.options, max(rows, 1))
            scans.append(Scan(first.schema, table_pieces(first, entry.input.name)))
            if (rows := rows - len(first)) <= 0 and len(first):
                break
        try:
            return self._conformed(scans)
        except FeedmillError:
            # A column or a type that the sample cannot show may yet be there. The scan decides.
            return None

    def identity(self) -> object:
        files = self._files()
        # With no time to go by, a changed file of the same size would pass for the old one.
        if any(file.modified_ns is None and not file.is_fixed for file in files):
            return None
        places = zip(self._resolved(), files, strict=True)
        folders = {id(each): each for each in self._constants}
        plain = {at: {key: each[key].as_py() for key in each} for at, each in folders.items()}
        return [
            [(place, file.size, file.modified_ns) for place, file in places],
            [plain[id(each)] for each in self._constants],
            self.format.name,
            repr(sorted(self.options.given().items())),
            self.schema.serialize().hex().decode(),
        ]

    def check_destination(self, path: str, name: str) -> None:
        """`path` is as its storage resolves it."""
        folder = path.rstrip("/")
        for file, place in zip(self._files(), self._resolved(), strict=True):
            if place.startswith(f"{folder}/"):
                raise FeedmillError(
                    f"{name} holds the input {file.name}, and a write never replaces or "
                    "joins its own input.\nWrite to another folder, and swap them afterwards."
                )
        shards = [f"part-00000-0{suffix}" for suffix in self.format.suffixes or (BIN, IDX)]
        shards += [f"{shard}.gz" for shard in shards]
        for root in self._roots:
            if any(root.would_include(f"{folder}/{shard}") for shard in shards):
                raise FeedmillError(
                    f"{name} is inside the source {root.name or '.'}, so the next read would take "
                    "the output for more input.\nChoose a destination outside it."
                )

    def would_read(self, path: str) -> bool:
        return any(root.would_include(path) for root in self._roots) or path in self._resolved()

    def _wanted(self) -> Sequence[int]:
        """The entries of which a `where` leaves any rows."""
        if self._choice is None:
            return range(len(self._entries))
        return [at for at, share in enumerate(self._choice.shares) if share != NOTHING]

    def _files(self) -> list[File]:
        return [file for entry in self._entries for file in entry.input.files]

    def _resolved(self) -> list[str]:
        runs = groupby(self._files(), lambda file: file.storage)
        return [
            place
            for storage, files in runs
            for place in storage.resolve_all([file.path for file in files])
        ]

    def _manifests(self) -> list[Manifest | None]:
        """Each that lists an input, and None if any input has none."""
        return list({id(entry.manifest): entry.manifest for entry in self._entries}.values())

    def _writes(self) -> list[Manifest | None]:
        return list(
            {manifest and manifest._id: manifest for manifest in self._manifests()}.values()
        )

    def _meanings_by_write(self) -> dict[str, list[Meaning | None]]:
        """For each column of ids. A write that lacks the column adds only nulls to it."""
        writes = self._writes() if self.options.record != "raw" else []
        ids = [meaning.without_features(w._meanings, w._meanings) if w else {} for w in writes]
        return {
            name: [
                own.get(name)
                for each, own in zip(writes, ids, strict=True)
                if each is None or each.schema.get_field_index(name) >= 0
            ]
            for name in dict.fromkeys(name for own in ids for name in own)
        }

    def _meanings_of(self, entry: Entry, schema: pa.Schema) -> Meanings:
        if entry.manifest and self.options.record != "raw":
            return entry.manifest._meanings
        return features.in_schema(schema)

    def _uses_manifest(self, entry: Entry) -> bool:
        """Raw records, and salvage in a format that has none of its own, go by the bytes alone."""
        usable = self.options.on_error != "skip" or self.format.salvage is not None
        return entry.manifest is not None and self.options.record != "raw" and usable

    def _open(self) -> Opened:
        if self._opened is None:
            with scanning.on(self._cluster), documents.suggesting_files(self._may_be_documents):
                self._scanned = self._scans()
                self._opened = self._conformed(self._scanned)
        return self._opened

    def _scans(self) -> list[Scan | Manifest]:
        """For each input its scan, or the manifest that makes one needless."""
        uses = list(map(self._uses_manifest, self._entries))
        pairs = list(zip(self._entries, uses, strict=True))
        ours = (entry.manifest for entry, is_own in pairs if entry.manifest and is_own)
        others = [entry.input for entry, is_own in pairs if not is_own]
        scans: dict[bool, Iterator[Scan | Manifest]] = {True: ours}
        if self.options.on_error == "skip" and self.format.salvage:
            stored = [(entry.input, _stored(entry)) for entry, is_own in pairs if is_own]
            scans[True] = iter(self.format.salvage(stored))
        elif self.options.on_error == "skip":
            own = [(entry.input, _stored(entry)) for entry in self._entries if entry.manifest]
            if sound := salvage.without_damage(self.format, own):
                uses = [entry.manifest is not None for entry in self._entries]
                others = [entry.input for entry in self._entries if not entry.manifest]
                scans[True] = iter(sound)
        if others:
            assert self.format.scan is not None
            scans[False] = iter(self.format.scan(others, self.options))
        return [next(scans[is_own]) for is_own in uses]

    def _conformed(self, scans: Sequence[Scan | Manifest]) -> Opened:
        # There may be a hundred thousand files, and most are like the one before.
        kinds = zip([id(scan.schema) for scan in scans], map(id, self._constants), strict=False)
        lengths = [sum(1 for _ in run) for _, run in groupby(kinds)]
        firsts = [
            (self._entries[at], scans[at], self._constants[at])
            for at in accumulate(lengths[:-1], initial=0)
        ]
        stored = [(entry.input.name, scan.schema) for entry, scan, _ in firsts]
        # Where a file has the column too, its own values stand.
        in_folders = [
            (entry.input.name, pa.schema([(key, value.type)]))
            for entry, scan, constants in firsts
            for key, value in constants.items()
            if scan.schema.get_field_index(key) < 0
        ]
        sightings = sightings_in(stored + in_folders)
        for key, value in {k: v for each in self._unread_values for k, v in each.items()}.items():
            sightings.setdefault(key, {value.type: "a folder's name"})
        is_one_write = len(writes := self._writes()) == 1 and writes[0] is not None
        stored_pieces: piece_pruning.Stored = partial(_stored_pieces, self._entries, scans)
        sizes = _sizes(self._entries, scans)
        pieces_so_far = accumulate(len(stored_pieces(file)) for file in range(len(scans)))
        is_mixed = not is_one_write and any(count > 1 for count in pieces_so_far)
        schema = merged_schema(sightings, self.options, lambda _: is_mixed)
        _warn_of_meanings(self._meanings_by_write(), schema)
        stated = [(e.input.name, s.schema, self._meanings_of(e, s.schema)) for e, s, _ in firsts]
        self._features = features.common(schema, stated)
        schemas = {id(scan.schema): scan.schema for _, scan, _ in firsts}
        names = {at: each.names for at, each in schemas.items()}
        conformers: list[Conformer] = []
        for (_, scan, constants), length in zip(firsts, lengths, strict=True):
            conformers += [Conformer(schema, names[id(scan.schema)], constants, sightings)] * length
        # Once, so that a copy with other types or fewer files has the same rows of each.
        if (where := self.options.where) and self._choice is None:
            statistics = partial(_statistics, self._entries, scans)
            named = {key for _, _, constants in firsts for key in constants}
            named.update(schema.names if self.options.record == "raw" else ())
            known = write_pruning.by_file(self._entries[: len(scans)], where, schema, named)
            storage = self._roots[0].storage
            files = piece_pruning.Files(storage, conformers, sizes, statistics, known)
            self._choice = piece_pruning.choose(where, schema, files)
            if self._is_ruled_out:
                self._choice = self._choice._replace(shares=[NOTHING] * len(scans))
        if self._choice:
            stored_pieces, sizes = self._choice.of(stored_pieces, sizes)
        return Opened(schema, FilePieces(stored_pieces, conformers, sizes))


def _statistics(
    entries: Sequence[Entry], scans: Sequence[Scan | Manifest], file: int
) -> tuple[pa.Schema, Statistics] | None:
    scan, entry = scans[file], entries[file]
    if isinstance(scan, Scan):
        return scan.statistics and (scan.schema, scan.statistics)
    if not (entry.format and entry.format.shard_statistics):
        return None
    return scan.schema, entry.format.shard_statistics(entry.input, _stored(entry))


def _origin(entry: Entry, place: str, folders: str) -> Origin:
    name, files, member = entry.input.name, entry.input.files, entry.input.member or ""
    if (shard := entry.shard) is None:
        return of_file(name, files, place, folders, member)
    size = sum([file.size for file in files])
    # A shard's name has its write's id, and so does for a time, even in a copy.
    version = int(meaning.digest([shard.name, shard.checksum]), 16) | 1
    sums = [shard.rows or shard.name, shard._raw_bytes, shard.checksum, *(shard._checksums or ())]
    checksums = json.dumps([*sums, shard._index and shard._index.checksum])
    # So that a dataset that was overwritten has changed, though all its shards have new names.
    place = _SHARD_NUMBER.sub(r"/part-\1", place)
    return Origin(
        name, place, files, size, version, folders, checksums=checksums, dataset=entry.manifest
    )


def _has_json_text(scan: Scan | Manifest) -> bool:
    return isinstance(scan, Scan) and scan.has_json_text


def _stored(entry: Entry) -> Stored:
    assert entry.manifest is not None
    assert entry.shard is not None
    return manifests.stored(entry.manifest, entry.shard)


def _sizes(entries: Sequence[Entry], scans: Sequence[Scan | Manifest]) -> Sizes:
    sizes = Sizes([], [], [], [])
    for _, run in groupby(range(len(scans)), lambda file: id(scans[file])):
        files = list(run)
        is_listed = isinstance(scans[files[0]], Manifest)
        if is_listed and (known := shard_sizes([entries[file] for file in files])):
            sizes.extend(known)
        else:
            for file in files:
                sizes.extend(Sizes.of(_stored_pieces(entries, scans, file)))
    return sizes


def _stored_pieces(
    entries: Sequence[Entry], scans: Sequence[Scan | Manifest], file: int
) -> Sequence[Piece]:
    if isinstance(scan := scans[file], Scan):
        return scan.pieces
    entry = entries[file]
    assert entry.format is not None
    assert entry.format.open_shard is not None
    pieces = entry.format.open_shard(entry.input, stored := _stored(entry))
    if (rows := sum([piece.rows for piece in pieces])) != stored.rows:
        raise FeedmillError(
            f"{entry.input.name} has {rows:,} rows, and the manifest says {stored.rows:,}.\n"
            + RESTORE
        )
    tokens = entry.shard and entry.shard._tokens
    if tokens and [piece.first_row for piece in pieces] == [row for row, _ in stored.starts]:
        return [replace(piece, tokens=count) for piece, count in zip(pieces, tokens, strict=True)]
    return pieces


def _warn_of_meanings(by_write: Mapping[str, Sequence[Meaning | None]], schema: pa.Schema) -> None:
    mixed: dict[str, list[str]] = {}
    for name, meanings in by_write.items():
        known = [each for each in meanings if each]
        if schema.get_field_index(name) >= 0 and meaning.disagree(known):
            kinds = {each.kind for each in known} - {meaning.UNKNOWN}
            mixed.setdefault(kinds.pop() if len(kinds) == 1 else "", []).append(name)
    for kind, columns in mixed.items():
        what, how = _MIXED.get(kind, ("vocabularies, hashes or tokenizers", "the same steps"))
        warn(
            f"the source's datasets have different {what} for {listed(columns)}, so one id may "
            f"stand for several values.\nWrite them again from the raw data, with {how}."
        )
