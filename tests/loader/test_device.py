"""The Loader on a device: the meta device, a stand-in for CUDA, and real GPUs if there are any."""

import subprocess
import sys
import threading
from collections import ChainMap, OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping, MutableMapping
from dataclasses import InitVar, dataclass, field
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.fx.immutable_collections import immutable_dict
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import feedmill as fm
from feedmill.loader.device import Transfer
from tests.gpus import Stream, needs_cuda, needs_two_gpus

pytestmark = pytest.mark.filterwarnings("ignore:a window of", "ignore:This DataLoader will create")

MIXED = pa.table({"id": range(40), "tokens": [[i] * (i % 3) for i in range(40)], "s": ["a"] * 40})
IDS = MIXED.select(["id"])

on_each_device = pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])


def delivered(made, device):
    """What the Loader gives for a transform that returns `made`."""
    [batch] = fm.Loader(IDS, 40, transform=lambda _: made, device=device)
    return batch


def test_every_tensor_goes_to_the_device_after_transform():
    def extend(batch):
        return {**batch[0], "pair": [batch[1], batch[1].numpy().sum()], "named": ["a", batch[1]]}

    batch = next(iter(fm.Loader(MIXED, 4, label="id", transform=extend, device="meta")))
    assert isinstance(batch["tokens"], fm.Ragged)
    tensors = *batch["tokens"], batch["pair"][0], batch["named"][1]
    assert {each.device.type for each in tensors} == {"meta"}
    assert (batch["s"], batch["pair"][1]) == (["a"] * 4, 6)


class ReadOnly(Mapping):
    def __init__(self, name, /, **items):
        self.name, self._items = name, items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Wrapper(ReadOnly, MutableMapping):
    def __setitem__(self, key, value):
        self._items[key] = value

    def __delitem__(self, key):
        del self._items[key]


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


MAPPINGS = {
    "OrderedDict": OrderedDict,
    "defaultdict": lambda items: defaultdict(list, items),
    "UserDict": UserDict,
    "ChainMap": lambda items: ChainMap({}, items),
    "proxy": MappingProxyType,
    "immutable_dict": immutable_dict,
    "read-only": lambda items: ReadOnly("train", **items),
    "wrapper": lambda items: Wrapper("train", **items),
    "attributes": lambda items: AttributeDict(**items),
}


@on_each_device
@pytest.mark.parametrize("kind", MAPPINGS)
def test_a_mapping_keeps_its_type_and_the_transforms_own_is_unchanged(kind, device):
    made = MAPPINGS[kind]({"x": torch.ones(2), "n": 3, "inner": [torch.ones(1)]})
    batch = delivered(made, device)
    assert (type(batch), list(batch), batch["n"]) == (type(made), ["x", "n", "inner"], 3)
    assert (batch["x"].device.type, batch["inner"][0].device.type) == (device, device)
    assert (made["x"].is_cpu, made["inner"][0].is_cpu) == (True, True)
    for attribute in ("default_factory", "name"):
        assert getattr(batch, attribute, None) == getattr(made, attribute, None)
    assert getattr(batch, "x", batch["x"]) is batch["x"]


@on_each_device
def test_transformers_containers_keep_their_types(device):
    from tokenizers import Tokenizer, models
    from transformers import BatchEncoding
    from transformers.modeling_outputs import BaseModelOutput

    words = Tokenizer(models.WordLevel({"mill": 7}, "mill")).encode("mill")
    made = (
        BatchEncoding({"input_ids": [words.ids]}, words, tensor_type="pt"),
        BaseModelOutput(last_hidden_state=torch.ones(2)),
    )
    encoding, output = delivered(made, device)
    assert (type(encoding), type(output)) == (BatchEncoding, BaseModelOutput)
    assert (encoding.input_ids.device.type, encoding.tokens()) == (device, ["mill"])
    assert output.last_hidden_state.device.type == output[0].device.type == device
    assert (made[0].input_ids.is_cpu, made[1].last_hidden_state.is_cpu) == (True, True)


@on_each_device
@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_is_moved_without_being_made_again(frozen, slots, device):
    @dataclass(frozen=frozen, slots=slots)
    class Example:
        x: torch.Tensor
        scale: InitVar[int]
        name: str = field(kw_only=True)
        scaled: torch.Tensor = field(init=False)
        never_set: int = field(init=False)

        def __post_init__(self, scale):
            object.__setattr__(self, "scaled", self.x * scale)

    made = Example(torch.ones(2), 3, name="a")
    [batch] = delivered([made], device)
    assert (type(batch), batch.name) == (Example, "a")
    assert batch.x.device.type == batch.scaled.device.type == device
    assert (made.x.is_cpu, made.scaled.is_cpu) == (True, True)


def test_a_dataclass_may_have_its_own_init_and_refer_to_itself():
    @dataclass(init=False)
    class Example:
        x: torch.Tensor

        def __init__(self, length):
            self.x, self.mask, self.root = torch.ones(length), torch.ones(length), self

    batch, kind = delivered((Example(2), Example), "meta")
    assert (type(batch), kind, batch.x.is_meta, batch.mask.is_meta) == (
        Example,
        Example,
        True,
        True,
    )


@on_each_device
def test_sequences_keep_their_types(device):
    class Rows(list):
        pass

    x = torch.ones(2, 3)
    packed = pack_sequence([x[:1], x], enforce_sorted=False)
    made = namedtuple("Pair", "x n")(x, 1), Rows([x]), x.max(0), packed, x.shape
    batch = delivered(made, device)
    assert list(map(type, batch)) == list(map(type, made))
    assert {each[0].device.type for each in batch[:4]} == {device}
    assert made[1][0] is x
    # Its constructor refuses tensors that are on the wrong devices.
    assert PackedSequence(*batch[3]).sorted_indices.device.type == device


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_missing_gpu_fails_at_once():
    with pytest.raises(fm.FeedmillError, match="no CUDA device"):
        fm.Loader(MIXED, 4, device="cuda")


def test_a_gpu_past_the_last_fails_at_once(cuda):
    with pytest.raises(fm.FeedmillError, match="finds 2 CUDA devices"):
        fm.Loader(MIXED, 4, device="cuda:2")


def test_each_gpu_has_one_side_stream_for_all_epochs_and_loaders(cuda):
    for device in ("cuda", "cuda:0", "cuda:1"):
        loader = fm.Loader(IDS, 20, device=device)
        used = {batch["id"].placement.stream for _ in range(3) for batch in loader}
        assert used == {cuda.side_streams[-1]}
    assert [stream.gpu for stream in cuda.side_streams] == [0, 1]


@pytest.mark.parametrize(("current", "device"), [(1, "cuda"), (None, "cuda:1")])
def test_batches_go_from_pinned_memory_to_one_gpu_and_touch_no_other(cuda, current, device):
    if current:
        cuda.set_device(current)
    batches = list(fm.Loader(IDS, 4, device=device, transform=dict, workers=2))
    assert torch.cat([batch["id"] for batch in batches]).tolist() == list(range(40))
    found = [batch["id"].placement for batch in batches]
    assert {(each.gpu, each.from_pinned, each.non_blocking) for each in found} == {(1, True, True)}
    assert cuda.touched == {1}


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_steps_stream_waits_for_the_copies_and_for_the_transforms_kernels(cuda):
    def extend(batch):
        ids = batch["id"]
        return {"copied": ids, "made": ids.to("cuda"), "sparse": ids.to_sparse()}

    with cuda.stream(step := Stream(0)):
        for batch in fm.Loader(IDS, 4, transform=extend, device="cuda"):
            assert all(map(step.may_read, batch.values()))
            assert [each.placement.used_on for each in batch.values()] == [[step], [step], []]


def awkward_tensors():
    values = torch.arange(2 * 3 * 40 * 50).reshape(2, 3, 40, 50) % 251
    kinds = torch.bool, torch.uint8, torch.bfloat16, torch.float32, torch.complex128
    return [
        *(values.to(kind)[..., ::2].transpose(0, 2) for kind in kinds),
        values.contiguous(memory_format=torch.channels_last),
        values[0, 0, 0].expand(3, 50),
        values[1, 2, 3, 4],
        values[:0],
    ]


def test_pinning_keeps_the_values_types_and_layout_of_any_tensor(cuda):
    made = awkward_tensors()
    for found, expected in zip(delivered(made, "cuda"), made, strict=True):
        assert found.placement.from_pinned
        torch.testing.assert_close(found, expected.clone(), rtol=0, atol=0, check_stride=True)


def test_a_tensor_that_is_more_than_its_bytes_is_moved_unpinned(cuda):
    class Image(torch.Tensor):
        pass

    turned = torch.tensor([1 + 2j]).conj()
    made = turned, turned.imag, torch.ones(1, requires_grad=True), torch.ones(1).as_subclass(Image)
    batch = delivered(made, "cuda")
    assert [each.tolist() for each in batch] == [[1 - 2j], [-2], [1], [1]]
    assert (batch[2].requires_grad, type(batch[3])) == (True, Image)


class Operators(TorchDispatchMode):
    """Collects the names of those that torch runs on this thread."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **kwargs or {})


def threads_of_a_new_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    return found[0]


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=needs_cuda)])
def test_pinning_uses_none_of_torchs_threads_and_leaves_their_number_alone(request, is_real):
    if not is_real:
        request.getfixturevalue("cuda")
    before, tensor = (torch.get_num_threads(), threads_of_a_new_thread()), torch.ones(1 << 20)
    with Operators() as operators:
        Transfer("cuda").send(tensor)
    assert "empty_like" in operators.names
    assert not operators.names & {"copy_", "pin_memory", "_pin_memory"}
    assert (torch.get_num_threads(), threads_of_a_new_thread()) == before


def gpus_seen(**options):
    """The current GPU in each call of a map's function, and of a transform."""
    seen = set()

    def note(batch):
        seen.add(torch.cuda.current_device())
        return batch

    list(fm.Loader(fm.read(IDS).map(note), 4, transform=note, workers=2, **options))
    return seen


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=needs_two_gpus)])
@pytest.mark.parametrize("options", [{}, {"framework": "numpy"}, {"device": "cuda:0"}])
def test_transforms_and_maps_run_on_the_callers_current_gpu(request, options, is_real):
    if not is_real:
        request.getfixturevalue("cuda")
    for gpu in (1, 0):
        with torch.cuda.device(gpu):
            assert gpus_seen(**options) == {gpu}


def test_a_map_in_a_write_runs_on_the_callers_gpu_which_is_no_part_of_the_output(cuda, tmp_path):
    def note(batch):
        seen.add(cuda.current_device())
        return batch

    for gpu in (0, 1):
        seen = set()
        cuda.set_device(gpu)
        fm.read(IDS).map(note, version=1).write(tmp_path / str(gpu), workers=2)
        assert seen == {gpu}
    first, second = ({f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in "01")
    assert first == second


def test_a_gpu_that_a_thread_cannot_use_is_the_callers_error(cuda, monkeypatch):
    def refuse(_):
        raise RuntimeError("CUDA error: out of memory")

    cuda.set_device(1)
    monkeypatch.setattr(cuda, "set_device", refuse)
    with pytest.raises(RuntimeError, match="CUDA error"):
        list(fm.Loader(IDS, 4))


def test_a_loader_with_no_device_does_not_start_cuda(cuda):
    assert len(list(fm.Loader(IDS, 4, transform=dict))) == 10
    assert not cuda.is_initialized()


def in_a_forked_worker():
    batches = fm.Loader(IDS, 20, transform=dict).to_iterable()
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "fork"}
    return torch.cat([batch["id"] for batch in DataLoader(batches, **options)]).tolist()


def test_a_worker_that_is_forked_after_cuda_has_started_leaves_it_alone(cuda):
    cuda.set_device(1)
    assert in_a_forked_worker() == list(range(40))


def run_afresh(then):
    program = f"import sys, pyarrow as pa, feedmill as fm; ids = pa.table({{'id': [1, 2]}}); {then}"
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


def test_numpy_batches_import_no_torch():
    load = "list(fm.Loader(ids, 1, framework='numpy', transform=dict))"
    assert run_afresh(f"{load}; print('torch' in sys.modules)") == "False"


@needs_cuda
@pytest.mark.slow
def test_real_cuda_is_not_started_by_a_loader_with_no_device():
    load = "import torch; list(fm.Loader(ids, 1, transform=dict))"
    assert run_afresh(f"{load}; print(torch.cuda.is_initialized())") == "False"


@needs_two_gpus
@pytest.mark.slow
def test_a_rank_on_gpu_1_makes_no_context_on_gpu_0():
    load = "list(fm.Loader(ids, 1, device='cuda', transform=lambda b: (b, b['id'].cuda())))"
    check = "print([torch._C._cuda_hasPrimaryContext(gpu) for gpu in (0, 1)])"
    assert run_afresh(f"import torch; torch.cuda.set_device(1); {load}; {check}") == "[False, True]"


@needs_cuda
def test_a_worker_that_is_forked_after_real_cuda_has_started_leaves_it_alone():
    with torch.cuda.device(torch.cuda.device_count() - 1):
        assert in_a_forked_worker() == list(range(40))


@needs_cuda
def test_cuda_batches_equal_the_cpus():
    on_gpu = list(fm.Loader(MIXED, 4, shuffle=True, device="cuda"))
    for found, expected in zip(on_gpu, fm.Loader(MIXED, 4, shuffle=True), strict=True):
        assert found["id"].is_cuda
        assert found["id"].tolist() == expected["id"].tolist()
        assert found["tokens"].values.tolist() == expected["tokens"].values.tolist()


@needs_cuda
@pytest.mark.filterwarnings("ignore:Sparse")
def test_any_tensor_reaches_a_gpu_as_torch_would_move_it():
    made = [*awkward_tensors(), torch.eye(3).to_sparse(), torch.tensor([1 + 2j]).conj()]
    for found, expected in zip(delivered(made, "cuda"), made, strict=True):
        torch.testing.assert_close(found, expected.cuda(), rtol=0, atol=0)


@needs_cuda
def test_later_epochs_reuse_the_gpu_memory_of_the_first():
    loader = fm.Loader(pa.table({"id": np.arange(1 << 21)}), 1 << 21, device="cuda")
    reserved = []
    for _ in range(12):
        assert [len(batch["id"]) for batch in loader] == [1 << 21]
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[3]


@needs_cuda
def test_a_slow_step_still_sees_its_own_batch():
    sums = []
    for batch in fm.Loader(pa.table({"id": np.arange(1 << 23)}), 1 << 17, device="cuda"):
        torch.cuda._sleep(10_000_000)
        sums.append(batch["id"].sum())
    assert torch.stack(sums).tolist() == np.arange(1 << 23).reshape(64, -1).sum(1).tolist()


@needs_cuda
def test_a_step_on_its_own_stream_waits_for_a_slow_transforms_kernels():
    def slowly(batch):
        ids = batch["id"].cuda()
        torch.cuda._sleep(10_000_000)
        return ids + 1

    with torch.cuda.stream(torch.cuda.Stream()):
        batches = [ids.tolist() for ids in fm.Loader(IDS, 4, transform=slowly, device="cuda")]
    assert batches == np.arange(1, 41).reshape(10, 4).tolist()
