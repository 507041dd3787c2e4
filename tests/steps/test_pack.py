import pickle
from contextlib import nullcontext
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.formats.options import ReadOptions
from feedmill.packing import sample_buffer
from feedmill.plan.pipeline import Pipeline
from feedmill.plan.workspace import Workspace
from feedmill.sources.opening import open_source
from feedmill.steps import pack as stage

CAPACITY = {"input_ids": 64, "tiles": 5}


def samples(count, shortest=1, longest=40):
    random = np.random.default_rng(count)
    lengths = random.integers(shortest, longest + 1, count)
    tokens = [random.integers(0, 1000, length).tolist() for length in lengths]
    labels = [[-100 if token % 3 else token for token in row] for row in tokens]
    columns = {"input_ids": tokens, "labels": labels, "tiles": random.integers(0, 4, count)}
    return pa.table({**columns, "name": [f"sample {row}" for row in range(count)]})


def unpacked(packs):
    """Each sample by its source row, cut out of its pack again."""
    found = []
    for pack in packs.to_pylist():
        for i, (start, stop) in enumerate(pairwise([0, *accumulate(pack["seq_lens"])])):
            sample = {name: pack[name][start:stop] for name in ("input_ids", "labels")}
            sample |= {name: pack[name][i] for name in ("tiles", "name")}
            found.append((pack["source_rows"][i], sample))
    return sorted(found, key=lambda pair: pair[0])


def by_first_row(packs):
    return sorted(packs.to_arrow().to_pylist(), key=lambda pack: (pack["source_rows"], str(pack)))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A file in many row groups, and limits that make it many tasks, runs, blocks and segments."""
    monkeypatch.setattr(stage, "_MOST_RUN_BYTES", 40_000)
    monkeypatch.setattr(stage, "_SEGMENT_BYTES", 8_000)
    monkeypatch.setattr(sample_buffer, "_BLOCK_BYTES", 15_000)

    def store(table):
        pq.write_table(table, tmp_path / "in.parquet", row_group_size=23)
        return fm.read(tmp_path / "in.parquet")

    return store


@pytest.mark.parametrize("ranks", [1, 3, 32, 500])
def test_every_row_comes_once_and_unchanged_in_whole_steps(stored, ranks):
    table = samples(1500)
    packs = stored(table).pack(CAPACITY, ranks=ranks).to_arrow()
    assert unpacked(packs) == list(enumerate(table.to_pylist()))
    assert len(packs) % ranks == 0
    assert pc.max(pc.list_value_length(packs["input_ids"])).as_py() <= 64
    assert max(map(sum, packs["tiles"].to_pylist())) <= 5
    assert len(packs) <= 1.1 * len(pc.list_flatten(table["input_ids"])) / 64 + ranks


@pytest.mark.parametrize("full", range(600, 608))
def test_the_last_step_is_whole_wherever_the_few_packs_that_can_be_split_lie(stored, full):
    table = pa.concat_tables([samples(8, 1, 2), samples(full, 64, 64)])
    assert stored(table).pack({"input_ids": 64}, ranks=8).count() % 8 == 0


def test_steps_stay_together_across_runs(stored):
    packs = stored(samples(1500, 33, 64)).pack({"input_ids": 64}, ranks=4).to_arrow()
    steps = pc.list_value_length(packs["input_ids"]).to_numpy().reshape(-1, 4)
    assert (1 - steps.mean(axis=1) / steps.max(axis=1)).mean() < 0.03


def test_one_run_gives_the_plan_of_pack():
    table = samples(500)
    sizes = {"input_ids": pc.list_value_length(table["input_ids"]), "tiles": table["tiles"]}
    packs = fm.read(table).pack(CAPACITY, ranks=4, seed=2).to_arrow()
    assert packs["source_rows"].to_pylist() == list(fm.pack(sizes, CAPACITY, ranks=4, seed=2))


def test_source_rows_count_the_rows_that_reach_the_step(stored):
    table, wanted = samples(900), pc.field("tiles") > 1
    packs = stored(table).filter(wanted).pack(CAPACITY, ranks=2).to_arrow()
    assert unpacked(packs) == list(enumerate(table.filter(wanted).to_pylist()))


def test_shards_are_the_same_for_any_workers_and_record_the_ranks(stored, tmp_path):
    packed = stored(samples(900)).pack(CAPACITY, ranks=4)
    written = [packed.write(tmp_path / f"out{n}", shards=3, workers=n) for n in (1, 4)]
    assert written[0].shards == written[1].shards
    assert (written[0]._ranks, written[0]._steps[-1]["capacity"]) == (4, CAPACITY)
    assert fm.read(tmp_path / "out1").to_arrow().to_pylist() == packed.to_arrow().to_pylist()


def test_tasks_give_the_same_packs_when_pickled_and_run_backwards(stored, tmp_path):
    class Elsewhere:
        def run(self, work, tasks, advance, model):
            copies = [pickle.loads(pickle.dumps((work, task))) for task in tasks]
            return [work(task, advance) for work, task in copies[::-1]][::-1]

    source = stored(samples(900))
    rows = Pipeline(open_source(tmp_path / "in.parquet", None, ReadOptions()))
    packs = stage.Pack(source.schema, CAPACITY, 4, 0, "error").run(rows, Workspace(Elsewhere()))
    found = pa.Table.from_batches(packs.stream(lambda batch: batch))
    assert found == source.pack(CAPACITY, ranks=4).to_arrow()


def test_each_kind_of_column_keeps_its_values():
    table = pa.table(
        {
            "input_ids": pa.array([[2, 7, 2], [2]], pa.large_list(pa.uint16())),
            "images": [["a", "b"], None],
            "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
            "source": pa.array(["x", None]).dictionary_encode(),
            "meta": [{"k": 1}, None],
        }
    )
    packed = fm.read(table).pack({"input_ids": 4})
    assert packed.schema.field("input_ids").type == pa.list_(pa.uint16())
    assert by_first_row(packed) == [
        {
            "input_ids": [2, 7, 2, 2],
            "images": ["a", "b"],
            "vector": [[1, 2], [3, 4]],
            "source": ["x", None],
            "meta": [{"k": 1}, None],
            "seq_lens": [3, 1],
            "source_rows": [0, 1],
        }
    ]


def test_tokens_of_a_fixed_size_are_joined_with_their_labels():
    column = pa.array([[1, 2], [1, 2]], pa.list_(pa.int32(), 2))
    [pack] = by_first_row(
        fm.read(pa.table({"input_ids": column, "labels": column})).pack({"input_ids": 4})
    )
    assert pack["input_ids"] == pack["labels"] == [1, 2, 1, 2]


def test_integers_alone_can_be_packed():
    table = pa.table({"tiles": [1, 1], "tokens": [30, 30]})
    assert by_first_row(fm.read(table).pack({"tiles": 2, "tokens": 60}))[0]["seq_lens"] == [30, 30]


def test_no_rows_and_fewer_rows_than_ranks_work(tmp_path):
    assert fm.read(samples(3)[:0]).pack(CAPACITY, ranks=8).write(tmp_path / "none").rows == 0
    assert fm.read(samples(3)).pack(CAPACITY, ranks=8).count() == 3


LONG = pa.table(
    {
        "input_ids": [[7], list(range(121))],
        "labels": [[-100], [-100] * 61 + list(range(61, 121))],
        "images": [[], ["a"]],
        "tiles": [0, 2],
        "name": ["short", "long"],
    }
)


def test_split_cuts_the_tokens_and_what_runs_alongside_them():
    with pytest.warns(fm.FeedmillWarning, match=r"split 1 sample \(50%\)"):
        packs = by_first_row(fm.read(LONG).pack({"input_ids": 60, "tiles": 2}, oversize="split"))
    first, second = sorted(
        (p for p in packs if p["seq_lens"] == [60]), key=lambda p: p["input_ids"]
    )
    [rest] = (p for p in packs if p["seq_lens"] == [1, 1])
    assert first["input_ids"] + second["input_ids"] == list(range(120))
    assert second["labels"] == [-100, *range(61, 120)]
    assert [(p["images"], p["tiles"], p["name"]) for p in (first, second)] == [
        (["a"], [2], ["long"]),
        ([], [0], ["long"]),
    ]
    together = zip(rest["source_rows"], rest["input_ids"], rest["labels"], strict=True)
    assert sorted(together) == [(0, 7, -100), (1, 120, 120)]


def test_truncate_counts_what_it_cuts_off():
    with pytest.warns(fm.FeedmillWarning, match=r"truncated 1 sample .*\n.*cut off 59 items"):
        short, long = by_first_row(fm.read(LONG).pack({"input_ids": 62}, oversize="truncate"))
    assert (long["input_ids"], long["labels"]) == (list(range(62)), [-100] * 61 + [61])
    assert (long["images"], short["input_ids"]) == (["a"], [7])


def test_drop_warns_once_with_the_count_and_alone_keeps_everything(stored):
    table = samples(900, 1, 70)
    rows = list(enumerate(table.to_pylist()))
    fitting = [(row, sample) for row, sample in rows if len(sample["input_ids"]) <= 64]
    with pytest.warns(fm.FeedmillWarning, match=f"dropped {900 - len(fitting)} samples") as seen:
        assert unpacked(stored(table).pack(CAPACITY, oversize="drop").to_arrow()) == fitting
    assert len(seen) == 1
    assert unpacked(stored(table).pack(CAPACITY, oversize="alone").to_arrow()) == rows


@pytest.mark.parametrize(
    ("change", "oversize", "message"),
    [
        ({"input_ids": [0] * 65, "labels": [0] * 65}, "error", '"input_ids" is 65, over the cap'),
        ({"tiles": 6}, "split", '"tiles" is 6, over the capacity of 5'),
        ({"tiles": -1}, "drop", '"tiles" is -1'),
        ({"tiles": None}, "drop", '"tiles" is null'),
        ({"input_ids": None}, "drop", r'"input_ids" is null.*\n.*input_ids=\[\]'),
        ({"labels": [0] * 50}, "error", '"labels" has 50 items'),
    ],
)
def test_a_bad_row_is_named_by_file_and_row(stored, change, oversize, message):
    rows = samples(600).to_pylist()
    rows[444] |= change
    with pytest.raises(fm.FeedmillError, match=f"in.parquet, row 445: {message}"):
        stored(pa.Table.from_pylist(rows)).pack(CAPACITY, oversize=oversize).count()


@pytest.mark.filterwarnings("ignore::feedmill.FeedmillWarning")
@pytest.mark.parametrize(
    "capacity",
    [
        *({"input_ids": tokens, "tiles": tiles} for tokens, tiles in ((60, 2), (60, 1), (200, 1))),
        *({"input_ids": 60, "labels": labels} for labels in (50, 60)),
    ],
)
def test_the_error_offers_just_the_choices_that_work(capacity):
    with pytest.raises(fm.FeedmillError, match="over the capacity") as error:
        fm.read(LONG).pack(capacity).count()
    for choice in "drop", "alone", "split", "truncate":
        is_offered = f'"{choice}"' in str(error.value)
        with nullcontext() if is_offered else pytest.raises(fm.FeedmillError):
            fm.read(LONG).pack(capacity, oversize=choice).count()


@pytest.mark.parametrize(
    ("columns", "capacity", "options", "message"),
    [
        ({"input_ids": [[1]]}, {"input_id": 8}, {}, 'Did you mean "input_ids"'),
        ({"text": ["a"]}, {"text": 8}, {}, "Tokenize it first"),
        ({"n": [1.5]}, {"n": 8}, {}, '"n" is double'),
        ({"n": [1], "seq_lens": [1]}, {"n": 8}, {}, "there is one already"),
        ({"n": [1]}, {"n": 8}, {"oversize": "split"}, "cuts a list of tokens"),
    ],
)
def test_a_wrong_call_fails_at_once(columns, capacity, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table(columns)).pack(capacity, **options)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        (name, wrong)
        for name in ("attention_mask", "token_type_ids", "completion_mask")
        for wrong in (None, [1], [1, 1, 1])
        if wrong or name != "attention_mask"
    ],
)
def test_a_mask_that_would_shift_against_the_tokens_is_refused(name, wrong):
    dataset = fm.read(pa.table({"input_ids": [[7], [8, 9]], name: [[1], wrong]}))
    with pytest.raises(fm.FeedmillError, match=f'row 2: "{name}" has .* not line up'):
        dataset.pack({"input_ids": 8}).count()
    assert dataset.rename({name: "other"}).pack({"input_ids": 8}).count() == 1


def test_a_bare_capacity_is_shown_as_a_dict():
    rows = fm.read(pa.table({"input_ids": [[1, 2], [3]]}))
    with pytest.raises(fm.FeedmillError, match='as in {"input_ids": 512}'):
        rows.pack(512)
    assert rows.pack({"input_ids": 512}).count() == 1
