import json
import os
import pickle
import random
import secrets
import shutil
import warnings

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill import _native
from feedmill.columns import sizes
from feedmill.formats import files as whole_files

PETS = {"cat/1.jpg": b"c1", "cat/2.jpg": b"c2", "dog/1.jpg": b"d1"}


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read(source, **options):
    return fm.read(source, format="files", **options)


def column(dataset, name):
    return dataset.select(name).to_arrow()[name].to_pylist()


def by_path(dataset):
    return dict(zip(column(dataset, "path"), column(dataset, "bytes"), strict=True))


@pytest.fixture
def pets(tmp_path):
    return make(tmp_path / "pets", PETS)


@pytest.mark.parametrize("seed", range(5))
def test_rows_and_labels_come_in_the_order_of_a_sorted_walk_of_each_class(ram_path, seed):
    """That is how torchvision's ImageFolder orders them."""
    rng, names = random.Random(seed), ["a", "a b", "a-b", "a.b", "B", "_c", "é", "10", "9", "k=v"]
    top = ram_path / "top"
    for _ in range(80):
        path = "/".join(rng.choices(names, k=rng.randint(1, 3))) + f"/{rng.choice(names)}.jpg"
        make(top, {path: rng.randbytes(rng.randrange(50))})
    (top / "Empty").mkdir()
    (top / "linked").symlink_to(make(ram_path / "elsewhere", PETS))

    classes, expected = sorted(os.listdir(top)), []
    for label, name in enumerate(classes):
        for folder, _, files in sorted(os.walk(top / name, followlinks=True)):
            for path in (top / folder / file for file in sorted(files)):
                expected.append((str(path.relative_to(top)), path.read_bytes(), name, label))
    rows = read(top)
    assert [tuple(row.values()) for row in rows.to_arrow().to_pylist()] == expected
    assert rows.schema.names == ["path", "bytes", "folder", "label"]
    assert (rows.classes, rows.vocab_sizes) == ({"label": classes}, {"label": len(classes)})


def test_every_name_but_a_dots_is_a_plain_row(tmp_path):
    fm.read(pa.table({"a": [1]})).write(tmp_path / "own", format="csv", compression="gzip")
    plain = ["README.md", "__init__.py", "_x/_y", "day=1/a.csv", "a.dvc", "a.bin", "a.idx", "[1]"]
    make(tmp_path, {name: name.encode() for name in plain} | {"empty": b"", "_delta_log/0": b"{"})
    expected = {
        str(each.relative_to(tmp_path)): each.read_bytes()
        for each in tmp_path.rglob("*")
        if each.is_file()
    }
    make(tmp_path, {".hidden": b"", ".git/config": b"", "_x/.y": b"", "own/.\udcff": b""})
    with warnings.catch_warnings(action="error"):
        assert by_path(rows := read(tmp_path)) == expected
    assert (rows.schema.names, rows.classes) == (["path", "bytes"], {})


@pytest.mark.parametrize(
    ("source", "paths", "classes"),
    [
        ("train/cat/1.jpg", ["1.jpg"], None),
        ("train/cat/", ["1.jpg", "2.jpg"], None),
        ("train/*/*", ["_x/_1.png", *PETS], ["_x", "cat", "dog"]),
        ("train/**/*.png", ["_x/_1.png"], ["_x", "cat", "dog"]),
        ("train/[cd]*", [*PETS], ["cat", "dog"]),
        (["train/dog", "train/cat"], ["dog/1.jpg", "cat/1.jpg", "cat/2.jpg"], ["cat", "dog"]),
        (["train/dog/1.jpg", "train/cat/2.jpg"], ["dog/1.jpg", "cat/2.jpg"], ["cat", "dog"]),
        (["val", "train/LICENSE"], ["val/emu/1.jpg", "train/LICENSE"], ["train", "val"]),
    ],
)
def test_paths_start_at_the_folder_that_the_sources_share(
    tmp_path, monkeypatch, source, paths, classes
):
    monkeypatch.chdir(tmp_path)
    make(tmp_path / "train", PETS | {"LICENSE": b"", "_x/_1.png": b"", "dog/.1.jpg": b""})
    make(tmp_path / "val", {"emu/1.jpg": b""})
    assert list(by_path(rows := read(source))) == paths
    assert rows.classes.get("label") == classes


@pytest.mark.parametrize(
    "source",
    ["{n1,n2}", ["n1", "n2"], "n[12]", "{n1,n2}/**/*.JPEG", "{n1,n2}/images", "*/*/*.{JPEG,png}"],
)
def test_the_classes_do_not_depend_on_how_their_folders_are_named(tmp_path, monkeypatch, source):
    monkeypatch.chdir(make(tmp_path, {"n1/images/a.JPEG": b"", "n2/images/b.JPEG": b""}))
    with warnings.catch_warnings(action="error"):
        assert column(read(source), "folder") == ["n1", "n2"]
        assert column(read(source, classes=["n2", "n1"]), "label") == [1, 0]


@pytest.mark.parametrize("source", ["{a,b}", "{a,b}/*/*", "{a,b}/{cat,dog}"])
def test_classes_choose_between_two_levels_and_without_them_it_warns(tmp_path, source):
    make(tmp_path / "a", PETS), make(tmp_path / "b", PETS)
    with pytest.warns(fm.FeedmillWarning, match='"a", "b", and not those below them, "cat", "dog"'):
        assert read(tmp_path / source).classes == {"label": ["a", "b"]}
    with warnings.catch_warnings(action="error"):
        assert column(read(tmp_path / source, classes=["dog", "cat"]), "label") == [1, 1, 0] * 2
        assert column(read(tmp_path / source, classes=["b", "a"]), "label") == [1, 1, 1, 0, 0, 0]
    with pytest.raises(fm.FeedmillError, match='classes lacks "dog"'):
        read(tmp_path / source, classes=["cat"])


def test_a_loose_file_that_costs_images_their_labels_is_warned_of(pets, tmp_path):
    with pytest.warns(fm.FeedmillWarning, match=r"README is in no subfolder.*\n.*pets/\*/\*"):
        assert read(make(pets, {"README": b""})).classes == {}
    code = make(tmp_path / "code", {name.replace("jpg", "py"): b"" for name in [*PETS, "README"]})
    with warnings.catch_warnings(action="error"):
        assert read(pets / "*/*").classes == {"label": ["cat", "dog"]}
        assert read(code).classes == {}


def test_a_file_that_links_bring_in_twice_is_warned_of(pets, tmp_path):
    (tmp_path / "link").symlink_to(pets)
    for source in (
        [pets / "cat", tmp_path / "link/cat"],
        [pets / "cat", tmp_path / "link/cat/1.jpg"],
    ):
        with pytest.warns(fm.FeedmillWarning, match="pets/cat/1.jpg and .*link/cat/1.jpg are one"):
            read(source)
    os.link(pets / "cat/1.jpg", pets / "dog/hard.jpg")
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path / "link").count() == 4
    (pets / "dog/2.jpg").symlink_to("1.jpg")
    with pytest.warns(fm.FeedmillWarning, match="dog/2.jpg are one file"):
        assert read(pets).count() == 5


def test_a_class_label_with_the_same_names_keeps_the_classes(pets, tmp_path):
    (ours := read(pets).select("label")).write(tmp_path / "a")
    label = {"names": ["cat", "dog"], "_type": "ClassLabel"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    pq.write_table(pa.table({"label": [1]}, metadata=metadata), tmp_path / "b.parquet")
    fm.read(tmp_path / "b.parquet").write(tmp_path / "b")
    for other in ("b.parquet", "b"):
        fm.read([tmp_path / other, tmp_path / "a"]).write(tmp_path / "c", overwrite=True)
        both = fm.read(tmp_path / "c")
        assert (both.classes, both.vocab_sizes) == (ours.classes, {"label": 2})
        fm.Loader(fm.mix({"a": ours, "b": both}), 1, steps=1, framework="numpy")


def test_classes_set_the_labels_and_not_the_order(pets):
    rows = read(pets, classes=["emu", "dog", "cat"])
    assert (column(rows, "label"), column(rows, "path")) == ([2, 2, 1], list(PETS))
    assert rows.vocab_sizes == {"label": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat"]}, 'pets/dog/1.jpg is in the folder "dog", and classes lacks "dog"'),
        ({"classes": ["cat", "dog", "cat"]}, '"cat" more than once'),
        ({"classes": {"cat", "dog"}}, "in the labels' order"),
        ({"classes": {"label": ["cat", "dog"]}}, r'classes\["label"\]'),
        ({"classes": [0, 1]}, "a list of strings"),
        ({"delimiter": ","}, "cannot apply"),
        ({"types": {"path": "int64"}}, "pets/cat/1.jpg, row 1: "),
    ],
)
def test_wrong_options_are_errors(pets, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        read(pets, **options).to_arrow()


def test_classes_need_subfolders_and_the_format(pets):
    make(pets, {"a.csv": b"a\n1\n"})
    with pytest.raises(fm.FeedmillError, match=r"pets/a\.csv is in no subfolder"):
        read(pets, classes=["cat", "dog"])
    with pytest.raises(fm.FeedmillError, match='"classes" cannot apply'):
        fm.read(pets / "a.csv", classes=["cat"])


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_the_classes_follow_the_column_through_steps_and_writes(pets, tmp_path, format):
    read(pets).rename({"label": "y"}).shuffle().write(tmp_path / "a", format=format)
    fm.read(tmp_path / "a").cast({"y": "int32"}).write(tmp_path / "b", format=format)
    for rows in (fm.read(tmp_path / "a"), fm.read(tmp_path / "b")):
        assert (rows.classes, rows.vocab_sizes) == ({"y": ["cat", "dog"]}, {"y": 2})
        assert fm.Loader(rows, 1, framework="numpy").vocab_sizes == {"y": 2}
    changed = rows.map(lambda batch: pa.record_batch({"y": pc.add(batch["y"], 1)}))
    assert changed.classes == rows.hash("y").classes == {}


def test_other_classes_warn_when_read_as_one_and_cannot_be_mixed(pets, tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    read(pets).write(a)
    read(pets / "d*", classes=fm.read(a).classes["label"]).write(b)
    read(pets, classes=["dog", "cat"]).write(c)
    with warnings.catch_warnings(action="error"):
        assert fm.read([a, b]).classes == {"label": ["cat", "dog"]}
    with pytest.warns(fm.FeedmillWarning, match='different classes for "label"') as caught:
        assert fm.read([a, c]).classes == {}
    assert len(caught) == 1
    options = {"steps": 1, "framework": "numpy"}
    assert fm.Loader(fm.mix({"a": read(pets), "b": b}), 1, **options).vocab_sizes == {"label": 2}
    with pytest.raises(fm.FeedmillError, match='different classes for "label"'):
        fm.Loader(fm.mix({"a": read(pets), "c": c}), 1, **options)


def test_the_classes_are_a_class_label_to_hugging_face(pets, tmp_path):
    import datasets

    theirs = read(pets).to_hf()
    assert theirs.features["label"] == datasets.ClassLabel(names=["cat", "dog"])
    assert fm.read(theirs).classes == {"label": ["cat", "dog"]}
    fm.Loader(fm.mix({"a": read(pets), "b": theirs}), 1, steps=1, framework="numpy")
    (shard,) = read(pets).write(tmp_path / "out").shards
    loaded = datasets.Dataset.from_parquet(str(tmp_path / "out" / shard.name), cache_dir=tmp_path)
    assert loaded.features["label"].names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.symlink_to(".."), "dog/x is a link to a folder above it"),
        (lambda path: path.symlink_to("x"), "dog/x is a broken link"),
        (lambda path: path.symlink_to("gone"), "dog/x is a broken link"),
        (os.mkfifo, "dog/x is a broken link, a pipe"),
        (lambda path: path.with_name("_\udcff").touch(), r"dog/_\\xff is not UTF-8"),
        (lambda path: (path.parents[1] / "\udcff").mkdir(), r"pets/\\xff is not UTF-8"),
    ],
)
def test_what_cannot_be_a_row_is_an_error(pets, spoil, message):
    spoil(pets / "dog/x")
    with pytest.raises(fm.FeedmillError, match=message):
        read(pets)
    assert read(pets / "c*/*.jpg").count() == 2


def test_no_file_or_one_twice_is_an_error(pets):
    (pets / "emu").mkdir()
    for source, message in [
        (pets / "emu", "is an empty folder"),
        (pets / "*/*.png", "no file matches"),
        ([pets, pets / "cat/2.jpg"], "pets/cat/2.jpg is in the source twice"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            read(source)


def _same_size(path):
    path.write_bytes(b"c3")
    os.utime(path, ns=(0, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (os.unlink, "cannot be opened: No such file"),
        (lambda path: path.write_bytes(b"c"), "has changed since it was listed"),
        (lambda path: path.write_bytes(b"c22"), "has changed since it was listed"),
        (_same_size, "has changed since it was listed"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "has changed since it was listed"),
    ],
)
def test_a_file_that_changes_is_an_error_only_for_its_bytes(pets, change, message):
    rows = read(pets)
    change(pets / "cat/2.jpg")
    with pytest.raises(fm.FeedmillError, match=f"pets/cat/2.jpg {message}"):
        rows.to_arrow()
    assert rows.drop("bytes").to_arrow()["path"].to_pylist() == list(PETS)


def test_a_file_past_the_limit_has_a_path_and_no_bytes(pets):
    os.truncate(pets / "dog/1.jpg", 5 << 30)
    assert column(read(pets), "path") == list(PETS)
    assert read(pets).head(2)["bytes"].to_pylist() == [b"c1", b"c2"]
    with pytest.raises(fm.FeedmillError, match=r"dog/1\.jpg has 5,368,709,120 bytes"):
        read(pets).to_arrow()


def test_a_time_far_from_1970_is_no_fault(pets):
    os.utime(pets / "cat/1.jpg", (0, -1e9))
    os.utime(pets / "cat/2.jpg", (0, 1e10))
    assert by_path(read(pets)) == PETS


def test_the_kernel_refuses_buffers_that_do_not_fit():
    one, starts = np.ones(1, np.int64), np.arange(2)
    for arguments in [(b"", starts, one, one, bytearray(1)), (b"a", starts, one, one, bytearray())]:
        with pytest.raises(ValueError, match="do not fit"):
            _native.read_whole_files(b"", *arguments)


def test_pieces_and_batches_are_sized_by_bytes(ram_path, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(sizes, "BATCH_BYTES", 30_000)
    contents = {f"{n:02}": bytes([n]) * (150_000 if n == 10 else 10_000) for n in range(25)}
    rows = pickle.loads(pickle.dumps(read(make(ram_path, contents))))
    assert rows._pipeline.counts() == [10, 1, 10, 4]
    assert max(map(len, rows.batches())) == 3
    assert by_path(rows) == contents


def test_a_rows_fault_names_its_file_after_any_step(pets):
    rows = read(pets).filter(pc.field("path") != "cat/1.jpg").shuffle().cast({"folder": "string"})
    with pytest.raises(fm.FeedmillError, match=r"pets/dog/1\.jpg, row 1"):
        rows.filter(pc.field("label") == 1).cast({"path": "int64"}).to_arrow()


@pytest.mark.parametrize(
    "change",
    [
        lambda pets: _same_size(pets / "cat/1.jpg"),
        lambda pets: (pets / "cat/2.jpg").rename(pets / "cat/3.jpg"),
        lambda pets: (pets / "emu").mkdir(),
    ],
)
def test_a_write_is_done_until_the_files_change(pets, tmp_path, change):
    assert read(pets).write(tmp_path / "out") == read(pets).write(tmp_path / "out")
    change(pets)
    with pytest.raises(fm.FeedmillError, match="overwrite"):
        read(pets).write(tmp_path / "out")


def test_a_write_keeps_out_of_its_source(pets, tmp_path):
    with pytest.raises(fm.FeedmillError, match="is inside the source"):
        read(pets).write(pets / "_out")
    with pytest.raises(fm.FeedmillError, match="holds the input"):
        read(pets).write(tmp_path, overwrite=True)
    with pytest.raises(fm.FeedmillError, match="can be read but not written"):
        read(pets).write(tmp_path / "out", format="files")
    for pattern, dest in [("*/*.jpg", "all"), ("**/*.jpg", "all/v1")]:
        with pytest.raises(fm.FeedmillError, match='take "all" for a class'):
            read(pets / pattern).write(pets / dest)
    assert read(pets / "[cd]*/*.jpg").write(pets / "out").rows == 3
    assert read(pets / "*/*.jpg").write(pets / "cat/out").rows == 3


def test_the_preprocessor_takes_a_files_row_or_another_folder(pets, tmp_path):
    read(pets).vocab("folder").write(tmp_path / "out")
    served = fm.Preprocessor.load(tmp_path / "out")
    row = {"path": "x", "bytes": b"?", "folder": "dog", "label": 1}
    assert served.row(row) == row | {"folder": 2}
    applied = served.apply(read(pets))
    assert applied.to_arrow().equals(fm.read(tmp_path / "out").to_arrow())
    assert applied.classes == {"label": ["cat", "dog"]}


def test_a_store_gives_the_rows_that_a_disk_does(pets):
    make(pets, {"_x/deep/_a.gz": b"", "_x/.b": b"b", "dog/_manifest.json": b"{"})
    store, top = fsspec.filesystem("memory"), f"/{secrets.token_hex(4)}"
    store.put(str(pets), top, recursive=True)
    for pattern in ("", "/*/*"):
        rows = read(top + pattern, filesystem=store)
        assert rows.to_arrow().equals(read(f"{pets}{pattern}").to_arrow())
    store.pipe(f"{top}/cat/1.jpg", b"longer")
    with pytest.raises(fm.FeedmillError, match=r"cat/1\.jpg has changed"):
        rows.to_arrow()
    store.rm(top, recursive=True)


def test_shuffled_batches_mix_the_classes_even_in_a_small_window(ram_path):
    make(ram_path, {f"{label:02}/{n}": b"" for label in range(40) for n in range(60)})

    def classes_a_batch(rows, window):
        loader = fm.Loader(rows, 32, shuffle=True, window=window, framework="numpy")
        batches = list(loader)
        assert sorted(path for each in batches for path in each["path"]) == column(rows, "path")
        return np.mean([len(set(each["label"])) for each in batches])

    # A uniform shuffle gives 22.3.
    with warnings.catch_warnings(action="error"):
        assert classes_a_batch(read(ram_path), 320) > 21
        assert classes_a_batch(read(ram_path).split({"a": 0.9, "b": 0.1})["a"], 320) > 21
    with pytest.warns(fm.FeedmillWarning, match="poorly mixed"):
        assert classes_a_batch(read(ram_path), 32) < 6


def test_a_state_follows_a_copy_of_the_folder_and_no_other(ram_path):
    top = make(ram_path / "a", {f"{n // 20}/{n:02}": b"x" for n in range(40)})

    def loader(folder):
        return fm.Loader(read(folder), 8, shuffle=True, framework="numpy")

    batches = iter(first := loader(top))
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    second = loader(copy := shutil.copytree(top, ram_path / "b", copy_function=shutil.copy))
    second.load_state_dict(state)
    assert [each["path"] for each in second] == [each["path"] for each in batches]
    (copy / "0/19").rename(copy / "1/19")
    with pytest.raises(fm.FeedmillError, match="made for other data"):
        loader(copy).load_state_dict(state)


@pytest.mark.parametrize(
    "contents",
    [
        {"a.md": b"# A\n", "b/c.rst": b"C\n"},
        {"a.py": b"import os\n", "README.md": b"A\n", "b/c.cpp": b"int a;\n"},
        {"Makefile": b"all:\n\tcc a, b, c\nx,y\n", "a.c": b"int a, b;\nint c;\n"},
        {"a.html": b"<!doctype html><html></html>"},
        {"a.pdf": b"%PDF-1.4\n\0\2"},
        {"cat/1.png": b"\x89PNG\r\n\x1a\n\0\0\0\r"},
        {"a.py": b"import os\n", "b.js": b"f()\n", "data.jsonl": b'{"a": 1}\n'},
        {"a.py": b"", "b.py": b""},
    ],
)
@pytest.mark.filterwarnings("ignore:left out", "ignore:.*is named as a document")
def test_the_error_for_documents_names_the_format(tmp_path, feedmill, contents):
    with pytest.raises(fm.FeedmillError, match=r'fm.read\(\.\.\., format="files"\)'):
        fm.read(make(tmp_path, contents)).to_arrow()
    assert whole_files.AS_FILES in feedmill("head", tmp_path)[2]
    assert by_path(read(tmp_path)) == contents


@pytest.mark.parametrize(
    ("contents", "has_hint"),
    [
        ({"a.js": b"f()\ng()\n", "Makefile": b"f()\ng()\n"}, True),
        ({"a.ipynb": b'{"nbformat": 4}'}, True),
        ({"a.py": b"f()", "b.py": b"f()", "package.json": b'{"a": 1}'}, True),
        ({f"{n}.md": b"# A" for n in range(17)} | {"package.json": b'{"a": 1}'}, True),
        ({"a.py": b"f()", "a.jsonl": b'{"a": 1}'}, False),
    ],
)
def test_documents_that_give_a_table_warn_and_name_the_format(tmp_path, contents, has_hint):
    with pytest.warns(fm.FeedmillWarning) as caught:
        fm.read(make(tmp_path, contents)).count()
    assert [whole_files.AS_FILES in str(each.message) for each in caught] == [has_hint]


def test_tables_with_the_names_of_source_code_have_a_way_in(tmp_path):
    with pytest.raises(fm.FeedmillError, match='format="csv"'):
        fm.read(make(tmp_path, {"q1.sql": b"a,b\n1,2\n"}))
    assert fm.read(tmp_path, format="csv").to_arrow().to_pylist() == [{"a": 1, "b": 2}]


def test_the_commands_take_it(pets, tmp_path, feedmill):
    given = pets, "--from", "files", "--classes", "dog,cat"
    first = json.loads(feedmill("head", *given, "-n", 1, "--json", "--drop", "bytes")[1])
    assert first == {"path": "cat/1.jpg", "folder": "cat", "label": 1}
    facts = json.loads(feedmill("inspect", *given, "--json")[1])
    assert (facts["format"], facts["rows"], facts["bytes"]) == ("files", 3, 6)
    assert feedmill("inspect", *given, "--html", tmp_path / "page.html")[0] == 0
    assert feedmill("convert", *given, tmp_path / "out", "--shuffle")[0] == 0
    assert fm.read(tmp_path / "out").classes == {"label": ["dog", "cat"]}
    assert by_path(fm.read(tmp_path / "out")) == PETS
    assert feedmill("verify", *given)[0] == 2
