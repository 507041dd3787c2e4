import os
import pickle
import signal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import transformers

import feedmill as fm
from feedmill.models import encoder
from tests.encoders import (
    MINILM,
    SIZE,
    assert_same_vectors,
    embedded,
    encoded,
    matrix,
    save_encoder,
    texts,
    watch,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("model"))


@pytest.fixture
def model_rows(monkeypatch):
    """The rows of each batch that the model has been given."""
    rows = []
    watch(monkeypatch, transformers.BertModel, lambda ids: rows.append(len(ids)))
    return rows


def numbered(given):
    return pa.table({"id": range(len(given)), "text": given})


def step_of(dataset):
    return dataset._pipeline.steps[-1]


def test_vectors_come_in_row_order_across_pieces(model, tmp_path):
    given = texts(500)
    pq.write_table(numbered(given), tmp_path / "in.parquet", row_group_size=90)
    table = fm.read(tmp_path / "in.parquet").embed("text", model, into="v").to_arrow()
    assert table.schema.field("v").type == pa.list_(pa.float32(), SIZE)
    assert table.drop_columns("v") == numbered(given)
    assert_same_vectors(matrix(table["v"]), encoded(given, model))


@pytest.mark.parametrize("format", ["parquet", "arrow", "tfrecord", "jsonl"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_null_text_gives_a_null_vector_that_survives_a_write(model, tmp_path, format, dtype):
    dataset = fm.read(numbered([None, "w1", None, "", None])).embed("text", model, dtype=dtype)
    expected = dataset.to_arrow()
    assert expected["embedding"].is_null().to_pylist() == [True, False, True, False, True]
    dataset.write(tmp_path, format=format)
    assert fm.read(tmp_path).to_arrow() == expected


@pytest.mark.parametrize("given", [pa.nulls(3), pa.nulls(3, pa.string()), pa.nulls(0, pa.string())])
def test_no_text_runs_no_model(model, model_rows, given):
    table = fm.read(pa.table({"text": given})).embed("text", model).to_arrow()
    assert table["embedding"].to_pylist() == [None] * len(given)
    assert not model_rows


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.utf8())]
)
def test_every_type_of_text_gives_the_same(model, kind):
    given = ["w1 w2", "w3", "w1 w2"]
    assert_same_vectors(embedded(pa.array(given, kind), model), embedded(given, model))


def test_bytes_that_are_not_text_are_named(model):
    with pytest.raises(fm.FeedmillError, match='row 2: column "text" holds'):
        embedded([b"w1", b"\xff"], model)


def test_repeated_texts_run_once(model, model_rows):
    given = texts(30) * 10
    found = embedded(given, model)
    assert sum(model_rows) == 30
    assert_same_vectors(found, encoded(given, model))


def test_float16_is_the_float32_vector_rounded(model):
    given = texts(50)
    table = fm.read(numbered(given)).embed("text", model, dtype=np.float16).to_arrow()
    assert table["embedding"].type == pa.list_(pa.float16(), SIZE)
    assert (matrix(table["embedding"]) == embedded(given, model).astype("float16")).all()


def test_half_precision_computes_in_it(model):
    given = texts(20)
    error = abs(embedded(given, model, precision="float16") - embedded(given, model)).max()
    assert 1e-4 < error < 0.1


def test_planning_and_dropping_the_vectors_run_no_model(model, model_rows, tmp_path):
    dataset = fm.read(numbered(texts(10))).embed("text", model)
    assert dataset.schema.names == ["id", "text", "embedding"]
    assert dataset.count() == 10
    assert len(dataset.select("id").to_arrow()) == 10
    assert not model_rows
    assert len(dataset.head(2)) == sum(model_rows) == 2


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"shard_size": "8KB"}])
def test_a_write_runs_the_model_once_between_filters(model, model_rows, tmp_path, options):
    source = fm.read(numbered(texts(300))).filter(pc.field("id") >= 100)
    dataset = source.embed("text", model).filter(pc.list_element(pc.field("embedding"), 0) > -99)
    assert dataset.write(tmp_path, **options).rows == sum(model_rows) == 200
    dataset.write(tmp_path, **options)
    assert sum(model_rows) == 200


def test_cut_texts_are_counted_in_one_warning_over_all_tasks(model, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_MOST_ROWS", 64)
    given = texts(300, longest=90)
    cut = sum(len(each.split()) > 62 for each in given)
    with pytest.warns(fm.FeedmillWarning, match=f'cut {cut} .* "text" .* 64 tokens') as warned:
        fm.read(numbered(given)).embed("text", model).write(tmp_path, shards=4)
    assert len(warned) == 1


KILLED = """
import os, signal, sys
import feedmill as fm
from feedmill.models import encoder, runner
encoder._MOST_ROWS, rows, run = 64, [], runner.Runner.run

def killing(self, batch, *more):
    rows.append(len(batch))
    if sum(rows) > 400:
        os.kill(os.getpid(), signal.SIGKILL)
    return run(self, batch, *more)

runner.Runner.run = killing
fm.read(sys.argv[1]).embed("text", sys.argv[2]).write(sys.argv[3], shards=1, workers=1)
"""


@pytest.mark.slow
def test_a_killed_write_runs_the_model_only_on_what_is_missing(
    model, model_rows, forked, tmp_path, monkeypatch
):
    given, source, dest = texts(640), tmp_path / "in.parquet", tmp_path / "out"
    pq.write_table(numbered(given), source)
    assert forked(KILLED, source, model, dest)[0] == {-signal.SIGKILL}
    monkeypatch.setattr(encoder, "_MOST_ROWS", 64)
    fm.read(source).embed("text", str(model)).write(dest, shards=1)
    # Of the 400 rows done, only the task under way is lost, and one that was being saved.
    assert 240 <= sum(model_rows) <= 240 + 2 * 64
    assert_same_vectors(matrix(fm.read(dest).to_arrow()["embedding"]), encoded(given, model))


def test_other_weights_or_options_make_another_dataset(tmp_path):
    model = save_encoder(tmp_path / "model")

    def write(**options):
        return fm.read(numbered(["w1"])).embed("text", model, **options).write(tmp_path / "out")

    assert write() == write(device="cpu")
    for options in ({"prefix": "w2 "}, {"dtype": "float16"}, {"precision": "bfloat16"}):
        with pytest.raises(fm.FeedmillError, match="overwrite"):
            write(**options)
    os.utime(model / "model.safetensors", (1, 1))
    with pytest.raises(fm.FeedmillError, match="overwrite"):
        write()


def test_a_pickled_step_holds_no_weights_and_loads_them_once(model, monkeypatch):
    batch = numbered(texts(5)).to_batches()[0]
    step = step_of(fm.read(batch).embed("text", model))
    expected = step.apply(batch, ["embedding"])
    pickled = pickle.dumps(step)
    assert len(pickled) < 4000

    encoder._cached_encoder.cache_clear()
    copies = [pickle.loads(pickled) for _ in range(2)]
    assert encoder._cached_encoder.cache_info().misses == 0
    assert all(copy.apply(batch, ["embedding"]) == expected for copy in copies)
    assert encoder._cached_encoder.cache_info().misses == 1


def test_a_worker_refuses_a_model_that_has_changed(tmp_path):
    batch = numbered(["w1"]).to_batches()[0]
    pickled = pickle.dumps(step_of(fm.read(batch).embed("text", save_encoder(tmp_path))))
    save_encoder(tmp_path, seed=1)
    encoder._cached_encoder.cache_clear()
    with pytest.raises(fm.FeedmillError, match="has changed since it was named"):
        pickle.loads(pickled).apply(batch, ["embedding"])


def test_a_hub_model_is_pinned_and_saves_its_work_often():
    step = step_of(fm.read(numbered(["a"])).embed("text", MINILM, device="cpu"))
    assert len(bytes.fromhex(step.record["revision"])) == 20
    assert (step.checkpoint_rows, step.heavy) == (2048, "cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"col": "txt"}, 'Did you mean "text"'),
        ({"col": "id"}, "is int64. Name a column of text"),
        ({"into": "id"}, 'cannot go into a column "id"'),
        ({"dtype": "int8"}, 'dtype cannot be "int8"'),
        ({"precision": "int8"}, 'precision cannot be "int8"'),
        ({"device": "gpu"}, 'device must be such as "cpu"'),
        ({"prefix": 1}, "prefix must be text"),
        ({"trust_remote_code": "no"}, "must be True or False"),
        ({"model": None}, "model must be a folder or a name"),
        ({"model": "./absent"}, "there is no folder ./absent"),
        ({"model": "not/a/name"}, "is not a folder, and the Hugging Face hub did not give it"),
        ({"model": os.path.dirname(__file__)}, "holds no model"),
    ],
)
def test_a_wrong_call_fails_at_once(model, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(numbered(["w1"])).embed(**{"col": "text", "model": model, **options})
