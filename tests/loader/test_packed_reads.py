"""Parquet's numbers, which a Loader takes past Arrow, against what pyarrow reads."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.tensors.blocks import BlockPacker

ROWS = 9001
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def through_arrow(monkeypatch):
    """The rows of each batch that did not take the short cut."""
    counts, pack = [], BlockPacker.pack
    monkeypatch.setattr(
        BlockPacker, "pack", lambda *each: counts.append(len(each[1])) or pack(*each)
    )
    return counts


def numbers(rows=ROWS):
    random, columns = np.random.default_rng(0), {"id": np.arange(rows)}
    for name in INTEGERS:
        limits = np.iinfo(name)
        columns[name] = random.integers(limits.min, limits.max, rows, name, endpoint=True)
    columns["float32"] = pa.array(random.random(rows, np.float32), mask=random.random(rows) < 0.1)
    return pa.table({**columns, "float64": random.random(rows)})


def loaded(source, batch_size=700, **options):
    batches = list(fm.Loader(source, batch_size, framework="numpy", **options))
    return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def assert_holds(found, table):
    assert list(found) == table.column_names
    for name, column in zip(table.column_names, table.columns, strict=True):
        np.testing.assert_array_equal(found[name], column.to_numpy()[found["id"]], strict=True)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"use_dictionary": False, "compression": "zstd", "data_page_size": 3000},
        {"write_statistics": False, "data_page_version": "2.0", "write_page_checksum": True},
    ],
)
def test_every_type_comes_as_pyarrow_reads_it(tmp_path, through_arrow, how):
    pq.write_table(numbers(), path := tmp_path / "a.parquet", 5000, **how)
    found = loaded(path, shuffle=True)
    assert sorted(found["id"]) == list(range(ROWS))
    assert_holds(found, pq.read_table(path))
    assert not through_arrow


def test_values_that_grow_within_a_row_group_keep_every_bit(tmp_path, instructions, through_arrow):
    rows, random = 30_000, np.random.default_rng(1)
    most = np.resize(np.repeat([2**7, 2**15, 2**7, 2**31, 2**62, 2**7], 5000), rows)
    matrix = random.integers(-most, most, (19, rows))
    table = pa.table({"id": np.arange(rows), **{f"c{i}": each for i, each in enumerate(matrix)}})
    pq.write_table(table, path := tmp_path / "a.parquet", use_dictionary=False)
    # One batch is long enough to be written past the caches.
    for batch_size in (rows, 1001):
        options = {"label": "id", "shuffle": True, "framework": "numpy"}
        for features, ids in fm.Loader(path, batch_size, **options):
            assert np.array_equal(list(features.values()), matrix[:, ids])
        for features, ids in fm.Loader(path, batch_size, stack="int64", **options):
            assert np.array_equal(features.T, matrix[:, ids])
    assert not through_arrow


def test_columns_may_be_picked_renamed_and_resumed(tmp_path, through_arrow):
    fm.read(table := numbers()).write(tmp_path / "own")
    renamed = fm.read(tmp_path / "own").rename({"int8": "int32", "int32": "int8"})
    loader = fm.Loader(renamed, 3001, columns=["int8", "id"], framework="numpy")
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    batch = next(iter(loader))
    assert batch["id"].tolist() == list(range(3001, 6002))
    assert_holds(batch, pa.table({"int8": table["int32"], "id": table["id"]}))
    assert not through_arrow


def test_files_that_need_conforming_go_through_arrow(tmp_path, through_arrow):
    ids = np.arange(300).reshape(3, 100)
    pq.write_table(pa.table({"id": ids[0], "x": ids[0] / 2}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"id": ids[1], "x": ids[1].astype("int32")}), tmp_path / "b.parquet")
    delta = {"use_dictionary": False, "column_encoding": {"id": "DELTA_BINARY_PACKED"}}
    pq.write_table(pa.table({"id": ids[2], "x": ids[2] / 2}), tmp_path / "c.parquet", **delta)
    assert loaded(tmp_path)["x"].tolist() == [*ids[0] / 2, *ids[1], *ids[2] / 2]
    assert sum(through_arrow) == 200


@pytest.mark.parametrize(("value", "said"), [(None, "has a null"), (2**40, "cannot become int32")])
def test_a_fault_late_in_a_row_group_names_its_row(tmp_path, value, said):
    values = [*range(7000), value, *range(100)]
    pq.write_table(pa.table({"a": range(7101), "b": values}), path := tmp_path / "a.parquet")
    with pytest.raises(fm.FeedmillError, match=f'a.parquet, row 7,001: column "b" .*{said}'):
        list(fm.Loader(path, 100, stack="int32", framework="numpy"))


def test_pyarrow_goes_on_where_the_decoder_gives_up(tmp_path, through_arrow):
    """Statistics that understate the values make the decoder stop at the first that is too wide."""
    most = 0x1234
    table = pa.table({"id": np.arange(most + 1), "x": [*[1] * most, 2**40 + 7]})
    pq.write_table(table, path := tmp_path / "a.parquet", use_dictionary=False)
    content = path.read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    true, false = (each.to_bytes(8, "little") for each in (2**40 + 7, 7))
    path.write_bytes(content[:footer] + content[footer:].replace(true, false))
    found = loaded(path)
    assert found["id"].tolist() == list(range(most + 1))
    assert_holds(found, table)
    assert 0 < sum(through_arrow) < most


def test_a_damaged_page_is_an_error(tmp_path):
    pq.write_table(numbers(), path := tmp_path / "a.parquet", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(fm.FeedmillError, match=r"a\.parquet"):
        loaded(path)
