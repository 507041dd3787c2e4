import base64
import io
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedmill as fm
from feedmill.columns.preview import as_html
from tests.tables import every_type, numbered


def shown(columns):
    table = pa.table(columns)
    return as_html("data", table.schema, table)


def parsed(fragment):
    return ElementTree.fromstring(re.sub(r"<img [^>]*>", "", fragment))


def encoded(image, kind, **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def thumbnails(fragment):
    found = re.findall(r'src="data:image/\w+;base64,([^"]+)"', fragment)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]


def noise(side):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8))


def test_every_type_shows_its_name_its_type_and_its_values():
    table = every_type()
    page = parsed(as_html("data", table.schema, table))
    assert [cell.text for cell in page.iter("th")] == table.column_names
    assert page.find(".//th/small").text == "int8"
    first, nulls, last = (
        ["".join(cell.itertext()) for cell in row] for row in page.find(".//tbody")
    )
    assert (first[3], last[7], set(nulls)) == (str(-(2**63)), str(2**64 - 1), {"null"})


def test_a_dataset_shows_its_first_rows_in_a_notebook():
    page = parsed(fm.read(numbered(100))._repr_html_())
    assert [row[1].text for row in page.find(".//tbody")] == [f"row {i}" for i in range(5)]


def test_markup_stays_text():
    table = pa.table({"<b>&": ["</td><script>"]})
    page = parsed(as_html("<i>", table.schema, table))
    assert [page.find(f".//{tag}").text for tag in ("b", "th", "td")] == [
        "<i>",
        "<b>&",
        "</td><script>",
    ]


def test_the_schema_shows_without_rows():
    page = parsed(as_html("data", every_type().schema, pa.table({})))
    assert len(page.findall(".//th")) == every_type().num_columns


def test_huge_values_make_a_small_fragment():
    assert (
        len(shown({"a": ["x" * 10**6], "b": [list(range(10**5))], "c": [b"\xff" * 10**6]})) < 2000
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"])
def test_an_image_gets_a_thumbnail_of_its_colour_in_a_struct_or_a_list_too(kind):
    data = encoded(Image.new("RGB", (400, 200), "red"), kind)
    found = thumbnails(shown({"a": [data], "b": [{"bytes": data, "path": "a"}], "c": [[data]]}))
    assert [image.size for image in found] == [(144, 72)] * 3
    assert found[0].getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)


def test_a_photo_is_turned_as_its_camera_says():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.new("RGB", (400, 200)), "JPEG", exif=exif)
    assert thumbnails(shown({"a": [data]}))[0].size == (72, 144)


def test_sixteen_bit_grey_is_not_washed_out():
    data = encoded(Image.fromarray(np.full((9, 9), 0x8000, np.uint16)), "PNG")
    assert thumbnails(shown({"a": [data]}))[0].getpixel((0, 0))[0] == 128


def test_a_damaged_image_gets_its_size_alone():
    assert "<td>PNG, 500 B</td>" in shown({"a": [encoded(noise(100), "PNG")[:500]]})


def test_many_images_cannot_make_it_large():
    fragment = shown({"a": [encoded(noise(144), "BMP")] * 200})
    assert len(thumbnails(fragment)) > 20
    assert len(fragment) < 700_000


def test_without_pillow_small_images_show_as_they_are(monkeypatch):
    images = [encoded(noise(side), "PNG") for side in (32, 300)]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "PIL", None)
        fragment = shown({"a": images})
    assert [image.size for image in thumbnails(fragment)] == [(32, 32)]
    assert "<td>PNG, 27" in fragment
