import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.engines import tasks
from tests.tables import write_parquet


@pytest.fixture
def root(tmp_path):
    (tmp_path / "images/cats").mkdir(parents=True)
    (tmp_path / "images/cats/a b.png").write_bytes(b"\x89\0a")
    (tmp_path / "images/empty").write_bytes(b"")
    (tmp_path / "images-private").write_bytes(b"secret")
    (tmp_path / "images/inside").symlink_to("cats/a b.png")
    (tmp_path / "images/outside").symlink_to("../images-private")
    (tmp_path / "images/up").symlink_to("..")
    os.mkfifo(tmp_path / "images/pipe")
    return tmp_path / "images"


def paths(*given):
    return fm.read(pa.table({"path": given, "n": range(len(given))}))


def test_each_row_gets_its_files_bytes(root):
    dataset = paths("cats/a b.png", None, "empty", "inside", f"{root}/cats/../empty")
    table = dataset.read_files("path", root=root).to_arrow()
    assert table.column_names == ["path", "n", "bytes"]
    assert table["bytes"].to_pylist() == [b"\x89\0a", None, b"", b"\x89\0a", b""]


def test_without_a_root_paths_start_at_the_current_folder(root, monkeypatch):
    monkeypatch.chdir(root)
    dataset = paths(b"outside", b"empty").read_files("path", into="image").select("image")
    assert dataset.to_arrow().to_pydict() == {"image": [b"secret", b""]}


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone.png", "No such file"),
        ("../images-private", "outside the root"),
        ("../gone", "outside the root"),
        ("outside", "outside the root"),
        ("up/images-private", "outside the root"),
        ("cats", "not a regular file"),
        ("pipe", "not a regular file"),
        ("a\0b", "null"),
    ],
)
def test_a_bad_path_is_an_error_with_its_row_before_anything_is_written(
    root, tmp_path, path, cause
):
    table = pa.table({"path": ["skipped", "empty", "empty", path]})
    source = fm.read(write_parquet(tmp_path / "index.parquet", table, 2))
    dataset = source.filter(pc.field("path") != "skipped").read_files("path", root=root)
    with pytest.raises(fm.FeedmillError, match=f'index.parquet, row 4: column "path" .*{cause}'):
        dataset.write(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_head_reads_no_further_than_it_must(root):
    assert paths("empty", "gone").read_files("path", root=root).head(1)["bytes"].to_pylist() == [
        b""
    ]


def test_wrong_arguments_fail_at_once(root):
    for arguments, message in [
        ({"col": "pth"}, 'Did you mean "path"'),
        ({"col": "n"}, "Name a column of paths"),
        ({"col": "path", "into": "n"}, "Choose a new name"),
        ({"col": "path", "root": root / "gone"}, "is not a folder"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            paths("empty").read_files(**arguments)


def test_tasks_batches_and_row_groups_are_sized_by_the_files(tmp_path):
    blob = np.random.default_rng(0).bytes(1 << 20)
    (tmp_path / "blob").write_bytes(blob)
    dataset = paths(*["blob"] * 100).read_files("path", root=tmp_path)
    assert max(batch.nbytes for batch in dataset.batches()) <= 8 << 20
    assert len(tasks.by_size(dataset._pipeline.piece_bytes, 1 << 20)) == 3
    (shard,) = dataset.write(tmp_path / "out", compression=None).shards
    file = pq.ParquetFile(tmp_path / "out" / shard.name)
    assert file.num_row_groups == 7
    assert file.read(["n"])["n"].to_pylist() == list(range(100))
    assert file.read_row_group(6)["bytes"][0].as_py() == blob


def test_a_changed_file_makes_another_dataset(root, tmp_path):
    dataset = paths("empty").read_files("path", root=root)
    assert dataset.write(tmp_path / "out") == dataset.write(tmp_path / "out")
    (root / "empty").write_bytes(b"new")
    dataset.write(tmp_path / "out", overwrite=True)
    assert fm.read(tmp_path / "out").to_arrow()["bytes"].to_pylist() == [b"new"]


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.string()),
        pa.large_list(pa.binary()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
    ],
)
def test_a_list_of_paths_gives_a_list_of_bytes(root, kind):
    given = pa.array([["gone"], ["inside", None, "empty"], None, [], ["inside"]], kind)[1:]
    rows = fm.read(pa.table({"paths": given})).read_files("paths", root=root)
    assert (table := rows.to_arrow()).schema == rows.schema
    assert table["bytes"].to_pylist() == [[b"\x89\0a", None, b""], None, [], [b"\x89\0a"]]


def test_a_bad_path_in_a_list_is_an_error_with_the_lists_row(root):
    with pytest.raises(fm.FeedmillError, match='row 3: column "path" names "gone"'):
        paths(["empty"] * 5, [], ["empty", "gone"]).read_files("path", root=root).count()


def test_every_file_of_a_list_counts_for_pieces_ids_and_requests(root, tmp_path):
    (root / "blob").write_bytes(bytes(1 << 20))
    rows = paths(*[["empty", *["blob"] * 3]] * 5).read_files("path", root=root)
    assert rows._pipeline.counts() == [2, 2, 1]
    assert rows.write(tmp_path / "out") == rows.write(tmp_path / "out")
    (root / "blob").write_bytes(b"new")
    with pytest.raises(fm.FeedmillError, match="overwrite"):
        rows.write(tmp_path / "out")
    served = fm.Preprocessor.load(tmp_path / "out")
    assert served.row({"path": ["blob", None], "n": 0})["bytes"] == [b"new", None]


def test_a_field_or_hugging_faces_struct_names_files_too(root, tmp_path):
    images = [{"bytes": None, "path": "inside"}, {"bytes": b"own", "path": "empty"}, None]
    rows = fm.read(pa.table({"image": images, "images": [images, None, []]}))
    for column, expected in [
        ("image", [b"\x89\0a", b"own", None]),
        ("image.path", [b"\x89\0a", b"", None]),
        ("images", [[b"\x89\0a", b"own", None], None, []]),
        ("images.path", [[b"\x89\0a", b"", None], None, []]),
    ]:
        rows.read_files(column, root=root).select("bytes").write(out := tmp_path / f"of {column}")
        assert fm.read(out).to_arrow()["bytes"].to_pylist() == expected
        first = fm.Preprocessor.load(out).row({"image": images[0], "images": images})
        assert first == {"bytes": expected[0]}


@pytest.mark.slow
def test_hugging_faces_image_folder_gets_its_bytes(tmp_path):
    import datasets

    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        (tmp_path / "pets" / name / "1.png").write_bytes(name.encode())
    theirs = datasets.load_dataset(
        "imagefolder", data_dir=str(tmp_path / "pets"), cache_dir=str(tmp_path / "cache")
    )
    ours = fm.read(tmp_path / "pets", format="files")
    rows = fm.read(theirs["train"]).read_files("image")
    assert rows.select("bytes", "label").to_arrow() == ours.select("bytes", "label").to_arrow()
    assert rows.classes == ours.classes


def test_json_of_a_path_or_a_list_of_them_gives_lists(tmp_path):
    def read(*values):
        lines = (json.dumps({"image": each}) for each in values)
        (tmp_path / "in.jsonl").write_text("\n".join(lines))
        return fm.read(tmp_path / "in.jsonl")

    for name in "aé":
        (tmp_path / name).write_text(name, "utf-8")
    rows = read("é", ["a", None, "é"], None, []).read_files("image", root=tmp_path)
    expected = [["é".encode()], [b"a", None, "é".encode()], None, []]
    assert rows.to_arrow()["bytes"].to_pylist() == expected
    for wrong in 3, {"path": "a"}, [["a"]]:
        with pytest.raises(fm.FeedmillError, match=r"in.jsonl, row 3.*takes a path, a list"):
            read("a", ["a"], wrong).read_files("image", root=tmp_path).to_arrow()
