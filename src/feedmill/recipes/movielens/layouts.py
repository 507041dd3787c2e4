"""The three ways in which GroupLens has laid out a release, and which one a source holds."""

import posixpath
import zipfile
from dataclasses import dataclass

from feedmill.errors import FeedmillError, listed
from feedmill.formats.detect import is_hidden
from feedmill.formats.inputs import Input
from feedmill.recipes.movielens import download
from feedmill.storage import File, Storage, is_folder, locate, public_name, reason

_MOVIES_BY_RATINGS = {"u.data": "u.item", "ratings.dat": "movies.dat", "ratings.csv": "movies.csv"}
_DELIMITERS = {"u.data": "\t", "u.item": "|", "ratings.dat": "::", "movies.dat": "::"}


@dataclass(frozen=True)
class ReleaseFile:
    input: Input
    delimiter: str | None
    """Given for the old files, which have no header and no quoting."""


def find_release(source: str) -> tuple[ReleaseFile, ReleaseFile]:
    """Its ratings and its movies. A path that exists wins over a size of the same name."""
    storage, path = locate(source)
    source = public_name(source)
    try:
        if is_folder(info := storage.info(path)):
            files = _in_folder(storage, path, source)
        elif info.is_file:
            files = _in_zip(File.listed(storage, info, source))
        elif (size := source.lower().removeprefix("ml-")) in download.SIZES:
            return find_release(download.archive(size))
        else:
            raise FeedmillError(
                f"{source} does not exist.\nName a MovieLens folder or zip, or a size to download: "
                f"{listed(download.SIZES)}."
            )
    except OSError as error:
        raise FeedmillError(
            f"{source} cannot be read: {reason(error)}.\nCheck that you may read it."
        ) from error
    return _release_in(source, files)


def _in_folder(storage: Storage, path: str, name: str) -> dict[str, Input]:
    """Its files, or if it has no ratings, those one folder down, where unzipping leaves them."""
    infos = storage.children(path)
    if not any(info.base_name in _MOVIES_BY_RATINGS for info in infos):
        folders = [info for info in infos if is_folder(info) and not is_hidden(info.base_name)]
        infos = [info for folder in folders for info in storage.children(folder.path)]
    files = {posixpath.relpath(info.path, path): info for info in infos if info.is_file}
    return {
        below: Input(File.listed(storage, info, posixpath.join(name, below)))
        for below, info in files.items()
    }


def _in_zip(file: File) -> dict[str, Input]:
    try:
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, OSError) as error:
        raise FeedmillError(
            f"{file.name} is not a zip archive, or is cut short.\n"
            "Name the whole archive, or the folder that holds the ratings and the movies."
        ) from error
    return {name: Input(file, "zip", name) for name in names if not name.startswith("__MACOSX/")}


def _release_in(source: str, files: dict[str, Input]) -> tuple[ReleaseFile, ReleaseFile]:
    found = sorted(path for path in files if posixpath.basename(path) in _MOVIES_BY_RATINGS)
    if not found:
        raise FeedmillError(
            f"{source} holds no MovieLens ratings: none of {listed(_MOVIES_BY_RATINGS)}.\n"
            "Name a folder or zip as GroupLens gives it."
        )
    if len(found) > 1:
        raise FeedmillError(
            f"{source} holds more than one set of ratings: {listed(found)}.\n"
            "Name a folder that holds just one."
        )
    folder, ratings = posixpath.split(found[0])
    movies = _MOVIES_BY_RATINGS[ratings]
    if (beside := posixpath.join(folder, movies)) not in files:
        raise FeedmillError(
            f"{files[found[0]].name} has no {movies} beside it, to give the titles.\n"
            "Copy it from the same release."
        )
    return (
        ReleaseFile(files[found[0]], _DELIMITERS.get(ratings)),
        ReleaseFile(files[beside], _DELIMITERS.get(movies)),
    )
