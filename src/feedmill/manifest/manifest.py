"""`_manifest.json`: what a finished dataset holds. docs/stored-formats.md describes it."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from feedmill import _native
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import FeedmillError, shown
from feedmill.formats import table
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Stored
from feedmill.manifest import inferred_meanings
from feedmill.manifest.int_pairs import IntPairs, Pair
from feedmill.runtime.pickling import ByColumn
from feedmill.storage import Storage, reason
from feedmill.storage.checksums import checksum_text
from feedmill.storage.names import ForeignName, plain_name

MANIFEST = "_manifest.json"
MARKER = "_unfinished"
VOCAB = "_vocab"
FITTED = "_fitted"
FORMAT_VERSION = 1


class DamagedManifest(FeedmillError):
    """One that an overwrite may replace."""


@dataclass(frozen=True)
class Shard:
    """One file of a dataset. Of a Megatron pair, the .bin."""

    name: str
    rows: int
    bytes: int
    checksum: str
    """CRC32C of the whole file, as "crc32c:" and eight hex digits."""
    _raw_bytes: int = field(repr=False)
    _starts: Sequence[Pair] = field(repr=False)
    _checksums: Sequence[Pair] | None = field(default=None, repr=False)
    _tokens: tuple[int, ...] | None = field(default=None, repr=False)
    """From each of `_starts` to the next, the `input_ids` that are not padding."""
    _index: "IndexFile | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class SideFile:
    name: str
    """From the dataset's folder."""
    bytes: int
    checksum: str


@dataclass(frozen=True)
class IndexFile(SideFile):
    """The second file of a shard that is a pair."""

    checksums: Sequence[Pair]


@dataclass(frozen=True)
class VocabFile(SideFile):
    fitted_as: str | None = None
    """Its column's name at the step, where a later vocabulary took that name."""
    fitted_on: dict[str, Any] | None = None
    """As JSON, what the values that it counted meant, if they were ids themselves."""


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

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifest, tuple({**vars(self), "shards": ByColumn.of(Shard, self.shards)}.values())

    def __repr__(self) -> str:
        return f"<Manifest: {self.rows:,} rows in {len(self.shards):,} {self.format} shards>"


def sizes_of_files(manifest: Manifest) -> dict[str, int]:
    """Of every file that it names."""
    return {each.name: each.bytes for each in (*shard_files(manifest), *side_files(manifest))}


def files_of(shard: Shard) -> tuple[Shard | IndexFile, ...]:
    return (shard,) if shard._index is None else (shard, shard._index)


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
        raise FeedmillError(
            f"{name}/{file.name} cannot be read: {reason(error)}.\n{RESTORE}"
        ) from error


def stored(manifest: Manifest, shard: Shard) -> Stored:
    sizes, sums = (shard.rows, shard._raw_bytes), (shard.checksum, shard._checksums)
    found = Stored(
        manifest.schema, *sizes, shard._starts, manifest._settings, *sums, manifest._compression
    )
    if (index := shard._index) is None:
        return found
    second = found._replace(starts=(), checksum=index.checksum, checksums=index.checksums)
    return found._replace(of_index=second)


def file_to_json(file: Shard | SideFile) -> dict[str, Any]:
    found = {name.lstrip("_"): value for name, value in vars(file).items() if value is not None}
    found |= {key: list(found[key]) for key in ("starts", "checksums") if key in found}
    return found | {"index": file_to_json(found["index"])} if "index" in found else found


def shard_from_json(entry: Mapping[str, Any]) -> Shard:
    name, starts = plain_name(entry["name"]), IntPairs.of(entry["starts"])
    rows, size, raw_bytes = int(entry["rows"]), int(entry["bytes"]), int(entry["raw_bytes"])
    checksums = IntPairs.of(entry["checksums"]) if "checksums" in entry else None
    tokens = tuple(map(int, entry["tokens"])) if "tokens" in entry else None
    if tokens is not None and (len(tokens) != len(starts) or min(tokens, default=0) < 0):
        raise ValueError(f"the tokens of {name} are not a count for each of its starts")
    optional = checksums, tokens, _index_from_json(entry["index"]) if "index" in entry else None
    return Shard(name, rows, size, str(entry["checksum"]), raw_bytes, starts, *optional)


def _index_from_json(entry: Mapping[str, Any]) -> IndexFile:
    name, checksums = plain_name(entry["name"]), IntPairs.of(entry["checksums"])
    return IndexFile(name, int(entry["bytes"]), str(entry["checksum"]), checksums)


def _with_pairs(entry: dict[str, Any]) -> dict[str, Any]:
    """As each shard is parsed, since the garbage collector would walk its lists many times."""
    if "bytes" in entry and str(entry.get("checksum")).startswith("crc32c:"):
        for key in ("starts", "checksums"):
            try:
                entry[key] = IntPairs.of(entry[key])
            except (KeyError, TypeError, ValueError):
                continue  # Refused later, once the manifest is known to be of this version.
    return entry


def owned_name(name: object) -> str:
    """A plain name, or one in the folder of vocabularies."""
    plain_name(name.removeprefix(f"{VOCAB}/") if isinstance(name, str) else name)
    return str(name)


def encode(manifest: Manifest) -> bytes:
    schema = manifest.schema.serialize()
    head = {
        "format_version": FORMAT_VERSION,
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
    # A line for each key and each shard: easy to read, and far smaller than indented JSON.
    lines = [f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items()]
    shards = ",\n".join(f"    {json.dumps(file_to_json(shard))}" for shard in manifest.shards)
    return f'{{\n{"".join(lines)}  "shards": [\n{shards}\n  ]\n}}\n'.encode()


def load(storage: Storage, folder: str, name: str) -> Manifest | None:
    """The manifest in `folder`, which messages call `name`, if it has one."""
    if (content := storage.read_if_present(f"{folder}/{MANIFEST}")) is None:
        return None
    try:
        return _decoded(content, name)
    except FeedmillError:
        # A store is asked for the size and then the bytes. An overwrite may come between.
        if storage.read_if_present(f"{folder}/{MANIFEST}") == content:
            raise
    return load(storage, folder, name)


def _decoded(content: bytes, name: str) -> Manifest:
    try:
        found = json.loads(content, object_hook=_with_pairs)
        if found["format_version"] != FORMAT_VERSION:
            raise FeedmillError(
                f"{name}/{MANIFEST} has format version {shown(found['format_version'])}, and this "
                f"Feedmill knows version {FORMAT_VERSION}.\nUpgrade Feedmill."
            )
        message = base64.b64decode(found["schema"])
        if found.get("schema_checksum") not in (None, checksum_text(_native.crc32c(message))):
            raise ValueError("its schema does not match its checksum")
        schema = pa.ipc.read_schema(pa.py_buffer(message))
        if "meanings" not in found:
            inferred_meanings.add_to(found, schema.names)
        sizes = {column: int(size) for column, size in found["vocab_sizes"].items()}
        fitted = found.get("fitted")
        manifest = Manifest(
            format=str(found["format"]),
            schema=schema,
            shards=[shard_from_json(entry) for entry in found["shards"]],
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
        )
        if manifest.format not in table.FORMATS:
            raise ValueError(f"this version knows no format {shown(manifest.format)}")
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
