"""Random tool calls, through random steps and formats, against transformers on the same lines."""

import json
import random

import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests.chats import TEMPLATE, calling, said, save_model
from tests.differential import columns
from tests.differential.chain import COMPRESSIONS
from tests.differential.test_differential import SEEDS
from tests.saved import blocks_of


def draw_json(rng, is_uniform, depth=0):
    """If `is_uniform`, a key always has the same shape, so that the column is read as structs."""
    if is_uniform:
        choices = {"a": [1, 2.5, None], "b": [1, "x", True], "c": [[], [1, 1e22]]}
        return {key: rng.choice(choices[key]) for key in rng.sample("abc", rng.randint(0, 3))}
    if depth == 3 or (depth and rng.random() < 0.6):
        return rng.choice([*columns.ODD_WORDS, *columns.ODD_FLOATS, None, True, 3, -(2**70)])
    items = [draw_json(rng, False, depth + 1) for _ in range(rng.randint(0, 3))]
    keys = rng.sample(columns.WORDS, len(items))
    return items if depth and rng.random() < 0.5 else dict(zip(keys, items, strict=True))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from transformers import PreTrainedTokenizerFast

    folder = save_model(tmp_path_factory.mktemp("model"))
    return folder, PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* is read as text")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_tokens_are_those_of_the_lines_whatever_comes_between(seed, model, tmp_path):
    rng, (folder, tokenizer) = random.Random(seed), model
    is_uniform, rows = rng.random() < 0.7, []
    for id in range(rng.choice([1, 40])):
        tool = {"name": "f", "parameters": draw_json(rng, is_uniform)}
        chat = [said("user", rng.choice(columns.ODD_WORDS)), calling(draw_json(rng, is_uniform))]
        rows.append({"id": id, "m": chat, "tools": [{"type": "function", "function": tool}]})
    lines = [json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows]
    (path := tmp_path / "in.jsonl").write_text("\n".join(lines), "utf-8")
    is_written = rng.random() < 0.3
    with blocks_of(rng.choice([1024, 1 << 20])):
        dataset = fm.read(path, types=dict.fromkeys(["m", "tools"] * is_written, "json"))
        assert dataset.count() == len(rows)
    if is_written:
        dataset.write(tmp_path / "out", format=rng.choice(list(COMPRESSIONS)))
        dataset = fm.read(tmp_path / "out")
    steps = [
        lambda data: data.filter(pc.field("id") != 3),
        lambda data: data.shuffle(seed),
        lambda data: data.split({"a": 0.8, "b": 0.2}, by=rng.choice([None, "id"]))["a"],
        lambda data: data.map(lambda batch: batch.select(batch.schema.names[::-1])),
        lambda data: data.rename({"m": "tools", "tools": "m"}).rename({"m": "tools", "tools": "m"}),
        lambda data: data.select("tools", "id", "m"),
        lambda data: data.cast({"id": "int16"}),
    ]
    for step in rng.choices(steps, k=rng.randint(0, 4)):
        dataset = step(dataset)
    found = dataset.tokenize("m", folder).to_arrow().to_pylist()
    assert [row["id"] for row in found] == dataset.select("id").to_arrow()["id"].to_pylist()
    for row in found:
        given = rows[row["id"]]
        expected = tokenizer.apply_chat_template(given["m"], given["tools"], chat_template=TEMPLATE)
        assert row["input_ids"] == expected["input_ids"]
