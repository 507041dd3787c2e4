"""The iterable's own state, in torchdata's StatefulDataLoader."""

import json
from itertools import chain, islice

import pyarrow as pa
import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

import feedmill as fm

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


def stateful(workers=0, rows=64, batch_size=8, loader=(), **options):
    loader = fm.Loader(pa.table({"id": range(rows)}), batch_size, shuffle=True, **dict(loader))
    return StatefulDataLoader(loader.to_iterable(), batch_size=None, num_workers=workers, **options)


def saved(batches):
    return json.loads(json.dumps(batches.state_dict()))


def test_a_resume_in_the_second_epoch_gives_all_64_rows(ids):
    running, resumed = stateful(), stateful()
    first, before = ids(running), ids(islice(running, 3))
    resumed.load_state_dict(saved(running))
    second = before + ids(resumed)
    assert sorted(chain(*second)) == list(range(64))
    plain = stateful()
    assert [first, second, ids(resumed)] == [ids(plain) for _ in range(3)]


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (0, {}),
        (0, {"loader": {"drop_last": True}}),
        pytest.param(2, {"loader": {"rank": 1, "world_size": 2}}, marks=pytest.mark.slow),
        pytest.param(3, {"persistent_workers": True}, marks=pytest.mark.slow),
        pytest.param(2, {"snapshot_every_n_steps": 3}, marks=pytest.mark.slow),
    ],
)
def test_a_resume_from_every_step_and_between_epochs_gives_the_same(ids, workers, options):
    def run(batches, first_epoch, states):
        seen = []
        for epoch in range(first_epoch, 3):
            batches.dataset.set_epoch(epoch)
            for batch in batches:
                seen += ids([batch])
                states += [(epoch, len(seen), saved(batches))] * (epoch == 1)
            states += [(epoch + 1, len(seen), saved(batches))] * (epoch == 1)
        return seen

    expected = run(stateful(workers, 37, **options), 0, states := [])
    assert expected == run(stateful(0, 37, loader=options.get("loader", ())), 0, [])
    for epoch, done, state in states:
        resumed = stateful(workers, 37, **options)
        resumed.load_state_dict(state)
        assert run(resumed, epoch, []) == expected[done:]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resumed_run_may_be_resumed_again_with_no_set_epoch(ids, workers):
    plain, batches, seen = stateful(), stateful(workers), []
    plain.dataset.set_epoch(1)
    batches.dataset.set_epoch(1)
    for steps in 3, 2, None:
        seen += ids(islice(batches, steps))
        state, batches = saved(batches), stateful(workers)
        batches.load_state_dict(state)
    assert seen == ids(plain)


def test_a_state_at_a_passs_start_forgets_the_pass_before(ids):
    running, resumed = stateful(), stateful()
    ids(islice(running, 3))
    again = iter(running)
    resumed.load_state_dict(saved(running))
    assert ids(resumed) == ids(again)


@pytest.mark.parametrize("workers", [0, 2])
def test_another_batch_size_resumes_without_workers_and_is_refused_with_them(ids, workers):
    running, resumed = stateful(workers), stateful(workers, batch_size=5)
    seen = ids(islice(running, 3))
    resumed.load_state_dict(saved(running))
    if workers:
        with pytest.raises(fm.FeedmillError, match="batch_size=8, .* with 5"):
            ids(resumed)
    else:
        assert sorted(chain(*seen, *ids(resumed))) == list(range(64))
