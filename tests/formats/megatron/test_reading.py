"""Pairs that megatron-core built."""

import os
import pickle
import random
import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.megatron import reader
from tests.damage import flip
from tests.pairs import build, core, documents_in, ids_of

DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16"]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(sizes, "PIECE_BYTES", 600)
    monkeypatch.setattr(sizes, "BATCH_BYTES", 200)


def drawn(rng, count):
    """Runs of documents with no sequence, with empty ones, with several, and with long ones."""
    documents = []
    while len(documents) < count:
        sequences, longest = rng.choice([0, 1, 1, 5]), rng.choice([0, 3, 30, 30, 900])
        documents += [
            [rng.choices(range(100), k=rng.randint(0, longest)) for _ in range(sequences)]
            for _ in range(rng.choice([1, 2, 2, 9 if longest > 30 else 90]))
        ]
    return documents[:count]


def pieces_of(source):
    return fm.read(source)._plan.source.pieces


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_type_is_read_as_it_is_stored(tmp_path, dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    ends = np.array([limits.min, limits.max], dtype).tolist()
    dataset = fm.read(build(tmp_path / "a", [[ends], [[1], [2, 3]]], dtype))
    assert dataset.schema == pa.schema({"input_ids": pa.list_(pa.type_for_alias(dtype))})
    assert ids_of(dataset) == [ends, [1, 2, 3]]


@pytest.mark.parametrize("seed", range(24))
def test_any_pair_reads_as_in_megatron_in_pieces_that_know_their_tokens(
    tmp_path, small_pieces, seed
):
    rng = random.Random(seed)
    prefix = build(tmp_path / "a", drawn(rng, rng.choice([0, 1, 300, 300])), DTYPES[seed % 8])
    expected = documents_in(prefix, mmap=False)
    assert ids_of(fm.read(prefix)) == expected
    for piece in pieces_of(prefix):
        own = list(map(len, expected[piece.first_row :][: piece.rows]))
        assert piece.tokens == sum(own)
        assert piece.nbytes - max(own) * np.dtype(DTYPES[seed % 8]).itemsize < 3 * 600


def test_a_multimodal_pair_keeps_each_sequences_mode_and_length(tmp_path, small_pieces):
    rng = random.Random(0)
    documents = drawn(rng, 200)
    modes = [[rng.randint(-2, 3) for _ in each] for each in documents]
    prefix = build(tmp_path / "a", documents, modes=modes)
    expected = {
        "input_ids": [[id for sequence in each for id in sequence] for each in documents],
        "sequence_lengths": [list(map(len, each)) for each in documents],
        "sequence_modes": modes,
    }
    assert fm.read(prefix).to_arrow().to_pydict() == expected
    for name, values in expected.items():
        assert fm.read(prefix, columns=[name]).to_arrow().to_pydict() == {name: values}


def test_pairs_of_two_types_widen_and_the_loader_gives_labels_below_zero(tmp_path):
    build(tmp_path / "a", [[[65535, 2]], [[3]]])
    build(tmp_path / "b", [[[70000, 5]]], "int32")
    assert ids_of(fm.read(tmp_path)) == [[65535, 2], [3], [70000, 5]]
    (batch,) = fm.Loader(tmp_path / "a", 2, packed=True, framework="numpy")
    assert batch["input_ids"].tolist() == [[65535, 2, 3]]
    assert batch["labels"].tolist() == [[-100, 2, -100]]


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
@pytest.mark.parametrize("named", ["", ".bin", ".idx", "folder"])
def test_a_file_that_is_cut_or_has_grown_is_named(tmp_path, suffix, named):
    prefix = build(tmp_path / "a", [[[1, 2], [3]], [[4]]])
    path = prefix.with_suffix(suffix)
    whole = path.read_bytes()
    for content in [*(whole[:size] for size in range(len(whole))), whole + b"\0\0"]:
        path.write_bytes(content)
        with pytest.raises(fm.FeedmillError, match=f"{path} .*\nCopy both files again"):
            fm.read(tmp_path if named == "folder" else f"{prefix}{named}")


def test_the_files_of_two_pairs_are_not_one(tmp_path):
    build(tmp_path / "a", [[[1, 2]]])
    build(tmp_path / "b", [[[1, 2]]], "int32")
    os.replace(tmp_path / "b.bin", tmp_path / "a.bin")
    with pytest.raises(fm.FeedmillError, match="a.bin has 8 bytes, and .*a.idx calls for 4"):
        fm.read(tmp_path / "a")


def test_sequences_that_are_in_no_document_are_not_dropped(tmp_path):
    import torch

    builder = core().IndexedDatasetBuilder(f"{tmp_path}/a.bin")
    builder.add_item(torch.tensor([1, 2]))
    builder.finalize(f"{tmp_path}/a.idx")
    with pytest.raises(fm.FeedmillError, match="a.idx has 1 sequence, .*\n.*end_document"):
        fm.read(tmp_path / "a")


def test_no_damage_to_an_index_loses_repeats_or_alters_a_token(tmp_path, small_pieces):
    documents = [[[at] * 30, [at + 1] * 5] for at in range(20)]
    prefix, rng = build(tmp_path / "a", documents), random.Random(0)
    expected, index = documents_in(prefix), prefix.with_suffix(".idx")
    assert len(pieces_of(prefix)) > 2
    for at in range(index.stat().st_size):
        flip(index, at, bits := 1 << rng.randrange(8))
        try:
            found = ids_of(fm.read(prefix))
        except fm.FeedmillError as error:
            assert str(index) in str(error)  # noqa: PT017
        else:
            # Only a document's end can move unseen, as the format has no checksum.
            assert at >= 34 + 12 * 40
            assert np.concatenate(found).tolist() == np.concatenate(expected).tolist()
        flip(index, at, bits)


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_file_that_is_cut_while_open_is_an_error(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(sizes, "BATCH_BYTES", 10_000)
    prefix = build(tmp_path / "a", [[[7] * 100]] * 1000)
    (piece,) = pieces_of(prefix)
    batches = piece.read(["input_ids"])
    first = next(batches)
    os.truncate(prefix.with_suffix(suffix), 0)
    assert first["input_ids"].to_pylist() == [[7] * 100] * len(first)
    with pytest.raises(fm.FeedmillError, match=f"a{suffix} has changed"):
        list(batches if suffix == ".bin" else piece.read(["input_ids"]))


def test_a_document_too_long_for_a_list_is_not_wrapped(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_BYTES", 2)
    monkeypatch.setattr(reader, "MOST_TOKENS", 3)
    with pytest.raises(fm.FeedmillError, match="a.bin, row 2: the document has over 3 tokens"):
        fm.read(build(tmp_path / "a", [[[1]], [[1, 2], [3, 4]]])).to_arrow()


def test_a_large_index_is_neither_held_nor_pickled(tmp_path):
    count = 1_000_000
    with open(tmp_path / "a.idx", "wb") as index, open(tmp_path / "a.bin", "wb") as data:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, count, count + 1))
        for array in np.full(count, 500, "i4"), np.arange(count) * 1000, np.arange(count + 1):
            index.write(array)
        data.truncate(count * 1000)
    fm.read(tmp_path / "a")
    tracemalloc.start()
    try:
        dataset = fm.read(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(dataset)) < 20_000
    pieces = pickle.loads(pickle.dumps(dataset))._plan.source.pieces
    assert sum(piece.tokens for piece in pieces) == count * 500
    assert all(0.9 < piece.nbytes / sizes.PIECE_BYTES < 1.1 for piece in pieces)
    assert sum(map(len, pieces[-1].read(["input_ids"]))) == pieces[-1].rows


def test_the_cuts_that_saved_loader_states_count_on_never_change(tmp_path, small_pieces):
    documents = [[[0] * (900 if at == 40 else at % 13)] * (at % 3) for at in range(100)]
    rows = [piece.rows for piece in pieces_of(build(tmp_path / "a", documents))]
    assert rows == [12, 25, 4, 9, 25, 12, 13]
