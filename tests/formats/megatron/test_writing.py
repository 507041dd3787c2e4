"""Pairs that Feedmill writes, against megatron-core's."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests.damage import flip
from tests.formats.megatron.test_reading import DTYPES
from tests.pairs import build, core, documents_in, ids_of, prefixes
from tests.tables import contents, write_parquet
from tests.writing.test_commit import fail_storage

_RANDOM = random.Random(0)
ROWS = [_RANDOM.choices(range(100), k=_RANDOM.choice([0, 1, 9, 40])) for _ in range(300)]


def tokens(rows, item="int32"):
    return fm.read(pa.table({"input_ids": pa.array(rows, pa.list_(pa.type_for_alias(item)))}))


def written(dataset, folder, **options):
    dataset.write(folder, format="megatron", **options)
    return [row for prefix in prefixes(folder) for row in documents_in(prefix)]


def dtype_in(folder):
    return np.dtype(core().IndexedDataset(str(prefixes(folder)[0])).index.dtype).name


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 2000)
    monkeypatch.setattr(sizes, "BATCH_BYTES", 700)


@pytest.mark.parametrize("dtype", DTYPES)
def test_both_files_have_the_bytes_that_megatrons_builder_gives(tmp_path, dtype):
    theirs = build(tmp_path / "theirs", [[row] for row in ROWS], dtype)
    assert written(fm.read(theirs), tmp_path / "out") == ROWS
    (ours,) = prefixes(tmp_path / "out")
    for suffix in (".bin", ".idx"):
        assert ours.with_suffix(suffix).read_bytes() == theirs.with_suffix(suffix).read_bytes()
    assert fm.read(ours).to_arrow().equals(fm.read(theirs).to_arrow())


@pytest.mark.parametrize("options", [{"shards": 4}, {"shard_size": 5000}])
def test_shards_hold_the_rows_in_order_whatever_the_workers(tmp_path, options):
    for workers in (1, 5):
        assert written(tokens(ROWS), tmp_path / str(workers), workers=workers, **options) == ROWS
    assert contents(tmp_path / "1") == contents(tmp_path / "5")
    pairs = [
        os.path.getsize(f"{each}.bin") + os.path.getsize(f"{each}.idx")
        for each in prefixes(tmp_path / "1")
    ]
    assert len(pairs) > 3
    assert max(pairs) <= options.get("shard_size", 10**6)
    for piece in fm.read(tmp_path / "1")._plan.source.pieces:
        found = [pc.list_flatten(batch["input_ids"]) for batch in piece.read(["input_ids"])]
        assert piece.tokens == sum(map(len, found))


@pytest.mark.parametrize("rows", [[], [[]] * 500, [[1], *[[]] * 500, [2], *[[]] * 500]])
def test_shards_and_blocks_may_have_no_tokens(tmp_path, feedmill, rows):
    tokens(rows).write(tmp_path, format="megatron", shards=2)
    assert ids_of(fm.read(tmp_path)) == rows
    # numpy cannot map an empty file.
    assert [row for each in prefixes(tmp_path) for row in documents_in(each, mmap=False)] == rows
    assert feedmill("verify", tmp_path)[0] == 0


@pytest.mark.parametrize("size", [300, 65_499, 65_500, 2**31])
def test_a_known_vocabulary_gets_the_type_that_megatron_picks(tmp_path, size):
    dataset = tokens(ROWS).hash("input_ids", buckets=size)
    assert written(dataset, tmp_path / "a") == ids_of(dataset)
    assert dtype_in(tmp_path / "a") == core().DType.optimal_dtype(size).__name__
    again = fm.read(tmp_path / "a")
    assert (again.to_arrow(), again.vocab_sizes) == (dataset.to_arrow(), {"input_ids": size})
    written(again.shuffle(), tmp_path / "b")
    assert dtype_in(tmp_path / "b") == dtype_in(tmp_path / "a")


@pytest.mark.parametrize("item", ["uint32", "int64", "uint64"])
def test_with_no_vocabulary_known_no_id_is_wrapped(tmp_path, item):
    rows = [[0, 65_536], [min(int(np.iinfo(item).max), 2**63 - 1)]]
    assert written(tokens(rows, item), tmp_path) == rows
    assert fm.read(tmp_path).to_arrow().equals(tokens(rows, item).to_arrow())


def test_a_map_that_changes_ids_late_is_not_trusted_to_stay_small(tmp_path):
    def shifted(batch):
        ids = batch["input_ids"].to_pylist()
        return pa.record_batch({"input_ids": [[id + 70_000 for id in row] for row in ids]})

    dataset = tokens([[1, 2]] * 9).hash("input_ids", buckets=9).map(shifted)
    assert written(dataset, tmp_path) == ids_of(dataset)


def test_an_id_that_does_not_fit_names_its_row(tmp_path):
    with pytest.raises(fm.FeedmillError, match=f"row 3: .* holds {2**63}, .* as int64"):
        written(tokens([[1], [], [2, 2**63]], "uint64"), tmp_path / "a")
    tokens([[1], [70_000]]).write(tmp_path / "in")
    path = tmp_path / "in/_manifest.json"
    claim = {"vocab_sizes": {"input_ids": 9}, "meanings": {"input_ids": {"kind": "tokenizer"}}}
    claim["meanings"]["input_ids"]["digests"] = []
    path.write_text(json.dumps(json.loads(path.read_text()) | claim))
    with pytest.raises(fm.FeedmillError, match="row 2: .* holds 70000, .* as uint16"):
        written(fm.read(tmp_path / "in"), tmp_path / "b")


def test_a_fit_that_has_run_changes_no_byte(tmp_path):
    dataset = tokens(ROWS).vocab("input_ids")
    first = dataset.write(tmp_path, format="megatron")
    assert dataset.vocab_sizes == {"input_ids": 101}
    assert dataset.write(tmp_path, format="megatron").shards == first.shards


def test_whatever_would_be_lost_is_refused_with_a_way_out_that_works(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def refused(dataset, match):
        with pytest.raises(fm.FeedmillError, match=match):
            written(dataset, folder := next(folders))
        assert not list(folder.glob("part-*"))
        return dataset

    def rows(dataset):
        return written(dataset, next(folders))

    labelled = fm.read(pa.table({"input_ids": [[1], [2]], "labels": [[-100], [2]]}))
    assert rows(refused(labelled, '"labels" would be lost.*\n.*select').select("input_ids"))
    packs = refused(tokens([[1], [2]]).pack({"input_ids": 4}), '"seq_lens".*\n.*before pack')
    assert len(rows(packs.select("input_ids"))) == 1
    other = refused(fm.read(pa.table({"ids": [[1]]})), 'the rows have "ids".*\n.*rename')
    assert rows(other.rename({"ids": "input_ids"})) == [[1]]
    null = refused(tokens([[1], None]), r'row 2: .* is null.*\n.*fill_null\({"input_ids": \[\]}\)')
    assert rows(null.fill_null({"input_ids": []})) == [[1], []]
    null = refused(tokens([[1], [], [2, None]]), "row 3: .* null inside a list.*\n.*fill_null")
    assert rows(null.fill_null({"input_ids": 0})) == [[1], [], [2, 0]]
    text = refused(tokens([["7"]], "string"), "stores a list of ids.*\n.*list<int32>")
    assert rows(text.cast({"input_ids": "list<int32>"})) == [[7]]
    refused(fm.read(pa.table({"input_ids": [1]})), "is int64, and megatron stores a list")
    refused(fm.read(build(tmp_path / "m", [[[1]]], modes=[[1]])), '"sequence_modes" would be lost')


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_damage_to_either_file_is_never_read_and_an_overwrite_mends_it(tmp_path, feedmill, suffix):
    tokens(ROWS).write(tmp_path, format="megatron")
    whole, path = contents(tmp_path), prefixes(tmp_path)[0].with_suffix(suffix)
    size = path.stat().st_size
    for at in [0, 17, 34, 34 + 4 * len(ROWS) - 1, *range(700, size, size // 5), size - 1]:
        flip(path, at)
        # The rest of an index is for Megatron, and only `verify` reads it.
        if suffix == ".bin" or at < 34 + 4 * len(ROWS):
            found = []
            with pytest.raises(fm.FeedmillError, match=f"{path} cannot be read at rows"):
                found.extend(row for b in fm.read(tmp_path).batches() for row in b[0].to_pylist())
            assert found == ROWS[: len(found)]
        status, *said = feedmill("verify", tmp_path)
        assert (status, f"{path} has the checksum" in "".join(said)) == (1, True)
        tokens(ROWS).write(tmp_path, format="megatron", overwrite=True)
        assert contents(tmp_path) == whole
    os.truncate(path, size - 1)
    with pytest.raises(fm.FeedmillError, match=f"{path} has a size of"):
        fm.read(tmp_path)


def test_an_overwrite_leaves_no_old_index_and_takes_no_pair_of_anothers(tmp_path):
    written(tokens(ROWS), tmp_path / "out", shards=3)
    assert written(tokens([[5]]), tmp_path / "out", overwrite=True) == [[5]]
    assert len(os.listdir(tmp_path / "out")) == 3
    build(tmp_path / "theirs/a", [[[1]]])
    with pytest.raises(fm.FeedmillError, match='holds other data files.*"a.idx"'):
        written(tokens([[5]]), tmp_path / "theirs", overwrite=True)


@pytest.mark.slow
def test_each_storage_call_may_fail(ram_path):
    def write(dest):
        return tokens(ROWS).write(dest, format="megatron", shards=2, overwrite=True, workers=1)

    write(ram_path / "clean")
    tokens([[5], [6]]).write(ram_path / "old", format="megatron", shards=2)
    for first in itertools.count():
        dest = shutil.copytree(ram_path / "old", ram_path / str(first))
        with pytest.MonkeyPatch.context() as patch:
            fail_storage(patch, first, for_good=True)
            try:
                write(dest)
                break
            except fm.FeedmillError:
                pass
        assert ids_of(fm.read(dest)) in ([[5], [6]], ROWS)
        write(dest)
        assert contents(dest) == contents(ram_path / "clean")
    assert first > 40


# Dies as it is about to sync the third shard's index.
_KILLED = """
import os, signal, sys
from feedmill import cli

from feedmill.engines import engine

# Even with one worker, a task that waits for the disk lets the next begin.
engine.Threads.run = lambda _, work, tasks, advance, heavy: [work(t, advance) for t in tasks]
real = os.fsync

def fsync(descriptor):
    staged = [each for _, _, names in os.walk(sys.argv[3]) for each in names]
    if sum(each.endswith(".idx.shard") for each in staged) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    real(descriptor)

os.fsync = fsync
cli.run(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_killed_write_reuses_only_the_pairs_that_are_whole(tmp_path, feedmill, monkeypatch):
    monkeypatch.undo()
    source = write_parquet(tmp_path / "in.parquet", tokens(ROWS).to_arrow(), 75)
    options, dest = ["--to", "megatron", "--shards", "4", "--workers", "1"], tmp_path / "out"
    killed = subprocess.run([sys.executable, "-c", _KILLED, "convert", source, dest, *options])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(fm.FeedmillError, match="is unfinished"):
        fm.read(dest)
    flip(next(dest.glob("_staging/*/1-0-*.idx.shard")), 500)
    status, said, _ = feedmill("convert", source, dest, *options)
    assert (status, "resuming after 75 rows" in said) == (0, True)
    feedmill("convert", source, tmp_path / "clean", *options)
    assert contents(dest) == contents(tmp_path / "clean")


def test_the_flags_that_its_errors_name_work_with_tokenize(tmp_path, feedmill):
    from tests.chats import BYTES, save_model

    (source := tmp_path / "in.csv").write_text("url,text\na,one\na,two\nb,\n")
    command = ["convert", source, tmp_path / "out", "--to", "megatron", "--dedup", "url"]
    command += ["--tokenize", "text", "--model", save_model(tmp_path / "model")]
    assert "--select input_ids" in feedmill(*command)[2]
    assert "--fill-null COLUMN=" in feedmill(*command, "--select", "input_ids")[2]
    assert feedmill(*command, "--select", "input_ids", "--fill-null", "text=")[0] == 0
    assert list(map(BYTES.decode, documents_in(*prefixes(tmp_path / "out")))) == ["one", ""]


def test_text_becomes_pairs_on_the_command_line(tmp_path, feedmill):
    from tests.chats import BYTES, save_model

    (source := tmp_path / "in.txt").write_text("one\ntwo words\n")
    model = ["--tokenize", "text", "--model", save_model(tmp_path / "model")]
    assert feedmill("convert", source, tmp_path / "out", *model, "--to", "megatron")[0] == 0
    (prefix,) = prefixes(tmp_path / "out")
    assert list(map(BYTES.decode, documents_in(prefix))) == ["one", "two words"]
    assert dtype_in(tmp_path / "out") == "uint16"
