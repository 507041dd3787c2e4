import errno
import gzip
import os
import subprocess
import sys
import tarfile

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.formats import table
from feedmill.storage.disk import Disk

ROWS = pa.table({"id": [1, 2, 3], "text": ["a,b", 'tab\tand "bar" |', "two\nlines"]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def everything():
    return sorted(os.path.join(top, n)[2:] for top, a, b in os.walk(".") for n in a + b)


def from_hdf5(name):
    with pytest.importorskip("h5py").File(name) as file:
        return pd.DataFrame({"id": file["id"][:], "text": file["text"].asstr()[:]})


def from_tar(name):
    with tarfile.open(name) as tar:
        values = [tar.extractfile(member).read().decode() for member in tar]
    return pd.DataFrame({"id": map(int, values[::2]), "text": values[1::2]})


READERS = {
    "o.parquet": pd.read_parquet,
    "o.parquet.gzip": pd.read_parquet,
    "plain": pd.read_parquet,
    "o.csv": pd.read_csv,
    "O.CSV.GZ": pd.read_csv,
    "o.tsv": pd.read_table,
    "o.tsv.gz": lambda name: duckdb.read_csv(name, sep="\t").df(),
    "o.psv": lambda name: pd.read_csv(name, sep="|"),
    "o.jsonl.gz": lambda name: pd.read_json(name, lines=True),
    "o.ndjson": lambda name: duckdb.sql(f"FROM '{name}'").df(),
    "o.feather": pd.read_feather,
    "o.h5": from_hdf5,
    "o.tar": from_tar,
    "o.tgz": from_tar,
}


@pytest.mark.parametrize("name", READERS)
def test_other_tools_open_it_by_its_name(name):
    fm.read(ROWS).write_file(name)
    assert everything() == [name]
    assert READERS[name](name).to_dict("list") == ROWS.to_pydict()
    assert "psv" in name or fm.read(name).count() == 3


@pytest.mark.slow
@pytest.mark.parametrize(("name", "compression"), [("o.tfrecord", ""), ("o.tfrecord.gz", "GZIP")])
def test_tensorflow_reads_it(tf, name, compression):
    fm.read(ROWS).write_file(name)
    records = tf.data.TFRecordDataset(name, compression_type=compression).as_numpy_iterator()
    features = [tf.train.Example.FromString(each).features.feature for each in records]
    assert [each["id"].int64_list.value[0] for each in features] == [1, 2, 3]


def test_many_blocks_of_a_shuffle_give_the_bytes_of_one_shard():
    rows = fm.read(pa.table({"id": range(20_000), "text": ["x" * 500] * 20_000})).shuffle(seed=1)
    rows.write_file("o.csv", workers=2)
    (shard,) = rows.write("dataset", format="csv", shards=1).shards
    with open("o.csv", "rb") as one, open(f"dataset/{shard.name}", "rb") as other:
        assert one.read() == other.read()


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.csv.gz", "o.feather", "o.h5"])
def test_no_rows_still_give_the_columns(name):
    fm.read(ROWS).filter(pa.compute.field("id") > 9).write_file(name)
    found = (pd.read_csv if "csv" in name else READERS[name])(name)
    assert found.to_dict("list") == {"id": [], "text": []}


def test_a_file_is_replaced_only_with_overwrite_and_keeps_its_link_and_mode():
    fm.read(ROWS).write_file("deep/er/o.csv")
    os.chmod("deep/er/o.csv", 0o600)
    os.symlink("deep/er/o.csv", "link.csv")
    with pytest.raises(fm.FeedmillError, match=r"link.csv already exists.\n.*overwrite=True"):
        fm.read(ROWS[:1]).write_file("link.csv")
    assert len(pd.read_csv("link.csv")) == 3
    fm.read(ROWS[:1]).write_file("link.csv", overwrite=True)
    assert len(pd.read_csv("deep/er/o.csv")) == 1
    assert os.path.islink("link.csv")
    assert os.stat("link.csv").st_mode & 0o777 == 0o600


def test_a_file_that_appears_meanwhile_is_not_replaced():
    def rival(batch):
        if any(name.startswith("_") for name in os.listdir()):
            pq.write_table(ROWS[:1], "o.parquet")
        return batch

    with pytest.raises(fm.FeedmillError, match="already exists"):
        fm.read(ROWS).map(rival).write_file("o.parquet")
    assert everything() == ["o.parquet"]
    assert len(pq.read_table("o.parquet")) == 1


@pytest.mark.parametrize("step", ["create", "move"])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(monkeypatch, step):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    fm.read(ROWS).write_file("o.csv")
    monkeypatch.setattr(Disk, step, full)
    with pytest.raises(fm.FeedmillError, match=r"cannot write to o\.csv: No space left"):
        fm.read(ROWS[:1]).write_file("o.csv", overwrite=True)
    assert everything() == ["o.csv"]
    assert len(pd.read_csv("o.csv")) == 3


def test_a_bad_row_leaves_nothing():
    with pytest.raises(fm.FeedmillError, match="row 2"):
        fm.read(pa.table({"tags": [[1], [None]]})).write_file("o.tfrecord")
    assert everything() == []


def test_what_a_kill_leaves_is_not_taken_for_data():
    pq.write_table(ROWS, "old.parquet")
    code = (
        "import os, feedmill as fm; from feedmill.storage.disk import Disk\n"
        "Disk.move = lambda *_: os.kill(os.getpid(), 9)\n"
        "fm.read('old.parquet').write_file('new.parquet')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert len(left := everything()) > 1
    assert [name for name in left if table.by_suffix(name)] == ["old.parquet"]
    assert fm.read(".").count() == len(pq.read_table(".")) == 3
    assert duckdb.sql("SELECT count(*) FROM '**/*.parquet'").fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("o.csv", {"shards": 2}, "cannot be cut into shards.\nLeave out shards="),
        ("o.csv", {"shard_size": "1MB"}, "Leave out shard_size= or --shard-size"),
        ("o.csv", {"append": True}, "cannot be appended to"),
        ("o.csv", {"engine": "ray"}, "one machine"),
        ("o.csv", {"overwite": True}, 'no option "overwite".*"overwrite"'),
        ("o.bin", {"format": "megatron"}, "a pair of files"),
        ("o.csv.zst", {}, "named for zstd, and csv takes"),
        ("o.parquet.zip", {}, "Leave .zip out of the name"),
        ("o.xlsx", {}, "no format that Feedmill writes"),
        ("o.gz", {}, "no format that Feedmill writes"),
        ("o.arrow.zst", {}, "Leave .zst out of the name"),
        ("o.h5.gz", {}, "Leave .gz out of the name"),
        ("o.arrows", {}, "stream format"),
        ("o.txt", {}, "read but not written"),
        ("o.csv/", {}, "not the name of a file"),
        ("", {}, "not the name of a file"),
        (None, {}, "must be the path of a file"),
    ],
)
def test_what_one_file_cannot_be_is_refused(name, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(ROWS).write_file(name, **options)
    assert everything() == []


def test_a_folder_a_pipe_and_a_datasets_own_files_are_left_alone():
    (shard,) = fm.read(ROWS).write("one.csv").shards
    os.mkfifo("pipe.csv")
    before = everything()
    for name, message in [
        ("one.csv", "is a folder"),
        ("pipe.csv", "is a pipe or a device"),
        (f"one.csv/{shard.name}", "in a dataset's folder"),
        ("one.csv/samples/a.csv", "in a dataset's folder"),
        ("pipe.csv/below.csv", "cannot write to"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            fm.read(ROWS).write_file(name, overwrite=True)
    assert everything() == before


def test_it_never_replaces_or_joins_its_input():
    fm.read(ROWS).write_file("in/a.csv")
    os.symlink("in/a.csv", "link.csv")
    for source, name in [
        (fm.read("in/a.csv"), "in/a.csv"),
        (fm.read("in/a.csv"), "link.csv"),
        (fm.read("in"), "in/b.csv"),
        (fm.read("in/*.csv"), "in/b.csv"),
        (fm.read("in", format="files"), "in/b.parquet"),
    ]:
        with pytest.raises(fm.FeedmillError, match="never replaces or joins its own input"):
            source.write_file(name, overwrite=True)
    fm.read("in/*.csv").write_file("in/b.jsonl.gz")
    with gzip.open("in/b.jsonl.gz") as file:
        assert len(file.readlines()) == 3


def test_a_vocabulary_that_is_saved_nowhere_gets_a_warning():
    numbered = fm.read(ROWS).vocab("text")
    with pytest.warns(fm.FeedmillWarning, match='the vocabulary of "text" is not saved'):
        numbered.write_file("lost.csv")
    numbered.write("kept")
    fm.read("kept").write_file("a.csv")
    fm.read(ROWS).vocab("text", using="kept").write_file("b.csv")
    assert pd.read_csv("a.csv").equals(pd.read_csv("lost.csv"))


def test_a_file_system_that_is_not_a_bucket_takes_it_too():
    memory = pytest.importorskip("fsspec").filesystem("memory")
    top = f"/single-{os.getpid()}"
    fm.read(ROWS).write_file(f"{top}/o.csv", filesystem=memory)
    assert memory.ls(top, detail=False) == [f"{top}/o.csv"]
    assert pd.read_csv(memory.open(f"{top}/o.csv")).to_dict("list") == ROWS.to_pydict()
    memory.rm(top, recursive=True)
