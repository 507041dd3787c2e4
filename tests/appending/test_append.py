"""An append's commit: every format, every failure, two writers, and stores."""

import itertools
import shutil
import signal
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.engines import tasks
from feedmill.formats import table
from feedmill.writing import write
from tests.tables import contents, numbered, storable, write_parquet
from tests.writing.test_commit import fail_storage
from tests.writing.test_kill import DIE_AT

OLD, NEW = numbered(20), numbered(90, start=20)
ALL = pa.concat_tables([OLD, NEW])
V1 = Path(__file__).parents[1] / "stored" / "v1"
WRITABLE = [(each.name, c) for each in table.FORMATS.values() for c in each.compressions]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    return write_parquet(tmp_path / "in.parquet", NEW, row_group_size=30)


@pytest.mark.parametrize(("format", "compression"), WRITABLE)
def test_every_format_grows_in_its_own_way_and_keeps_its_shards(
    tmp_path, feedmill, format, compression
):
    if format == "hdf5":
        pytest.importorskip("h5py")
    days = [storable(numbered(5, start=5 * day), format) for day in range(3)]
    first = fm.read(days[0]).write(tmp_path, format=format, compression=compression, shards=2)
    before = {name: each for name, each in contents(tmp_path).items() if "part-" in str(name)}
    for day in days[1:]:
        manifest = fm.read(day).write(tmp_path, append=True, shards=2)
    assert fm.read(tmp_path).to_arrow().equals(pa.concat_tables(days))
    assert contents(tmp_path).items() >= before.items()
    names = [shard.name for shard in manifest.shards]
    assert [name[:10] for name in names] == [f"part-{n:05}" for n in range(6)]
    assert {name.partition(".")[2] for name in names} == {first.shards[0].name.partition(".")[2]}
    assert feedmill("verify", tmp_path)[0] == 0


@pytest.mark.parametrize("name", ["arrow", "csv", "jsonl", "parquet", "tfrecord", "packed"])
@pytest.mark.filterwarnings("ignore:.*no longer balanced")
def test_a_dataset_of_the_first_release_takes_an_append(tmp_path, feedmill, name):
    dest = shutil.copytree(V1 / name, tmp_path / name)
    old = fm.read(dest).to_arrow()
    with pytest.warns(fm.FeedmillWarning, match="nothing can be skipped"):
        fm.read(old[:2]).write(dest, append=True)
    assert fm.read(dest).to_arrow().to_pylist() == old.to_pylist() + old[:2].to_pylist()
    assert feedmill("verify", dest)[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "csv"}, 'has the format "tfrecord", and an append cannot add "csv"'),
        ({"compression": None}, 'has the compression "gzip"'),
        ({"record": "example"}, 'has the record "sequence"'),
        ({"overwrite": True}, "Leave one of them out"),
        ({"shards": 0}, "shards"),
    ],
)
def test_an_option_that_the_dataset_contradicts_is_an_error(tmp_path, options, message):
    own = {"format": "tfrecord", "compression": "gzip", "record": "sequence"}
    fm.read(pa.table({"ids": [[1]]})).write(tmp_path, **own)
    rows = fm.read(pa.table({"ids": [[2, 3]]}))
    with pytest.raises(fm.FeedmillError, match=message):
        rows.write(tmp_path, append=True, **options)
    rows.write(tmp_path, append=True, compression_level=9)
    fm.read(pa.table({"ids": [[4]]})).write(tmp_path, append=True, **own)
    assert fm.read(tmp_path).to_arrow()["ids"].to_pylist() == [[1], [2, 3], [4]]


def test_a_wrong_first_call_leaves_no_folder(tmp_path):
    with pytest.raises(fm.FeedmillError, match="no format"):
        fm.read(OLD).write(tmp_path / "out", append=True, format="nope")
    assert not list(tmp_path.iterdir())


def test_megatrons_pairs_keep_their_width(tmp_path):
    def add(ids):
        rows = fm.read(pa.table({"input_ids": [ids]})).hash("input_ids", buckets=99)
        return rows.write(tmp_path, format="megatron", append=True)

    add([1])
    assert [shard.bytes for shard in add([2, 3]).shards] == [2, 4]


def test_the_keys_of_tars_stay_unique_and_in_order(tmp_path):
    for day in range(3):
        fm.read(numbered(4, start=4 * day)).write(
            tmp_path, format="webdataset", shards=2, append=True
        )
    keys = []
    for path in sorted(tmp_path.glob("*.tar")):
        with tarfile.open(path) as tar:
            keys += [name for name in tar.getnames() if name.endswith(".id")]
    assert (len(keys), keys) == (12, sorted(set(keys)))


def test_an_overwrite_replaces_everything_and_forgets_the_inputs(source, tmp_path):
    fm.read(OLD).write(dest := tmp_path / "out")
    fm.read(source).write(dest, append=True)
    for folder in (dest, tmp_path / "clean"):
        fm.read(OLD).write(folder, overwrite=True, shards=2)
    assert contents(dest) == contents(tmp_path / "clean")
    assert fm.read(source).write(dest, append=True).rows == len(ALL)
    assert pq.read_table(dest).equals(ALL)


def test_an_append_reads_no_entry_of_an_old_shard(source, tmp_path):
    for rows in (OLD, NEW):
        fm.read(rows).write(tmp_path / "out", append=True)
    assert "shards" not in vars(fm.read(source).write(tmp_path / "out", append=True))


def extended(source, dest):
    return fm.read(source).vocab(extend=dest).write(dest, append=True, shards=3, workers=1)


@pytest.mark.slow
@pytest.mark.parametrize(("for_good", "writes"), [(True, 1), (False, 2)])
def test_each_storage_call_may_fail(source, ram_path, feedmill, for_good, writes):
    old, dest, seen = ram_path / "old", ram_path / "out", []
    for rows in [OLD] if writes == 1 else [OLD[:5], OLD[5:]]:
        saved = {"extend": old} if old.exists() else {}
        fm.read(rows).normalize("id").vocab("text", **saved).write(old, append=True)

    def add():
        rows = fm.read(source).normalize("id").vocab(extend=dest)
        rows.write(dest, append=True, shards=3, workers=1)

    def texts():
        ids = fm.read(dest).to_arrow()["text"].to_pylist()
        return fm.Preprocessor.load(dest).decode("text", ids)

    shutil.copytree(old, dest)
    add()
    clean = contents(dest)
    for first in itertools.count():
        shutil.rmtree(dest)
        shutil.copytree(old, dest)
        with pytest.MonkeyPatch.context() as patch:
            failed = fail_storage(patch, first, for_good=for_good)
            try:
                add()
            except fm.FeedmillError as error:
                assert "No space left on device" in str(error)  # noqa: PT017
        if not failed:
            break
        seen.append(len(found := texts()))
        assert found == ALL["text"].to_pylist()[: len(found)]
        add()
        assert contents(dest) == clean, f"after {failed[0]}, call {first}"
    assert [rows for rows, _ in itertools.groupby(seen)] == [len(OLD), len(ALL)]
    assert feedmill("verify", dest)[0] == 0


@pytest.mark.slow
def test_another_day_tidies_up_after_a_failure_at_any_call(source, ram_path, feedmill):
    other = numbered(7, start=900)
    fm.read(OLD).write(ram_path / "old")
    for first in itertools.count():
        dest = shutil.copytree(ram_path / "old", ram_path / str(first))
        with pytest.MonkeyPatch.context() as patch:
            fail_storage(patch, first, for_good=True)
            try:
                fm.read(source).write(dest, shards=2, append=True, workers=1)
                break
            except fm.FeedmillError:
                pass
        before = fm.read(dest).to_arrow()
        with warnings.catch_warnings(action="ignore", category=fm.FeedmillWarning):
            fm.read(other).write(dest, append=True)
        assert pq.read_table(dest).equals(pa.concat_tables([before, other]))
        assert feedmill("verify", dest)[0] == 0
    assert first > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "nth", "rows"), [("write", 2, 20), ("replace", 5, 20), ("rmdir", 1, 110)]
)
def test_a_real_kill_leaves_the_old_rows_or_all(source, tmp_path, function, nth, rows):
    fm.read(OLD).write(dest := tmp_path / "out")
    program = DIE_AT.replace("overwrite=True", "append=True")
    killed = subprocess.run([sys.executable, "-c", program, source, dest, function, str(nth)])
    assert killed.returncode == -signal.SIGKILL
    assert fm.read(dest).to_arrow().equals(ALL[:rows])
    fm.read(source).write(dest, shards=3, append=True)
    assert pq.read_table(dest).equals(ALL)


def test_a_stopped_append_resumes_without_redoing_finished_shards(source, tmp_path, monkeypatch):
    fm.read(OLD).write(dest := tmp_path / "out")
    real, made = write.record_shard, []

    def stopping(*arguments):
        real(*arguments)
        made.append(1)
        if len(made) == 2:
            raise InterruptedError

    monkeypatch.setattr(write, "record_shard", stopping)
    with pytest.raises(fm.FeedmillError):
        fm.read(source).write(dest, append=True, shards=3, workers=1)
    fm.read(source).write(dest, append=True, shards=3, workers=1)
    assert (len(made), fm.read(dest).to_arrow()) == (3, ALL)


@pytest.mark.parametrize("on_store", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_second_appender_is_refused_and_then_loses_nothing(request, tmp_path, on_store):
    dest = (request.getfixturevalue("bucket") if on_store else tmp_path) / "out"
    fm.read(OLD).write(dest)
    second, refused = fm.read(NEW[40:]), []

    def first():
        with pytest.raises(fm.FeedmillError, match=r"another write to .* is running"):
            second.write(dest, append=True)
        refused.append(fm.read(dest).count())
        yield from NEW[:40].to_batches()

    fm.read(pa.RecordBatchReader.from_batches(NEW.schema, first())).write(dest, append=True)
    second.write(dest, append=True)
    assert (refused, fm.read(dest).to_arrow()) == ([len(OLD)], ALL)


@pytest.mark.slow
def test_a_store_grows_as_a_disk_does_and_knows_a_file_that_came_from_one(bucket, source, tmp_path):
    for dest in (tmp_path / "out", bucket / "out"):
        fm.read(OLD).vocab("text").write(dest, append=True)
        extended(source, dest)
    assert bucket.contents("out") == contents(tmp_path / "out")
    bucket.put("days/1.parquet", source.read_bytes())
    bucket.put_parquet("days/2.parquet", numbered(3, start=110))
    assert extended(bucket / "days", bucket / "out").vocab_sizes == {"text": 114}
    assert extended(bucket / "days", bucket / "out").rows == 113
    bucket.put_parquet("days/2.parquet", numbered(4, start=110))
    with pytest.raises(fm.FeedmillError, match=r"days/2\.parquet has changed"):
        extended(bucket / "days", bucket / "out")
