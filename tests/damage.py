"""Ways to harm a stored dataset."""

import json
import os


def flip(path, at, bits=1):
    """As a disk would, which leaves the file's time as it was."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ bits]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def drop_span_checksums(folder):
    """Leaves the manifest as it was written before it had them."""
    manifest = json.loads((folder / "_manifest.json").read_text())
    del manifest["schema_checksum"]
    for shard in manifest["shards"]:
        del shard["checksums"]
    (folder / "_manifest.json").write_text(json.dumps(manifest))


def failing(number):
    """A system call that fails with this errno."""

    def call(*_):
        raise OSError(number, os.strerror(number))

    return call
