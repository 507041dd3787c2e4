"""Pairs as megatron-core builds and reads them."""

import warnings
from itertools import pairwise

import numpy as np


def core():
    with warnings.catch_warnings(action="ignore"):
        from megatron.core.datasets import indexed_dataset
    return indexed_dataset


def build(prefix, documents, dtype="uint16", modes=None):
    """Each document is a list of sequences. `modes` has the same shape, with a number for each."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    builder = core().IndexedDatasetBuilder(f"{prefix}.bin", getattr(np, dtype), modes is not None)
    for at, sequences in enumerate(documents):
        ids = [each for sequence in sequences for each in sequence]
        builder.add_document(ids, list(map(len, sequences)), modes and modes[at])
    builder.finalize(f"{prefix}.idx")
    return prefix


def documents_in(prefix, **options):
    """Each with its sequences joined."""
    dataset = core().IndexedDataset(str(prefix), **options)
    bounds = dataset.document_indices.tolist()
    return [
        [each for at in range(start, stop) for each in dataset[at].tolist()]
        for start, stop in pairwise(bounds)
    ]


def prefixes(folder):
    return [path.with_suffix("") for path in sorted(folder.glob("*.idx"))]


def ids_of(dataset):
    return dataset.to_arrow()["input_ids"].to_pylist()
