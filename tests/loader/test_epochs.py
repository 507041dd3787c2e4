"""Every row once and equal steps, through real files."""

import subprocess
import sys
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedmill as fm
from feedmill.formats.table import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore:a window of")


def load(source, batch_size, **options):
    return fm.Loader(source, batch_size, **{"framework": "numpy", **options})


def flat(*batches):
    return list(chain(*chain(*batches)))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("counts", "world", "batch", "steps"),
    [
        ((10, 20), 2, 5, 3),
        ((9, 10, 11, 12), 4, 4, 3),
        ((100,), 8, 4, 4),
        ((0, 7, 0, 0, 9), 2, 4, 2),
    ],
)
def test_ranks_take_equal_steps_and_every_row_once(
    files, ids, counts, world, batch, steps, shuffle
):
    folder = files(*counts)
    loaders = [load(folder, batch, rank=r, world_size=world, shuffle=shuffle) for r in range(world)]
    ranks = list(map(ids, loaders))
    assert {len(each) for each in ranks + loaders} == {steps}
    assert sorted(flat(*ranks)) == list(range(sum(counts)))


def test_the_last_two_steps_share_their_rows_when_under_half_a_step_remains(files, ids):
    folder = files(11)
    assert ids(load(folder, 5)) == [[0, 1, 2, 3, 4], [5, 6, 7], [8, 9, 10]]
    assert ids(load(folder, 7)) == [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9, 10]]
    assert ids(load(folder, 5, drop_last=True)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_too_few_rows_for_the_ranks_names_drop_last(files):
    with pytest.raises(fm.FeedmillError, match="drop_last=True"):
        load(files(3), 4, rank=0, world_size=4)


@pytest.mark.parametrize("shuffle", [False, True])
def test_uneven_ranks_serve_999_rows_one_at_a_time(files, ids, shuffle):
    options = {"world_size": 2, "shuffle": shuffle, "source": files(500, 499), "batch_size": 1}
    with pytest.raises(fm.FeedmillError, match="even=False"):
        load(rank=0, **options)
    loaders = [load(rank=rank, even=False, **options) for rank in range(2)]
    for epoch in 1, 2:
        ranks = list(map(ids, loaders))
        assert list(map(len, ranks)) == list(map(len, loaders)) == [500, 499]
        assert sorted(flat(*ranks)) == list(range(999))
        assert [loader.state_dict()["epoch"] for loader in loaders] == [epoch] * 2


@given(st.integers(0, 40), st.integers(1, 6), st.integers(1, 5), st.integers(1, 5), st.booleans())
@settings(max_examples=40)
def test_uneven_ranks_give_every_row_once_across_a_resume(rows, batch, world, later, shuffle):
    table, seen, state = pa.table({"id": np.arange(rows)}), [], None
    for size, most in (world, 1), (later, None):
        options = {"shuffle": shuffle, "even": False, "world_size": size}
        loaders = [load(table, batch, rank=rank, **options) for rank in range(size)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        ranks = [[each["id"].tolist() for each in islice(loader, most)] for loader in loaders]
        assert all(0 < len(each) <= batch for each in chain(*ranks))
        assert max(map(len, ranks)) - min(map(len, ranks)) <= 1
        seen += flat(*ranks)
        if (state := loaders[0].state_dict())["epoch"]:
            break
    assert sorted(seen) == list(range(rows))


@pytest.mark.parametrize("shuffle", [False, True])
def test_batch_at_gives_a_passs_batches_and_moves_nothing(files, ids, shuffle):
    options = {"shuffle": shuffle, "window": 12, "rank": 1, "world_size": 2, "lanes": 3}
    plain, loader = (load(folder, 4, **options) for folder in [files(40, 0, 35, group=7)] * 2)
    first, second, steps = ids(plain), ids(plain), range(len(plain))
    seen = []
    for batch in loader:
        state = loader.state_dict()
        assert loader.batch_at(len(seen), epoch=1)["id"].tolist() == second[len(seen)]
        assert loader.state_dict() == state
        seen += ids([batch])
    assert seen == first == ids(loader.batch_at(step, epoch=0) for step in steps)
    assert ids(map(loader.batch_at, steps)) == second
    with pytest.raises(fm.FeedmillError, match="no step 10: an epoch has 10 steps"):
        loader.batch_at(10)
    loader.load_state_dict(loader.state_dict() | {"row": 16})
    assert ids([loader.batch_at(0)]) == second[:1]
    assert ids(loader) == second[2:]


def test_several_labels_make_a_dict_and_a_weight_comes_third():
    table = pa.table({"x": [1, 2], "y": [3, 4], "a": [0, 1], "b": [[5], [6, 7]], "w": [0.5, 2]})
    options = {"label": ["b", "a"], "weight": "w", "pad": {"b": -1}, "framework": "torch"}
    [(features, label, weight)] = load(table, 2, stack="float32", **options)
    assert (features.tolist(), weight.tolist()) == ([[1, 3], [2, 4]], [0.5, 2])
    assert [(k, v.tolist()) for k, v in label.items()] == [("b", [[5, -1], [6, 7]]), ("a", [0, 1])]
    [(features, label, weight)] = load(table, 2, columns="y", **options)
    assert (list(features), list(label)) == (["y"], ["b", "a"])
    [(_, label)] = load(table, 2, label=["a"])
    assert list(label) == ["a"]


def test_no_rows_give_no_steps(files, ids):
    loader = load(files(0, 0), 4, shuffle=True)
    assert (len(loader), ids(loader), loader.state_dict()["epoch"]) == (0, [], 1)


def test_a_step_holds_the_same_rows_on_any_world_size(files, ids):
    folder = files(90, 3, 150, 62, group=16)

    def steps(world):
        options = {"shuffle": True, "seed": 3, "lanes": 4, "window": 20, "world_size": world}
        ranks = [ids(load(folder, 24 // world, rank=rank, **options)) for rank in range(world)]
        return [sorted(chain(*step)) for step in zip(*ranks, strict=True)]

    assert steps(1) == steps(2) == steps(3) == steps(4) == steps(8)


@pytest.mark.slow
def test_any_workers_and_a_cache_give_the_same_batches(files, ids):
    folder = files(90, 3, 150, 62, group=16)

    @settings(max_examples=25)
    @given(
        st.integers(2, 30), st.integers(1, 200), st.integers(1, 5), st.integers(1, 3), st.booleans()
    )
    def check(batch, window, lanes, world, shuffle):
        options = {"shuffle": shuffle, "window": window, "lanes": lanes, "world_size": world}
        plain = load(folder, batch, rank=world - 1, workers=1, **options)
        cached = load(folder, batch, rank=world - 1, workers=5, cache=True, **options)
        assert [ids(plain) for _ in range(3)] == [ids(cached) for _ in range(3)]

    check()


def test_a_full_pass_moves_on_and_a_break_starts_afresh(files, ids):
    loader = load(files(50), 5, shuffle=True)
    first, second = ids(loader), ids(loader)
    assert first != second
    loader.set_epoch(0)
    assert ids(islice(loader, 3)) == first[:3]
    assert ids(islice(loader, len(loader))) == first
    assert ids(loader) == second


def test_set_epoch_during_a_pass_holds_for_the_next(files):
    loader = load(files(20), 5)
    for _ in loader:
        loader.set_epoch(7)
    assert (loader.state_dict()["epoch"], loader.state_dict()["row"]) == (7, 0)


@pytest.mark.parametrize(
    "name", [each.name for each in FORMATS.values() if each.writer and each.name != "megatron"]
)
def test_every_format_of_tables_loads_through_steps(tmp_path, name):
    table = pa.table({"id": range(500), "word": [f"w{i}" for i in range(500)]})
    fm.read(table).write(tmp_path / "out", format=name, shards=3)
    dataset = fm.read(tmp_path / "out").rename({"word": "text"}).cast({"id": "int32"})
    batches = list(load(dataset, 64, shuffle=True, window=150))
    rows = [row for b in batches for row in zip(b["id"].tolist(), b["text"], strict=True)]
    assert sorted(rows) == [(i, f"w{i}") for i in range(500)] != rows
    assert batches[0]["id"].dtype == np.int32


def test_a_one_shot_stream_serves_many_epochs(ids):
    loader = load(pa.table({"id": range(6)}).to_reader(), 3)
    assert ids(loader) == ids(loader) == [[0, 1, 2], [3, 4, 5]]


def test_a_filter_keeps_every_promise_and_announces_its_count(files, ids):
    keep = (pc.bit_wise_and(pc.field("id"), 3) == 0) & (pc.field("id") >= 40)
    dataset = fm.read(files(100, 37, 63, group=20)).filter(keep)
    options = {"shuffle": True, "window": 7, "world_size": 3}
    with pytest.warns(fm.FeedmillWarning, match="counting the rows"):
        loaders = [load(dataset, 4, rank=rank, **options) for rank in range(3)]
    ranks = list(map(ids, loaders))
    assert {len(each) for each in ranks} == {4}
    assert sorted(flat(*ranks)) == list(range(40, 200, 4))


@pytest.mark.parametrize("later", [5, 15])
@pytest.mark.filterwarnings("ignore:counting the rows")
def test_a_filter_that_keeps_other_rows_than_it_counted_is_an_error(files, ids, later):
    limit = 10

    def mark(batch):
        return batch.append_column("keep", pc.less(batch["id"], limit))

    loader = load(fm.read(files(20)).map(mark).filter(pc.field("keep")), 4, columns="id")
    limit = later
    with pytest.raises(fm.FeedmillError, match="0.parquet: other rows were kept than when"):
        ids(loader)


@pytest.mark.parametrize("by", [None, "id"])
def test_a_splits_parts_keep_every_promise_and_tell_their_states_apart(files, ids, by, recwarn):
    parts = fm.read(files(100, 37, 63, group=20)).split({"train": 0.7, "val": 0.3}, by=by)
    options, seen = {"shuffle": True, "window": 70, "world_size": 3}, []
    for part in parts.values():
        loaders = [load(part, 4, rank=rank, **options) for rank in range(3)]
        ranks = list(map(ids, loaders))
        assert {len(each) for each in ranks} == {len(loaders[0])}
        assert sorted(flat(*ranks)) == part.to_arrow()["id"].to_pylist()
        seen += flat(*ranks)
    assert sorted(seen) == list(range(200))
    assert sum("counting the rows" in str(each.message) for each in recwarn) == (by is not None)
    with pytest.raises(fm.FeedmillError, match="other data"):
        load(parts["train"], 4, shuffle=True).load_state_dict(loaders[0].state_dict())


def test_a_shuffle_or_a_pack_must_be_written_first():
    dataset = fm.read(pa.table({"id": [1, 2], "tokens": [[1], [2]]}))
    for step, unwritten in ("shuffle", dataset.shuffle()), ("pack", dataset.pack({"tokens": 4})):
        with pytest.raises(fm.FeedmillError, match=f"a {step} step must be written"):
            load(unwritten.select("id"), 1)


def test_what_the_steps_count_is_warned_of_once_for_all_the_pieces(files, ids, tmp_path):
    fm.read(pa.table({"id": range(30)})).vocab("id").write(tmp_path / "train")
    loader = load(fm.read(files(100, group=10)).vocab("id", using=tmp_path / "train"), 8)
    with pytest.warns(fm.FeedmillWarning, match="70%") as notices:
        ids(loader)
    assert len(notices) == 1
    ids(loader)


@pytest.mark.parametrize("steps", [2, 13])
def test_a_loop_that_never_reaches_the_end_is_warned_too(files, ids, tmp_path, steps):
    fm.read(pa.table({"id": [0]})).vocab("id").write(tmp_path / "train")
    loader = load(fm.read(files(100)).vocab("id", using=tmp_path / "train"), 8)
    next(iter(loader))
    with pytest.warns(fm.FeedmillWarning, match="99%"):
        ids(islice(loader, steps))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"rank": 2, "world_size": 2}, "from 0 to 1"),
        ({"world_size": 2}, "rank must be given"),
        ({"window": 0}, "window must be"),
        ({"lanes": 1.5}, "lanes must be"),
        ({"shuffle": "no"}, "True or False"),
        ({"framework": "nmupy"}, 'Did you mean "numpy"'),
        ({"device": "cuda"}, 'needs framework="torch"'),
        ({"transform": 3}, "takes a function"),
        ({"label": "Id"}, 'Did you mean "id"'),
        ({"label": ["id", "id"]}, "comes twice"),
        ({"label": []}, "a list of them"),
        ({"label": ["Id"]}, 'Did you mean "id"'),
        ({"weight": "id"}, "weight needs a label"),
        ({"label": "id", "weight": "w"}, 'no column "w"'),
        ({"even": False, "drop_last": True}, "Leave one of them out"),
        ({"columns": ["idd"]}, 'Did you mean "id"'),
    ],
)
def test_a_wrong_argument_fails_at_once(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        load(pa.table({"id": [1, 2]}), **{"batch_size": 2, **options})


def test_numpy_batches_need_no_torch(files):
    script = (
        "import sys, feedmill as fm\n"
        "loader = fm.Loader(sys.argv[1], 4, framework='numpy', shuffle=True)\n"
        "print(len(list(loader)), loader.state_dict()['epoch'], 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, files(8)]) == b"2 1 False\n"


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([1], {"lanes": 2**70}, "lanes must be"),
        ([{}], {}, "no fields"),
        (pa.array([[1.0]], pa.list_(pa.float16())), {"pad": {"a": -1e9}}, "cannot be padded"),
        ([[1.0]], {"pad": {"a": "1"}}, "cannot be padded"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(column, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.Loader(pa.table({"a": column}), 1, framework="numpy", **options)
