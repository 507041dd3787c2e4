"""Stands in for the MovieLens script of ByteDance's Monolith demo. See docs/movielens.md."""

import os

from feedmill.dataset import Dataset
from feedmill.errors import UsageError, shown
from feedmill.plan.plan import Plan
from feedmill.recipes.movielens.layouts import find_release
from feedmill.recipes.movielens.source import RatingSource
from feedmill.runtime.arguments import one_of

__all__ = ["ratings"]


def ratings(source: str | os.PathLike[str], ids: str = "hash") -> Dataset:
    """Each rating in file order, as `mov` (from the title), `uid` and `label`.

    `source` is a GroupLens folder or zip, or a size to download, such as "1m". `ids` is "hash",
    as TensorFlow's to_hash_bucket_fast, or "vocab" for dense ids.
    """
    one_of("ids", ids, ["hash", "vocab"])
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise UsageError(
            f'source must be a folder, a zip or a size such as "1m", not {shown(source)}.'
        )
    release = find_release(os.fspath(source))
    rows = Dataset(Plan(RatingSource(*release, is_read_twice=ids == "vocab")))
    return rows.hash("mov", "uid") if ids == "hash" else rows.vocab("mov", "uid")
