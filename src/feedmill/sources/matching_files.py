"""Opens the files that a `where` leaves, and sees that the folders' names were rightly read."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from feedmill.errors import FeedmillError, UsageError
from feedmill.formats.contract import Format
from feedmill.formats.options import ReadOptions
from feedmill.sources import listing, write_pruning
from feedmill.sources.files import FileSource
from feedmill.sources.folder_pruning import RuledOut, Types, rule_out
from feedmill.sources.folders import Folders
from feedmill.sources.walk import Listed, Root, Walk
from feedmill.storage import StoreError

_MOST_TRIED_FOR_COLUMNS = 8

Open = Callable[[Sequence[Listed], RuledOut], FileSource]


def open_matching(
    roots: Sequence[Root], folders: Folders, given: Format | None, options: ReadOptions, open: Open
) -> FileSource:
    assert options.where is not None
    if files := _of_writes(roots, folders, options):
        (source := _opened(open, files, RuledOut())).check_where()
        return source
    find = partial(listing.files_below, roots, folders, given, salvage=options.on_error == "skip")
    known: Types = {}
    while True:
        out = rule_out(roots, folders, options.where, options.types, known)
        folders.ruled_out = set(out.places)
        source = (
            _opened(open, files, out) if (files := find()) else _empty(open, find, folders, out)
        )
        # A file that holds the column itself may give it another type, which orders otherwise.
        if not (mistaken := out.mistaken(source.schema, source.belied)):
            source.check_where()
            return source
        known = {**known, **{key: None if key in known else kind for key, kind in mistaken.items()}}


def _of_writes(roots: Sequence[Root], folders: Folders, options: ReadOptions) -> list[Listed]:
    """Where the source is one dataset that has grown: the shards of the writes that may match."""
    manifest = folders.found(roots[0].storage, roots[0].path) if len(roots) == 1 else None
    # Other types may order otherwise, and raw records have other columns.
    is_as_stored = not options.types and options.record != "raw"
    if not (manifest and manifest._parts and options.where and is_as_stored):
        return []
    narrowed = write_pruning.narrowed(manifest, options.where)
    walk = Walk(roots[0], options.on_error == "skip", None, folders)
    return list(walk.of_shards(narrowed, narrowed.shards))


def _opened(open: Open, files: Sequence[Listed], out: RuledOut) -> FileSource:
    (source := open(files, out)).count_rows()
    return source


def _empty(
    open: Open, find: Callable[[], list[Listed]], folders: Folders, out: RuledOut
) -> FileSource:
    """With the columns of the first sound file in what was ruled out."""
    failure = None
    for place in out.places[:_MOST_TRIED_FOR_COLUMNS]:
        folders.ruled_out = set(out.places) - {place}
        try:
            if files := find():
                return _opened(open, files[:1], replace(out, is_all=True))
        except (UsageError, StoreError):
            raise
        except FeedmillError as error:
            failure = failure or error
    problem = str(failure or "The others are empty.").partition("\n")[0]
    raise FeedmillError(
        f"where matches no folder with data, and no other tells the columns. {problem}\n"
        "Check the condition against the folders' names."
    ) from failure
