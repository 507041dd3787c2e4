"""The checksum of a whole file, as manifests and receipts spell it."""

from feedmill import _native
from feedmill.runtime import parallel
from feedmill.storage.contract import Storage


def checksum_text(crc: int) -> str:
    return f"crc32c:{crc:08x}"


def checksum_of(storage: Storage, path: str) -> str:
    crc = 0
    with storage.open(path) as file:
        while block := file.read_buffer(1 << 20):
            parallel.check()
            crc = _native.crc32c(block, crc)
    return checksum_text(crc)
