"""Hugging Face datasets that several tests share."""

import io

import datasets
import numpy as np
from datasets import Array2D, ClassLabel, Dataset, Features, Image, Json, List, Value
from PIL import Image as Pillow

datasets.disable_progress_bars()

FEATURES = Features(
    {
        "id": Value("int64"),
        "label": ClassLabel(names=["cat", "dog", "émeu"]),
        "image": Image(),
        "grid": Array2D((2, 3), "float32"),
        "strip": Array2D((None, 2), "int16"),
        "extra": Json(),
        "tags": List(ClassLabel(names=["O", "B"])),
        "boxes": List({"kind": ClassLabel(names=["a", "b"]), "mask": Array2D((1, 2), "int8")}),
        "pair": {"left": Image(decode=False), "note": Json(), "_type": Value("string")},
    }
)


def png(shade):
    Pillow.new("L", (2, 2), shade).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": None}


def featured(rows=12):
    def row(i):
        return {
            "id": i,
            "label": i % 3,
            "image": png(i),
            "grid": np.full((2, 3), i).tolist(),
            "strip": [[i, -i]] * (1 + i % 3),
            "extra": {"z": i, "a": [None, "x"]} if i % 2 else [i],
            "tags": [0, 1][: i % 3],
            "boxes": [{"kind": i % 2, "mask": [[i, 1]]}] * (i % 3),
            "pair": {"left": png(i + 1), "note": {"n": i}, "_type": "x"},
        }

    return Dataset.from_list([row(i) for i in range(rows)], FEATURES)


def labelled(names, labels=(0, 1)):
    return Dataset.from_dict({"label": labels}, Features({"label": ClassLabel(names=names)}))


def texts(rows, start=0):
    ids = range(start, start + rows)
    return Dataset.from_dict({"id": ids, "text": [f"row {i}" for i in ids]})


def stored(dataset):
    """Its rows in its own order, with no image or JSON decoded."""
    return dataset.with_format("arrow")[:].to_pylist()
