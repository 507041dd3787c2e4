"""write_tfrecord.py's peer, tfx-bsl, and our baseline loop. It runs in tfx-bsl's own environment.

It answers each line of input, a JSON list of the writer, a Parquet file and a folder, with a rate.
"""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tensorflow.python.lib.io._pywrap_record_io import RecordWriter, RecordWriterOptions
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

# Their rates show in a part of the file.
TFX_SHARE, LOOP_SHARE = 8, 32


def as_large_lists(batch):
    """The one layout that the encoder takes. A null is a null list."""
    arrays = []
    for array in batch.columns:
        if pa.types.is_list(array.type):
            arrays.append(array.cast(pa.large_list(pa.int64())))
            continue
        if pa.types.is_string(array.type):
            array = array.cast(pa.large_binary())
        if array.null_count:
            offsets = array.is_valid().to_numpy(zero_copy_only=False).cumsum()
            offsets = pa.concat_arrays([pa.array([0]), pa.array(offsets)])
            lists = pa.LargeListArray.from_arrays(offsets, array.drop_null(), mask=array.is_null())
        else:
            lists = pa.LargeListArray.from_arrays(pa.arange(0, len(array) + 1), array)
        arrays.append(lists)
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


def encode_with_tfx(batch):
    return RecordBatchToExamplesEncoder().encode(as_large_lists(batch))


def encode_with_a_loop(batch):
    """One message, reused, with each feature's list looked up once."""
    example, slots = tf.train.Example(), []
    for field in batch.schema:
        is_list = pa.types.is_list(field.type)
        leaf = field.type.value_type if is_list else field.type
        kind = "int64" if pa.types.is_integer(leaf) else "float" if leaf == "float32" else "bytes"
        values = getattr(example.features.feature[field.name], f"{kind}_list").value
        slots.append((values, values.extend if is_list else values.append))
    columns = [
        (c.cast(pa.binary()) if c.type == "string" else c).to_pylist() for c in batch.columns
    ]
    for row in zip(*columns, strict=True):
        for (values, add), value in zip(slots, row, strict=True):
            del values[:]
            if value is not None:
                add(value)
        yield example.SerializeToString()


def convert(source, encode, path, groups):
    writer, rows = RecordWriter(path, RecordWriterOptions("")), 0
    write = writer.write
    for batch in pq.ParquetFile(source).iter_batches(4096, row_groups=groups):
        for record in encode(batch):
            write(record)
        rows += len(batch)
    writer.close()
    with open(path, "rb") as file:
        os.fsync(file.fileno())
    return rows


def rate(source, folder, encode, threads, share):
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(folder)
    # As many for each thread.
    held = pq.ParquetFile(source).num_row_groups
    groups = list(range(min(held, -(-held // (share * threads)) * threads)))
    paths = [f"{folder}/{number}.tfrecord" for number in range(threads)]
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        parts = [groups[number::threads] for number in range(threads)]
        rows = sum(pool.map(partial(convert, source, encode), paths, parts))
    return rows / (time.perf_counter() - started)


def main():
    print("ready", flush=True)
    for name, source, folder in map(json.loads, sys.stdin):
        if name == "loop":
            rates = [rate(source, folder, encode_with_a_loop, 1, LOOP_SHARE)]
        else:
            counts = sorted({1, len(os.sched_getaffinity(0))})
            rates = [rate(source, folder, encode_with_tfx, n, TFX_SHARE) for n in counts]
        print(max(rates), flush=True)


if __name__ == "__main__":
    main()
