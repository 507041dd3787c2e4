"""Reads our own uncompressed TFRecord shards, beside TensorFlow, tfx-bsl and a baseline of ours.

Every reader takes the same files from the page cache, may use every core, and decodes every column.
The baseline only reads and checksums them.
"""

import argparse
import json
import shutil
import subprocess
import time
from pathlib import Path

import pyarrow as pa

import feedmill as fm
from benchmarks import shapes
from feedmill import _native
from feedmill.runtime import parallel

FOLDER = Path("build/bench")
SHARDS = 8
BLOCK_BYTES = 4 << 20
FLOOR = 4


def best_seconds(work, repeats):
    """The quickest run's wall and CPU time."""
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(times)


def read_all(source, rows):
    assert sum(len(batch) for batch in fm.read(source).batches()) == rows


def checksum_all(files):
    def checksum(path):
        crc = 0
        with pa.OSFile(str(path)) as file:
            while block := file.read_buffer(BLOCK_BYTES):
                crc = _native.crc32c(block, crc)
        return crc

    return list(parallel.ordered(checksum, files))


def without_manifest(files, folder):
    """The same bytes as another tool's files, which take a scan first."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path in files:
        (folder / path.name).hardlink_to(path)
    return folder


def peer_seconds(python, files, schema, rows):
    features = {}
    for column in schema:
        is_list = pa.types.is_list(column.type)
        leaf = column.type.value_type if is_list else column.type
        kind = "int64" if pa.types.is_integer(leaf) else "float32"
        features[column.name] = ["string" if pa.types.is_string(leaf) else kind, is_list]
    job = {"files": list(map(str, files)), "features": features, "rows": rows}
    script = Path(__file__).with_name("read_tfrecord_peer.py")
    done = subprocess.run([python, script], input=json.dumps(job), text=True, capture_output=True)
    if done.returncode:
        raise SystemExit(f"The peers failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def run(shape, rows, peer_python, repeats):
    folder = FOLDER / f"read-{shape}"
    manifest = fm.read(shapes.parquet_file(shape, FOLDER, rows)).write(
        folder, format="tfrecord", shards=SHARDS, overwrite=True
    )
    files = [folder / shard.name for shard in manifest.shards]
    size = sum(shard.bytes for shard in manifest.shards)
    bare = without_manifest(files, FOLDER / f"read-{shape}-bare")
    times = {
        "Feedmill": best_seconds(lambda: read_all(folder, rows), repeats),
        "Feedmill, no manifest (scan + read)": best_seconds(lambda: read_all(bare, rows), repeats),
        "baseline: read and checksum": best_seconds(lambda: checksum_all(files), repeats),
    }
    peers = peer_seconds(peer_python, files, manifest.schema, rows) if peer_python else {}
    ours = times["Feedmill"][0]
    print(f"\n{shape}: {rows:,} rows, {size / 1e6:,.0f} MB, {parallel.cores()} cores")
    print(f"  {'':40}{'rows/s':>12}{'MB/s':>8}{'CPU s':>8}{'time / ours':>13}")
    for name, (wall, cpu) in (times | peers).items():
        print(
            f"  {name:40}{rows / wall:12,.0f}{size / wall / 1e6:8,.0f}{cpu:8.2f}{wall / ours:13.2f}"
        )
    if peers:
        ratio = min(wall for wall, _ in peers.values()) / ours
        verdict = "reaches" if ratio >= FLOOR else "MISSES"
        print(f"  {ratio:.1f}x the faster peer, which {verdict} the floor of {FLOOR}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with tfx-bsl; without it, no peers")
    parser.add_argument("--shapes", nargs="+", choices=shapes.ROWS, default=list(shapes.ROWS))
    parser.add_argument("--scale", type=float, default=0.25, help="of each shape's rows")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        rows = int(shapes.ROWS[shape] * arguments.scale)
        run(shape, rows, arguments.peer_python, arguments.repeats)


if __name__ == "__main__":
    main()
