import pickle
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import feedmill as fm

ROWS = [
    {"id": 2**53 + i, "x": i / 2, "s": "é" * i, "tokens": [i] * (i % 4), "turns": [[i], []]}
    for i in range(30)
]


def plain(value):
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, torch.Tensor) else value


@pytest.fixture
def dataset(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet", 7)
    return fm.read(tmp_path / "rows.parquet")


def test_rows_come_as_dicts_in_any_order(dataset):
    rows = dataset.cast({"x": "float32"}).to_torch()
    assert isinstance(rows, torch.utils.data.Dataset)
    assert (len(rows), plain(list(rows))) == (30, ROWS)
    assert plain(rows.__getitems__([29, np.int64(0), -2, 0])) == [ROWS[i] for i in (29, 0, 28, 0)]
    assert (rows[3]["x"].dtype, rows[3]["tokens"].dtype) == (torch.float32, torch.int64)
    with pytest.raises(IndexError):
        rows[-31]


def test_a_packs_structs_come_as_a_list_for_each_field():
    def sample(n):
        meta = {"url": f"u{n}", "size": {"w": n}, "boxes": [{"x": n}] * n}
        return {"input_ids": [n] * 2, "meta": meta}

    samples = pa.Table.from_pylist([sample(n) for n in range(5)])
    packs = list(fm.read(samples).pack({"input_ids": 4}).to_torch())
    assert sorted(n for pack in plain(packs) for n in pack["source_rows"]) == [*range(5)]
    for pack in plain(packs):
        rows = pack["source_rows"]
        assert (pack["meta.url"], pack["meta.size.w"]) == ([f"u{n}" for n in rows], rows)
        assert pack["meta.boxes.x"] == [[n] * n for n in rows]
    assert fm.collate_packed(packs)["cu_seq_lens_q"].tolist() == [0, 2, 4, 6, 8, 10]


def test_a_filter_may_leave_some_rows_or_none(dataset):
    assert plain(list(dataset.filter(pc.field("x") > 13).to_torch())) == ROWS[27:]
    assert list(dataset.filter(pc.field("x") > 99).to_torch()) == []


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_share_the_file_and_leave_it_to_its_owner(dataset, start, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = dataset.select("id").map(lambda batch: batch).to_torch()
    rows[0]
    batches = DataLoader(rows, 8, shuffle=True, num_workers=1, multiprocessing_context=start)
    assert sorted(torch.cat([b["id"] for b in batches]).tolist()) == [row["id"] for row in ROWS]
    assert len(list(tmp_path.glob("*/*.rows"))) == 1
    del rows, batches
    assert not list(tmp_path.glob("feedmill-*"))


def test_a_null_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(fm.FeedmillError, match='row 2: column "x" has a null'):
        fm.read(pa.table({"x": [1, None]})).to_torch()
    assert not list(tmp_path.iterdir())


def test_each_type_of_column_and_matrix_equals_torchs_own_conversion():
    names = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    names += ["bool", "float16", "float32", "float64"]
    values = np.arange(70) % 2
    table = pa.table({name + end: values.astype(name) for name in names for end in "ab"})
    for stack in (None, {name: (f"{name}?", name) for name in names}):
        arrays = fm.Loader(table, 33, stack=stack, shuffle=True, framework="numpy")
        for batch, own in zip(fm.Loader(table, 33, stack=stack, shuffle=True), arrays, strict=True):
            assert list(batch) == list(own)
            for found, expected in zip(
                batch.values(), map(torch.tensor, own.values()), strict=True
            ):
                assert (found.dtype, found.stride()) == (expected.dtype, expected.stride())
                assert found.tolist() == expected.tolist()


def test_a_batchs_tensors_are_independent_of_each_other():
    values = np.arange(4096, dtype=np.float32)
    with torch.inference_mode():
        first, second, *_ = fm.Loader(pa.table(dict.fromkeys("abcdefgh", values)), 256)
    assert type(first) is dict
    assert first["b"].untyped_storage().nbytes() == 4 * 256
    assert len(pickle.dumps(first["b"])) < 2 * 4 * 256
    weight = torch.ones(256, requires_grad=True)
    loss = (weight * first["b"]).sum()
    first["a"].zero_(), first["c"].zero_(), second["b"].zero_()
    del first
    loss.backward()
    assert weight.grad.tolist() == values[:256].tolist()
