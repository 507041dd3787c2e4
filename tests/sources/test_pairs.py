"""However Megatron's pairs are named, each is read once."""

import json
import os

import pyarrow as pa
import pytest

import feedmill as fm
from tests.pairs import build, ids_of, prefixes

ROWS = [[1, 2], [3], [4, 5]]


@pytest.fixture(params=["theirs", "ours"])
def pairs(request, tmp_path, monkeypatch):
    """Three, of a row each, in `data`."""
    monkeypatch.chdir(tmp_path)
    if request.param == "ours":
        table = pa.table({"input_ids": ROWS})
        fm.read(table).write("data", format="megatron", shards=3)
        return [f"data/{each.name}" for each in prefixes(tmp_path / "data")]
    names = ["data/web.v1_2_document", "data/web.v1_10_document", "data/web.v2_document"]
    for name, row in zip(names, ROWS, strict=True):
        build(tmp_path / name, [[row]])
    return names


@pytest.mark.parametrize("format", [None, "megatron"])
def test_every_way_to_name_them_reads_each_once_and_in_order(pairs, format):
    a, b, c = pairs
    ways = [
        "data",
        "data/*",
        "data/*.bin",
        "data/*.idx",
        "**/*.[bi]??",
        f"data/*{a[-8:]}",
        pairs,
        [a + ".idx", b + ".bin", c],
        [each + suffix for each in pairs for suffix in (".bin", ".idx")],
        [each + suffix for suffix in (".idx", ".bin") for each in pairs],
    ]
    for way in ways:
        assert ids_of(fm.read(way, format=format)) == ROWS, way
    for way in (b, b + ".bin", b + ".idx", b + "*"):
        assert ids_of(fm.read(way, format=format)) == [ROWS[1]], way


def test_a_pair_that_is_named_twice_is_an_error(pairs):
    a = pairs[0]
    for way in ([a, a], [a, a + ".idx"], ["data", a + ".idx"], [a + ".bin", *[a + ".idx"] * 2]):
        with pytest.raises(fm.FeedmillError, match=f"{a}.bin is in the source twice"):
            fm.read(way)


@pytest.mark.parametrize(("lost", "left"), [(".bin", ".idx"), (".idx", ".bin")])
def test_a_missing_partner_is_named(pairs, feedmill, lost, left):
    a = pairs[1]
    os.remove(a + lost)
    for way in ("data", "data/*", f"data/*{left}", f"data/*{a[-8:]}", pairs, a, a + left):
        with pytest.raises(fm.FeedmillError, match=f"{a}{lost} is missing"):
            fm.read(way)
    status, *said = feedmill("verify", "data")
    assert (status, "".join(said).count(f"{a}{lost} is missing")) == (1, 1)


def test_the_commands_count_a_pair_once_with_both_its_files(pairs, feedmill):
    files = [each + suffix for each in pairs for suffix in (".bin", ".idx")]
    for source in (["data"], files, pairs):
        status, said, _ = feedmill("verify", *source)
        assert (status, "3 rows" in said) == (0, True)
        assert "[4, 5]" in feedmill("head", *source)[1]
        report = json.loads(feedmill("inspect", *source, "--json")[1])
        assert [shard["rows"] for shard in report["shards"]] == [1, 1, 1]
        assert sum(shard["bytes"] for shard in report["shards"]) == sum(map(os.path.getsize, files))


def test_a_write_goes_by_the_index_too_and_keeps_out_of_its_source(pairs):
    first = fm.read("data").write("out").shards
    os.utime(pairs[0] + ".idx", (1, 1))
    assert fm.read("data").write("out", overwrite=True).shards[0].name != first[0].name
    with pytest.raises(fm.FeedmillError, match="is inside the source"):
        fm.read("data").write("data/out", format="megatron")


def test_the_cache_that_training_leaves_under_a_prefix_hides_no_pair(tmp_path, pairs):
    cache = tmp_path / pairs[1] / "cache/GPTDataset_indices"
    cache.mkdir(parents=True)
    (cache / "0f-GPTDataset-train-description.txt").write_text("{}")
    (cache / "0f-GPTDataset-train-sample_index.npy").write_bytes(b"\x93NUMPY\x01\0")
    by_shell = [each + end for each in pairs for end in ("", ".bin", ".idx")]
    by_shell = list(filter(os.path.exists, by_shell))
    for way in ("data", "data/*", f"data/*{pairs[0][-8:]}", pairs, by_shell):
        assert ids_of(fm.read(way)) == ROWS, way


def test_the_cache_of_a_pair_that_has_gone_is_no_data(tmp_path):
    build(tmp_path / "new", [[[1, 2]]])
    (cache := tmp_path / "old/cache/GPTDataset_indices").mkdir(parents=True)
    (cache / "0f-GPTDataset-train-sample_index.npy").write_bytes(b"\x93NUMPY\x01\0")
    assert ids_of(fm.read(tmp_path)) == [[1, 2]]


def test_a_folder_that_a_pattern_matches_hides_no_other_prefix(tmp_path):
    for name, row in ("a_doc/x", [1]), ("a_doc", [2]), ("b_doc", [3]):
        build(tmp_path / name, [[row]])
    assert ids_of(fm.read(f"{tmp_path}/*_doc")) == [[1], [3]]


def test_notes_beside_pairs_are_left_out_and_other_data_is_not(tmp_path):
    build(tmp_path / "a", [[[1, 2]]])
    (tmp_path / "README.md").write_text("# Tokens\n")
    (tmp_path / "tokenizer.json").write_text('{"model": {}}')
    with pytest.warns(fm.FeedmillWarning, match="tokenizer.json.*beside the megatron data"):
        assert ids_of(fm.read(tmp_path)) == [[1, 2]]
    (tmp_path / "tokenizer.json").rename(tmp_path / "raw.jsonl")
    with pytest.raises(fm.FeedmillError, match="mixed formats"):
        fm.read(tmp_path)


def test_other_files_with_these_suffixes_read_as_before(tmp_path):
    (shard,) = fm.read(pa.table({"x": [1]})).write(tmp_path / "out.bin", format="tfrecord").shards
    (tmp_path / "out.bin" / shard.name).rename(tmp_path / "a.bin")
    (tmp_path / "a.idx").touch()
    assert fm.read(tmp_path / "a.bin").count() == 1
    # As DALI indexes a TFRecord.
    (tmp_path / "a.idx").write_text("0 30\n")
    assert fm.read(tmp_path / "a.bin").to_arrow().to_pydict() == {"x": [1]}
    assert fm.read(tmp_path / "a.idx", format="text").count() == 1
    with pytest.raises(fm.FeedmillError, match="a.idx does not start as Megatron's"):
        fm.read(tmp_path / "a")
    with pytest.raises(fm.FeedmillError, match="a does not exist"):
        fm.read(tmp_path / "a", format="csv")
    assert fm.read(pa.table({"x": [1]})).write(tmp_path / "b.bin").format == "parquet"


def test_a_pointer_or_a_renamed_index_is_told_for_what_it_is(tmp_path):
    build(tmp_path / "a", [[[1, 2]]])
    (tmp_path / "a.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(fm.FeedmillError, match="a.bin is a Git LFS pointer"):
        fm.read(tmp_path / "a")
    with pytest.raises(fm.FeedmillError, match="a.index is not one of a Megatron pair"):
        fm.read((tmp_path / "a.idx").rename(tmp_path / "a.index"))
