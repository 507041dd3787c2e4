"""Stands in for the MovieLens script of ByteDance's Monolith demo. See docs/movielens.md."""

import os
from importlib import import_module
from typing import Any

from feedmill.dataset import Dataset
from feedmill.errors import FeedmillError, UsageError, shown
from feedmill.plan.plan import Plan
from feedmill.recipes.movielens.layouts import find_release
from feedmill.recipes.movielens.source import RatingSource
from feedmill.runtime.arguments import one_of

__all__ = ["get_preprocessed_dataset", "ratings"]


def ratings(source: str | os.PathLike[str], ids: str = "hash") -> Dataset:
    """Each rating in file order, as `mov` (from the title), `uid` and `label`.

    `source` is a GroupLens folder or zip, or a size to download, such as "1m". `ids` is "hash",
    as TensorFlow's to_hash_bucket_fast, or "vocab" for dense ids.
    """
    one_of("ids", ids, ["hash", "vocab"])
    release = find_release(_checked("source", source))
    rows = Dataset(Plan(RatingSource(*release, is_read_twice=ids == "vocab")))
    return rows.hash("mov", "uid") if ids == "hash" else rows.vocab("mov", "uid")


def get_preprocessed_dataset(size: str | os.PathLike[str] = "1m") -> Any:
    """The hashed `ratings` as a tf.data.Dataset of dicts, whose tensors have the shape [1].

    `size` may also be a GroupLens folder or zip.
    """
    source = _checked("size", size)
    try:
        tf = import_module("tensorflow")
    except ImportError as error:
        raise FeedmillError(
            f"get_preprocessed_dataset needs TensorFlow, which cannot be imported ({error}).\n"
            "Install it with: pip install tensorflow. Or call ratings(), which does without."
        ) from error
    table = ratings(source).to_arrow()
    # Unlike a generator, tensors have a known length, and can go in a graph to another process.
    columns = {name: table[name].to_numpy()[:, None] for name in table.column_names}
    return tf.data.Dataset.from_tensor_slices(columns)


def _checked(argument: str, source: object) -> str:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise UsageError(
            f'{argument} must be a folder, a zip or a size such as "1m", not {shown(source)}.'
        )
    return os.fspath(source)
