"""A source of files."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any, Self

import pyarrow as pa

from feedmill.columns import features, json_text, nested
from feedmill.columns.condition import Condition
from feedmill.columns.meaning import Meanings
from feedmill.columns.names import MissingColumn
from feedmill.engines import scanning
from feedmill.engines.engine import Engine
from feedmill.errors import FeedmillError, UsageError, by_number, listed
from feedmill.formats.contract import Format, Piece, Scan, Stored
from feedmill.formats.inputs import Input
from feedmill.formats.megatron.index import BIN, IDX
from feedmill.formats.options import FOR_EVERY_SOURCE, ReadOptions
from feedmill.formats.table import FORMATS
from feedmill.manifest.manifest import Manifest
from feedmill.manifest.saved_steps import Written
from feedmill.sources import documents, file_origins, piece_pruning, salvage, write_meanings
from feedmill.sources.balance import Balance, first_balance
from feedmill.sources.conform import Conformer, merged_schema, sightings_in
from feedmill.sources.entries import Entries, Entry, appended_files, entries_of, folders_below_roots
from feedmill.sources.file_pieces import FilePieces
from feedmill.sources.folder_pruning import RuledOut
from feedmill.sources.memory import table_pieces
from feedmill.sources.origins import Origin
from feedmill.sources.partitions import partition_values
from feedmill.sources.piece_pruning import NOTHING, Choice
from feedmill.sources.scans import has_json_text, pieces_of, sizes_of, stored_of
from feedmill.sources.source import Opened
from feedmill.sources.walk import Listed, Root
from feedmill.storage import File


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
        asked = options.given().keys() - FOR_EVERY_SOURCE - {"as_of"}
        if unfit := sorted(asked - self.format.read_options):
            raise UsageError(
                f"{listed(unfit)} cannot apply to {self._entries[0].input.name}, which is "
                f"{self.format.name}.\nLeave {by_number(unfit, 'it', 'them')} out"
                f"{_or_another_format(asked)}."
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
        self.options.where.check_folders(self.schema, [*self._constants, *self._unread_values])

    @cached_property
    def meanings(self) -> Meanings:
        schema = self.schema
        return write_meanings.merged(self._meanings_by_write(), schema, self._features)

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
        return [(entry.input, stored_of(entry) if entry.manifest else None) for entry in entries]

    def count_rows(self) -> None:
        self._open()

    def with_json_text(self, column: str) -> Self | None:
        schema, pieces = self._open()
        # A struct's field has no text of its own.
        if not any(has_json_text(scan) and column in scan.schema.names for scan in self._scanned):
            return None
        # Our own shards, beside other tools' files, hold nothing but structs.
        if any(column in scan.schema.names and not has_json_text(scan) for scan in self._scanned):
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
        found = file_origins.of_entries(self._entries, self._constants, self._resolved())
        if self.options.on_error == "skip" and any(entry.shard for entry in self._entries):
            self._open()
            found = list(map(file_origins.with_lost_rows, found, self._entries, self._scanned))
        if self._choice is None:
            return found
        return [found[at]._replace(where=self._choice.shares[at].rest) for at in self._wanted()]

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

    def _meanings_by_write(self) -> write_meanings.ByWrite:
        return write_meanings.by_column(self._writes() if self.options.record != "raw" else [])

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
            stored = [(entry.input, stored_of(entry)) for entry, is_own in pairs if is_own]
            scans[True] = iter(self.format.salvage(stored))
        elif self.options.on_error == "skip":
            own = [(entry.input, stored_of(entry)) for entry in self._entries if entry.manifest]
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
        stored_pieces: piece_pruning.Stored = partial(pieces_of, self._entries, scans)
        sizes = sizes_of(self._entries, scans)
        pieces_so_far = accumulate(len(stored_pieces(file)) for file in range(len(scans)))
        is_mixed = not is_one_write and any(count > 1 for count in pieces_so_far)
        schema = merged_schema(sightings, self.options, lambda _: is_mixed)
        write_meanings.warn_if_mixed(by_write := self._meanings_by_write(), schema)
        stated = [(e.input.name, s.schema, self._meanings_of(e, s.schema)) for e, s, _ in firsts]
        self._features = features.common(schema, stated)
        schemas = {id(scan.schema): scan.schema for _, scan, _ in firsts}
        names = {at: each.names for at, each in schemas.items()}
        conformers: list[Conformer] = []
        for (_, scan, constants), length in zip(firsts, lengths, strict=True):
            conformers += [Conformer(schema, names[id(scan.schema)], constants, sightings)] * length
        # Once, so that a copy with other types or fewer files has the same rows of each.
        if (where := self.options.where) and self._choice is None:
            where.check_ids(write_meanings.merged(by_write, schema, self._features))
            files = piece_pruning.Files(self._entries, scans, conformers, sizes)
            self._choice = piece_pruning.choose(where, schema, files, self.options.record == "raw")
            if self._is_ruled_out:
                self._choice = self._choice._replace(shares=[NOTHING] * len(scans))
        if self._choice:
            stored_pieces, sizes = self._choice.of(stored_pieces, sizes)
        return Opened(schema, FilePieces(stored_pieces, conformers, sizes))


def _or_another_format(options: Set[str]) -> str:
    """The way out through a format that takes them all, if there is one."""
    names = [name for name, each in FORMATS.items() if options <= each.read_options]
    if len(names) == 1:
        return f', or to read the file as {names[0]}, pass format="{names[0]}" or --from {names[0]}'
    return f", or give format= or --from one of {listed(names)}" if names else ""
