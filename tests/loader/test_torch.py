"""The Loader among torch's own tools: DataLoader and its workers."""

import io
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("ignore:a window of", "ignore:This DataLoader will create")


def test_two_workers_give_each_id_once(files, ids):
    batches = DataLoader(fm.Loader(files(8), 2).to_iterable(), batch_size=None, num_workers=2)
    assert ids(batches) == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert len(batches) == 4


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (1, False), (3, False), (2, True)])
def test_any_workers_give_the_loaders_own_batches(files, ids, workers, persistent):
    make = partial(fm.Loader, files(70, 33, group=9), 4, shuffle=True, rank=1, world_size=2)
    plain, loader = make(window=20, seed=4), make()
    batches = DataLoader(
        loader.to_iterable(), batch_size=None, num_workers=workers, persistent_workers=persistent
    )
    assert len(ids(batches)) == len(plain)
    ids(islice(plain, 5))
    loader.load_state_dict(plain.state_dict())
    batches.dataset.set_epoch(0)
    assert ids(batches) == ids(plain)[5:]
    loader.set_epoch(1)
    assert ids(batches) == ids(plain)


def test_a_state_that_misses_the_workers_batches_is_warned_of(files):
    loader = fm.Loader(files(8), 2)
    list(DataLoader(loader.to_iterable(), batch_size=None, num_workers=1))
    with pytest.warns(fm.FeedmillWarning, match="leaves out the batches"):
        loader.state_dict()
    loader.set_epoch(1)
    assert loader.state_dict()["epoch"] == 1


@pytest.mark.filterwarnings("ignore:counting the rows")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_hdf5_through_steps_works_in_workers_of_either_kind(tmp_path, ids, start):
    fm.read(pa.table({"id": range(50), "x": range(50)})).write(tmp_path / "h", format="hdf5")
    dataset = fm.read(tmp_path / "h").cast({"id": "int32"}).fill_null({"id": 0}).hash("x")
    loader = fm.Loader(dataset.filter(pc.field("id") < 45), 8, shuffle=True, cache=True)
    expected = ids(loader)
    loader.set_epoch(0)
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": start}
    assert ids(DataLoader(loader.to_iterable(), **options)) == expected
    assert sorted(chain(*expected)) == list(range(45))


def test_dlrms_two_matrices_feed_a_model():
    columns = {f"I{i}": [i + 0.5] * 64 for i in range(1, 14)}
    columns |= {f"C{i}": [f"{row % i}" for row in range(64)] for i in range(1, 27)}
    clicks = fm.read(pa.table({"clicked": [0, 1] * 32, **columns})).hash("C*", buckets=100)
    stack = {"dense": ("I*", torch.float32), "sparse": ("C*", "int64")}
    features, label = next(iter(fm.Loader(clicks, 16, label="clicked", stack=stack)))
    assert features["dense"].tolist() == [[i + 0.5 for i in range(1, 14)]] * 16
    assert features["sparse"][:, 25].tolist() == clicks.head(16)["C26"].to_pylist()
    assert label.tolist() == [0, 1] * 8
    assert torch.nn.Linear(13, 4)(features["dense"]).shape == (16, 4)
    assert torch.nn.Embedding(100, 4)(features["sparse"]).shape == (16, 26, 4)


def test_images_are_decoded_in_transform(tmp_path):
    for shade in range(12):
        Image.new("RGB", (5, 4), (shade, 0, 200)).save(tmp_path / f"{shade}.png")
    table = pa.table({"path": [f"{shade}.png" for shade in range(12)], "shade": range(12)})

    def decode(batch):
        features, shade = batch
        images = [np.asarray(Image.open(io.BytesIO(png))) for png in features["bytes"]]
        return torch.from_numpy(np.stack(images)), shade

    dataset = fm.read(table).read_files("path", root=tmp_path)
    batches = list(fm.Loader(dataset, 4, label="shade", shuffle=True, transform=decode))
    assert [images.shape for images, _ in batches] == [(4, 4, 5, 3)] * 3
    assert all(images[:, 0, 0, 0].tolist() == shade.tolist() for images, shade in batches)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_third_start_of_one_epoch_is_warned_of_but_peeks_are_not(files, workers, persistent):
    rows = fm.Loader(files(80), 4, shuffle=True).to_iterable()
    batches = DataLoader(rows, batch_size=None, num_workers=workers, persistent_workers=persistent)
    for steps in 1, 8, 1, 1, 8:
        list(islice(batches, steps))
    # Warnings are errors here, and so come back from a worker.
    with pytest.raises(fm.FeedmillWarning, match="epoch 0 has been started three times"):
        list(islice(batches, 8))
    for epoch in 1, 2, 3:
        rows.set_epoch(epoch)
        list(islice(batches, 8))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loaded_place_holds_for_one_pass_of_the_workers(files, ids, persistent):
    loader = fm.Loader(files(80), 4)
    whole, rows = ids(loader), loader.to_iterable()
    rows.load_state_dict(loader.state_dict() | {"row": 20})
    batches = DataLoader(rows, batch_size=None, num_workers=2, persistent_workers=persistent)
    assert ids(islice(batches, 1)) == whole[5:6]
    assert (ids(batches), ids(batches)) == (whole[5:], whole)
