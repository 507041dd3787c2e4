import csv
import pickle
import re
import runpy
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.recipes.movielens import get_preprocessed_dataset, ratings
from tests.releases import LAYOUTS, RATINGS, TITLES, files_of, folder_of, zip_of

SCHEMA = pa.schema({"mov": pa.int64(), "uid": pa.int64(), "label": pa.float32()})


def as_tensorflow_hashes(tf, rows, titles):
    users, movies, stars = zip(*rows, strict=True)
    texts = [[titles[movie] for movie in movies], [*map(str, users)]]
    hashes = tf.strings.to_hash_bucket_fast(texts, 2**63 - 1).numpy()
    return pa.table([*hashes, stars], SCHEMA)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_tensorflows_hashes_from_a_folder_or_a_zip(tf, tmp_path, layout):
    files = files_of(layout)
    folder = folder_of(tmp_path / "unzipped" / "ml", files)
    (tmp_path / "ml.zip").write_bytes(zip_of(files))
    for source in (folder, folder.parent, tmp_path / "ml.zip"):
        assert ratings(source).to_arrow() == as_tensorflow_hashes(tf, RATINGS, TITLES)


def test_a_real_release_gives_tensorflows_hashes(tf, shared_data):
    folder = shared_data / "movielens" / "ml-latest-small"
    with open(folder / "movies.csv", encoding="utf-8", newline="") as file:
        titles = {row["movieId"]: row["title"] for row in csv.DictReader(file)}
    with open(folder / "ratings.csv", newline="") as file:
        rows = [(r["userId"], r["movieId"], float(r["rating"])) for r in csv.DictReader(file)]
    assert len(rows) == 100_836
    assert ratings(folder).to_arrow() == as_tensorflow_hashes(tf, rows, titles)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_a_title_is_hashed_as_utf8_however_it_was_stored(tmp_path, encoding):
    files = files_of("1m", [(1, 73, 4)])
    files["movies.dat"] = files["movies.dat"].decode("latin-1").encode(encoding)
    assert ratings(folder_of(tmp_path, files)).head()["mov"].to_pylist() == [5456341319521406226]


def test_examples_are_what_monolith_streams(tf, tmp_path):
    dataset = ratings(folder_of(tmp_path, files_of("100k")))
    spec = {"mov": tf.int64, "uid": tf.int64, "label": tf.float32}
    parsed = tf.io.parse_example(
        [*dataset.examples()], {key: tf.io.FixedLenFeature([], kind) for key, kind in spec.items()}
    )
    assert {key: parsed[key].numpy().tolist() for key in spec} == dataset.to_arrow().to_pydict()


@pytest.fixture
def release(tmp_path):
    return folder_of(tmp_path, files_of("1m"))


def as_table(batches):
    columns = zip(
        *([batch[name].ravel() for name in SCHEMA.names] for batch in batches), strict=True
    )
    return pa.table([pa.chunked_array(chunks) for chunks in columns], SCHEMA)


def test_the_tf_dataset_has_the_originals_shapes_types_and_hashes(tf, release):
    dataset = get_preprocessed_dataset(release)
    kinds = {"mov": tf.int64, "uid": tf.int64, "label": tf.float32}
    assert dataset.element_spec == {name: tf.TensorSpec([1], kind) for name, kind in kinds.items()}
    assert dataset.cardinality() == len(RATINGS)
    for _ in range(2):
        assert as_table(dataset.as_numpy_iterator()) == as_tensorflow_hashes(tf, RATINGS, TITLES)


def test_the_tf_dataset_shards_batches_and_repeats(tf, release):
    dataset = get_preprocessed_dataset(size=str(release))
    for worker in range(3):
        batches = dataset.shard(3, worker).repeat(2).batch(4, drop_remainder=True)
        rows = RATINGS[worker::3] * 2
        assert (batches.element_spec["mov"].shape, len(batches)) == ((4, 1), len(rows) // 4)
        expected = as_tensorflow_hashes(tf, rows[: 4 * len(batches)], TITLES)
        assert as_table(batches.as_numpy_iterator()) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_tf_dataset_runs_in_a_saved_graph_as_an_estimators_input_does(tf, release):
    with tf.Graph().as_default() as graph:
        whole = get_preprocessed_dataset(release).batch(100).get_single_element()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph.as_graph_def(), name="")
        found = session.run({name: tensor.name for name, tensor in whole.items()})
    assert as_table([found]) == as_tensorflow_hashes(tf, RATINGS, TITLES)


def test_the_tf_dataset_holds_all_of_a_real_release(tf, shared_data):
    folder = shared_data / "movielens" / "ml-latest-small"
    dataset = get_preprocessed_dataset(folder)
    assert len(dataset) == 100_836
    assert as_table(dataset.batch(512).as_numpy_iterator()) == ratings(folder).to_arrow()


def test_without_tensorflow_only_the_tf_dataset_is_refused(release, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(fm.FeedmillError, match="pip install tensorflow"):
        get_preprocessed_dataset(release)
    assert ratings(release).count() == len(RATINGS)


def test_a_size_that_is_no_name_says_so():
    with pytest.raises(fm.FeedmillError, match="size must be a folder, a zip or a size"):
        get_preprocessed_dataset(1)


def test_vocab_numbers_the_commonest_first(tmp_path):
    folder = folder_of(tmp_path, files_of("latest", [(7, 1, 1), (5, 73, 2), (5, 73, 3)]))
    found = ratings(folder, ids="vocab").to_arrow().to_pydict()
    assert found == {"mov": [2, 1, 1], "uid": [2, 1, 1], "label": [1, 2, 3]}


def test_the_dataset_can_be_sent_to_another_process(tmp_path):
    dataset = ratings(folder_of(tmp_path, files_of("1m")))
    assert pickle.loads(pickle.dumps(dataset)).to_arrow() == dataset.to_arrow()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rating", "problem"),
    [
        ((1, 404, 3), "row 24: movie 404 is rated, but is not in"),
        ((1, 1, ""), 'row 24: "rating" is missing'),
        ((1, 1, "inf"), 'row 24: "rating" is infinite'),
        (("bob", 1, 3), 'row 24: column "userId" holds "bob"'),
        ((1, 1), "line 2[45]: this row has 3 fields"),
    ],
)
def test_a_bad_rating_is_an_error_with_its_place(tmp_path, layout, rating, problem):
    files = files_of(layout, [*RATINGS, rating])
    with pytest.raises(fm.FeedmillError, match=f"{next(iter(files))}, {problem}") as caught:
        ratings(folder_of(tmp_path, files)).to_arrow()
    assert "--" not in str(caught.value).splitlines()[-1]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({}, "holds no MovieLens ratings"),
        ({"ratings.dat": b"1::1::5::0\n"}, "no movies.dat beside it"),
        (files_of("1m") | files_of("latest"), "more than one set of ratings"),
        (files_of("1m") | {"movies.dat": b"1::A::x\n1::B::x\n"}, 'movie 1 is both "A" and "B"'),
        (files_of("latest") | {"movies.csv": b"movieId,name\n1,A\n"}, 'no column for "title"'),
    ],
)
def test_a_folder_that_is_no_release_says_why(tmp_path, files, problem):
    with pytest.raises(fm.FeedmillError, match=problem):
        ratings(folder_of(tmp_path, files))


def test_a_source_that_is_missing_or_no_zip_says_so(tmp_path):
    with pytest.raises(fm.FeedmillError, match='does not exist.\n.*"1m"'):
        ratings(tmp_path / "2m")
    (tmp_path / "cut.zip").write_bytes(zip_of(files_of("1m"))[:-30])
    with pytest.raises(fm.FeedmillError, match="cut short"):
        ratings(tmp_path / "cut.zip")


def test_the_example_beats_predicting_the_mean(shared_data, tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_movielens.py"))
    with pytest.warns(fm.FeedmillWarning, match="mov"):
        example["main"](shared_data / "movielens" / "ml-latest-small", tmp_path, epochs=2)
    of_mean, *_, of_model = map(float, re.findall(r"RMSE (\S+)", capsys.readouterr().out))
    assert of_model < 0.9 * of_mean
