"""Points to the format `files` where documents or source code pass for tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from feedmill.errors import FeedmillError, UsageError, warn
from feedmill.formats import table
from feedmill.formats.contract import Format
from feedmill.formats.files import AS_FILES, is_document
from feedmill.sources.entries import Entry
from feedmill.sources.walk import Listed, Root
from feedmill.storage import StoreError


def check_guess(
    roots: Sequence[Root], files: Sequence[Listed], entries: Sequence[Entry], format: Format
) -> bool:
    """Of a format that was not given. Says whether the files may yet turn out to be documents."""
    is_one_file = len(roots) == 1 and roots[0].pattern is None
    # Any text at all passes for CSV, where no name says otherwise.
    is_doubtful = (
        not is_one_file
        and format.name == "csv"
        and not all(table.by_suffix(each.input.name) for each in entries)
    )
    documents = [f.file.name for f in files if f.may_be_note and is_document(f.file.path)]
    if is_doubtful and len(documents) == len(files):
        raise FeedmillError(
            f"{documents[0]} and any files beside it are documents or source code, and not "
            f'tables.\n{AS_FILES} For their lines, say format="text", and if they are '
            'tables, format="csv".'
        )
    if documents:
        warn(
            f"{documents[0]} is named as a document or source code, and is read as "
            f'{format.name}. If that is meant, say format="{format.name}". {AS_FILES}'
        )
    return is_doubtful


@contextmanager
def suggesting_files(may_be_documents: bool) -> Iterator[None]:
    try:
        yield
    except FeedmillError as error:
        is_of_rows = len(error.args) == 1 and not isinstance(error, UsageError | StoreError)
        if may_be_documents and is_of_rows:
            error.args = (f"{error} {AS_FILES}",)
        raise
