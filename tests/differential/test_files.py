"""Random folders of files, through random steps and formats, against plain Python."""

import random

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from tests.differential.chain import STEPS, Chain
from tests.differential.test_differential import SEEDS, hasher


def draw_folder(rng, top):
    """Each file's name is its id."""
    classes = sorted(rng.sample(["a", "a b", "B", "_c", "é", "10", "9", "k=v"], rng.randint(1, 5)))
    rows = []
    for number in range(rng.choice([1, 9, 150, 300])):
        folder = rng.choice(classes)
        content = rng.randbytes(rng.choice([0, 1, 20, 3000]))
        row = {"path": f"{folder}/{number:03}", "bytes": content, "folder": folder}
        rows.append(row | {"label": classes.index(folder), "id": number})
    for folder in classes:
        (top / folder).mkdir(parents=True)
    for row in rows:
        (top / row["path"]).write_bytes(row["bytes"])
    return sorted(rows, key=lambda row: (row["label"], row["id"])), classes


def with_ids(batch):
    ids = [int(path[-3:]) for path in batch["path"].to_pylist()]
    return batch.append_column("id", pa.array(ids, pa.int64()))


@pytest.mark.filterwarnings("ignore:(TFRecord stores floats|NaN or Infinity was written)")
@pytest.mark.filterwarnings("ignore:(dedup dropped|counting the rows)")
@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 12)])
def test_files_through_steps_agree_with_plain_python(seed, ram_path, tmp_path, monkeypatch, tf):
    rng = random.Random(seed)
    monkeypatch.setattr(sizes, "BATCH_BYTES", rng.choice([5000, sizes.BATCH_BYTES]))
    monkeypatch.setattr(sizes, "PIECE_BYTES", rng.choice([100_000, sizes.PIECE_BYTES]))
    rows, classes = draw_folder(rng, ram_path)
    chain = Chain(rng, fm.read(ram_path, format="files").map(with_ids), rows, tmp_path, hasher(tf))
    chain.vocab_sizes["label"] = len(classes)
    chain.check()
    for step in rng.choices(STEPS, k=rng.randint(1, 4)):
        print(step, chain.dataset.schema.types)
        getattr(chain, step)()
        chain.check()
    chain.rebuild()
    rng.choice([chain.load, chain.load, chain.pack])()
