"""Folders as Hugging Face lays them out: those of `save_to_disk`, and splits side by side."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError, listed, quoted, warn
from feedmill.formats import detect, notes
from feedmill.storage import Storage
from feedmill.storage.names import plain_name

STATE = "state.json"
_SPLITS = "dataset_dict.json"
_INFO = "dataset_info.json"

_SHARD = re.compile(r"data-\d+-of-\d+\.arrow")
# Shards of an earlier save, and the results of `map`, `shuffle` or `filter`, finished or not.
_LEFTOVER = re.compile(rf"{_SHARD.pattern}|cache-.*\.arrow|tmp\w{{8}}|{STATE}|{_INFO}")

_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
# Not in "split=train", which becomes a column that tells the rows apart.
_SPLIT_WORD = re.compile(
    r"(?<![a-z=])(?:(train)(?:ing)?|(val)(?:id|idation)?|(dev)|(test)(?:ing)?|(eval)(?:uation)?)"
    r"(?![a-z])"
)

Children = Mapping[str, pafs.FileInfo]


def saved_shards(storage: Storage, children: Children, name: str) -> list[str] | None:
    """The files that hold the rows, in order, if `save_to_disk` made the folder."""
    if STATE not in children:
        return None
    has_shards = any(map(_SHARD.fullmatch, children))
    if not (has_shards or _INFO in children):
        return None
    try:
        return [
            plain_name(each["filename"]) for each in _json(storage, children[STATE])["_data_files"]
        ]
    except (ValueError, LookupError, TypeError):
        if not has_shards:
            return None  # Another tool's.
    raise FeedmillError(
        f"{posixpath.join(name, STATE)} is damaged, and only it says which files hold the rows.\n"
        f"Save the dataset again, or choose the files, as in "
        f"{quoted(posixpath.join(name, 'data-*.arrow'))}."
    )


def is_leftover(base: str) -> bool:
    """Whether a file beside a saved dataset's shards is no news."""
    return bool(_LEFTOVER.fullmatch(base)) or notes.may_be_note(base) or detect.is_hidden(base)


def warn_of_leftovers(
    storage: Storage, children: Children, name: str, is_chosen: Callable[[str], bool]
) -> None:
    """For a pattern, such as "*.arrow", that takes some of a saved dataset's files."""
    if STATE not in children:
        return
    chosen = {base for base in children if base.endswith(".arrow") and is_chosen(base)}
    with suppress(FeedmillError):  # A pattern is the way round a damaged state.
        shards = set((chosen and saved_shards(storage, children, name)) or ())
        if shards & chosen and (others := sorted(chosen - shards)):
            warn(
                f"the pattern also takes {listed(others)}, which {STATE} does not name, so rows "
                f"may repeat.\nRead the folder itself: {quoted(name or '.')}."
            )


def refuse_splits(storage: Storage, children: Children, name: str) -> None:
    """For a folder that is read whole."""
    if _SPLITS not in children:
        return
    try:
        splits = [str(each) for each in _json(storage, children[_SPLITS])["splits"]]
        paths = [posixpath.join(name, each) for each in splits]
        first = paths[0]
    except (ValueError, LookupError, TypeError):
        return
    raise FeedmillError(
        f"{name or '.'} holds the splits {listed(splits)} of a Hugging Face dataset.\n"
        f"Read one, as in {quoted(first)}, or name each of those that should be read as one."
    )


def warn_of_mixed_splits(name: str, files: Sequence[str]) -> None:
    """`files` are those that one folder or pattern gave, by their paths from `name`."""
    every = "\n".join(files).lower()
    # There may be a hundred thousand, and mostly no name has such a word.
    if not any(word in every for word in ("train", "val", "dev", "test")):
        return
    examples: dict[str, str] = {}
    for path in files:
        found = _HUB_SHARD.search(path)
        # In "train/data-00000-of-00001.arrow", it is the folder that names the split.
        if not (found and _SPLIT_WORD.search(found[1])):
            found = _SPLIT_WORD.search(path.lower()) or found
        if found:
            examples.setdefault(found[found.lastindex or 0], posixpath.join(name, path))
    if len(examples) > 1 and any(map(_SPLIT_WORD.search, examples)):
        warn(
            f"{listed(examples.values())} seem to be of different splits, and are read as one.\n"
            "Choose one split by its folder, or with a pattern such as 'data/train-*'. To mix them "
            "without this warning, name each in a list."
        )


def _json(storage: Storage, info: pafs.FileInfo) -> Any:
    return json.loads((info.is_file and storage.read_if_present(info.path)) or b"")
