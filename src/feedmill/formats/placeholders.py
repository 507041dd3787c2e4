"""Files that stand where data should be: pointers of version control, and failed downloads."""

import os
import re
from contextlib import suppress

from feedmill.errors import FeedmillError
from feedmill.formats.contract import Format
from feedmill.storage import File, Storage

DVC_SUFFIX = ".dvc"
MOST_POINTER_BYTES = 1024

_HEAD_BYTES = 4 << 10
_ANNEX = 'a git-annex pointer, and its data was not fetched.\nRun "git annex get" on it.'
_DOWNLOAD = "as a failed download leaves.\nCheck the address and your login, and download it again."
_PLACEHOLDERS = {
    rb"version https://(git-lfs|hawser)\S+\r?\n(ext-.*\n)*oid ": (
        "a Git LFS pointer, and its data was not fetched.\n"
        'Run "git lfs install" and "git lfs pull" in a clone of its repository.'
    ),
    # The second form is a link, as a file system without links shows it.
    rb"(/|(\.\./)*\.git/)annex/objects/\S*--.*\s*\Z": _ANNEX,
    rb"(<\?xml[^>]*>\s*)?<Error>\s*<Code>": f"an object store's error message, {_DOWNLOAD}",
    rb"(404: Not Found|Entry not found)\s*\Z": f"a server's error message, {_DOWNLOAD}",
}
_PLACEHOLDER = re.compile(b"|".join(_PLACEHOLDERS))
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<(!doctype html|html[\s>])", re.I
)
_FAILURE = re.compile(
    rb"<(title|h1|html|body)[^>]*>[^<]{0,80}?"
    rb"\b([45]\d\d|error|not found|denied|forbidden|unavailable|(sign|log) ?in|virus scan)\b",
    re.I,
)


def check_head(name: str, head: bytes, given: Format | None, named: Format | None) -> None:
    """`named` is the format that the file's suffix tells, if any."""
    if name.endswith(DVC_SUFFIX) and re.search(rb"^outs:", head, re.M):
        raise FeedmillError(dvc_problem(name.removesuffix(DVC_SUFFIX)))
    if _PLACEHOLDER.match(head):
        what = next(what for pattern, what in _PLACEHOLDERS.items() if re.match(pattern, head))
        raise FeedmillError(f"{name} is {what}")
    if not _PAGE.match(head):
        return
    if (format := given or named) and format.name not in ("csv", "text"):
        raise FeedmillError(f"{name} is a web page, {_DOWNLOAD}")
    # Lines of text may well be HTML.
    if not given and _FAILURE.search(head, 0, _HEAD_BYTES):
        raise FeedmillError(
            f"{name} is a web page, {_DOWNLOAD} "
            'If its lines are the data, say format="text" or --from text.'
        )


def check_file(file: File, format: Format | None) -> None:
    """For a file that has proved not to be what it should."""
    check_head(file.name, file.read(0, _HEAD_BYTES).to_pybytes(), None, format)


def dvc_problem(name: str) -> str:
    return (
        f"{name}{DVC_SUFFIX} is a DVC stub, which only stands for the data.\n"
        f'Fetch that with "dvc pull", and read {name}.'
    )


def why_absent(storage: Storage, path: str, name: str) -> str | None:
    """Where a path leads to no file because version control has yet to fetch it."""
    if not storage.is_local:
        return None
    with suppress(OSError):
        if "annex/objects/" in os.readlink(path):
            return f"{name} is {_ANNEX}"
    return dvc_problem(name.rstrip("/")) if os.path.isfile(path + DVC_SUFFIX) else None
