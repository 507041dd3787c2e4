"""`sequence_length`: rows of tokens, joined and cut."""

from functools import partial
from itertools import chain, islice
from random import Random

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedmill as fm
from tests import chats
from tests.loader import corpora
from tests.loader.corpora import as_json, documents, parts_of, plain

pytestmark = pytest.mark.filterwarnings("ignore:a window", "ignore:counting the")

PAD = 999_999
load = partial(fm.Loader, framework="numpy", pad_id=PAD)
LENGTHS = [Random(row).randint(1, 20) for row in range(60)]


@pytest.fixture
def corpus(tmp_path):
    return corpora.stored(tmp_path / "corpus.parquet", documents(LENGTHS), 7)


def tokens_of(batches):
    return [token for batch in batches for part in parts_of(batch, PAD) for token in part]


def test_a_batch_is_a_models_arguments_cut_at_documents_and_sequences(instructions):
    table = pa.table({"input_ids": [[1, 2, 3], [], [4, 5, 6, 7, 8, 9], [10]], "text": list("abcd")})
    first, last = fm.Loader(table, 2, sequence_length=4)
    assert first.keys() == fm.Loader(table, 2, packed=True).batch_at(0).keys()
    assert plain(first) == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7, 8]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 2, 3]],
        "labels": [[-100, 2, 3, -100], [-100, 6, 7, 8]],
        "cu_seq_lens_q": [0, 3, 4, 8],
        "cu_seq_lens_k": [0, 3, 4, 8],
        "max_length_q": 4,
        "max_length_k": 4,
        "use_cache": False,
    }
    assert last["input_ids"].tolist() == [[9, 10, 0, 0], [0, 0, 0, 0]]
    assert (last["labels"] == -100).all()
    assert last["cu_seq_lens_q"].tolist() == [0, 1, 2, 4, 8]
    assert [first[key].dtype for key in ("labels", "cu_seq_lens_q")] == [torch.int64, torch.int32]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("lists", [pa.list_, pa.large_list, partial(pa.list_, list_size=2)])
def test_ids_of_any_type_come_unchanged(kind, lists):
    most = min(np.iinfo(kind).max, 2**63 - 1)
    ids = pa.array([[7, 7], [most, 0], [np.iinfo(kind).min, 1]], lists(pa.type_for_alias(kind)))
    [batch] = load(pa.table({"input_ids": ids})[1:], 1, sequence_length=4)
    assert batch["input_ids"].tolist() == [[most, 0, np.iinfo(kind).min, 1]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_tokens_are_the_rows_in_the_loaders_order(corpus, shuffle):
    rows, stream = (
        fm.Loader(corpus, 3, shuffle=shuffle, seed=4, framework="numpy", **own)
        for own in ({}, {"sequence_length": 16, "pad_id": PAD})
    )
    for _ in range(2):
        expected = np.concatenate([batch["input_ids"].values for batch in rows]).tolist()
        assert len(stream) == -(-len(expected) // 48)
        found = np.concatenate([batch["input_ids"].ravel() for batch in stream]).tolist()
        assert found == expected + [PAD] * (len(found) - len(expected))


@pytest.mark.parametrize("window", [1, 5])
def test_in_order_no_window_cuts_a_document(corpus, window):
    make = partial(load, corpus, 2, sequence_length=16)
    assert list(map(plain, make(window=window))) == list(map(plain, make()))


def test_with_steps_the_next_epoch_follows_on(corpus):
    found = tokens_of(load(corpus, 3, sequence_length=16, steps=40))
    assert found == (list(range(sum(LENGTHS))) * 4)[: 40 * 48]


@pytest.mark.parametrize(("lanes", "world"), [(None, 1), (None, 3), (1, 4), (4, 3), (6, 2)])
def test_an_epochs_end_leaves_no_rank_with_padding_alone(lanes, world):
    for tokens in range(2 * world * 6 - 2, 3 * world * 6 + 2):
        make = partial(load, documents([tokens]), 2, sequence_length=3, lanes=lanes, workers=1)
        steps = corpora.steps_of([make(rank=rank, world_size=world) for rank in range(world)])
        least = min(len(tokens_of([batch])) for batch in chain(*steps))
        assert least >= (1 if world == 1 else 2), tokens
        assert sorted(tokens_of(chain(*steps))) == list(range(tokens))
        assert len(steps) <= -(-tokens // (6 * world)) + (lanes in (4, 6))


def test_lanes_that_a_resume_left_uneven_all_last_to_the_end():
    make = partial(load, documents([50] * 400), 1, lanes=8, rank=0)
    list(islice(first := make(sequence_length=1024, world_size=2), 2))
    (loader := make(sequence_length=64, world_size=1)).load_state_dict(first.state_dict())
    found = [len(tokens_of([batch])) for batch in loader]
    assert sum(found) == 20_000 - 4 * 1024
    assert min(found) >= 2


def test_drop_last_leaves_out_the_steps_that_would_be_padded(corpus):
    make = partial(load, corpus, 2, sequence_length=16, drop_last=True, world_size=2)
    steps = corpora.steps_of([make(rank=0), make(rank=1)])
    assert len(steps) == len(make(rank=0)) == sum(LENGTHS) // 64
    assert len(set(tokens_of(chain(*steps)))) == 64 * len(steps)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("lanes", "world", "steps"), [(1, 1, None), (3, 2, None), (2, 2, 20)])
def test_resuming_from_every_step_gives_the_same_batches(corpus, shuffle, lanes, world, steps):
    make = partial(load, corpus, 2, sequence_length=17, shuffle=shuffle, steps=steps)
    make = partial(make, rank=world - 1, world_size=world)
    loader, batches, states = make(seed=5, lanes=lanes, window=6), [], []
    for batch in loader:
        batches.append(plain(batch))
        states.append(as_json(loader.state_dict()))
    assert [plain(loader.batch_at(step, epoch=0)) for step in range(len(loader))] == batches
    for step, state in enumerate(states[:-1], 1):
        (again := make(cache=step % 2 == 0)).load_state_dict(state)
        assert list(map(plain, again)) == batches[step:]
        assert again.state_dict() == states[-1]


def test_another_length_goes_on_from_the_next_token(corpus):
    make = partial(load, corpus, shuffle=True, window=6)
    whole, first, second = (make(size, sequence_length=size**2) for size in (2, 3, 5))
    before = tokens_of(islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert before + tokens_of(second) == tokens_of(whole)


def test_labels_masks_and_other_values_are_cut_with_the_ids():
    table = pa.table(
        {
            "input_ids": [[0, 1, 2, 3], [4, 5, 6, 0]],
            "attention_mask": [[0, 1, 1, 1], [1, 1, 1, 0]],
            "labels": [[-100, 11, 12, 13], [14, 15, 16, -100]],
            "loss_mask": [[1, 1, 0, 1], [1, 1, 1, 1]],
            "weight": pa.array([[0, 0.5, 1, 1.5], [2, 2.5, 3, 0]], pa.list_(pa.float32())),
            "pair": pa.array([[[n, -n] for n in range(4)]] * 2, pa.list_(pa.list_(pa.int8(), 2))),
            "is_new": [[True, True, False, False], [True, False, True, False]],
        }
    )
    [batch] = load(table, 2, sequence_length=4, per_token=["weight", "pair", "is_*", "loss_mask"])
    assert batch["input_ids"].tolist() == [[1, 2, 3, 4], [5, 6, PAD, PAD]]
    assert batch["labels"].tolist() == [[-100, -100, 13, -100], [-100, 16, -100, -100]]
    assert batch["weight"].tolist() == [[0.5, 1, 1.5, 2], [2.5, 3, 0, 0]]
    assert batch["pair"][:, :, 1].tolist() == [[-1, -2, -3, 0], [-1, -2, 0, 0]]
    assert batch["is_new"].tolist() == [[True, False, False, True], [False, True, False, False]]
    assert batch["loss_mask"].tolist() == [[1, 0, 1, 1], [1, 1, 0, 0]]
    assert (batch["weight"].dtype, batch["pair"].dtype) == (np.float32, np.int8)


PACKS = pa.table({"input_ids": [[1, 2, 3, 4, 5], [6, 7, 8]], "seq_lens": [[2, 0, 3], [1, 2]]})


def test_a_packs_samples_are_documents():
    [batch] = load(PACKS, 2, sequence_length=4)
    assert parts_of(batch) == [[1, 2], [3, 4], [5], [6], [7, 8]]


def test_with_packed_nothing_is_cut_and_the_state_is_a_plain_one():
    table = PACKS.append_column("w", PACKS["input_ids"]).append_column("n", [[8, 9]])
    loader = load(table, 2, packed=True, sequence_length=5, per_token="w", columns="n")
    [batch] = loader
    assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 5], [6, 7, 8, PAD, PAD]]
    assert parts_of(batch, PAD) == [[1, 2], [3, 4, 5], [6], [7, 8]]
    assert (batch["w"][1].tolist(), batch["n"].tolist()) == ([6, 7, 8, 0, 0], [8, 9])
    assert loader.state_dict()["version"] == 1
    [batch] = load(documents([2, 0, 3]), 3, packed=True, sequence_length=3)
    assert parts_of(batch, PAD) == [[0, 1], [2, 3, 4]]
    with pytest.raises(fm.FeedmillError, match=r"row 1: it has 5 tokens.* is 4"):
        list(load(PACKS, 2, packed=True, sequence_length=4))


@pytest.mark.filterwarnings("error:counting the")
def test_text_is_counted_once_and_padded_with_its_tokenizers_end(tmp_path):
    model = chats.save_model(tmp_path / "model")
    text = fm.read(pa.table({"text": ["abc", "de"]})).tokenize("text", str(model))
    with pytest.warns(fm.FeedmillWarning, match="counting the tokens"):
        [batch] = fm.Loader(text, 1, sequence_length=9)
    text.write(tmp_path / "ids")
    [written] = fm.Loader(tmp_path / "ids", 1, sequence_length=9)
    assert plain(written) == plain(batch)
    assert chats.BYTES.decode(batch["input_ids"][0].tolist()).endswith("e~~~~")


def test_tokens_that_differ_from_their_count_are_an_error():
    extra = []

    def grow(batch):
        return pa.record_batch({"input_ids": [ids + extra for ids in batch[1].to_pylist()]})

    loader = load(fm.read(documents([3, 4])).map(grow), 1, sequence_length=2)
    extra.append(1)
    with pytest.raises(fm.FeedmillError, match="other tokens than were counted"):
        list(loader)


def test_an_epoch_of_no_tokens_has_no_steps():
    loader = load(documents([0, 0]), 1, sequence_length=2)
    assert (len(loader), list(loader), loader.state_dict()["epoch"]) == (0, [], 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "id"}, 'no one value of "id"'),
        ({"label": "id"}, "Leave out label"),
        ({"padded": "left"}, "Leave one out"),
        ({"sequence_length": 0}, "sequence_length must be"),
        ({"sequence_length": 2**30}, "the limit is"),
    ],
)
def test_what_cannot_be_a_stream_fails_at_once(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        load(documents([3]), 2, **{"sequence_length": 2} | options)


@pytest.mark.parametrize("options", [{"sequence_length": 4}, {"packed": True}])
@pytest.mark.parametrize(
    ("column", "odd"),
    [
        ("input_ids", [1, None, 3]),
        ("labels", [1, 2, None]),
        ("labels", [1, 2]),
        ("seq_lens", [1, 1]),
        ("seq_lens", [4, -1]),
        ("seq_lens", [3, None]),
        ("seq_lens", [2**63 - 1, 5]),
    ],
)
def test_a_row_out_of_line_is_named_unless_it_was_sliced_off(options, column, odd):
    row = {"input_ids": [1, 2, 3], "labels": [4, 5, 6], "seq_lens": [2, 0, 1]}
    table = pa.Table.from_pylist([row] * 70 + [row | {column: odd}] + [row] * 4)
    with pytest.raises(fm.FeedmillError, match=f'row 71: column "{column}"'):
        list(fm.Loader(table, 2, **options))
    for some in table[66:70], table[71:]:
        [batch] = fm.Loader(some, 4, **options)
        assert batch["input_ids"].ravel().tolist()[:12] == [1, 2, 3] * 4
        assert batch["labels"].ravel().tolist()[:4] == [-100, 5, -100, -100]


def test_a_null_row_is_named(tmp_path):
    path = corpora.stored(tmp_path / "a.parquet", pa.table({"input_ids": [[1], [2], None, [3]]}), 2)
    with pytest.raises(fm.FeedmillError, match=r"a\.parquet, row 3: .* has a null"):
        list(loader := load(path, 1, sequence_length=1))
    filled = load(fm.read(path).fill_null({"input_ids": []}), 1, sequence_length=1)
    filled.load_state_dict(loader.state_dict())
    assert tokens_of(filled) == [1, 2, 3][loader.state_dict()["row"] :]


@pytest.mark.parametrize("odd", [65_535, 65_536, -1, 2**40])
def test_one_late_id_that_needs_more_bytes_is_kept(instructions, odd):
    ids = [*range(9000), odd, 3]
    [batch] = load(pa.table({"input_ids": [ids]}), 1, sequence_length=len(ids))
    assert batch["input_ids"].tolist() == [ids]


def test_batches_that_are_cut_together_have_their_own_values():
    table = documents(LENGTHS)
    table = table.append_column("same", table["input_ids"])
    batches = list(load(table, 2, sequence_length=3, per_token="same", steps=90))
    assert all((batch["same"] == batch["input_ids"]).all() for batch in batches)
    assert tokens_of(batches) == list(range(540))
