import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill as fm
from feedmill.plan import plan
from feedmill.plan.faulty_rows import FaultyRows
from tests.images import PHOTOGRAPHS, by_pillow, distance, drawing, encode, odd_kinds, photograph

LARGE, SMALL = encode(drawing(192, 128), "PNG"), encode(drawing(90, 20), "PNG")


def resized(values, side=64, **options):
    rows = fm.read(pa.table({"image": values})).resize_images("image", side, **options)
    (table := rows.to_arrow()).validate(full=True)
    return table["image"].to_pylist()


def check(data, original, size, within=3.5):
    image = Image.open(io.BytesIO(data))
    assert (image.format, image.mode, image.size) == ("JPEG", "RGB", size)
    assert distance(by_pillow(data), original.resize(size, Image.BILINEAR)) < within


@pytest.mark.parametrize("side", [30, 256])
def test_photographs_lose_no_more_than_by_pillows_resize_and_jpeg(side):
    images = [encode(photograph(name), quality=95) for name in PHOTOGRAPHS]
    for before, after in zip(images, resized(images, side), strict=True):
        original = by_pillow(before)
        size = tuple(int(side * each / min(original.size)) for each in original.size)
        exact = original.resize(size, Image.BILINEAR)
        check(after, original, size, distance(by_pillow(encode(exact, quality=90)), exact) + 0.3)


def test_every_kind_of_image_becomes_an_rgb_jpeg():
    images, originals = zip(*odd_kinds(drawing(192, 128)).values(), strict=True)
    for data, original in zip(resized(images), originals, strict=True):
        check(data, original, (96, 64))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_image_is_turned_upright_once(format):
    images = [encode(drawing(192, 128), format, orientation) for orientation in range(1, 9)]
    sizes = [(96, 64)] * 4 + [(64, 96)] * 4
    for before, after, size in zip(images, resized(images), sizes, strict=True):
        check(after, by_pillow(before), size)


def test_an_image_that_is_not_larger_keeps_its_bytes():
    images = [data for data, _ in odd_kinds(drawing(200, 64)).values()]
    images += [SMALL, encode(drawing(1, 1)), encode(drawing(64, 300), orientation=6)]
    assert resized(images) == images
    assert resized(once := resized([LARGE])) == once
    check(resized([encode(drawing(65, 65), "PNG")])[0], drawing(65, 65), (64, 64))


def test_quality_means_what_it_does_to_pillow():
    for quality in 10, 90, 100:
        ours, pillows = resized([LARGE], quality=quality)[0], encode(drawing(), quality=quality)
        found, expected = (Image.open(io.BytesIO(each)).quantization for each in (ours, pillows))
        assert found == expected


def test_one_that_would_be_too_long_for_a_jpeg_is_left_alone_with_a_warning():
    fits, too_long = (encode(Image.new("L", (length, 2)), "PNG") for length in (131_001, 131_002))
    with pytest.warns(fm.FeedmillWarning, match="left 1 of the larger images.*65,500"):
        found = resized([fits, too_long], 1)
    assert by_pillow(found[0]).size == (65_500, 1)
    assert found[1] == too_long


@pytest.mark.parametrize("form", [lambda k: k, pa.list_, pa.large_list, lambda k: pa.list_(k, 1)])
@pytest.mark.parametrize("is_struct", [False, True])
@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()])
def test_a_column_keeps_its_type_its_nulls_and_its_paths(form, is_struct, kind):
    leaf = pa.struct({"path": pa.string(), "bytes": kind}) if is_struct else kind

    def column(*images):
        values = [{"path": "a.png", "bytes": e} if e and is_struct else e for e in images]
        return pa.array([*(values if form(leaf) == leaf else zip(values)), None], form(leaf))

    rows = fm.read(pa.table({"image": column(b"sliced off", LARGE, None, SMALL)[1:]}))
    expected = column(*resized([LARGE]), None, SMALL)
    assert rows.resize_images("image", 64).to_arrow()["image"].combine_chunks().equals(expected)


def test_rarer_types_and_patterns_are_taken():
    (expected,) = resized([LARGE])
    for kind in pa.binary(len(LARGE)), pa.binary_view(), pa.dictionary("int8", "binary"):
        assert resized(pa.array([LARGE, None], kind)) == [expected, None]
    assert resized([None]) == [None]
    assert resized([[[LARGE], []], [None]]) == [[[expected], []], [None]]
    pairs = fm.read(pa.table({"left.png": [LARGE], "right.png": [LARGE], "mask": [LARGE]}))
    (row,) = pairs.resize_images("*.png", 64).to_arrow().to_pylist()
    assert row == {"left.png": expected, "right.png": expected, "mask": LARGE}


@pytest.mark.slow
def test_hugging_face_still_decodes_the_images(tmp_path):
    import datasets

    features = datasets.Features(one=datasets.Image(), many=datasets.List(datasets.Image()))
    image = {"bytes": LARGE, "path": "a.png"}
    before = datasets.Dataset.from_dict({"one": [image], "many": [[image] * 2]}, features)
    fm.read(before).resize_images(["one", "many"], 64).write(tmp_path)
    after = fm.read(tmp_path).to_hf()
    assert after.features == features
    assert [each.size for each in (after[0]["one"], *after[0]["many"])] == [(96, 64)] * 3


def test_the_shards_are_the_same_for_any_workers_and_a_request_gets_their_bytes(tmp_path):
    images = [encode(drawing(50 + n, 140 - n, n)) for n in range(100)]
    rows = fm.read(pa.table({"image": images})).resize_images("image", 64).count_tiles("image")
    for workers in 1, 4:
        rows.write(tmp_path / str(workers), workers=workers)
    one, four = ([path.read_bytes() for path in tmp_path.glob(f"{n}/*.parquet")] for n in "14")
    assert one == four != []
    written = fm.read(tmp_path / "4").to_arrow().to_pylist()
    preprocessor = fm.Preprocessor.load(tmp_path / "4")
    assert [preprocessor.row({"image": image}) for image in images] == written


@pytest.mark.parametrize("library", ["simplejpeg", "pillow"])
def test_another_version_of_a_library_makes_another_write(library, tmp_path, monkeypatch):
    def write():
        fm.read(pa.table({"image": [LARGE]})).resize_images("image", 64).write(tmp_path)

    write()
    write()
    version = plan.version
    monkeypatch.setattr(plan, "version", lambda name: "0" if name == library else version(name))
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        write()


BAD = {
    "cut": encode(drawing(192, 128))[:-400],
    "cut and small": encode(drawing(60, 60))[:-100],
    "cut PNG": LARGE[:-400],
    "a page": b"<html>",
    "empty": b"",
}


@pytest.mark.parametrize("bad", BAD)
def test_a_bad_image_is_named_and_can_be_filtered_out(bad, tmp_path):
    images = [[SMALL, LARGE]] * 30 + [[LARGE, BAD[bad]]]
    table = pa.table({"__key__": [f"key{n}" for n in range(31)], "images": images})
    pq.write_table(table, tmp_path / "in.parquet")
    rows = fm.read(tmp_path / "in.parquet")
    with pytest.raises(fm.FeedmillError, match=r'in.parquet, row 31.*key30.*column "images"'):
        rows.resize_images("images", 64).write(tmp_path / "out")
    kept = rows.filter(pc.field("__key__") != "key30").resize_images("images", 64)
    assert kept.write(tmp_path / "out").rows == 30


@pytest.mark.parametrize("form", [bytes, lambda i: {"bytes": i, "path": "a"}, lambda i: [SMALL, i]])
@pytest.mark.parametrize("options", [{}, {"shards": 7, "workers": 3}])
def test_rows_with_bad_images_are_skipped_counted_and_named(form, options, tmp_path):
    images = [LARGE, *BAD.values(), SMALL] * 10 + [LARGE] * 29
    table = pa.table({"__key__": list(map(str, range(100))), "image": [*map(form, images), None]})
    # Some pieces have no good row.
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=2)
    with pytest.warns(fm.FeedmillWarning) as told:
        fm.read(path).resize_images("image", 64, on_error="skip").write(tmp_path / "o", **options)
    ((count, *named),) = (str(each.message).splitlines() for each in told)
    assert "left out 50 of 100 rows (50%)" in count
    assert [line.partition(": the image")[0].strip() for line in named] == [
        f'{path}, row {n + 1}, key "{n}"' for n in range(1, 6)
    ]
    good = table.take([*(n for n, each in enumerate(images) if each in (LARGE, SMALL)), 99])
    expected = fm.read(good).resize_images("image", 64).to_arrow()
    assert fm.read(tmp_path / "o").to_arrow().to_pylist() == expected.to_pylist()


def test_skipping_serves_head_with_no_pass_and_the_loader_with_one(monkeypatch):
    rows = fm.read(pa.table({"n": range(6), "image": [b"", LARGE, LARGE] * 2}))
    kept = rows.filter(pc.field("n") != 1).resize_images("image", 64, on_error="skip")
    with monkeypatch.context() as patch:
        patch.delattr(FaultyRows, "find")
        assert kept.head(2)["n"].to_pylist() == [2, 4]
    with pytest.warns(fm.FeedmillWarning) as told:
        (batch,) = fm.Loader(kept, 8, decode={"image": fm.Image(8)}, framework="numpy")
    assert batch["n"].tolist() == [2, 4, 5]
    assert any("2 of 5 rows" in str(w.message) and "row 4:" in str(w.message) for w in told)


def test_a_preprocessor_resizes_but_skips_no_request(tmp_path):
    fm.read(pa.table({"image": [LARGE]})).resize_images("image", 64, on_error="skip").write(
        tmp_path
    )
    served = fm.Preprocessor.load(tmp_path)
    assert [served.row({"image": LARGE})["image"]] == resized([LARGE])
    with pytest.raises(fm.FeedmillError, match="is damaged"):
        served.row({"image": b"<html>"})


@pytest.mark.parametrize(
    ("column", "side", "options", "message"),
    [
        ("path", 8, {}, r"resize_images takes the bytes.*\n.*read_files"),
        ("image", 0, {}, "shorter_side must be"),
        ("image", (8, 8), {}, "shorter_side must be"),
        ("image", 8, {"quality": 101}, "quality must be .* from 1 to 100"),
        ("image", 8, {"on_error": "zeros"}, "on_error cannot be"),
    ],
)
def test_wrong_arguments_fail_at_once(column, side, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"image": [b""], "path": ["a"]})).resize_images(column, side, **options)
