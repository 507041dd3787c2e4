import random
import sys
from functools import cache
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill as fm
from feedmill.columns.images import header, tiles
from tests.images import drawing, encode, odd_kinds

STRUCT = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@cache
def blank(width, height, format="PNG", **options):
    return encode(Image.new("1" if format == "PNG" else "L", (width, height)), format, **options)


def counted(values, kind=None, **options):
    rows = fm.read(pa.table({"image": pa.array(values, kind)})).count_tiles("image", **options)
    return rows.to_arrow()["tiles"].to_pylist()


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((1, 1), {}, 1),
        ((500, 375), {}, 7),
        ((500, 375), {"thumbnail": False}, 6),
        ((500, 375), {"most": 12}, 13),
        ((500, 375), {"most": 1}, 1),
        ((20, 2000), {}, 7),
        # 2 x 2 needs over half of its 802,816 pixels.
        ((633, 633), {}, 1),
        ((634, 634), {}, 5),
        ((634, 634), {"tile": 449}, 1),
        ((896, 448), {"most": 8, "tile": 224}, 9),
        ((448, 224), {"most": 2, "tile": 224}, 3),
        # Exactly half is not enough.
        ((18, 16), {"most": 4, "tile": 12}, 1),
        # Midway between 1 x 1 and 2 x 1.
        ((450, 300), {"most": 2}, 1),
        ((600, 400), {"most": 2}, 3),
    ],
)
def test_the_nearest_grid_wins_and_on_a_tie_the_largest_that_is_half_full(size, options, expected):
    assert counted([blank(*size)], **options) == [expected]


@pytest.mark.slow
def test_counts_equal_those_of_transformers():
    from transformers.models.got_ocr2 import image_processing_pil_got_ocr2 as got_ocr2

    rng = random.Random(0)
    # Small whole ratios lie on grids and midway between them, where ties are decided.
    for wide, high, most in product(range(1, 25), range(1, 25), (1, 2, 3, 4, 6, 9, 12, 24, 40)):
        zoom, tile = rng.choice([1, 16, 50, 112, 224, 448]), rng.choice([224, 448])
        width, height = wide * zoom, high * zoom + (rng.random() < 0.1)
        columns, rows = got_ocr2.get_optimal_tiled_canvas((height, width), (tile, tile), 1, most)
        assert tiles.count(width, height, tile, most, False) == columns * rows

    processor = got_ocr2.GotOcr2ImageProcessorPil(
        size={"height": 16, "width": 16}, crop_to_patches=True, min_patches=1, max_patches=12
    )
    images = [drawing(rng.randint(4, 90), rng.randint(4, 90)) for _ in range(20)] + [drawing(9, 9)]
    expected = [len(processor(image)["pixel_values"]) for image in images]
    assert counted(list(map(encode, images)), tile=16, most=12) == expected


def test_every_kind_of_image_is_measured():
    images = [data for data, _ in odd_kinds(drawing(60, 30)).values()]
    assert counted(images) == [3] * len(images)


def test_exif_is_ignored():
    assert counted([blank(50, 35, "JPEG"), blank(35, 50, "JPEG")], most=2) == [1, 3]
    turned = [blank(50, 35, format, orientation=6) for format in ("JPEG", "PNG", "WEBP")]
    assert counted(turned, most=2) == [1, 1, 1]


def test_only_the_header_is_read():
    whole = [encode(drawing(600, 300), format) for format in ("JPEG", "PNG")]
    assert counted([data[:1000] for data in whole]) == [3, 3]


def test_a_rows_images_share_the_most_and_each_has_its_own_thumbnail():
    wide = blank(600, 100)
    rows = [[wide] * n for n in (1, 2, 3, 4, 7)] + [[wide, None, blank(9, 9)]]
    assert counted(rows) == [7, 4 + 4, 3 * 3, 4, 7, 4 + 1]
    assert counted(rows, thumbnail=False) == [6, 6, 6, 4, 7, 4]
    assert counted([[[wide], None, [wide]], [[]], [[wide]]]) == [8, 0, 7]


@pytest.mark.parametrize(
    "kind",
    [pa.binary(), pa.large_binary(), pa.binary_view(), pa.dictionary("int8", "binary"), STRUCT],
)
def test_a_row_with_no_image_has_no_tiles(kind):
    image = {"bytes": blank(20, 10), "path": "a"} if kind == STRUCT else blank(20, 10)
    assert counted(pa.array([image, None, image, None], kind)[1:]) == [0, 3, 0]
    lists = pa.array([[image], None, [], [None], [image, image]], pa.list_(kind))
    assert counted(lists[1:]) == [0, 0, 0, 6]
    assert counted([None], kind) == counted([None]) == counted([[]]) == [0]


def test_tiles_and_tokens_feed_pack_and_a_pack_holds_its_samples_images_in_order(tmp_path):
    rng = random.Random(1)
    pictures = [encode(drawing(rng.randint(8, 60), rng.randint(8, 60), n)) for n in range(40)]
    images = [
        rng.choice([None, [], *map(rng.sample, [pictures] * 3, (1, 2, 3))]) for _ in range(300)
    ]
    ids = [[row] * rng.randint(1, 120) for row in range(300)]
    samples = fm.read(pa.table({"input_ids": ids, "images": images})).count_tiles("images")
    costs = samples.to_arrow()["tiles"].to_pylist()
    samples.pack({"input_ids": 256, "tiles": 16}).write(tmp_path)

    packs = fm.read(tmp_path).to_arrow().to_pylist()
    assert sorted(row for pack in packs for row in pack["source_rows"]) == list(range(300))
    assert max(len(pack["input_ids"]) for pack in packs) in range(250, 257)
    assert max(sum(pack["tiles"]) for pack in packs) == 16
    for pack in packs:
        rows = list(dict.fromkeys(pack["input_ids"]))
        assert pack["tiles"] == [costs[row] for row in rows]
        assert pack["images"] == [image for row in rows for image in images[row] or []]


def test_a_bad_image_is_named_and_both_ways_out_work(tmp_path):
    images = [[blank(20, 10)], [], [blank(20, 10), b"<html>"]]
    pq.write_table(pa.table({"__key__": list("abc"), "images": images}), tmp_path / "in.parquet")
    rows = fm.read(tmp_path / "in.parquet")
    with pytest.raises(fm.FeedmillError, match=r'in.parquet, row 3.*"images" is damaged.*<html>'):
        rows.count_tiles("images").to_arrow()
    kept = rows.filter(pc.field("__key__") != "c").count_tiles("images")
    assert kept.to_arrow()["tiles"].to_pylist() == [3, 0]
    skipping = rows.resize_images("images", 12000, on_error="skip").count_tiles("images")
    with pytest.warns(fm.FeedmillWarning, match="left out 1 of 3 rows"):
        assert skipping.to_arrow().equals(kept.to_arrow())


def test_a_struct_that_only_names_a_file_is_not_taken_for_no_image(tmp_path):
    (path := tmp_path / "a.png").write_bytes(blank(20, 10))
    rows = fm.read(pa.table({"image": pa.array([None, {"path": str(path)}], STRUCT)}))
    for step in rows.count_tiles("image"), rows.resize_images("image", 5, on_error="skip"):
        with pytest.raises(fm.FeedmillError, match=r"row 2.*only the path.*\n.*drop.*\"bytes\""):
            step.to_arrow()
    read = rows.read_files("image").drop("image").resize_images("bytes", 5).count_tiles("bytes")
    assert read.to_arrow()["tiles"].to_pylist() == [0, 3]
    pictured = read.filter(pc.field("tiles") > 0)
    with pytest.warns(fm.FeedmillWarning, match="counting"):
        (batch,) = fm.Loader(pictured, 2, decode={"bytes": fm.Image(4)}, framework="numpy")
    assert batch["bytes"].shape == (1, 3, 4, 4)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("imag", {}, 'no column "imag"'),
        ("path", {}, r"count_tiles takes the bytes.*\n.*read_files"),
        ("image", {"into": "path"}, "cannot go into"),
        ("image", {"tile": 0}, "tile must be"),
        ("image", {"most": 2.5}, "most must be"),
        ("image", {"thumbnail": "no"}, "thumbnail must be"),
    ],
)
def test_wrong_arguments_fail_at_once(column, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"image": [b""], "path": ["a"]})).count_tiles(column, **options)


def test_without_the_extra_both_steps_give_its_install_command(monkeypatch):
    rows = fm.read(pa.table({"image": [b""]}))
    header.library.cache_clear()
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    for step in lambda: rows.count_tiles("image"), lambda: rows.resize_images("image", 8):
        with pytest.raises(fm.FeedmillError, match=r"pip install .*\[images\]"):
            step()
