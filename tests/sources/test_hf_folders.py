import json
import subprocess
import sys

import datasets
import fsspec
import pytest

import feedmill as fm
from tests.hugging_face import featured, stored, texts
from tests.tables import numbered, write_parquet


def rows(source, **options):
    return fm.read(source, **options).to_arrow().to_pylist()


@pytest.fixture
def used(tmp_path):
    """Saved twice, and worked on since."""
    folder = tmp_path / "saved"
    texts(50, 1000).save_to_disk(folder, num_shards=5)
    texts(30).shuffle(seed=0).save_to_disk(folder, num_shards=3)
    dataset = datasets.load_from_disk(folder)
    dataset.map(lambda row: {"more": 1}).shuffle(seed=1).filter(lambda row: row["id"] % 2)
    (folder / "tmpab_12xyz").write_bytes(next(folder.glob("cache-*")).read_bytes()[:-20])
    (folder / "README.md").write_text("# Rows")
    return folder


def test_a_saved_folder_has_just_the_rows_of_load_from_disk(used, feedmill, tmp_path):
    expected = stored(datasets.load_from_disk(used))
    assert rows(used) == rows(tmp_path) == rows(f"{used}/*") == expected
    assert feedmill("convert", used, tmp_path / "out")[0] == 0
    assert rows(tmp_path / "out") == expected
    assert feedmill("verify", used)[0] == 0


def test_a_saved_folder_reads_from_a_store(used):
    (store := fsspec.filesystem("memory")).put(str(used), "/bucket/saved", recursive=True)
    try:
        assert rows("/bucket/saved", filesystem=store) == stored(datasets.load_from_disk(used))
    finally:
        store.rm("/bucket/saved", recursive=True)


def test_shards_come_in_the_order_of_the_state(used):
    state = json.loads((used / "state.json").read_text())
    before = rows(used)
    state["_data_files"].reverse()
    (used / "state.json").write_text(json.dumps(state))
    assert rows(used) == stored(datasets.load_from_disk(used)) != before


def test_a_missing_shard_is_an_error(used):
    (used / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(fm.FeedmillError, match="data-00001-of-00003.arrow is missing"):
        fm.read(used)


@pytest.mark.parametrize("state", ["", "{}", '{"_data_files": [{"filename": "../a.arrow"}]}'])
def test_a_damaged_state_is_an_error_with_a_way_out_that_works(tmp_path, state):
    texts(4).save_to_disk(tmp_path, num_shards=2)
    (tmp_path / "state.json").write_text(state)
    with pytest.raises(fm.FeedmillError, match=r"state.json is damaged.*\n.*data-\*.arrow"):
        fm.read(tmp_path)
    assert rows(tmp_path / "data-*.arrow") == stored(texts(4))


def test_a_folder_saved_with_no_rows_says_so(tmp_path):
    texts(0).save_to_disk(tmp_path)
    with pytest.raises(fm.FeedmillError, match="saved with no rows"):
        fm.read(tmp_path)


def test_other_data_in_a_saved_folder_is_left_out_with_a_warning(used):
    write_parquet(used / "more.parquet", numbered(2))
    with pytest.warns(fm.FeedmillWarning, match='left out "more.parquet"'):
        assert len(rows(used)) == 30


def test_a_pattern_that_takes_leftovers_too_is_a_warning(used):
    with pytest.warns(fm.FeedmillWarning, match='also takes "data-00000-of-00005.arrow"'):
        assert len(rows(used / "data-*.arrow")) == 80
    assert len(rows(used / "data-*-of-00003.arrow")) == 30


def test_a_folder_of_splits_is_refused_with_their_names(tmp_path, feedmill):
    splits = texts(10).train_test_split(0.2, seed=0)
    splits.save_to_disk(tmp_path)
    with pytest.raises(fm.FeedmillError, match=f'"train", "test" .*\n.*"{tmp_path}/train"'):
        fm.read(tmp_path)
    assert rows(tmp_path / "train") == stored(splits["train"])
    assert len(rows([tmp_path / "train", tmp_path / "test"])) == 10
    assert feedmill("verify", tmp_path)[0] == 0
    with pytest.warns(fm.FeedmillWarning, match="different splits"):
        assert len(rows(tmp_path / "**/*.arrow")) == 10


def test_a_snapshot_of_the_hub_reads_through_its_links(tmp_path):
    snapshot, dataset = tmp_path / "snapshots/abc", featured()
    (snapshot / "data").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for shard in range(3):
        dataset.shard(3, shard).to_parquet(blob := tmp_path / f"blobs/{9 - shard}f")
        (snapshot / f"data/train-{shard:05}-of-00003.parquet").symlink_to(blob)
    (snapshot / "README.md").write_text("---\nconfigs: []\n---")
    (snapshot / ".gitattributes").write_text("*.parquet filter=lfs")
    assert rows(snapshot) == stored(dataset)
    assert fm.read(snapshot).to_hf().features == dataset.features


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001", "data/test-00000-of-00001"),
        ("train_sft-00000-of-00001-1a2b", "train_gen-00000-of-00001-3c4d"),
        ("train-00000-of-00001", "unsupervised-00000-of-00001"),
        ("default/train/0000", "default/validation/0000"),
        ("squad_Train", "squad_dev"),
        ("train/data-00000-of-00001", "test/data-00000-of-00001"),
        ("train/part-00000-of-00001", "test/part-00000-of-00001"),
    ],
)
def test_splits_side_by_side_are_not_mixed_in_silence(tmp_path, names):
    files = [write_parquet(tmp_path / f"{name}.parquet", numbered(2)) for name in names]
    for source in (tmp_path, tmp_path / "**/*.parquet"):
        with pytest.warns(fm.FeedmillWarning, match="different splits"):
            assert len(rows(source)) == 4
    assert len(rows(files)) == 4


@pytest.mark.parametrize(
    "names",
    [
        ("en/train-00000-of-00001", "de/train-00000-of-00001"),
        ("train", "training_2", "latest", "values", "devices"),
        ("split=train/0", "split=test/0"),
        ("cats-00000-of-00001", "trains-00000-of-00001"),
        ("train/a-00000-of-00001", "train/b-00000-of-00001"),
    ],
)
def test_files_of_one_split_give_no_warning(tmp_path, names):
    for name in names:
        write_parquet(tmp_path / "test" / f"{name}.parquet", numbered(1))
    assert len(rows(tmp_path / "test")) == len(names)


def test_features_pass_through_a_program_that_lacks_the_library(tmp_path):
    (dataset := featured()).save_to_disk(tmp_path / "saved")
    fm.read(dataset).write(tmp_path / "written")
    program = """
import sys
sys.modules["datasets"] = None
import feedmill as fm
for source in ("saved", "written"):
    for format in ("parquet", "arrow"):
        fm.read(source).write(f"{source}-{format}", format=format)
    (batch,) = fm.Loader(source, 12, columns=["grid"], framework="numpy")
    assert batch["grid"].values.values.tolist() == [i for i in range(12) for _ in range(6)]
fm.read("saved").to_hf()
"""
    done = subprocess.run(
        [sys.executable, "-Werror", "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.endswith('pip install ".[datasets]"\n')
    outputs = list(tmp_path.glob("*-*"))
    assert len(outputs) == 4
    for output in outputs:
        back = fm.read(output).to_hf()
        assert (back.features, stored(back)) == (dataset.features, stored(dataset))


@pytest.mark.slow
def test_the_library_may_be_imported_after_its_arrays_were_opened(tmp_path):
    """As to_hf imports it. Arrow then gives the library's types, where it gave plain lists."""
    featured().save_to_disk(tmp_path / "saved")
    featured().to_parquet(tmp_path / "hub")
    for format in ("parquet", "arrow"):
        fm.read(featured()).write(tmp_path / format, format=format)
    program = """
import sys
import feedmill as fm
opened = {name: fm.read(name) for name in ("saved", "hub", "parquet", "arrow")}
shuffled = {name: rows.shuffle() for name, rows in opened.items()}
assert shuffled["saved"].count() and "datasets" not in sys.modules
for name in opened:
    opened[name].to_hf().save_to_disk(f"{name}-opened")
    shuffled[name].to_hf().save_to_disk(f"{name}-shuffled")
    shuffled[name].write(f"{name}-written")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    outputs = list(tmp_path.glob("*-*"))
    assert len(outputs) == 12
    for output in outputs:
        back = fm.read(output).to_hf()
        assert back.features == featured().features
        assert sorted(stored(back), key=lambda row: row["id"]) == stored(featured())
