"""`fm.mix` under a Loader."""

from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.loader import run_warnings
from tests import chats
from tests.loader import corpora
from tests.loader.corpora import APART, as_json, documents

pytestmark = pytest.mark.filterwarnings("ignore:a window", "ignore:counting the")

load = partial(fm.Loader, framework="numpy", shuffle=True)
ROWS = {name: pa.table({"id": n * APART + np.arange(30 * (n + 1))}) for n, name in enumerate("abc")}


def rows_of(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def by_source(rows):
    return {name: [row for row in rows if row // APART == n] for n, name in enumerate("abc")}


def counts(batches):
    return [len(rows) for rows in by_source(rows_of(batches)).values()]


def test_weights_are_shares_of_the_rows_and_by_default_the_sizes():
    loader = load(fm.mix(ROWS, {"a": 6, "b": 3, "c": 1}), 10, steps=12)
    assert loader.mix_stats()["a"] == {"rows": 0, "passes": 0}
    assert counts(loader) == [72, 36, 12]
    assert loader.mix_stats()["a"] == {"rows": 72, "passes": 2.4}
    assert sorted(rows_of(load(fm.mix(ROWS), 10, steps=18))) == (
        pa.concat_tables(ROWS.values())["id"].to_pylist()
    )


def test_in_a_stream_they_are_shares_of_the_tokens():
    sources = {"long": documents([50] * 4), "short": documents([2] * 50, APART)}
    loader = load(
        fm.mix(sources, {"short": 3, "long": 1}, into="from"), 4, sequence_length=8, steps=9
    )
    for batch in loader:
        assert (batch["input_ids"] // APART == batch["from"][:, None]).all()
    assert loader.mix_stats() == {
        "long": {"tokens": 72, "passes": 72 / 200},
        "short": {"tokens": 216, "passes": 2.16},
    }


def test_each_pass_of_each_source_has_an_order_of_its_own():
    twins = {"a": ROWS["a"], "b": pa.table({"id": APART + np.arange(30)})}
    found = by_source(rows_of(load(fm.mix(twins), 10, steps=12)))
    passes = [[row % APART for row in found[n][at : at + 30]] for n in "ab" for at in (0, 30)]
    assert all(sorted(each) == list(range(30)) for each in passes)
    assert len(set(map(tuple, passes))) == 4
    found = by_source(rows_of(load(fm.mix(twins), 10, steps=12, shuffle=False)))
    assert found["a"] == list(range(30)) * 2


def test_a_schedule_is_the_same_as_new_weights_at_a_resume():
    first, later = {"a": 1, "b": 0, "c": 1}, {"a": 0, "b": 3, "c": 1}
    make = partial(load, batch_size=8, steps=10, window=20)
    scheduled = list(make(fm.mix(ROWS, first, schedule={4: later})))
    assert (counts(scheduled[:4]), counts(scheduled[4:])) == ([16, 0, 16], [0, 36, 12])
    list(islice(before := make(fm.mix(ROWS, first)), 4))
    for mix in fm.mix(ROWS, later), fm.mix(ROWS, first, schedule={1: first, 3: later, 10: first}):
        (after := make(mix)).load_state_dict(as_json(before.state_dict()))
        assert rows_of(after) == rows_of(scheduled[4:])


@pytest.mark.parametrize("length", [None, 5])
def test_a_step_holds_the_same_rows_on_any_world_size_workers_and_order_of_names(length):
    sources = {name: documents([3, 8, 1] * 9, n * APART) for n, name in enumerate("abc")}
    key, found = "input_ids" if length else "id", []
    for world, names in (1, "abc"), (2, "cba"), (3, "bac"), (4, "abc"), (12, "abc"):
        mix = fm.mix({name: sources[name] for name in names}, {"a": 0.1, "b": 0.7, "c": 0.2})
        make = partial(load, mix, 12 // world, sequence_length=length, lanes=4, window=9, steps=15)
        steps = corpora.steps_of(
            [make(rank=rank, world_size=world, workers=world) for rank in range(world)]
        )
        found.append(np.array([corpora.rows_in_order(step, 0, key) for step in steps]).tolist())
    assert all(each == found[0] for each in found)


def test_a_source_that_is_left_out_keeps_its_place_and_a_new_one_starts():
    whole = by_source(rows_of(load(fm.mix(ROWS), 10, steps=40)))
    state, rows = None, []
    for steps, names in (3, "ab"), (6, "cb"), (9, "c"), (14, "bca"):
        loader = load(fm.mix({name: ROWS[name] for name in names}), 7, steps=steps)
        if state:
            loader.load_state_dict(as_json(state))
        rows, state = rows + rows_of(loader), loader.state_dict()
        assert list(loader.mix_stats()) == list(names)
    for name, own in by_source(rows).items():
        assert own == whole[name][: loader.mix_stats()[name]["rows"]]


def test_a_resume_that_changes_nothing_adds_nothing_to_the_state():
    make = partial(load, fm.mix(ROWS, {"a": 0.2, "b": 0.5, "c": 0.3}), 3, steps=20)
    whole, state, rows = make(), make().state_dict(), []
    for _ in range(20):
        (loader := make()).load_state_dict(as_json(state))
        rows, state = rows + rows_of(islice(loader, 1)), loader.state_dict()
    assert (rows, state) == (rows_of(whole), whole.state_dict())
    assert len(state["history"]) == 1


def test_a_changed_source_is_refused_until_it_has_a_new_name():
    list(before := load(fm.mix({name: ROWS[name] for name in "ab"}), 3, steps=2))
    with pytest.raises(fm.FeedmillError, match=r'source "a": .* had 30 rows(.|\n)*a new name'):
        load(fm.mix(ROWS | {"a": ROWS["b"]}), 3, steps=4).load_state_dict(before.state_dict())
    (after := load(fm.mix({"a2": ROWS["c"]}), 3, steps=4)).load_state_dict(before.state_dict())
    assert len(rows_of(after)) == 6
    with pytest.warns(fm.FeedmillWarning, match='"bb" starts afresh.* as "b"'):
        load(fm.mix({"bb": ROWS["b"]}), 3, steps=4).load_state_dict(before.state_dict())


def test_a_rank_with_many_large_lanes_is_told_their_memory(monkeypatch):
    monkeypatch.setattr(run_warnings, "_MOST_BYTES_UNANNOUNCED", 10_000)
    make = partial(load, fm.mix(ROWS), 1, steps=1, lanes=8, rank=0)
    list(make(world_size=4))
    with pytest.warns(fm.FeedmillWarning, match="serves 8 of the 8 lanes"):
        list(make(world_size=3))


def test_into_never_becomes_a_feature_unasked_or_a_models_argument():
    with pytest.raises(fm.FeedmillError, match="one of the features"):
        load(fm.mix(ROWS, into="n"), 1, steps=1, columns="id", stack="float32")
    with pytest.raises(fm.FeedmillError, match="Choose another into"):
        load(fm.mix({"a": documents([3])}, into="labels"), 1, steps=1, sequence_length=2)


def test_a_rank_decodes_only_its_lanes_and_a_resting_source_nothing(files):
    seen = []
    noted = {
        name: fm.read(files(40, group=10, name=name, first=n * APART)).map(
            lambda batch: seen.extend(batch["id"].to_pylist()) or batch
        )
        for n, name in enumerate("ab")
    }
    make = partial(load, fm.mix(noted, {"a": 1, "b": 0}), 1, steps=1, window=8, shuffle=False)
    loader = make(rank=2, world_size=4)
    seen.clear()
    assert rows_of(loader) == [20]
    assert set(seen) == set(range(20, 30))


def test_the_window_is_one_budget():
    state = load(fm.mix(ROWS), 3, steps=2, window=60).state_dict()
    assert 57 < sum(source["window"] for source in state["sources"]) <= 60


def test_sources_line_up_by_name_whatever_their_format_steps_and_types(tmp_path):
    (tmp_path / "a.csv").write_text("y,x,note\n1,300,hello\n")
    fm.read(pa.table({"x": [0.5], "z": [2.0], "y": [0]})).write(tmp_path / "b", format="tfrecord")
    narrow = pa.table({"raw": pa.array([7, 8], pa.int8()), "y": [1, 0], "note": [[1], [2]]})
    stepped = fm.read(narrow).filter(pc.field("y") == 1).rename({"raw": "x"})
    sources = {"a": tmp_path / "a.csv", "b": tmp_path / "b", "c": stepped}
    mix = fm.mix(sources, into="source")
    [(features, label)] = load(mix, 3, steps=1, columns=["x", "z*"], label="y")
    order = np.argsort(features["source"])
    assert features["x"][order].tolist() == [300, 0.5, 7]
    assert np.nan_to_num(features["z"][order], nan=-1).tolist() == [-1, 2, -1]
    assert label[order].tolist() == [1, 0, 1]
    [(matrix, label)] = load(mix, 3, steps=1, columns="y", label="source", stack="float32")
    assert matrix[np.argsort(label)].tolist() == [[1], [0], [1]]
    with pytest.raises(fm.FeedmillError, match='"note" is string in source "a", but .* "c"'):
        load(mix, 3, steps=1)


@pytest.mark.parametrize(
    "options",
    [{"sequence_length": 4}, {"packed": True}, {"packed": True, "sequence_length": 4}],
    ids=str,
)
def test_plain_text_mixes_with_packs_and_with_labelled_chats(options):
    sources = {
        "text": pa.table({"input_ids": pa.array([[1, 2, 3, 60_000]], pa.list_(pa.uint16()))}),
        "chat": pa.table({"input_ids": [[5, 6, 7, 8]], "loss_mask": [[0, 0, 1, 1]]}),
        "pack": pa.table({"input_ids": [[9, 10, 11, 12]], "seq_lens": [[2, 2]], "title": ["x"]}),
        "trl": pa.table({"input_ids": [[13, 14, 15, 16]], "seq_lengths": [[3, 1]]}),
    }
    [batch] = load(fm.mix(sources, into="source"), 4, steps=1, **options)
    order = np.argsort(batch["source"])
    assert batch["labels"].reshape(4, 4)[order].tolist() == [
        [-100, 2, 3, 60_000],
        [-100, -100, 7, 8],
        [-100, 10, -100, 12],
        [-100, 14, 15, -100],
    ]


def test_columns_come_in_the_order_asked_whichever_source_is_first():
    a, b = pa.table({"x": [1.0]}), pa.table({"x": [10.0], "z": [20.0]})
    for sources in {"a": a, "b": b}, {"b": b, "a": a}:
        mix = fm.mix(sources, {"a": 0, "b": 1}, into="n")
        [batch] = load(mix, 1, steps=1, columns=["n", "z", "x"], stack="float32")
        assert batch.tolist() == [[list(sources).index("b"), 20, 10]]
    with pytest.raises(fm.FeedmillError, match='source "a": it has none of the columns "z"'):
        load(mix, 1, steps=1, columns="z")


def test_stats_follow_a_schedule_at_every_step_and_back_to_an_earlier_state():
    schedule = {step: {"a": step % 3, "b": 1, "c": step % 2} for step in range(0, 12, 2)}
    loader, batches, states = load(fm.mix(ROWS, schedule=schedule), 5, steps=12), [], []
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
        assert [each["rows"] for each in loader.mix_stats().values()] == counts(batches)
    loader.load_state_dict(states[2])
    assert [each["rows"] for each in loader.mix_stats().values()] == counts(batches[:3])


def test_a_source_that_the_lanes_would_shred_gets_a_warning():
    mix = fm.mix({"tiny": documents([300]), "web": documents([9] * 50)})
    with pytest.warns(fm.FeedmillWarning, match='"tiny" has 1 document for 64 lanes'):
        list(load(mix, 1, sequence_length=8, steps=1, rank=0, world_size=64))


def test_a_long_batch_in_small_blocks_keeps_its_rows_and_their_numbers(tmp_path):
    rows = 150_000
    whole = pa.table({"id": range(rows), "twice": np.arange(rows) * 2})
    mix = fm.mix({"a": whole, "b": whole}, {"a": 1, "b": 0})
    batches = list(load(mix, 1000, steps=150, window=70_000))
    assert sorted(rows_of(batches)) == list(range(rows))
    assert all((batch["twice"] == 2 * batch["id"]).all() for batch in batches)
    holed = pa.table({"id": pa.array(np.arange(rows), mask=np.arange(rows) == 100_000)})
    mix = fm.mix({"a": corpora.stored(tmp_path / "a.parquet", holed), "b": ROWS["b"]})
    with pytest.raises(fm.FeedmillError, match="a.parquet, row 100,001: .* has a null"):
        list(load(mix, 1000, steps=150))


def test_per_token_values_come_in_one_type():
    def weighted(kind):
        return pa.table({"input_ids": [[1, 2]], "w": pa.array([[3, 4]], pa.list_(kind))})

    mix = fm.mix({"a": weighted(pa.int8()), "b": weighted(pa.float32())})
    [batch] = load(mix, 2, steps=1, sequence_length=2, per_token="w")
    assert batch["w"].tolist() == [[3, 4], [3, 4]]


def packs_for(ranks, folder, first):
    lengths = np.random.default_rng(first).integers(1, 30, 100)
    table = pa.table({"input_ids": [[first + row] * n for row, n in enumerate(lengths)]})
    fm.read(table).pack({"input_ids": 64}, ranks=ranks).write(folder, shards=3)
    firsts = [ids[0] for ids in fm.read(folder).to_arrow()["input_ids"].to_pylist()]
    return folder, [tuple(firsts[at : at + ranks]) for at in range(0, len(firsts), ranks)]


def test_packs_that_were_balanced_for_the_same_ranks_keep_their_steps_whole(tmp_path):
    (a, of_a), (b, of_b) = packs_for(4, tmp_path / "a", 0), packs_for(4, tmp_path / "b", 1000)
    state, found = None, []
    for steps, weight in (15, 1), (50, 3):
        mix = fm.mix({"a": a, "b": b}, {"a": 1, "b": weight})
        make = partial(load, mix, 1, packed=True, steps=steps, window=16, world_size=4)
        loaders = [make(rank=rank) for rank in range(4)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        found += [tuple(b["input_ids"][0, 0] for b in step) for step in corpora.steps_of(loaders)]
        state = loaders[0].state_dict()
    assert set(found) == {*of_a, *of_b}
    assert sorted([step for step in found if step[0] < 1000][: len(of_a)]) == sorted(of_a)
    with pytest.raises(fm.FeedmillError, match="packed for 4 ranks"):
        make(rank=0, lanes=2)
    other = fm.mix({"a": a, "b": packs_for(3, tmp_path / "c", 1000)[0]})
    assert load(other, 1, packed=True, steps=1, rank=0, world_size=4).state_dict()["lanes"] == 4


def test_ids_from_two_tokenizers_or_vocabularies_are_an_error(tmp_path):
    text, other = fm.read(pa.table({"text": ["abc"]})), chats.save_model(tmp_path / "other")
    (other / "tokenizer.json").write_text(chats.BYTES.to_str().replace('"a":', '"aa":'))
    ours = text.tokenize("text", str(chats.save_model(tmp_path / "model")))
    ours.write(tmp_path / "ours")
    sources = {"a": tmp_path / "ours", "bare": documents([3]), "b": ours}
    assert len(list(load(fm.mix(sources), 1, steps=2, sequence_length=2))) == 2
    sources["c"] = text.tokenize("text", str(other))
    with pytest.raises(fm.FeedmillError, match='"a" and "c" have different tokenizers'):
        load(fm.mix(sources), 1, steps=2, sequence_length=2)

    words = {name: fm.read(pa.table({"w": list(name), "n": [1, 2]})) for name in ("ab", "cd")}
    mix = fm.mix({name: each.vocab("w") for name, each in words.items()})
    with pytest.raises(fm.FeedmillError, match='different vocabularies for "w"'):
        load(mix, 1, steps=1)
    assert load(mix, 1, steps=1, columns="n").vocab_sizes == {}
    mix = fm.mix({name: each.hash("w", buckets=9) for name, each in words.items()})
    assert load(mix, 1, steps=1).vocab_sizes == {"w": 9}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sources": list(ROWS.values())}, "dict of sources by name"),
        ({"sources": {}}, "dict of sources by name"),
        ({"sources": {"a": fm.mix(ROWS)}}, "is a mix itself"),
        ({"weights": {"a": 1, "b": 1, "cc": 1}}, 'Did you mean "c"'),
        ({"weights": {"a": 1, "b": 1}}, 'no weight for "c"'),
        ({"weights": [1, 1, 1]}, "dict of numbers"),
        ({"weights": dict.fromkeys("abc", 0)}, "0 for every source"),
        *(({"weights": dict.fromkeys("abc", w)}, "at least 0") for w in (-1, np.nan, np.inf, "1")),
        ({"schedule": {5: {"d": 1}}}, r"schedule\[5\] names"),
        ({"schedule": {"5": {}}}, "a step of schedule"),
        ({"into": "id"}, 'has a column "id" already'),
        ({"sources": ROWS | {"c": ROWS["c"].append_column("n", [range(90)])}}, '"a" lacks .* "n"'),
        ({"sources": {n: pa.table({"s": [{n: 1}]}) for n in "pq"}}, '"p" lacks .* "s.q"'),
        ({"sources": {"gone": "no/such/folder"}}, 'source "gone": .*no/such/folder'),
    ],
)
def test_a_wrong_mix_fails_at_once(arguments, message):
    with pytest.raises(fm.FeedmillError, match=message):
        load(fm.mix(**{"sources": ROWS} | arguments), 2, steps=3)


def test_an_empty_source_may_only_rest():
    sources = {"a": ROWS["a"], "b": ROWS["b"][:0]}
    for weights in None, {"a": 1, "b": 0}:
        loader = load(fm.mix(sources, weights), 2, steps=3)
        assert counts(loader) == [6, 0, 0]
        assert loader.mix_stats()["b"] == {"rows": 0, "passes": 0}
        loader.load_state_dict(loader.state_dict())
    with pytest.raises(fm.FeedmillError, match='"b" has a weight, and no rows'):
        load(fm.mix(sources, schedule={900: {"a": 1, "b": 1e-9}}), 2, steps=3)


def test_a_mix_needs_steps_and_only_a_mix_has_stats():
    with pytest.raises(fm.FeedmillError, match="needs steps"):
        load(fm.mix(ROWS), 2)
    with pytest.raises(fm.FeedmillError, match=r"pass feedmill\.mix"):
        load(ROWS, 2, steps=1)
    with pytest.raises(fm.FeedmillError, match="Loader of a mix"):
        load(ROWS["a"], 2, steps=1).mix_stats()


@pytest.mark.filterwarnings("error:a window")
def test_one_warning_names_the_sources_that_a_window_mixes_poorly(tmp_path):
    fm.read(ROWS["c"]).shuffle().write(tmp_path / "c")
    with pytest.warns(fm.FeedmillWarning, match='row groups of "a", "b", so') as caught:
        list(load(fm.mix(ROWS | {"c": tmp_path / "c"}), 2, steps=3, window=9))
    assert len(caught) == 1
