"""Damaged and unusual files give pyarrow's values or an error, and never other values."""

import os
import struct
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.formats.parquet import thrift

TRIALS = int(os.environ.get("FEEDMILL_PARQUET_TRIALS", "100"))
TRUE, FALSE, BINARY = 1, 2, 8
OLD_ARROW = b"parquet-cpp version 1.5.1-SNAPSHOT"


class Parts:
    """A file of one row group, taken apart to be changed."""

    def __init__(self, table, **options):
        pq.write_table(table, out := pa.BufferOutputStream(), store_schema=False, **options)
        whole = out.getvalue().to_pybytes()
        self.footer = thrift.decode(whole[-8 - int.from_bytes(whole[-8:-4], "little") : -8])
        (self.group,) = self.footer[4][1][1]
        self.chunks = [chunk[3][1] for chunk in self.group[1][1][1]]
        self.pages = [list(self._pages_of(chunk, whole)) for chunk in self.chunks]

    @staticmethod
    def _pages_of(chunk, whole):
        at = chunk.get(11, chunk[9])[1]
        stop = at + chunk[7][1]
        while at < stop:
            header = thrift.decode(whole[at:stop])
            at += len(thrift.encode(header)) + header[3][1]
            yield header, bytearray(whole[at - header[3][1] : at])

    def lay_out(self):
        self._body = b"PAR1"
        for chunk, pages in zip(self.chunks, self.pages, strict=True):
            stored = b"".join(thrift.encode(header) + data for header, data in pages)
            chunk.pop(11, None)
            chunk[9], chunk[7] = (thrift.I64, len(self._body)), (thrift.I64, len(stored))
            self._body += stored
        return self

    def save(self, path):
        footer = thrift.encode(self.footer)
        path.write_bytes(self._body + footer + struct.pack("<I", len(footer)) + b"PAR1")
        return path


def sample(random):
    numbers = random.integers(0, 9, 40).tolist()
    sparse = [n or None for n in numbers]
    columns = {
        "wide": pa.array(random.integers(0, 2**60, 40)),
        "narrow": pa.array(sparse, pa.int8()),
        "time": pa.array(numbers, pa.timestamp("ms")),
        "bytes": pa.array([n and b"ab" * n for n in sparse]),
        "ids": pa.array([n and sparse[: n - 1] for n in sparse], pa.list_(pa.uint32())),
        "words": pa.array([[b"w" * n] * (n % 3) for n in numbers]),
    }
    names = random.choice(list(columns), random.integers(1, 3), replace=False)
    fields = [pa.field(name, columns[name].type, name != "wide") for name in names]
    return pa.table([columns[name] for name in names], pa.schema(fields))


def fields_within(struct):
    for number, (kind, value) in struct.items():
        yield struct, number
        is_list = kind == thrift.LIST and value[0] == thrift.STRUCT
        for inner in value[1] if is_list else [value] if kind == thrift.STRUCT else []:
            yield from fields_within(inner)


def pick(random, items):
    return items[random.integers(len(items))]


def change_a_field(random, struct):
    struct, number = pick(random, list(fields_within(struct)))
    kind, value = struct[number]
    if kind in (TRUE, FALSE):
        struct[number] = pick(random, [(TRUE + FALSE - kind, b""), (thrift.I32, 0)])
    elif kind in (thrift.I32, thrift.I64) and random.integers(6):
        struct[number] = kind, pick(random, [0, -1, 2, 8, value - 1, value + 1, value * 2])
    elif random.integers(2):
        struct[number] = pick(random, [(TRUE, b""), (FALSE, b""), (thrift.I64, 1)])
    else:
        del struct[number]


def damage(random, parts):
    pages = pick(random, parts.pages)
    header, data = pages[at := random.integers(len(pages))]
    how = pick(random, ["header", "header", "data", "data", "order", "footer", "footer"])
    if how == "header":
        change_a_field(random, header)
    elif how == "data" and data:
        # Levels and widths come first.
        data[random.integers(pick(random, [len(data), min(12, len(data))]))] ^= (
            1 << random.integers(8)
        )
    elif how == "order":
        pages.insert(random.integers(len(pages)), pick(random, [pages.pop, pages.__getitem__])(at))
    parts.lay_out()
    if how == "footer":
        change_a_field(random, pick(random, [parts.footer, parts.group, *parts.chunks]))


def stored_values(table):
    """As numbers, since a damaged time may lie outside Python's years."""
    kinds = [pa.int64() if pa.types.is_timestamp(kind) else kind for kind in table.schema.types]
    return [column.cast(kind).to_pylist() for column, kind in zip(table, kinds, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_a_changed_field_page_or_bit_gives_pyarrows_values_or_an_error(
    ram_path, compression, version
):
    outcomes = Counter()
    for seed in range(TRIALS):
        random = np.random.default_rng([seed, *(compression + version).encode()])
        parts = Parts(
            table := sample(random),
            compression=compression,
            data_page_version=version,
            use_dictionary=bool(random.integers(2)),
            write_page_checksum=not random.integers(4),
            max_rows_per_page=15,
        )
        if not random.integers(4):
            parts.footer[6] = BINARY, OLD_ARROW
        sound = stored_values(table)
        damage(random, parts)
        path = parts.save(ram_path / "t.parquet")
        try:
            ours = stored_values(fm.read(path).to_arrow())
        except fm.FeedmillError as error:
            assert path.name in str(error), seed  # noqa: PT017
            outcomes["refused"] += 1
            continue
        try:
            theirs = stored_values(pq.ParquetFile(path, page_checksum_verification=True).read())
        except (pa.ArrowException, OSError):
            theirs = None
        # pyarrow also trips over what the values do not depend on, such as statistics.
        assert ours in (theirs, sound), seed
        outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > TRIALS // 10


def as_old_arrow_wrote(parts):
    parts.footer[6] = BINARY, OLD_ARROW
    for pages in parts.pages:
        for header, _ in pages:
            if 8 in header:
                header[8][1][7] = FALSE, b""
    return parts.lay_out()


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip"])
def test_pages_that_old_arrow_compressed_and_marked_as_not_are_expanded(tmp_path, compression):
    """Also one that compression made longer, or left at its very size."""
    schema, growths = pa.schema([pa.field("x", pa.int64(), False)]), set()
    for zeros in range(48):
        data = (bytes(zeros) + np.random.default_rng(0).bytes(160))[:160]
        table = pa.table([np.frombuffer(data, np.int64)], schema)
        parts = Parts(table, compression=compression, data_page_version="2.0", use_dictionary=False)
        (((header, stored),),) = parts.pages
        stored[:] = pa.compress(data, compression, asbytes=True)
        header[3] = thrift.I32, len(stored)
        path = as_old_arrow_wrote(parts).save(tmp_path / "t.parquet")
        assert fm.read(path).to_arrow()["x"].equals(table["x"]), zeros
        growths.add(np.sign(len(stored) - len(data)))
    assert growths == {-1, 0, 1}


@pytest.mark.parametrize(("field", "value"), [(1, 5), (3, 0)], ids=["double", "required"])
def test_a_schema_that_disagrees_with_its_chunks_is_an_error(tmp_path, field, value):
    parts = Parts(pa.table({"x": range(50)}), use_dictionary=False).lay_out()
    parts.footer[2][1][1][1][field] = thrift.I32, value
    with pytest.raises(fm.FeedmillError, match="t.parquet cannot be read as Parquet"):
        fm.read(parts.save(tmp_path / "t.parquet")).to_arrow()


@pytest.mark.parametrize("values", [list(range(50)), [True] * 50])
@pytest.mark.parametrize("rows", [49, 51])
def test_a_row_group_with_other_rows_than_it_states_is_an_error(tmp_path, values, rows):
    parts = Parts(pa.table({"x": values})).lay_out()
    parts.footer[3] = parts.group[3] = thrift.I64, rows
    with pytest.raises(fm.FeedmillError, match=f"t.parquet .* group of {rows} rows holds 50"):
        fm.read(parts.save(tmp_path / "t.parquet")).to_arrow()
