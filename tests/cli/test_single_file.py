import json
import os
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedmill import cli

ROWS = pa.table({"id": [1, 2], "input_ids": [[1, 2], [3]]})
TO_STDOUT = ["convert", "in.parquet", "-", "--single-file"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(ROWS, "in.parquet")


def test_the_flag_makes_a_file(feedmill):
    status, out, error = feedmill("convert", "in.parquet", "one.jsonl", "--single-file")
    assert (status, error) == (0, "")
    assert re.fullmatch(r"wrote 2 rows as one jsonl file \(\d+ B\) to one.jsonl in .+\n", out)
    with open("one.jsonl") as file:
        assert list(map(json.loads, file)) == ROWS.to_pylist()


def test_a_suffix_that_names_no_format_needs_one_named(feedmill):
    command = "convert", "in.parquet", "one.dat", "--single-file"
    assert (feedmill(*command)[0], os.listdir()) == (2, ["in.parquet"])
    assert feedmill(*command, "--to", "parquet")[0] == 0
    assert pq.read_table("one.dat").equals(ROWS)


@pytest.mark.parametrize(("dest", "is_told"), [("a.jsonl", 1), ("-", 1), ("a", 0), ("a.jsonl/", 0)])
def test_without_it_a_files_name_is_a_folder_and_the_summary_says_so(feedmill, dest, is_told):
    status, out, _ = feedmill("convert", "in.parquet", dest)
    assert status == 0
    assert os.path.isfile(f"{dest}/_manifest.json")
    assert out.count("--single-file") == is_told


def test_standard_output_holds_only_the_rows(feedmill):
    status, out, error = feedmill(*TO_STDOUT, "--select", "id")
    assert (status, out, os.listdir()) == (0, "id\n1\n2\n", ["in.parquet"])
    assert "to standard output" in error
    status, out, error = feedmill(
        "pack", *TO_STDOUT[1:], "--to", "jsonl", "--columns", "input_ids", "--capacity=input_ids=4"
    )
    assert status == 0
    assert sorted(json.loads(out)["input_ids"]) == [1, 2, 3]
    assert "2 samples in 1 pack" in error


def test_binary_goes_to_a_pipe_and_not_to_a_terminal(capsysbinary, monkeypatch):
    assert cli.run([*TO_STDOUT, "--to", "parquet"]) == 0
    assert pq.read_table(pa.py_buffer(capsysbinary.readouterr().out)).equals(ROWS)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for flags in (["--to", "parquet"], ["--to", "jsonl", "--compression", "gzip"]):
        assert cli.run([*TO_STDOUT, *flags]) == 2
        out, error = capsysbinary.readouterr()
        assert not out
        assert b"standard output is a terminal" in error
    assert cli.run([*TO_STDOUT, "--to", "jsonl"]) == 0


def test_a_pipe_that_is_closed_ends_it_quietly():
    pq.write_table(pa.table({"id": range(1_000_000)}), "in.parquet")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "feedmill", *TO_STDOUT], **pipes) as process:
        assert process.stdout.readline() == b"id\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split", "a=0.5,b=0.5"], "Split into a folder first"),
        (["--shards", "2"], "cannot be cut into shards"),
        (["--to", "megatron"], "a pair of files"),
    ],
)
def test_flags_for_datasets_are_refused(feedmill, flags, message):
    status, out, error = feedmill(*TO_STDOUT, *flags)
    assert (status, out, os.listdir()) == (2, "", ["in.parquet"])
    assert message in error


def test_a_closed_standard_output_is_a_plain_error(feedmill, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        status, _, err = feedmill(*TO_STDOUT)
    assert status == 2
    assert "standard output is closed" in err
