import datetime as dt
import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.steps import tokenize
from tests.chats import BYTES, calling, real_template, said, save_lines, save_model

load = fm.Preprocessor.load
pytestmark = pytest.mark.filterwarnings("ignore:.*as structs")


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def example(number, arguments, *tools, **more):
    messages = [said("user", f"ask {number}", **more), calling(arguments)]
    return {"id": number, "messages": messages, "tools": list(tools)}


TRAINING = [
    example(0, {"a": 1, "b": 2.5}, tool("f", a={"type": "integer"})),
    example(1, {"b": 2, "a": 3}, tool("g", b={"type": "number"})),
]
NEW = [
    example(2, {"z": [1, None], "b": 7, "é": None}, tool("h", z={"enum": [1, 2]}), name="ann"),
    example(3, {"b": 1, "a": 1}),
]
CLASHING = [example(4, {"a": "text", "b": {}}, tool("f", a={"type": ["string", "null"]}))]
TOKENS = ["input_ids", "labels"]


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model")


@pytest.fixture
def read(tmp_path):
    def read(rows, **options):
        path = tmp_path / f"rows{len(list(tmp_path.glob('rows*')))}.jsonl"
        return fm.read(save_lines(path, rows), **options)

    return read


def rows_of(dataset, columns):
    return dataset.to_arrow().select(columns).to_pylist()


def assert_serves(pre, rows, source, expected):
    columns = list(expected[0])
    assert [{n: made[n] for n in columns} for made in map(pre.row, rows)] == expected
    assert pre.batch(rows).select(columns).to_pylist() == expected
    by_column = {key: [row[key] for row in rows] for key in rows[0]}
    assert pre.batch(by_column).select(columns).to_pylist() == expected
    assert rows_of(pre.apply(source), columns) == expected


def doubled(batch):
    return batch.append_column("twice", pc.multiply(batch["id"], 2))


def shouting(batch):
    chats = batch["messages"].to_pylist()
    for chat in chats:
        chat[0]["content"] = chat[0]["content"].upper()
    place = batch.schema.get_field_index("messages")
    return batch.set_column(place, "messages", pa.array(chats, batch["messages"].type))


CHAINS = {
    "alone": lambda data, model: data.tokenize("messages", model),
    "renamed": lambda data, model: (
        data.rename({"messages": "chat", "tools": "kit"})
        .filter(pc.field("id") >= 0)
        .select("kit", "chat")
        .tokenize("chat", model, tools="kit", eos=True)
    ),
    "after a map": lambda data, model: data.map(doubled).tokenize("messages", model),
    "before a map": lambda data, model: data.tokenize("messages", model).map(doubled),
    "open": lambda data, model: data.tokenize("messages", model, generation_prompt=True),
}


@pytest.mark.filterwarnings("ignore:.*ends? with an answer")
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("types", [{}, {"messages": "json", "tools": "json"}])
def test_chats_get_the_tokens_that_a_write_of_them_gives(read, model, tmp_path, chain, types):
    CHAINS[chain](read(TRAINING, types=types), model).write(tmp_path / "out")
    fm.read(tmp_path / "out").shuffle(seed=1).write(tmp_path / "again", format="arrow")
    for folder in ("out", "again"):
        pre = load(tmp_path / folder, maps=[doubled] * ("map" in chain))
        for rows in (TRAINING, NEW, CLASHING, TRAINING + NEW + CLASHING):
            expected = rows_of(CHAINS[chain](read(rows), model), TOKENS)
            assert_serves(pre, rows, read(rows), expected)
            assert rows_of(pre.apply(read(rows).filter(pc.field("id") >= 0)), TOKENS) == expected


def test_a_map_sees_keys_that_training_never_had(read, model, tmp_path):
    read(TRAINING).map(shouting).tokenize("messages", model).write(tmp_path / "out")
    rows = [example(5, {"new": [1]}, tool("h", z={}))]
    expected = rows_of(read(rows).map(shouting).tokenize("messages", model), TOKENS)
    text = BYTES.decode(expected[0]["input_ids"])
    assert "ASK 5" in text
    assert '"new": [1]' in text
    assert_serves(load(tmp_path / "out", maps=[shouting]), rows, read(rows), expected)


def test_json_columns_of_parquet_are_taken_as_written(read, model, tmp_path):
    read(TRAINING).tokenize("messages", model).write(tmp_path / "out")
    read(NEW, types={"messages": "json", "tools": "json"}).write(tmp_path / "new")
    pre, expected = load(tmp_path / "out"), rows_of(read(NEW).tokenize("messages", model), TOKENS)
    assert rows_of(pre.apply(tmp_path / "new"), TOKENS) == expected
    assert pre.batch(fm.read(tmp_path / "new").to_arrow()).select(TOKENS).to_pylist() == expected
    pre.apply(read(NEW)).write(tmp_path / "val")
    assert_serves(load(tmp_path / "val"), NEW, read(NEW), expected)


def test_tools_are_handed_on_as_in_the_shards_or_else_as_they_came(read, model, tmp_path):
    read(TRAINING).tokenize("messages", model).write(tmp_path / "out")
    pre, shards = load(tmp_path / "out"), fm.read(tmp_path / "out").to_arrow()
    assert pa.table(pre.batch(TRAINING)) == shards
    assert [pre.row(row) for row in TRAINING] == shards.to_pylist()
    for row in (NEW[0], *CLASHING):
        assert pre.row(row)["tools"] == row["tools"]
        assert json.loads(pre.batch([TRAINING[0], row])["tools"][1].as_py()) == row["tools"]


def test_tools_that_no_tokenizer_takes_lose_no_key_either(read, model, tmp_path):
    read(TRAINING).tokenize("messages", model, tools=None).write(tmp_path / "out")
    assert load(tmp_path / "out").row(NEW[0])["tools"] == NEW[0]["tools"]


@pytest.mark.filterwarnings("ignore:.*leaves out")
def test_chats_whose_fields_a_step_picks_keep_their_new_keys(read, model, tmp_path):
    def chain(rows):
        return read(rows).drop("messages.content").tokenize("messages", model).drop("tools.type")

    chain(TRAINING).write(tmp_path / "out")
    pre, rows = load(tmp_path / "out"), [example(5, {"new": [1]}, tool("h", z={"enum": [1]}))]
    assert_serves(pre, rows, read(rows), rows_of(chain(rows), TOKENS))
    with pytest.raises(fm.FeedmillError, match=r'row 3: a step picks fields of the key "'):
        pre.batch(TRAINING + CLASHING)


def test_training_on_structs_serves_its_rows_alike_and_loses_no_new_key(read, model, tmp_path):
    read(TRAINING).rename({"id": "n"}).write(tmp_path / "structs")
    fm.read(tmp_path / "structs").tokenize("messages", model).write(tmp_path / "out")
    pre, trained = load(tmp_path / "out"), rows_of(fm.read(tmp_path / "out"), TOKENS)
    assert trained != rows_of(read(TRAINING).tokenize("messages", model), TOKENS)
    assert_serves(pre, TRAINING, read(TRAINING), trained)
    new = rows_of(read(CLASHING).tokenize("messages", model), TOKENS)
    assert_serves(pre, CLASHING, read(CLASHING), new)
    assert pre.batch(TRAINING + CLASHING).select(TOKENS).to_pylist() == trained + new


def test_a_frames_arrays_are_lists(read, model, tmp_path):
    table = read(TRAINING).to_arrow()
    fm.read(table).tokenize("messages", model).write(tmp_path / "out")
    pre, shards = load(tmp_path / "out"), fm.read(tmp_path / "out").to_arrow()
    assert pa.table(pre.batch(table)) == shards
    assert pa.table(pre.batch(table.to_pandas().to_dict("records"))) == shards


def paired(data, model):
    for side in ("chosen", "rejected"):
        data = data.tokenize(side, model, prompt="prompt", into=f"{side}_ids", labels=f"{side}_y")
    return data


def test_a_preference_pair_stores_one_tokenizer(read, model, tmp_path):
    def pairs(rows):
        return [
            {
                "prompt": row["messages"][:1],
                "chosen": row["messages"][1],
                "rejected": said("assistant", "no"),
                "tools": row["tools"],
            }
            for row in rows
        ]

    paired(read(pairs(TRAINING)), model).write(tmp_path / "out")
    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    assert len(manifest["preprocessor"]["tables"]) == 1
    columns, rows = ["chosen_ids", "chosen_y", "rejected_ids", "rejected_y"], pairs(NEW + CLASHING)
    expected = rows_of(paired(read(rows), model), columns)
    assert_serves(load(tmp_path / "out"), rows, read(rows), expected)
    assert load(tmp_path / "out", drop="rejected_*").inputs.names == ["prompt", "chosen", "tools"]


def test_dropped_labels_change_no_id(read, model, tmp_path):
    read(TRAINING).map(doubled).tokenize("messages", model).write(tmp_path / "out")
    pre = load(tmp_path / "out", drop=["labels", "tools"], maps=[doubled])
    assert pre.schema.names == ["id", "input_ids", "twice"]
    assert_serves(pre, NEW, read(NEW), rows_of(read(NEW).tokenize("messages", model), TOKENS[:1]))


def test_text_and_to_chat_are_served(read, model, tmp_path):
    rows = [{"q": "a", "more": None, "answer": "b"}, {"q": "é", "more": "c", "answer": ""}]
    chat = read(rows).to_chat(user=["q", "more"], assistant="answer").tokenize("messages", model)
    text = read(rows).tokenize("answer", model, prompt="q", eos=True)
    for name, dataset in {"chat": chat, "text": text}.items():
        dataset.write(tmp_path / name)
        assert_serves(load(tmp_path / name), rows, read(rows), dataset.to_arrow().to_pylist())


@pytest.mark.parametrize("chat", [7, [], [{"content": "no role"}], [object()]])
def test_what_is_no_chat_is_an_error_that_names_the_key(read, model, tmp_path, chat):
    read(TRAINING).tokenize("messages", model).write(tmp_path / "out")
    with pytest.raises(fm.FeedmillError, match=r'the request: .*"messages"'):
        load(tmp_path / "out").row({**NEW[0], "messages": chat})


_ALONE = """
import json, subprocess, sys
import feedmill as fm
subprocess.Popen = None
pre, rows = fm.Preprocessor.load(sys.argv[1]), json.loads(sys.argv[2])
assert pre.batch(rows)["input_ids"] == pre.apply(sys.argv[3]).to_arrow()["input_ids"].chunk(0)
print([pre.row(row)["input_ids"] for row in rows])
assert not {"transformers", "huggingface_hub", "torch"} & sys.modules.keys()
"""


@pytest.mark.slow
def test_a_saved_file_needs_no_model_and_no_transformers(read, tmp_path):
    model = save_model(tmp_path / "model", tokenizer_class="GPT2Tokenizer")
    read(TRAINING).tokenize("messages", model).write(tmp_path / "out")
    expected = read(NEW).tokenize("messages", model).to_arrow()["input_ids"].to_pylist()
    load(tmp_path / "out").save(tmp_path / "pre")
    shutil.rmtree(model)
    shutil.rmtree(tmp_path / "out")
    arguments = [tmp_path / "pre", json.dumps(NEW), save_lines(tmp_path / "new.jsonl", NEW)]
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    printed = subprocess.check_output([sys.executable, "-c", _ALONE, *arguments], env=env)
    assert json.loads(printed) == expected


def test_a_step_carries_its_tokenizer_to_workers_once(read, model, tmp_path):
    (dataset := read(TRAINING).tokenize("messages", model)).write(tmp_path / "out")
    pre = pickle.loads(pickle.dumps(load(tmp_path / "out")))
    for each in (dataset, pre.apply(read(NEW))):
        assert pickle.dumps(each._plan.steps[-1]).count(b"byte_fallback") == 1


def test_the_date_stays_that_of_the_write(read, tmp_path, monkeypatch):
    class Earlier(dt.date):
        today = classmethod(lambda cls: cls(2001, 2, 3))

    template = "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}"
    rows = [{"messages": [said("user", "a"), said("assistant", "b")]}]
    with monkeypatch.context() as patch:
        patch.setattr(tokenize, "date", Earlier)
        read(rows).tokenize("messages", save_model(tmp_path / "m", template)).write(tmp_path / "o")
    assert BYTES.decode(load(tmp_path / "o").row(rows[0])["input_ids"]) == "2001ab"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::feedmill.FeedmillWarning")
@pytest.mark.parametrize(
    "file", ["drone_training.jsonl", "glaive_tool_calls.json", "preference_pairs.json"]
)
def test_real_chats_are_served_from_a_write_of_a_few(shared_data, read, tmp_path, file):
    from transformers import PreTrainedTokenizerFast

    if not (path := shared_data / "chats" / file).exists():
        pytest.skip("needs the sample chats")
    text, model = path.read_text(), save_model(tmp_path / "model", real_template("qwen2_5"))
    rows = json.loads(text if file.endswith("json") else f"[{','.join(text.splitlines())}]")
    column = next(iter(rows[0]))

    def chain(data):
        is_pair = "chosen" in rows[0]
        return data.tokenize(
            "chosen" if is_pair else column, model, prompt=column if is_pair else None
        )

    chain(read(rows[:3])).write(tmp_path / "out")
    expected = rows_of(chain(fm.read(path)), TOKENS)
    assert_serves(load(tmp_path / "out"), rows, path, expected)
    if column == "messages":
        theirs = PreTrainedTokenizerFast.from_pretrained(model)
        for row in (*rows[::10], *NEW, *CLASHING):
            ids = theirs.apply_chat_template(row["messages"], tools=row["tools"] or None)
            served = load(tmp_path / "out", drop="parallel_tool_calls").row(row)
            assert served["input_ids"] == ids["input_ids"]


def test_it_ends_before_pack_through_later_steps_and_rewrites(read, model, tmp_path):
    def samples(rows):
        return read(rows).tokenize("messages", model).select(TOKENS)

    samples(TRAINING).write(tmp_path / "samples")
    for name, data in {"direct": samples(TRAINING), "late": fm.read(tmp_path / "samples")}.items():
        data.pack({"input_ids": 2048}).rename({"labels": "y"}).map(lambda batch: batch).write(
            tmp_path / name
        )
        fm.read(tmp_path / name).drop("y").write(tmp_path / f"{name}2")
        for pre in (load(tmp_path / name), load(tmp_path / f"{name}2")):
            assert pre.schema.names == TOKENS
            assert_serves(pre, NEW, read(NEW), rows_of(samples(NEW), TOKENS))


@pytest.fixture
def files(tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "a").write_bytes(b"A")
    (tmp_path / "outside").write_bytes(b"no")
    (root / "link").symlink_to(tmp_path / "outside")
    fm.read(pa.table({"path": ["a"]})).read_files("path", into="bytes", root=root).write(
        tmp_path / "out"
    )
    return root


def test_a_requests_path_stays_inside_the_root(files, read, tmp_path):
    pre, rows = load(tmp_path / "out"), [{"path": "b"}, {"path": None}]
    (files / "b").write_bytes(b"B")
    assert_serves(pre, rows, read(rows), [{"bytes": b"B"}, {"bytes": None}])
    pre.apply(read(rows)).write(tmp_path / "val")
    for each in (pre, load(tmp_path / "val")):
        for path in ("../outside", str(tmp_path / "outside"), "link"):
            with pytest.raises(fm.FeedmillError, match=r'"path" names .* outside the root'):
                each.row({"path": path})


def test_a_root_that_has_moved_may_be_linked_or_dropped(files, read, tmp_path):
    files.rename(tmp_path / "moved")
    with pytest.raises(fm.FeedmillError, match=r'(?s)not a folder.*link.*drop="bytes"'):
        load(tmp_path / "out")
    load(tmp_path / "out", drop="bytes").apply(read([{"path": "x"}])).write(tmp_path / "val")
    assert load(tmp_path / "val").row({"path": "x"}) == {"path": "x"}
    files.symlink_to(tmp_path / "moved")
    assert load(tmp_path / "out").row({"path": "a"})["bytes"] == b"A"
    with pytest.raises(fm.FeedmillError, match="outside the root"):
        load(tmp_path / "out").row({"path": "../outside"})


@pytest.fixture
def encoder(tmp_path):
    from tests.encoders import save_encoder, texts

    folder = save_encoder(tmp_path / "encoder")
    fm.read(pa.table({"text": texts(24)})).embed("text", folder).write(tmp_path / "out")
    return folder


def assert_close(found, expected):
    ours, theirs = (np.array([row["embedding"] for row in each]) for each in (found, expected))
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    assert ((ours * theirs).sum(axis=1) / lengths).min() > 0.9999


@pytest.mark.slow
def test_many_threads_embed_as_the_write_did_and_keep_torchs_settings(encoder, tmp_path):
    import torch

    pre, shards = load(tmp_path / "out"), fm.read(tmp_path / "out").to_arrow().to_pylist()
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(6) as pool:
        assert_close(list(pool.map(pre.row, shards)), shards)
    assert_close(pickle.loads(pickle.dumps(pre)).batch(shards).to_pylist(), shards)
    assert pre.row({"text": None}) == {"text": None, "embedding": None}
    assert torch.get_num_threads() == threads
    pre.apply(pa.Table.from_pylist(shards)).write(tmp_path / "val")
    assert_close(fm.read(tmp_path / "val").to_arrow().to_pylist(), shards)


@pytest.mark.slow
def test_a_copy_of_the_models_folder_serves_and_another_model_does_not(encoder, tmp_path):
    from tests.encoders import save_encoder

    shards = fm.read(tmp_path / "out").to_arrow().to_pylist()
    shutil.copytree(encoder, tmp_path / "copy", copy_function=shutil.copyfile)
    save_encoder(encoder, seed=1)
    with pytest.raises(fm.FeedmillError, match="is not the one that made the rows"):
        load(tmp_path / "out")
    shutil.rmtree(encoder)
    with pytest.raises(fm.FeedmillError, match=r"(?s)is not there.*a link.*drop="):
        load(tmp_path / "out")
    without = load(tmp_path / "out", drop="embedding")
    assert without.row({"text": "w1"}) == {"text": "w1"}
    assert without.apply(pa.table({"text": ["w1"]})).write(tmp_path / "plain").rows == 1
    encoder.symlink_to(tmp_path / "copy")
    load(tmp_path / "out").apply(pa.table({"text": ["w1"]})).write(tmp_path / "val")
    for folder in ("out", "val"):
        assert_close(load(tmp_path / folder).batch(shards).to_pylist(), shards)


@pytest.mark.slow
def test_the_hubs_recorded_revision_is_loaded_and_not_its_newest(tmp_path, monkeypatch):
    import huggingface_hub

    from feedmill.models.encoder import _cached_encoder
    from tests.encoders import save_encoder

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "hub"))

    def publish(seed):
        repository = tmp_path / "hub/models--tests--tiny"
        save_encoder(repository / "snapshots" / (commit := str(seed) * 40), seed=seed)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)
        _cached_encoder.cache_clear()
        return fm.read(pa.table({"text": ["w1 w2"]})).embed("text", "tests/tiny")

    publish(1).write(tmp_path / "out")
    shards = fm.read(tmp_path / "out").to_arrow().to_pylist()
    assert publish(2).to_arrow().to_pylist() != shards
    assert_close([load(tmp_path / "out").row(shards[0])], shards)


@pytest.mark.slow
def test_a_model_that_was_trusted_must_be_trusted_again(encoder, tmp_path):
    data = fm.read(pa.table({"text": ["w1"]}))
    data.embed("text", encoder, trust_remote_code=True).write(tmp_path / "own")
    with pytest.raises(fm.FeedmillError, match="trust_remote_code=True"):
        load(tmp_path / "own")
    pre = load(tmp_path / "own", trust_remote_code=True)
    assert pre.row({"text": "w1"})["embedding"]
    pre.save(tmp_path / "pre")
    with pytest.raises(fm.FeedmillError, match="trust_remote_code=True"):
        load(tmp_path / "pre")
