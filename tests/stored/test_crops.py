"""A run that resumes with a later release must get the crops and flips that it would have had."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

import feedmill as fm
from tests.images import encode

STORED = Path(__file__).parent / "crops" / "pixels.npy"


def served():
    """Each pixel's colour is its place, so a crop's four pixels say where it was taken."""
    y, x = np.mgrid[:190, :250].astype(np.uint8)
    image = encode(Image.fromarray(np.dstack([x, y, x])), "BMP")
    rows = pa.table({"one": [image] * 3, "two": [[image, image]] * 3})
    options = {"shuffle": True, "seed": 5, "steps": 2, "framework": "numpy"}
    decode = {"*": fm.Image(2, crop="random", flip=True)}
    loaders = (fm.Loader(each, 4, decode=decode, **options) for each in (rows, fm.mix({"a": rows})))
    return np.array([[*b["one"], *b["two"].values] for loader in loaders for b in loader])


def test_draws_are_those_that_were_stored():
    assert np.abs(served().astype(int) - np.load(STORED)).max() <= 1
