"""Loads saved steps from a dataset's folder or their own file, and saves them as such a file."""

import os
import posixpath
import secrets
from contextlib import suppress

from feedmill.errors import FeedmillError, UsageError, shown
from feedmill.manifest import manifest as manifests
from feedmill.manifest import saved_steps
from feedmill.manifest.saved_steps import SavedSteps
from feedmill.storage import File, is_folder, locate, locate_sources, public_name, reason


def load(location: object) -> tuple[SavedSteps, str]:
    """Also gives the name by which messages call them."""
    saved, name = load_partial(location)
    if saved.problem:
        raise FeedmillError(f"{name} has no Preprocessor, since {saved.problem}")
    return saved, name


def load_partial(location: object) -> tuple[SavedSteps, str]:
    """Those that are known, though they may not start at the raw data."""
    ((storage, path),), name = locate_sources([_text(location)]), public_name(_text(location))
    try:
        if (info := storage.info(path)).is_file:
            with File.listed(storage, info, name).open(mapped=bool(info.size)) as file:
                return saved_steps.from_file(file.read_buffer(), name), name
        manifest = manifests.load(storage, path, name.rstrip("/"))
    except OSError as error:
        raise FeedmillError(
            f"{name} cannot be read: {reason(error)}.\nCheck that you may read it."
        ) from error
    if manifest is None:
        raise FeedmillError(
            f"{name} {'holds no finished dataset' if is_folder(info) else 'does not exist'}.\n"
            "Name the folder of a finished write, or a file that Preprocessor.save() wrote."
        )
    dataset = saved_steps.Written(manifest, storage, path, name.rstrip("/"))
    return saved_steps.in_dataset(dataset), name


def save(saved: SavedSteps, location: object) -> None:
    (storage, path), name = locate(_text(location)), public_name(_text(location))
    if is_folder(storage.info(path)):
        raise UsageError(f"{name} is a folder, and save writes one file.\nName a file in it.")
    # Renamed into place, since a server may have the old one mapped. A store's files are whole.
    draft = f"{path}.{secrets.token_hex(4)}.tmp" if storage.is_local else path
    try:
        storage.make_folder(folder := posixpath.dirname(path))
        with storage.create(draft) as file:
            file.write(saved_steps.to_file(saved))
            file.sync()
        if draft != path:
            storage.move(draft, path)
            storage.sync_folder(folder)
    except OSError as error:
        with suppress(OSError):
            storage.delete(draft) if draft != path else None
        raise FeedmillError(
            f"cannot write {name}: {reason(error)}.\nMend that, or choose another place."
        ) from error


def _text(location: object) -> str:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise UsageError(f"path must name a folder or a file, not {shown(location)}.")
    return str(os.fspath(location))
