import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.hdf5.values import write_chunk
from tests.tables import contents, every_type, numbered, repeatable


def saved(path, datasets, **options):
    with h5py.File(path, "w", **options) as file:
        for name, data in datasets.items():
            file[name] = data
    return path


def test_each_dataset_is_a_column_with_its_shape(tmp_path):
    cube = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    ragged = np.array([np.array([1, 2], "i4"), np.array([], "i4")], h5py.vlen_dtype("i4"))
    datasets = {
        "big_endian": np.array([1, 2**40], ">i8"),
        "flag": np.array([True, False]),
        "nan": np.array([np.inf, 0.5]),
        "group/inner/matrix": np.eye(2, dtype=np.uint8),
        "cube": cube,
        "text": np.array(["é", ""], h5py.string_dtype()),
        "words": np.array([["a", "b"], ["c", "d"]], h5py.string_dtype()),
        "fixed": np.array([b"a\0b", b"c"]),
        "ragged": ragged,
        "record": np.array([(1, [0.5, 1]), (2, [2, 3])], [("a", "i2"), ("b", "f4", 2)]),
        "link": h5py.SoftLink("/flag"),
    }
    table = fm.read(saved(tmp_path / "model.mat", datasets, userblock_size=512)).to_arrow()
    assert np.array_equal(table["cube"].chunk(0).to_numpy_ndarray(), cube)
    assert table["group/inner/matrix"].type == pa.list_(pa.uint8(), 2)
    assert table.drop_columns("cube").to_pydict() == {
        "big_endian": [1, 2**40],
        "flag": [True, False],
        "nan": [np.inf, 0.5],
        "group/inner/matrix": [[1, 0], [0, 1]],
        "text": ["é", ""],
        "words": [["a", "b"], ["c", "d"]],
        "fixed": [b"a\0b", b"c"],
        "ragged": [[1, 2], []],
        "record": [{"a": 1, "b": [0.5, 1]}, {"a": 2, "b": [2, 3]}],
        "link": [True, False],
    }


def test_pieces_end_where_chunks_do(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 2000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(1000), chunks=(100,), compression="gzip")
    batches = list(fm.read(tmp_path / "a.h5").batches())
    assert [len(batch) for batch in batches] == [200] * 5
    assert pa.Table.from_batches(batches)["x"].to_pylist() == list(range(1000))


def test_datasets_of_other_lengths_are_refused_until_columns_chooses(tmp_path):
    path = saved(tmp_path / "a.h5", {"train/x": [1, 2], "train/y": [3, 4], "test/x": [5]})
    with pytest.raises(fm.FeedmillError, match='"test/x" has 1, "train/x" has 2.*\n.*columns='):
        fm.read(path)
    assert fm.read(path, columns=["train/*"]).count() == 2


def test_a_single_value_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(fm.FeedmillWarning, match='left out "version"'):
        assert fm.read(saved(tmp_path / "a.h5", {"x": [1], "version": 3})).schema.names == ["x"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([1j]), 'column "x" holds complex128'),
        (h5py.ExternalLink("gone.h5", "/x"), 'the link "x" leads nowhere'),
        (h5py.SoftLink("/"), "in a circle"),
        (np.array([b"a", b"\xff"], h5py.string_dtype()), 'row 2: column "x" is marked as UTF-8'),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, message):
    with pytest.raises(fm.FeedmillError, match=f"a.h5.*{message}"):
        fm.read(saved(tmp_path / "a.h5", {"x": data})).to_arrow()


def test_a_cut_file_is_named(tmp_path):
    path = saved(tmp_path / "a.h5", {"x": np.arange(1000)})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(fm.FeedmillError, match="a.h5 cannot be read as HDF5"):
        fm.read(path).to_arrow()


def test_a_real_file_equals_what_h5py_reads_and_survives_a_rewrite(shared_data, tmp_path):
    (path,) = (shared_data / "webrpg/expected").glob("*.hdf5")
    (shard,) = fm.read(path).write(tmp_path, format="hdf5").shards
    with h5py.File(path) as original, h5py.File(tmp_path / shard.name) as rewritten:
        assert set(rewritten) == set(original)
        for name, dataset in original.items():
            assert rewritten[name].dtype == dataset.dtype
            assert np.array_equal(rewritten[name], dataset)


@pytest.mark.parametrize("compression", ["auto", None])
def test_every_type_that_hdf5_holds_comes_back_as_it_was(tmp_path, compression):
    table = every_type().drop_columns(["lists", "large_list", "struct", "null"]).take([0, 2, 0])
    table = table.append_column("s", pa.array([{"a": 1, "b": {"c": [0.5]}}] * 3))
    table = table.append_column("group/x", pa.array([[1, 2]] * 3))
    fm.read(table).write(tmp_path / "a.h5", shards=4, compression=compression)
    back = fm.read(tmp_path / "a.h5").to_arrow()
    assert back.schema == table.schema
    assert back.to_pylist() == table.to_pylist()


def test_chunks_hold_whole_rows_and_h5py_reads_them(tmp_path):
    images = np.random.default_rng(0).integers(0, 9, (1001, 40, 30, 3), np.int32)
    table = numbered(1001).append_column(
        "image", pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    )
    for workers in (1, 5):
        fm.read(table).write(tmp_path / f"{workers}.hdf5", workers=workers, **repeatable("hdf5"))
    assert contents(tmp_path / "1.hdf5") == contents(tmp_path / "5.hdf5")
    (shard,) = fm.read(table).write(tmp_path / "default.hdf5", workers=5).shards
    assert shard.bytes < images.nbytes / 2
    with h5py.File(tmp_path / "default.hdf5" / shard.name) as file:
        assert (file["image"].chunks, file["image"].compression) == ((4, 40, 30, 3), "gzip")
        assert np.array_equal(file["image"], images)
        assert file["text"].asstr()[1000] == "row 1000"
        assert file["id"][:].tolist() == list(range(1001))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [0.5, None]}, 'row 2: column "x" has a null.*\n.*fill_null'),
        ({"x": [[1], None]}, r'row 2: column "x" has a null.*\n.*"x": \[\]'),
        ({"x": [[1], [2, None]]}, 'row 2: column "x" has a null'),
        ({"x": ["a", "b\0c"]}, 'row 2: column "x" has a NUL'),
        ({"x": [["a"]]}, 'column "x" is list<item: string>, which HDF5 cannot store'),
        ({"x": [1], "x/y": [2]}, 'column "x" cannot keep its name'),
        ({"/x": [1]}, 'column "/x" cannot keep its name'),
    ],
)
def test_what_hdf5_would_change_is_refused(tmp_path, columns, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table(columns)).write(tmp_path, format="hdf5")


def test_without_h5py_the_error_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(fm.FeedmillError, match=r'pip install "\.\[hdf5\]"'):
        fm.read(pd.DataFrame({"x": [1]})).write(tmp_path, format="hdf5")


def test_no_other_thread_enters_hdf5_while_a_chunk_is_written():
    entered = []

    def enter():
        if is_free := h5py._objects.phil.acquire(blocking=False):
            h5py._objects.phil.release()
        return is_free

    class Watched(io.BytesIO):
        def write(self, data):
            with ThreadPoolExecutor(1) as other:
                entered.append(other.submit(enter).result())
            return super().write(data)

    with h5py.File(Watched(), "w") as file:
        dataset = file.create_dataset("x", (2, 3), "u1", chunks=(1, 3))
        entered.clear()
        write_chunk(dataset, 1, b"abc")
        assert entered
        assert not any(entered)
        assert dataset[1].tobytes() == b"abc"


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("locking", [None, False, True, "best-effort"])
def test_a_file_that_this_process_has_open_is_read(tmp_path, mode, locking):
    with h5py.File(saved(tmp_path / "a.h5", {"x": [1, 2, 3]}), mode, locking=locking) as file:
        assert fm.read(tmp_path / "a.h5").to_arrow()["x"].to_pylist() == [1, 2, 3]
        assert file["x"][2] == 3


HOLDING = """
import sys, h5py
with h5py.File("read.h5"), h5py.File("written.h5", "w") as file:
    file.create_dataset("x", (3,), "i8", chunks=(3,))
    file.flush()
    unsaved = file["x"]
    unsaved[:] = [1, 2, 3]
    print(flush=True)
    sys.stdin.read()
"""


def test_another_process_may_read_a_file_but_not_be_writing_it(tmp_path):
    saved(tmp_path / "read.h5", {"x": [1, 2, 3]})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDING], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        assert fm.read(tmp_path / "read.h5").count() == 3
        with pytest.raises(fm.FeedmillError, match="written.h5 is open for writing.*\nClose it"):
            fm.read(tmp_path / "written.h5").to_arrow()
    assert fm.read(tmp_path / "written.h5").to_arrow()["x"].to_pylist() == [1, 2, 3]


FILLING = """
import pathlib, resource, numpy as np, pyarrow as pa, feedmill as fm
numbers = np.random.default_rng(0).integers(0, 2**62, 30_000)
table = pa.table({"number": numbers, "text": pa.array(numbers).cast(pa.string())})
most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
for room in (1000, 40_000, 200_001, 900_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
    try:
        fm.read(table).write("out", format="hdf5")
    except fm.FeedmillError as error:
        print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
fm.read(table).write("out", format="hdf5")
assert fm.read("out").to_arrow().equals(table)

# An error from a read that libhdf5 asked for must not leave it anything to free at the exit.
(shard,) = pathlib.Path("out").glob("part-*")
shard.write_bytes(bytes(shard.stat().st_size))
try:
    fm.read("out").to_arrow()
except fm.FeedmillError as error:
    print(error)
"""


def test_a_full_disk_and_damage_are_errors_after_which_python_exits_cleanly(tmp_path):
    command = [sys.executable, "-c", FILLING]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("cannot write to out: File too large") == 4
    assert "do not match the manifest's checksum" in done.stdout
