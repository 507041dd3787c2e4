import gc
import json
import threading
from inspect import getattr_static

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from torch.nn.modules.module import register_module_parameter_registration_hook

import feedmill as fm
from feedmill.manifest.manifest import MANIFEST
from feedmill.models import devices, linear
from tests.encoders import assert_same_vectors, embedded, encoded, save_encoder, texts, watch
from tests.gpus import needs_cuda, needs_two_gpus


@pytest.fixture
def model(tmp_path):
    return save_encoder(tmp_path / "model")


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_halves_the_batch_and_remembers(model, monkeypatch, error):
    given, refused, done = texts(600), [], []
    expected = encoded(given, model)

    def limit(ids):
        (refused if ids.numel() > 200 else done).append(len(ids))
        if ids.numel() > 200:
            raise error

    watch(monkeypatch, transformers.BertModel, limit)
    assert_same_vectors(embedded(given, model), expected)
    assert sum(done) == 600
    assert 1 <= len(refused) < len(done) / 5


def test_a_text_that_does_not_fit_alone_is_named(model, monkeypatch):
    def limit(ids):
        if ids.shape[1] > 20:
            raise torch.OutOfMemoryError

    watch(monkeypatch, transformers.BertModel, limit)
    with pytest.raises(fm.FeedmillError, match="row 4: its 32 tokens alone run .* out of memory"):
        embedded([None, "w1", "w1", "w2 " * 30, "w3"], model)


def test_another_failure_is_not_retried(model, monkeypatch):
    calls = []

    def fail(ids):
        calls.append(ids)
        raise RuntimeError("illegal access")

    watch(monkeypatch, transformers.BertModel, fail)
    with pytest.raises(fm.FeedmillError, match="raised RuntimeError .*: illegal access"):
        embedded(["w1", "w2"], model)
    assert len(calls) == 1


def threads_of_a_new_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    return found[0]


def test_each_batch_takes_one_core_and_the_users_settings_stay(model, monkeypatch, tmp_path):
    def settings():
        return (
            torch.get_num_threads(),
            threads_of_a_new_thread(),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.get_rng_state().tolist(),
            transformers.logging.get_verbosity(),
        )

    seen = set()
    watch(
        monkeypatch,
        transformers.BertModel,
        lambda _: seen.add((torch.get_num_threads(), threads_of_a_new_thread())),
    )
    original = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = settings()
        dataset = fm.read(pa.table({"text": texts(200)})).embed("text", model)
        dataset.write(tmp_path / "out", workers=1)
        assert settings() == before
        assert seen == {(1, 3)}
    finally:
        torch.set_num_threads(original)


def test_transformers_and_the_garbage_collector_are_left_alone(model, tmp_path):
    def host():
        classes = transformers.PreTrainedModel, transformers.BertModel, transformers.AutoModel
        loaders = [getattr_static(kind, "from_pretrained") for kind in classes]
        owners = {getattr(each, "__module__", "") for k in classes for each in vars(k).values()}
        ours = [owner for owner in owners if str(owner).startswith("feedmill")]
        return loaders, ours, gc.isenabled(), gc.get_threshold()

    before, during = host(), []
    # A patch that is undone afterwards would show while the layers are made.
    with register_module_parameter_registration_hook(lambda *_: during.append(host())):
        fm.read(pa.table({"text": texts(20)})).embed("text", model).write(tmp_path / "out")
    assert during
    assert [each for each in [*during, host()] if each != before] == []


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")]
)
def test_the_device_defaults_to_cuda_then_mps_then_the_cpu(monkeypatch, cuda, mps, expected):
    for backend, count in ((torch.cuda, cuda), (torch.mps, mps), (torch.backends.mps, mps)):
        monkeypatch.setattr(backend, "is_available", lambda count=count: bool(count), raising=False)
        monkeypatch.setattr(backend, "device_count", lambda count=count: count, raising=False)
    assert devices.chosen(None).type == expected


def test_a_device_is_looked_for_only_where_the_model_runs(model):
    dataset = fm.read(pa.table({"text": ["w1"]})).embed("text", model, device="cuda:63")
    assert dataset.count() == 1
    with pytest.raises(fm.FeedmillError, match="there is no device cuda:63 here"):
        dataset.to_arrow()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(7,), (0, 7), (3, 7), (2, 5, 7), (2, 3, 4, 7)])
def test_sped_up_linear_layers_give_torchs_result(shape, bias):
    layer = torch.nn.Linear(7, 5, bias)
    strided = torch.randn(*shape, 2)[..., 0]
    with torch.inference_mode():
        expected = layer(strided)
        linear.speed_up(layer)
        torch.testing.assert_close(layer(strided), expected)


def test_sped_up_linear_layers_need_few_kernels(monkeypatch):
    layer, counts, product = torch.nn.Linear(2, 2), set(), linear._product
    linear.speed_up(layer)
    if type(layer) is torch.nn.Linear:
        pytest.skip("needs oneDNN on x86")
    monkeypatch.setattr(linear, "_product", lambda x, *w: counts.add(len(x)) or product(x, *w))
    with torch.inference_mode():
        assert all(len(layer(torch.ones(rows, 2))) == rows for rows in range(1, 1025))
    assert len(counts) == 32


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_two_gpus)])
def gpus_used(request, monkeypatch):
    """For each batch: the GPU of its ids, that of the model's weights, and the current one."""
    is_real, seen, forward = request.param == "real", set(), transformers.BertModel.forward
    if not is_real:
        cuda, to = request.getfixturevalue("cuda"), torch.nn.Module.to

        def placed(module, device=None, *more, **options):
            if not str(device).startswith("cuda"):
                return to(module, device, *more, **options)
            for each in module.modules():
                each.gpu = cuda.current_stream(device).gpu
            return module

        monkeypatch.setattr(torch.nn.Module, "to", placed)

    def watched(self, input_ids, **inputs):
        if is_real:
            seen.add((input_ids.device.index, self.device.index, torch.cuda.current_device()))
        else:
            seen.add((input_ids.placement.gpu, self.gpu, torch.cuda.current_device()))
        return forward(self, input_ids=input_ids, **inputs)

    monkeypatch.setattr(transformers.BertModel, "forward", watched)
    return seen


@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_model_runs_on_the_current_gpu_of_each_caller(model, gpus_used, tmp_path, device):
    given, ids = texts(50), set()
    dataset = fm.read(pa.table({"text": given})).embed("text", model, device=device)
    vectors = []
    for number, gpu in enumerate([1, 0, 1]):
        gpus_used.clear()
        with torch.cuda.device(gpu):
            [batch] = fm.Loader(dataset, 50, framework="numpy")
            again = fm.read(pa.table({"text": given})).embed("text", model, device=device)
            again.write(tmp_path / str(number))
        assert gpus_used == {(gpu, gpu, gpu)}
        vectors.append(batch["embedding"])
        ids.add(json.loads((tmp_path / str(number) / MANIFEST).read_text())["id"])
    assert_same_vectors(vectors[1], vectors[0])
    assert len(ids) == 1


def test_a_gpu_that_is_named_wins_over_the_current_one(model, gpus_used):
    embedded(texts(20), model, device="cuda:1")
    assert gpus_used == {(1, 1, 1)}
    assert torch.cuda.current_device() == 0


@needs_cuda
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.9999), ("float16", 0.99)])
def test_a_gpu_gives_the_cpus_vectors(model, precision, least):
    given = texts(500)
    found = embedded(given, model, device="cuda", precision=precision)
    expected = encoded(given, model, normalize_embeddings=True)
    assert ((found * expected).sum(axis=1) / np.linalg.norm(found, axis=1)).min() >= least
