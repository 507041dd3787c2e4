import json
import os
import socket
import sys
import warnings
from functools import partial
from itertools import chain, islice
from pathlib import Path

import lightning
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import feedmill as fm

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning")]

load = partial(fm.Loader, pa.table({"id": range(23)}), batch_size=4, shuffle=True)
trainer = partial(
    lightning.Trainer,
    accelerator="cpu",
    max_epochs=3,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen, self.evaluated = [], []

    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return (self.weight * batch["id"]).mean()

    def validation_step(self, batch):
        self.evaluated += [] if self.trainer.sanity_checking else batch["id"].tolist()

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def epochs(count, steps=None):
    loader, batches = load(), []
    for epoch in range(count):
        loader.set_epoch(epoch)
        batches += [batch["id"].tolist() for batch in islice(loader, steps)]
    return batches


@pytest.mark.parametrize(("limit", "stop"), [(None, 7), (None, 6), (3, 4)])
def test_a_run_resumes_from_the_next_batch(tmp_path, limit, stop):
    model, limited = Model(), partial(trainer, limit_train_batches=limit)
    save = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last", every_n_train_steps=stop)
    limited(max_steps=stop, callbacks=[save], enable_checkpointing=True).fit(model, load())
    limited().fit(model, load(), ckpt_path=tmp_path / "last.ckpt")
    assert model.seen == epochs(3, limit)


@pytest.mark.parametrize(("limit", "stop"), [(None, 7), (5, 7), (5, 5)])
def test_a_mix_resumes_from_the_next_batch_whatever_an_epoch_is(tmp_path, limit, stop):
    mix = fm.mix({"a": pa.table({"id": range(9)}), "b": pa.table({"id": range(50, 70)})})
    model, run = Model(), partial(fm.Loader, mix, 4, shuffle=True, steps=15)
    limited = partial(trainer, limit_train_batches=limit)
    save = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last", every_n_train_steps=stop)
    limited(max_steps=stop, callbacks=[save], enable_checkpointing=True).fit(model, run())
    limited(max_steps=15).fit(model, run(), ckpt_path=tmp_path / "last.ckpt")
    assert model.seen == [batch["id"].tolist() for batch in run()]


@pytest.mark.parametrize("shown", [lambda loader: loader, fm.Loader.to_iterable])
def test_a_checkpoint_at_an_epochs_last_step_loses_no_epoch(tmp_path, shown):
    model = Model()
    save = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "last", every_n_train_steps=6)
    trainer(max_epochs=1, callbacks=[save], enable_checkpointing=True).fit(model, shown(load()))
    trainer().fit(model, shown(load()), ckpt_path=tmp_path / "last.ckpt")
    assert model.seen == epochs(3)


@pytest.mark.parametrize("limit", [2, None])
def test_the_default_checkpoint_goes_on_with_the_next_epoch(tmp_path, limit):
    model, limited = Model(), partial(trainer, limit_train_batches=limit)
    limited(max_epochs=1, default_root_dir=tmp_path, enable_checkpointing=True).fit(model, load())
    limited().fit(model, load(), ckpt_path=next(tmp_path.rglob("*.ckpt")))
    assert model.seen == epochs(3, limit)


def test_validation_testing_and_prediction_get_every_row():
    model, rows = Model(), load(shuffle=False)
    trainer().fit(model, load(), rows)
    for run in trainer().validate, trainer().test, trainer().predict:
        run(model, rows)
    assert (model.seen, model.evaluated) == (epochs(3), list(range(23)) * 6)


@pytest.mark.parametrize("limit", [1, 2, None])
@pytest.mark.parametrize("reload", [None, "the same", "a new one"])
def test_epochs_that_are_cut_short_move_on(limit, reload):
    model, loader = Model(), load()
    model.train_dataloader = load if reload == "a new one" else lambda: loader
    every = int(bool(reload))
    trainer(limit_train_batches=limit, reload_dataloaders_every_n_epochs=every).fit(model)
    assert model.seen == epochs(3, limit)


def test_a_dataloader_hides_the_sampler_and_is_warned():
    batches = DataLoader(load().to_iterable(), batch_size=None)
    with pytest.warns(fm.FeedmillWarning, match="started three times"):
        trainer(limit_train_batches=2).fit(Model(), batches)


def test_a_pack_sampler_packs_each_epoch_afresh():
    make = partial(fm.PackSampler, {"tokens": [1] * 23}, {"tokens": 4})
    model, plain = Model(), make()
    trainer().fit(model, DataLoader([{"id": row} for row in range(23)], batch_sampler=make()))
    assert model.seen == [*plain, *plain, *plain]


class OnEachRank(Model):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def on_train_start(self):
        warnings.simplefilter("error", fm.FeedmillWarning)

    def training_step(self, batch):
        self.seen.append({name: each["id"].tolist() for name, each in batch.items()})
        return self.weight.sum()

    def on_train_epoch_end(self):
        self.trainer.train_dataloader["workers"].dataset.set_epoch(self.current_epoch + 1)

    def on_train_end(self):
        Path(self.folder, f"{self.global_rank}.json").write_text(
            json.dumps([self.seen, self.evaluated])
        )


def fit_on_two_ranks(how, folder):
    if how == "srun":
        rank, _, _ = map(os.environ.pop, ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
        slurm = {"NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": rank, "LOCALID": rank, "NODEID": 0}
        os.environ.update({f"SLURM_{name}": str(value) for name, value in slurm.items()})
    warnings.simplefilter("error", fm.FeedmillWarning)
    packs = fm.PackSampler({"tokens": [1] * 23}, {"tokens": 4})
    in_workers = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "fork"}
    loaders = {
        "loader": load(),
        "workers": DataLoader(load().to_iterable(), **in_workers),
        "packs": DataLoader([{"id": row} for row in range(23)], batch_sampler=packs),
    }
    run = trainer(devices=2, strategy=how.replace("srun", "ddp"), use_distributed_sampler=False)
    run.fit(OnEachRank(folder), loaders, load(batch_size=1, shuffle=False, even=False))


@pytest.mark.parametrize("how", ["srun", "ddp_spawn", "ddp"])
def test_loaders_that_are_made_before_the_process_group_share_the_rows(forked, tmp_path, how):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
    ranks = 2 if how == "srun" else 1
    statuses, _ = forked(Path(__file__), how, tmp_path, ranks=ranks, **address)
    assert statuses == {0}
    saved = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    seen, evaluated = zip(*saved, strict=True)
    assert evaluated == (list(range(12)) * 3, list(range(12, 23)) * 3)
    for name in "loader", "workers", "packs":
        by_epoch = [
            list(chain(*(step[name] for steps in seen for step in steps[first : first + 3])))
            for first in (0, 3, 6)
        ]
        assert list(map(sorted, by_epoch)) == [list(range(23))] * 3
        assert len(set(map(tuple, by_epoch))) == 3


if __name__ == "__main__":
    fit_on_two_ranks(*sys.argv[1:])
