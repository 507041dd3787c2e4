"""A Dataset beside the rows that it should have. Each method takes one step with both."""

import io
import math
import statistics
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, pairwise, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from PIL import Image
from pyarrow import types

import feedmill as fm
from tests import images
from tests.differential import columns, model
from tests.differential.columns import comparable, is_bytes, is_list, is_text, item_of, unwrapped
from tests.rebuilding import rebuilt

COMPRESSIONS = {
    "parquet": ["zstd", None, "snappy"],
    "arrow": [None, "lz4"],
    "tfrecord": [None, "gzip"],
    "csv": [None, "gzip"],
    "jsonl": [None, "gzip"],
    "hdf5": ["gzip", None],
    "webdataset": [None, "gzip"],
}
STEPS = [
    "filter",
    "filter",
    "dedup",
    "map",
    "rename",
    "cast",
    "cast",
    "fill_null",
    "fill_lists",
    "read_files",
    "images",
    "to_chat",
    "hash",
    "vocab",
    "shuffle",
    "split",
    "split_text",
    "lookup",
    "sample",
    "clip",
    "log1p",
    "normalize",
    "bucketize",
    "cross",
    "write",
    "write",
]


@dataclass
class Chain:
    rng: object
    dataset: fm.Dataset
    rows: list
    """Each has its own "id"."""
    folder: object
    fingerprint: object
    """TensorFlow's hash of a list of strings."""

    def __post_init__(self):
        self.names = (f"n{number}" for number in count())
        self.is_shuffled = False
        self.vocab_sizes = {}

    @property
    def kinds(self):
        return {field.name: field.type for field in self.dataset.schema if field.name != "id"}

    def pick(self, fits=lambda kind: True):
        names = [name for name, kind in self.kinds.items() if fits(kind)]
        return self.rng.choice(names) if names else None

    def check(self):
        table = self.dataset.to_arrow()
        assert table.schema == self.dataset.schema
        assert table.num_rows == len(self.rows) == self.dataset.count()
        for name in table.column_names:
            for row, found in zip(self.rows, columns.plain(table[name]), strict=True):
                row[name] = settled(row[name], found)
                assert comparable(found) == comparable(row[name]), (name, row["id"])
        assert self.dataset.vocab_sizes == {
            name: size for name, size in self.vocab_sizes.items() if name in table.column_names
        }

    def rebuild(self):
        """Goes on from steps that were made again from their records."""
        self.dataset = rebuilt(self.dataset)
        self.check()

    def keep(self, ids):
        self.dataset = self.dataset.filter(pc.field("id").isin(pa.array(ids, pa.int64())))
        ids = set(ids)
        self.rows = [row for row in self.rows if row["id"] in ids]

    def converted(self, name, convert):
        """The new values by id, less those that should be refused."""
        found = {}
        for row in self.rows:
            try:
                found[row["id"]] = convert(row[name])
            except model.Refused:
                continue
        return found

    def set_leaves(self, name, convert):
        kind = self.kinds[name]
        for row in self.rows:
            row[name] = model.each_leaf(row[name], kind, convert)

    def filter(self):
        name = self.pick()
        if name and self.rng.random() < 0.3:
            self.dataset = self.dataset.filter(pc.field(name).is_valid())
            self.rows = [row for row in self.rows if row[name] is not None]
        else:
            share = self.rng.choice([0.5, 0.9, 0.99])
            self.keep([row["id"] for row in self.rows if self.rng.random() < share])

    def dedup(self):
        names, firsts = [self.pick() or "id" for _ in range(self.rng.choice([1, 2, 4]))], {}
        for row in self.rows:
            firsts.setdefault(columns.as_key([row[name] for name in names]), row)
        self.dataset, self.rows = self.dataset.dedup(*names), list(firsts.values())

    def map(self):
        """A copy of a column, made with pyarrow's own `take`, as a user would."""
        if old := self.pick():
            new = next(self.names)
            self.dataset = self.dataset.map(
                lambda batch: batch.append_column(new, batch[old].take(np.arange(len(batch))))
            )
            self.rows = [row | {new: row[old]} for row in self.rows]

    def rename(self):
        if old := self.pick():
            new = next(self.names) + self.rng.choice(["", " x", "é", ",", '"'])
            self.dataset = self.dataset.rename({old: new})
            self.dataset = self.dataset.select(self.dataset.schema.names[::-1])
            self.rows = [row | {new: row[old]} for row in self.rows]
            if old in self.vocab_sizes:
                self.vocab_sizes[new] = self.vocab_sizes.pop(old)

    def cast(self):
        if not (name := self.pick()):
            return
        source = self.kinds[name]
        target = draw_target(self.rng, source)
        found = self.converted(name, lambda value: cast(value, source, target))
        if len(found) < len(self.rows):
            with pytest.raises(fm.FeedmillError, match="row [0-9,]+: .* cannot become"):
                self.dataset.cast({name: target}).to_arrow()
            if len(found) < len(self.rows) / 3:
                return
            self.keep(list(found))
        self.dataset = self.dataset.cast({name: target})
        self.rows = [row | {name: found[row["id"]]} for row in self.rows]

    def fill_null(self):
        if name := self.pick(is_fillable):
            fill = columns.usual_values(model.innermost(self.kinds[name]))[-1]
            self.set_leaves(name, lambda value, _: fill if value is None else value)
            self.fill(name, fill)

    def fill_lists(self):
        if name := self.pick(lambda kind: is_fillable(kind) and is_list(unwrapped(kind))):
            (fill,) = columns.draw_values(self.rng, self.kinds[name], 1, nulls=0, extremes=0)
            self.rows = [row | {name: fill} if row[name] is None else row for row in self.rows]
            self.fill(name, fill)

    def fill(self, name, value):
        self.dataset = self.dataset.fill_null({name: value})
        size, ids = self.vocab_sizes.pop(name, None), value if type(value) is list else [value]
        if size and all(type(each) is int and each >= 0 for each in ids):
            self.vocab_sizes[name] = max([size, *(each + 1 for each in ids)])

    def read_files(self):
        contents, path, into = [b"", b"a", b"bc" * 500], next(self.names), next(self.names)
        for number, content in enumerate(contents):
            (self.folder / str(number)).write_bytes(content)

        numbers, kind = [0, 1, 2], pa.string()
        if len(self.rows) % 2:
            numbers, kind = [[2, None, 1], None, [], [0], [1, 1]], pa.list_(kind)

        def of_id(number, convert):
            own = numbers[number % len(numbers)]
            return model.each_leaf(own, kind, lambda n, _: None if n is None else convert(n))

        def with_paths(batch):
            paths = [of_id(each, str) for each in batch["id"].to_pylist()]
            return batch.append_column(path, pa.array(paths, kind))

        rows = self.dataset.map(with_paths).read_files(path, root=self.folder, into=into)
        self.dataset = rows.drop(path)
        self.rows = [row | {into: of_id(row["id"], contents.__getitem__)} for row in self.rows]

    def images(self):
        """Resizes them and counts their tiles, in any of their forms."""
        rng, name, into = self.rng, next(self.names), next(self.names)
        small, large = (images.encode(images.drawing(2 * n, n), "PNG") for n in (8, 48))
        kind, before, after = pa.binary(), [None, small, large], [None, small, Resized(large, 24)]
        tiles = [0, 3, 3]
        if rng.random() < 0.5:
            kind = pa.struct({"bytes": kind, "path": pa.string()})
            before, after = ([e and {"bytes": e, "path": "a"} for e in v] for v in (before, after))
        if rng.random() < 0.5:
            kind, tiles = rng.choice([pa.list_, pa.large_list])(kind), [0, 0, 3, 6, 4]
            before, after = ([None, [], v[:2], v[::-1], v[1:] * 2] for v in (before, after))
        values = columns.build(rng, kind, before)

        def with_images(batch):
            return batch.append_column(name, values.take(batch["id"].to_numpy() % len(values)))

        rows = self.dataset.map(with_images).resize_images(name, 24)
        self.dataset = rows.count_tiles(name, into=into)
        for row in self.rows:
            row[name], row[into] = (each[row["id"] % len(each)] for each in (after, tiles))

    def to_chat(self):
        """Of the id, after any column of text."""
        number, into = next(self.names), next(self.names)
        rows = self.dataset.map(lambda b: b.append_column(number, b["id"].cast("string")))
        more = list(filter(None, [self.pick(lambda kind: is_text(unwrapped(kind)))]))
        self.dataset = rows.to_chat(user=[*more, number], assistant=None, into=into)
        for row in self.rows:
            parts = filter(None, [*(row[name] for name in more), str(row["id"])])
            row[into] = [{"role": "user", "content": "\n\n".join(parts)}]

    def values_of(self, name, rows=None):
        seen = []
        for row in self.rows if rows is None else rows:
            model.each_leaf(row[name], self.kinds[name], lambda value, _: seen.append(value))
        return Counter(value for value in seen if value is not None)

    def hash(self):
        if name := self.pick(holds_ids):
            values, buckets = list(self.values_of(name)), self.rng.choice([7, 2**40])
            hashes = self.fingerprint([as_bytes(value) for value in values], buckets)
            ids = dict(zip(values, hashes, strict=True))
            self.set_leaves(name, lambda value, _: ids.get(value))
            self.dataset = self.dataset.hash(name, buckets=buckets)
            self.vocab_sizes[name] = buckets

    def vocab(self):
        """Of a column, or shared with another. It may extend one that some of the rows gave."""
        if not (first := self.pick(holds_ids)):
            return
        is_number = lambda kind: types.is_integer(model.innermost(kind))  # noqa: E731
        second = self.pick(lambda k: holds_ids(k) and is_number(k) == is_number(self.kinds[first]))
        key = int if is_number(self.kinds[first]) else as_bytes
        seen = [*self.values_of(first), *self.values_of(second)]
        is_too_wide = key is int and min(seen, default=0) < 0 and max(seen) >= 2**63
        may_differ = {first, second} <= self.dataset._plan.meanings().keys()
        shared = self.rng.random() < 0.6 and not (is_too_wide or may_differ)
        new = {name: next(self.names) for name in dict.fromkeys([first, second][: 1 + shared])}
        renamed, least, base, ids = self.dataset.rename(new), self.rng.choice([1, 1, 5]), None, {}

        def number(rows, least):
            counts = Counter(key(v) for name in new for v in self.values_of(name, rows).elements())
            for value in sorted(counts, key=lambda value: (-counts[value], value)):
                if counts[value] >= least:
                    ids.setdefault(value, len(ids) + 1)

        if self.rng.random() < 0.4:
            base, early = self.folder / next(self.names), self.rows[::3]
            kept = pc.field("id").isin(pa.array([row["id"] for row in early], pa.int64()))
            numbered = renamed.filter(kept).vocab(new.values(), shared=shared)
            numbered.select("id").write(base)
            number(early, 1)
        number(self.rows, least)
        self.dataset = renamed.vocab(new.values(), min_count=least, shared=shared, extend=base)
        self.dataset = self.dataset.rename({after: name for name, after in new.items()})
        for name in new:
            self.set_leaves(name, lambda v, _: 0 if v is None else ids.get(key(v), 0))
            self.vocab_sizes[name] = len(ids) + 1

    def shuffle(self):
        self.dataset, self.is_shuffled = self.dataset.shuffle(self.rng.randrange(9)), True
        by_id, ids = {row["id"]: row for row in self.rows}, ids_of(self.dataset)
        assert sorted(ids) == sorted(by_id)
        self.rows = [by_id[each] for each in ids]

    def split(self):
        by = self.rng.choice([None, "id"])
        parts = self.dataset.split({"a": 0.8, "b": 0.2}, by=by, seed=self.rng.randrange(9))
        kept, others = ids_of(parts["a"]), ids_of(parts["b"])
        assert sorted(kept + others) == sorted(row["id"] for row in self.rows)
        self.dataset, kept = parts["a"], set(kept)
        self.rows = [row for row in self.rows if row["id"] in kept]

    def split_text(self):
        if name := self.pick(lambda kind: is_text(model.innermost(kind))):
            mark = self.rng.choice([" ", ".", "a", "\r\n"])
            self.set_leaves(name, lambda text, _: [] if text == "" else text and text.split(mark))
            self.dataset = self.dataset.split_text(name, mark)
            self.vocab_sizes.pop(name, None)

    def lookup(self):
        """Adds a column of any type, by the id or by another column, which may hold lists."""
        rng, new, kind = self.rng, next(self.names), columns.draw_type(self.rng)
        on = self.pick(holds_ids) if rng.random() < 0.7 else None
        keys = list(self.values_of(on)) if on else [row["id"] for row in self.rows]
        key_kind = self.dataset.schema.field(on := on or "id").type
        rng.shuffle(keys)
        values = columns.draw_values(rng, kind, len(keys), nulls=0.1, extremes=0.05)
        arrays = (
            columns.build(rng, model.innermost(key_kind), keys),
            columns.build(rng, kind, values),
        )
        self.dataset = self.dataset.lookup(pa.table(list(arrays), [on, new]), on)
        side = dict(zip(keys, values, strict=True))
        for row in self.rows:
            row[new] = model.each_leaf(row[on], key_kind, lambda key, _: side.get(key))

    def sample(self):
        weight, per = next(self.names), self.pick(lambda kind: is_text(unwrapped(kind)))
        fractions, options = (
            {"a": 0.25, None: 0.5},
            {"seed": self.rng.randrange(9), "weight": weight},
        )
        self.dataset = self.dataset.sample(fractions if per else 0.5, per=per, **options)
        kept = set(ids_of(self.dataset))
        for row in self.rows:
            row[weight] = 1 / (fractions.get(row[per], 1) if per else 0.5)
        self.rows = [row for row in self.rows if row["id"] in kept or row[weight] == 1]

    def clip(self):
        if name := self.pick(holds_numbers):
            low, high = self.rng.choice([(1, 7), (0, 2), (2, 2)])

            def clipped(value, _):
                return value if value is None else type(value)(min(max(value, low), high))

            self.set_leaves(name, clipped)
            self.dataset = self.dataset.clip(name, min=low, max=high)
            self.vocab_sizes.pop(name, None)

    def numbers_for(self, step, takes, **options):
        """A column and its numbers, once the rows that the step must refuse are left out."""
        if not (name := self.pick(holds_numbers)):
            return None, []

        def check(value, kind):
            model.require(value is None or takes(as_number(value, kind)))

        found = self.converted(name, lambda value: model.each_leaf(value, self.kinds[name], check))
        if len(found) < len(self.rows):
            with pytest.raises(fm.FeedmillError, match="row [0-9,]+: column .* holds"):
                getattr(self.dataset, step)(name, **options).to_arrow()
            self.keep(list(found))
        kind = model.innermost(self.kinds[name])
        numbers = (as_number(value, kind) for value in self.values_of(name).elements())
        return name, sorted(each for each in numbers if not math.isnan(each))

    def set_numbers(self, name, convert):
        self.set_leaves(name, lambda v, kind: None if v is None else convert(as_number(v, kind)))
        self.vocab_sizes.pop(name, None)

    def log1p(self):
        if name := self.numbers_for("log1p", lambda number: not number <= -1)[0]:
            self.set_numbers(name, lambda each: columns.narrowed(math.log1p(each), pa.float32()))
            self.dataset = self.dataset.log1p(name)

    def normalize(self):
        name, numbers = self.numbers_for("normalize", lambda number: not math.isinf(number))
        exact = list(map(Fraction, numbers or [0]))
        mean, deviation = statistics.mean(exact), statistics.pstdev(exact)

        def normalized(number):
            if math.isnan(number):
                return number
            distance = (Fraction(number) - mean) / Fraction(deviation or 1)
            return model.NearFloat(float(distance))

        if name and not (len(set(exact)) > 1 and deviation < 1e-315):
            self.set_numbers(name, normalized)
            self.dataset = self.dataset.normalize(name)

    def bucketize(self):
        bounds, buckets = [-0.5, 1, 19.99, 2**53 + 1], self.rng.choice([None, 2, 5])
        options = {"quantiles": buckets} if buckets else {"boundaries": bounds}
        name, numbers = self.numbers_for("bucketize", lambda number: True, **options)
        if not name:
            return
        if buckets:
            # The least value starts no bucket, and hands its place to the next.
            second = next((each for each in numbers if each > numbers[0]), None)
            ranks = [] if second is None else range(1, buckets)
            bounds = sorted({max(second, numbers[len(numbers) * n // buckets]) for n in ranks})
        self.set_numbers(name, lambda n: None if math.isnan(n) else bisect_right(bounds, n))
        self.dataset = self.dataset.bucketize(name, **options)
        self.vocab_sizes[name] = len(bounds) + 1

    def cross(self):
        names = [self.pick(is_crossable) or "id" for _ in range(self.rng.choice([2, 3]))]
        into, buckets = next(self.names), self.rng.choice([7, 2**40])
        kinds = [unwrapped(self.dataset.schema.field(name).type) for name in names]
        texts = [v for n in set(names) - {"id"} for v in self.values_of(n) if type(v) is not int]
        # TensorFlow gives a hash's low 62 bits, and its remainder by 5 tells the other two.
        parts = (self.fingerprint(list(map(as_bytes, texts)), each) for each in (2**62, 5))
        hashes = {
            text: next(whole for whole in range(low, 2**64, 2**62) if whole % 5 == rest)
            for text, low, rest in zip(texts, *parts, strict=True)
        }
        for row in self.rows:
            values = [row[name] for name in names]
            ids = [
                None if None in each else model.crossed(hashes.get(v, v) for v in each) % buckets
                for each in product(*(v if type(v) is list else [v] for v in values))
            ]
            row[into] = None if None in values else ids if any(map(is_list, kinds)) else ids[0]
        self.dataset = self.dataset.cross(*names, into=into, buckets=buckets)
        self.vocab_sizes[into] = buckets

    def write(self):
        """Sees each refusal, leaves out what was refused, and goes on from what was written."""
        rng, dest = self.rng, self.folder / next(self.names)
        form = rng.choice(list(COMPRESSIONS))
        options = {"format": form, "compression": rng.choice(COMPRESSIONS[form])}
        options |= rng.choice([{}, {"shards": 3}, {"shard_size": 50 * len(self.rows) + 1000}])
        for name, kind in self.kinds.items():
            fits = model.holds_type(form, kind)
            found = self.converted(name, lambda v, k=kind: model.stored(form, v, k)) if fits else {}
            if fits and len(found) == len(self.rows):
                continue
            with pytest.raises(fm.FeedmillError, match="column "):
                self.dataset.select("id", name).write(dest / name, **options)
            assert not (dest / name / "_manifest.json").exists()
            if len(found) > len(self.rows) / 2:
                self.keep(list(found))
            else:
                self.dataset = self.dataset.drop(name)
        kinds, schema = self.kinds, self.dataset.schema
        self.dataset.write(dest / "all", **options)
        self.dataset, self.is_shuffled = fm.read(dest / "all"), False
        assert self.dataset.schema == schema
        for row in self.rows:
            row.update({name: model.stored(form, row[name], kind) for name, kind in kinds.items()})

    def pack(self):
        """Ends a chain. Every row costs 1, so that a pack holds up to five."""
        one = self.dataset.map(lambda batch: batch.append_column("1", pa.repeat(1, len(batch))))
        table = one.pack({"1": 5}).to_arrow()
        members = columns.plain(table["source_rows"])
        assert sorted(row for pack in members for row in pack) == list(range(len(self.rows)))
        for name, kind in self.kinds.items():
            is_joined = types.is_list(kind) or types.is_large_list(kind)
            for pack, found in zip(members, columns.plain(table[name]), strict=True):
                values = [self.rows[row][name] for row in pack]
                values = [item for each in values for item in each or []] if is_joined else values
                assert comparable(found) == comparable(values), name

    def load(self):
        """Ends a chain, with the columns that a batch can hold."""
        if self.is_shuffled:
            self.write()
            self.check()
        expected = {"id": {row["id"]: row["id"] for row in self.rows}}
        names = ["id"]
        for name, kind in self.kinds.items():
            if not is_loadable(kind):
                continue
            found = self.converted(name, lambda value, kind=kind: loaded(value, kind, name))  # noqa: B023
            if len(found) < len(self.rows):
                with pytest.raises(fm.FeedmillError, match="has a null"):
                    list(fm.Loader(self.dataset, 50, columns=[name], framework="numpy"))
                continue
            names.append(name)
            for each, fields in found.items():
                for key, value in fields.items():
                    expected.setdefault(key, {})[each] = value
        ranks, shuffle, seen = self.rng.choice([1, 1, 2]), self.rng.random() < 0.5, []
        if len(self.rows) < 20:
            ranks = 1
        options = {"columns": names, "framework": "numpy", "shuffle": shuffle, "world_size": ranks}
        size = self.rng.choice([7, 64]) * (1 + len(self.rows) // 2000)

        def served(loader):
            for batch in loader:
                ids = batch["id"].tolist()
                assert batch.keys() == expected.keys()
                for key, values in batch.items():
                    wanted = [expected[key][each] for each in ids]
                    assert comparable(as_lists(values)) == comparable(wanted), key
                yield from ids

        for rank in range(ranks):
            seen += served(fm.Loader(self.dataset, size, rank=rank, **options))
        order = [row["id"] for row in self.rows]
        assert seen == order if ranks == 1 and not shuffle else sorted(seen) == sorted(order)
        if order:
            # Columns in another order must be lined up.
            twins = {"a": self.dataset.select(names), "b": self.dataset.select(names[::-1])}
            run = fm.Loader(fm.mix(twins), len(order), steps=2, shuffle=shuffle, framework="numpy")
            assert sorted(served(run)) == sorted(order * 2)


@dataclass
class Resized(model.Near):
    """A JPEG of a smaller image that is twice as wide as it is high."""

    original: bytes
    height: int

    def holds(self, found):
        image = Image.open(io.BytesIO(found), formats=["JPEG"])
        smaller = images.by_pillow(self.original).resize(image.size, Image.BILINEAR)
        return image.size == (2 * self.height, self.height) and images.distance(image, smaller) < 5


def ids_of(dataset):
    return dataset.select("id").to_arrow()["id"].to_pylist()


def as_bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def is_fillable(kind):
    leaf = model.innermost(kind)
    return is_text(leaf) or types.is_integer(leaf) or types.is_floating(leaf)


def holds_ids(kind):
    leaf = model.innermost(kind)
    return is_text(leaf) or is_bytes(leaf) or types.is_integer(leaf)


def is_crossable(kind):
    plain = unwrapped(kind)
    return holds_ids(kind) and not (is_list(plain) and is_list(unwrapped(item_of(plain))))


def holds_numbers(kind):
    leaf = model.innermost(kind)
    return types.is_integer(leaf) or types.is_floating(leaf) or types.is_decimal(leaf)


def as_number(value, kind):
    return model.cast(value, kind, pa.float64()) if types.is_decimal(kind) else value


def settled(expected, found):
    """Takes the numbers that were found for those that are only known roughly."""
    if isinstance(expected, model.Near) and found is not None and expected.holds(found):
        return found
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(settled, expected, found))
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: settled(value, found.get(key)) for key, value in expected.items()}
    return expected


def targets_of(kind):
    """The flat types for which the model knows a cast from this one."""
    numbers = columns.INTEGERS + columns.FLOATS
    if types.is_timestamp(kind):
        others = [pa.timestamp(unit, kind.tz) for unit in columns.TICKS]
        return [pa.int64(), *others, *[pa.date32()] * (kind.tz is None)]
    if types.is_integer(kind):
        return [*numbers, *columns.DECIMALS, pa.bool_(), *columns.TEXTS]
    if types.is_floating(kind) or is_text(kind):
        return [*numbers, *columns.DECIMALS, pa.bool_(), kind]
    if types.is_decimal(kind):
        return [*numbers, *columns.DECIMALS]
    return [*columns.INTEGERS, pa.float32(), pa.string()] if types.is_boolean(kind) else [kind]


def draw_target(rng, kind):
    kind = unwrapped(kind)
    if types.is_map(kind):
        return pa.map_(kind.key_type, draw_target(rng, kind.item_type))
    if types.is_struct(kind):
        return pa.struct((field.name, draw_target(rng, field.type)) for field in kind)
    if is_list(kind):
        item, size = draw_target(rng, item_of(kind)), getattr(kind, "list_size", -1)
        return rng.choice([pa.list_(item, size), pa.list_(item, size), pa.large_list(item)])
    target = rng.choice(targets_of(kind))
    is_encoded = (is_text(target) or types.is_integer(target)) and rng.random() < 0.2
    return pa.dictionary(pa.int32(), target) if is_encoded else target


def cast(value, source, target):
    source, target = unwrapped(source), unwrapped(target)
    if value is None:
        return None
    if is_list(source):
        return [cast(item, item_of(source), item_of(target)) for item in value]
    if types.is_struct(source):
        return {
            a.name: cast(value[a.name], a.type, b.type) for a, b in zip(source, target, strict=True)
        }
    return model.cast(value, source, target)


def is_loadable(kind):
    kind = unwrapped(kind)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return not (types.is_decimal(kind) or types.is_map(kind)) and all(map(is_loadable, inner))


def loaded(value, kind, name):
    """By the keys of a batch, in which structs are flattened."""
    plain = unwrapped(kind)
    if types.is_struct(plain):
        fields = (loaded((value or {}).get(f.name), f.type, f"{name}.{f.name}") for f in plain)
        return {key: each for field in fields for key, each in field.items()}
    if value is None:
        if "." in name and (is_text(plain) or is_bytes(plain) or types.is_null(plain)):
            return {name: None}
        model.require(types.is_floating(plain))
        return {name: float("nan")}
    if not is_list(plain):
        return {name: value}
    model.require(not (types.is_fixed_size_list(plain) and types.is_null(item_of(plain))))
    items = [loaded(item, item_of(plain), name) for item in value]
    if isinstance(kind, pa.FixedShapeTensorType):
        return {name: np.array([item[name] for item in items], object).reshape(kind.shape).tolist()}
    return {key: [item[key] for item in items] for key in keys_of(plain, name)}


def keys_of(kind, name):
    kind = model.innermost(kind)
    if not types.is_struct(kind):
        return [name]
    return [key for field in kind for key in keys_of(field.type, f"{name}.{field.name}")]


def as_lists(values):
    if isinstance(values, fm.Ragged):
        items = as_lists(values.values)
        return [items[start:end] for start, end in pairwise(values.offsets.tolist())]
    return values.tolist() if isinstance(values, np.ndarray) else values
