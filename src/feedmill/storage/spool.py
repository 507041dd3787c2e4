"""Buffers a store's new file on this machine, so that a failed upload can start again."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from feedmill.storage import temporary
from feedmill.storage.contract import Bytes


class Spool:
    def __init__(self) -> None:
        self.content = temporary.unnamed_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # It tries again to write what a full disk has refused.
            self.content.close()

    def write(self, buffers: Sequence[Bytes]) -> None:
        with temporary.explaining_errors("a file for upload", "write smaller shards"):
            for buffer in buffers:
                self.content.write(buffer)
            self.content.flush()

    def expect_sync(self) -> None:
        pass

    def sync(self) -> None:
        pass
