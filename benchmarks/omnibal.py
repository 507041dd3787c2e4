"""The OmniBal recipe on InternVL's 70,706 samples, reading included, beside a baseline of ours.

The baseline is OmniBal's method, ISF, rewritten in plain Python.

python -m benchmarks.omnibal [--lengths FOLDER] [--original PATH/TO/OmniBal/dataset.py]
"""

import argparse
import contextlib
import io
import json
import runpy
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import packing_baselines
from benchmarks.pack import INTERNVL, LENGTHS, read_sizes, timed
from feedmill.recipes.omnibal import BalancedDataset


def in_plain_python(path):
    rows = enumerate(json.loads(path.read_bytes()))
    return packing_baselines.isf([[index, row["vit_num"], row["token_num"]] for index, row in rows])


def groups_of(dataset_class, files):
    with contextlib.redirect_stdout(io.StringIO()):
        return dataset_class(files).pack_group


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=Path, default=LENGTHS)
    parser.add_argument("--original", help="OmniBal's own dataset.py, to time as well")
    arguments = parser.parse_args()
    pairs = zip(
        *(r.tolist() for r in read_sizes(arguments.lengths, INTERNVL).values()), strict=True
    )
    with tempfile.TemporaryDirectory() as folder:
        lengths, meta = Path(folder, "lengths.json"), Path(folder, "meta.json")
        lengths.write_text(json.dumps([{"vit_num": a, "token_num": b} for a, b in pairs]))
        meta.write_text(json.dumps({"internvl": {"token_lengths": str(lengths)}}))
        theirs = {"baseline: ISF in plain Python": partial(in_plain_python, lengths)}
        if arguments.original:
            original = runpy.run_path(arguments.original)["BalancedDataset"]
            theirs["OmniBal"] = partial(groups_of, original, [meta])

        print(f"BalancedDataset: {timed(lambda: BalancedDataset([meta]), 5)[1]:.3f} s")
        ours, seconds = timed(partial(groups_of, BalancedDataset, [meta]), 5)
        print(f"  with pack_group: {seconds:.3f} s, {len(ours):,} groups")
        packed, own = timed(lambda: BalancedDataset([meta], method="feedmill").pack_group, 5)
        print(f'  with that and method="feedmill": {own:.3f} s, {len(packed):,} groups')
        for name, work in theirs.items():
            groups, slower = timed(work, 3)
            assert groups == ours, f"{name} gives other groups"
            print(f"{name}: {slower:.3f} s, {slower / seconds:.1f} times as long, the same groups")


if __name__ == "__main__":
    main()
