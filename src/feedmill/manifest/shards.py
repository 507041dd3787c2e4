"""A manifest's entries for its files, and their JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedmill.manifest.int_pairs import IntPairs, Pair
from feedmill.storage.names import plain_name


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
    values: int | None = None
    """How many of the file's it has. As of an earlier write, that may be only the first."""


def files_of(shard: Shard) -> tuple[Shard | IndexFile, ...]:
    return (shard,) if shard._index is None else (shard, shard._index)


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


def with_pairs(entry: dict[str, Any]) -> dict[str, Any]:
    """As each shard is parsed, since the garbage collector would walk its lists many times."""
    if "bytes" in entry and str(entry.get("checksum")).startswith("crc32c:"):
        for key in ("starts", "checksums"):
            try:
                entry[key] = IntPairs.of(entry[key])
            except (KeyError, TypeError, ValueError):
                continue  # Refused later, once the manifest is known to be of this version.
    return entry
