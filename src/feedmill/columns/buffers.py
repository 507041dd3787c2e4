"""The parts of a sliced array, for building another from them."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa


def validity(array: pa.Array) -> pa.Buffer | None:
    """A validity bitmap that starts at bit 0, whatever the array's offset."""
    return pa.concat_arrays([array.is_valid()]).buffers()[1] if array.null_count else None


def fixed_size_items(array: pa.Array) -> pa.Array:
    """As many for each row, so those that lie under a null row too."""
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def bytes_of(text: pa.Array) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
    """Of strings or binaries: offsets that start at 0, and just the bytes that they span."""
    _, places, data = text.buffers()
    if not len(text):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    width = np.int32 if text.type in (pa.string(), pa.binary()) else np.int64
    offsets = np.frombuffer(places, width, text.offset + len(text) + 1)[text.offset :]
    spanned = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return np.subtract(offsets, offsets[0], dtype=np.int64), spanned
