"""A function that gives other results on a second pass is an error, never other rows."""

from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm

ROWS = pa.table({"id": np.arange(1000), "group": np.arange(1000) % 5})


def unsteady(column):
    """Its column is shifted by one more at each call. The schema takes no call."""
    calls = count()
    schema = ROWS.schema.append(pa.field("drawn", pa.int64()))
    return fm.read(ROWS).map(
        lambda batch: batch.append_column("drawn", pc.add(batch[column], next(calls))),
        schema=schema,
    )


IS_EVEN = pc.bit_wise_and(pc.field("drawn"), 1) == 0


@pytest.mark.filterwarnings("ignore:counting the rows")
@pytest.mark.parametrize(
    "finish",
    [
        lambda rows, dest: rows.vocab("id").write(dest),
        lambda rows, dest: rows.vocab("id", min_count=2).write(dest),
        lambda rows, dest: rows.vocab("group").filter(pc.field("id") > 3).write(dest),
        lambda rows, dest: rows.vocab("group").filter(pc.field("id") > 3).count(),
        lambda rows, dest: rows.split({"a": 0.5, "b": 0.5})["a"].write(dest),
        lambda rows, dest: rows.shuffle().write(dest),
        lambda rows, dest: rows.write(dest, shards=2),
        lambda rows, dest: list(fm.Loader(rows, 10, framework="numpy")),
    ],
)
def test_as_many_rows_but_other_ones_are_an_error(finish, tmp_path):
    with pytest.raises(fm.FeedmillError, match="other rows were kept than when they were counted"):
        finish(unsteady("id").filter(IS_EVEN), tmp_path)
    assert not (tmp_path / "_manifest.json").exists()


def test_a_value_that_vocab_did_not_count_is_an_error(tmp_path):
    with pytest.raises(
        fm.FeedmillError, match='row 5: column "drawn" holds 5, which was not there'
    ):
        unsteady("group").vocab("drawn").to_arrow()
    unsteady("group").write(tmp_path)
    assert fm.read(tmp_path).vocab("drawn").to_arrow()["drawn"].to_pylist() == [1, 2, 3, 4, 5] * 200
