"""A state goes on after an append. What a Loader of the old rows would have served is the model."""

import pickle
import shutil
from collections import defaultdict
from functools import partial
from itertools import chain, islice
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from tests.images import drawing, encode
from tests.loader.corpora import APART, as_json, documents, plain, rows_in_order, steps_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:a window", "ignore:counting the", "ignore:dedup dropped", "ignore:.* documents? for"
)

load = partial(fm.Loader, shuffle=True, seed=3, framework="numpy", rank=0, world_size=1, workers=1)


def append(folder, *counts, first=0):
    """A write for each count. Ids and tokens go on from those that are there."""
    for count in counts:
        old = fm.read(folder).to_arrow() if folder.exists() else documents([])
        lengths = pc.list_value_length(old["input_ids"]).to_pylist()
        lengths += [1 + row * 7 % 5 for row in range(len(old), len(old) + count)]
        rows = documents(lengths, first)[len(old) :]
        rows = rows.append_column("key", pc.divide(pc.multiply(rows["id"], 5), 7))
        fm.read(rows).write(folder, append=True, shards=-(-count // 6))
    return folder


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    return append(tmp_path_factory.mktemp("appends") / "data", 31, 14, 20)


def state_after(loader, steps):
    assert len(list(islice(loader, steps))) == steps
    return as_json(loader.state_dict())


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


def rest(loader):
    return list(map(plain, loader))


PLANS = {
    "plain": lambda path, n: fm.read(path, as_of=n),
    "filter": lambda path, n: fm.read(path, as_of=n).filter(pc.field("key") > 9),
    "where": lambda path, n: fm.read(path, as_of=n, where="id > 7 and id < 60"),
    "where, at first of all": lambda path, n: fm.read(path, as_of=n, where="id < 42"),
    "sample": lambda path, n: fm.read(path, as_of=n).sample(0.4, seed=1),
    "split": lambda path, n: fm.read(path, as_of=n).split({"a": 0.3, "b": 0.7})["a"],
    "dedup": lambda path, n: fm.read(path, as_of=n).dedup("key").sample(0.9),
}
KINDS = {"rows": {"columns": ["id"]}, "stream": {"sequence_length": 3}}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("plan", PLANS)
def test_an_epoch_ends_on_its_old_rows_and_the_next_takes_all(grown, plan, kind):
    def make(writes, **options):
        return load(PLANS[plan](grown, writes), 2, lanes=2, **KINDS[kind] | options)

    state = state_after(make(1), 1)
    # Twice, so that a state from within an old epoch goes on too, on other ranks.
    model, loader = (resumed(make(writes), state) for writes in (1, 2))
    state = state_after(loader, 1)
    assert state == state_after(model, 1)
    model, loader = (resumed(make(n, rank=1, world_size=2), state) for n in (1, 3))
    assert rest(loader) == rest(model) != []
    (fresh := make(3, rank=1, world_size=2)).set_epoch(1)
    assert rest(loader) == rest(fresh)
    assert loader.state_dict() == fresh.state_dict()


@pytest.mark.parametrize("shuffle", [False, True])
def test_from_every_step_each_old_row_comes_once_and_then_each_row(grown, shuffle):
    make = partial(load, batch_size=4, columns=["id"], shuffle=shuffle, window=9, lanes=3)
    before, running, seen = fm.read(grown, as_of=2), make(fm.read(grown, as_of=2)), []
    assert before.to_arrow()["id"].to_pylist() == list(range(45))
    for batch in running:
        seen += batch["id"].tolist()
        loader = resumed(make(grown), as_json(running.state_dict()))
        if len(seen) < 45:
            assert sorted(chain(seen, *(each["id"] for each in loader))) == list(range(45))
        assert sorted(chain(*(each["id"] for each in loader))) == list(range(65))


@pytest.mark.parametrize("options", [*KINDS.values(), {"columns": ["id"], "steps": 50}])
def test_a_state_at_a_start_takes_all_the_rows(grown, options):
    state = load(fm.read(grown, as_of=1), 2, **options).state_dict()
    assert rest(resumed(load(grown, 2, **options), state)) == rest(load(grown, 2, **options))


def test_a_loader_keeps_to_the_data_that_it_opened(tmp_path):
    loader = load(folder := append(tmp_path / "data", 9, 3), 4, columns=["id"])
    append(folder, 5)
    assert [sorted(chain(*(b["id"] for b in loader))) for _ in range(2)] == [list(range(12))] * 2
    assert loader.state_dict()["data"]["writes"] == [2]


def test_only_data_that_has_grown_adds_to_a_state(grown):
    first, later = (load(fm.read(grown, as_of=n), 2).state_dict()["data"] for n in (1, 3))
    assert (list(first), later["writes"]) == (["rows", "pieces", "samples"], [3])


def test_the_old_epoch_holds_for_one_pass_and_the_length_is_that_of_all(grown):
    make = partial(load, batch_size=4, columns=["id"])
    state, everything = state_after(old := make(fm.read(grown, as_of=1)), 2), make(grown)
    loader = resumed(make(grown), state)
    assert len(loader) == len(everything) > len(old)
    assert plain(loader.batch_at(5)) == plain(old.batch_at(5))
    assert plain(loader.batch_at(5, epoch=1)) == plain(everything.batch_at(5, epoch=1))
    loader.set_epoch(0)
    assert rest(pickle.loads(pickle.dumps(loader))) == rest(resumed(old, state))
    assert plain(next(iter(loader))) == plain(old.batch_at(2, epoch=0))
    assert rest(loader) == rest(everything)
    resumed(loader, state).set_epoch(1)
    assert rest(loader) == rest(everything)


@pytest.mark.filterwarnings("ignore:.*no longer balanced")
@pytest.mark.parametrize("steps", [None, 40])
def test_packs_finish_in_whole_steps_though_the_dataset_has_lost_them(tmp_path, steps):
    def write(count):
        packs = fm.read(pa.table({"input_ids": [[count] * 4] * count}))
        packs.pack({"input_ids": 4}, ranks=4).write(tmp_path / "packs", append=True, shards=2)

    def make(writes):
        packs = fm.read(tmp_path / "packs", as_of=writes)
        return load(packs, 1, columns=["source_rows"], steps=steps, rank=1, world_size=4)

    for count in 12, 16:
        write(count)
    odd = fm.read(tmp_path / "packs").to_arrow()[:3]
    for rows in odd, odd[:1]:
        fm.read(rows).write(tmp_path / "packs", append=True)
    assert [make(n).state_dict()["lanes"] for n in (2, 4)] == [1, 4]
    state = state_after(make(2), 2)
    served = [[b["source_rows"].values.tolist() for b in resumed(make(n), state)] for n in (2, 4)]
    assert served[0][:5] == served[1][:5]
    assert len(served[1]) == (38 if steps else 5)


@pytest.fixture
def two(tmp_path):
    return [append(tmp_path / "a", 13), append(tmp_path / "b", 17, 5, first=APART)]


@pytest.mark.parametrize("by", [None, "id"])
def test_a_source_of_several_datasets_may_grow_in_each(two, by):
    def make():
        rows = fm.read(two).split({"a": 0.8, "b": 0.2}, by=by)["a"] if by else two
        return load(rows, 3, columns=["id"])

    state = state_after(old := make(), 2)
    assert state["data"]["writes"] == [1, 2]
    append(two[0], 4, 3), append(two[1], 6, first=APART)
    loader = resumed(make(), state)
    (fresh := make()).set_epoch(1)
    assert rest(loader) == rest(resumed(old, state))
    assert rest(loader) == rest(fresh)


def test_a_draw_by_number_goes_on_only_if_the_last_dataset_has_grown(two):
    def make():
        return load(fm.read(two).sample(0.99), 3, columns=["id"])

    state = state_after(old := make(), 2)
    append(two[1], 4, first=APART)
    assert rest(resumed(make(), state)) == rest(resumed(old, state))
    append(two[0], 4)
    with pytest.raises(fm.FeedmillError, match="not the source's last, so sample(?s:.*)a mix"):
        make().load_state_dict(state)


@pytest.mark.parametrize("steps", [None, 4])
def test_images_keep_their_crops_and_a_bad_one_its_name(tmp_path, steps):
    def write(name, seeds, broken=None):
        images = [b"?" if n == broken else encode(drawing(30, 20, seed=n)) for n in seeds]
        fm.read(pa.table({"jpg": images})).write(tmp_path / name, append=True)

    def make():
        how = {"jpg": fm.Image(8, crop="random", flip=True)}
        return load([tmp_path / "a", tmp_path / "b"], 2, decode=how, shuffle=False, steps=steps)

    write("a", range(3)), write("b", range(3, 8), broken=7)
    state = state_after(old := make(), 1)
    write("a", range(8, 13))
    batches = iter(resumed(make(), state))
    assert rest(islice(batches, 2)) == rest(islice(resumed(old, state), 2))
    with pytest.raises(fm.FeedmillError, match=r"/b/part-.*row 5\b"):
        next(batches)


def test_files_that_rows_name_keep_their_order(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text(str(number))

    def make(numbers):
        paths = pa.table({"path": [f"{number}.txt" for number in numbers]})
        fm.read(paths).write(tmp_path / "paths", append=True, shards=2)
        return load(fm.read(tmp_path / "paths").read_files("path", root=tmp_path), 3)

    state = state_after(old := make(range(11)), 1)
    assert rest(loader := resumed(make(range(11, 20)), state)) == rest(resumed(old, state))
    assert sorted(int(each) for batch in loader for each in batch["bytes"]) == list(range(20))


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("step", ["vocab", "normalize"])
def test_a_plan_that_fits_refuses_grown_data_and_names_the_way_out(grown, step, steps):
    def make(writes):
        return load(getattr(fm.read(grown, as_of=writes), step)("key"), 4, columns=["key"])

    state = state_after(make(2), steps)
    with pytest.raises(fm.FeedmillError, match=f"so {step} has been fitted(?s:.*)as_of=2"):
        make(3).load_state_dict(state)
    assert len(rest(resumed(make(2), state))) == 12 - steps


def test_a_saved_fit_goes_on(grown, tmp_path):
    fm.read(grown, as_of=1).vocab("key").write(tmp_path / "fit")

    def make(writes):
        rows = fm.read(grown, as_of=writes).vocab("key", using=tmp_path / "fit")
        return load(rows, 4, columns=["key"])

    state = state_after(make(1), 2)
    assert rest(resumed(make(3), state)) == rest(resumed(make(1), state))


@pytest.mark.parametrize("options", [{}, {"steps": 9}, {"sequence_length": 4}])
def test_any_other_change_is_refused(tmp_path, options):
    folder, make = append(tmp_path / "data", 12, 6), partial(load, batch_size=2, **options)
    first, second = (state_after(make(fm.read(folder, as_of=n)), 2) for n in (1, 2))
    with pytest.raises(fm.FeedmillError, match="on 2 writes.*reads 1.\nLeave out as_of"):
        make(fm.read(folder, as_of=1)).load_state_dict(second)

    # The same shards as an append would have left, but from one write.
    rows = fm.read(folder).to_arrow()
    fm.read(rows).write(folder, overwrite=True, shards=3)
    with pytest.raises(fm.FeedmillError, match="other data: it had"):
        make(folder).load_state_dict(first)
    with pytest.raises(fm.FeedmillError, match="has been overwritten"):
        make(folder).load_state_dict(second)
    with pytest.raises(fm.FeedmillError, match="without those that were appended"):
        make(append(folder, 3)).load_state_dict(first)

    with pytest.raises(fm.FeedmillError, match="their values were different"):
        make(append(tmp_path / "other", 12, 6, first=APART)).load_state_dict(first)

    (files := tmp_path / "files").mkdir()
    pq.write_table(rows[:12], files / "0.parquet")
    state = state_after(make(files), 2)
    pq.write_table(rows[12:], files / "1.parquet")
    with pytest.raises(fm.FeedmillError, match="other data: it had"):
        make(files).load_state_dict(state)


@pytest.mark.parametrize("writes", [[0], ["2"], 2, [None]])
def test_writes_that_are_no_counts_are_refused(grown, writes):
    state = load(grown, 2).state_dict()
    with pytest.raises(fm.FeedmillError, match="state"):
        load(grown, 2).load_state_dict(state | {"data": state["data"] | {"writes": writes}})


def test_a_run_in_an_old_pass_refuses_data_whose_writes_end_elsewhere(tmp_path):
    folder = append(tmp_path / "data", 12, 6)
    make = partial(load, batch_size=2, columns=["id"], steps=20)
    state = state_after(resumed(make(folder), state_after(make(fm.read(folder, as_of=1)), 2)), 2)
    with pytest.raises(fm.FeedmillError, match="pass over the first 12 rows, and no write"):
        make(append(tmp_path / "other", 6, 12)).load_state_dict(state)
    make(shutil.copytree(folder, tmp_path / "copy")).load_state_dict(state)


def test_a_run_ends_its_pass_as_it_would_have_and_then_takes_all(grown):
    make = partial(load, batch_size=1, columns=["id"], steps=31 * 2 + 65)
    state = state_after(old := make(fm.read(grown, as_of=1)), 40)
    loader, fresh = resumed(make(grown), state), make(grown, steps=65 * 3)
    served = rest(loader)
    assert served[:22] == rest(islice(old, 22))
    # Its window is no longer that which 31 rows needed.
    assert served[22:] == rest(fresh)[65 * 2 :]
    assert plain(loader.batch_at(100)) == served[60]
    [source] = loader.state_dict()["sources"]
    assert source["earlier"] == [{"writes": [1], "size": 31, "window": 31, "passes": 2}]


def test_default_weights_are_the_sizes_at_the_resume(grown):
    def make(writes):
        sources = {"a": fm.read(grown, as_of=writes), "b": fm.read(grown, as_of=1)}
        return load(fm.mix(sources), 2, columns=["id"], steps=10 + 48)

    list(loader := resumed(make(3), state_after(make(1), 10)))
    assert loader.mix_stats() == {
        "a": {"rows": 10 + 65, "passes": pytest.approx(1 + 44 / 65)},
        "b": {"rows": 10 + 31, "passes": pytest.approx(41 / 31)},
    }


class Model:
    """What the lanes were served of one source, and the size that each pass must have."""

    def __init__(self, lanes):
        self.lanes, self.sizes, self.size = [[] for _ in range(lanes)], [], None

    def add(self, lane, units):
        for unit in units:
            while sum(self.sizes) <= len(self.lanes[lane]) * len(self.lanes) + lane:
                self.sizes.append(self.size)
            self.lanes[lane].append(unit % APART)

    def check(self):
        numbers = [number for number, size in enumerate(self.sizes) for _ in range(size)]
        passes = defaultdict(list)
        for lane, units in enumerate(self.lanes):
            for row, unit in enumerate(units):
                passes[numbers[row * len(self.lanes) + lane]].append(unit)
        # With as many places as rows, a pass that is full has thus lost none.
        for number, units in passes.items():
            assert len(set(units)) == len(units)
            assert max(units) < self.sizes[number]

    def passes(self):
        left, passes = sum(map(len, self.lanes)), 0
        for size in self.sizes:
            passes, left = passes + min(left, size) / size, max(0, left - size)
        return passes


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    counts = {"a": (2, 1, 9, 4), "b": (19, 7, 1, 12), "c": (7, 3, 3, 3)}
    found = {}
    for number, (name, own) in enumerate(counts.items()):
        append(folder / name, *own, first=number * APART)
        found[name] = [fm.read(folder / name, as_of=n + 1) for n in range(len(own))]
    return found


@pytest.mark.parametrize("seed", range(10))
def test_through_any_appends_and_changes_each_pass_of_a_mix_holds_every_row_once(corpora, seed):
    random, is_stream = Random(seed), seed % 2
    lanes, key = random.choice([1, 2, 3, 5]), "input_ids" if is_stream else "id"
    fixed = {"lanes": lanes, "shuffle": seed % 4 < 3, "window": random.choice([None, 12])}
    models, writes = {name: Model(lanes) for name in corpora}, dict.fromkeys(corpora, 0)
    state, place, taken, growths = None, 0, 0, dict.fromkeys(corpora, 0)
    for _ in range(6):
        names = random.sample(sorted(corpora), random.randint(1, 3))
        sources = {name: corpora[name][writes[name]] for name in names}
        for name, rows in ((name, each.to_arrow()) for name, each in sources.items()):
            size = len(pc.list_flatten(rows[key])) if is_stream else len(rows)
            growths[name] += models[name].size not in (None, size)
            models[name].size = size
        weights = random.choice([None, {name: random.randint(1, 4) for name in names}])
        world, steps = random.randint(1, 3), random.randint(1, 9)
        own = {"sequence_length": random.randint(1, 5)} if is_stream else {"columns": [key]}
        own |= {"batch_size": random.randint(1, 4), "steps": taken + steps + 1, **fixed}
        mix = fm.mix(sources, weights)
        loaders = [load(mix, rank=rank, world_size=world, **own) for rank in range(world)]
        for step in steps_of([resumed(each, state) if state else each for each in loaders], steps):
            for units in map(np.atleast_1d, rows_in_order(step, place, key)):
                models[sorted(corpora)[units[0] // APART]].add(place % lanes, units.tolist())
                place += 1
        state, taken = as_json(loaders[0].state_dict()), taken + steps
        for name, stats in loaders[0].mix_stats().items():
            assert stats["passes"] == pytest.approx(models[name].passes())
        assert all(len(s.get("earlier", ())) <= growths[s["name"]] for s in state["sources"])
        writes = {
            name: min(3, count + random.choice([0, 1, 1, 2])) for name, count in writes.items()
        }
    for model in models.values():
        model.check()
