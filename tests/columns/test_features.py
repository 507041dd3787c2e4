import subprocess
import sys

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from datasets import Array2D, ClassLabel, Features, List, Value

import feedmill as fm
from feedmill.columns import sizes
from tests.hugging_face import FEATURES, featured, labelled, stored


def with_metadata(path, text):
    pq.write_table(pa.table({"label": [0, 1]}, metadata={"huggingface": text}), path)
    return path


def opened(source, folder):
    if source == "folder":
        featured().save_to_disk(folder / "in")
    elif source == "parquet":
        featured().to_parquet(folder / "in")
    return fm.read(featured() if source == "object" else folder / "in")


@pytest.mark.parametrize("format", [None, "parquet", "arrow"])
@pytest.mark.parametrize("source", ["object", "folder", "parquet"])
def test_features_outlast_the_steps_that_leave_their_columns_alone(tmp_path, source, format):
    rows = opened(source, tmp_path).filter(pc.field("id") != 3).shuffle()
    rows = rows.split({"a": 0.9, "b": 0.1})["a"].cast({"label": "int64"})
    rows = rows.map(lambda batch: batch.append_column("copy", batch["image"])).drop("image")
    rows = rows.rename({"copy": "image"}).select(list(FEATURES))
    if format:
        rows.write(tmp_path / "out", format=format, shards=2)
        rows = fm.read(tmp_path / "out")
    back = rows.to_hf()
    assert back.features == FEATURES
    assert len(back) > 6
    assert stored(back) == stored(featured().select(back["id"]))
    assert back[0]["image"].getpixel((0, 0)) == back[0]["id"]


@pytest.mark.parametrize("format", ["jsonl", "tfrecord"])
def test_the_manifest_keeps_features_in_other_formats(tmp_path, format):
    dataset = featured().select_columns(["label", "grid"])
    fm.read(dataset).write(tmp_path, format=format)
    back = fm.read(tmp_path).to_hf()
    assert (back.features, stored(back)) == (dataset.features, stored(dataset))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_the_library_finds_the_features_in_our_shards(tmp_path, format):
    fm.read(featured()).write(tmp_path / "out", format=format, shards=2)
    files = sorted(map(str, tmp_path.glob("out/part-*")))
    back = datasets.load_dataset(format, data_files=files, cache_dir=tmp_path / "cache")["train"]
    assert (back.features, stored(back)) == (FEATURES, stored(featured()))


CHANGES = {
    "cast": lambda rows: rows.cast({"label": "int8"}).cast({"label": "int64"}),
    "fill_null": lambda rows: rows.fill_null({"label": 7}),
    "hash": lambda rows: rows.hash("label", buckets=2),
    "vocab": lambda rows: rows.vocab("label").cast({"label": "int64"}),
    "map": lambda rows: rows.map(lambda batch: batch.set_column(0, "label", pc.add(batch[0], 1))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_that_changes_a_column_drops_its_feature(change):
    rows = CHANGES[change](fm.read(featured().select_columns(["label", "tags"])))
    assert rows.to_hf().features == {"label": Value("int64"), "tags": FEATURES["tags"]}


def test_packs_have_no_features():
    packs = fm.read(featured().select_columns(["label", "grid"])).pack({"label": 4}).to_hf()
    assert packs.features["grid"] == List(List(List(Value("float32"))))


def test_a_map_that_changes_only_late_rows_drops_the_feature(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 500)
    features = Features({"label": ClassLabel(names=["a", "b"]), "grid": Array2D((1, 1), "int8")})
    columns = {"label": [0] * 2999 + [1], "grid": [[[0]]] * 2999 + [[[1]]]}

    def zeroed(batch):
        return batch.take([0] * len(batch))

    rows = fm.read(datasets.Dataset.from_dict(columns, features)).map(zeroed)
    rows.write(tmp_path)
    (shard,) = tmp_path.glob("part-*")
    for back in (rows.to_hf(), fm.read(tmp_path).to_hf()):
        assert back.features == {"label": Value("int64"), "grid": List(List(Value("int8")))}
        assert stored(back) == [{"label": 0, "grid": [[0]]}] * 3000
    assert not pq.read_schema(shard).metadata


def test_a_map_hands_on_an_array_that_holds_nan():
    features = Features({"grid": Array2D((1, 1), "float32")})
    rows = fm.read(datasets.Dataset.from_dict({"grid": [[[float("nan")]]]}, features))
    assert rows.map(lambda batch: batch).to_hf().features == features


def test_a_hash_of_labels_means_the_same_as_one_of_plain_numbers(tmp_path):
    fm.read(labelled(["a", "b"])).hash("label", buckets=9).write(tmp_path / "a")
    fm.read(pa.table({"label": [1]})).hash("label", buckets=9).write(tmp_path / "b")
    assert fm.read(tmp_path).vocab_sizes == {"label": 9}


@pytest.mark.parametrize("format", ["theirs", "ours", "saved"])
@pytest.mark.parametrize(
    "other", [labelled(["b", "a"]), datasets.Dataset.from_dict({"label": [1, 0]})]
)
def test_files_with_other_names_of_labels_are_a_warning(tmp_path, format, other):
    for number, dataset in enumerate([labelled(["a", "b"]), labelled(["a", "b"]), other]):
        save = {"theirs": dataset.to_parquet, "ours": fm.read(dataset).write}
        save.get(format, dataset.save_to_disk)(tmp_path / f"p{number}")
    with pytest.warns(fm.FeedmillWarning, match='"label" has another .*/p0.* than in .*/p2'):
        assert fm.read(tmp_path).to_hf().features == {"label": Value("int64")}
    assert fm.read(tmp_path / "p[01]").to_hf().features["label"].names == ["a", "b"]
    assert fm.read(tmp_path / "p[01]", types={"label": "int8"}).to_hf().features == {
        "label": Value("int8")
    }


def test_labels_that_were_aligned_read_as_one(tmp_path):
    labelled(["a", "b"]).to_parquet(tmp_path / "0.parquet")
    aligned = labelled(["b", "a"]).align_labels_with_mapping({"a": 0, "b": 1}, "label")
    aligned.to_parquet(tmp_path / "1.parquet")
    both = fm.read(tmp_path).to_hf()
    assert both.features["label"].int2str(list(both["label"])) == list("abba")


def test_a_vocabulary_of_labels_warns_of_other_names(tmp_path):
    fm.read(labelled(["a", "b"])).vocab("label").write(tmp_path)
    for same in (labelled(["a", "b"]), pa.table({"label": [0, 1]})):
        assert fm.read(same).vocab(using=tmp_path).to_arrow() == fm.read(tmp_path).to_arrow()
    with pytest.warns(fm.FeedmillWarning, match="may hold other ids"):
        fm.read(labelled(["b", "a"])).vocab(using=tmp_path)


def test_an_older_librarys_spelling_is_the_same_feature(tmp_path):
    old = '{"num_classes": 2, "names": ["a", "b"], "id": null, "_type": "ClassLabel"}'
    with_metadata(tmp_path / "a.parquet", f'{{"info": {{"features": {{"label": {old}}}}}}}')
    labelled(["a", "b"]).to_parquet(tmp_path / "b.parquet")
    pq.write_table(pa.table({"other": [1]}), tmp_path / "c.parquet")
    assert fm.read(tmp_path).to_hf().features["label"].names == ["a", "b"]


@pytest.mark.parametrize("text", ["", "[]", '{"info": {"features": {"label": 3}}}', b"\xff"])
def test_metadata_that_makes_no_sense_does_not_stop_a_read(tmp_path, text):
    assert fm.read(with_metadata(tmp_path / "a.parquet", text)).to_hf()["label"] == [0, 1]


@pytest.mark.parametrize("kind", ["Image", "Hologram"])
def test_a_feature_that_does_not_fit_is_left_out_with_a_warning(tmp_path, kind):
    text = f'{{"info": {{"features": {{"label": {{"_type": "{kind}"}}}}}}}}'
    with pytest.warns(fm.FeedmillWarning, match='"label" comes without its Hugging Face feature'):
        assert fm.read(with_metadata(tmp_path / "a.parquet", text)).to_hf()["label"] == [0, 1]


def test_arrays_go_to_pandas():
    frame = fm.read(featured(3)).to_pandas()
    assert [row.tolist() for row in frame["strip"][1]] == [[1, -1], [1, -1]]


def test_arrays_load_as_lists_or_once_cast_as_tensors():
    rows = fm.read(featured(4))
    (batch,) = fm.Loader(rows, 4, columns=["strip"], framework="numpy")
    assert batch["strip"].offsets.tolist() == [0, 1, 3, 6, 7]
    dense = rows.cast({"grid": pa.list_(pa.list_(pa.float32(), 3), 2)})
    (batch,) = fm.Loader(dense, 4, columns=["grid"], framework="numpy")
    assert batch["grid"].tolist() == list(featured(4)["grid"])


def test_the_fields_that_are_kept_keep_their_features(tmp_path):
    featured().save_to_disk(tmp_path)
    rows, boxes = fm.read(tmp_path), FEATURES["boxes"].feature
    chosen = {"boxes.kind": List(boxes["kind"]), "pair.left": FEATURES["pair"]["left"]}
    for source in rows.select(list(chosen)), fm.read(tmp_path, columns=list(chosen)):
        assert source.to_hf().features == chosen
    left = rows.drop("boxes.mask", "pair.note", "image.path").to_hf().features
    assert left["boxes"] == List({"kind": boxes["kind"]})
    assert left["pair"] == {"left": chosen["pair.left"], "_type": Value("string")}
    assert left["image"] == {"bytes": Value("binary")}
    assert rows.select("image.bytes").to_hf().features == {"image.bytes": Value("binary")}


def test_arrays_written_with_and_without_the_library_are_read_together(tmp_path):
    (dataset := featured().select_columns(["grid", "boxes"])).to_parquet(tmp_path / "in.parquet")
    fm.read(tmp_path / "in.parquet").write(tmp_path / "with")
    program = "import feedmill as fm; fm.read('in.parquet').write('without')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for order in ("with", "without"), ("without", "with"):
        back = fm.read([tmp_path / name for name in order]).to_hf()
        assert (back.features, stored(back)) == (dataset.features, stored(dataset) * 2)


def test_a_list_of_datasets_is_told_how_to_join_them():
    with pytest.raises(fm.FeedmillError, match="concatenate_datasets"):
        fm.read([featured(), featured()])
