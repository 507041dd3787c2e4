import subprocess
import sys

import pyarrow as pa
import pytest

import feedmill as fm
from tests import records as r
from tests.tables import every_type


def stored(tf, path):
    paths = sorted(map(str, path.glob("part-*"))) if path.is_dir() else [str(path)]
    compression = "GZIP" if paths[0].endswith(".gz") else ""
    return list(tf.data.TFRecordDataset(paths, compression).as_numpy_iterator())


def plain(tensors):
    return {
        key: value.to_list() if hasattr(value, "to_list") else value.numpy().tolist()
        for key, value in tensors.items()
    }


def test_spec_is_fixed_where_the_shape_is_and_ragged_where_lengths_vary(tf, tmp_path):
    tensor = pa.fixed_shape_tensor(pa.float32(), [2, 1])
    table = pa.table(
        {
            "id": [7, 8],
            "user": [{"name": "a"}, {"name": "b"}],
            "tokens": [[1, 2], []],
            "grid": pa.array([[[1], [2]], [[3], [4]]], pa.list_(pa.list_(pa.int8(), 1), 2)),
            "image": pa.ExtensionArray.from_storage(
                tensor, pa.array([[1, 2], [3, 4]], tensor.storage_type)
            ),
        }
    )
    fm.read(table).write(tmp_path / "out", format="tfrecord")
    spec = fm.tf_features(tmp_path / "out")

    assert spec == fm.tf_features(table)
    assert spec == {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "user.name": tf.io.FixedLenFeature([], tf.string),
        "tokens": tf.io.RaggedFeature(tf.int64),
        "grid": tf.io.FixedLenFeature([2, 1], tf.int64),
        "image": tf.io.FixedLenFeature([2, 1], tf.float32),
    }
    assert plain(tf.io.parse_example(stored(tf, tmp_path / "out"), spec)) == {
        "id": [7, 8],
        "user.name": [b"a", b"b"],
        "tokens": [[1, 2], []],
        "grid": [[[1], [2]], [[3], [4]]],
        "image": [[[1.0], [2.0]], [[3.0], [4.0]]],
    }


def test_a_null_parses_as_no_value_and_never_as_a_default(tf):
    dataset = fm.read(pa.table({"x": [0] * 70_000 + [None], "y": ["a"] * 70_001}))
    records = list(dataset.examples())[-2:]
    parsed = tf.io.parse_example(records, fm.tf_features(dataset))
    assert plain(parsed) == {"x": [[0], []], "y": [b"a", b"a"]}


def test_spec_follows_the_steps(tf):
    dataset = fm.read(pa.table({"x": ["a", None]})).fill_null({"x": ""}).hash("x")
    assert fm.tf_features(dataset) == {"x": tf.io.FixedLenFeature([], tf.int64)}


def test_a_one_shot_stream_keeps_its_rows(tf):
    dataset = fm.read(pa.table({"x": [1, 2]}).to_reader())
    spec = fm.tf_features(dataset)
    assert plain(tf.io.parse_example(list(dataset.examples()), spec)) == {"x": [1, 2]}


@pytest.mark.parametrize("record", ["auto", "sequence"])
@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 2]])
@pytest.mark.filterwarnings("ignore:TFRecord stores floats")
def test_every_type_parses_with_its_pair_of_specs(tf, tmp_path, record, rows):
    fm.read(every_type().take(rows)).write(tmp_path / "out", format="tfrecord", record=record)
    specs = fm.tf_features(tmp_path / "out")
    context, lists, _ = tf.io.parse_sequence_example(stored(tf, tmp_path / "out"), *specs)

    gap = [[]] * (1 in rows)
    assert plain(lists)["lists"] == [[[1], [], [56, 7]], *gap, []]
    assert plain(context)["int8"] == ([[-128], [], [127]] if gap else [-128, 127])
    if record == "sequence":
        assert plain(lists)["list"] == [[[1], [-2]], *gap, []]
        steps = [[[1], [2]], [], [[3], [4]]] if gap else [[1, 2], [3, 4]]
        assert plain(lists)["fixed_list"] == steps


def test_other_tools_files_get_the_spec_of_their_own_records(tf, tmp_path):
    records = [
        r.example(a=r.ints(1), b=r.floats(1, 2), c=r.strings(b"x"))
        + r.feature_lists(s=[r.ints(5)]),
        r.example(a=r.ints(2), b=r.floats(3, 4)),
    ]
    (path := tmp_path / "x.tfrecord").write_bytes(r.frames(records))
    context, lists, _ = tf.io.parse_sequence_example(records, *fm.tf_features(path))
    assert plain(context) == {"a": [1, 2], "b": [[1, 2], [3, 4]], "c": [[b"x"], []]}
    assert isinstance(context["b"], tf.Tensor)
    assert plain(lists) == {"s": [[[5]], []]}
    assert list(fm.tf_features(fm.read(path, columns="a"))[0]) == ["a"]


@pytest.mark.parametrize("name", ["spotify_iris.tfrecord", "tfx_taxi.tfrecord.gz"])
def test_spec_parses_real_files_to_the_values_that_feedmill_reads(tf, shared_data, name):
    path = shared_data / "tfrecord" / name
    spec = fm.tf_features(path)
    parsed = plain(tf.io.parse_example(stored(tf, path), spec))
    for key, values in fm.read(path).to_arrow().to_pydict().items():
        if isinstance(spec[key], tf.io.RaggedFeature):
            values = [v if isinstance(v, list) else [] if v is None else [v] for v in values]
        assert parsed[key] == values


def test_tensorflow_is_needed_only_by_the_call_which_says_how_to_get_it():
    script = """
import sys, feedmill as fm
fm.tf_features
assert "tensorflow" not in sys.modules
sys.modules["tensorflow"] = None
fm.tf_features("anything")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "FeedmillError: tf_features" in done.stderr
    assert "pip install tensorflow" in done.stderr
