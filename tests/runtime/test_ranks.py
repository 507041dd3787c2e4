"""The rule for ranks, on a Loader and a PackSampler. Real process groups are in tests/loader."""

import pickle
import socket
import subprocess
import sys
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm

ROWS = 48
loader = partial(fm.Loader, pa.table({"id": range(ROWS)}), 4, shuffle=True, framework="numpy")
sampler = partial(fm.PackSampler, {"tokens": np.ones(ROWS, int)}, {"tokens": 4})
either = pytest.mark.parametrize("make", [loader, sampler], ids=["Loader", "PackSampler"])


def served(batches):
    return [each if isinstance(each, list) else each["id"].tolist() for each in iter(batches)]


@pytest.fixture
def launch(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launch


@either
def test_ranks_are_looked_up_when_a_pass_starts(make, launch):
    made, seen = [make(), make()], []
    for rank, each in enumerate(made):
        launch(RANK=rank, WORLD_SIZE=2)
        seen.append(served(each))
        assert seen[-1] == served(make(rank=rank, world_size=2))
        assert len(each) == 6
    assert sorted(chain(*chain(*seen))) == list(range(ROWS))
    assert made[0].state_dict() == made[1].state_dict()


@either
def test_what_was_given_is_kept(make, launch):
    made = [make(world_size=1), make(rank=0), make(rank=0, world_size=1)]
    launch(RANK=1, WORLD_SIZE=2)
    assert [len(served(each)) for each in made] == [12] * 3


@either
def test_a_len_that_was_taken_too_soon_is_warned_of_once(make, launch):
    batches = make()
    assert len(batches) == 12
    launch(RANK=1, WORLD_SIZE=2)
    with pytest.warns(fm.FeedmillWarning, match=r"len\(\) was 12 .* is 6 on rank 1 of 2"):
        served(batches)
    assert len(served(batches)) == len(batches) == 6


@either
def test_a_copy_for_another_process_knows_the_ranks(make, launch, monkeypatch):
    batches = make()
    launch(RANK=1, WORLD_SIZE=2)
    sent = pickle.dumps(batches)
    monkeypatch.undo()
    assert served(pickle.loads(sent)) == served(make(rank=1, world_size=2))


@either
def test_a_world_size_with_no_rank_may_be_followed_by_one(make, launch):
    launch(WORLD_SIZE=2)
    batches = make()
    assert len(batches) == 6
    with pytest.raises(fm.FeedmillError, match="RANK is not set"):
        served(batches)
    launch(RANK=1)
    assert served(batches) == served(make(rank=1, world_size=2))


@either
def test_a_state_may_be_loaded_before_the_ranks_are_known(make, launch):
    whole, running, resumed = served(make(rank=1, world_size=2)), make(rank=1, world_size=2), make()
    served(islice(running, 2))
    resumed.load_state_dict(running.state_dict())
    launch(RANK=1, WORLD_SIZE=2)
    assert served(resumed) == whole[2:]


def test_a_samplers_state_is_refused_once_the_world_is_known_to_differ(launch):
    running, resumed = sampler(rank=0, world_size=2), sampler()
    served(islice(running, 2))
    resumed.load_state_dict(running.state_dict())
    with pytest.raises(fm.FeedmillError, match="world size of 2, .* one of 1 here"):
        served(resumed)
    resumed.set_epoch(1)
    assert len(served(resumed)) == 12


def test_sequence_parallelism_may_be_asked_for_before_the_ranks_are_known(launch):
    packs = sampler(sp=2)
    with pytest.raises(fm.FeedmillError, match="does not divide"):
        served(packs)
    launch(RANK=3, WORLD_SIZE=4)
    assert served(packs) == served(sampler(sp=2, rank=3, world_size=4))


def test_a_pass_keeps_its_lanes_when_the_ranks_come_in_the_middle(launch):
    running, resumed = loader(), loader(world_size=1)
    seen = served(islice(running, 3))
    launch(RANK=0, WORLD_SIZE=2)
    resumed.load_state_dict(running.state_dict())
    assert sorted(chain(*seen, *served(resumed))) == list(range(ROWS))


@either
@pytest.mark.parametrize(
    ("variable", "name"),
    [("SLURM_NTASKS", "SLURM"), ("OMPI_COMM_WORLD_SIZE", "MPI"), ("PMI_SIZE", "MPI")],
)
def test_other_launchers_get_one_warning_and_all_the_rows(make, launch, variable, name):
    launch(**{variable: 4})
    batches = make()
    with pytest.warns(fm.FeedmillWarning, match=f"(?s){name} shows 4 .*rank= and world_size="):
        assert len(served(batches)) == 12
    served(batches)
    served(make(rank=0, world_size=1))
    launch(RANK=0, WORLD_SIZE=4)
    assert len(served(make())) == 3


def test_one_task_of_a_larger_slurm_job_is_not_warned(launch):
    launch(SLURM_NTASKS=4, SLURM_STEP_NUM_TASKS=1)
    assert len(served(loader())) == 12


_JAX = """
import sys, jax, pyarrow as pa, feedmill as fm
loader = fm.Loader(pa.table({"id": range(8)}), 4, framework="numpy")
list(loader)  # This must not start JAX's back ends, or `initialize` would refuse.
address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
print(len(list(loader)))
"""


@pytest.mark.slow
def test_two_jax_processes_are_warned(launch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    launch(JAX_PLATFORMS="cpu")
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    for process in [start([sys.executable, "-c", _JAX, address, rank]) for rank in "01"]:
        out, err = process.communicate(timeout=300)
        assert (out, err.count("JAX shows 2 processes")) == ("2\n", 1), err
