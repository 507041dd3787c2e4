"""What one listing has learnt of folders, so that a store is asked nothing twice."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError
from feedmill.formats import placeholders, table
from feedmill.formats.placeholders import DVC_SUFFIX
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import MANIFEST, MARKER, Manifest
from feedmill.sources.patterns import WILDCARD, NameIndex, fits
from feedmill.storage import File, Storage, StoreError, is_folder
from feedmill.storage.failures import Refused
from feedmill.storage.store import Store


class Folders:
    def __init__(self) -> None:
        self._fetched: dict[tuple[Storage, str], list[pafs.FileInfo]] = {}
        self._manifests: dict[tuple[Storage, str], Manifest | None] = {}
        self._markers: dict[tuple[Storage, str], bool] = {}
        self._appended: dict[tuple[Storage, str], bool] = {}
        self._indexes: dict[tuple[Storage, str], NameIndex] = {}
        self._below: dict[tuple[Storage, str], list[pafs.FileInfo]] = {}
        self._trees: set[tuple[Storage, str]] = set()
        self.walked: dict[tuple[Storage, str], Mapping[str, pafs.FileInfo]] = {}
        """The children, by name, of each folder that a walk has entered."""
        self.unlisted: set[tuple[Storage, str]] = set()
        """Folders that may not be listed. There, a missing file looks like a forbidden one."""
        self.ruled_out: set[tuple[Storage, str]] = set()
        """What a walk must not enter, since its name rules out a `where`."""

    def top(self, storage: Storage, path: str, name: str, *, ahead: bool) -> pafs.FileInfo:
        """What `path` is. `ahead`: whether to ask at once for what a folder would need next."""
        try:
            return self._top_and_more(storage, path, name) if ahead else storage.info(path)
        except Refused:
            # No object has a folder's name, and only those who may list are told so.
            if WILDCARD.search(path):
                raise
            if not self._names(storage, path) and not self._by_manifest(storage, path, name):
                raise
            return pafs.FileInfo(path, pafs.FileType.Directory)

    def _top_and_more(self, storage: Storage, path: str, name: str) -> pafs.FileInfo:
        """Also looks for a manifest, since that of a large dataset spares the listing. Where
        `path` is likely a folder, a store is asked for both at once."""

        def manifest() -> None:
            # What fails or is absent here is asked for again when it is needed.
            with suppress(FeedmillError, OSError):
                if found := manifests.load(storage, path, name):
                    self.keep_to(storage, path, found)

        is_cheap = isinstance(storage, Store) and storage.is_flat and storage.lists_levels
        if is_cheap and not WILDCARD.search(path) and not table.by_suffix(path):
            asks: list[Callable[[], pafs.FileInfo]] = [partial(storage.info, path), manifest]
            return storage.each(lambda ask: ask(), asks)[0]
        if is_folder(info := storage.info(path)):
            manifest()
        return info

    def keep_to(self, storage: Storage, folder: str, manifest: Manifest) -> None:
        self._manifests[storage, folder] = manifest

    def found(self, storage: Storage, folder: str) -> Manifest | None:
        """Its manifest, if `top` found one."""
        return self._manifests.get((storage, folder))

    def large(self, storage: Storage, folder: str) -> Manifest | None:
        """Its manifest, if the dataset is too large to list."""
        found = self.found(storage, folder)
        return found if found and manifests.is_large(found) else None

    def children(self, storage: Storage, folder: str) -> list[pafs.FileInfo]:
        if (storage, folder) not in self._fetched:
            self._fetched[storage, folder] = storage.children(folder)
        return self._fetched[storage, folder]

    def candidates(
        self, storage: Storage, folder: str, parts: Sequence[str], pattern: Sequence[str]
    ) -> list[str]:
        """Of `children`, by name: at least those that the pattern may mean."""
        if (storage, folder) not in self._indexes:
            found = {(i.base_name, i.is_file) for i in self.children(storage, folder)}
            others = (n for n, is_file in found if not is_file or n.endswith(DVC_SUFFIX))
            self._indexes[storage, folder] = NameIndex({name for name, _ in found}, others)
        return self._indexes[storage, folder].candidates(parts, pattern)

    def _by_manifest(self, storage: Storage, folder: str, name: str) -> bool:
        """Finds a dataset's files without a listing. False if there is no manifest to go by."""
        if not (manifest := self.manifest(storage, folder, name)):
            return False
        if self.large(storage, folder):
            # A walk asks for the shards that it is not shown.
            self._fetched[storage, folder] = [storage.info(f"{folder}/{MANIFEST}")]
            return True
        names = [MANIFEST, *(each.name for each in manifests.shard_files(manifest))]
        paths = [f"{folder}/{each}" for each in names]
        self._fetched[storage, folder] = [i for i in storage.each(storage.info, paths) if i.is_file]
        return True

    def _names(self, storage: Storage, folder: str) -> set[str]:
        """What a listing shows, if one is allowed."""
        if (storage, folder) not in self.unlisted:
            try:
                return {info.base_name for info in self.children(storage, folder)}
            except Refused:
                self.unlisted.add((storage, folder))
        return set()

    def manifest(self, storage: Storage, folder: str, name: str) -> Manifest | None:
        if (storage, folder) not in self._manifests:
            try:
                self._manifests[storage, folder] = manifests.load(storage, folder, name)
            except Refused:
                if MANIFEST in self._names(storage, folder):
                    raise
                self._manifests[storage, folder] = None
            except StoreError:
                raise
            except FeedmillError:
                with suppress(OSError):
                    if (info := storage.info(f"{folder}/{MANIFEST}")).is_file:
                        file = File.listed(storage, info, f"{name}/{MANIFEST}")
                        placeholders.check_file(file, table.named("jsonl"))
                raise
        return self._manifests[storage, folder]

    def is_marked(self, storage: Storage, folder: str) -> bool:
        if (storage, folder) not in self._markers:
            try:
                self._markers[storage, folder] = storage.info(f"{folder}/{MARKER}").is_file
            except Refused:
                self._markers[storage, folder] = MARKER in self._names(storage, folder)
        return self._markers[storage, folder]

    def is_only_appended_to(self, storage: Storage, folder: str) -> bool:
        """Of one that `is_marked`. A write that has ended since is as harmless."""
        if (storage, folder) not in self._appended:
            self._appended[storage, folder] = False
            with suppress(Refused, OSError, ValueError, KeyError, TypeError):
                marker = storage.read_if_present(f"{folder}/{MARKER}")
                self._appended[storage, folder] = marker is None or json.loads(marker)["appends"]
        return self._appended[storage, folder]

    def fetch(self, store: Store, top: str, pattern: Sequence[str]) -> None:
        """Lists the folders that a walk will enter: a level at a time, or a tree at once."""

        def visit(place: tuple[str, tuple[str, ...]]) -> list[tuple[str, tuple[str, ...]]]:
            folder, parts = place
            if (store, folder) not in self._below:
                self._below[store, folder] = list(filter(is_folder, self.children(store, folder)))
            paths = [(info.path, (*parts, info.base_name)) for info in self._below[store, folder]]
            entered = [each for each in paths if fits(each[1], pattern, partly=True)]
            is_whole = fits(parts, pattern) or "**" in pattern[: len(parts) + 1]
            is_most = store.is_rationed and len(entered) > max(2, len(paths) / 2)
            if not entered or not (is_whole or is_most):
                return entered
            self._fetch_tree(store, folder)
            return []

        if not store.lists_levels:
            self._fetch_tree(store, top)
            return
        level: list[tuple[str, tuple[str, ...]]] = [(top, ())]
        while level:
            level = [each for entered in store.each(visit, level) for each in entered]

    def _fetch_tree(self, store: Store, top: str) -> None:
        if (store, top) not in self._trees:
            self._fetched |= {(store, folder): found for folder, found in store.tree(top).items()}
            self._trees.add((store, top))
