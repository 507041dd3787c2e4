"""Accelerate on two gloo ranks."""

import json
import socket

import pytest

_RANK = """
import json, sys, warnings
from itertools import islice
import pyarrow as pa, torch
from accelerate import Accelerator
import feedmill as fm

table = pa.table({"id": range(103)})
loader, resumed = (fm.Loader(table, 10, shuffle=True) for _ in range(2))
evaluation = fm.Loader(table, 1, even=False)
accelerator = Accelerator(cpu=True)

def gathered(batches):
    return accelerator.gather_for_metrics([i for batch in batches for i in batch["id"].tolist()])

accelerator.register_for_checkpointing(loader)
before = gathered(islice(loader, 2))
accelerator.save_state(sys.argv[1])
accelerator.wait_for_everyone()
again = Accelerator(cpu=True)
again.register_for_checkpointing(resumed)
again.load_state(sys.argv[1])
found = [before + gathered(resumed), gathered(evaluation)]

rows = fm.Loader(table, 10).to_iterable()
with warnings.catch_warnings(record=True) as notices:
    list(accelerator.prepare(torch.utils.data.DataLoader(rows, batch_size=None)))
accelerator.print(json.dumps([*found, [str(each.message) for each in notices]]))
accelerator.end_training()
"""


@pytest.mark.slow
def test_two_ranks_resume_and_evaluate_and_a_prepared_iterable_is_warned(forked, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
    statuses, output = forked(_RANK, tmp_path, ranks=2, **address)
    assert statuses == {0}
    trained, evaluated, notices = json.loads(output.splitlines()[-1])
    assert sorted(trained) == evaluated == list(range(103))
    assert sum("Accelerate shards these batches again" in each for each in notices) == 1
