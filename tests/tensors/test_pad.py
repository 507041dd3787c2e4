import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.nn.utils.rnn import pad_sequence

import feedmill as fm

ENDS = st.sampled_from(["left", "right"])


def padded(column, pad, batch_size=9, **options):
    table = pa.table({"id": range(len(column)), "x": column})
    return list(fm.Loader(table, batch_size, pad={"x": pad}, framework="numpy", **options))


@pytest.mark.filterwarnings('ignore:column "x"')
@given(
    st.lists(st.lists(st.integers(0, 99), max_size=6), min_size=2, max_size=12),
    st.none() | st.integers(1, 7),
    ENDS,
    ENDS,
)
def test_lists_are_cut_as_slices_and_padded_as_torch_does(lists, length, side, cut):
    column, lists = pa.array(lists, pa.list_(pa.int8()))[1:], lists[1:]
    pad = fm.Pad(-1, length=length, side=side, cut=length and cut)
    for batch in padded(column, pad, 4, shuffle=True):
        rows = [lists[row] for row in batch["id"]]
        if length:
            rows = [row[-length:] if cut == "left" else row[:length] for row in rows]
        rows = [tensor(row, dtype=int) for row in (*rows, [0] * (length or 0))]
        expected = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
        assert (batch["x"].tolist(), batch["x"].dtype) == (expected[:-1].tolist(), np.int8)


def test_the_length_is_the_outermost_lists():
    with pytest.warns(fm.FeedmillWarning, match="1 of its lists .* was cut to 2"):
        [batch] = padded(
            [[[1, 2, 3, 4], [5], [6, 7, 8]], [[9]]], fm.Pad(0, length=2, side="left", cut="left")
        )
    assert batch["x"].tolist() == [[[0, 0, 5], [6, 7, 8]], [[0, 0, 0], [0, 0, 9]]]
    vectors = pa.array([[[1.0, 2.0]], []], pa.list_(pa.list_(pa.float32(), 2)))
    [batch] = padded(vectors, fm.Pad(0.5, length=2))
    assert batch["x"].tolist() == [[[1, 2], [0.5, 0.5]], [[0.5, 0.5]] * 2]


def test_cuts_are_counted_in_one_warning(tmp_path):
    pq.write_table(pa.table({"x": [[1] * (row % 5) for row in range(100)]}), tmp_path / "x", 7)
    loader = fm.Loader(tmp_path / "x", 8, pad={"x": fm.Pad(0, length=2, cut="right")})
    with pytest.warns(fm.FeedmillWarning, match=r'"x": 40 of its lists \(40%\) were cut to 2') as w:
        list(loader)
    assert len(w) == 1
    list(loader)


def test_a_longer_list_is_an_error_with_its_file_and_row(tmp_path):
    pq.write_table(pa.table({"x": [[1]] * 30 + [[1, 2, 3]]}), tmp_path / "x.parquet", 7)
    loader = fm.Loader(tmp_path / "x.parquet", 8, pad={"x": fm.Pad(0, length=2)}, shuffle=True)
    with pytest.raises(
        fm.FeedmillError, match='(?s)x.parquet, row 31: column "x" .* 3 .*cut="left"'
    ):
        list(loader)


def test_a_null_that_is_left_after_a_cut_is_named_by_its_own_row():
    with pytest.raises(fm.FeedmillError, match="row 3: "):
        padded([[None, 1, 2], [3, 4, 5], [6, None]], fm.Pad(0, length=2, cut="left"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length must be"),
        ({"side": "pre"}, 'side cannot be "pre"'),
        ({"length": 2, "cut": True}, "cut cannot be"),
        ({"cut": "left"}, "needs a length"),
        ({"value": 0.5}, "cannot be padded with 0.5"),
        ({"value": None}, "a list column and a number"),
    ],
)
def test_a_wrong_pad_fails_at_once(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        padded([[1]], fm.Pad(**{"value": 0, **options}))
