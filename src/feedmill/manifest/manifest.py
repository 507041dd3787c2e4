"""`_manifest.json`: what a finished dataset holds. docs/stored-formats.md describes it."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from feedmill import _native
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import FeedmillError, UsageError, counted, shown
from feedmill.formats import table
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Stored
from feedmill.manifest import inferred_meanings
from feedmill.manifest.parts import PARTS, DamagedManifest, Listing, NewWrite, Parts
from feedmill.manifest.shards import (
    IndexFile,
    Shard,
    SideFile,
    VocabFile,
    file_to_json,
    files_of,
    shard_from_json,
    with_pairs,
)
from feedmill.runtime.caching import cached
from feedmill.runtime.pickling import ByColumn
from feedmill.storage import Storage, reason
from feedmill.storage.checksums import checksum_text
from feedmill.storage.names import ForeignName, plain_name

MANIFEST = "_manifest.json"
MARKER = "_unfinished"
VOCAB = "_vocab"
FITTED = "_fitted"
FORMAT_VERSION = 1
PARTS_VERSION = 2
MOST_LISTED = 10_000
"""Past so many shards, a manifest is in parts, and a reader takes only those that it needs."""


@dataclass(frozen=True, repr=False)
class Manifest:
    """What `Dataset.write` wrote."""

    format: str
    schema: pa.Schema
    shards: list[Shard]
    vocab_sizes: dict[str, int]
    """For each column of ids, the rows that its embedding table needs."""
    _id: str
    _compression: str | None
    _settings: Mapping[str, str]
    _steps: list[dict[str, Any]]
    _ranks: int | None
    _vocabularies: Mapping[str, VocabFile]
    _meanings: Meanings = field(default_factory=dict)
    _preprocessor: dict[str, Any] | None = None
    """As JSON, which only saved_steps.py reads, so that no damage to it keeps the rows unread."""
    _fitted: SideFile | None = None
    """Its tables, other than the vocabularies."""
    _inputs: bytes | None = field(default=None, compare=False)
    """Records of what one write read. `inputs` gives those of all the writes."""
    _added: tuple[int, ...] = field(default_factory=tuple)
    """How many shards each write after the first added."""
    _ranges: tuple[dict[str, Any], ...] = field(default_factory=lambda: ({},))
    """For each write, as value_ranges.py has them."""
    _parts: ClassVar[Parts | None] = None
    """Set on one of format 2, which reads the fields in `_FROM_PARTS` when they are asked for."""

    @property
    def rows(self) -> int:
        return self._parts.rows if self._parts else sum(shard.rows for shard in self.shards)

    @property
    def _shard_count(self) -> int:
        return self._parts.shard_count if self._parts else len(self.shards)

    @property
    def _writes(self) -> int:
        return self._parts.writes if self._parts else 1 + len(self._added)

    if not TYPE_CHECKING:  # Or mypy would let any name pass.

        def __getattr__(self, name):
            if not self._parts or name not in _FROM_PARTS:
                raise AttributeError(f"'Manifest' object has no attribute {name!r}")
            return cached(self, name, lambda: _FROM_PARTS[name](self._parts))

    def __reduce__(self) -> tuple[Any, ...]:
        """It stands alone, with no way to its store."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return Manifest, tuple({**values, "shards": ByColumn.of(Shard, self.shards)}.values())

    def __repr__(self) -> str:
        shards = counted(self._shard_count, f"{self.format} shard")
        return f"<Manifest: {counted(self.rows, 'row')} in {shards}>"


def shard_of(line: bytes) -> Shard:
    return shard_from_json(json.loads(line))


def _all_shards(parts: Parts) -> list[Shard]:
    _ = parts.index  # Not on each of the threads below.
    return list(map(shard_of, chain(*parts.storage.each(parts.lines, range(parts.writes)))))


_FROM_PARTS = {
    "shards": _all_shards,
    "_added": lambda parts: tuple(parts.index.writes["shards"][1:].tolist()),
    "_ranges": lambda parts: tuple(map(json.loads, parts.ranges())),
}


def in_parts(head: Manifest, parts: Parts) -> Manifest:
    manifest = with_only(head, [])
    for name in _FROM_PARTS:
        del vars(manifest)[name]
    vars(manifest)["_parts"] = parts
    return manifest


def with_only(manifest: Manifest, shards: list[Shard]) -> Manifest:
    """It reads no part."""
    return replace(manifest, shards=shards, _added=(), _ranges=({},))


def of_writes(manifest: Manifest, writes: Sequence[int]) -> Manifest:
    """As if its other writes had added no shard. Their entries are not read."""
    assert manifest._parts is not None
    found = manifest._parts.storage.each(manifest._parts.lines, writes)
    counts = dict(zip(writes, map(len, found), strict=True))
    added = tuple(counts.get(write, 0) for write in range(1, manifest._writes))
    return replace(manifest, shards=list(map(shard_of, chain(*found))), _added=added)


def as_of(manifest: Manifest, writes: int, name: str) -> Manifest:
    """What it was after its first writes."""
    if writes > manifest._writes:
        raise UsageError(
            f"as_of is {writes:,}, and {name} has had {counted(manifest._writes, 'write')}.\n"
            "If an append is running, wait for it. Else pass a number up to that."
        )
    if writes == manifest._writes or not manifest._parts:
        return manifest
    parts = manifest._parts.first(writes)
    found = json.loads(parts.head(writes - 1))
    then = _with_head(found, [])
    # One that was of format 1 is read as it was then, and so in the same order.
    is_listed = found["format_version"] == FORMAT_VERSION
    return replace(in_parts(then, parts)) if is_listed else in_parts(then, parts)


def is_large(manifest: Manifest) -> bool:
    return bool(manifest._parts) and manifest._shard_count > MOST_LISTED


def last_listed(parts: Parts) -> int:
    """The most shards that the dataset has had without being large."""
    ends = parts.index.writes["shards"].cumsum()
    if ends[0] <= MOST_LISTED:
        return int(ends[ends <= MOST_LISTED][-1])
    return int(ends[0]) if json.loads(parts.head(0))["format_version"] == FORMAT_VERSION else 0


def inputs(manifest: Manifest) -> tuple[bytes, bool]:
    """The records of all its writes' inputs, and whether every write had them."""
    if parts := manifest._parts:
        return parts.inputs(), parts.knows_inputs
    return manifest._inputs or b"", manifest._inputs is not None


def sizes_of_files(manifest: Manifest) -> dict[str, int]:
    """Of every file that it names."""
    parts = manifest._parts.files() if manifest._parts else []
    files = *shard_files(manifest), *side_files(manifest), *parts
    return {each.name: each.bytes for each in files}


def shard_files(manifest: Manifest) -> list[Shard | IndexFile]:
    return [file for shard in manifest.shards for file in files_of(shard)]


def side_files(manifest: Manifest) -> list[SideFile]:
    return [*manifest._vocabularies.values(), *filter(None, [manifest._fitted])]


def read_side_file(storage: Storage, folder: str, name: str, file: SideFile) -> pa.Buffer:
    """From the dataset in `folder`, which messages call `name`."""
    try:
        with storage.open(f"{folder}/{file.name}") as opened:
            return opened.read_buffer()
    except OSError as error:
        problem = f"cannot be read: {reason(error)}.\n{RESTORE}"
        latest = load(storage, folder, name)
        if latest and file.name not in {each.name for each in side_files(latest)}:
            problem = "has been replaced by a later write.\nOpen the dataset again, with no as_of."
        raise FeedmillError(f"{name}/{file.name} {problem}") from error


def successor(storage: Storage, folder: str, name: str, file: VocabFile) -> VocabFile | None:
    """If appends have replaced it: the start of the new one, which has the same values."""
    if not (latest := load(storage, folder, name)) or not (parts := latest._parts):
        return None
    maker = next((at for at, each in enumerate(parts.ids()) if f"-{each}." in file.name), 0)
    for key, made in _with_head(json.loads(parts.head(maker)), [])._vocabularies.items():
        now = latest._vocabularies.get(key, made)
        if (made.name, made.checksum) == (file.name, file.checksum) and now.name != file.name:
            values = made.values if file.values is None else file.values
            return replace(now, fitted_on=file.fitted_on, values=values)
    return None


def stored(manifest: Manifest, shard: Shard) -> Stored:
    sizes, sums = (shard.rows, shard._raw_bytes), (shard.checksum, shard._checksums)
    found = Stored(
        manifest.schema, *sizes, shard._starts, manifest._settings, *sums, manifest._compression
    )
    if (index := shard._index) is None:
        return found
    second = found._replace(starts=(), checksum=index.checksum, checksums=index.checksums)
    return found._replace(of_index=second)


def owned_name(name: object) -> str:
    """A plain name, or one in the folder of vocabularies or of parts."""
    plain_name(re.sub(f"^(?:{VOCAB}|{PARTS})/", "", name) if isinstance(name, str) else name)
    return str(name)


def encode(manifest: Manifest) -> bytes:
    """In format 1."""
    head = _head(manifest, FORMAT_VERSION)
    if manifest._inputs is not None:
        head["inputs"] = base64.b64encode(manifest._inputs).decode()
    if ranges := manifest._ranges[0]:
        # Damage to them would lose rows in silence.
        head["ranges"] = {"columns": ranges, "checksum": checksum_of_keys({"columns": ranges})}
    return _spelled(head, "shards", [file_to_json(shard) for shard in manifest.shards])


def encode_in_parts(
    manifest: Manifest, after: Manifest | None, storage: Storage, folder: str, name: str
) -> tuple[bytes, dict[str, list[bytes]]]:
    """The root, and the new parts by name. `manifest` has just the shards that follow `after`'s."""
    writes = [_new_write(manifest, PARTS_VERSION)]
    if after and not after._parts:
        writes.insert(0, _new_write(after, FORMAT_VERSION))
    earlier = after._parts if after else None
    parts, files = (earlier or Parts(storage, folder, name)).adding(writes)
    totals = {key: getattr(parts, key) for key in _TOTALS}
    head = _head(manifest, PARTS_VERSION) | totals
    listings = [each._asdict() for each in parts.listings]
    head["checksum"] = checksum_of_keys(head | {"parts": listings})
    return _spelled(head, "parts", listings), files


_TOTALS = "writes", "shard_count", "rows", "knows_inputs"


def _new_write(manifest: Manifest, version: int) -> NewWrite:
    def line(entry: object) -> bytes:
        return f"{json.dumps(entry)}\n".encode()

    # Only a manifest that was edited has any other id.
    write_id = manifest._id if re.fullmatch("[0-9a-f]{16}", manifest._id) else "0" * 16
    lines = [line(file_to_json(shard)) for shard in manifest.shards]
    head = line(_head(manifest, version))
    ranges = line(manifest._ranges[0])
    return NewWrite(write_id, head, manifest.shards, lines, manifest._inputs, ranges)


def checksum_of_keys(entry: Mapping[str, Any]) -> str:
    """Of all but "checksum", in their order."""
    rest = {key: value for key, value in entry.items() if key != "checksum"}
    return checksum_text(_native.crc32c(json.dumps(rest).encode()))


def _head(manifest: Manifest, version: int) -> dict[str, Any]:
    schema = manifest.schema.serialize()
    return {
        "format_version": version,
        "id": manifest._id,
        "format": manifest.format,
        "compression": manifest._compression,
        "settings": dict(manifest._settings),
        "rows": manifest.rows,
        "columns": {column.name: str(column.type) for column in manifest.schema},
        "schema": base64.b64encode(schema).decode(),
        "schema_checksum": checksum_text(_native.crc32c(schema)),
        "steps": manifest._steps,
        "vocab_sizes": manifest.vocab_sizes,
        "meanings": {column: each.to_json() for column, each in manifest._meanings.items()},
        "vocabularies": {column: file_to_json(f) for column, f in manifest._vocabularies.items()},
        "ranks": manifest._ranks,
        "preprocessor": manifest._preprocessor,
        "fitted": manifest._fitted and file_to_json(manifest._fitted),
    }


def _spelled(head: Mapping[str, Any], last: str, entries: list[dict[str, Any]]) -> bytes:
    """A line for each key and each entry: easy to read, and far smaller than indented JSON."""
    lines = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
    listed = ",\n".join(f"    {json.dumps(entry)}" for entry in entries)
    return f'{{\n{lines}  "{last}": [\n{listed}\n  ]\n}}\n'.encode()


def load(storage: Storage, folder: str, name: str) -> Manifest | None:
    """The manifest in `folder`, which messages call `name`, if it has one."""
    if (content := storage.read_if_present(f"{folder}/{MANIFEST}")) is None:
        return None
    try:
        return decoded(content, storage, folder, name)
    except FeedmillError:
        # A store is asked for the size and then the bytes. An overwrite may come between.
        if storage.read_if_present(f"{folder}/{MANIFEST}") == content:
            raise
    return load(storage, folder, name)


def decoded(content: bytes, storage: Storage, folder: str, name: str) -> Manifest:
    try:
        found = json.loads(content, object_hook=with_pairs)
        if found["format_version"] not in (FORMAT_VERSION, PARTS_VERSION):
            raise FeedmillError(
                f"{name}/{MANIFEST} has format version {shown(found['format_version'])}, and this "
                f"Feedmill knows versions up to {PARTS_VERSION}.\nUpgrade Feedmill."
            )
        if found["format_version"] == PARTS_VERSION:
            if found["checksum"] != checksum_of_keys(found):
                raise ValueError("it does not match its checksum")
            listings = list(map(Listing.from_json, found["parts"]))
            parts = Parts(storage, folder, name, listings, *(found[key] for key in _TOTALS))
            return in_parts(_with_head(found, []), parts)
        manifest = _with_head(found, [shard_from_json(entry) for entry in found["shards"]])
        if manifest.rows != found["rows"]:
            raise ValueError("its shards' rows do not add up to its total")
    except (ValueError, KeyError, TypeError, AttributeError, OSError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else reason(error)
        fault = f"{name}/{MANIFEST} is damaged, or is not Feedmill's: {problem}.\n"
        fault += "Restore it, or delete it to read the files beside it unchecked."
        if isinstance(error, ForeignName):
            raise FeedmillError(fault) from error
        raise DamagedManifest(f"{fault} The same write with overwrite=True mends it.") from error
    return manifest


def _with_head(found: dict[str, Any], shards: list[Shard]) -> Manifest:
    message = base64.b64decode(found["schema"])
    if found.get("schema_checksum") not in (None, checksum_text(_native.crc32c(message))):
        raise ValueError("its schema does not match its checksum")
    schema = pa.ipc.read_schema(pa.py_buffer(message))
    if (ranges := found.get("ranges")) and ranges["checksum"] != checksum_of_keys(ranges):
        raise ValueError("its ranges do not match their checksum")
    if "meanings" not in found:
        inferred_meanings.add_to(found, schema.names)
    sizes = {column: int(size) for column, size in found["vocab_sizes"].items()}
    fitted = found.get("fitted")
    manifest = Manifest(
        format=str(found["format"]),
        schema=schema,
        shards=shards,
        vocab_sizes=sizes,
        _id=str(found["id"]),
        _compression=found["compression"],
        _settings=dict(found["settings"]),
        _steps=list(found["steps"]),
        _ranks=None if found["ranks"] is None else int(found["ranks"]),
        _vocabularies={
            column: VocabFile(
                owned_name(file["name"]),
                int(file["bytes"]),
                file["checksum"],
                file.get("fitted_as"),
                file.get("fitted_on"),
                int(file["values"]) if "values" in file else None,
            )
            for column, file in dict(found["vocabularies"]).items()
        },
        _meanings={
            column: Meaning.from_json(entry, sizes.get(column))
            for column, entry in found["meanings"].items()
        },
        _preprocessor=found.get("preprocessor"),
        _fitted=fitted
        and SideFile(plain_name(fitted["name"]), int(fitted["bytes"]), fitted["checksum"]),
        _inputs=base64.b64decode(found["inputs"]) if "inputs" in found else None,
        _ranges=(ranges["columns"] if ranges else {},),
    )
    if manifest.format not in table.FORMATS:
        raise ValueError(f"this version knows no format {shown(manifest.format)}")
    return manifest
