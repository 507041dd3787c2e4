"""Tells the data in a folder or a zip from what describes it: a README, a schema, a script."""

import json
import re
from collections.abc import Callable, Sequence
from enum import Enum, auto

from feedmill.errors import listed, warn
from feedmill.formats import table
from feedmill.formats.contract import Format
from feedmill.formats.files import AS_FILES, is_document
from feedmill.formats.inputs import Input, compression_of

_MOST_NOTE_BYTES = 1 << 20
# More files than this of one suffix are a collection, and none is opened to see if it is a note.
_MOST_OPENED = 16
_TABLE_LINES = 8


def _names(pattern: str) -> Callable[[str], re.Match[str] | None]:
    return re.compile(pattern, re.I | re.DOTALL).fullmatch


_is_readme = _names(r"(readme|licen[cs]e)(\.txt)?|(readme|licen[cs]e|changelog).*\.(md|rst)")
_is_prose = _names(r"(notice|notes?|changelog)(\.txt)?|.*\.(md|rst)")
_is_known = _names(
    r"(readme([-_.][\w.-]*)?|licen[cs]e|copying|citation)\.(txt|html?|pdf|cff|bib)"
    r"|(?-i:COPYING|CITATION|AUTHORS)|(licen[cs]e|copying)[-.](mit|apache|bsd|cc|gpl|lesser)[\w-]*"
    r"|(.*[._-])?schema(\.(txt|json|ya?ml|xml|ini|sql|pbtxt))?|.*\.(avsc|proto|xsd)"
    r"|(md5|sha\d+)sums(\.txt)?|.*\.(md5|sha1|sha256|sha512|crc)|thumbs\.db|desktop\.ini"
    r"|(dataset_(infos?|dict)|dataset-metadata|datapackage|croissant)\.json"
)
# What Hugging Face's datasets and TFDS save beside a dataset_info.json.
_is_state = _names(r"(state|features|metadata)\.json")
# Narrower than `is_document`: a file that is not one of these is never left out for its name.
_is_sidecar = _names(r".*\.(ya?ml|toml|ini|cfg|pdf|html?|docx?|names|py|ipynb|r|sh|sql)")
_is_hf_cache = _names(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


class _Verdict(Enum):
    DATA = auto()
    NOTE = auto()
    DOUBTFUL = auto()
    """Left out, with a warning."""


def is_for_people(name: str) -> bool:
    """Whether a file of this name is left out of a folder whatever else is there."""
    return bool(_is_readme(name) or _is_prose(name))


def may_be_note(name: str) -> bool:
    return is_for_people(name) or _is_suspect(name)


def find_notes(
    inputs: Sequence[Input],
    sizes: Sequence[int],
    given: Format | None,
    format_of: Callable[[Input], Format | None],
) -> set[int]:
    """The indices of the inputs to leave out. Warns of those that may be data after all."""
    names = [each.name.rpartition("/")[2] for each in inputs]
    prose = {at for at, name in enumerate(names) if is_for_people(name)}
    suspects = {at for at, name in enumerate(names) if at not in prose and _is_suspect(name)}
    plain = [at for at in suspects if _is_plain(names[at])]
    data = [at for at in range(len(names)) if at not in prose and at not in suspects] or plain
    if not data or not (prose or suspects):
        return prose

    largest = max(data, key=lambda at: (sizes[at], at))
    format = given or table.by_suffix(names[largest]) or format_of(inputs[largest])
    if format is None:
        return prose
    unlike = {at for at in plain if table.by_suffix(names[at]) is not format}
    # Any text at all passes for CSV, and is no reason to leave out a file with a format's suffix.
    is_guess = format.name == "csv" and not table.by_suffix(names[largest])
    may_drop_plain = len(unlike) <= _MOST_OPENED and not is_guess and not _takes_any_text(given)
    has_info = "dataset_info.json" in names

    def verdict(at: int) -> _Verdict:
        name = names[at]
        if _is_hf_cache(name):
            # The results of `datasets.map`, whose rows would come on top of the dataset's own.
            return _Verdict.DOUBTFUL if has_info else _Verdict.DATA
        if at in prose:
            return _of_prose(name, inputs[at], format)
        if not _is_plain(name):
            is_sure = bool(_is_known(name) or (has_info and _is_state(name)))
            return _of_named(name, inputs[at], format, given, is_sure=is_sure)
        if not may_drop_plain:
            return _Verdict.DATA
        # Content first, since JSON Lines may be named .txt.
        if format_of(inputs[at]) in (format, format_of(inputs[largest])) or _has_rows(inputs[at]):
            return _Verdict.DATA
        return _Verdict.DOUBTFUL

    order = sorted((prose | suspects) - (set(plain) - unlike))
    verdicts = dict(zip(order, inputs[0].file.storage.each(verdict, order), strict=True))
    left_out = {at for at in verdicts if verdicts[at] is not _Verdict.DATA}
    documents = {at for at in left_out if is_document(names[at]) and not _is_readme(names[at])}
    may_be_meant = len(documents) > len(names) - len(left_out) and not (given or inputs[0].member)
    doubtful = {at for at in verdicts if verdicts[at] is _Verdict.DOUBTFUL}
    if may_be_meant and len(documents) > _MOST_OPENED:
        doubtful |= documents
    if doubtful:
        warn(
            f"left out {listed(inputs[at].name for at in sorted(doubtful))}, as notes beside the "
            f"{format.name} data. Choose the files with a pattern or a list, to read them or to be "
            f"rid of this warning.{f' {AS_FILES}' * may_be_meant}"
        )
    return left_out


def _takes_any_text(given: Format | None) -> bool:
    return given is not None and given.name in ("csv", "jsonl", "text")


def _is_suspect(name: str) -> bool:
    is_text = name.lower().endswith((".txt", ".json"))
    return bool(is_text or _is_known(name) or _is_sidecar(name) or _is_hf_cache(name))


def _is_plain(name: str) -> bool:
    """Whether it is text or JSON, with a name that says no more."""
    return name.lower().endswith((".txt", ".json")) and not (_is_known(name) or _is_state(name))


def _of_prose(name: str, source: Input, format: Format) -> _Verdict:
    if _is_readme(name):
        return _Verdict.NOTE
    is_markup = name.lower().endswith((".md", ".rst"))
    may_be_data = format.name == "text" or (not is_markup and _has_rows(source))
    return _Verdict.DOUBTFUL if may_be_data else _Verdict.NOTE


def _of_named(
    name: str, source: Input, format: Format, given: Format | None, *, is_sure: bool
) -> _Verdict:
    suffix = table.by_suffix(name)
    if format.name == "text" and (given or suffix is format):
        return _Verdict.DATA
    may_hold_rows = suffix or "." not in name
    if may_hold_rows and _has_rows(source, may_list_columns="schema" in name.lower()):
        # Among data of its own kind it is more of it. Elsewhere it may list the columns.
        is_alike = suffix is format or (format.name == "csv" and (given or not suffix))
        return _Verdict.DATA if is_alike else _Verdict.DOUBTFUL
    if suffix is format and not is_sure:
        return _Verdict.DATA
    return _Verdict.NOTE if is_sure else _Verdict.DOUBTFUL


def _has_rows(source: Input, *, may_list_columns: bool = False) -> bool:
    """Whether it is binary, JSON with several records, or a delimited table."""
    with source.open() as file:
        content = file.read(_MOST_NOTE_BYTES + 1)
    if len(content) > _MOST_NOTE_BYTES or compression_of(content):
        return True
    try:
        found = json.loads(content)
        return isinstance(found, list) and not (may_list_columns and all(map(_is_column, found)))
    except (ValueError, RecursionError):
        pass
    if table.by_content(content):
        return True
    lines = content.splitlines()[:_TABLE_LINES]
    counts = ({line.count(delimiter) for line in lines} for delimiter in b",\t;|")
    return len(lines) > 1 and any(len(each) == 1 and 0 not in each for each in counts)


def _is_column(entry: object) -> bool:
    """As BigQuery and Spark describe one."""
    return isinstance(entry, dict) and {"name", "type"} <= entry.keys()
