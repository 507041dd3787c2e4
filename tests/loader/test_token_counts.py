import json
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.loader.token_counts import token_counts
from feedmill.plan.route import Route
from feedmill.writing import cutting
from tests.tables import write_parquet

ANNOUNCED = "counting the tokens, which takes one pass"


def documents(rows=300, *, nulls=False):
    rng = np.random.default_rng(0)
    ids = [rng.integers(1, 999, n).tolist() for n in rng.integers(0, 40, rows)]
    masks = [(rng.random(len(each)) < 0.7).astype(int).tolist() for each in ids]
    if nulls:
        ids[3] = masks[3] = masks[5] = None
    return pa.table({"n": range(rows), "input_ids": ids, "attention_mask": masks})


TABLE = documents()


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    cut = cutting.cut
    monkeypatch.setattr(cutting, "cut", lambda rows, limits, _: cut(rows, limits, 3000))
    monkeypatch.setattr(sizes, "PIECE_BYTES", 7000)


@pytest.fixture
def reads(monkeypatch):
    """The columns of each piece that is read."""
    found, chunks = [], Route.chunks
    monkeypatch.setattr(
        Route, "chunks", lambda self, *given: found.append(self.needed[0]) or chunks(self, *given)
    )
    return found


@pytest.fixture
def folder(tmp_path):
    fm.read(TABLE).write(tmp_path / "tokens", shards=3)
    return tmp_path / "tokens"


def pipeline_of(dataset):
    return dataset._plan.prepare().pipeline


def by_hand(dataset):
    rows, found = iter(dataset.to_arrow().to_pylist()), []
    for count in pipeline_of(dataset).counts():
        found.append(0)
        for _ in range(count):
            row = next(rows)
            mask = row.get("attention_mask") or [1] * len(row["input_ids"] or [])
            found[-1] += sum(each != 0 for each in mask)
    return found


def without_tokens(folder):
    manifest = json.loads((folder / "_manifest.json").read_text())
    for shard in manifest["shards"]:
        del shard["tokens"]
    (folder / "_manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("columns", [["input_ids"], ["n", "input_ids", "attention_mask"]])
@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl", "tfrecord", "hdf5"])
def test_a_written_dataset_knows_its_tokens_without_a_read(tmp_path, reads, format, columns):
    table = documents(nulls=format != "hdf5").select(columns)
    fm.read(table).write(tmp_path / "out", format=format, shards=2)
    reads.clear()
    pipeline = pipeline_of(dataset := fm.read(tmp_path / "out"))
    found = token_counts(pipeline)
    assert not reads
    assert not pipeline.source.pieces._made
    assert len(found) > 2
    assert found == by_hand(dataset) == [piece.tokens for piece in pipeline.source.pieces]
    assert sum(found) == sum(by_hand(fm.read(table)))


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([[1, 2], [3, 4]], pa.list_(pa.uint16(), 2)),
        pa.array([[9], [1], [2, 3, 4]], pa.large_list(pa.int8()))[1:],
    ],
)
def test_any_list_of_integers_is_counted(tmp_path, ids):
    fm.read(pa.table({"input_ids": ids})).write(tmp_path / "out")
    assert token_counts(pipeline_of(fm.read(tmp_path / "out"))) == [4]


@pytest.mark.parametrize(
    "columns",
    [
        {"ids": [[1]]},
        {"input_ids": [[0.5]]},
        {"input_ids": [7]},
        {"input_ids": [[1]], "attention_mask": [["0"]]},
    ],
)
def test_other_tables_store_no_counts(tmp_path, columns):
    fm.read(pa.table(columns)).write(tmp_path / "out")
    assert "tokens" not in json.loads((tmp_path / "out/_manifest.json").read_text())["shards"][0]


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows.drop("n"),
        lambda rows: rows.hash("n", buckets=5).select("input_ids", "attention_mask"),
        lambda rows: rows.rename({"input_ids": "x"}).rename({"x": "input_ids"}),
    ],
)
def test_steps_that_leave_the_tokens_alone_cost_no_pass(folder, steps):
    assert token_counts(pipeline_of(steps(fm.read(folder)))) == by_hand(fm.read(folder))


def shorter(batch):
    cut = {name: pc.list_slice(batch[name], 0, 3) for name in ("input_ids", "attention_mask")}
    return pa.record_batch({"n": batch["n"], **cut})


SWAPPED = {"input_ids": "attention_mask", "attention_mask": "input_ids"}


@pytest.mark.parametrize(
    "changed",
    [
        lambda path: fm.read(path).drop("attention_mask"),
        lambda path: fm.read(path, columns=["input_ids"]),
        lambda path: fm.read(path).rename({"attention_mask": "mask"}),
        lambda path: fm.read(path).rename(SWAPPED),
        lambda path: fm.read(path).map(shorter),
        lambda path: fm.read(path).filter(pc.field("n") > 100),
    ],
)
def test_steps_that_may_change_the_tokens_are_counted(folder, changed):
    with pytest.warns(fm.FeedmillWarning, match=ANNOUNCED):
        found = token_counts(pipeline_of(changed(folder)))
    assert found == by_hand(changed(folder)) != by_hand(fm.read(folder))


def test_a_mask_that_is_read_as_a_narrower_float_is_counted(tmp_path):
    table = pa.table({"input_ids": [[1, 2]], "attention_mask": [[1.0, 0.0]]})
    fm.read(table).write(tmp_path / "out")
    dataset = fm.read(tmp_path / "out", types={"attention_mask": pa.list_(pa.float32())})
    with pytest.warns(fm.FeedmillWarning, match=ANNOUNCED):
        assert token_counts(pipeline_of(dataset)) == [1]


def test_other_tools_files_take_one_pass_over_the_columns_that_count(tmp_path, reads):
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", documents(nulls=True), 50))
    with pytest.warns(fm.FeedmillWarning, match='counting the tokens of "web", which'):
        found = token_counts(pipeline_of(dataset), "web")
    assert reads == [["input_ids", "attention_mask"]] * len(found)
    assert found == by_hand(dataset)


def test_of_old_and_new_datasets_together_only_the_old_are_read(folder, reads):
    old = shutil.copytree(folder, folder.with_name("old"))
    without_tokens(old)
    reads.clear()
    with pytest.warns(fm.FeedmillWarning, match=ANNOUNCED):
        found = token_counts(pipeline_of(fm.read([folder, old])))
    assert 2 * len(reads) == len(found)
    assert found == by_hand(fm.read(folder)) * 2


def test_the_pass_also_counts_the_rows_that_filters_keep(folder, reads):
    pipeline = pipeline_of(fm.read(folder).filter(pc.field("n") >= 120))
    reads.clear()
    with pytest.warns(fm.FeedmillWarning, match=ANNOUNCED):
        found = token_counts(pipeline)
    assert pipeline.known_rows() == sum(pipeline.counts()) == 180
    assert (len(reads), found[0]) == (len(found), 0)


def test_the_pass_leaves_the_steps_warnings_to_the_one_that_serves(folder, tmp_path):
    fm.read(TABLE[:3]).vocab("input_ids").write(tmp_path / "few")
    dataset = fm.read(folder).vocab("input_ids", using=tmp_path / "few")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        token_counts(pipeline_of(dataset))
        assert [ANNOUNCED in str(each.message) for each in caught] == [True]
        dataset.to_arrow()
        assert len(caught) == 2


def test_a_stream_is_counted_and_can_still_be_read():
    dataset = fm.read(TABLE.to_reader(50))
    with pytest.warns(fm.FeedmillWarning, match=ANNOUNCED):
        found = token_counts(pipeline_of(dataset))
    assert found == by_hand(dataset)


def test_a_resumed_write_has_the_counts_of_the_shards_that_it_kept(folder, tmp_path):
    seen, failing = [], [True]

    def stop(batch):
        seen.extend(batch["n"].to_pylist())
        if failing and 299 in seen:
            raise ValueError("stopped")
        return batch

    dataset = fm.read(folder).map(stop, schema=TABLE.schema, version=1)
    with pytest.raises(fm.FeedmillError, match="stopped"):
        dataset.write(tmp_path / "out", shards=3, workers=1)
    seen.clear(), failing.clear()
    dataset.write(tmp_path / "out", shards=3, workers=1)
    assert 0 not in seen
    assert token_counts(pipeline_of(fm.read(tmp_path / "out"))) == by_hand(fm.read(folder))


@pytest.mark.parametrize("damage", [lambda each: each[1:], lambda each: [-1, *each[1:]]])
def test_counts_that_cannot_be_right_are_a_damaged_manifest(folder, damage):
    manifest = json.loads((folder / "_manifest.json").read_text())
    manifest["shards"][1]["tokens"] = damage(manifest["shards"][1]["tokens"])
    (folder / "_manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(fm.FeedmillError, match=r"is damaged.*the tokens of part-00001"):
        fm.read(folder)


@pytest.mark.parametrize("stated", [0, 1, 3])
def test_a_wrong_count_in_the_manifest_loses_no_token_in_silence(tmp_path, stated):
    fm.read(pa.table({"input_ids": [[1, 2, 3], [4, 5], [6]]})).write(tmp_path / "out", shards=3)
    found = json.loads((path := tmp_path / "out/_manifest.json").read_text())
    found["shards"][1]["tokens"] = [stated]
    path.write_text(json.dumps(found))
    loader = fm.Loader(tmp_path / "out", 1, sequence_length=6)
    if stated:
        with pytest.raises(fm.FeedmillError, match="other tokens than were counted"):
            list(loader)
    else:
        assert [batch["input_ids"].tolist() for batch in loader] == [[[1, 2, 3, 4, 5, 6]]]
