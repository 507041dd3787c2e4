"""Draws images for the other examples: folders of classes, and captioned WebDataset tars.

python examples/make_shapes.py build/shapes
"""

import argparse
import io
import random
import tarfile
from pathlib import Path

from PIL import Image, ImageDraw

CORNERS = {"circle": 40, "square": 4, "triangle": 3}
COLOURS = ["red", "lime", "yellow", "cyan", "white"]
SIZES = [(64, 64), (96, 64), (64, 128), (192, 64)]


def drawn(shape: str, colour: str) -> bytes:
    width, height = random.choice(SIZES)
    image = Image.new("RGB", (width, height), tuple(random.choices(range(60), k=3)))
    centre = width / 2 + random.uniform(-5, 5), height / 2 + random.uniform(-5, 5)
    ImageDraw.Draw(image).regular_polygon(
        (centre, random.uniform(16, 24)), CORNERS[shape], 0, colour
    )
    image.save(jpeg := io.BytesIO(), "JPEG")
    return jpeg.getvalue()


def main(folder: Path) -> None:
    random.seed(0)
    for split, count in ("train", 150), ("val", 25):
        for shape in CORNERS:
            (folder / split / shape).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                jpeg = drawn(shape, random.choice(COLOURS))
                (folder / split / shape / f"{number}.jpg").write_bytes(jpeg)
    for shard in range(3):
        with tarfile.open(folder / f"captions-{shard:03}.tar", "w") as tar:
            for number in range(40):
                shape, colour = random.choice(list(CORNERS)), random.choice(COLOURS)
                caption = f"A {colour} {shape}" + random.choice([".", " on a dark ground."])
                for suffix, content in ("jpg", drawn(shape, colour)), ("txt", caption.encode()):
                    member = tarfile.TarInfo(f"{shard}{number:03}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/shapes"))
    main(**vars(parser.parse_args()))
