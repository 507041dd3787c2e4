"""Other tools' tars, beside the webdataset library, GNU tar and Python's tarfile."""

import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
import tarfile
import warnings
import zipfile
from functools import partial

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.formats.inputs import Input
from feedmill.formats.webdataset import reader, samples, walk
from tests.tars import by_library, member, numbered, packed, samples_of, saved

CODECS = {
    "tar.gz": gzip.compress,
    "tgz": gzip.compress,
    "tar.bz2": bz2.compress,
    "tar.xz": lzma.compress,
    "tar.zst": partial(pa.compress, codec="zstd", asbytes=True),
}
ROWS = [
    {"__key__": image[:5], "jpg": content, "cls": number}
    for number, (image, content) in enumerate(list(numbered(range(60)))[::2])
]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_BYTES", 6000)
    monkeypatch.setattr(walk, "_STREAM_BYTES", 700)
    monkeypatch.setattr(walk, "_STEP_BYTES", 5000)


def drawn(rng):
    folders = [
        "",
        "",
        "./",
        "a/",
        "v1.2/b/",
        "é日本/",
        "__x__/",
        "a/__x__/",
        "__/",
        "d" * 120 + "/",
    ]
    contents = {
        "jpg": lambda: rng.randbytes(rng.choice([0, 1, 511, 512, 513, 9000])),
        "seg.PNG": lambda: bytes(rng.choice([512, 1024, 2000])),
        "É": lambda: packed([("inner.txt", b"a tar in a tar")]),
        "TXT": lambda: rng.choice(["", "a\r\n", "\ufeffé"]).encode(),
        "en.txt": lambda: b"b",
        "cls": lambda: rng.choice([b"7", b"-3\n", b" +4 ", b"1_000", b"007"]),
        "json": lambda: rng.choice([b'{"a": [1]}\n', b"1e3", b'"\\ud800"', b"\xef\xbb\xbf[]"]),
        "": lambda: b"after a last dot",
    }
    for number in range(rng.randrange(1, 25)):
        key = rng.choice(folders) + rng.choice(["", "_", "__", "k" * 70]) + str(number)
        for extension in rng.sample(sorted(contents), rng.randint(1, 4)):
            yield f"{key}.{extension}", contents[extension]()
            if rng.random() < 0.1:
                yield rng.choice(
                    [
                        member("README", bytes(7000)),
                        member("a.b/LICENSE"),
                        member("__a.b__"),
                        member("._hidden.jpg", b"x"),
                        member("./._hidden.jpg", b"x"),
                        member(f"{key}.dir", type=tarfile.DIRTYPE),
                        member(f"{key}.link", type=tarfile.SYMTYPE, linkname="x"),
                        member(f"{key}.hard", type=tarfile.LNKTYPE, linkname="x"),
                        member(f"{key}.pipe", type=tarfile.FIFOTYPE),
                        member(f"{key}.unknown", b"content", type=b"Z"),
                    ]
                )


@pytest.mark.parametrize("seed", range(36))
def test_any_tar_has_the_librarys_samples_and_counts_its_other_members(tmp_path, seed):
    members = list(drawn(random.Random(seed)))
    format = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT][seed % 3]
    content = packed(members, format, pax_headers={"comment": "global"} if seed % 6 == 2 else None)
    (path := tmp_path / "a.tar").write_bytes(gzip.compress(content) if seed % 4 == 0 else content)
    expected = by_library(path)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert samples_of(fm.read(path)) == expected
    skipped = len(members) - sum(len(each) - 1 for each in expected)
    assert [int(str(each.message).split()[1]) for each in caught] == [skipped] * bool(skipped)


def test_the_librarys_writer_gives_typed_columns_with_nulls_for_what_is_absent(tmp_path):
    import webdataset

    shards = [
        [{"__key__": "a/b", "seg.PNG": b"x", "cls": 3}, {"__key__": "c", "txt": "é"}],
        [{"__key__": "c", "meta.json": {"n": [1]}}],
    ]
    for number, rows in enumerate(shards):
        with webdataset.TarWriter(str(tmp_path / f"{number}.tar")) as writer:
            for row in rows:
                writer.write(row)
    expected = {
        "__key__": ["a/b", "c", "c"],
        "cls": [3, None, None],
        "seg.png": [b"x", None, None],
        "txt": [None, "é", None],
        "meta.json": pa.array([None, None, '{"n": [1]}'], pa.json_()),
    }
    assert fm.read(tmp_path).to_arrow().equals(pa.table(expected))


def gnu_tar(*arguments):
    if b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("needs GNU tar")
    subprocess.run(["tar", *arguments], check=True)


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_each_format_of_gnu_tar_reads_and_its_links_are_counted(tmp_path, format):
    folder = "d" if format == "v7" else "é" * 45
    long = "k" * (5 if format == "v7" else 60 if format == "ustar" else 200)
    (inner := tmp_path / "in" / folder).mkdir(parents=True)
    for name, content in {"1.cls": b"5\n", "1.jpg": b"x" * 700, f"{long}.txt": b"hi"}.items():
        (inner / name).write_bytes(content)
    os.symlink("1.jpg" if format in ("v7", "ustar") else "t" * 150, inner / "2.jpg")
    gnu_tar(
        "cf", tar := tmp_path / "a", f"--format={format}", "--sort=name", "-C", inner.parent, "."
    )
    counts = 'skipped 3 members.*folders: 2, as "./" in .*links: 1, as ".*2.jpg"'
    with pytest.warns(fm.FeedmillWarning, match=counts):
        assert samples_of(fm.read(tar)) == [
            {"__key__": f"./{folder}/1", "cls": 5, "jpg": b"x" * 700},
            {"__key__": f"./{folder}/{long}", "txt": "hi"},
        ]


@pytest.mark.parametrize("flags", ["-Hgnu", "-Hpax", "-Hpax --sparse-version=0.0"])
def test_a_sparse_member_is_refused_and_never_read_without_its_holes(tmp_path, flags):
    with open(tmp_path / "1.bin", "wb") as file:
        file.seek(1 << 20)
        file.write(b"x")
    if (tmp_path / "1.bin").stat().st_blocks > 1000:
        pytest.skip("needs a file system with holes")
    gnu_tar("cSf", tmp_path / "a.tar", *flags.split(), "-C", tmp_path, "1.bin")
    with pytest.raises(fm.FeedmillError, match='byte 0: "1.bin" is stored as a sparse file'):
        fm.read(tmp_path / "a.tar").count()


def test_macos_side_files_do_not_split_a_sample(tmp_path):
    names = ["d/._1.cls", "d/1.cls", "d/._1.txt", "d/1.txt", "d/.DS_Store"]
    with pytest.warns(fm.FeedmillWarning, match='start with ".": 3, as "d/._1.cls"'):
        found = samples_of(fm.read(saved(tmp_path / "a.tar", [(name, b"1") for name in names])))
    assert found == [{"__key__": "d/1", "cls": 1, "txt": "1"}]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_nine_gigabytes_is_passed_over_and_never_read(tmp_path, format):
    """One format has its size in base 256, and the other in a pax record."""
    header = member("1.mp4", size=9 << 30)[0].tobuf(format)
    with open(path := tmp_path / "a.tar", "wb") as file:
        file.write(header)
        file.seek(len(header) + (9 << 30))
        file.write(packed([("1.cls", b"1"), ("2.cls", b"2")]))
    assert fm.read(path).schema.field("mp4").type == pa.large_binary()
    assert fm.read(path, columns=["cls"]).to_arrow()["cls"].to_pylist() == [1, 2]
    path.unlink()


@pytest.mark.parametrize("suffix", [*CODECS, "zip"])
def test_a_compressed_tar_reads_as_the_plain_one_does(tmp_path, suffix):
    content, path = packed(numbered(range(60))), tmp_path / f"a.{suffix}"
    if suffix == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.tar", content)
    else:
        path.write_bytes(CODECS[suffix](content))
    assert samples_of(fm.read(path)) == ROWS
    assert fm.read(path.rename(tmp_path / "no suffix")).head(7).to_pylist() == ROWS[:7]


def test_joined_tars_are_read_to_their_end_with_a_warning(tmp_path):
    first = packed([("1.cls", b"1")])
    (path := tmp_path / "a.tar").write_bytes(first + first + bytes(100))
    with pytest.warns(fm.FeedmillWarning, match="goes on after its archive ends at byte 1,024"):
        assert samples_of(fm.read(path)) == [{"__key__": "1", "cls": 1}] * 2


def test_a_tar_with_no_members_has_no_rows(tmp_path):
    assert fm.read(saved(tmp_path / "0.tar", [])).count() == 0
    saved(tmp_path / "1.tar", numbered(range(60)))
    assert samples_of(fm.read(tmp_path)) == ROWS


@pytest.mark.parametrize("large", [1, 1 << 30])
def test_only_the_columns_that_are_wanted_are_made(tmp_path, monkeypatch, large):
    monkeypatch.setattr(reader, "_LARGE_SAMPLE_BYTES", large)
    made, members = set(), samples.Samples.members
    monkeypatch.setattr(samples.Samples, "members", lambda s, n: made.add(n) or members(s, n))
    found = fm.read(saved(tmp_path / "a.tar", numbered(range(60)))).select("cls").to_arrow()
    assert (found["cls"].to_pylist(), made) == (list(range(60)), {"cls"})


def test_head_reads_no_further_than_it_must(tmp_path, feedmill):
    (tmp_path / "1.tar").write_bytes(packed(numbered(range(60)))[:60_000])
    status, out, _ = feedmill("head", tmp_path, "-n", "2", "--json", "--columns", "__key__,cls")
    assert (status, [json.loads(line)["cls"] for line in out.splitlines()]) == (0, [0, 1])


def test_a_tar_of_tables_is_read_with_a_warning_unless_the_format_is_named(tmp_path):
    path = saved(tmp_path / "a.tar", [("train.csv", b"a,b\n1,2\n")])
    with pytest.warns(fm.FeedmillWarning, match="each csv file in it is one value. Unpack it"):
        fm.read(path)
    assert fm.read(path, format="webdataset").count() == 1


def test_types_say_how_any_member_is_read(tmp_path):
    members = {"id": b"12\n", "cls": b"3", "score": b"0.5", "meta": b"[1]", "txt": b"\xff"}
    path = saved(tmp_path / "a.tar", [(f"7.{name}", each) for name, each in members.items()])
    types = {"__key__": "int32", "id": "int64", "c*": "uint8", "score": "float32", "meta": "json"}
    found = fm.read(path, types=types | {"txt": "binary"}).to_arrow()
    assert list(found.to_pylist()[0].values()) == [7, 12, 3, 0.5, "[1]", b"\xff"]
    assert found.schema.field("meta").type == pa.json_()


@pytest.mark.filterwarnings("ignore:a window of")
@pytest.mark.parametrize("codec", [bytes, gzip.compress])
def test_ranks_take_equal_steps_over_uneven_tars_and_resume_exactly(tmp_path, monkeypatch, codec):
    for name, numbers in enumerate([range(3), range(3, 150), range(0), range(150, 203)]):
        (tmp_path / f"{name}.tar").write_bytes(codec(packed(numbered(numbers))))

    def loader(rank):
        options = {"shuffle": True, "window": 10, "framework": "numpy", "world_size": 3}
        return fm.Loader(tmp_path, 4, rank=rank, **options)

    def rows(batches):
        return [[*zip(each["cls"].tolist(), each["jpg"], strict=True)] for each in batches]

    epochs = [rows(loader(rank)) for rank in range(3)]
    assert len({*map(len, epochs)}) == 1
    images = [content for _, content in numbered(range(203))][::2]
    assert sorted(row for steps in epochs for step in steps for row in step) == [*enumerate(images)]
    stopped, resumed = loader(1), loader(1)
    first = rows(batch for _, batch in zip(range(7), stopped, strict=False))
    resumed.load_state_dict(stopped.state_dict())
    assert first + rows(resumed) == epochs[1]

    if codec is not bytes:
        again, opened, open_input = loader(0), [], Input.open
        len(again)
        monkeypatch.setattr(Input, "open", lambda s, *a: opened.append(s) or open_input(s, *a))
        assert rows(again) == epochs[0]
        # Once to measure its rows and once to serve them, however many windows they fill.
        assert max(map(opened.count, opened)) <= 2


@pytest.mark.parametrize("kind", ["int8", "uint8", "uint64", "float32", "decimal(3,1)", "bool"])
def test_a_number_of_any_type_may_have_spaces_around_it(tmp_path, kind):
    path = saved(tmp_path / "a.tar", [("a.cls", b"1\n"), ("b.cls", b" 0"), ("c.txt", b"1\n")])
    found = fm.read(path, types={"cls": kind, "txt": "string"}).to_arrow()
    assert (found["cls"].to_pylist(), found["txt"][2].as_py()) == ([1, 0, None], "1\n")
