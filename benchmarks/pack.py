"""The packer's quality and speed on real lengths, beside two baselines of ours.

They are OmniBal's ISF and best-fit decreasing, both rewritten in plain Python.

python -m benchmarks.pack [--lengths FOLDER] [--step TOKENS] [sweep] [quality] [speed] [shards]
"""

import argparse
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import feedmill as fm
from benchmarks import packing_baselines as baselines
from benchmarks import packing_bound
from feedmill.packing.plan import arrays_of

LENGTHS = Path(__file__).parents[2] / "shared" / "data" / "lengths"
INTERNVL = "omnibal_internvl_4sets"
CAPACITIES = [{"tiles": a, "tokens": b} for a, b in [(9, 4096), (10, 4096), (18, 8192)]]
RANKS = 32
SEEDS = range(3)
# Where filling a pack at a time does the worst, and where the linear program takes the longest.
HARD = [{"tiles": a, "tokens": b} for a, b in [(20, 8192), (15, 4400), (20, 5732)]]
# The knots of each search for a better bound, and the gap over which it is worth its time.
SEARCHES = [(80, 0.0003), (220, 0.001)]


def read_sizes(folder, name):
    table = pq.read_table(folder / f"{name}.parquet")
    return {"tiles": table["vit_num"].to_numpy(), "tokens": table["token_num"].to_numpy()}


def timed(work, repeats=1):
    """The result, and the least seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def with_isf(sizes, capacity):
    samples = np.column_stack([np.arange(len(sizes["tiles"])), *sizes.values()]).tolist()
    # OmniBal's default threshold is 46 tokens short of the limit.
    groups = baselines.isf(samples, *capacity.values(), capacity["tokens"] - 46)
    return [[sample[0] for sample in group] for group in groups]


def balance(loads):
    return " / ".join(f"{baselines.dist_ratio(each, RANKS):.4f}" for each in loads)


def checked_count(plan, sizes, capacity):
    """The number of packs, which must hold each sample once and fit."""
    members, starts = arrays_of(plan)
    for name, row in sizes.items():
        assert (np.bincount(members, minlength=len(row)) == 1).all()
        assert np.add.reduceat(row[members].astype(np.int64), starts[:-1]).max() <= capacity[name]
    return len(plan)


def sweep(folder, step):
    """Packs over the best bound, for 8 to 24 tiles and 4,096 to 8,192 tokens."""
    sizes = read_sizes(folder, INTERNVL)
    kinds = packing_bound.Kinds.of(*sizes.values())
    bounds, searched, gaps = {}, {}, {}
    for tiles in range(24, 7, -1):
        bound, row = 0, {}
        for tokens in [*range(8192, 4096, -step), 4096]:
            capacity = {"tiles": tiles, "tokens": tokens}
            plans = [fm.pack(sizes, capacity, seed=seed) for seed in SEEDS]
            counts = np.array([checked_count(plan, sizes, capacity) for plan in plans])
            # A bound for a larger capacity holds for this one too.
            bound = max(bound, bounds.get(tokens, 0), plans[0].stats["lower_bound"])
            # If more tiles gave no fewer packs, the search there found all that this one would.
            is_new = counts.min() > searched.get(tokens, 0)
            for knots, gap in SEARCHES:
                if is_new and counts.max() > bound * (1 + gap):
                    searched[tokens] = counts.max() * 1.0002
                    found = packing_bound.lower_bound(kinds, (tiles, tokens), plans[0], knots)
                    bound = max(bound, found)
            assert bound <= counts.min()
            bounds[tokens], row[tiles, tokens] = bound, counts / bound - 1
        print(f"{tiles} tiles: {summary(row)}", flush=True)
        gaps |= row
    near = np.mean([each.max() <= 0.001 for each in gaps.values()])
    print(f"{len(gaps):,} capacities, {len(SEEDS)} seeds: {summary(gaps)}; {near:.1%} within 0.1%")


def summary(gaps):
    worst = max(gaps, key=lambda capacity: gaps[capacity].max())
    return (
        f"worst {gaps[worst].max():.3%} over the bound, at {worst[0]} / {worst[1]}; "
        f"mean {np.mean(list(gaps.values())):.3%}"
    )


def quality(folder):
    sizes = read_sizes(folder, INTERNVL)
    for capacity in CAPACITIES:
        plan, theirs = fm.pack(sizes, capacity), with_isf(sizes, capacity)
        np.random.default_rng(0).shuffle(theirs)
        ours, bound = list(fm.pack(sizes, capacity, ranks=RANKS, seed=1)), plan.stats["lower_bound"]
        print(f"{capacity}: bound {bound:,}; dist ratios are at {RANKS} ranks")
        for name, count, packs in [
            ("baseline: ISF", len(theirs), theirs),
            ("Feedmill", len(plan), ours),
        ]:
            ratios = balance(baselines.loads_of(packs, row) for row in sizes.values())
            print(f"  {name:13} {count:,} packs (+{count / bound - 1:.2%}), dist ratios {ratios}")
        print(f"  pairs that meet again: {baselines.pairs_met_again(list(plan), ours):.2%}")
    single = [(INTERNVL, 4096), ("openchat_v1", 2048), ("openchat_v1", 32_768)]
    for name, most in [*single, ("wikipedia_512", 512)]:
        tokens = read_sizes(folder, name)["tokens"]
        ours = len(fm.pack({"tokens": tokens}, {"tokens": most}))
        theirs = baselines.best_fit_decreasing(tokens.tolist(), most)
        beside = f"baseline: best-fit {theirs:,} ({ours / theirs - 1:+.3%})"
        print(f"{name} at {most}: {ours:,} packs; {beside}")
    tokens = read_sizes(folder, "openchat_v1")["tokens"]
    for most in (2048, 4096, 8192, 32_768):
        sampler = fm.PackSampler({"tokens": tokens}, {"tokens": most})
        epochs = pairwise(list(sampler) for _ in range(101))
        again = [baselines.pairs_met_again(*pair) for pair in epochs]
        print(
            f"openchat_v1 at {most}, pairs that meet again in the next of 100 epochs: "
            f"{np.mean(again):.2%}, at most {max(again):.2%}"
        )


def speed(folder):
    def ours(sizes, capacity, repeats):
        return timed(lambda: fm.pack(sizes, capacity, ranks=RANKS).stats, repeats)[1]

    sizes = read_sizes(folder, INTERNVL)
    drawn = np.random.default_rng(0).integers(len(sizes["tiles"]), size=1_000_000)
    million = {name: row[drawn] for name, row in sizes.items()}
    for capacity in CAPACITIES + HARD:
        print(f"1,000,000 samples at {capacity}: {ours(million, capacity, 3):.2f} s")
    seconds = timed(lambda: with_isf(million, CAPACITIES[0]))[1]
    print(f"  baseline: ISF in plain Python at {CAPACITIES[0]}: {seconds:.1f} s")
    wikipedia = read_sizes(folder, "wikipedia_512")["tokens"]
    for stride in (16, 4, 1):
        seconds, count = ours({"t": wikipedia[::stride]}, {"t": 512}, 2), len(wikipedia[::stride])
        print(f"Wikipedia, {count:,} sorted: {seconds:.2f} s, {seconds / count * 1e9:.0f} ns each")


def shards(folder):
    """Dataset.pack, which works in runs, on token lists in the file's own order."""
    sizes = read_sizes(folder, INTERNVL)
    offsets = np.concatenate([[0], np.cumsum(sizes["tokens"])]).astype(np.int32)
    tokens = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1], dtype=np.int32))
    table = pa.table({"tiles": sizes["tiles"], "tokens": tokens, "labels": tokens})
    for capacity in CAPACITIES:
        with tempfile.TemporaryDirectory() as dest:
            packed = fm.read(table).pack(capacity, ranks=RANKS)
            _, seconds = timed(lambda: packed.write(dest, format="arrow"))  # noqa: B023
            packs = fm.read(dest, columns=["tiles", "seq_lens"]).to_arrow()
        ratios = balance([sum(pack) for pack in column.to_pylist()] for column in packs.columns)
        samples = len(pc.list_flatten(packs["seq_lens"]))
        print(
            f"Dataset.pack at {capacity}: {samples:,} samples ({table.nbytes / 1e6:.0f} MB) in "
            f"{len(packs):,} packs, dist ratios {ratios}, written in {seconds:.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=Path, default=LENGTHS)
    parser.add_argument("--step", type=int, default=577, help="between the sweep's capacities")
    parser.add_argument("parts", nargs="*", default=["sweep", "quality", "speed", "shards"])
    arguments = parser.parse_args()
    parts = {part.__name__: part for part in (quality, speed, shards)}
    parts["sweep"] = partial(sweep, step=arguments.step)
    for name in arguments.parts:
        parts[name](arguments.lengths)


if __name__ == "__main__":
    main()
