"""Goes through what the user named, folder by folder, and through each manifest on the way."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow.fs as pafs

from feedmill.errors import FeedmillError, counted, listed, warn
from feedmill.formats import detect, notes, placeholders, table, webdataset
from feedmill.formats.checksums import RESTORE
from feedmill.formats.contract import Format
from feedmill.formats.inputs import Input
from feedmill.formats.placeholders import DVC_SUFFIX
from feedmill.manifest import manifest as manifests
from feedmill.manifest.manifest import MANIFEST, MARKER, Manifest
from feedmill.manifest.shards import Shard, SideFile, files_of
from feedmill.sources import hf_folders
from feedmill.sources.folders import Folders
from feedmill.sources.patterns import fits
from feedmill.storage import File, Storage, is_folder

_SHARD_NAME = re.compile(r"part-\d+-[0-9a-f]{16}\.[a-z0-9.]+")


class Listed(NamedTuple):
    """There may be a hundred thousand, so it nests no objects for the garbage collector to walk."""

    file: File
    manifest: Manifest | None = None
    """With `shard`, set where Feedmill wrote the file, and its manifest is beside it."""
    shard: Shard | None = None
    format: Format | None = None
    """Set where its name is believed, so that its first bytes need not be read."""
    inputs: Sequence[tuple[Input, Format | None]] = ()
    """What `detect.identify` gives, where that is known already."""
    may_be_note: bool = False
    """Set where it came with a whole folder, and was not chosen by its name."""
    index_file: File | None = None
    """Of a Megatron pair, whose .bin is `file`."""


@dataclass(frozen=True)
class Root:
    """One thing that the user named: a file, or the files below a folder that fit a pattern."""

    storage: Storage
    path: str
    name: str
    pattern: tuple[str, ...] | None
    """None for a file, and empty for all that a folder holds."""
    file: File | None = field(default=None, compare=False)
    is_prefix: bool = False
    """Whether the user named a Megatron pair by its prefix. `file` is then one of the two."""
    choice: str | None = None
    """Shared by patterns that braces spell, of which it is enough that one matches."""

    def would_include(self, path: str, fits: Callable[..., bool] = fits) -> bool:
        """Whether a file that appeared at `path`, a resolved one, would be listed."""
        if self.pattern is None:
            return False
        top = f"{self.storage.resolve(self.path).rstrip('/')}/"
        return path.startswith(top) and fits(path[len(top) :].split("/"), self.pattern)


@dataclass(frozen=True)
class Walk:
    root: Root
    salvage: bool
    problems: list[str] | None
    folders: Folders
    hidden_data: list[str] = field(default_factory=list)
    unfetched: list[str] = field(default_factory=list)
    """What DVC's stubs stand for, where it is absent."""
    passed_over: list[str] = field(default_factory=list)
    """The first that it came to of `Folders.ruled_out`."""

    def files(self) -> Iterator[Listed]:
        root = self.root
        if (root.storage, root.path) in self.folders.ruled_out:
            self.passed_over.append(root.path)
            return
        if (file := root.file) is None:
            yield from self._folder(root.path, root.name, (), frozenset())
            return
        (folder, base), name = posixpath.split(root.path), posixpath.dirname(root.name)
        manifest = self._manifest(folder, name, whole=False) if _is_part(base) else None
        if manifest and (shards := _chosen(manifest, base.__eq__)):
            kind = pafs.FileType.File
            info = pafs.FileInfo(file.path, kind, size=file.size, mtime_ns=file.modified_ns)
            yield from self._shards(manifest, shards, {base: info}, folder, name)
        else:
            if manifest and self.problems is None and self.folders.is_marked(root.storage, folder):
                self._fail_as_unfinished(name)
            is_unknown = not manifest and (root.storage, folder) in self.folders.unlisted
            if is_unknown and _SHARD_NAME.fullmatch(base):
                warn(
                    f"{root.name} is named as a shard, and its {MANIFEST} is missing or may not be "
                    "read. So its checksums are not checked, and its types are the file's own."
                )
            yield Listed(file)

    def _passes_over(self, info: pafs.FileInfo, parts: tuple[str, ...]) -> bool:
        is_out = (self.root.storage, info.path) in self.folders.ruled_out
        # Another root's pattern may have led to it. One is enough to show that this one fits.
        if is_out and not self.passed_over:
            is_meant = fits((*parts, info.base_name), self.root.pattern or (), partly=True)
            self.passed_over.extend([info.path] * is_meant)
        return is_out

    def of_shards(self, manifest: Manifest, shards: Sequence[Shard]) -> Iterator[Listed]:
        """In the root's folder, which is not listed."""
        return self._shards(manifest, shards, {}, self.root.path, self.root.name)

    def _folder(
        self, folder: str, name: str, parts: tuple[str, ...], above: frozenset[str]
    ) -> Iterator[Listed]:
        storage, pattern = self.root.storage, self.root.pattern or ()
        if (real := storage.resolve(folder)) in above:
            raise FeedmillError(f"{name} is a link to a folder above it.\nRemove the link.")
        if (children := self.folders.walked.get((storage, folder))) is None:
            found = self.folders.children(storage, folder)
            if len(children := {info.base_name: info for info in found}) < len(found):
                children = without_markers(found, name)
            self.folders.walked[storage, folder] = children
        # A pattern that fits a name which no file can have, such as "*", means the whole folder.
        whole = fits(parts, pattern) or fits((*parts, "\0"), pattern)

        def fitting(base: str) -> bool:
            return fits((*parts, base), pattern)

        bases = (
            list(children) if whole else self.folders.candidates(storage, folder, parts, pattern)
        )
        is_dataset = MANIFEST in children or MARKER in children
        is_wanted = is_dataset and (whole or any(map(fitting, filter(_is_part, bases))))
        if is_wanted and (manifest := self._manifest(folder, name, whole=whole)):
            near = set(bases)
            # A shard that the folder lacks is an error, and so must be tried too.
            shards = _chosen(manifest, lambda n: (n in near or n not in children) and fitting(n))
            yield from self._shards(manifest, shards, children, folder, name)
            if whole:
                self._note_extra_files(manifest, folder, name, children.keys())
                return
            taken = {file.name for shard in shards for file in files_of(shard)}
            is_marked = MARKER in children or self.folders.is_marked(storage, folder)
            if is_marked and self.problems is None:
                # The rest are of a write that had yet to commit.
                taken.update(filter(_SHARD_NAME.fullmatch, bases))
            bases = [base for base in bases if base not in taken]

        start = posixpath.join(name, "")
        if whole and (saved := hf_folders.saved_shards(storage, children, name)) is not None:
            yield from self._saved(saved, children, name)
            return
        if whole and self.problems is None:
            hf_folders.refuse_splits(storage, children, name)
        elif not whole:
            hf_folders.warn_of_leftovers(storage, children, name, fitting)

        if self.folders.ruled_out:
            bases = [base for base in bases if not self._passes_over(children[base], parts)]
        for base in sorted(bases, key=detect.natural_order):
            info, child = children[base], start + base
            is_file = info.is_file
            if not is_file and is_folder(info) and fits((*parts, base), pattern, partly=True):
                yield from self._folder(info.path, child, (*parts, base), above | {real})
            elif is_file and base.endswith(DVC_SUFFIX):
                target = base.removesuffix(DVC_SUFFIX)
                is_meant = fits((*parts, target), pattern, partly="." not in target)
                if is_meant and target not in children:
                    self.unfetched.append(start + target)
            elif not fitting(base):
                if whole and _is_hidden_data(info, children):
                    self.hidden_data.append(child)
            elif is_file:
                yield Listed(File.listed(storage, info, child), may_be_note=whole)
            elif not (whole and notes.is_for_people(base)):
                self.fail(
                    placeholders.why_absent(storage, info.path, child)
                    or f"{child} is a broken link, a pipe or a device.\nMend it, or move it."
                )

    def _saved(
        self, shards: Sequence[str], children: Mapping[str, pafs.FileInfo], name: str
    ) -> Iterator[Listed]:
        """Of a folder that Hugging Face's `save_to_disk` made."""
        storage, start = self.root.storage, posixpath.join(name, "")
        if not shards:
            self.fail(f"{name or '.'} was saved with no rows, and so no files.\nLeave it out.")
        for base in shards:
            if (info := children.get(base)) is not None and info.is_file:
                yield Listed(File.listed(storage, info, start + base))
            else:
                self.fail(
                    (info and placeholders.why_absent(storage, info.path, start + base))
                    or f"{start + base} is missing, though {hf_folders.STATE} names it.\n"
                    "Copy or save the dataset again."
                )
        others = sorted(children.keys() - set(shards))
        if extra := [each for each in others if not hf_folders.is_leftover(each)]:
            warn(
                f"{name or '.'}: left out {listed(extra)}, which {hf_folders.STATE} does not name."
            )

    def _manifest(self, folder: str, name: str, *, whole: bool) -> Manifest | None:
        storage = self.root.storage
        manifest = self.folders.manifest(storage, folder, name or ".")
        # During an overwrite the manifest still gives a whole dataset, but a pattern may not.
        may_go_on = manifest and self.problems is None
        is_marked = not (may_go_on and whole) and self.folders.is_marked(storage, folder)
        if is_marked and not (may_go_on and self.folders.is_only_appended_to(storage, folder)):
            self._fail_as_unfinished(name)
        return manifest

    def _fail_as_unfinished(self, name: str) -> None:
        self.fail(
            f"the write to {name or '.'} is unfinished.\n"
            "Wait for it, or if it was stopped, run the same write again to finish it."
        )

    def _shards(
        self,
        manifest: Manifest,
        shards: Sequence[Shard],
        children: Mapping[str, pafs.FileInfo],
        folder: str,
        folder_name: str,
    ) -> Iterator[Listed]:
        any_size = self.salvage and table.named(manifest.format).salvage is not None
        storage, start = self.root.storage, posixpath.join(folder_name, "")

        # The listing may be older than the manifest, if an append came between.
        unseen = [each.name for s in shards for each in files_of(s) if each.name not in children]
        infos = storage.each(storage.info, [posixpath.join(folder, each) for each in unseen])
        late = {each.base_name: each for each in infos if each.is_file}

        def checked(wanted: Shard | SideFile) -> File | None:
            info, name = children.get(wanted.name, late.get(wanted.name)), start + wanted.name
            # Only a file has a size.
            if info is None or (size := info.size) is None:
                why = info and placeholders.why_absent(storage, info.path, name)
                self.fail(why or f"{name} is missing, though the manifest names it.\n{RESTORE}")
                return None
            file = File.listed(storage, info, name, is_fixed=True)
            if size != wanted.bytes:
                try:
                    placeholders.check_file(file, table.named(manifest.format))
                except FeedmillError as error:
                    self.fail(str(error))
                    return None
            if size == wanted.bytes or any_size:
                return file
            sizes = f"has a size of {counted(size, 'byte')}, and the manifest says {wanted.bytes:,}"
            self.fail(f"{name} {sizes}.\n{RESTORE}")
            return None

        for shard in shards:
            file, index = checked(shard), checked(shard._index) if shard._index else None
            if file and (index or not shard._index):
                yield Listed(file, manifest, shard, index_file=index)

    def _note_extra_files(
        self, manifest: Manifest, folder: str, name: str, names: Set[str]
    ) -> None:
        known = {file.name for shard in manifest.shards for file in files_of(shard)}
        if self.problems is not None and (self.root.storage, folder) in self.folders.unlisted:
            warn(f"{name} may not be listed, so any extra files in it go unnoticed.")
        if MARKER in names or all(map(detect.is_hidden, names - known)):
            return
        # Later appends' shards are not foreign.
        if (latest := manifests.load(self.root.storage, folder, name or ".")) and latest._parts:
            known.update(file.name for file in manifests.shard_files(latest))
        extra = detect.data_files(self.root.storage, folder, known, manifest.format)
        if self.problems is not None:
            self.problems.extend(
                f"{posixpath.join(name, each)} is extra: the manifest does not name it.\n"
                "Move it away, or other tools will mix it in."
                for each in extra
            )
        elif extra:
            warn(f"{name or '.'}: left out {listed(extra)}, which its manifest does not name.")

    def fail(self, problem: str) -> None:
        if self.problems is None:
            raise FeedmillError(problem)
        self.problems.append(problem)


def _chosen(manifest: Manifest, is_named: Callable[[str], bool]) -> list[Shard]:
    """Either file of a pair names it."""
    return [
        each
        for each in manifest.shards
        if is_named(each.name) or (each._index and is_named(each._index.name))
    ]


def without_markers(found: Sequence[pafs.FileInfo], name: str) -> dict[str, pafs.FileInfo]:
    """In a store, a file may share a folder's name. Some tools mark folders with empty ones."""
    folders = {info.base_name: info for info in found if is_folder(info)}
    if twins := [info.base_name for info in found if info.size and info.base_name in folders]:
        raise FeedmillError(
            f"{posixpath.join(name, twins[0])} is both a file and a folder.\nRename one of them."
        )
    return {info.base_name: info for info in found} | folders


def _is_hidden_data(info: pafs.FileInfo, beside: Iterable[str]) -> bool:
    """Tools hide their own logs and drafts so, but not tables or partitions."""
    if not (base := info.base_name).startswith("_"):
        return False
    if is_folder(info):
        return "=" in base
    if (format := table.by_suffix(base)) is webdataset.FORMAT:
        return any(table.by_suffix(each) is format for each in beside if not detect.is_hidden(each))
    return format is not None and not base.lower().endswith((".json", ".txt"))


def _is_part(base: str) -> bool:
    return base.startswith("part-")
