import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from feedmill.storage import ranges

DATA = np.random.default_rng(0).bytes(1 << 20)
places = st.integers(0, len(DATA))
spans = st.tuples(places, places).map(lambda ends: range(*sorted(ends)))


def fetching(log):
    def fetch(offset, length):
        assert 0 <= offset < offset + length <= len(DATA)
        log.append(length)
        return pa.py_buffer(DATA[offset : offset + length])

    return fetch


@given(st.lists(spans), st.none() | spans, st.lists(st.tuples(st.none() | places, places)))
def test_any_reads_give_the_files_own_bytes(wanted, span, reads):
    held = {
        each.start: pa.py_buffer(DATA[each.start : each.stop]) for each in ranges.merged(wanted)
    }
    file = ranges.opened(fetching([]), len(DATA), held, span)
    for offset, length in reads:
        at = file.tell() if offset is None else file.seek(offset)
        assert file.read(length) == DATA[at : at + length]


def test_small_reads_in_a_row_fetch_each_byte_once_in_few_requests():
    file = ranges.opened(fetching(log := []), len(DATA))
    assert b"".join(iter(lambda: file.read(1000), b"")) == DATA
    assert (sum(log), len(log)) == (len(DATA), 3)
