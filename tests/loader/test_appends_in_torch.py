"""A state from before an append, in DataLoader's workers, torchdata and Lightning."""

from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import feedmill as fm
from tests.loader.corpora import as_json, documents

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("appends") / "data", documents([2] * 40)
    for some in rows[:22], rows[22:31], rows[31:]:
        fm.read(some).write(folder, append=True, shards=2)

    def make(writes, mixed=False, **options):
        rows = fm.read(folder, as_of=writes)
        source = fm.mix({"a": rows, "b": pa.table({"id": [-1, -2, -3]})}) if mixed else rows
        options = options if "sequence_length" in options else options | {"columns": ["id"]}
        return fm.Loader(source, 4, shuffle=True, **options)

    return make


def served(batches):
    return [batch["id" if "id" in batch else "input_ids"].tolist() for batch in batches]


def stateful(loader, workers, state=None):
    batches = StatefulDataLoader(loader.to_iterable(), batch_size=None, num_workers=workers)
    if state:
        batches.load_state_dict(state)
    return batches


@pytest.mark.parametrize("options", [{}, {"steps": 20}])
def test_workers_go_on_from_a_loaded_state_as_the_loader_does(load, options):
    old, plain, loader = (load(writes, **options) for writes in (1, 3, 3))
    list(islice(old, 2))
    for each in plain, loader:
        each.load_state_dict(old.state_dict())
    batches = DataLoader(loader.to_iterable(), None, num_workers=2, persistent_workers=True)
    assert served(batches) == served(plain)
    if not options:
        loader.set_epoch(1)
        assert served(batches) == served(plain)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{}, {"sequence_length": 2}])
def test_torchdata_ends_the_epoch_on_the_old_rows_through_two_appends(load, workers, options):
    state, seen = None, []
    for writes, steps in (1, 1), (2, 2), (3, None):
        batches = stateful(load(writes, **options), workers, state)
        seen += served(islice(batches, steps))
        state = as_json(batches.state_dict())
    assert seen == served(load(1, **options))
    batches.dataset.set_epoch(1)
    (fresh := load(3, **options)).set_epoch(1)
    assert served(batches) == served(fresh)


@pytest.mark.filterwarnings("always:the data has grown")
def test_torchdatas_workers_finish_a_run_on_the_old_rows_and_say_so(load, capfd, monkeypatch):
    monkeypatch.setattr("warnings._showwarnmsg_impl", lambda each: print(each.message, flush=True))
    make, state, seen = partial(load, mixed=True, steps=20), None, []
    for writes, steps in (1, 3), (2, 8), (3, None):
        seen += served(islice(batches := stateful(make(writes), 2, state), steps))
        state = as_json(batches.state_dict())
    assert seen == served(make(1))
    assert capfd.readouterr().out.count("finish a run on the rows that they had") == 2


def test_torchdata_without_workers_takes_new_rows_into_a_run(load):
    seen = served(islice(batches := stateful(load(1, steps=16), 0), 3))
    seen = list(chain(*seen, *served(stateful(load(3, steps=16), 0, batches.state_dict()))))
    assert [sorted(seen[:22]), sorted(seen[22:62])] == [list(range(22)), list(range(40))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_ends_the_epoch_on_the_old_rows_and_the_next_has_all(load, tmp_path):
    from tests.loader.test_lightning import Model, lightning, trainer

    save = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last", every_n_train_steps=2)
    trainer(max_steps=2, callbacks=[save], enable_checkpointing=True).fit(model := Model(), load(1))
    trainer().fit(model, load(3), ckpt_path=tmp_path / "last.ckpt")
    (fresh := load(3)).set_epoch(1)
    assert model.seen == served(load(1)) + served(fresh) + served(fresh)
