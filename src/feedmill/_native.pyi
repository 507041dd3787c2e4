from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

import pyarrow as pa
from typing_extensions import Buffer

class EncodeFault(Exception):
    """Its arguments: "inner_null" or "too_large", the column's index, the row's index."""

def limit_instructions(level: int, /) -> None:
    """0 is the portable path; 1 adds the CRC instruction, 2 AVX2 and 3 AVX-512."""

def read_whole_files(
    folder: bytes, names: Buffer, starts: Buffer, sizes: Buffer, times: Buffer, out: Buffer, /
) -> tuple[int, int]:
    """How many were read; and for the next, errno, or 0 if it is not as it was listed."""

def crc32c(data: Buffer, crc: int = 0) -> int: ...
def crc32c_running(parts: list[Any], crc: int, /) -> list[int]:
    """The checksum so far after each buffer."""

def crc32c_joined(first: int, second: int, second_size: int, /) -> int: ...
def xxh3_128(data: object, offsets: object, out: object, /) -> None:
    """Fills `out` with the low and high word for the bytes between each two int64 offsets."""

class HashSet:
    def __init__(self, most: int, /) -> None: ...
    def add(self, hashes: object, is_new: object, /) -> None:
        """Takes 16 bytes for each hash, and fills a byte for each."""

def encode_examples(
    batch: pa.RecordBatch, as_steps: list[bool], sequence: bool, framed: bool
) -> tuple[pa.Buffer, bytes, list[int]]:
    """The records, their int64 offsets, and each column's float loss bits."""

MOST_JSON_DEPTH: int
MOST_JSON_KEYS: int

def count_utf8(text: Buffer, /) -> tuple[int, int]:
    """The characters beyond ASCII, and the bytes that belong to no character."""

def count_line_ends(text: Buffer, /) -> int: ...
def value_kind(text: Buffer, /) -> int: ...
def whole_csv_rows(text: Buffer, syntax: object, /) -> int: ...
def split_csv(
    text: Buffer, syntax: object, most_rows: int, most_fields: int, /
) -> list[tuple[int, int, list[bytes], bool, bool]]:
    """Each row's start, end and fields, and CsvRows' unclosed and backslashed."""

def survey_csv(
    text: Buffer, dialect: object, is_utf8: bool, /
) -> tuple[int, bool, int, tuple[str, int, int], int, list[tuple[int, int, int, bytes]]]:
    """CsvSurvey's rows, plain, faults, first fault, blank rows and columns."""

def tidy_csv(text: Buffer, dialect: object, roles: str, /) -> bytes: ...
def whole_json_rows(text: Buffer, /) -> int: ...
def survey_json(
    text: Buffer, layout: object, is_utf8: bool, /
) -> tuple[int, bool, int, tuple[str, int], bool, tuple[object, ...]]:
    """JsonSurvey's rows, plain, faults, first fault, closed and shape."""

def tidy_json(
    text: Buffer,
    layout: object,
    text_paths: list[tuple[tuple[str, ...], int]],
    json_keys: list[str],
    /,
) -> bytes: ...
def not_json(text: Buffer, offsets: Buffer, /) -> list[int]:
    """The numbers of the values, between int64 offsets, that are not surely JSON."""

MOST_TAR_FIELDS: int

def is_tar_header(head: Buffer, /) -> bool: ...

class SampleWalk:
    """`content` is a file's descriptor, or the tar's bytes from `offset` on."""

    next: int
    rows: int
    zeros: int
    first_gap: int
    last_name: bytes
    last_start: int
    def __init__(self, start: int, block_bytes: int, /) -> None: ...
    def advance(
        self, content: Buffer | int, offset: int, stop: int, /
    ) -> tuple[str, int, bytes] | None:
        """Any fault's kind, offset and member."""

    def end_sample(self) -> None: ...
    def column(
        self, fields: list[int], content: Buffer | int, offset: int, /
    ) -> tuple[pa.Buffer | None, pa.Buffer, pa.Buffer] | int:
        """The buffers of large_binary, or a row that has two of `fields` or is cut short."""

    def keys(self) -> tuple[bytes, bytes]: ...
    def fields(self) -> list[tuple[bytes, int, int]]: ...
    def blocks(self) -> list[tuple[int, int, int, int]]: ...
    def skipped(self) -> list[tuple[int, bytes]]: ...

class DecodeFault(Exception):
    """A feature is not as it was asked for. Its arguments: the feature's index, the row's."""

class Wakeup:
    """Wakes one thread, once, and holds the GIL neither to wait nor to wake."""

    def wait(self, seconds: float = -1) -> bool: ...
    def wake(self) -> None: ...

class ExampleReader:
    def __init__(self, features: list[tuple[str, int, bool, bool, bool]], raw: bool, /) -> None: ...
    def read(
        self,
        frames: Buffer,
        rows: int,
        is_checked: bool,
        importer: Callable[[list[int]], Callable[[int], pa.RecordBatch]],
        /,
    ) -> tuple[tuple[int, int, int], pa.RecordBatch]:
        """Progress (rows, bytes, Stop), and the features. `importer` is told which of those that
        should be text are not UTF-8, and gives what imports an ArrowArray from its address."""

def find_header(data: Buffer, /) -> int: ...
def length_with_checksum(masked: int, /) -> int: ...

class ExampleSurvey:
    def __init__(self, raw: bool, /) -> None: ...
    def add(
        self, frames: Buffer, record: int, offset: int, rows: int, limit: int, /
    ) -> tuple[int, int, int]: ...
    def sightings(self) -> list[tuple[bytes, bool, int, int, int, list[tuple[int, int] | None]]]:
        """Each key, whether it is a feature list's, its rows, fewest, most and first places."""

    def saw_unknown_field(self) -> bool: ...

class PackedLinear:
    @staticmethod
    def runs_here() -> bool: ...
    def __init__(self, weight: Buffer, bias: Buffer, /, as_on_intel: bool = False) -> None: ...
    def apply(self, input: Buffer, other: Buffer | None, out: Buffer, gelu: bool, /) -> None: ...

class BertLayers:
    def __init__(self, heads: int, head_size: int, epsilon: float, /) -> None: ...
    def add(
        self,
        all_three: PackedLinear,
        output: PackedLinear,
        up: PackedLinear,
        down: PackedLinear,
        norms: Buffer,
        /,
    ) -> None: ...
    def apply(self, tokens: Buffer, mask: Buffer, length: int, /) -> None: ...

def resize_pixels(
    pixels: Buffer,
    width: int,
    rows: tuple[float, float, int],
    columns: tuple[float, float, int],
    is_cut_first: bool,
    turn: tuple[bool, bool, bool],
    as_planes: bool,
    levels: Buffer,
    out: Buffer,
    /,
) -> None:
    """Of RGB. `out` gets `levels[channel][level]`."""

IMAGE_DRAWS: int
_Cropping = tuple[tuple[int, int], int, tuple[float, float], bool]

def crop_of(
    cropping: _Cropping, first_draw: int, width: int, height: int, /
) -> tuple[tuple[float, float, int], tuple[float, float, int]]: ...
def is_flipped(cropping: _Cropping, first_draw: int, /) -> bool: ...
def crop_jpegs(
    decode: object,
    content: Buffer,
    offsets: Buffer,
    first_draws: Buffer,
    start: int,
    stop: int,
    cropping: _Cropping,
    as_planes: bool,
    levels: Buffer,
    most_pixels: int,
    memory: Buffer,
    out: Buffer,
    /,
) -> list[int]: ...
def jpeg_headers(data: Buffer, /) -> tuple[int, int, bool, bool, int] | None: ...
def jpeg_segments(data: Buffer, /) -> list[tuple[int, int, int]]:
    """Each whole one's marker and bounds, up to the first scan's. Stray bytes are passed over."""

def jpeg_shrinking(spare: float, width: int, height: int, /) -> int: ...
def permutation(count: int, key: int, /) -> pa.Buffer:
    """Of uint32."""

def deal_lanes(
    counts: Buffer, lengths: Buffer, ends: Sequence[int], keys: Sequence[int], /
) -> tuple[bytes, bytes]:
    """All in int64: each part's piece, start and stop, and where each lane's parts start."""

class NumberFault(Exception):
    """Its arguments: the group's index, the column's index in the group, the row's index."""

class Memory:
    """Writable bytes, which are kept for reuse once nothing refers to them."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def tensors(
        self,
        kind: int,
        size: int,
        rows: int,
        columns: int,
        by_rows: bool,
        from_capsule: Callable[[Any], Any],
        /,
    ) -> list[Any]:
        """One matrix if it is `by_rows`, and else each column. `kind` is DLPack's code."""

def whole_slab(size: int, /) -> Any:
    """Memory for a large batch: on huge pages, and shared with no other."""

def pack_rows(
    batch: pa.RecordBatch, groups: Sequence[tuple[str, Sequence[int]]], is_apart: bool, /
) -> tuple[Memory, list[int]]:
    """A group is an Arrow format letter and columns. Gives the records and each group's width."""

class Rows:
    @overload
    def __init__(self, windows: Sequence[Rows], /) -> None:
        """Several as one, in which row r of window w is number w << 32 | r."""

    @overload
    def __init__(
        self, shapes: Sequence[tuple[int, int, bool]], ragged_count: int, runs: Sequence[Any], /
    ) -> None:
        """A shape is a group's columns, a value's bytes, and whether it comes out by rows."""

def gather_rows(
    picks: Sequence[tuple[Rows, Any, range, int, int]], counts: Sequence[int], /
) -> list[list[Any]]:
    """For each batch: each group's Memory, then an Arrow buffer for each ragged one."""

def are_in_line(batch: pa.RecordBatch, columns: Sequence[int], lengths: int, /) -> bool:
    """Whether they are lists of integers with no nulls, and agree with the first in each row."""

class TokenBlock:
    def __init__(
        self,
        ids: pa.Array,
        labels: pa.Array | None,
        lengths: pa.Array | None,
        extras: Sequence[Any],
        extra_sizes: Sequence[int],
        /,
    ) -> None: ...
    def __len__(self) -> int: ...

class TokenWindow:
    def __init__(
        self, runs: Sequence[Any], extra_sizes: Sequence[int], key: int | None, follows: bool, /
    ) -> None: ...

class Sequences:
    rows: int
    length: int
    matrices: Any
    """The Memory of the ids, the positions and the labels."""
    extras: list[Memory]
    bounds: Any
    """That of the documents' bounds, twice."""
    longest: int
    def tensors(self, from_capsule: Any, /) -> tuple[Any, Any, Any, Any, Any, int]: ...

class TokenSpans:
    def __init__(self, spans: Sequence[tuple[TokenWindow, int, int]], /) -> None: ...
    def cut(
        self,
        starts: Any,
        counts: Any,
        rows: int,
        length: int,
        pad_id: int,
        extra_sizes: Sequence[int],
        /,
    ) -> list[Sequences]: ...

_Integers = tuple[Any, int, bool]

def join_samples(ids: _Integers, labels: _Integers, lengths: _Integers, /) -> Sequences:
    """As one row. Each comes with its items' size, and whether they have a sign."""

def draw_sources(
    splits: Sequence[tuple[int, int, float]],
    offsets: Sequence[float],
    sources: int,
    root: int,
    start: int,
    stop: int,
    /,
) -> pa.Buffer:
    """Each draw's source, and then how many draws that source had before it."""

def plan_packs(
    sizes: Any,
    capacity: Sequence[int],
    ranks: int,
    least_packs: int,
    whole_steps: bool,
    count_key: int,
    order_key: int,
    may_use_patterns: bool,
    previous_packs: Any = None,
    /,
) -> tuple[pa.Buffer, pa.Buffer, pa.Buffer, pa.Buffer, pa.Buffer]:
    """`sizes` is int32, a row for each resource. Gives PackPlan's samples and starts
    (uint32), loads (int64), and its kinds' sizes (int32) and counts (uint32).
    `previous_packs` is uint32."""

class ProfileBatch: ...

class Profiler:
    def __init__(self, columns: int, most_counted: int, most_sampled: int, /) -> None: ...
    def scan(self, number: int, columns: Sequence[Any], /) -> ProfileBatch:
        """From any thread. A column is an array, or a dictionary's (indices, strings)."""

    def add(self, batch: ProfileBatch, /) -> None:
        """In the batches' order."""

    def finish(self, column: int, top: int, with_texts: bool, /) -> dict[str, Any]: ...

def fold_rows(batch: pa.RecordBatch, /) -> pa.Buffer: ...

class FoldedRows:
    def __init__(self, like: pa.RecordBatch, segments: Sequence[Buffer], /) -> None: ...
    def numbers(self) -> pa.Buffer: ...
    def segments(
        self, order: Buffer, counts: Sequence[int], first_number: int, /
    ) -> tuple[pa.Buffer, list[int]]: ...
    def unfolded(self, order: Buffer, load: Callable[[int], pa.RecordBatch], /) -> pa.RecordBatch:
        """`load` imports the ArrowArray at an address."""

def read_ranges(
    ranges: Sequence[tuple[bytes, int, int]], least_direct: int, out: Buffer, /
) -> list[int]:
    """Puts each path's offset and size end to end. Gives the bytes that came, or minus errno."""

def moved_row_groups(footer: Buffer, shift: int, /) -> list[bytes]: ...
def add_string_bits(strings: pa.RecordBatch, totals: Buffer, /) -> None:
    """Adds to each row's int64 the bits of its strings that are not null."""

def draws(key: int, numbers: Buffer, /) -> pa.Buffer: ...
def group_by_draw(
    key: int, first: int, count: int, groups: int, /
) -> tuple[pa.Buffer, pa.Buffer]: ...
def sort_by_draw(key: int, numbers: Buffer, /) -> pa.Buffer: ...
def count_columns(tables: Sequence[ValueTable], batch: pa.RecordBatch, /) -> None: ...
def unknown_counts(values: pa.RecordBatch, ids: pa.RecordBatch, /) -> list[tuple[int, int]]:
    """For each column: how many values have the id 0, and how many are not null."""

# A size, the integers or offsets, the bytes and the counts.
_Counted: TypeAlias = tuple[int, pa.Buffer, pa.Buffer, pa.Buffer]

class ValueTable:
    def __init__(self, holds_bytes: bool, /) -> None: ...
    def reserve(self, more: int, /) -> None: ...
    def add(self, values: pa.Array, weights: Buffer | None) -> int:
        """Gives how many were new."""

    def drained(self) -> tuple[_Counted, list[int]]:
        """Empties it. Also gives where each class of hashes starts, and where the last ends."""

    def ranked(self, least: int, most: int, is_signed: bool, /) -> _Counted: ...

def merge_rankings(
    first: _Counted, second: _Counted, most: int, holds_bytes: bool, is_signed: bool, /
) -> _Counted: ...

class KernelFault(Exception):
    """A value was refused. Its arguments: the call's index, the row's."""

class Kernel:
    """Its static methods are the functions of native/transform/kernels.h."""

class Program:
    """The methods that take Python's values give None for any but plain ones, and for a fault."""

    def __init__(
        self,
        inputs: Sequence[tuple[str, str]],
        calls: Sequence[tuple[Kernel, Sequence[int], str]],
        outputs: Sequence[tuple[str, int]],
        imported: Callable[[int], pa.RecordBatch],
        /,
    ) -> None: ...
    def of_arrow(self, batch: pa.RecordBatch, /) -> pa.RecordBatch: ...
    def of_row(self, row: object) -> dict[str, Any] | None: ...
    def of_rows(self, rows: list[Any], /) -> pa.RecordBatch | None: ...
    def of_columns(self, columns: object) -> pa.RecordBatch | None: ...

class Moments:
    def add(self, values: pa.Array, /) -> None: ...
    def totals(self) -> tuple[int, int, bytes]:
        """The count, the first exponent, and for each exponent, the three int128 of its Sums."""

def parquet_chunks(footer: Buffer, columns: int, /) -> bytes | None:
    """For each chunk, the int64 fields of a ChunkPlace."""

def parquet_sizes(
    chunk: tuple[Any, int, int, int, Any, bool],
    size: int,
    most_repetition: int,
    most_definition: int,
    step: int,
    crc32: Callable[[memoryview, int], int],
    /,
) -> bytes:
    """Two int64 for every `step` bytes or more: the row that completes them, and how many."""

class ParquetDecoder:
    def __init__(
        self,
        rows: int,
        shapes: Sequence[tuple[int, int, bool, bool, bool]],
        chunks: Sequence[tuple[Any, int, int, int, Any, bool]],
        crc32: Callable[[memoryview, int], int],
        most_growth: int,
        /,
    ) -> None: ...
    def read(
        self, rows: int, imported: Callable[[int], pa.RecordBatch], /
    ) -> pa.RecordBatch | None:
        """None once it meets anything unusual, after which it is of no more use."""

    def pack(
        self,
        skip: int,
        rows: int,
        kinds: str,
        groups: Sequence[tuple[str, Sequence[int]]],
        declared: Sequence[tuple[str, Sequence[int]]],
        /,
    ) -> list[tuple[Memory, list[int], int]]:
        """In place of `read`: blocks as `pack_rows` makes them, and their rows. Maybe too few."""

class WordCache:
    def __init__(self, most_words: int, /) -> None: ...
    @property
    def is_full(self) -> bool: ...

class WordLookup:
    def __init__(self, cache: WordCache, texts: pa.Array, boundaries: Buffer, /) -> None: ...
    def unknown(self, separator: str, least_bytes: int, /) -> list[str]:
        """The distinct words that the cache lacks, each with `separator` after it, as texts."""

    def learn(self, ids: Buffer, separator: int, /) -> bool:
        """Takes their ids, unless those have other than one `separator` for each."""

    def encoded(self) -> tuple[pa.Buffer, pa.Buffer]:
        """The texts' offsets, and their ids."""

def split_words(texts: pa.Array, boundaries: Buffer, /) -> tuple[pa.Buffer, pa.Buffer]:
    """Each text's first word, and the words' offsets in the texts' own bytes."""
