"""Sources in which every row and token can be told from all the others, and checks of a run."""

import json
from collections import defaultdict
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

APART = 1_000_000
"""A source's rows and tokens are numbered from a multiple of this."""


def documents(lengths, first=0):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    tokens = pa.array(first + np.arange(offsets[-1]), pa.int32())
    ids = first + np.arange(len(lengths))
    return pa.table({"id": ids, "input_ids": pa.ListArray.from_arrays(offsets, tokens)})


def stored(path, table, group=None):
    pq.write_table(table, path, group)
    return path


def as_json(state):
    return json.loads(json.dumps(state))


def plain(batch):
    return {key: np.asarray(value).tolist() for key, value in batch.items()}


def steps_of(loaders, count=None):
    """Each step's batches, by rank. Every rank must take as many, and end in the same state."""
    steps = list(zip(*(list(islice(loader, count)) for loader in loaders), strict=True))
    states = [loader.state_dict() for loader in loaders]
    assert all(state == states[0] for state in states)
    return steps


def rows_in_order(step, start, key):
    """A step's rows by their places, of which `start` is the first."""
    world = len(step)
    places = range(start, start + sum(len(batch[key]) for batch in step))
    return [step[place % world][key][(place - start) // world] for place in places]


def parts_of(batch, pad=None):
    """The documents, or parts of them, that a stream's batch holds. It checks all the keys."""
    rows, length = batch["input_ids"].shape
    ids, positions, labels = (batch[k].ravel() for k in ("input_ids", "position_ids", "labels"))
    bounds = batch["cu_seq_lens_q"].tolist()
    assert bounds == batch["cu_seq_lens_k"].tolist() == sorted(set(bounds))
    assert set(range(0, rows * length + 1, length)) <= set(bounds)
    assert batch["max_length_q"] == batch["max_length_k"] == max(np.diff(bounds))
    parts = []
    for start, stop in pairwise(bounds):
        part = ids[start:stop].tolist()
        assert positions[start:stop].tolist() == list(range(len(part)))
        is_padding = set(part) == {pad}
        assert labels[start:stop].tolist() == [-100] + [-100 if is_padding else t for t in part[1:]]
        parts += [] if is_padding else [part]
    return parts


def check_parts(parts, starts):
    """Each is a stretch of one document. `starts` are the first tokens of all."""
    for part in parts:
        assert part == list(range(part[0], part[0] + len(part)))
        assert starts.isdisjoint(part[1:])


class Passes:
    """Rebuilds each source's endless sequence from what its lanes were served."""

    def __init__(self, lanes):
        self.lanes, self.place = lanes, 0
        self.served = defaultdict(lambda: [[] for _ in range(lanes)])

    def add(self, rows):
        for row in rows:
            units = np.atleast_1d(row).tolist()
            [source] = {unit // APART for unit in units}
            self.served[source][self.place % self.lanes] += units
            self.place += 1

    def count(self, source):
        return sum(map(len, self.served[source]))

    def check(self, source, size):
        """No pass repeats a row or a token. One that all the lanes have finished has lost none."""
        passes = defaultdict(list)
        for lane, units in enumerate(self.served[source]):
            for row, unit in enumerate(units):
                passes[(row * self.lanes + lane) // size].append(unit - source * APART)
        for units in passes.values():
            assert len(set(units)) == len(units)
            assert set(units) <= set(range(size))
