import collections
import json
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from feedmill import _native
from feedmill.columns import value_counts
from feedmill.plan import fitting
from tests.tables import contents, write_parquet


def ids_of(values, kind=None, **options):
    table = pa.table({"v": pa.array(values, kind) if isinstance(values, list) else values})
    return fm.read(table).vocab("v", **options).to_arrow()["v"].to_pylist()


def by_counter(values, min_count=1, max_size=None):
    counts = collections.Counter(value for value in values if value is not None)
    ranked = sorted((v for v in counts if counts[v] >= min_count), key=lambda v: (-counts[v], v))
    ids = {value: rank + 1 for rank, value in enumerate(ranked[:max_size])}
    return [ids.get(value, 0) for value in values]


def saved(folder, column):
    manifest = json.loads((folder / "_manifest.json").read_text())
    return pq.read_table(folder / manifest["vocabularies"][column]["name"]).to_pydict()


VALUES = {
    pa.string(): st.text("ab\0é😀", max_size=3).map(lambda end: "sameprefix"[: len(end) * 3] + end),
    pa.large_binary(): st.binary(max_size=2).map(lambda end: end * 9),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.sampled_from([-(2**63), -1, 0, 1, 2**53 + 1, 2**53, 2**63 - 1]),
    pa.uint64(): st.sampled_from([0, 1, 2**63, 2**64 - 1]),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@given(data=st.data(), min_count=st.integers(1, 3), max_size=st.none() | st.integers(1, 5))
def test_ids_go_by_count_and_then_by_value(kind, data, min_count, max_size):
    values = data.draw(st.lists(st.none() | VALUES[kind], max_size=40))
    found = ids_of(values, kind, min_count=min_count, max_size=max_size)
    assert found == by_counter(values, min_count, max_size)


@pytest.mark.slow
@pytest.mark.parametrize("text", [False, True])
def test_many_values_get_the_ids_that_polars_gives(tmp_path, text):
    # Enough that some share the 32 bits of hash that the table keeps.
    random = np.random.default_rng(0)
    values = pa.array((random.random(900_000) ** 2 * 600_000).astype(np.int64) * 7919 - 10**6)
    table = pa.table({"v": values.cast(pa.string()) if text else values})
    source = write_parquet(tmp_path / "in.parquet", table, 100_000)
    manifest = fm.read(source).vocab("v").write(tmp_path / "out")
    frame = pl.from_arrow(table)
    ranked = frame.group_by("v").len().sort(["len", "v"], descending=[True, False])
    ranked = ranked.with_row_index("id", 1)
    expected = frame.join(ranked, on="v", how="left", maintain_order="left")["id"]
    assert np.array_equal(pq.read_table(tmp_path / "out")["v"], expected)
    assert manifest.vocab_sizes == {"v": len(ranked) + 1}
    names = {"value": "v", "id": "id", "count": "len"}
    assert saved(tmp_path / "out", "v") == {
        new: ranked[old].to_list() for new, old in names.items()
    }


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64(), pa.string()], ids=str)
@pytest.mark.parametrize("limits", [{}, {"min_count": 2, "max_size": 300}])
def test_a_column_that_is_merged_on_many_cores_gets_the_same_ids(
    tmp_path, monkeypatch, kind, limits
):
    monkeypatch.setattr(value_counts, "_LEAST_VALUES_A_TABLE", 10)
    monkeypatch.setattr(fitting, "_MOST_TASK_BYTES", 1)
    merges, merge = [], _native.merge_rankings
    monkeypatch.setattr(_native, "merge_rankings", lambda *a: merges.append(1) or merge(*a))
    numbers = np.random.default_rng(0).integers(-1_000, 1_000, 4_000) ** 5
    values = pa.array(numbers.view("u8") if kind == pa.uint64() else numbers).cast(kind)
    source = write_parquet(tmp_path / "in.parquet", pa.table({"v": values}), 250)
    fm.read(source).vocab("v", **limits).write(tmp_path / "out", workers=8)
    found = pq.read_table(tmp_path / "out")["v"].to_pylist()
    assert found == by_counter(values.to_pylist(), **limits)
    counts, vocabulary = collections.Counter(values.to_pylist()), saved(tmp_path / "out", "v")
    assert vocabulary["count"] == [counts[value] for value in vocabulary["value"]]
    assert len(merges) == 7


def test_lists_are_numbered_by_element_and_keep_their_shape():
    assert ids_of([["b", "a"], None, [], ["b", None]]) == [[1, 2], None, [], [1, 0]]
    assert ids_of([[[5], [7, 7]]]) == [[[2], [1, 1]]]
    assert ids_of([[5, 7], None, [7, 7]], pa.list_(pa.int8(), 2)) == [[2, 1], None, [1, 1]]


def test_a_dictionary_counts_as_its_values_and_unused_ones_get_no_id():
    array = pa.DictionaryArray.from_arrays(
        [2, 2, None, 0, 3, 3, 3, 2, 2], ["a", "unused", "c", None]
    )
    assert ids_of(array) == [1, 1, 0, 2, 0, 0, 0, 1, 1]


def test_each_column_is_apart_and_sizes_follow_renames(tmp_path):
    table = pa.table({"C1": ["a", "b", "b"], "C2": ["a", "a", None], "none": pa.nulls(3)})
    dataset = fm.read(table).vocab("C*", "none").rename({"C1": "x"})
    assert dataset.write(tmp_path / "out").vocab_sizes == {"x": 3, "C2": 2, "none": 1}
    expected = {"x": [2, 1, 1], "C2": [1, 1, 0], "none": [0, 0, 0]}
    assert pq.read_table(tmp_path / "out").to_pydict() == expected


def test_only_rows_that_reach_the_step_are_counted():
    table = pa.table({"v": ["a", "a", "a", "b", "b", "c"], "n": range(6)})
    kept = pc.field("n") > 1
    assert fm.read(table).filter(kept).vocab("v").to_arrow()["v"].to_pylist() == [2, 1, 1, 3]
    assert fm.read(table).vocab("v").filter(kept).to_arrow()["v"].to_pylist() == [1, 2, 2, 3]
    assert fm.read(table.to_reader(2)).vocab("v").head(1)["v"].to_pylist() == [1]


def test_files_are_the_same_for_any_number_of_workers(tmp_path):
    table = pa.table({"v": np.random.default_rng(0).integers(0, 500, 5_000)})
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", table, 100)).vocab("v")
    for workers in (1, 7):
        dataset.write(tmp_path / f"{workers}", workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "7")


@pytest.fixture
def train(tmp_path):
    table = pa.table({"user": ["b", "a", "b"], "item": [-1, 5, 5]})
    fm.read(table).vocab("user", "item").write(tmp_path / "train", format="tfrecord")
    return tmp_path / "train"


def test_later_data_gets_the_same_ids_and_the_share_of_unknown_values_is_told(train, tmp_path):
    users = pa.array([b"a", b"new", None, b"b", b"b"])
    items = pa.array([5, 5, 5, 5, 2**64 - 1], pa.uint64())
    later = fm.read(pa.table({"user": users, "item": items})).vocab(using=train)
    with pytest.warns(fm.FeedmillWarning) as caught:
        manifest = later.write(tmp_path / "val", shards=3)
    (warning,) = caught
    assert 'column "user": 25% of the values (1) are unknown' in str(warning.message)
    assert 'column "item": 20% of the values (1) are unknown' in str(warning.message)
    expected = {"user": [2, 0, 0, 1, 1], "item": [1, 1, 1, 1, 0]}
    assert pq.read_table(tmp_path / "val").to_pydict() == expected
    assert manifest.vocab_sizes == {"user": 3, "item": 3}
    assert saved(tmp_path / "val", "user") == {"value": ["b", "a"], "id": [1, 2], "count": [2, 1]}
    with pytest.warns(fm.FeedmillWarning, match="25% of the values"):
        assert later.shuffle().count() == 5


def test_a_preprocessor_and_the_datasets_that_it_makes_share_an_index(tmp_path, monkeypatch):
    table = pa.table({"v": ["a", "b", "b"]})
    fm.read(table).vocab("v").write(tmp_path)
    built, find = [], _native.Kernel.find
    monkeypatch.setattr(_native.Kernel, "find", lambda values: built.append(1) or find(values))
    loaded = fm.Preprocessor.load(tmp_path)
    assert loaded.apply(table).to_arrow()["v"].to_pylist() == [2, 1, 1]
    assert (loaded.row({"v": "a"}), built) == ({"v": 2}, [1])


def test_a_pipeline_with_a_vocabulary_pickles(train):
    pipeline = fm.read(pa.table({"user": ["a"]})).vocab("user", using=train)._pipeline
    assert pipeline.head(1) == pickle.loads(pickle.dumps(pipeline)).head(1)


def test_a_new_vocabulary_replaces_the_old_and_makes_what_used_it_stale(train, tmp_path):
    later = pa.table({"user": ["a"]})
    fm.read(later).vocab("user", using=train).write(tmp_path / "val")
    fm.read(later).vocab("user").write(train, overwrite=True)
    assert len(list(train.glob("_vocab/*"))) == 1
    with pytest.raises(fm.FeedmillError, match="another dataset"):
        fm.read(later).vocab("user", using=train).write(tmp_path / "val")
    fm.read(later).write(train, overwrite=True)
    assert not (train / "_vocab").exists()


def test_a_damaged_or_missing_vocabulary_is_found_and_written_again(tmp_path, feedmill):
    dataset = fm.read(pa.table({"v": ["a"]})).vocab("v")
    dataset.write(tmp_path / "out")
    (file,) = tmp_path.glob("out/_vocab/*")
    file.write_bytes(whole := file.read_bytes()[:-1] + b"?")
    with pytest.raises(fm.FeedmillError, match="has the checksum"):
        fm.read(pa.table({"v": ["a"]})).vocab("v", using=tmp_path / "out")
    status, out, error = feedmill("verify", tmp_path / "out")
    assert (status, file.name in out + error) == (1, True)
    file.unlink()
    dataset.write(tmp_path / "out")
    assert file.read_bytes()[:-1] == whole[:-1]


def test_any_column_name_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../../up", "a/b", "a b", "A_B", "é", "x" * 400]
    fm.read(pa.table({name: [name] for name in names})).vocab("*").write(tmp_path / "out")
    assert len(list(tmp_path.glob("out/_vocab/*.parquet"))) == len(names)
    assert [saved(tmp_path / "out", name)["value"] for name in names] == [[name] for name in names]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data, train: data.vocab(), "needs the columns"),
        (lambda data, train: data.vocab("price"), "only strings and integers"),
        (lambda data, train: data.vocab("user", max_size=0), "max_size must be"),
        (lambda data, train: data.vocab("user").vocab("user"), "has a vocabulary already"),
        (lambda data, train: data.vocab("user", using=train, min_count=2), "Leave them out"),
        (lambda data, train: data.vocab("user", using=train.parent), "holds no vocabularies"),
        (lambda data, train: data.vocab("price", using=train), 'no vocabulary for "price"'),
        (lambda data, train: data.vocab("user", using=train), "holds strings.\nCast it"),
        (lambda data, train: data.vocab(using=train), 'for "item", and there is no such'),
    ],
)
def test_wrong_usage_fails_at_once(train, call, message):
    with pytest.raises(fm.FeedmillError, match=message):
        call(fm.read(pa.table({"user": [1], "price": [1.5]})), train)


def test_reading_datasets_of_different_vocabularies_together_is_warned_of(tmp_path):
    def day(*users):
        return fm.read(pa.table({"user": users, "clicked": [1] * len(users)}))

    day("ann", "bo").vocab("user").write(tmp_path / "1")
    day("bo").vocab(using=tmp_path / "1").write(tmp_path / "2")
    assert fm.read(tmp_path).to_arrow()["user"].to_pylist() == [1, 2, 2]
    day("cy").vocab("user").write(tmp_path / "3")
    assert fm.read(tmp_path, columns=["clicked"]).count() == 4
    with pytest.warns(fm.FeedmillWarning, match='different vocabularies for "user"'):
        fm.read(tmp_path)


def test_a_map_after_vocab_sees_the_type_that_a_narrow_dictionary_has(tmp_path):
    def batch(word):
        # Arrow cannot join dictionaries that hold a null.
        words = pa.DictionaryArray.from_arrays(pa.array([0] * 3, pa.int8()), [word, None])
        return pa.record_batch({"id": [1, 2, 3], "word": words})

    with pa.ipc.new_stream(tmp_path / "in.arrows", batch("a").schema) as file:
        file.write(batch("a"))
        file.write(batch("b"))
    rows = fm.read(tmp_path / "in.arrows").vocab("id")
    mapped = rows.map(lambda batch: batch)
    assert mapped.schema == rows.schema
    assert mapped.to_arrow()["word"].to_pylist() == [*"aaabbb"]
