"""Real gloo ranks on loopback."""

import json
import signal
from itertools import chain

import pytest

_RANK = """
import json, os, signal, sys
from pathlib import Path
import torch.distributed as dist
import feedmill as fm

data, folder, last_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
# So that only the process group can tell the Loader.
rank, world = (int(os.environ.pop(name)) for name in ("RANK", "WORLD_SIZE"))
store = dist.FileStore(str(folder / f"store-{world}"), world)
dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
loader = fm.Loader(data, 8, shuffle=True, seed=world, window=150)
if (folder / "state.json").exists():
    loader.load_state_dict(json.loads((folder / "state.json").read_text()))
for step, batch in enumerate(loader, 1):
    # A rank with a step too many or too few would wait here for ever.
    gathered = [None] * world
    dist.all_gather_object(gathered, (batch["id"].tolist(), loader.state_dict()))
    assert all(state == gathered[0][1] for _, state in gathered)
    if rank == 0:
        print(json.dumps([ids for ids, _ in gathered]), flush=True)
        (folder / "state.json").write_text(json.dumps(loader.state_dict()))
    if step == last_step:
        (folder / f"stopped-{rank}").touch()
        while len(list(folder.glob("stopped-*"))) < world:
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_ranks_killed_and_resumed_on_three_see_every_row_once(files, forked, tmp_path):
    def run_ranks(world, last_step):
        """The ranks' exit statuses, and each step's ids by rank."""
        statuses, output = forked(_RANK, data, tmp_path, last_step, ranks=world)
        return statuses, [json.loads(line) for line in output.splitlines() if line.startswith("[[")]

    data = files(401, 0, 37, 565, group=20)
    status, before = run_ranks(world=2, last_step=23)
    assert (status, len(before)) == ({-signal.SIGKILL}, 23)
    status, after = run_ranks(world=3, last_step=0)
    assert (status, len(after)) == ({0}, 27)
    assert sorted(chain(*chain(*before, *after))) == list(range(1003))
