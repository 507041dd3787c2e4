import numpy as np
import pyarrow as pa

from feedmill.columns import sizes


def test_a_row_counts_its_values_offsets_and_validity_and_nothing_under_a_null():
    shown = pa.array(["skipped", "ab", "hidden", "", "xyz"])
    text = pa.Array.from_buffers(
        pa.string(), 5, [pa.py_buffer(bytes([0b11011])), *shown.buffers()[1:]]
    )
    words = pa.array([[], ["a", None], None, [], ["abc"]], pa.list_(pa.large_string()))
    batch = pa.record_batch({"number": np.arange(5, dtype="i2"), "text": text, "words": words})[1:]
    bits = 17 + 33 + 33 + np.array([16 + 2 * 65 + 8, 0, 0, 24 + 65 + 24])
    assert np.diff(sizes.row_offsets(batch)).tolist() == (-(-bits // 8)).tolist()
    assert sizes.row_offsets(batch.select(["number"])).tolist() == [0, 3, 6, 9, 12]
