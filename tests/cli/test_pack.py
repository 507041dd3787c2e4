import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.packing import usage


@pytest.fixture
def source(tmp_path):
    random = np.random.default_rng(0)
    tokens = [[1] * length for length in random.integers(1, 40, 900)]
    pq.write_table(pa.table({"input_ids": tokens, "tiles": [5, 5, 1] * 300}), tmp_path / "in.pq")
    return tmp_path / "in.pq"


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "jsonl"])
def test_the_report_is_that_of_the_plan_and_comes_again(feedmill, source, tmp_path, format):
    table = pq.read_table(source)
    sizes = {"input_ids": [len(row) for row in table["input_ids"]], "tiles": table["tiles"]}
    stats = fm.pack(sizes, {"input_ids": 64, "tiles": 11}, ranks=7).stats
    command = ["pack", source, tmp_path / "out", "--to", format, "--ranks", 7]
    for summary in ("wrote", "is up to date"):
        status, out, err = feedmill(*command, "--capacity", "input_ids=64,tiles=11")
        assert (status, err) == (0, "")
        assert summary in out
        assert f"900 samples in {stats['packs']} packs, {stats['packs'] // 7} steps" in out
        assert f"lower bound: {stats['lower_bound']} packs" in out
        for name, fill in stats["fill"].items():
            assert f"fill {fill:.1%}, dist ratio {stats['dist_ratio'][name]:.4f}" in out
        assert "padded, fill would be 33.3%" in out
        assert "hint" not in out


@pytest.mark.parametrize("tried", [10_000, 500])
def test_a_slightly_larger_capacity_is_suggested(feedmill, source, tmp_path, monkeypatch, tried):
    monkeypatch.setattr(usage, "_MOST_SAMPLES_TRIED", tried)
    _, out, _ = feedmill("pack", source, tmp_path / "out", "--capacity", "input_ids=128,tiles=9")
    [hint] = (line for line in out.splitlines() if line.startswith("hint"))
    assert hint.startswith("hint: --capacity tiles=10 in place of 9 would save 4")


def test_ten_tiles_for_nine_save_29_percent_on_internvl(feedmill, shared_data, tmp_path):
    lengths = shared_data / "lengths" / "omnibal_internvl_4sets.parquet"
    flags = ["--capacity", "vit_num=9", "--capacity", "token_num=4096"]
    _, out, _ = feedmill("pack", lengths, tmp_path / "out", *flags)
    assert "lower bound: 39,690 packs; these are 0.00% more" in out
    assert "vit_num=10 in place of 9 would save 29% of the packs" in out


def test_two_lists_and_samples_alone_are_reported(feedmill, tmp_path):
    table = pa.table({"input_ids": [[1] * 9, [1], [1]], "labels": [[1], [1] * 3, [1] * 3]})
    pq.write_table(table, tmp_path / "in.pq")
    flags = ["--capacity", "input_ids=4,labels=4", "--oversize", "alone"]
    _, out, _ = feedmill("pack", tmp_path / "in.pq", tmp_path / "out", *flags)
    assert "3 samples in 3 packs\nlower bound: 2 packs" in out
    assert "labels=4: fill 58.3%" in out


def test_text_is_tokenized_first(feedmill, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (tmp_path / "model").mkdir()
    tokenizer.save(str(tmp_path / "model" / "tokenizer.json"))
    (tmp_path / "in.txt").write_text("a b a\nb\n")
    flags = ["--tokenize", "text", "--model", tmp_path / "model", "--capacity", "input_ids=4"]
    assert feedmill("pack", tmp_path / "in.txt", tmp_path / "out", *flags)[0] == 0
    assert fm.read(tmp_path / "out").to_arrow()["input_ids"].to_pylist() == [[1, 2, 1, 2]]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "--capacity is needed"),
        (["--capacity", "tiles=4.5"], 2, "whole numbers"),
        (["--capacity", "tiles=9", "--tokenize", "text"], 2, "go together"),
        (["--capacity", "tile=9"], 2, 'Did you mean "tiles"'),
        (["--capacity", "tiles=4"], 1, "row 1: "),
        (["--capacity", "tiles=4", "--oversize", "drop"], 0, "dropped 600 samples"),
    ],
)
def test_faults_go_to_stderr_with_their_status(feedmill, source, tmp_path, flags, status, message):
    found, _, err = feedmill("pack", source, tmp_path / "out", *flags)
    assert found == status
    assert message in err
