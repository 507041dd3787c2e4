"""The commit protocol. docs/stored-formats.md gives its steps and what each leaves behind.

The invariant: every file that a write has put in the folder, or has yet to delete from it, is
named in the manifest or in the marker, the file `_unfinished`. So the next write can always clean
up, and needs to delete nothing else.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from feedmill.engines import receipts
from feedmill.engines.engine import Scratch
from feedmill.errors import FeedmillError, counted, listed, warn
from feedmill.formats import detect
from feedmill.manifest import manifest as manifests
from feedmill.manifest import saved_steps, vocabularies
from feedmill.manifest.manifest import FITTED, MANIFEST, MARKER, VOCAB, Manifest
from feedmill.manifest.parts import PARTS, DamagedManifest
from feedmill.plan.step import Step
from feedmill.storage import Storage, is_folder
from feedmill.storage.lease import CLAIMS
from feedmill.storage.names import plain_name
from feedmill.writing.shard_files import is_sound

STAGING = "_staging"
LOCK = "_lock"
# In STAGING, beside the folders that ids name.
_NAMING = "naming"
_FOLDERS = VOCAB, PARTS
_OWN_NAME = re.compile(
    rf"(?:part-\d+|{FITTED}|{VOCAB}/.+|{PARTS}/\d+)-([0-9a-f]{{16}})\.[a-z0-9.]+"
)


@dataclass(frozen=True)
class _Marker:
    id: str
    files: frozenset[str]
    """To be deleted at the end, unless the new manifest names them."""
    moves: Mapping[str, str] = field(default_factory=dict)
    """Staged name to final name, once publishing has begun."""
    appends: bool = False
    """For readers, to whom it says that every shard of the manifest stays."""
    scratch: Sequence[int] = ()
    """Each `scratch_version` of the steps that is past the first."""


@dataclass
class Destination:
    storage: Storage
    path: str
    name: str
    may_be_store: bool = True
    """Whether the caller would have taken a store's address too."""
    _old_under_lock: Callable[[], Manifest | None] | None = field(default=None, init=False)

    @property
    def resolved(self) -> str:
        return self.storage.resolve(self.path).rstrip("/")

    def finished(self, write_id: str, *, overwrite: bool) -> Manifest | None:
        """The manifest, if this very write has been committed and its shards are in place.

        `overwrite` is the way to mend a dataset, so with it they must also match their checksums,
        and one that lacks its Preprocessor is written again.
        """
        found, _ = self._existing(write_id, overwrite)
        if not found or found._id not in (write_id, _twin(write_id)):
            return None
        if self._missing(manifests.sizes_of_files(found)):
            return None
        if overwrite and not saved_steps.is_final(found._preprocessor):
            return None
        return found if not overwrite or is_sound(self.storage, self.path, found) else None

    def unused(self, write_id: str) -> str:
        """The id for an overwrite. If the dataset grew from this very write, its files have that
        one's names, and must stay until the commit: the new ones' bytes may differ."""
        with suppress(DamagedManifest):
            old = self._old()
            if old and old._parts and write_id in old._parts.ids()[:-1]:
                return _twin(write_id)
        return write_id

    def is_untidy(self) -> bool:
        names = {info.base_name for info in self.storage.children(self.path)}
        return not names.isdisjoint((MARKER, LOCK, LOCK + CLAIMS))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Within it, `storage` changes nothing once the lock has been lost."""
        if self.storage.info(self.path).is_file:
            raise FeedmillError(
                f"{self.name} is a file, and a dataset is a folder.\nChoose another destination."
            )
        self.storage.make_folder(self.path)
        with ExitStack() as afterwards, ExitStack() as stack:
            try:
                guarded = stack.enter_context(self.storage.lock(self._at(LOCK)))
            except BlockingIOError:
                raise FeedmillError(
                    f"another write to {self.name} is running.\n"
                    "Wait for it to end, or choose another destination."
                ) from None
            afterwards.callback(self._keep_room_for_lock)
            stack.callback(setattr, self, "storage", self.storage)
            self.storage = guarded
            # No one else can change it now, so it is read once.
            stack.callback(setattr, self, "_old_under_lock", None)
            self._old_under_lock = cache(lambda: manifests.load(*self._place))
            yield

    @contextmanager
    def folder_for_naming(self) -> Iterator[str]:
        """For the spill files of a pass that finds a write's id. Needs the lock."""
        # A killed write's may be of other rows.
        self.storage.delete_folder(folder := self._at(f"{STAGING}/{_NAMING}"))
        self.storage.make_folder(folder)
        try:
            yield folder
        finally:
            self._delete_leftovers()

    def to_append_to(self) -> Manifest | None:
        """The dataset that is there. Needs the lock, as do `begin`, `publish` and `tidy`."""
        old, marker = self._old(), self._read_marker()
        if old and marker and marker.id == old._id:
            self.tidy(old)
        return old

    def begin(
        self,
        write_id: str,
        format: str,
        steps: Sequence[Step],
        *,
        overwrite: bool,
        after: Manifest | None = None,
    ) -> Scratch:
        """`after` is the dataset that it appends to."""
        marker = self._read_marker()
        if after:
            # Only to clear up does an append look at the old files, which may be very many.
            live = set(manifests.sizes_of_files(after)) if marker else set()
            owned = marker.files - live if marker else frozenset()
        else:
            live, owned = self._to_replace(write_id, format, overwrite, marker)
        staging = Scratch(self.storage, self._at(f"{STAGING}/{write_id}"))
        scratch = tuple(step.scratch_version for step in steps if step.scratch_version > 1)
        if marker and (marker.id, marker.scratch) == (write_id, scratch):
            self.storage.make_folder(staging.folder)
            self._unpublish(marker, staging, keep=live)
            receipts.delete_unfinished(staging)
        elif marker:
            whose = "by another version" if marker.id == write_id else "of other data or options"
            self._discard(marker, whose, keep=live)
        self._write_marker(_Marker(write_id, owned, appends=bool(after), scratch=scratch))
        self.storage.make_folder(staging.folder)
        return staging

    def publish(
        self,
        manifest: Manifest,
        staging: Scratch,
        moves: Mapping[str, str],
        after: Manifest | None = None,
    ) -> Manifest:
        """Gives the whole dataset's. With `after`, `manifest` has only the new shards."""
        sizes = manifests.sizes_of_files(manifest)
        if after or len(manifest.shards) > manifests.MOST_LISTED:
            earlier = after and vocabularies.with_values(after, *self._place)
            root, parts = manifests.encode_in_parts(manifest, earlier, *self._place)
            for name, content in parts.items():
                with self.storage.create(f"{staging.folder}/{name}") as new:
                    new.write([whole := b"".join(content)])
                    new.sync()
                moves, sizes[f"{PARTS}/{name}"] = {**moves, name: f"{PARTS}/{name}"}, len(whole)
        else:
            root = manifests.encode(manifest)
        marker = self._read_marker()
        replaced = [file.name for file in manifests.side_files(after)] if after else []
        owned = frozenset([*moves.values(), *replaced, *(marker.files if marker else ())])
        scratch = marker.scratch if marker else ()
        self._write_marker(_Marker(manifest._id, owned, moves, bool(after), scratch))
        folders = [self._at(each) for each in _folders_of(moves.values())]
        for folder in folders:
            self.storage.make_folder(folder)
        self.storage.move_all(staging.folder, self.path, moves)
        for folder in (*folders, self.path):
            self.storage.sync_folder(folder)
        if missing := self._missing(sizes, may_list=not after):
            raise FeedmillError(
                f"{self.name} does not hold {listed(missing)} as written.\n"
                "Make sure that nothing else changes the folder, then run the same call again."
            )
        # The manifest goes last: a reader that finds it may trust every shard it names.
        self.storage.replace(self._at(MANIFEST), root)
        self._finish(set(sizes))
        return manifests.decoded(root, *self._place) if after else manifest

    def tidy(self, manifest: Manifest) -> None:
        """Leaves `manifest`'s dataset in the folder, and nothing else that a write put there."""
        self._finish(set(manifests.sizes_of_files(manifest)))

    def _finish(self, keep: set[str]) -> None:
        if marker := self._read_marker():
            self._delete_all_but(marker, keep)
            # The deletions must be durable before the marker, the only record of them, is deleted.
            self.storage.sync_folder(self.path)
            self.storage.delete(self._at(MARKER))

    def _to_replace(
        self, write_id: str, format: str, overwrite: bool, marker: _Marker | None
    ) -> tuple[set[str], frozenset[str]]:
        """The old dataset's files, and all that writes have put in the folder."""
        old, live = self._existing(write_id, overwrite)
        owned = live | (marker.files if marker else set())
        foreign = detect.data_files(self.storage, self.path, owned, format)
        if foreign and overwrite:
            owned |= self._files_by_id(write_id)
            foreign = detect.data_files(self.storage, self.path, owned, format)
        if foreign:
            raise FeedmillError(
                f"{self.name} holds other data files, which readers would mix in with the new "
                f"ones: {listed(foreign)}.\nMove them away, or choose another destination."
            )
        if old and old._id != write_id and not overwrite:
            raise FeedmillError(
                f"{self.name} already holds another dataset, of {counted(old.rows, 'row')}.\n"
                "Replace it with overwrite=True or --overwrite, add to it with append=True or "
                "--append, or choose another destination."
            )
        return live, frozenset(owned)

    @property
    def _place(self) -> tuple[Storage, str, str]:
        return self.storage, self.path, self.name

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _keep_room_for_lock(self) -> None:
        """On a full disk, the next write must lock the folder before it can free any room."""
        with suppress(OSError):
            if self.storage.is_local and self.storage.info(self._at(MARKER)).is_file:
                self.storage.make_folder(self._at(LOCK + CLAIMS))

    def _old(self) -> Manifest | None:
        """The manifest that this write found in the folder."""
        return self._old_under_lock() if self._old_under_lock else manifests.load(*self._place)

    def _existing(self, write_id: str, overwrite: bool) -> tuple[Manifest | None, set[str]]:
        """The manifest in the folder, and its dataset's files."""
        try:
            old = self._old()
            return old, set(manifests.sizes_of_files(old)) if old else set()
        except DamagedManifest:
            if not overwrite or not (files := self._files_by_id(write_id)):
                raise
            return None, files

    def _files_by_id(self, write_id: str) -> set[str]:
        """For a lost or damaged manifest: files with this write's id, or one that it names."""
        text = (self.storage.read_if_present(self._at(MANIFEST)) or b"").decode("latin-1")
        with suppress(DamagedManifest):
            # A sound index names the parts that are lost.
            if (old := self._old()) and old._parts:
                text += " ".join(old._parts.ids())
        names = list(filter(None, map(_OWN_NAME.fullmatch, self._sizes(_FOLDERS))))
        ids = {write_id, _twin(write_id), *(n[1] for n in names if n[0].startswith(PARTS))}
        ids.update(each for each in {name[1] for name in names} if each in text)
        return {name[0] for name in names if name[1] in ids}

    def _sizes(self, folders: Iterable[str]) -> dict[str, int]:
        sizes = {info.base_name: info.size for info in self.storage.children(self.path)}
        for folder in folders:
            for info in self.storage.children(self._at(folder)):
                sizes[f"{folder}/{info.base_name}"] = info.size
        return sizes

    def _missing(self, wanted: Mapping[str, int], *, may_list: bool = True) -> list[str]:
        if may_list:
            found = self._sizes(_folders_of(wanted))
        else:
            infos = self.storage.each(self.storage.info, map(self._at, wanted))
            found = {name: info.size for name, info in zip(wanted, infos, strict=True)}
        return [name for name, size in wanted.items() if found.get(name) != size]

    def _unpublish(self, marker: _Marker, staging: Scratch, keep: set[str]) -> None:
        """Undoes a publication that was cut short, so that its shards are found and reused."""
        if not marker.moves:
            return
        published = self._sizes(_folders_of(marker.moves.values())).keys() - keep
        left = {info.base_name for info in self.storage.children(staging.folder)}
        moves = marker.moves.items()
        back = {final: name for name, final in moves if final in published and name not in left}
        self.storage.move_all(self.path, staging.folder, back)

    def _discard(self, marker: _Marker, whose: str, keep: set[str]) -> None:
        staged = self.storage.children(self._at(f"{STAGING}/{marker.id}"))
        committed = bool(marker.moves) and keep >= set(marker.moves.values())
        if not committed and any(info.base_name.endswith(receipts.RECEIPT) for info in staged):
            warn(f"{self.name} held an unfinished write {whose}: starting over.")
        self._delete_all_but(marker, keep)

    def _delete_all_but(self, marker: _Marker, keep: set[str]) -> None:
        self.storage.each(self.storage.delete, map(self._at, sorted(marker.files - keep)))
        self.storage.delete_folder(self._at(f"{STAGING}/{marker.id}"))
        self._delete_leftovers(_folders_of(marker.files - keep))

    def _delete_leftovers(self, folders: Iterable[str] = ()) -> None:
        infos = self.storage.each(self.storage.info, map(self._at, (STAGING, *folders)))
        for info in filter(is_folder, infos):
            inside = {each.path for each in self.storage.children(info.path)}
            if (naming := self._at(f"{STAGING}/{_NAMING}")) in inside:
                self.storage.delete_folder(naming)
            if inside <= {naming}:
                self.storage.delete_folder(info.path)

    def _write_marker(self, marker: _Marker) -> None:
        content = vars(marker) | {"files": sorted(marker.files)}
        self.storage.replace(self._at(MARKER), json.dumps(content).encode())

    def _read_marker(self) -> _Marker | None:
        content = self.storage.read_if_present(self._at(MARKER))
        if content is None:
            return None
        plain, owned = plain_name, manifests.owned_name
        try:
            found = json.loads(content)
            moves = {plain(staged): owned(final) for staged, final in found["moves"].items()}
            files, scratch = frozenset(map(owned, found["files"])), tuple(found.get("scratch", ()))
            return _Marker(plain(found["id"]), files, moves, scratch=scratch)
        except (ValueError, KeyError, TypeError, AttributeError):
            # Markers are written whole, so someone else made this one. Its names are ignored.
            return _Marker("unknown", frozenset())


def _twin(write_id: str) -> str:
    return write_id[::-1]


def _folders_of(names: Iterable[str]) -> list[str]:
    return sorted({name.partition("/")[0] for name in names if "/" in name})
