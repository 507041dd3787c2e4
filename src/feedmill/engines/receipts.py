"""Small JSON files that say which work is done, so that a write that resumes can keep it."""

import json
from collections.abc import Mapping
from typing import Any

from feedmill import _native
from feedmill.storage import Storage
from feedmill.storage.checksums import checksum_of
from feedmill.storage.names import plain_name

Receipt = dict[str, Any]


def put(storage: Storage, folder: str, name: str, receipt: Mapping[str, object]) -> None:
    # Not synced: a receipt that is lost or torn costs only the work that it stood for.
    content = {**receipt, "receipt_checksum": _checksum(receipt)}
    storage.put(f"{folder}/{name}", json.dumps(content).encode())


def get(storage: Storage, folder: str, name: str) -> Receipt:
    """Empty if it is missing or damaged."""
    try:
        receipt = dict(json.loads(storage.read_if_present(f"{folder}/{name}") or b""))
    except (ValueError, TypeError):
        return {}
    return receipt if receipt.pop("receipt_checksum", None) == _checksum(receipt) else {}


def verified(storage: Storage, folder: str, name: str) -> Receipt | None:
    """The receipt, if the file that it names still has its "bytes" and "checksum"."""
    receipt = get(storage, folder, name)
    try:
        info = storage.info(path := f"{folder}/{plain_name(receipt['name'])}")
        if not info.is_file or info.size != receipt["bytes"]:
            return None
        # A store guards what it holds, so a file is fetched only if it may have been replaced.
        if not storage.is_local:
            vouched = storage.info(f"{folder}/{name}").mtime_ns
            if vouched and info.mtime_ns and info.mtime_ns <= vouched:
                return receipt
        return receipt if checksum_of(storage, path) == receipt["checksum"] else None
    except (ValueError, KeyError, FileNotFoundError):
        return None


def _checksum(receipt: Mapping[str, object]) -> int:
    return _native.crc32c(json.dumps(receipt).encode())
