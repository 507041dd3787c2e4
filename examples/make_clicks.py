"""Makes up daily click logs in the layout of Criteo's, for train_clicks.py.

A line has a label, 13 counts and 26 hexadecimal ids, with tabs between them and no header. Clicks
depend on two of the counts, on one id, and on a pair of ids.

    python examples/make_clicks.py build/days
"""

import argparse
from pathlib import Path

import numpy as np

ID_VALUES = np.array([12, 12, 200, *[4, 30, 1000, 100_000] * 5, 3, 50, 5000])


def main(dest: Path, days: int, rows: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    of_id, of_pair = random.normal(size=ID_VALUES[2]), random.normal(size=ID_VALUES[:2])
    dest.mkdir(parents=True, exist_ok=True)
    for day in range(days):
        counts = random.lognormal(2, 1.5, (rows, 13)).astype(int)
        # A few values are common and most are rare, so each day brings new ones.
        ids = (ID_VALUES ** random.random((rows, 26))).astype(int) - 1
        logits = 0.5 * np.log1p(counts[:, 0]) - 0.5 * np.log1p(counts[:, 4]) - 2.5
        logits += of_id[ids[:, 2]] + of_pair[ids[:, 0], ids[:, 1]]
        labels = random.random(rows) < 1 / (1 + np.exp(-logits))

        counts[:, 1] -= 2  # As in Criteo's logs, the second count can be negative.
        scrambled = (ids * 26 + np.arange(1, 27)) * 2654435761 % 2**32
        fields = np.column_stack([labels, counts]).astype(str)
        fields = np.column_stack([fields, np.char.mod("%08x", scrambled)])
        fields[:, 1:][random.random((rows, 39)) < 0.05] = ""
        lines = ("\t".join(line) + "\n" for line in fields.tolist())
        (dest / f"day_{day}").write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dest", type=Path)
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--rows", type=int, default=20_000, help="for each day")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
