"""Pillow is the oracle."""

import io
import struct
import zlib
from functools import partial

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageFile

from feedmill import _native
from feedmill.columns.images import header
from feedmill.columns.images.crops import DRAWS, Crop, Cropping, Span
from feedmill.columns.images.decoding import Channels, cropped, cropped_jpegs, decoded
from feedmill.columns.images.header import BadImage
from tests import images
from tests.images import by_pillow, centre_crop, distance, drawing, encode, photograph

KINDS = images.odd_kinds(drawing(131, 77))


def centre(data, size, resize=None):
    return cropped(data, partial(Cropping((size, size), resize or size).of, 0))


def shrunk(data, size, resize=None):
    """The same part, of a JPEG that may be decoded smaller, as for a random crop."""
    middle = partial(Cropping((size, size), resize or size).of, 0)
    return cropped(data, lambda *sides: middle(*sides)._replace(is_exact=False))


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_right_rgb(kind):
    data, expected = KINDS[kind]
    assert np.array_equal(decoded(memoryview(data)), np.asarray(expected))
    assert distance(centre(data, 32), centre_crop(expected, 32)) < 0.3
    assert header.stored_size(data) == (131, 77)


def test_a_png_of_16_bit_colours_keeps_their_high_bytes():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    expected = np.asarray(drawing(9, 5))
    rows = b"".join(b"\0" + (row.astype(int) * 256 + 7).astype(">u2").tobytes() for row in expected)
    parts = b"IHDR" + struct.pack(">IIBBBBB", 9, 5, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows)
    data = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (*parts, b"IEND")))
    assert np.array_equal(decoded(data), expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_come_upright(format, orientation):
    data = encode(drawing(397, 291), format, orientation)
    assert np.array_equal(decoded(data), np.asarray(by_pillow(data)))
    assert distance(shrunk(data, 14, 16), centre_crop(by_pillow(data), 14, 16)) < 0.6
    for size, resize in (14, 16), (100, 117):
        assert (
            distance(centre(data, size, resize), centre_crop(by_pillow(data), size, resize)) < 0.6
        )


def test_the_stored_size_ignores_exif():
    assert header.stored_size(encode(drawing(40, 30), orientation=6)) == (40, 30)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("exif", [b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0junk"])
def test_broken_exif_leaves_an_image_as_stored(exif):
    assert np.array_equal(decoded(encode(drawing(), exif=exif)), decoded(encode(drawing())))


@pytest.mark.parametrize("name", images.PHOTOGRAPHS)
def test_a_centre_crop_of_a_photograph_is_within_a_level_of_pillows(name):
    for subsampling in 0, 2:
        data = encode(photograph(name), quality=92, subsampling=subsampling)
        for size, resize in (224, 256), (224, None), (37, None), (16, 18), (9, None), (700, None):
            expected = centre_crop(by_pillow(data), size, resize)
            assert distance(centre(data, size, resize), expected) < 0.3
            assert distance(shrunk(data, size, resize), expected) < 1


def test_a_centre_crop_of_fine_coloured_lines_is_within_a_level_too():
    lines = np.full((643, 811, 3), 255, np.uint8)
    lines[::3, :, :2] = lines[:, ::5, 1:] = 0
    data = encode(Image.fromarray(lines), subsampling=2)
    assert distance(shrunk(data, 40), centre_crop(by_pillow(data), 40)) > 1
    for size in 20, 40, 80, 81, 160, 321:
        assert distance(centre(data, size), centre_crop(by_pillow(data), size)) < 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (2, 3), (5000, 9), (65, 4000)])
def test_images_of_any_shape_are_cropped(shape):
    data = encode(drawing(*shape), subsampling=0)
    for size in 1, 2, 24:
        for crop in centre, shrunk:
            assert distance(crop(data, size), centre_crop(by_pillow(data), size)) <= 1


def test_any_span_is_resized_as_by_pillow_and_alike_on_every_cpu():
    rng = np.random.default_rng(3)
    for _ in range(150):
        lengths, sizes = (2 ** rng.uniform(0, [[9.5], [6.5]], (2, 2))).astype(int).tolist()
        # Pillow takes its box as float32.
        edges = [np.sort(rng.choice(8 * each + 1, 2, replace=False)) / 8 for each in lengths]
        columns, rows = (Span(*each, size) for each, size in zip(edges, sizes, strict=True))
        data = encode(image := noise(*lengths), "BMP")
        found = cropped(data, lambda *_: Crop(rows, columns))  # noqa: B023
        box = columns.start, rows.start, columns.stop, rows.stop
        expected = np.asarray(image.resize(sizes, Image.BILINEAR, box))
        assert np.abs(found.astype(int) - expected).max() <= 1
        _native.limit_instructions(0)
        try:
            assert np.array_equal(cropped(data, lambda *_: Crop(rows, columns)), found)  # noqa: B023
        finally:
            _native.limit_instructions(3)


@pytest.mark.parametrize("side", [3, 40, 250, 3000])
def test_a_flat_colour_keeps_its_level(side):
    for colour in (0, 1, 255), (3, 127, 254):
        assert (centre(encode(Image.new("RGB", (side, side), colour), "BMP"), 16) == colour).all()


def test_a_random_crop_is_cut_out_and_then_resized():
    data = encode(noise(150, 110), "PNG", orientation=7)
    upright = by_pillow(data)
    for image in range(20):
        choose = partial(Cropping((48, 64), scale=(0.08, 1.0)).of, DRAWS * image)
        rows, columns, *_ = choose(*upright.size)
        part = upright.crop((columns.start, rows.start, columns.stop, rows.stop))
        assert distance(cropped(data, choose), part.resize((64, 48), Image.BILINEAR)) < 0.3


@pytest.mark.parametrize(
    "cropping",
    [Cropping((9, 14), 0, (0.08, 1.0), True), Cropping((64, 64), 70, flips=True)],
    ids=["random", "centre"],
)
def test_a_run_of_jpegs_is_cropped_as_each_is_alone_and_odd_ones_are_left(cropping):
    sides = (1, 1), (33, 70), (131, 77), (700, 601), (517, 640), (90, 64), (2400, 2400)
    jpegs = [encode(drawing(*each)) for each in sides]
    odd = [
        jpegs[3][:-900],
        b"",
        KINDS["cmyk"][0],
        KINDS["png"][0],
        encode(drawing(), orientation=6),
    ]
    every = [jpegs[2], *jpegs, *odd, KINDS["grey"][0], KINDS["progressive"][0], jpegs[2]]
    content, offsets = np.frombuffer(b"".join(every), np.uint8), np.cumsum([0, *map(len, every)])
    draws = DRAWS * np.arange(len(every), dtype=np.uint64)
    channels = Channels(np.tile(np.arange(256, dtype=np.float32), (3, 1)), True)
    found, expected = np.zeros((2, len(every), 3, *cropping.size), np.float32)
    run = range(1, len(every) - 1)
    left = cropped_jpegs(content, offsets, draws, cropping, channels, found, run)
    # The largest fits a thread's memory only if it is decoded smaller.
    assert left == list(range(7 if cropping.shorter_side else 8, 13))
    for at in set(run) - set(left):
        choose, is_flipped = partial(cropping.of, DRAWS * at), cropping.is_flipped(DRAWS * at)
        cropped(every[at], choose, channels, is_flipped, expected[at])
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize("kind", ["grey", "cmyk", "progressive", "png", "palette", "WEBP"])
def test_a_cut_image_is_refused_even_where_pillow_is_told_to_fill_it_in(
    kind, is_lenient, monkeypatch
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    data = KINDS[kind][0]
    for length in [*range(0, len(data) - 12, len(data) // 40), len(data) - 12]:
        with pytest.raises(BadImage):
            centre(data[:length], 8)


@pytest.mark.parametrize("kind", ["GIF", "BMP", "TIFF", "PPM", "AVIF"])
def test_other_cut_images_are_refused(kind):
    data = KINDS[kind][0]
    with pytest.raises(BadImage):
        decoded(data[: len(data) * 2 // 3])


def test_any_changed_byte_of_a_png_is_refused():
    data = encode(drawing(12, 9), "PNG")
    for at in range(len(data) - 12):
        with pytest.raises(BadImage):
            decoded(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_a_hole_is_refused_whatever_is_cropped(options):
    data = encode(noise(200, 400), **options)
    for at in range(len(data) // 4, len(data) - 1000, len(data) // 9):
        with pytest.raises(BadImage, match="cut short or damaged"):
            centre(data[:at] + data[at + 700 :], 8)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_refused_whenever_libjpeg_finds_it_corrupt(progressive):
    rng, data, found = np.random.default_rng(4), encode(noise(90, 70), progressive=progressive), 0
    for at in rng.integers(800, len(data) - 70, 150):
        changed = data[:at] + rng.integers(1, 255, 64, np.uint8).tobytes() + data[at + 64 :]
        try:
            simplejpeg.decode_jpeg(changed)
        except ValueError:
            found += 1
            with pytest.raises(BadImage):
                decoded(changed)
    assert found > 100


@pytest.mark.parametrize(
    ("factors", "size"), [(0x31, (120, 8)), (0x14, (32, 32)), (0x42, (64, 16))]
)
def test_a_rare_subsampling_gives_what_pillow_gives(factors, size):
    """Pillow writes none, so a grey image's blocks are dealt to three channels."""
    wide, tall = factors >> 4, factors & 15
    blocks = size[0] * size[1] // (64 * wide * tall) * (wide * tall + 2)
    data = bytearray(encode(noise(8 * blocks, 8).convert("L"), quality=50))
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[scan : scan + 10] = bytes.fromhex("ffda 000c 03 0100 0200 0300 003f00")
    channels = bytes([3, 1, factors, 0, 2, 0x11, 0, 3, 0x11, 0])
    data[frame : frame + 13] = b"\xff\xc0\0\x11\x08" + struct.pack(">HH", *size[::-1]) + channels
    assert np.array_equal(decoded(bytes(data)), np.asarray(by_pillow(data)))
    with pytest.raises(BadImage):
        decoded(bytes(data[:-30]))


def test_a_tiff_is_scaled_by_its_own_depth():
    levels = np.asarray(drawing(8, 6).convert("L")).astype(int)
    pairs = (levels * 16 + 5).reshape(-1, 2)
    packed = b"".join(int(a << 12 | b).to_bytes(3, "big") for a, b in pairs)
    data = encode(Image.new("I;16", (8, 6)), "TIFF")
    depth = struct.pack("<HHIH", 258, 3, 1, 16)
    twelve = data.replace(depth, depth[:-2] + b"\x0c\0")[:-96] + packed + bytes(24)
    assert np.array_equal(decoded(twelve)[..., 1], levels)
    with pytest.raises(BadImage, match="32-bit"):
        decoded(encode(drawing().convert("I"), "TIFF"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_bytes_raise_nothing_but_bad_image():
    rng, refused = np.random.default_rng(2), 0
    for data, _ in KINDS.values():
        for _ in range(12):
            changed = np.frombuffer(data, np.uint8).copy()
            changed[rng.integers(0, min(len(data), 700), 3)] = rng.integers(0, 256, 3)
            try:
                assert centre(changed.tobytes(), 8).shape == (8, 8, 3)
            except BadImage:
                refused += 1
    assert refused > 60


def test_the_oddities_of_cameras_read_like_a_clean_jpeg():
    data = encode(drawing())
    tables, scan = data.index(b"\xff\xdb"), data.index(b"\xff\xda")
    odd = [
        data + b"a video, or a maker's notes \xff\xda",
        data[:-2] + bytes(300) + data[-2:],
        data[:tables] + b"\0\0\0" + data[tables:],
        data[:tables] + b"\xff\xff" + data[tables:],
        data.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
        data[: scan + 11] + b"\0\0\0" + data[scan + 14 :],  # Samsung's phones write this.
    ]
    odd.append(odd[-1][:-2] + bytes(300) + data[-2:])
    for each in odd:
        assert np.array_equal(decoded(each), decoded(data))
        assert np.array_equal(decoded(each + b"\xff\xda"), decoded(data))
        for damaged in each[: len(data) - 200], each[: scan + 100] + each[scan + 300 :]:
            with pytest.raises(BadImage):
                decoded(damaged)


def test_several_frames_give_the_first():
    for format in "MPO", "GIF", "TIFF", "PNG":
        first, second = drawing(seed=1), drawing(seed=2)
        data = encode(first, format, save_all=True, append_images=[second])
        assert distance(decoded(data), first) < 10 < distance(first, second)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header():
    jpeg = encode(drawing())
    frame = jpeg.index(b"\xff\xc0") + 5
    with pytest.raises(BadImage, match="12,000 x 12,000 pixels, and the limit is 134,217,728"):
        decoded(jpeg[:frame] + struct.pack(">HH", 12000, 12000) + jpeg[frame + 4 :])
    for sides in (12000, 12000), (90000, 90000), (1, 2_000_000):
        with pytest.raises(BadImage, match="limit is 134,217,728"):
            decoded(b"P6 %d %d 255 " % sides)


def test_what_is_no_image_is_refused_with_its_first_bytes():
    with pytest.raises(BadImage, match="starts with b'<html>"):
        decoded(b"<html>404</html>")
    drawing().save(out := io.BytesIO(), "EPS")
    with pytest.raises(BadImage, match="no format that is read here"):
        decoded(out.getvalue())
    with pytest.raises(BadImage, match="floats"):
        decoded(encode(drawing().convert("F"), "TIFF"))
