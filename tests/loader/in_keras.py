"""Run by test_keras.py, once for each back end."""

import gc
from functools import partial
from itertools import chain, islice

import keras
import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

BACKEND = keras.backend.backend()
ROWS = 78
IDS = np.arange(ROWS, dtype=np.float32)
TABLE = pa.table({"x": IDS, "y": IDS % 2, "z": IDS, "w": IDS % 3})
load = partial(
    fm.Loader, TABLE, batch_size=4, columns="x", label="y", stack="float32", shuffle=True
)


@pytest.fixture(autouse=True)
def _collected():
    """Keras holds an unfinished pass, and so its threads, in a cycle."""
    yield
    gc.collect()


class Record(keras.metrics.Metric):
    """The step at which the model itself saw each row, and how often it has."""

    def __init__(self):
        super().__init__()
        self.steps = self.add_variable((), "zeros")
        self.when = self.add_variable((ROWS,), "zeros")
        self.times = self.add_variable((ROWS,), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        rows = keras.ops.sum(keras.ops.one_hot(keras.ops.cast(y_pred[:, 0], "int32"), ROWS), 0)
        self.when.assign_add(rows * self.steps)
        self.times.assign_add(rows)
        self.steps.assign_add(1)

    def result(self):
        return self.steps + 0


class Same(keras.layers.Layer):
    def build(self, shape):
        self.unused = self.add_weight((), "zeros")

    def call(self, x):
        return x + self.unused * 0


class Seen(keras.callbacks.Callback):
    def __init__(self, record):
        self.record, self.epochs = record, []

    def on_epoch_end(self, epoch, logs):
        when, times = self.record.when.numpy(), self.record.times.numpy()
        assert times.max() == 1
        steps = range(int(logs["record"]))
        self.epochs.append([np.flatnonzero((when == s) & (times > 0)).tolist() for s in steps])


def model():
    made, record = keras.Sequential([Same()]), Record()
    record.name = "record"
    made.compile("sgd", "mse", metrics=[record])
    return made, Seen(record)


def fitted(loader, **options):
    made, seen = model()
    made.fit(loader.to_keras(), callbacks=[seen], verbose=0, **options)
    return seen.epochs


def epochs(count):
    loader = load()
    return [[sorted(x[:, 0].int().tolist()) for x, _ in loader] for _ in range(count)]


@pytest.mark.parametrize("options", [{}, {"shuffle": False}])
def test_three_epochs_take_the_loaders_own_60_steps(options):
    assert fitted(loader := load(), epochs=3, **options) == epochs(3)
    assert (len(loader), loader.state_dict()["epoch"]) == (20, 3)


def test_steps_per_epoch_goes_on_where_it_stopped():
    seen = fitted(load(), epochs=5, steps_per_epoch=10)
    assert list(chain(*seen)) == list(chain(*epochs(3)))[:50]


def test_a_state_in_the_middle_of_a_pass_is_exact_or_warned_of():
    fitted(loader := load(batch_size=1), steps_per_epoch=2)
    if BACKEND != "tensorflow":
        assert loader.state_dict()["row"] == 2
        return
    with pytest.warns(fm.FeedmillWarning, match="Keras has read ahead"):
        loader.state_dict()


def test_a_loaded_state_goes_on_from_the_next_row_and_so_does_a_second_fit():
    loader = load(shuffle=False)
    loader.load_state_dict(loader.state_dict() | {"row": 20})
    (made, seen), batches = model(), loader.to_keras()
    for _ in range(2):
        made.fit(batches, callbacks=[seen], verbose=0)
    in_order = [*range(20, ROWS), *range(20)]
    assert [list(chain(*epoch)) for epoch in seen.epochs] == [in_order] * 2


def test_a_state_from_before_an_append_ends_its_epoch_and_runs_on_into_all_the_rows(tmp_path):
    loaders = []
    for rows in TABLE[:40], TABLE[40:]:
        fm.read(rows).write(tmp_path / "data", append=True)
        loaders.append(fm.Loader(tmp_path / "data", 4, columns="x", label="y", stack="float32"))
    list(islice(loaders[0], 9))
    loaders[1].load_state_dict(loaders[0].state_dict())
    seen = chain(*fitted(loaders[1], epochs=2, steps_per_epoch=10))
    assert list(chain(*seen)) == [*range(36, 40), *range(76)]


def test_a_run_is_one_pass_and_a_resumed_one_serves_just_the_rest():
    run = partial(load, steps=12)
    expected = epochs(1)[0][:12]
    assert list(chain(*fitted(run(), epochs=3, steps_per_epoch=4))) == expected
    for taken in 5, 11:
        list(islice(first := run(), taken))
        (loader := run()).load_state_dict(first.state_dict())
        assert fitted(loader) == fitted(first) == [expected[taken:]]
        assert loader.state_dict()["step"] == first.state_dict()["step"] == 12


def test_evaluate_and_predict_give_every_row_once_however_often():
    (made, _), batches = model(), load(shuffle=False).to_keras()
    for steps in None, 3, None:
        logs = made.evaluate(batches, steps=steps, verbose=0, return_dict=True)
        rows = IDS[: steps and 4 * steps]
        assert logs["loss"] == pytest.approx(np.mean((rows - rows % 2) ** 2))
        assert made.predict(batches, steps=steps, verbose=0)[:, 0].tolist() == rows.tolist()
    made.predict(batches, steps=2, verbose=0)
    assert batches[15][0][:, 0].tolist() == [60, 61, 62, 63]
    bare = load(label=None, shuffle=False, transform=lambda x: x + 1).to_keras()
    assert made.predict(bare, verbose=0)[:, 0].tolist() == (IDS + 1).tolist()


def test_validation_and_class_weight_equal_those_of_arrays():
    x, y, (made, _) = IDS[:, None], IDS % 2, model()
    options = {"epochs": 2, "class_weight": {0: 1, 1: 5}, "verbose": 0}
    ours = made.fit(load().to_keras(), validation_data=load().to_keras(), **options).history
    theirs = made.fit(x, y, validation_data=(x, y), batch_size=4, **options).history
    for name in "loss", "val_loss":
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4)


def test_several_labels_and_a_weight_equal_those_of_arrays():
    x = keras.Input((1,))
    made = keras.Model(x, {"y": keras.layers.Dense(1)(x), "z": keras.layers.Dense(1)(x)})
    made.compile("sgd", {"y": "mse", "z": "mae"})
    ours = made.evaluate(load(label=["y", "z"], weight="w").to_keras(), verbose=0)
    labels = {"y": IDS % 2, "z": IDS}
    theirs = made.evaluate(IDS[:, None], labels, sample_weight=IDS % 3, batch_size=4, verbose=0)
    assert ours[0] == pytest.approx(theirs[0], rel=1e-4)


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_padding_may_differ_in_width_after_the_first_two_batches(framework):
    lists = {"x": keras.Input((None,), dtype="int32", name="x")}
    made = keras.Model(lists, keras.ops.sum(lists["x"], axis=1))
    table = pa.table({"x": [[1, 2], [3, 4], [5], [6, 7, 8]]})
    batches = fm.Loader(table, 1, pad={"x": 0}, framework=framework).to_keras()
    assert made.predict(batches, verbose=0).tolist() == [3, 7, 5, 21]


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_tokens_may_differ_in_width_after_the_first_two_batches(side):
    given = {name: keras.Input((None,), name=name) for name in ("input_ids", "attention_mask")}
    made = keras.Model(given, keras.ops.sum(given["input_ids"] * given["attention_mask"], axis=1))
    table = pa.table({"input_ids": [[1, 2], [3], [4], [5, 6], [7, 8, 9], [1]]})
    batches = fm.Loader(table, 2, padded=side, pad_id=50).to_keras()
    assert made.predict(batches, verbose=0).tolist() == [3, 3, 4, 11, 24, 1]


def test_a_null_field_is_refused():
    batches = fm.Loader(pa.table({"image": [{"width": 1, "path": None}]}), 1).to_keras()
    with pytest.raises(fm.FeedmillError, match=r'"image.path" has a null'):
        batches[0]


@pytest.mark.parametrize(
    ("column", "remedy"), [([["a"], [], ["b", "c"]], "fm.Pad"), (["a", "", "b\0"], "vocab")]
)
def test_lists_and_strings_are_tensorflows_own_or_else_refused(column, remedy):
    batches = fm.Loader(pa.table({"x": column}), 2).to_keras()
    if BACKEND != "tensorflow":
        with pytest.raises(fm.FeedmillError, match=f'(?s)column "x" .* on {BACKEND}.*{remedy}'):
            batches[0]
        return

    class Length(keras.Model):
        def call(self, batch):
            x = batch["x"]
            return x.row_lengths() if isinstance(x, tf.RaggedTensor) else tf.strings.length(x)

    import tensorflow as tf

    assert Length().predict(batches, verbose=0).tolist() == list(map(len, column))


def test_a_loop_of_ones_own_gets_real_batches():
    batches, (first, second) = load().to_keras(), epochs(2)
    assert sorted(batches[-1][0][:, 0]) == first[-1]
    assert [[sorted(x[:, 0]) for x, _ in batches] for _ in range(2)] == [first, second]


def test_keras_may_not_share_the_batches_out_again():
    class TwoProcesses(keras.distribution.DataParallel):
        num_data_shards, data_shard_id = 2, 0

    batches = load().to_keras()
    if BACKEND == "jax":
        with TwoProcesses().scope(), pytest.raises(fm.FeedmillError, match="auto_shard_dataset"):
            model()[0].fit(batches, verbose=0)
        with TwoProcesses(auto_shard_dataset=False).scope():
            assert fitted(load()) == epochs(1)
    for name, value in ("workers", 2), ("use_multiprocessing", True):
        with pytest.raises(fm.FeedmillError, match="workers would repeat"):
            setattr(batches, name, value)


def test_an_old_keras_is_refused(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.3.3")
    with pytest.raises(fm.FeedmillError, match="Keras 3.8 or later, and this is 3.3.3"):
        load().to_keras()


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("mode", [None, "explicit_x64"])
def test_hashes_reach_the_model_whole_or_are_warned_of(request, recwarn, mode, transform):
    if mode:
        request.addfinalizer(partial(keras.config.set_x64_mode, keras.config.x64_mode()))
        keras.config.set_x64_mode(mode)
    ids = keras.Input((), dtype="int64", name="id")
    made = keras.Model({"id": ids}, keras.layers.Identity()(ids))
    hashed = fm.read(pa.table({"id": ["a", "b", "c"]})).hash("id")
    found = made.predict(fm.Loader(hashed, 2, transform=transform).to_keras(), verbose=0)
    is_whole = found.tolist() == hashed.to_arrow()["id"].to_pylist()
    assert is_whole == (bool(mode) or BACKEND == "tensorflow")
    assert sum("without 64-bit types" in str(each.message) for each in recwarn) == (not is_whole)
