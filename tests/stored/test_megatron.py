"""`megatron/` has two pairs and their manifest. It was made, and never changes:

python -m tests.stored.test_megatron
"""

from pathlib import Path

import pyarrow as pa

import feedmill as fm
from tests.pairs import documents_in, ids_of, prefixes

FOLDER = Path(__file__).with_name("megatron")
WORDS = [["to", "be"], [], ["or"], ["not", "to", "be"]]
IDS = [[14641, 12597], [], [18415], [57928, 14641, 12597]]


def test_stored_pairs_open_with_their_types_and_checksums(feedmill):
    dataset = fm.read(FOLDER)
    assert dataset.schema == pa.schema({"input_ids": pa.list_(pa.int64())})
    assert (ids_of(dataset), dataset.vocab_sizes) == (IDS, {"input_ids": 60_000})
    assert feedmill("verify", FOLDER)[0] == 0


def test_megatron_opens_them_by_prefix():
    assert [row for prefix in prefixes(FOLDER) for row in documents_in(prefix)] == IDS


if __name__ == "__main__":
    ids = fm.read(pa.table({"input_ids": WORDS})).hash("input_ids", buckets=60_000)
    ids.write(FOLDER, format="megatron", shards=2)
