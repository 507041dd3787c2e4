import gzip
import zipfile

import pytest

import feedmill as fm
from tests.storage.fixtures import bucket, s3_port
from tests.tables import numbered, write_parquet

__all__ = ["bucket", "s3_port"]

LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 478\n"
KEY = f"SHA256E-s478--{'ab' * 32}.parquet"
DVC = "outs:\n- md5: 4ee1bf0bedf77c3ca927b74640697e5b\n  size: 478\n  path: b.parquet\n"
PAGE = "<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n"
SUFFIXES = {"csv": "csv", "parquet": "parquet", "jsonl": "jsonl", "arrow": "arrow", "h5": "hdf5"}
SUFFIXES |= {"tfrecord": "tfrecord", "txt": "text", "csv.gz": "csv", "zip": "csv", "bin": "arrow"}


def refused(source, message, **options):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(source, **options).count()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS, "a Git LFS pointer.*\n.*git lfs pull"),
        (LFS.replace("\n", "\r\n"), "a Git LFS pointer"),
        (f"/annex/objects/{KEY}\n", "a git-annex pointer.*\n.*git annex get"),
        (f"../.git/annex/objects/x1/y2/{KEY}/{KEY}", "a git-annex pointer"),
        ('<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "an object store's"),
        ("404: Not Found", "a server's error message"),
        (PAGE, "a web page.*\n.*download it again"),
    ],
)
def test_a_placeholder_is_named_under_any_suffix(tmp_path, content, message):
    for suffix, format in SUFFIXES.items():
        (path := tmp_path / f"a.{suffix}").write_bytes(content.encode())
        refused(path, f"a.{suffix} is {message}")
        if content != PAGE or format not in ("csv", "text"):
            refused(path, f"a.{suffix} is {message}", format=format)


def test_one_pointer_among_fetched_files_is_named(tmp_path, bucket):
    first = write_parquet(tmp_path / "a.parquet", numbered(1))
    (tmp_path / "b.parquet").write_text(LFS)
    refused(tmp_path, "b.parquet is a Git LFS pointer")
    bucket.put("in/a.parquet", first.read_bytes())
    bucket.put("in/b.parquet", LFS.encode())
    refused(bucket / "in", "b.parquet is a Git LFS pointer")


def test_a_pointer_is_found_inside_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "main.zip", "w") as archive:
        archive.writestr("main/a.txt", LFS)
    for format in (None, "text"):
        refused(tmp_path / "main.zip", "a.txt is a Git LFS pointer", format=format)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(PAGE.encode()))
    refused(tmp_path / "a.jsonl.gz", "a web page")


def test_a_pointer_in_place_of_our_own_shard_or_manifest_is_named(tmp_path):
    (shard,) = fm.read(numbered(3)).write(tmp_path, format="tfrecord").shards
    (tmp_path / shard.name).write_text(LFS)
    for on_error in ("error", "skip"):
        refused(tmp_path, "tfrecord is a Git LFS pointer", on_error=on_error)
    (tmp_path / shard.name).unlink()
    (tmp_path / shard.name).symlink_to(f".git/annex/objects/x1/y2/{KEY}/{KEY}")
    refused(tmp_path, "tfrecord is a git-annex pointer")
    (tmp_path / "_manifest.json").write_text(LFS)
    refused(tmp_path, "_manifest.json is a Git LFS pointer")


def test_a_link_into_an_empty_annex_is_named(tmp_path):
    (tmp_path / "a.csv").symlink_to(f".git/annex/objects/x1/y2/{KEY}/{KEY}")
    for source in (tmp_path, tmp_path / "a.csv", tmp_path / "*.csv"):
        refused(source, "a.csv is a git-annex pointer")


def test_a_dvc_stub_is_an_error_until_its_data_is_there(tmp_path):
    write_parquet(tmp_path / "a.parquet", numbered(1))
    (tmp_path / "b.parquet.dvc").write_text(DVC)
    for source in ("", "b.parquet", "b.parquet.dvc", "b*.parquet"):
        refused(tmp_path / source, "b.parquet.dvc is a DVC stub.*\n.*dvc pull")
    with pytest.warns(fm.FeedmillWarning, match="b.parquet.dvc is a DVC stub"):
        assert fm.read(tmp_path / "*.parquet").count() == 1
    write_parquet(tmp_path / "b.parquet", numbered(1))
    assert fm.read(tmp_path).count() == 2
    (tmp_path / "model.pt.dvc").write_text(DVC)
    assert fm.read(tmp_path / "**/*.parquet").count() == 2


def test_text_that_only_resembles_a_placeholder_is_read(tmp_path):
    (path := tmp_path / "a.txt").write_text(PAGE)
    assert fm.read(path, format="text").count() == 2
    for content in ("<html><title>Cats</title>\n</html>", "404: Not Found\n200: OK"):
        path.write_text(content)
        assert fm.read(path).count() == 2
