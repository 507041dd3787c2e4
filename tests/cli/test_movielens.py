import errno
import fcntl
import os
import re
import resource
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.recipes.movielens import parts, ratings
from feedmill.storage import LOCAL, lease
from tests.damage import failing
from tests.releases import RATINGS, TITLES, files_of, folder_of
from tests.saved import blocks_of
from tests.tables import contents


@pytest.fixture
def source(tmp_path):
    return folder_of(tmp_path / "ml", files_of("1m"))


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "out"


def dealt(dataset, shards):
    lines = [
        f"{mov},{uid},{label}\n"
        for mov, uid, label in zip(*dataset.to_arrow().to_pydict().values(), strict=True)
    ]
    return {f"part_{n}.csv": "".join(lines[n::shards]).encode() for n in range(shards)}


def test_the_default_is_four_files_as_monolith_reads_them(feedmill, tmp_path, dest):
    source = folder_of(tmp_path / "ml", files_of("1m", [(1, 73, 4)]))
    status, out, error = feedmill("movielens", source, dest)
    assert (status, error) == (0, "")
    assert "wrote 1 row in 4 CSV files" in out
    assert contents(dest) == dealt(ratings(source), 4)
    assert (dest / "part_0.csv").read_text().startswith("5456341319521406226,")
    assert (dest / "part_0.csv").read_text().endswith(",4.0\n")


@pytest.mark.parametrize("shards", [1, 3, 11, 30])
def test_row_i_is_in_file_i_mod_n_across_batches(feedmill, source, dest, monkeypatch, shards):
    monkeypatch.setattr(parts, "_HELD_BYTES", 300)
    with blocks_of(100):
        assert feedmill("movielens", source, dest, "--shards", shards)[0] == 0
    assert contents(dest) == dealt(ratings(source), shards)


def test_there_may_be_more_shards_than_open_files(feedmill, source, dest):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Other tests' libraries may have left many open in this process.
    most = len(os.listdir("/dev/fd")) + 250
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        assert feedmill("movielens", source, dest, "--shards", 300)[0] == 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert contents(dest) == dealt(ratings(source), 300)


def test_shuffle_follows_its_seed(feedmill, source, dest):
    assert feedmill("movielens", source, dest, "--shuffle", "--seed", 7, "--workers", 1)[0] == 0
    assert contents(dest) == dealt(ratings(source).shuffle(7), 4)
    assert contents(dest) != dealt(ratings(source).shuffle(0), 4)


def test_dense_ids_come_with_the_vocabularies_that_undo_them(feedmill, source, dest):
    assert feedmill("movielens", source, dest, "--ids", "vocab", "--shards", 1)[0] == 0
    titles, users = (
        [None, *pq.read_table(dest / "_vocab" / name)["value"].to_pylist()]
        for name in ("mov.parquet", "uid.parquet")
    )
    rows = [line.split(",") for line in (dest / "part_0.csv").read_text().split()]
    found = [(users[int(uid)], titles[int(mov)], float(label)) for mov, uid, label in rows]
    assert found == [(user, TITLES[movie], stars) for user, movie, stars in RATINGS]
    assert feedmill("movielens", source, dest, "--shards", 1)[0] == 0
    assert contents(dest) == dealt(ratings(source), 1)


def test_a_rerun_with_fewer_shards_removes_the_rest_and_says_so(feedmill, source, dest):
    feedmill("movielens", source, dest)
    (dest / "notes.txt").write_text("mine")
    status, _, error = feedmill("movielens", source, dest, "--shards", 2)
    assert status == 0
    assert 'removed "part_2.csv", "part_3.csv"' in error
    assert contents(dest) == dealt(ratings(source), 2) | {"notes.txt": b"mine"}


def test_other_data_of_the_same_names_is_replaced_only_when_asked(feedmill, source, dest):
    folder_of(dest, {"part_7.csv": b"name,age\n"})
    status, _, error = feedmill("movielens", source, dest)
    assert (status, contents(dest)) == (1, {"part_7.csv": b"name,age\n"})
    assert "--overwrite" in error
    assert feedmill("movielens", source, dest, "--overwrite")[0] == 0
    assert contents(dest) == dealt(ratings(source), 4)


def test_a_failed_run_leaves_the_earlier_files_as_they_were(feedmill, source, dest, tmp_path):
    feedmill("movielens", source, dest)
    bad = folder_of(tmp_path / "bad", files_of("1m", [*RATINGS, (1, 404, 3)]))
    with blocks_of(100):
        status, _, error = feedmill("movielens", bad, dest)
    assert status == 1
    assert "movie 404" in error
    assert contents(dest) == dealt(ratings(source), 4)


def test_a_stop_while_publishing_never_mixes_two_runs(feedmill, source, dest, monkeypatch):
    def move_the_first(storage, old, new):
        if not new.endswith("part_0.csv"):
            raise KeyboardInterrupt
        move(storage, old, new)

    feedmill("movielens", source, dest)
    move = type(LOCAL).move
    monkeypatch.setattr(type(LOCAL), "move", move_the_first)
    assert feedmill("movielens", source, dest, "--shards", 3)[0] == 130
    assert contents(dest) == {"part_0.csv": dealt(ratings(source), 3)["part_0.csv"]}


@pytest.mark.parametrize("form", ["tfrecord", "parquet"])
def test_the_other_formats_are_ordinary_datasets(feedmill, source, dest, form):
    assert feedmill("movielens", source, dest, "--to", form, "--workers", 1)[0] == 0
    assert len([*dest.glob(f"part-*.{form}")]) == 4
    assert fm.read(dest).to_arrow() == ratings(source).to_arrow()
    assert "up to date" in feedmill("movielens", source, dest, "--to", form)[1]
    assert "holds a Feedmill dataset" in feedmill("movielens", source, dest)[2]

    folder_of(source, files_of("1m", RATINGS[:5]))
    assert feedmill("movielens", source, dest, "--to", form)[0] == 1
    assert (
        feedmill("movielens", source, dest, "--to", form, "--overwrite", "--ids", "vocab")[0] == 0
    )
    assert fm.read(dest).to_arrow() == ratings(source, "vocab").to_arrow()


@pytest.mark.parametrize("flags", ["--seed 1", "--shards 0", "--engine ray", "--to hdf5"])
def test_wrong_usage_writes_nothing(feedmill, source, dest, flags):
    assert feedmill("movielens", source, dest, *flags.split())[0] == 2
    assert not dest.exists()


@pytest.mark.parametrize("suffix", ["parquet", "tfrecord"])
def test_the_format_follows_the_destination_s_suffix(feedmill, source, tmp_path, suffix):
    dest = tmp_path / f"out.{suffix}"
    assert f"4 {suffix} shards" in feedmill("movielens", source, dest)[1]
    assert fm.read(dest).to_arrow() == ratings(source).to_arrow()


def test_messages_name_no_option_that_the_command_lacks(feedmill, tmp_path, dest):
    files = {
        "ratings.csv": b"Export\n\nuserId;movieId;rating;when\n1;73;4,5;1/2/03\n;;;\n2;73;3;x\n",
        "movies.csv": "movieId,title,genres\n73,Misérables,Drama\n".encode("cp1252"),
    }
    status, _, error = feedmill("movielens", folder_of(tmp_path / "ml", files), dest)
    assert status == 0
    for notice in ('";" separates', "comma marks decimals", "cp1252", "1 blank row"):
        assert notice in error
    assert not re.search("--[a-z]|[a-z]=", error.replace(str(tmp_path), ""))


def test_the_command_does_not_wait_for_pandas_to_load(source, dest):
    command = ["-m", "feedmill", "movielens", source, dest, "--shuffle", "--ids", "vocab"]
    run = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True)
    assert (run.returncode, b"pyarrow.lib" in run.stderr) == (0, True)
    assert b"pandas.core" not in run.stderr


def test_a_mounted_bucket_is_refused_with_a_way_out_that_takes_no_address(
    feedmill, source, dest, monkeypatch
):
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    monkeypatch.setattr(parts, "_deal", lambda *_: pytest.fail("rows were written"))
    status, _, error = feedmill("movielens", source, dest)
    assert status == 1
    assert re.search("cannot rename files.*\n.*Write to a disk, then upload.*s3://", error)


def test_a_run_that_was_taken_over_adds_no_row_to_the_next_ones_files(
    feedmill, source, dest, monkeypatch
):
    def stall(paths, held):
        monkeypatch.setattr(parts, "_append", append)
        assert feedmill("movielens", source, dest, "--shards", 3)[0] == 0
        append(paths, held)

    append = parts._append
    monkeypatch.setattr(parts, "_append", stall)
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)
    status, _, error = feedmill("movielens", source, dest)
    assert (status, "another write took" in error) == (1, True)
    assert contents(dest) == dealt(ratings(source), 3)
