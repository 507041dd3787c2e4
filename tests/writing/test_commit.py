"""The commit protocol, under every failure of storage and against whatever a folder may hold."""

import errno
import itertools
import json
import os
import shutil
import threading
import warnings
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.engines import tasks
from feedmill.steps import shuffle
from feedmill.storage import lease
from feedmill.storage.disk import Disk
from feedmill.storage.sink import Sink
from tests.tables import contents, numbered, write_parquet

OLD, NEW = numbered(20, start=500), numbered(90)
CALLS = {
    Disk: ["create", "move", "delete", "make_folder", "delete_folder", "sync_folder"],
    Sink: ["write", "sync"],
}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 1)
    return write_parquet(tmp_path / "in.parquet", NEW, row_group_size=30)


def fail_storage(patch, first, *, for_good):
    """Fails call number `first`; `for_good`, every later one too, as if the process had died."""
    numbers, failed = itertools.count(), []

    def failing(real):
        def call(self, *arguments):
            number = next(numbers)
            if number == first or (for_good and number > first):
                failed.append(real.__name__)
                if real.__name__ == "write" and number == first:
                    real(self, [b"".join(arguments[0])[:3]])
                raise OSError(errno.ENOSPC, "injected")
            return real(self, *arguments)

        return call

    patch.setattr(lease, "BEAT_SECONDS", 1000)
    for owner, names in CALLS.items():
        for name in names:
            patch.setattr(owner, name, failing(getattr(owner, name)))
    return failed


def what_a_reader_sees(dest):
    for part in dest.glob("part-*"):
        pq.ParquetFile(part).read(use_threads=False)  # None is half written.
    try:
        table = fm.read(dest).to_arrow()
    except fm.FeedmillError as error:
        if "is unfinished" in str(error):
            return "unfinished"
        return str(error) if any(dest.glob("part-*")) else "nothing"
    return "old" if table.equals(OLD) else "new" if table.equals(NEW) else "mixed"


@pytest.mark.slow
@pytest.mark.parametrize("for_good", [False, True])
@pytest.mark.parametrize("options", [{"shards": 3}, {"shard_size": 200}])
@pytest.mark.parametrize("over_old", [False, True])
def test_each_storage_call_may_fail(source, ram_path, for_good, options, over_old):
    def write(dest):
        return fm.read(source).write(dest, overwrite=True, workers=1, **options)

    write(ram_path / "clean")
    fm.read(OLD).write(ram_path / "old", shards=2)
    dest, clean, seen = ram_path / "out", contents(ram_path / "clean"), []
    for first in itertools.count():
        shutil.rmtree(dest, ignore_errors=True)
        if over_old:
            shutil.copytree(ram_path / "old", dest)
        with pytest.MonkeyPatch.context() as patch:
            failed = fail_storage(patch, first, for_good=for_good)
            try:
                write(dest)
            except fm.FeedmillError as error:
                assert "No space left on device" in str(error)  # noqa: PT017
            else:
                if not failed:
                    break
                # A lease that is left behind does no harm.
                assert (failed, (dest / "_lock.claims").exists()) == (["delete_folder"], True)
        seen.append(what_a_reader_sees(dest))
        write(dest)
        assert contents(dest) == clean, f"after {failed[0]}, call {first}"
    in_turn = [state for state, _ in itertools.groupby(seen)]
    assert in_turn == (["old", "new"] if over_old else ["nothing", "unfinished", "new"])


def test_another_write_tidies_up_after_a_failure_at_any_call(source, ram_path):
    other = numbered(7, start=900)
    fm.read(other).write(ram_path / "clean")
    fm.read(OLD).write(ram_path / "old", shards=2)
    for first in itertools.count():
        dest = shutil.copytree(ram_path / "old", ram_path / str(first))
        with pytest.MonkeyPatch.context() as patch:
            fail_storage(patch, first, for_good=True)
            try:
                fm.read(source).write(dest, shards=2, overwrite=True, workers=1)
                break
            except fm.FeedmillError:
                pass
        with warnings.catch_warnings(action="ignore", category=fm.FeedmillWarning):
            fm.read(other).write(dest, overwrite=True)
        assert contents(dest) == contents(ram_path / "clean")
    assert first > 30


def test_everything_is_synced_before_what_depends_on_it(source, tmp_path, monkeypatch):
    events = []

    def log(name, path_of):
        real = getattr(os, name)

        def call(*arguments):
            base = os.path.basename(path_of(*arguments))
            if not base.endswith(("-0.json", ".done")):
                events.append((name, "shard" if base.endswith(".shard") else base[:10]))
            return real(*arguments)

        monkeypatch.setattr(os, name, call)

    fm.read(OLD).write(tmp_path / "out")
    inodes = lambda: {p.stat().st_ino: p for p in [tmp_path / "out", *tmp_path.rglob("*")]}  # noqa: E731
    log("fsync", lambda fd: inodes()[os.fstat(fd).st_ino])
    log("replace", lambda old, new: new)
    log("unlink", lambda path: path)
    monkeypatch.setattr(Disk, "delete_folder", lambda self, path: None)
    fm.read(source).write(tmp_path / "out", shards=1, overwrite=True)
    mark = [("fsync", "_unfinishe"), ("replace", "_unfinishe"), ("fsync", "out")]
    assert events == [
        *[("replace", "_lock.new"), ("unlink", "_lock.old"), ("unlink", "_lock.new")],
        *mark,
        ("fsync", "shard"),
        *mark,
        *[("replace", "part-00000"), ("fsync", "out")],
        *[("fsync", "_manifest."), ("replace", "_manifest."), ("fsync", "out")],
        *[("unlink", "part-00000"), ("fsync", "out")],
        *[("unlink", "_unfinishe"), ("unlink", "_lock")],
    ]


class Interrupted:
    """A map that notes the rows that it sees, and fails at the last piece until told not to."""

    def __init__(self):
        self.failing, self.seen = True, []

    def __call__(self, batch):
        if self.failing and batch["id"][-1].as_py() == 89:
            raise RuntimeError("stopped")
        self.seen += batch["id"].to_pylist()
        return batch

    def start(self, dataset, dest, **options):
        mapped = dataset.map(self, schema=dataset.schema, version=1)
        with pytest.raises(fm.FeedmillError, match="stopped"):
            mapped.write(dest, workers=1, **options)
        self.failing, self.seen = False, []
        return mapped


@pytest.mark.parametrize("options", [{"shards": 3}, {"shards": 7}, {"shard_size": 400}])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_resumed_write_makes_only_what_is_missing(source, tmp_path, options, filtered):
    dataset = fm.read(source).filter(pc.field("id") != 3) if filtered else fm.read(source)
    function = Interrupted()
    mapped = function.start(dataset, tmp_path / "out", **options)
    staged = {path.stat().st_ino for path in tmp_path.glob("out/_staging/*/0-0-*.shard")}
    mapped.write(tmp_path / "out", **options)
    assert staged & {path.stat().st_ino for path in tmp_path.glob("out/part-*")}
    assert 0 not in function.seen
    mapped.write(tmp_path / "clean", **options)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_a_resumed_write_first_frees_the_room_of_half_written_files(source, tmp_path):
    function = Interrupted()
    mapped = function.start(fm.read(source), tmp_path / "out", shards=3)
    (staging,) = tmp_path.glob("out/_staging/*")
    half = staging / "2-0-0badf00d.shard"
    half.write_bytes(b"half")
    function.failing = True
    with pytest.raises(fm.FeedmillError, match="stopped"):
        mapped.write(tmp_path / "out", shards=3)
    assert not half.exists()
    assert list(staging.glob("0-0-*.shard"))


def test_on_a_full_disk_another_write_takes_the_room_of_an_unfinished_one(
    source, tmp_path, monkeypatch
):
    def mkdir(path, *mode):
        if staged.exists() and not os.path.exists(path):
            raise OSError(errno.ENOSPC, "")
        real(path, *mode)

    Interrupted().start(fm.read(source), tmp_path / "out", shards=3)
    real, (staged,) = os.mkdir, tmp_path.glob("out/_staging/*")
    monkeypatch.setattr(os, "mkdir", mkdir)
    with pytest.warns(fm.FeedmillWarning, match="starting over"):
        (shard,) = fm.read(OLD).write(tmp_path / "out").shards
    assert sorted(os.listdir(tmp_path / "out")) == ["_manifest.json", shard.name]


def test_a_staged_shard_that_was_damaged_is_made_again(source, tmp_path):
    mapped = Interrupted().start(fm.read(source), tmp_path / "out", shards=3)
    (staged,) = tmp_path.glob("out/_staging/*/0-0-*.shard")
    staged.write_bytes(bytes(staged.stat().st_size))
    mapped.write(tmp_path / "out", shards=3)
    assert pq.read_table(tmp_path / "out").equals(NEW)


def test_a_receipt_that_was_damaged_is_not_believed(source, tmp_path):
    mapped = Interrupted().start(fm.read(source), tmp_path / "out", shards=3)
    (receipt,) = tmp_path.glob("out/_staging/*/0-0.json")
    receipt.write_text(receipt.read_text().replace("[[0, 4]]", "[[0, 5]]"))
    mapped.write(tmp_path / "out", shards=3)
    assert fm.read(tmp_path / "out").to_arrow().equals(NEW)


def test_a_resumed_write_still_warns_of_what_finished_shards_lost(tmp_path):
    table = NEW.append_column("x", pa.array([0.1] + [0.5] * 89))
    dataset = fm.read(write_parquet(tmp_path / "in.parquet", table, 30))
    mapped = Interrupted().start(dataset, tmp_path / "out.tfrecord", shards=3)
    with pytest.warns(fm.FeedmillWarning, match='precision was lost in "x"'):
        mapped.write(tmp_path / "out.tfrecord", shards=3)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_shuffle_resumes_only_from_scratch_files_of_its_own_form(
    source, tmp_path, monkeypatch, is_older
):
    monkeypatch.setattr(shuffle, "sizes_for", lambda *_: (1, 2))
    function = Interrupted()
    mapped = fm.read(source).map(function, schema=NEW.schema, version=1).shuffle()
    with pytest.raises(fm.FeedmillError, match="stopped"):
        mapped.write(tmp_path / "out", workers=1)
    function.failing = False
    spills = list(tmp_path.glob("out/_staging/*/*.spill"))
    if is_older:
        marker = json.loads((tmp_path / "out/_unfinished").read_text())
        del marker["scratch"]
        (tmp_path / "out/_unfinished").write_text(json.dumps(marker))
    with pytest.warns(fm.FeedmillWarning, match="another version") if is_older else nullcontext():
        function.seen = []
        mapped.write(tmp_path / "out", workers=1)
    assert spills
    assert (0 in function.seen) == is_older
    assert fm.read(tmp_path / "out").to_arrow().equals(mapped.to_arrow())


def test_a_changed_input_reuses_nothing(source, tmp_path):
    function = Interrupted()
    function.start(fm.read(source), tmp_path / "out", shards=3)
    write_parquet(source, numbered(90, start=100), row_group_size=30)
    mapped = fm.read(source).map(function, schema=NEW.schema, version=1)
    with pytest.warns(fm.FeedmillWarning, match="starting over"):
        mapped.write(tmp_path / "out", shards=3)
    assert pq.read_table(tmp_path / "out").equals(numbered(90, start=100))


def test_a_pattern_cannot_read_part_of_an_unfinished_write(source, tmp_path):
    fm.read(OLD).write(tmp_path / "out")
    Interrupted().start(fm.read(source), tmp_path / "out", overwrite=True)
    assert fm.read(tmp_path / "out").to_arrow().equals(OLD)
    with pytest.raises(fm.FeedmillError, match="is unfinished"):
        fm.read(tmp_path / "out/part-*")


def test_the_same_call_again_touches_nothing(source, tmp_path, monkeypatch):
    first = fm.read(source).write(tmp_path / "out", shards=2)
    fail_storage(monkeypatch, 0, for_good=True)
    assert fm.read(source).write(tmp_path / "out", shards=2) == first


def test_the_same_call_again_restores_a_lost_shard(source, tmp_path):
    manifest = fm.read(source).write(tmp_path / "out", shards=2)
    before = contents(tmp_path / "out")
    (tmp_path / "out" / manifest.shards[1].name).unlink()
    with pytest.raises(fm.FeedmillError, match=f"{manifest.shards[1].name} is missing"):
        fm.read(tmp_path / "out")
    fm.read(source).write(tmp_path / "out", shards=2)
    assert contents(tmp_path / "out") == before


def test_another_dataset_is_kept_unless_overwritten_and_notes_always(tmp_path):
    fm.read(OLD).write(tmp_path, shards=3)
    for note in ("README.md", "todo.txt", "_SUCCESS", "run.log"):
        (tmp_path / note).write_text("a note")
    before = contents(tmp_path)
    with pytest.raises(fm.FeedmillError, match="already holds another dataset.*\n.*overwrite"):
        fm.read(NEW).write(tmp_path)
    assert contents(tmp_path) == before
    (shard,) = fm.read(NEW).write(tmp_path, overwrite=True).shards
    kept = ["README.md", "_SUCCESS", "_manifest.json", shard.name, "run.log", "todo.txt"]
    assert sorted(os.listdir(tmp_path)) == kept
    assert fm.read(tmp_path).to_arrow().equals(NEW)


@pytest.mark.parametrize("name", ["x.parquet", "part-00000", "day=1/x.csv", "000000_0"])
def test_other_data_files_are_refused_even_with_overwrite(tmp_path, name):
    write_parquet(tmp_path / name, OLD)
    before = contents(tmp_path)
    with pytest.raises(fm.FeedmillError, match=f'holds other data files.*"{name}"'):
        fm.read(NEW).write(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("source", "dest"),
    [
        ("data", "data"),
        ("data", "data/out"),
        ("data", "link"),
        ("link", "data/out"),
        ("data/part-*", "data"),
        ("data/**/*.parquet", "data/out"),
        ("data", "."),
    ],
)
def test_a_destination_in_or_around_the_source_destroys_nothing(tmp_path, source, dest):
    fm.read(OLD).write(tmp_path / "data")
    (tmp_path / "link").symlink_to("data")
    before = contents(tmp_path / "data")
    with pytest.raises(fm.FeedmillError, match="holds the input|inside the source"):
        fm.read(tmp_path / source).hash("id").write(tmp_path / dest, overwrite=True)
    assert contents(tmp_path / "data") == before


@pytest.mark.parametrize(
    ("pattern", "dest"), [("in.parquet", "out"), ("*.parquet", "out"), ("", "_out")]
)
def test_a_destination_beside_the_source_is_fine(source, tmp_path, pattern, dest):
    for _ in range(2):
        assert fm.read(tmp_path / pattern).write(tmp_path / dest).rows == 90


def test_a_file_is_no_destination(source):
    with pytest.raises(fm.FeedmillError, match="is a file"):
        fm.read(OLD).write(source, overwrite=True)
    assert pq.read_table(source).equals(NEW)


def test_names_that_lead_out_of_the_folder_are_never_deleted(source, tmp_path):
    fm.read(OLD).write(tmp_path / "out")
    marker = {"id": "..", "files": ["../in.parquet"], "moves": {}}
    (tmp_path / "out/_unfinished").write_text(json.dumps(marker))
    fm.read(NEW).write(tmp_path / "out", overwrite=True)

    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    manifest["shards"][0]["name"] = "../in.parquet"
    (tmp_path / "out/_manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(fm.FeedmillError, match="_manifest.json is damaged"):
        fm.read(OLD).write(tmp_path / "out", overwrite=True)
    assert source.exists()


def test_two_writers_in_one_process_cannot_share_a_folder(tmp_path):
    inside, go_on = threading.Event(), threading.Event()

    def pause(batch):
        inside.set()
        assert go_on.wait(30)
        return batch

    first = threading.Thread(
        target=fm.read(NEW).map(pause, schema=NEW.schema).write, args=[tmp_path]
    )
    first.start()
    try:
        assert inside.wait(30)
        with pytest.raises(fm.FeedmillError, match="another write to .* is running"):
            fm.read(OLD).write(tmp_path, overwrite=True)
    finally:
        go_on.set()
        first.join()
    assert fm.read(tmp_path).to_arrow().equals(NEW)


def test_one_row_is_not_called_rows(tmp_path):
    written = fm.read(pa.table({"id": [1]})).write(tmp_path / "out")
    assert repr(written) == "<Manifest: 1 row in 1 parquet shard>"
    with pytest.raises(fm.FeedmillError, match=r"another dataset, of 1 row\."):
        fm.read(pa.table({"id": [2]})).write(tmp_path / "out")
