"""Writes the fuzzers' first inputs: each way of spelling a feature, CSV, JSON, Parquet and tar."""

import itertools
import struct
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests import records as r
from tests import tars

_CUT = b"\xff\xfe"
_UNKNOWN = b"\x20\x01\x29" + bytes(8) + b"\x35" + bytes(4) + b"\x3b\x08\x01\x3c" + r.field(9, b"?")

SEEDS = [
    r.example(a=r.ints(1), bb=r.floats(0.5), a_rather_long_key_name=r.strings("é".encode())),
    r.example(a=r.ints(-1), b=r.ints(2**31), c=r.strings(b""), d=b"", e=r.floats()),
    r.example(a=r.ints(*(7**power for power in range(22))), b=r.ints(*range(0, 90_000, 999))),
    r.example(a=r.strings(b"x" * 200, b"", b"y"), b=r.floats(*range(40))),
    r.example(a=r.field(r.INT64, b"\x08\x05", r.packed_ints(), r.packed_ints(1, 300), _UNKNOWN)),
    r.example(a=r.field(r.FLOAT, b"\x0d" + struct.pack("<f", 1), r.packed_floats(2, 3))),
    r.example(a=r.ints(1) + r.floats(1) + r.floats(2) + _UNKNOWN) + r.example(a=r.ints(3)),
    r.example(a=r.ints(1)) + r.feature_lists(s=[r.ints(1), r.ints(), b"", r.ints(2, 3)], t=[]),
    r.feature_lists(s=[r.strings(b"a"), r.strings(b"b")], t=[r.floats(1)]) + _UNKNOWN,
]
TEXTS = [
    'a,"b ""c""\r\n",NA\n,,\n\n"x\\"y\\\\", 1.234.567 ,-1\xa0000\r"a" b,1e308,true\n',
    "é::2024-02-29T23:59:59.123456789+01:00::-1,5e-320\n007::NaN::18446744073709551615",
    '{"a": [1, -0.5e3, NaN], "b": {"c": "\\ud83d\\ude00\\n", "d": null}},\n\ufeff{"\\u0061": {}}\n',
    '{"a": [[], [true]],\n "b": [{"c": [{"x": "}"}]}, {"c": -Infinity}]}, {"é": ""} ]',
]


def parquet_seeds():
    """Column chunks, each behind the three bytes that describe it, then a footer and snappy."""
    numbers = [n * n % 23 if n < 150 else 7 for n in range(200)]
    for number, flags in enumerate(itertools.product([False, True], repeat=5)):
        has_nulls, is_list, is_snappy, is_v2, use_dictionary = flags
        for index, kind in enumerate(
            [pa.string(), pa.int32(), pa.int64(), pa.int64(), pa.string()]
        ):
            size, has_prefixes = index % 4, index == 4 and not use_dictionary
            items = [None if has_nulls and n % 5 == 1 else n for n in numbers]
            field, rows = pa.field("x", kind, has_nulls), pa.array(items).cast(kind)
            if is_list:
                offsets = [0, 0, None if has_nulls else 1, *range(1, 200, 9), 200]
                field = field.with_type(pa.list_(field))
                rows = pa.ListArray.from_arrays(offsets, rows, field.type)
            out = pa.BufferOutputStream()
            pq.write_table(
                pa.table([rows], pa.schema([field])),
                out,
                compression="snappy" if is_snappy else "none",
                data_page_version="2.0" if is_v2 else "1.0",
                use_dictionary=use_dictionary,
                column_encoding="DELTA_BYTE_ARRAY" if has_prefixes else None,
                max_rows_per_page=120,
            )
            file = out.getvalue().to_pybytes()
            chunk = pq.read_metadata(pa.BufferReader(file)).row_group(0).column(0)
            choice = size | has_nulls * 20 | is_list * 8 | is_snappy * 32 | number % 4 << 6
            end = 4 + chunk.total_compressed_size
            yield bytes([choice, len(rows), chunk.num_values]) + file[4:end]
    yield bytes(3) + file[end:]
    yield bytes(3) + pa.compress("".join(TEXTS).encode() * 3 + bytes(300), "snappy", asbytes=True)


def tar_seeds():
    members = [
        [("a/1.jpg", b"x"), ("a/1.CLS", b""), ("__m__/a.b", b""), (".a", b""), ("2.a", b"")],
        [("d" * 90 + "/" + "é" * 20 + ".a", b"y"), tars.member("l.a", type=tarfile.SYMTYPE)],
        [tars.member("1.a", b"z", pax_headers={"size": "1"}), ("1.b", b"")],
    ]
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        for each in members:
            yield b"\1" + tars.packed(each, format, pax_headers={"a": "b"})[:5120]
    yield b"\1" + tars.packed(members[2])[:2560] * 2


if __name__ == "__main__":
    folder, texts = Path(sys.argv[1], "examples"), Path(sys.argv[1], "text")
    chunks, archives = Path(sys.argv[1], "parquet"), Path(sys.argv[1], "tar")
    for each in (folder, texts, chunks, archives):
        each.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(tar_seeds()):
        (archives / f"seed-{number}").write_bytes(seed)
    for number, seed in enumerate(parquet_seeds()):
        (chunks / f"seed-{number}").write_bytes(seed)
    for choice in range(0, 256, 7):
        for number, text in enumerate(TEXTS):
            (texts / f"seed-{number}-{choice}").write_bytes(bytes([choice]) + text.encode())
    for number, record in enumerate(SEEDS):
        # The first byte picks the fuzzer's variations. Keys are predicted from the second record.
        (folder / f"seed-{number}").write_bytes(bytes([number * 5]) + _CUT.join([record] * 3))
    (folder / "seed-frames").write_bytes(b"\0" + r.frames(SEEDS[:2]))
