"""A tar that is cut, damaged or ambiguous is an error that says where, and never fewer rows."""

import gzip
import random
import subprocess
import tarfile
import warnings

import pytest

import feedmill as fm
from feedmill import _native
from feedmill.columns import sizes
from tests.formats.webdataset.test_reading import CODECS
from tests.tars import member, numbered, packed, samples_of, saved

MEMBERS = [("1.jpg", b"x" * 600), ("1.cls", b"1"), ("2" * 120 + ".jpg", b"y"), ("3.jpg", b"")]
WHOLE, END = packed(MEMBERS), 5120


def rows_in(folder, content, **options):
    (path := folder / "a.tar").write_bytes(content)
    return samples_of(fm.read(path, **options))


@pytest.mark.parametrize("codec", [bytes, gzip.compress])
def test_a_tar_that_is_cut_anywhere_is_an_error(ram_path, codec):
    assert len(rows_in(ram_path, codec(WHOLE[: END + 512]))) == 3
    for size in {at + step for at in range(0, END + 1, 512) for step in (0, 1, 300, 511)}:
        with pytest.raises(fm.FeedmillError, match=r"a.tar, byte [\d,]+.*: the tar is cut short"):
            rows_in(ram_path, codec(WHOLE[:size]))


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (2049, 'byte 1,536: the tar is cut short within "1.cls", at 2,049 bytes of 2,560'),
        (1600, 'byte 1,536: the tar is cut short within a header after "1.jpg"'),
        (2560, 'byte 2,560: the tar is cut short after "1.cls", as it lacks the zeros'),
    ],
)
def test_a_cut_names_the_member_and_the_offset(tmp_path, size, message):
    with pytest.raises(fm.FeedmillError, match=message):
        rows_in(tmp_path, WHOLE[:size])


def test_a_tar_that_only_lacks_its_end_reads_once_that_is_added(tmp_path):
    with pytest.raises(fm.FeedmillError, match=r"truncate -s \+1024"):
        rows_in(tmp_path, WHOLE[:END])
    assert rows_in(tmp_path, WHOLE[:END] + bytes(1024)) == rows_in(tmp_path, WHOLE)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_compressed_stream_that_is_cut_is_an_error_even_after_the_tars_end(tmp_path, suffix):
    content = CODECS[suffix](packed(numbered(range(3), 200_000)))
    for size in (len(content) * 9 // 10, len(content) - 1):
        with pytest.raises(fm.FeedmillError, match="a.tar, byte .* is damaged or cut short"):
            rows_in(tmp_path, content[:size])


def test_any_changed_byte_of_a_header_is_an_error(ram_path):
    rng = random.Random(0)
    for start in (0, 1536, 2560, 3584, 4608):
        for at in (0, 124, 156, *rng.sample(range(148), 3)):
            content = bytearray(WHOLE)
            content[start + at] ^= 4
            with pytest.raises(fm.FeedmillError, match=f"byte {start:,}: the header of .* check"):
                rows_in(ram_path, content)


def test_a_header_of_zeros_is_not_taken_for_the_end(tmp_path):
    content = bytearray(packed([("1.a", b"x"), ("2.a", b""), ("3.a", b"z")]))
    content[1024:1536] = bytes(512)
    with pytest.raises(fm.FeedmillError, match='byte 1,024: the header before "3.a" is all zeros'):
        rows_in(tmp_path, content)


def test_a_download_that_stopped_in_a_file_of_full_size_is_warned_of(tmp_path):
    with pytest.warns(fm.FeedmillWarning, match="ends in 11,776 bytes of zeros"):
        rows_in(tmp_path, WHOLE[:2560] + bytes(11_776))


def test_the_padding_of_tarfile_and_tar_is_never_warned_of(ram_path):
    with warnings.catch_warnings(action="error"):
        for size in range(0, 10240, 512):
            (ram_path / "1.a").write_bytes(content := b"x" * size)
            by_tar = subprocess.check_output(["tar", "cf", "-", "1.a"], cwd=ram_path)
            assert rows_in(ram_path, by_tar) == rows_in(ram_path, packed([("1.a", content)]))


@pytest.mark.parametrize("codec", [bytes, gzip.compress])
def test_stray_bytes_after_the_end_are_padding_if_few_and_else_an_error(tmp_path, codec):
    ended, expected = WHOLE[: END + 1024], rows_in(tmp_path, WHOLE)
    with pytest.warns(fm.FeedmillWarning, match="has 4,096 stray bytes after its archive ends"):
        assert rows_in(tmp_path, codec(ended.ljust(len(WHOLE), b"U"))) == expected
    with pytest.raises(fm.FeedmillError, match=f"byte 6,144.*\n.*truncate -s {len(ended)}`"):
        rows_in(tmp_path, codec(ended + b"U" * 12_000))
    assert rows_in(tmp_path, ended) == expected
    with pytest.raises(fm.FeedmillError, match="byte 1,024.*does not match its checksum"):
        rows_in(tmp_path, codec(bytes(1024) + b"U" * 1024))


@pytest.mark.parametrize("name", ["1.jpg", "1.JPG", "1.__key__"])
def test_a_repeated_field_is_an_error(tmp_path, name):
    with pytest.raises(fm.FeedmillError, match=f'a.tar, byte 2,560: "{name}" repeats a field'):
        rows_in(tmp_path, packed([*MEMBERS[:2], (name, b"")]))


def test_a_field_that_repeats_in_another_case_beyond_ascii_is_an_error(tmp_path):
    assert len(rows_in(tmp_path, packed([("1.é", b"a"), ("2.É", b"b")]))) == 2
    with pytest.raises(fm.FeedmillError, match='the sample "1" repeats its field "é"'):
        rows_in(tmp_path, packed([("1.é", b"a"), ("1.É", b"b")]))


def test_a_global_header_that_renames_every_member_is_refused(tmp_path):
    with pytest.raises(fm.FeedmillError, match="gives all members one name or size"):
        rows_in(tmp_path, packed(MEMBERS, tarfile.PAX_FORMAT, pax_headers={"path": "a.b"}))


@pytest.mark.parametrize("records", [b"99 path=a.b\n", b"10 size=x\n", b"0 a=b\n", b"7 path\n"])
def test_a_damaged_pax_record_is_an_error(tmp_path, records):
    with pytest.raises(fm.FeedmillError, match='byte 0: the extended header "x" is damaged'):
        rows_in(tmp_path, packed([member("x", records, type=tarfile.XHDTYPE), *MEMBERS]))


def test_dots_in_keys_do_not_make_a_column_of_every_file(tmp_path):
    count = _native.MOST_TAR_FIELDS + 1
    headers = (tarfile.TarInfo(f"frame.{number}.jpg").tobuf() for number in range(count))
    with pytest.raises(fm.FeedmillError, match="A key ends at the first dot"):
        rows_in(tmp_path, b"".join(headers) + bytes(1024))


@pytest.mark.parametrize(
    ("column", "content", "kind"),
    [
        *(("cls", each, "string") for each in (b"cat", b"", b"1.5", b"0x10", b"9" * 20)),
        *(("a.json", each, "string") for each in (b"{", b"", b"1 2", b"{'a': 1}", b"[1]\0")),
        *((each, b'"\xff"', "binary") for each in ("txt", "json", "cls")),
    ],
)
def test_bad_content_names_its_row_and_key_and_a_way_out(
    tmp_path, monkeypatch, column, content, kind
):
    monkeypatch.setattr(sizes, "BATCH_BYTES", 3000)
    members = [(f"k{n}.{column}", content if n == 10 else b"1") for n in range(12)]
    path = saved(tmp_path / "a.tar", [("k.jpg", b""), *members])
    place = f'a.tar, row 12, key "k10": column "{column}" holds'
    with pytest.raises(fm.FeedmillError, match=f"{place}.*\n.*--types {column}={kind}"):
        fm.read(path).to_arrow()
    found = fm.read(path, types={column: kind}).to_arrow()[column]
    assert found.cast("binary")[11].as_py() == content


def test_a_name_that_is_not_utf8_is_an_error_and_a_key_may_be_bytes(tmp_path):
    with pytest.raises(fm.FeedmillError, match="whose extension, .*, is not UTF-8"):
        rows_in(tmp_path, packed([("a.é", b"")], encoding="latin-1"))
    with pytest.raises(fm.FeedmillError, match="row 1, key .*\n.*--types __key__=binary"):
        rows_in(tmp_path, content := packed([("é.a", b"")], encoding="latin-1"))
    assert rows_in(tmp_path, content, types={"__key__": "binary"})[0]["__key__"] == b"\xe9"


def test_a_tar_that_changes_after_its_scan_is_an_error(tmp_path):
    dataset = fm.read(path := saved(tmp_path / "a.tar", numbered(range(5))))
    dataset.count()
    saved(path, numbered(range(50)))
    with pytest.raises(fm.FeedmillError, match="a.tar has changed"):
        dataset.to_arrow()


def test_verify_names_each_damaged_tar(tmp_path, feedmill):
    for number, content in enumerate([WHOLE, WHOLE[:2560], packed([("1.cls", b"x")])]):
        (tmp_path / f"{number}.tar").write_bytes(content)
    status, out, error = feedmill("verify", tmp_path / "{0..3}.tar")
    assert status == 1
    assert [f"{n}.tar" in out + error for n in range(4)] == [False, True, True, True]
