"""JPEGs like ImageNet's, cut from the photographs that scikit-image and scikit-learn ship.

Most are 500 x 375, a fifth are upright, and they average 110 kB. Three in four keep all their
colour (4:4:4), and the rest are 4:2:0. An image depends on its number alone.
"""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

import feedmill as fm

ROOT = Path("build/bench/photographs")
ORIGINALS = {
    "skimage/data": "astronaut.png chelsea.png coffee.png hubble_deep_field.jpg ihc.png "
    "motorcycle_left.png retina.jpg rocket.jpg",
    "sklearn/datasets/images": "china.jpg flower.jpg",
}
SIZES = {(500, 375): 0.55, (500, 333): 0.2, (375, 500): 0.15, (333, 500): 0.05, (500, 500): 0.05}
QUALITIES = range(94, 100)
SHARD_ROWS = 512


@cache
def originals():
    """By name, in order. An image's class is its original's place here."""
    found = {}
    for where, names in ORIGINALS.items():
        package, _, inside = where.partition("/")
        for name in names.split():
            path = Path(find_spec(package).origin).parent / inside / name
            found[path.stem] = Image.open(path).convert("RGB")
    return dict(sorted(found.items()))


def photograph(number):
    """The bytes of a JPEG, and its class."""
    random, label = np.random.default_rng(number), number % len(originals())
    original = list(originals().values())[label]
    width, height = random.choice(list(SIZES), p=list(SIZES.values())).tolist()
    zoom = min(original.width / width, original.height / height) * random.uniform(0.75, 1)
    left = random.uniform(0, original.width - width * zoom)
    top = random.uniform(0, original.height - height * zoom)
    box = (left, top, left + width * zoom, top + height * zoom)
    image = original.resize((width, height), Image.Resampling.BICUBIC, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    subsampling = "4:4:4" if random.random() < 0.75 else "4:2:0"
    quality = int(random.choice(QUALITIES))
    image.save(out := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
    return out.getvalue(), label


def table(count):
    """The first so many, in the columns __key__, jpg and cls."""
    originals()
    with ThreadPoolExecutor() as threads:
        images, labels = zip(*threads.map(photograph, range(count)), strict=True)
    keys = [f"{number:07}" for number in range(count)]
    return pa.table({"__key__": keys, "jpg": pa.array(images, pa.large_binary()), "cls": labels})


def folder(count):
    """A folder with a subfolder for each class. Made once, and kept."""
    if not (done := ROOT / f"folder-{count}").exists():
        shutil.rmtree(partial := done.with_suffix(".partial"), ignore_errors=True)
        for name in (classes := list(originals())):
            (partial / name).mkdir(parents=True)
        for row in table(count).to_pylist():
            (partial / classes[row["cls"]] / f"{row['__key__']}.jpg").write_bytes(row["jpg"])
        partial.rename(done)
    return done


def tars(count):
    """The same images as a folder of WebDataset shards. Made once, and kept."""
    if not ((done := ROOT / f"tars-{count}") / "_manifest.json").exists():
        fm.read(table(count)).write(done, format="webdataset", shards=-(-count // SHARD_ROWS))
    return done
