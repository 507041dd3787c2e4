"""How often `inspect --against` alarms falsely, and how often it finds a change. Targets: under
1 in 1,000 pairs of random halves, and every change from 1,000 rows on.

python -m benchmarks.drift [TRIALS]
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import feedmill as fm

SIZES = (20, 50, 200, 1_000, 20_000, 300_000)


def lists(lengths, items):
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), items)


def words(numbers):
    return pa.array(numbers).cast(pa.string())


def awkward(random, rows):
    """Columns on which a plain test of significance, or a plain threshold, goes wrong."""
    lengths = random.zipf(2, rows).clip(max=2_000) - 1
    own = np.repeat(random.integers(0, rows, rows), lengths)
    return pa.table(
        {
            "normal": random.normal(0, 1, rows),
            "price": random.lognormal(3, 1, rows),
            "cauchy": random.standard_cauchy(rows),
            "mostly_zero": random.exponential(5, rows) * (random.random(rows) < 0.05),
            "count": random.poisson(3, rows),
            "clicked": random.random(rows) < 0.03,
            "sparse": pa.array(random.random(rows), mask=random.random(rows) < 0.97),
            "row_id": np.arange(rows),
            "unique": words(random.permutation(rows)),
            "twice": words(np.arange(rows) // 2),
            "user": random.integers(0, rows // 5 + 1, rows),
            "zipf": words(random.zipf(1.2, rows)),
            "country": words(random.geometric(0.3, rows)),
            "born": pa.array(random.integers(0, 15_000, rows).astype(np.int32), pa.date32()),
            "repeats": lists(lengths, words(own)),
            "walks": lists(lengths, own + random.normal(0, 1, len(own))),
            "point": pa.StructArray.from_arrays(
                [random.random(rows), words(random.integers(0, 9, rows))],
                ["x", "kind"],
                mask=pa.array(random.random(rows) < 0.2),
            ),
        }
    )


def halves(random, table, share=0.5):
    order = random.permutation(len(table))
    return [table.take(np.sort(part)) for part in np.split(order, [int(share * len(table))])]


def drifted(new, old):
    found = fm.inspect(new, against=old)["findings"]
    return [each["column"] for each in found if each["kind"] == "drift"]


def changed(random, table):
    def chosen(share):
        return pa.array(random.random(len(table)) < share)

    changes = {
        "price": pc.multiply(table["price"], 100),
        "normal": pc.multiply(table["normal"], 100),
        "mostly_zero": pc.multiply(table["mostly_zero"], 100),
        "cauchy": pc.if_else(chosen(0.5), None, table["cauchy"]),
        "unique": pc.if_else(chosen(0.5), "", table["unique"]),
        "country": pc.if_else(chosen(0.1), "new", table["country"]),
        "count": pc.add(table["count"], 1),
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | changes), changes


def main(trials):
    """Every other pair is split 1 to 9, as a day is small beside its training data."""
    random = np.random.default_rng(0)
    names = list(changed(random, awkward(random, 9))[1])
    print(f"{'rows':>8}{'trials':>8}{'false':>7}" + "".join(f"{name:>13}" for name in names))
    for rows in SIZES:
        count, false, found = (
            max(2, min(trials, trials * 1_000 // rows)),
            0,
            dict.fromkeys(names, 0),
        )
        for trial in range(count):
            parts = 10 if trial % 2 else 2
            new, old = halves(random, awkward(random, parts * rows), 1 / parts)
            false += bool(drifted(new, old))
            for name in set(drifted(changed(random, new)[0].select(names), old.select(names))):
                found[name] += 1
        shares = "".join(f"{found[name] / count:13.0%}" for name in names)
        print(f"{rows:8,}{count:8}{false:7}{shares}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
