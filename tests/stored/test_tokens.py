"""`tokens/` has a manifest with counts of tokens. It was made, and never changes:

python -m tests.stored.test_tokens
"""

from pathlib import Path

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.loader.token_counts import token_counts

FOLDER = Path(__file__).with_name("tokens")
TABLE = pa.table(
    {"input_ids": [[5, 6, 0], [], [7], [8, 9]], "attention_mask": [[1, 1, 0], [], [1], None]}
)


def counts(folder):
    return token_counts(fm.read(folder)._plan.prepare().pipeline)


def test_stored_counts_are_taken_without_a_pass():
    assert counts(FOLDER) == [2, 3]
    assert fm.read(FOLDER).to_arrow().equals(TABLE)


def test_a_dataset_from_before_they_were_stored_is_counted():
    packs = FOLDER.with_name("masked_packs") / "packs"
    with pytest.warns(fm.FeedmillWarning, match="counting the tokens"):
        assert sum(counts(packs)) == 24 * 3


if __name__ == "__main__":
    fm.read(TABLE).write(FOLDER, shards=2)
