"""`preprocessor/` has version 1 of its format, with every step. It was made, and never changes:

python -m tests.stored.test_preprocessor
"""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.manifest import saved_steps

FOLDER = Path(__file__).with_name("preprocessor")
REQUESTS = [
    {
        "clicked": row % 2,
        "user": f"é{row * row % 7}",
        "movie": row % 5 - 1,
        "history": [row % 3, 3][: row % 3],
        "price": None if row % 5 == 0 else 1e9 + row / 3,
        "views": row**3 - 1,
        "tags": "a|b|c"[: row % 6],
        "text": "ab"[row % 2],
        "at": f"2024-05-{row + 1:02}T09:30:00Z",
    }
    for row in range(12)
]


def is_late(batch):
    return batch.append_column("is_late", pc.greater(pc.day(batch["at"]), 6))


def make():
    raw = fm.read(pa.Table.from_pylist(REQUESTS), types={"at": "timestamp[s, UTC]"})
    movies = pa.table({"movie": range(-1, 4), "year": range(1995, 2000)})
    first = (
        raw.sample({0: 1.0}, per="clicked", weight="weight")
        .lookup(movies, "movie")
        .split_text("tags", "|")
        .fill_null({"price": 1e9})
        .cross("user", "history", into="pairs", buckets=1000)
        .vocab("movie", "history", shared=True)
        .map(is_late)
    )
    first.write("first")
    second = (
        fm.read("first", types={"year": "int16"})
        .drop("at")
        .rename({"views": "seen"})
        .cast({"seen": "float32"})
        .clip("seen", min=0, max=1000)
        .log1p("seen")
        .bucketize("seen", quantiles=3, into="{}_bin")
        .bucketize("year", boundaries=[1997])
        .normalize("price", "seen")
        .hash("tags", buckets=100)
        .vocab("user", max_size=3)
        .tokenize("text", "../stated_meanings/_tokenizer")
    )
    second.write("dataset")
    fm.Preprocessor.load("dataset", drop="clicked", maps=[is_late]).save("saved")
    Path("answers.json").write_text(json.dumps(second.to_arrow().to_pylist()) + "\n")
    shutil.rmtree("first")


@pytest.mark.parametrize("name", ["dataset", "saved"])
def test_a_stored_preprocessor_gives_the_same_bits(name):
    pre = fm.Preprocessor.load(FOLDER / name, drop="clicked", maps=[is_late])
    answers = json.loads((FOLDER / "answers.json").read_text())
    assert answers == fm.read(FOLDER / "dataset").to_arrow().to_pylist()
    answers = [{key: row[key] for key in row if key != "clicked"} for row in answers]
    assert list(map(pre.row, REQUESTS)) == pre.batch(REQUESTS).to_pylist() == answers
    with pytest.warns(fm.FeedmillWarning, match='"user": 16.7% of the values'):
        assert pre.apply(pa.Table.from_pylist(REQUESTS)).to_arrow().to_pylist() == answers
    assert pre.vocab_sizes == fm.read(FOLDER / "dataset").vocab_sizes
    assert pre.decode("history", answers[2]["history"]) == REQUESTS[2]["history"]


def test_one_that_is_too_new_is_refused(monkeypatch):
    monkeypatch.setattr(saved_steps, "VERSION", 0)
    with pytest.raises(fm.FeedmillError, match="format version 1, .*\nUpgrade"):
        fm.Preprocessor.load(FOLDER / "saved")


if __name__ == "__main__":
    FOLDER.mkdir()
    os.chdir(FOLDER)
    make()
