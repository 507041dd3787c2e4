"""`stated_meanings/` has a manifest's `meanings` as first written. It was made, and never changes:

python -m tests.stored.test_stated_meanings
"""

import os
from pathlib import Path

import pyarrow as pa
import pytest

import feedmill as fm

FOLDER = Path(__file__).with_name("stated_meanings")


def steps(users, model=FOLDER / "_tokenizer"):
    raw = fm.read(pa.table({"user": users, "item": [7, 7, 8], "text": [*"abb"]}))
    return raw.hash("item", buckets=9).vocab("user", "item").tokenize("text", model)


def test_the_same_ids_are_known_again_and_others_are_not(tmp_path):
    stored = fm.read(FOLDER / "ids")
    assert stored.vocab_sizes == {"user": 3, "item": 3, "input_ids": 2}
    # Before a write, since the checksums of equal files would hide a change to the digests.
    fresh = steps([*"aab"])._plan
    for name, meaning in fresh.meanings(fresh.fitted()).items():
        assert meaning.digests <= stored._plan.meanings()[name].digests != set()
    steps([*"bba"]).write(tmp_path)
    with pytest.warns(fm.FeedmillWarning, match='different vocabularies for "user",'):
        fm.read([FOLDER / "ids", tmp_path])


if __name__ == "__main__":
    from tokenizers import Tokenizer, models

    (FOLDER / "_tokenizer").mkdir(parents=True)
    Tokenizer(models.WordLevel({"a": 0, "b": 1}, "a")).save(f"{FOLDER}/_tokenizer/tokenizer.json")
    os.chdir(FOLDER)
    steps([*"aab"], "./_tokenizer").write("ids")
