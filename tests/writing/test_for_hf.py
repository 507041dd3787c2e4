import gc
import os
import pickle
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from datasets import Json, List, Value
from datasets.table import MemoryMappedTable

import feedmill as fm
from tests.differential import columns
from tests.hugging_face import FEATURES, featured, stored
from tests.tables import every_type, numbered

SEEDS = range(*map(int, os.environ.get("FEEDMILL_SEEDS", "0:120").split(":")))


def converted(array):
    return fm.read(pa.table({"x": array})).to_hf()


def test_the_rows_are_mapped_and_not_copied():
    before = pa.total_allocated_bytes()
    dataset = converted(np.arange(2_000_000))
    assert isinstance(dataset.data, MemoryMappedTable)
    assert pa.total_allocated_bytes() - before < 1_000_000
    assert len(pickle.dumps(dataset)) < 10_000
    assert dataset[-1] == {"x": 1_999_999}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_is_made_from_it_outlasts_it():
    dataset = fm.read(numbered(40)).shuffle().to_hf()
    ids = list(dataset["id"])
    pickled = pickle.dumps(dataset.map(lambda row: {"id": -row["id"]}, num_proc=2))
    del dataset
    gc.collect()
    assert pickle.loads(pickled).filter(lambda row: True)["id"] == [-each for each in ids]


@pytest.mark.slow
def test_torchs_spawned_workers_read_it():
    from torch.utils.data import DataLoader

    dataset = fm.read(numbered(9)).to_hf()
    loader = DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    assert [i for batch in loader for i in batch["id"].tolist()] == list(range(9))


def test_a_map_of_other_rows_never_comes_from_the_cache():
    def doubled(row):
        return {"x": 2 * row["x"]}

    first, second = converted([1]), converted([2])
    assert first._fingerprint != second._fingerprint
    assert (first.map(doubled)["x"], second.map(doubled)["x"]) == ([2], [4])


def test_no_rows_keep_their_features():
    dataset = fm.read(featured()).filter(pc.field("id") < 0).to_hf()
    assert (len(dataset), dataset.features, dataset[:]["id"]) == (0, FEATURES, [])
    assert fm.read(dataset.map(lambda row: row)).count() == 0


def test_a_stream_is_read_once():
    assert stored(fm.read(numbered(5).to_reader()).to_hf()) == numbered(5).to_pylist()


def test_every_usual_type_keeps_its_values():
    table = every_type().drop_columns(["tensor", "uuid"])
    back = fm.read(table).to_hf().data.table
    assert back["dictionary"].type == pa.string()
    assert back.cast(table.schema) == table


def test_types_that_the_library_lacks_become_the_nearest_that_it_has():
    maps = converted(pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())))
    assert maps["x"] == [[{"key": "a", "value": 1}], None]
    assert converted(pa.array([Decimal("1.5")], pa.decimal32(3, 1)))["x"] == [Decimal("1.5")]
    texts = converted(pa.array(['{"b": 1,  "a": [2]}', None], pa.json_(pa.large_string())))
    assert (texts.features["x"], texts["x"]) == (Json(), [{"b": 1, "a": [2]}, None])
    assert stored(texts)[0]["x"] == '{"b": 1,  "a": [2]}'


@pytest.mark.parametrize("text", ['{"tip": 0.3}', "18446744073709551616"])
def test_json_that_the_library_would_misread_is_a_warning(text):
    texts = pa.array(['{"tip": 0.5}', None, text], pa.json_())
    with pytest.warns(fm.FeedmillWarning, match='inexactly.*"x", such as .*(0.3|616)'):
        converted(pa.ListArray.from_arrays([0, 3], pa.StructArray.from_arrays([texts], ["a"])))
    assert fm.read(pa.table({"x": texts})).cast({"x": "string"}).to_hf()["x"][2] == text


@pytest.mark.slow
def test_trls_trainer_takes_it(tmp_path):
    import trl
    from tokenizers import Tokenizer, models
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(number): number for number in range(9)}, "0"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0", pad_token="0")
    model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1))
    rows = pa.table({"input_ids": [[1, 2, 3], [4, 5]], "labels": [[-100, 2, 3], [-100, 5]]})
    settings = trl.SFTConfig(tmp_path, max_steps=1, use_cpu=True, bf16=False, report_to="none")
    trainer = trl.SFTTrainer(
        model, settings, train_dataset=fm.read(rows).to_hf(), processing_class=tokenizer
    )
    (batch,) = trainer.get_train_dataloader()
    assert sorted(batch["labels"].tolist()) == [[-100, 2, 3], [-100, 5, -100]]
    assert trainer.train().training_loss > 0

    packs = fm.read(rows).pack({"input_ids": 8})
    with pytest.warns(fm.FeedmillWarning, match='rename it to "seq_lengths"'):
        packs.to_hf()
    settings.padding_free, settings.max_length = True, None
    renamed = packs.rename({"seq_lens": "seq_lengths"}).to_hf()
    trainer = trl.SFTTrainer(model, settings, train_dataset=renamed, processing_class=tokenizer)
    (batch,) = trainer.get_train_dataloader()
    assert sorted(batch["position_ids"][0].tolist()) == [0, 0, 1, 1, 2]


def test_a_tensor_keeps_its_shape_through_the_librarys_own_steps():
    values = np.arange(60).reshape(5, 2, 3, 2)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(values).take([0, 1, None, 3, 4])[1:]
    dataset = converted(tensors)
    assert dataset.features["x"] == List(List(List(Value("int64"), 2), 3), 2)
    expected = [values[1].tolist(), None, *values[3:].tolist()]
    assert dataset["x"] == expected
    assert dataset.select([3, 0, 2]).flatten_indices()["x"] == [expected[i] for i in (3, 0, 2)]
    assert converted(pa.ListArray.from_arrays([0, 1, 4], tensors))["x"] == [
        expected[:1],
        expected[1:],
    ]


def test_a_permuted_tensor_is_refused_with_a_way_out_that_works():
    values = np.arange(12).reshape(2, 2, 3).transpose(0, 2, 1)
    rows = fm.read(pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}))
    with pytest.raises(fm.FeedmillError, match='"x" is .*\nIts axes are permuted: cast it'):
        rows.to_hf()
    assert rows.cast({"x": "list<int64>"}).to_hf()["x"][0] == list(range(6))


def test_a_type_with_no_likeness_is_refused():
    with pytest.raises(fm.FeedmillError, match=r'"x" is .*datasets cannot store.\n.*drop\("x"\)'):
        converted(pa.array([(1, 2, 3)], pa.month_day_nano_interval()))


@pytest.mark.filterwarnings("ignore:datasets decodes JSON")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_columns_keep_their_values_out_shuffled_and_back(seed):
    kind = columns.draw_type(rng := random.Random(seed))
    values = columns.draw_values(rng, kind, 40, nulls=0.2, extremes=0.2)
    chunks = [columns.build(rng, kind, values[start : start + 10]) for start in range(0, 40, 10)]
    rows = fm.read(pa.table({"id": range(40), "x": pa.chunked_array(chunks, kind)}))
    back = fm.read(rows.to_hf().shuffle(seed=seed)).to_arrow()
    found = dict(zip(back["id"].to_pylist(), columns.plain(back["x"]), strict=True))
    for row, value in enumerate(values):
        assert columns.comparable(flat(found[row], kind)) == columns.comparable(value), kind


def flat(value, kind):
    """The model has a tensor as one list."""
    plain = columns.unwrapped(kind)
    if value is None or not plain.num_fields:
        return value
    if isinstance(kind, pa.FixedShapeTensorType):
        return np.array(value, object).ravel().tolist()
    if pa.types.is_struct(plain):
        return {field.name: flat(value[field.name], field.type) for field in plain}
    return [flat(item, columns.item_of(plain)) for item in value]


def test_a_failure_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(fm.FeedmillError, match="row 129"):
        fm.read(numbered(300)).cast({"id": "int8"}).to_hf()
    assert not list(tmp_path.rglob("*.arrow"))
