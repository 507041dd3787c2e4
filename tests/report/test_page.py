"""The page, in a real browser."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedmill as fm
from tests.tables import every_type

pytestmark = pytest.mark.slow

PHONE = {"width": 320, "height": 640}
HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror="document.title=\'run\'">',
    "</title></svg></style><h1>{{ 7 * 7 }}&amp;",
]
OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH, to show the page")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        yield launched
        launched.close()


@pytest.fixture
def show(browser, feedmill, tmp_path):
    """Opens the page on a dataset. Afterwards, checks that it asked for nothing but itself."""
    report, requests, complaints, pages = tmp_path / "report.html", set(), [], []

    def open_page(dataset, name="data", shards=2, flags=(), **view):
        dataset.write(tmp_path / name, format="arrow", shards=shards)
        assert feedmill("inspect", tmp_path / name, "--html", report, *flags)[0] == 0
        # Without the page's policy, which would hide a fault in the escaping.
        pages.append(page := browser.new_page(offline=True, bypass_csp=True, **view))
        page.on("request", lambda request: requests.add(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert {url for url in requests if not url.startswith("data:")} == {report.as_uri()}
    assert not complaints


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > window.innerWidth")


def test_hostile_names_and_values_stay_text(show):
    columns = {text: [text] * 4 for text in HOSTILE}
    columns["struct"] = [dict.fromkeys(HOSTILE, HOSTILE)] * 4
    columns["bytes"] = [HOSTILE[0].encode(), b"<svg onload=alert(1)>", b"\xff", None]
    columns["reversed\u202e"] = ["\u202e\0"] * 4
    dataset = fm.read(pa.table(columns)).fill_null({HOSTILE[0]: HOSTILE[1]})
    page = show(dataset, name="<img src=x>")
    assert page.locator("script, img, [onerror], [onload]").count() == 0
    assert page.locator("h1").count() == 1
    assert "<img src=x>" in page.title()
    for place in ("#findings", "#columns", "#rows thead", "#rows tbody"):
        assert HOSTILE[0] in page.inner_text(place)
    assert page.locator("#columns h3").all_inner_texts()[:3] == HOSTILE
    assert "\u202e" not in page.content()


@pytest.mark.parametrize("rows", [0, 3])
def test_every_type_and_long_names_fit_a_phone(show, rows):
    table = every_type().append_column("n" * 300, pa.array(["v" * 900] * 3))
    page = show(fm.read(table[:rows]), name="d" * 200, viewport=PHONE)
    assert set(page.locator("#columns h3").all_inner_texts()) >= set(table.column_names)
    assert not scrolls_sideways(page)


def test_500_columns_fit_a_phone_and_the_index_leads_to_each(show, tmp_path):
    values = np.random.default_rng(0).normal(size=(500, 1000))
    page = show(fm.read(pa.table({f"f{i}": row for i, row in enumerate(values)})), viewport=PHONE)
    assert page.locator("#columns figure svg").count() == 500
    page.click(".index summary")
    page.click(".index a:text-is('f437')")
    assert page.inner_text(":target h3") == "f437"
    assert 0 < page.locator(":target").bounding_box()["y"] < PHONE["height"] / 2
    assert not scrolls_sideways(page)
    assert (tmp_path / "report.html").stat().st_size < 3_000_000


@pytest.mark.parametrize(("scheme", "is_dark"), [("dark", True), ("light", False)])
def test_all_text_is_legible_in_either_scheme(show, scheme, is_dark):
    page = show(fm.read(every_type()), color_scheme=scheme)
    colours = page.evaluate(
        """() => [...document.querySelectorAll("body *")].filter(e => e.innerText).map(element => {
          let behind = element;
          const paint = () => getComputedStyle(behind).backgroundColor;
          while (paint() == "rgba(0, 0, 0, 0)") behind = behind.parentElement;
          return [getComputedStyle(element).color, paint()].map(c => c.match(/\\d+/g).map(Number));
        })"""
    )
    # WCAG's luminance, and its least contrast for small text.
    luminance = ((np.array(colours) / 255 + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
    assert ((luminance[:, 1] < 0.1) == is_dark).all()
    assert ((luminance.max(axis=1) + 0.05) / (luminance.min(axis=1) + 0.05)).min() >= 4.5


def test_bars_are_as_tall_as_their_counts(show):
    page = show(fm.read(pa.table({"x": np.repeat(np.arange(8), np.arange(1, 9))})), shards=5)
    heights = [bar.bounding_box()["height"] for bar in page.locator("#columns path").all()]
    assert np.array(heights) / heights[-1] == pytest.approx(np.arange(1, 9) / 8, abs=0.01)
    assert page.locator("#shards figure").first.locator("path").count() == 5


def test_large_images_show_as_small_thumbnails(show, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (600, 900, 3), np.uint8)
    Image.fromarray(noise).save(photo := io.BytesIO(), "PNG")
    page = show(fm.read(pa.table({"image": [photo.getvalue()] * 3})), viewport=PHONE)
    sizes = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.naturalHeight])")
    assert sizes == [[144, 96]] * 3
    assert (tmp_path / "report.html").stat().st_size < 60_000


def test_a_packed_dataset_shows_its_fill(show):
    samples = pa.table({"ids": [[7] * 30] * 12, "tiles": [1] * 12})
    page = show(fm.read(samples).pack({"ids": 100, "tiles": 4}), viewport=PHONE)
    assert page.locator("#fill .gauge").all_inner_texts() == ["90% full", "75% full"]
    assert not scrolls_sideways(page)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_drift_lays_both_sides_over_each_other(show, tmp_path, scheme):
    numbers, name = np.random.default_rng(0).lognormal(0, 0.3, 900), HOSTILE[0]
    old = pa.table({"x": numbers, name: ["a"] * 900, "gone": numbers, "same": numbers})
    fm.read(old).write(other := tmp_path / "<i>old")
    new = fm.read(pa.table({"x": numbers * 100, name: HOSTILE * 300, "same": numbers}))
    page = show(new, flags=["--against", other], color_scheme=scheme, viewport=PHONE)
    assert not page.locator("script, img, #drift i").count()
    assert not scrolls_sideways(page)
    assert HOSTILE[1][:20] in page.locator("#drift .both").first.inner_text()
    assert '"gone" is missing' in page.locator("#findings").inner_text()

    def drawn(card, side):
        path = page.locator("#drift .card", has=page.get_by_text(card, exact=True)).locator(side)
        return path.get_attribute("d"), path.evaluate("each => getComputedStyle(each).stroke")

    (ours, colour), (theirs, other_colour) = drawn("x", "path.ours"), drawn("x", "path.theirs")
    bins = zip(ours.split("V")[1:-1], theirs.split("V")[1:-1], strict=True)
    filled = "".join("o" * (a != "100h1") + "t" * (b != "100h1") for a, b in bins)
    assert filled == "t" * filled.count("t") + "o" * filled.count("o")
    assert min(map(filled.count, "to")) >= 5
    assert colour != other_colour
    assert drawn("same", "path.ours")[0] == drawn("same", "path.theirs")[0]
