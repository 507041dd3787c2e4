"""The one way to reach files, on a disk or in an object store."""

from feedmill.storage.address import locate, locate_sources
from feedmill.storage.contract import Bytes, Storage, StoreError, is_folder, reason
from feedmill.storage.disk import LOCAL
from feedmill.storage.file import File
from feedmill.storage.uri import below, public_name

__all__ = [
    "LOCAL",
    "Bytes",
    "File",
    "Storage",
    "StoreError",
    "below",
    "is_folder",
    "locate",
    "locate_sources",
    "public_name",
    "reason",
]
