"""The one way to resume: each finished file has a receipt, a small JSON file beside it.

Each unit of work has a fixed name, its `stem`. Each attempt at it writes
`<stem>-<random><suffix>`, so that two attempts cannot harm each other, and then `<stem>.json`,
which names that file.
"""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from feedmill import _native
from feedmill.engines.engine import Scratch
from feedmill.storage.checksums import checksum_of
from feedmill.storage.names import plain_name

Receipt = dict[str, Any]

SHARD, SPILL, RECEIPT = ".shard", ".spill", ".json"


def attempt_name(stem: str, suffix: str) -> str:
    return f"{stem}-{secrets.token_hex(4)}{suffix}"


def record(scratch: Scratch, receipt: Receipt) -> None:
    """`receipt` has a finished file's "name", "bytes" and "checksum", and any other JSON.

    Under "index" it may have those of a second file, which has the same stem and attempt.
    """
    put(scratch, _receipt_name(receipt["name"]), receipt)


def find(scratch: Scratch, stem: str) -> Receipt | None:
    """What was recorded, if the file still has that size and checksum."""
    receipt = get(scratch, stem + RECEIPT)
    files = [receipt, receipt["index"]] if "index" in receipt else [receipt]
    return receipt if all(_is_intact(scratch, stem, each) for each in files) else None


def _is_intact(scratch: Scratch, stem: str, file: Receipt) -> bool:
    storage = scratch.storage
    try:
        info = storage.info(path := f"{scratch.folder}/{plain_name(file['name'])}")
        if not info.is_file or info.size != file["bytes"]:
            return False
        # A store checks its own objects, so one is read again only if it is newer than its receipt.
        if not storage.is_local:
            recorded = storage.info(f"{scratch.folder}/{stem}{RECEIPT}").mtime_ns
            if recorded and info.mtime_ns and info.mtime_ns <= recorded:
                return True
        return bool(checksum_of(storage, path) == file["checksum"])
    except (ValueError, KeyError, FileNotFoundError):
        return False


def delete_unfinished(scratch: Scratch) -> None:
    """Deletes the files that have no receipt. No attempt may be running."""
    names = {info.base_name for info in scratch.storage.children(scratch.folder)}
    attempts = [name for name in sorted(names) if name.endswith((SHARD, SPILL))]
    paths = [f"{scratch.folder}/{name}" for name in attempts if _receipt_name(name) not in names]
    scratch.storage.each(scratch.storage.delete, paths)


def put(scratch: Scratch, name: str, receipt: Mapping[str, object]) -> None:
    # Not synced: if a receipt is lost or torn, its work is only done again.
    content = {**receipt, "receipt_checksum": _checksum(receipt)}
    scratch.storage.put(f"{scratch.folder}/{name}", json.dumps(content).encode())


def get(scratch: Scratch, name: str) -> Receipt:
    """Empty if it is missing or damaged."""
    content = scratch.storage.read_if_present(f"{scratch.folder}/{name}")
    try:
        receipt = dict(json.loads(content or b""))
    except (ValueError, TypeError):
        return {}
    return receipt if receipt.pop("receipt_checksum", None) == _checksum(receipt) else {}


def _receipt_name(attempt: str) -> str:
    return attempt.rpartition("-")[0] + RECEIPT


def _checksum(receipt: Mapping[str, object]) -> int:
    return _native.crc32c(json.dumps(receipt).encode())
