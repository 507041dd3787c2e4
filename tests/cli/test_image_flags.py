import json
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from tests.images import drawing, encode

IMAGES = [encode(drawing(30 + 3 * n, 100 - n, n)) for n in range(40)]


@pytest.fixture
def run(feedmill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(IMAGES):
        (tmp_path / f"{number}.jpg").write_bytes(image)
    columns = {"path": [f"{n}.jpg" for n in range(40)], "input_ids": [[1] * 9] * 40}
    pq.write_table(pa.table({**columns, "jpg": [*IMAGES[:-1], b"<html>"]}), "in.parquet")
    return lambda line: feedmill(*shlex.split(line))


def test_files_are_read_then_resized_then_counted_and_like_repeats_that(run):
    status, _, error = run(
        "convert in.parquet out --count-tiles bytes --tile 32 --most-tiles 9 --no-thumbnail "
        "--tiles-into cost --resize-images bytes=64 --quality 50 --read-files path"
    )
    assert status == 0, error
    rows = fm.read("in.parquet").read_files("path").resize_images("bytes", 64, quality=50)
    expected = rows.count_tiles("bytes", tile=32, most=9, thumbnail=False, into="cost").to_arrow()
    assert fm.read("out").to_arrow().equals(expected)
    assert run("convert in.parquet again --like out")[0] == 0
    assert fm.read("again").to_arrow().equals(expected)


def test_pack_counts_tiles_once_bad_images_are_skipped(run):
    line = "pack in.parquet out --count-tiles jpg --capacity input_ids=90,tiles=20"
    status, _, error = run(line)
    assert status == 1
    assert "row 40" in error
    assert "--resize-images jpg=SIDE --bad-images skip" in error
    status, out, error = run(f"{line} --resize-images jpg=12000 --bad-images skip")
    assert status == 0
    assert "tiles=20: fill" in out
    assert "left out 1 of 40 rows" in error
    samples = fm.read(pa.table({"jpg": IMAGES[:-1]})).count_tiles("jpg").to_arrow()
    for pack in fm.read("out").to_arrow().to_pylist():
        assert sum(pack["tiles"]) <= 20
        for column in "jpg", "tiles":
            assert pack[column] == samples[column].take(pack["source_rows"]).to_pylist()


def test_every_part_of_a_split_skips_its_bad_files_and_names_them(run):
    for number in range(8):
        Path(f"photos/cat/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Path(f"photos/cat/{number}.jpg").write_bytes(IMAGES[number])
        Path(f"photos/cat/{number}.db").write_bytes(b"thumbs")
    status, _, error = run(
        "convert photos out --from files --split a=0.5,b=0.5 --resize-images bytes=32 "
        "--bad-images skip"
    )
    assert status == 0, error
    assert error.count("left out") == 2
    assert "photos/cat/0.db" in error
    paths = fm.read(["out/a", "out/b"]).to_arrow()["path"].to_pylist()
    assert sorted(paths) == [f"cat/{number}.jpg" for number in range(8)]


def test_pack_reads_the_files_that_json_lines_names_alone_or_in_lists(run):
    named = [{"image": "0.jpg"}, {}, {"image": ["1.jpg", "2.jpg"]}, {"image": None}, {"image": []}]
    Path("texts").mkdir()
    Path("texts/in.jsonl").write_text("\n".join(json.dumps({"input_ids": [1], **n}) for n in named))
    status, _, error = run(
        "pack texts/in.jsonl out --read-files image --root . --count-tiles bytes "
        "--capacity input_ids=9,tiles=99"
    )
    assert status == 0, error
    (pack,) = fm.read("out").to_arrow().to_pylist()
    own = [IMAGES[:1], [], IMAGES[1:3], [], []]
    assert pack["bytes"] == [image for row in pack["source_rows"] for image in own[row]]
    assert [count > 0 for count in pack["tiles"]] == [row in (0, 2) for row in pack["source_rows"]]


@pytest.mark.parametrize("command", ["convert", "pack --capacity input_ids=90"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quality 80", "--quality needs --resize-images"),
        ("--count-tiles jpg --bad-images skip", "--bad-images needs --resize-images"),
        ("--root .", "--root needs --read-files"),
        ("--most-tiles 12", "--most-tiles needs --count-tiles"),
        ("--resize-images 256", "should have the form COL=SIDE"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(run, command, flags, message):
    status, _, error = run(f"{command} in.parquet out {flags}")
    assert status == 2
    assert message in error
