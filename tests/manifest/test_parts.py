import json
import pickle
import secrets
import shutil
import threading
from dataclasses import asdict, replace

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.manifest import manifest as manifests
from feedmill.manifest import vocabularies
from feedmill.storage import LOCAL
from feedmill.storage.disk import Disk
from feedmill.writing.commit import Destination
from tests.damage import flip


def day(number, rows=10):
    return pa.table({"x": range(number * rows, (number + 1) * rows)})


def grown(folder, days, **options):
    for number in range(days):
        manifest = fm.read(day(number)).write(folder, append=True, **options)
    return manifest


def root_of(folder):
    return json.loads((folder / "_manifest.json").read_text())


def values(source, **options):
    return fm.read(source, **options).to_arrow()["x"].to_pylist()


def test_format_2_is_written_only_by_an_append_or_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 4)
    fm.read(day(0)).write(tmp_path / "four", shards=4)
    fm.read(day(0)).write(tmp_path / "five", shards=5)
    grown(tmp_path / "one day", 1)
    grown(tmp_path / "two days", 2)
    versions = {each.name: root_of(each)["format_version"] for each in tmp_path.iterdir()}
    assert versions == {"four": 1, "five": 2, "one day": 1, "two days": 2}
    assert values(tmp_path / "five") == list(range(10))


def test_the_same_large_write_again_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_LISTED", 4)
    first = fm.read(day(0)).write(tmp_path, shards=5)
    times = {each: each.stat().st_mtime_ns for each in tmp_path.rglob("*") if each.is_file()}
    for overwrite in (False, True):
        assert fm.read(day(0)).write(tmp_path, shards=5, overwrite=overwrite) == first
    assert {each: each.stat().st_mtime_ns for each in times} == times


def test_every_write_can_be_read_as_of_then_and_the_root_stays_small(ram_path):
    grown(ram_path, 23, shards=2)
    for writes in range(1, 24):
        assert values(ram_path, as_of=writes) == list(range(10 * writes))
    assert [each["writes"] for each in root_of(ram_path)["parts"]] == [16, 4, 2, 1]


def test_as_of_has_the_vocabulary_of_that_time(tmp_path):
    users = [["a", "b", "b"], ["c", "a"], ["d"]]
    for number, seen in enumerate(users):
        extend = {"extend": tmp_path / "out"} if number else {}
        fm.read(pa.table({"user": seen})).vocab("user", **extend).write(
            tmp_path / "out", append=True
        )
    assert len(list((tmp_path / "out" / "_vocab").iterdir())) == 1
    for writes, ids in enumerate([[2, 1, 0, 0], [2, 1, 3, 0], [2, 1, 3, 4]], 1):
        then = fm.read(tmp_path / "out", as_of=writes)
        assert then.vocab_sizes == {"user": max(ids) + 1}
        then.write(tmp_path / f"{writes}")
        pre = fm.Preprocessor.load(tmp_path / f"{writes}")
        assert [pre.row({"user": each})["user"] for each in "abcd"] == ids


@pytest.mark.parametrize("is_older", [False, True], ids=["with lengths", "as released"])
def test_a_vocabulary_outlives_the_appends_that_replace_its_file(tmp_path, is_older):
    def add(*users, **options):
        fm.read(pa.table({"user": users})).vocab("user", **options).write(folder, append=True)

    folder = tmp_path / "out"
    add("a", "b", "b")
    if is_older:
        root = root_of(folder)
        del root["vocabularies"]["user"]["values"]
        (folder / "_manifest.json").write_text(json.dumps(root))
    opened = [fm.read(folder)]
    add("a")
    opened.append(fm.read(folder))
    add("c", extend=folder)
    add("d", extend=folder)
    for at, then in enumerate([*opened, fm.read(folder, as_of=1), fm.read(folder, as_of=2)]):
        then.write(tmp_path / f"{at}")
        pre = fm.Preprocessor.load(tmp_path / f"{at}")
        assert [pre.row({"user": each})["user"] for each in "abcd"] == [2, 1, 0, 0]


def test_no_other_datasets_vocabulary_stands_in_for_a_lost_one(tmp_path):
    def rows(*users, **options):
        return fm.read(pa.table({"user": users})).vocab("user", **options)

    rows("a", "b").write(folder := tmp_path / "out")
    saved = vocabularies.Saved(str(folder))
    rows("x", "y").write(folder, overwrite=True)
    rows("z", extend=folder).write(folder, append=True)
    with pytest.raises(fm.FeedmillError, match="has been replaced by a later write"):
        saved.load(saved.files_for([], ["user"], False)["user"])


def test_a_lookups_table_that_an_append_has_replaced_is_not_called_damaged(tmp_path):
    for keys in (2, 3):
        side = pa.table({"x": range(keys), "y": range(keys)})
        fm.read(side.select(["x"])).lookup(side, on="x").write(tmp_path / "out", append=True)
    with pytest.warns(fm.FeedmillWarning, match="no Preprocessor.*replaced by a later write"):
        assert fm.read(tmp_path / "out", as_of=1).write(tmp_path / "then").rows == 2


@pytest.mark.parametrize("as_of", [0, -1, 1.5, True, "2"])
def test_as_of_is_a_count(tmp_path, as_of):
    grown(tmp_path, 2)
    with pytest.raises(fm.FeedmillError, match="as_of"):
        fm.read(tmp_path, as_of=as_of)


def test_as_of_needs_one_dataset_with_so_many_writes(tmp_path):
    grown(tmp_path / "a", 2)
    grown(tmp_path / "b", 1)
    assert values(tmp_path / "b", as_of=1) == list(range(10))
    with pytest.raises(fm.FeedmillError, match="as_of is 3, and .*a has had 2 writes"):
        fm.read(tmp_path / "a", as_of=3)
    for source in (tmp_path, [tmp_path / "a", tmp_path / "b"], tmp_path / "a" / "part-*", day(0)):
        with pytest.raises(fm.FeedmillError, match="as_of"):
            fm.read(source, as_of=1)


def test_the_manifest_still_has_a_list_of_all_the_shards(tmp_path):
    manifest = grown(tmp_path, 3, shards=2)
    assert type(manifest) is fm.Manifest
    assert type(manifest.shards) is list
    assert [each.name for each in manifest.shards] == sorted(p.name for p in tmp_path.glob("part*"))
    assert [each.rows for each in manifest.shards] == [5] * 6
    assert len(asdict(manifest)["shards"]) == 6
    assert replace(manifest) == manifest
    with pytest.raises(AttributeError, match="shard"):
        _ = manifest.shard


def test_a_pickled_manifest_stands_alone(tmp_path):
    pickled = pickle.dumps(grown(tmp_path / "out", 3))
    shutil.rmtree(tmp_path / "out")
    assert repr(pickle.loads(pickled)) == "<Manifest: 30 rows in 3 parquet shards>"


def test_a_pattern_or_a_name_picks_shards_of_any_write(tmp_path):
    shards = grown(tmp_path, 3).shards
    assert values(tmp_path / shards[1].name) == list(range(10, 20))
    assert values(tmp_path / "part-0000[02]*") == [*range(10), *range(20, 30)]


@pytest.mark.slow
def test_no_changed_byte_of_the_root_or_a_part_alters_a_row(ram_path, feedmill):
    grown(ram_path, 3)
    for path in [ram_path / "_manifest.json", *(ram_path / "_parts").iterdir()]:
        for at in range(0, path.stat().st_size, 23):
            flip(path, at)
            try:
                assert values(ram_path) == list(range(30))
                assert values(ram_path, as_of=2) == list(range(20))
            except fm.FeedmillError as error:
                assert path.name in str(error)  # noqa: PT017
            flip(path, at)
    assert feedmill("verify", ram_path)[0] == 0


@pytest.mark.parametrize("harm", ["head", "inputs", "cut", "gone"])
def test_verify_names_a_damaged_part_and_an_overwrite_replaces_it_all(tmp_path, feedmill, harm):
    grown(tmp_path, 3)
    path = sorted((tmp_path / "_parts").iterdir())[1]
    if harm == "cut":
        path.write_bytes(path.read_bytes()[:-1])
    elif harm == "gone":
        path.unlink()
    else:
        flip(path, 5 if harm == "head" else path.stat().st_size - 1)
    status, out, err = feedmill("verify", tmp_path)
    assert status == 1
    assert path.name in out + err
    (shard,) = fm.read(day(7)).write(tmp_path, overwrite=True).shards
    assert {each.name for each in tmp_path.iterdir()} == {"_manifest.json", shard.name}


@pytest.mark.parametrize("lost", range(4))
def test_an_overwrite_replaces_it_all_whichever_part_is_lost(tmp_path, lost):
    grown(tmp_path, 4)
    sorted((tmp_path / "_parts").iterdir())[lost].unlink()
    (shard,) = fm.read(day(7)).write(tmp_path, overwrite=True).shards
    assert {each.name for each in tmp_path.iterdir()} == {"_manifest.json", shard.name}


def noisy(batch):
    return batch.set_column(0, "x", pa.array([secrets.randbits(60)] * len(batch)))


def test_an_overwrite_by_the_first_days_call_harms_no_shard_before_it_commits(tmp_path):
    def write(number, **options):
        rows = fm.read(day(number))
        return rows.map(noisy, schema=rows.schema, version=1).write(tmp_path, **options)

    write(0)
    for _ in range(2):
        write(1, append=True)
        old = values(tmp_path)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Destination, "_missing", lambda *_, **__: ["stopped"])
            with pytest.raises(fm.FeedmillError, match="stopped"):
                write(0, overwrite=True)
        assert values(tmp_path) == old
        (shard,) = write(0, overwrite=True).shards
        assert write(0, overwrite=True).shards == write(0).shards == [shard]
        assert {each.name for each in tmp_path.iterdir()} == {"_manifest.json", shard.name}


def test_an_overwrite_leaves_nothing_of_the_appends(tmp_path):
    grown(tmp_path, 3)
    with pytest.raises(fm.FeedmillError, match="already holds another dataset, of 30 rows"):
        fm.read(day(0)).write(tmp_path)
    (shard,) = fm.read(day(0)).write(tmp_path, overwrite=True).shards
    assert {each.name for each in tmp_path.iterdir()} == {"_manifest.json", shard.name}
    assert values(tmp_path) == list(range(10))


def test_an_append_neither_lists_the_folder_nor_reads_an_old_entry(tmp_path, monkeypatch):
    grown(tmp_path, 4)
    listed, children = [], Disk.children
    monkeypatch.setattr(Disk, "children", lambda s, at: listed.append(at) or children(s, at))
    monkeypatch.setattr(manifests, "shard_of", None)
    assert fm.read(day(4)).write(tmp_path, append=True).rows == 50
    assert {str(tmp_path), str(tmp_path / "_parts")}.isdisjoint(listed)


@pytest.mark.parametrize("is_listed_first", [True, False])
def test_an_append_between_the_listing_and_the_manifest_is_no_fault(
    tmp_path, monkeypatch, is_listed_first
):
    grown(folder := tmp_path / "out", 2)
    children, pending = Disk.children, [2]

    def with_append(storage, path):
        found = children(storage, path)
        if path == str(folder) and pending:
            fm.read(day(pending.pop())).write(folder, append=True)
        return found if is_listed_first else children(storage, path)

    monkeypatch.setattr(Disk, "children", with_append)
    assert values(tmp_path) == list(range(30))
    pending.append(3)
    assert values(folder) == list(range(30))


@pytest.mark.parametrize("stop", ["make_folder", "sync_folder"], ids=["begun", "moved in"])
def test_a_pattern_or_a_name_reads_the_old_rows_while_an_append_is_unfinished(tmp_path, stop):
    old = grown(tmp_path, 2).shards
    real = getattr(Disk, stop)

    def stopping(storage, path):
        if "_staging" in path if stop == "make_folder" else path.endswith("_parts"):
            raise InterruptedError
        real(storage, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Disk, stop, stopping)
        with pytest.raises(fm.FeedmillError):
            fm.read(day(2)).write(tmp_path, append=True)
    for source in ("*.parquet", "**/part-*"):
        assert values(tmp_path / source) == list(range(20))
    assert values([tmp_path / each.name for each in old]) == list(range(20))
    if stop == "sync_folder":
        with pytest.raises(fm.FeedmillError, match="is unfinished"):
            fm.read(sorted(tmp_path.glob("part-*")))


@pytest.mark.parametrize("pattern", ["", "part-*"])
def test_readers_get_whole_days_while_appends_go_on(ram_path, pattern):
    grown(ram_path, 1)
    appender = threading.Thread(target=grown, args=(ram_path, 12))
    appender.start()
    while appender.is_alive():
        found = values(ram_path / pattern)
        assert found == list(range(len(found) // 10 * 10))
    assert manifests.load(LOCAL, str(ram_path), "")._writes == 12
