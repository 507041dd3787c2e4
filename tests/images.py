"""Photographs and odd kinds of image, encoded by Pillow, and Pillow's own view of them."""

import io
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

PHOTOGRAPHS = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "grass.png",
]


@cache
def photograph(name="coffee.png"):
    """One of scikit-image's, in RGB."""
    import skimage

    return Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB")


def drawing(width=96, height=64, seed=0):
    """Smooth colours with no symmetry, which need no package of photographs."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encode(image, format="JPEG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def by_pillow(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def centre_crop(image, size, resize=None):
    """torchvision's Resize and CenterCrop, as an array by row, column and channel."""
    shorter = min(image.size)
    width, height = (int((resize or size) * side / shorter) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), Image.BILINEAR)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def distance(found, expected):
    """In grey levels, on average."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape
    return np.abs(found - expected).mean()


def odd_kinds(image):
    """By name, encoded bytes and the RGB image that they should give."""
    grey, alpha = image.convert("L"), image.convert("RGBA")
    alpha.putalpha(grey)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    kinds = {
        "grey": encode(grey),
        "cmyk": encode(image.convert("CMYK")),
        "progressive": encode(image, progressive=True),
        "rgb jpeg": encode(image, keep_rgb=True),
        "png": encode(image, "PNG"),
        "palette": encode(image.quantize(), "PNG"),
        "alpha": encode(alpha, "PNG"),
        "grey and alpha": encode(alpha.convert("LA"), "PNG"),
        "one bit": encode(image.convert("1"), "PNG"),
        **{name: encode(image, name) for name in ("WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")},
    }
    found = {name: (data, by_pillow(data)) for name, data in kinds.items()}
    clear = encode(image.quantize(), "PNG", transparency=bytes(range(256)))
    found["palette and alpha"] = clear, image.quantize().convert("RGB")
    for name in "PNG", "TIFF", "PPM":
        found[f"16-bit {name}"] = encode(deep, name), grey.convert("RGB")
    return found
