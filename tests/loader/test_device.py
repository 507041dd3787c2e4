"""The Loader on a device."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("ignore:a window of")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
MIXED = pa.table({"id": range(40), "tokens": [[i] * (i % 3) for i in range(40)], "s": ["a"] * 40})


def test_every_tensor_goes_to_the_device_after_transform():
    def extend(batch):
        return {**batch[0], "pair": [batch[1], batch[1].numpy().sum()]}

    batch = next(iter(fm.Loader(MIXED, 4, label="id", transform=extend, device="meta")))
    assert isinstance(batch["tokens"], fm.Ragged)
    assert {each.device.type for each in (*batch["tokens"], batch["pair"][0])} == {"meta"}
    assert (batch["s"], batch["pair"][1]) == (["a"] * 4, 6)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_missing_gpu_fails_at_once():
    with pytest.raises(fm.FeedmillError, match="no CUDA device"):
        fm.Loader(MIXED, 4, device="cuda")


@needs_cuda
def test_cuda_batches_equal_the_cpus():
    on_gpu = list(fm.Loader(MIXED, 4, shuffle=True, device="cuda"))
    for found, expected in zip(on_gpu, fm.Loader(MIXED, 4, shuffle=True), strict=True):
        assert found["id"].is_cuda
        assert found["id"].tolist() == expected["id"].tolist()
        assert found["tokens"].values.tolist() == expected["tokens"].values.tolist()


@needs_cuda
def test_a_slow_step_still_sees_its_own_batch():
    sums = []
    for batch in fm.Loader(pa.table({"id": np.arange(1 << 23)}), 1 << 17, device="cuda"):
        torch.cuda._sleep(10_000_000)
        sums.append(batch["id"].sum())
    assert torch.stack(sums).tolist() == np.arange(1 << 23).reshape(64, -1).sum(1).tolist()
