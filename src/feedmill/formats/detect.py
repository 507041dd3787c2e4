"""What a file is, told from its content and then its name."""

import codecs
import posixpath
import re
import zipfile
from collections.abc import Container

from feedmill.errors import FeedmillError, listed
from feedmill.formats import notes, placeholders, table
from feedmill.formats.contract import Format
from feedmill.formats.files import AS_FILES
from feedmill.formats.inputs import Input, compression_of
from feedmill.formats.megatron.index import CACHE
from feedmill.formats.tfrecord.walk import deflated_records
from feedmill.storage import File, Storage, is_folder

_HEAD_BYTES = 16 << 10
_MOST_FILES_NAMED = 1000
_MOST_DEPTH = 16
_DIGITS = re.compile(r"([0-9]+)")


def is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def data_files(
    storage: Storage, folder: str, known: Container[str], format: str = "", depth: int = 0
) -> list[str]:
    """Data files below `folder`, other than `known`, that readers of `format` would take in."""
    found: list[str] = []
    for info in storage.children(folder):
        name = info.base_name
        if is_hidden(name) or name in known or len(found) >= _MOST_FILES_NAMED:
            continue
        if is_folder(info) and depth < _MOST_DEPTH and not CACHE.fullmatch(info.path):
            below = data_files(storage, info.path, (), format, depth + 1)
            found += [f"{name}/{each}" for each in below]
        elif info.is_file and _is_data(File.listed(storage, info, info.path), format):
            found.append(name)
    return sorted(found)


def _is_data(file: File, format: str) -> bool:
    """Whether a file's name or content says that it holds rows. Plain text passes for a note."""
    name = posixpath.basename(file.path)
    # Among tables, a plain tar is an archive of something else.
    harmless = ("text",) if format == "webdataset" else ("text", "webdataset")
    named = table.by_suffix(name)
    if name.startswith("part-") or (named and named.name not in harmless):
        return True
    head = file.read(0, _HEAD_BYTES).to_pybytes()
    found = table.by_content(head)
    return found.name not in harmless if found else bool(compression_of(head))


def natural_order(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts part_2 before part_10."""
    parts: list[list[str | int]] = []
    for part in path.split("/"):
        runs = _DIGITS.split(part)
        runs[1::2] = map(int, runs[1::2])
        parts.append(runs)
    return parts, path


def identify(file: File, given: Format | None) -> list[tuple[Input, Format | None]]:
    """A file, or each member of a zip. An empty file with no telling name has no format."""
    head = file.read(0, _HEAD_BYTES).to_pybytes()
    # Content first: the length of a plain TFRecord's first record can look like gzip's magic.
    if not (plain := table.by_content(head)) and (wrapper := deflated_records(head)):
        return [(Input(file, wrapper), given or table.named("tfrecord"))]
    if plain or not (compression := compression_of(head)):
        if not plain:
            placeholders.check_head(file.name, head, given, table.by_suffix(file.name))
        return [(Input(file), given or plain or _by_name(file.name, head))]
    inputs = _members(file, given) if compression == "zip" else [Input(file, compression)]
    return [(each, given or _compressed_format(each)) for each in inputs]


def format_of(source: Input) -> Format | None:
    if source.index:
        return table.named("megatron")
    return _compressed_format(source) if source.compression else identify(source.file, None)[0][1]


def _compressed_format(source: Input, given: Format | None = None) -> Format | None:
    try:
        with source.open() as content:
            head = content.read(_HEAD_BYTES)
    except FeedmillError:
        # The format's own reader can say where the damage is, and may salvage what comes before.
        if named := table.by_suffix(source.name):
            return named
        raise
    placeholders.check_head(source.name, head, given, table.by_suffix(source.name))
    return given or table.by_content(head) or _by_name(source.name, head)


def _by_name(name: str, head: bytes) -> Format | None:
    if (named := table.by_suffix(name)) or not head:
        return named
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_utf16 or not re.search(rb"[\x00\x02-\x08]", head):
        return table.named("csv")
    stem, _, suffix = name.rpartition(".")
    pair = f"If it is Megatron's, {stem}.idx is missing or damaged: copy that again. "
    raise FeedmillError(
        f"{name} is in no format that Feedmill knows: {listed(table.FORMATS, None)}.\n"
        f"{pair if suffix == 'bin' else ''}"
        "Name the data with a pattern such as '*.parquet', or the format with format= or --from. "
        + AS_FILES
    )


def _members(file: File, given: Format | None) -> list[Input]:
    try:
        with file.open() as raw, zipfile.ZipFile(raw) as archive:
            infos = [info for info in archive.infolist() if not info.is_dir()]
    except (zipfile.BadZipFile, OSError) as error:
        raise Input(file).damaged(error) from error
    if any(info.filename in ("[Content_Types].xml", "mimetype") for info in infos):
        raise FeedmillError(f"{file.name} is a spreadsheet or a document.\nSave it as CSV.")
    infos = [
        info
        for info in sorted(infos, key=lambda info: natural_order(info.filename))
        if not any(map(is_hidden, posixpath.normpath(info.filename).split("/")))
    ]
    inputs = [Input(file, "zip", info.filename) for info in infos]
    left_out = notes.find_notes(inputs, [info.file_size for info in infos], given, format_of)
    data = [each for at, each in enumerate(inputs) if at not in left_out]
    if not data or len(set(data)) < len(data):
        problem = "two files of one name" if data else "no data files"
        raise FeedmillError(f"{file.name} holds {problem}.\nUnzip it, and read what you need.")
    # A repository's archive holds its pointers. With no format given, every member is looked at.
    for at, info in enumerate(infos):
        if given and at not in left_out and info.file_size <= placeholders.MOST_POINTER_BYTES:
            _compressed_format(inputs[at], given)
    return data
