"""A Preprocessor as it is stored: in a dataset's folder, or as one file. docs/stored-formats.md
describes both."""

import base64
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from feedmill import _native
from feedmill.columns import meaning, nested, tables
from feedmill.columns.meaning import Meaning, Meanings
from feedmill.errors import FeedmillError, shown
from feedmill.manifest import vocabularies
from feedmill.manifest.manifest import MANIFEST, Manifest, checksum_of_keys, read_side_file
from feedmill.runtime import parallel
from feedmill.storage import Bytes, Storage
from feedmill.storage.checksums import checksum_text

VERSION = 1
UNREADABLE = "when the rows were rewritten"
MAGIC = b"\x89Feedmill steps\n"

Description = dict[str, Any]
"""The JSON form. Its tables are elsewhere: one after another, or among the vocabularies."""


class SavedStep(NamedTuple):
    record: dict[str, Any]
    effect: str
    """A digest of all that decides its values, but for a `map`'s code."""
    fitted: Mapping[str, pa.Table]
    found: dict[str, Any]
    """What else it had found out from the rows."""
    reads: dict[str, list[str]]
    """The inputs of each output that is not made from its namesake alone, or under "", of all."""

    def inputs_for(self, wanted: Iterable[str]) -> set[str]:
        inputs = (each for name in wanted for each in self.reads.get(name, [name]))
        return set(self.reads.get("") or inputs)


@dataclass(frozen=True)
class SavedSteps:
    inputs: pa.Schema
    """The columns of the raw data."""
    steps: Sequence[SavedStep] = ()
    meanings: Meanings = field(default_factory=dict)
    """Of the inputs."""
    json_inputs: Sequence[str] = ()
    """The inputs that a step took as their JSON file wrote them."""
    is_ended: bool = False
    """Whether a step joined rows, after which no more are added."""
    problem: str | None = None
    """Why the steps from the raw data to `inputs` are unknown, and the way out."""
    dropped: Sequence[str] = ()
    """Outputs that are not wanted."""

    @property
    def digest(self) -> str | None:
        """Equal where they make the same values of the same inputs. None for raw rows."""
        if not (self.steps or self.is_ended or self.problem):
            return None
        own = {each.name: _spelled(each.type) for each in self.inputs}
        inputs = json.dumps(own | dict.fromkeys(self.json_inputs, "json"))
        effects = (step.effect for step in self.steps)
        return meaning.digest([inputs, *effects, f"{self.is_ended}", f"{self.problem}"])


class Written(NamedTuple):
    """A dataset, and where it lies."""

    manifest: Manifest
    storage: Storage
    folder: str
    name: str


def missing(problem: str) -> SavedSteps:
    return SavedSteps(pa.schema([]), problem=problem)


def in_dataset(
    dataset: Written, *, with_vocabularies: bool = True, loaded: Mapping[str, pa.Table] = {}
) -> SavedSteps:
    """Without them, it only shows that the rest is sound. `loaded` has any that are at hand."""
    manifest, storage, folder, name = dataset
    if (description := manifest._preprocessor) is None:
        return missing(
            "an earlier Feedmill wrote the rows, and did not save their steps.\n"
            "Write them again from the raw data, with overwrite=True or --overwrite."
        )
    content, path = pa.py_buffer(b""), f"{name}/{MANIFEST}"
    if file := manifest._fitted:
        content, path = read_side_file(storage, folder, name, file), f"{name}/{file.name}"

    def vocabulary(column: str) -> pa.Table:
        if not with_vocabularies:
            return pa.table({})
        if column in loaded:
            return loaded[column]
        return vocabularies.load(storage, folder, name, manifest._vocabularies[column])

    _check(description, f"{name}/{MANIFEST}")
    return _decoded(description, manifest.schema, content, path, vocabulary)


def digest_of(dataset: Written | None) -> object:
    description = dataset.manifest._preprocessor if dataset else {"digest": None}
    return description.get("digest", "") if isinstance(description, dict) else "older"


def common_to(datasets: Sequence[Written | None]) -> SavedSteps | None:
    """Those that made all of a source's files. None, there and here, stands for raw data."""

    by_digest = {digest_of(each): each for each in datasets}
    if len(by_digest) > 1 and "older" not in by_digest:
        return missing(
            "the rows were read from datasets that other steps or other fits had made, or from "
            "raw files beside those.\nLoad it from one of them, or make them all with one "
            "Preprocessor's apply(), or --like."
        )
    if by_digest.keys() <= {None}:
        return None
    dataset = by_digest.get("older") or by_digest.popitem()[1]
    assert dataset is not None
    return in_dataset(dataset)


def encode(
    saved: SavedSteps, vocabulary_of: Mapping[int, str], *, in_dataset: bool
) -> tuple[Description, list[Bytes]]:
    """`vocabulary_of` gives, by its `id`, the key of any table that is stored as a vocabulary."""
    distinct = {id(table): table for step in saved.steps for table in step.fitted.values()}
    places: list[dict[str, Any]] = []
    contents: list[Bytes] = []
    end = 0
    for key, table in distinct.items():
        if key in vocabulary_of:
            places.append({"vocabulary": vocabulary_of[key]})
            continue
        contents.append(
            memoryview(content := tables.to_bytes(table, "zstd" if in_dataset else None))
        )
        places.append({"offset": end, "bytes": content.size, "checksum": _checksum(content)})
        end += content.size
    numbers = {key: number for number, key in enumerate(distinct)}
    inputs = base64.b64encode(saved.inputs.serialize()).decode()
    description = {
        "version": VERSION,
        "digest": (digest := saved.digest),
        # Raw rows' are the dataset's own.
        "inputs": None if in_dataset and digest is None else inputs,
        "meanings": {name: each.to_json() for name, each in saved.meanings.items()},
        "json_inputs": list(saved.json_inputs),
        "steps": [
            step._asdict() | {"fitted": {n: numbers[id(each)] for n, each in step.fitted.items()}}
            for step in saved.steps
        ],
        "tables": places,
        "is_ended": saved.is_ended,
        "problem": saved.problem,
        "dropped": list(saved.dropped),
    }
    return description | {"checksum": checksum_of_keys(description)}, contents


def to_file(saved: SavedSteps) -> list[Bytes]:
    description, contents = encode(saved, {}, in_dataset=False)
    line = json.dumps(description).encode()
    # The tables are used where they lie, so they must be aligned.
    line += b" " * (-(len(MAGIC) + 8 + len(line)) % 64)
    return [MAGIC, len(line).to_bytes(8, "little"), line, *contents]


def from_file(content: pa.Buffer, name: str) -> SavedSteps:
    start = len(MAGIC) + 8
    if content.size < start or content[: len(MAGIC)].to_pybytes() != MAGIC:
        raise FeedmillError(
            f"{name} is not a saved Preprocessor.\n"
            "Name a dataset's folder, or a file that Preprocessor.save() wrote."
        )
    end = min(content.size, start + int.from_bytes(content[len(MAGIC) : start], "little"))
    try:
        description = json.loads(content[start:end].to_pybytes())
    except (ValueError, RecursionError):
        description = None
    _check(description, name)
    return _decoded(description, pa.schema([]), content[end:], name, None)


def is_final(description: Any) -> bool:
    """Whether the same write could save no better one."""
    return _is_intact(description) and not str(description["problem"]).startswith(UNREADABLE)


def _is_intact(description: object) -> bool:
    found = description if isinstance(description, dict) else {}
    return bool(found.get("checksum") == checksum_of_keys(found))


def _check(description: Any, name: str) -> None:
    if not _is_intact(description):
        raise _damaged(name, "its steps do not match their checksum")
    if description["version"] != VERSION:
        raise FeedmillError(
            f"{name} has a Preprocessor of format version {shown(description['version'])}, and "
            f"this Feedmill knows version {VERSION}.\nUpgrade Feedmill."
        )


def _decoded(
    description: Description,
    raw: pa.Schema,
    content: pa.Buffer,
    name: str,
    vocabulary: Callable[[str], pa.Table] | None,
) -> SavedSteps:
    def table(place: Mapping[str, Any]) -> pa.Table:
        if vocabulary and "vocabulary" in place:
            return vocabulary(place["vocabulary"])
        own = content[min(place["offset"], content.size) :][: place["bytes"]]
        if _checksum(own) != place["checksum"]:
            cause = "it is cut short" if own.size < place["bytes"] else "a table's checksum differs"
            raise _damaged(name, cause)
        return tables.from_bytes(own)

    inputs, places = description["inputs"], description["tables"]
    loaded = parallel.run_tasks(table, places) if places else []
    return SavedSteps(
        pa.ipc.read_schema(pa.py_buffer(base64.b64decode(inputs))) if inputs else raw,
        list(_steps(description["steps"], loaded)),
        {column: Meaning.from_json(each) for column, each in description["meanings"].items()},
        *(description[key] for key in ("json_inputs", "is_ended", "problem", "dropped")),
    )


def _steps(entries: Iterable[Mapping[str, Any]], loaded: Sequence[pa.Table]) -> Iterable[SavedStep]:
    for entry in entries:
        fitted = {name: loaded[number] for name, number in entry["fitted"].items()}
        yield SavedStep(entry["record"], entry["effect"], fitted, entry["found"], entry["reads"])


def _spelled(kind: pa.DataType) -> str:
    """Without the names of lists' items, which each format chooses."""
    if pa.types.is_struct(kind):
        return json.dumps({each.name: _spelled(each.type) for each in kind})
    if pa.types.is_map(kind):
        return f"map<{_spelled(kind.key_type)}, {_spelled(kind.item_type)}>"
    if nested.is_list(kind):
        return f"list<{_spelled(kind.value_type)}>[{getattr(kind, 'list_size', '')}]"
    return str(kind)


def _checksum(content: Bytes | pa.Buffer) -> str:
    return checksum_text(_native.crc32c(content))


def _damaged(name: str, cause: str) -> FeedmillError:
    return FeedmillError(f"{name} is damaged: {cause}.\nRestore it from a copy, or write it again.")
