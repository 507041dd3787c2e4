"""What in a report would spoil training, and the way out."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median_low

import pyarrow as pa

from feedmill.columns import fields
from feedmill.columns.names import matching
from feedmill.errors import UsageError, counted, how_to_drop, how_to_set, nearest, quoted, shown
from feedmill.report.statistics import Entry, flattened

TITLES = {
    "no_rows": "No rows",
    "drift": "Drift",
    "infinities": "Infinities",
    "nans": "NaNs",
    "no_labels": "Samples with no label",
    "all_null": "No values",
    "float_ids": "Ids stored as floats",
    "hash_collisions": "Hash collisions",
    "sorted": "Rows are not shuffled",
    "uneven_shards": "Uneven shards",
    "constant": "One value only",
}
"""Each kind of finding, the gravest first."""

_UNEVEN = 3
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|key|uid)s?$|^id_|(user|item)id$)|[a-z]I[dD]s?$")
# drop reaches fields through structs and lists alone.
_WRAPPED = re.compile(r"\b(map|extension|dictionary|category)<")
_WHOLE_UP_TO = {"float16": 2**11, "float32": 2**24, "float64": 2**53}

Problem = tuple[str, str, str]


def find(
    rows: int, shards: Sequence[Entry], columns: Mapping[str, Entry], unlabelled: int, samples: int
) -> list[Entry]:
    """`unlabelled` of the `samples` of tokens, in the rows or in their packs, have no label."""
    problems = [*_of_shards(rows, shards), *_of_labels(unlabelled, samples)]
    found = [finding((), *problem) for problem in problems]
    for path, entry in flattened(columns) if rows else ():
        # Of an empty struct, once is enough.
        if len(path) == 1 or columns[path[0]]["count"]:
            found += [finding(path, *problem) for problem in _of_column(path, entry, columns)]
    return gravest_first(found)


def gravest_first(found: Sequence[Entry]) -> list[Entry]:
    return sorted(found, key=lambda each: list(TITLES).index(each["kind"]))


def ignoring(names: Sequence[str], schemas: Sequence[pa.Schema]) -> Callable[[Entry], bool]:
    """Each name is a kind, or a column, a field or a pattern for those."""
    columns = [each for schema in schemas for each in fields.columns_of(schema)]
    known = [name for name, _ in columns] + [".".join(p) for p, _ in fields.within(columns)]
    for name in names:
        if name not in TITLES and not matching([name], known):
            raise UsageError(
                f"--ignore: {quoted(name)} is no column, and no kind of finding. "
                + nearest(name, [*TITLES, *known])
            )

    def is_ignored(found: Entry) -> bool:
        path = path_of(found)
        own = [".".join(path[: end + 1]) for end in range(len(path))]
        return found["kind"] in names or bool(matching(names, own))

    return is_ignored


def path_of(finding: Entry) -> tuple[str, ...]:
    return () if finding["column"] is None else (finding["column"], *finding["field"])


def finding(path: Sequence[str], kind: str, message: str, remedy: str) -> Entry:
    return {
        "kind": kind,
        "column": path[0] if path else None,
        "field": list(path[1:]),
        "message": f"{quoted('.'.join(path))} {message}" if path else message,
        "remedy": remedy,
    }


def _of_shards(rows: int, shards: Sequence[Entry]) -> Iterator[Problem]:
    counts = [shard["rows"] for shard in shards]
    if not rows:
        yield (
            "no_rows",
            "The dataset has no rows.",
            "Check the source, and any filter that made it.",
        )
    elif counts and (not min(counts) or max(counts) >= _UNEVEN * median_low(counts)):
        yield (
            "uneven_shards",
            f"Shards hold from {min(counts):,} to {counted(max(counts), 'row')}, so workers that "
            "take whole files will wait for one another.",
            f"Write them again with --shards {min(len(counts), rows)}, which cuts them evenly.",
        )


def _of_labels(unlabelled: int, samples: int) -> Iterator[Problem]:
    if unlabelled:
        yield (
            "no_labels",
            f"{unlabelled:,} of {counted(samples, 'sample')} ({100 * unlabelled / samples:.3g}%) "
            f"{'has' if unlabelled == 1 else 'have'} no label after the first token, and a batch "
            "of those alone has a loss of NaN.",
            'If pack cut their labels off, raise the capacity, or set oversize to "drop". '
            "Else check the masks, and that each chat has an answer.",
        )


def _of_column(
    path: Sequence[str], entry: Entry, columns: Mapping[str, Entry]
) -> Iterator[Problem]:
    is_field, siblings = len(path) > 1, columns
    for name in path[:-1]:
        siblings = siblings[name]["fields"]
    # Hugging Face's Image and Audio need the field, and leave it null where they hold the bytes.
    if is_field and path[-1] == "path" and {*siblings} == {"bytes", "path"} and not entry["count"]:
        return
    drop = f"Leave it out with {how_to_drop('.'.join(path))}."
    if is_field and _WRAPPED.search(columns[path[0]]["type"]):
        drop = "Take it out with map()."
    mend = "Replace them with map(), or leave their rows out with filter()."
    if infinities := entry["infinities"]:
        yield "infinities", f"has {counted(infinities, 'infinite value')}.", mend
    if entry["nans"] and entry["count"] + infinities:
        yield "nans", f"has {counted(entry['nans'], 'NaN')}.", mend
    if not entry["count"]:
        if not infinities and (not is_field or entry["nulls"] + entry["nans"]):
            yield "all_null", _emptiness(entry), drop
        return
    if _is_constant(entry):
        value = "the same" if isinstance(entry["min"], dict) else shown(entry["min"])
        yield "constant", f"is {value} in every row.", drop
    if entry.get("order"):
        message = {
            "ascending": "is sorted, ascending.",
            "descending": "is sorted, descending.",
            "grouped": "comes in long runs of equal or sorted values.",
        }[entry["order"]]
        yield "sorted", message, "Write it with shuffle() or --shuffle, or batches will be biased."
    if entry.get("whole_numbers"):
        yield from _of_whole_floats(path, entry)
    if hashed := entry.get("hash"):
        yield from _of_hashes(hashed)


def _emptiness(entry: Entry) -> str:
    if entry["nans"]:
        return "holds nothing but NaN" + " and null" * bool(entry["nulls"]) + "."
    is_hollow = entry.get("lengths", {}).get("max") is not None
    return "holds only lists with no values." if is_hollow else "is null in every row."


def _is_constant(entry: Entry) -> bool:
    """Where some rows lack the value, or hold it more often than others, that may be a signal."""
    missing = entry["nulls"] + entry["nans"] + entry["infinities"] + entry.get("inner_nulls", 0)
    lengths = entry.get("lengths", {"min": 1, "max": 1})
    is_even = lengths["min"] == lengths["max"] and entry["count"] > lengths["max"]
    return bool(entry["distinct"] == 1 and not missing and is_even)


def _of_whole_floats(path: Sequence[str], entry: Entry) -> Iterator[Problem]:
    largest = max(-entry["min"], entry["max"])
    # Past 2^53 every float is whole, and past 2^64 no id is that large.
    is_unique = entry["distinct"] >= max(100, 0.9 * entry["count"])
    is_large = largest > 2**24 and entry["distinct"] > 1
    if largest > 2**64 or not (_ID_NAME.search(path[-1]) or is_unique or is_large):
        return
    # An extension type's name need not tell the width of its floats.
    kind = ["floating-point", *re.findall("|".join(_WHOLE_UP_TO), entry["type"])][-1]
    message = f"looks like ids, but is {kind}"
    if largest > (limit := _WHOLE_UP_TO.get(kind, _WHOLE_UP_TO["float64"])):
        message += f", which rounds whole numbers past {limit:,}: some may have merged already."
        remedy = "Export it again from where it came, as integers or strings."
    else:
        message += ": it cannot be hashed, and TFRecord rounds floats past 16,777,216."
        target = "list<int64>" if "lengths" in entry else "int64"
        # A cast would refuse NaN, which is how pandas spells a missing id.
        needs_map = len(path) > 1 or entry["nans"] or entry["infinities"]
        how = "map()" if needs_map else how_to_set("cast", path[0], target)
        remedy = f"Make it integers with {how}."
    yield "float_ids", message, remedy


def _of_hashes(hashed: Entry) -> Iterator[Problem]:
    buckets, ids = counted(hashed["buckets"], "bucket"), hashed["ids"]
    if ids is None:
        message = f"fills its {buckets}, so nearly every id shares one with others."
        more = "far more buckets"
    elif round(hashed["collisions"]):
        message = (
            f"has about {ids:,} ids in {buckets}: expect "
            f"{counted(round(hashed['collisions']), 'collision')}, with "
            f"{100 * hashed['share']:.3g}% of the ids sharing a bucket."
        )
        more = f"--buckets {10 ** len(str(10 * max(ids, hashed['buckets'] // 10)))}"
    else:
        return
    yield (
        "hash_collisions",
        message,
        f"Hash with {more}, or use vocab() or --vocab, which has none.",
    )
