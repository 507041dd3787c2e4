"""Google's store, and `filesystem=`: pyarrow's and fsspec's, with folders or without."""

import io
import itertools
import secrets
import shutil
from contextlib import suppress

import fsspec
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import feedmill as fm
from feedmill.storage.fsspec_client import FsspecClient
from tests.storage import servers
from tests.tables import contents, numbered, write_parquet
from tests.writing.test_commit import NEW, OLD


def go_through_a_datasets_life(folder, tmp_path, query="", **options):
    dest = f"{folder}/out{query}"
    fm.read(OLD).write(dest, shards=3, **options)
    assert fm.read(dest, **options).to_arrow().equals(OLD)
    dataset = fm.read(NEW).vocab("text").shuffle(seed=1)
    manifest = dataset.write(dest, shards=2, overwrite=True, **options)
    assert manifest == dataset.write(tmp_path / "on-disk", shards=2)
    assert manifest == dataset.write(dest, shards=2, **options)
    expected = fm.read(tmp_path / "on-disk").to_arrow()
    for source in (dest, f"{folder}/*/part-*{query}", f"{folder}/**/*.parquet{query}"):
        assert fm.read(source, **options).to_arrow().equals(expected)
    return contents(tmp_path / "on-disk")


@pytest.mark.parametrize("kind", ["memory", "wrapped memory", "folder", "subtree", "local", "mock"])
def test_a_file_system_with_folders(tmp_path, kind):
    filesystem, folder = {
        "memory": (fsspec.filesystem("memory"), f"memory://{secrets.token_hex(4)}"),
        "wrapped memory": (
            pafs.PyFileSystem(pafs.FSSpecHandler(fsspec.filesystem("memory"))),
            secrets.token_hex(4),
        ),
        "folder": (DirFileSystem(str(tmp_path), fsspec.filesystem("file")), "data"),
        "subtree": (pafs.SubTreeFileSystem(str(tmp_path), pafs.LocalFileSystem()), "data"),
        "local": (fsspec.filesystem("file"), str(tmp_path / "data")),
        "mock": (pafs._MockFileSystem(), "data"),
    }[kind]
    expected = go_through_a_datasets_life(folder, tmp_path, filesystem=filesystem)
    if kind in ("folder", "subtree", "local"):
        assert contents(tmp_path / "data/out") == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pyarrow", "subtree", "s3fs"])
def test_s3_through_a_file_system(bucket, tmp_path, kind):
    filesystem, folder = bucket.direct, f"{bucket.name}/data"
    if kind == "subtree":
        filesystem, folder = pafs.SubTreeFileSystem(bucket.name, filesystem), "data"
    elif kind == "s3fs":
        filesystem = pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True)
    expected = go_through_a_datasets_life(folder, tmp_path, filesystem=filesystem)
    assert bucket.contents("data/out") == expected


def test_s3fs_sees_what_others_have_changed_and_makes_no_bucket(bucket, tmp_path):
    filesystem = pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True)
    bucket.put_parquet("in/a.parquet", OLD)
    dataset = fm.read(bucket / "in", filesystem=filesystem)
    assert dataset.write(tmp_path) == fm.read(bucket / "in").write(tmp_path)
    filesystem.ls(f"{bucket.name}/in")
    bucket.put_parquet("in/a.parquet", NEW)
    with pytest.raises(fm.FeedmillError, match="has changed since it was listed"):
        dataset.to_arrow()
    assert fm.read(bucket / "in", filesystem=filesystem).to_arrow().equals(NEW)
    with pytest.raises(fm.FeedmillError, match="the bucket does not exist"):
        fm.read(NEW).write("no-such-bucket/x", filesystem=filesystem)


@pytest.mark.slow
def test_googles_store_on_an_emulator(tmp_path):
    if reason := servers.missing("gcp_storage_emulator"):
        pytest.skip(f"the emulator {reason}")
    with servers.gcs_server() as port:
        query = f"?scheme=http&endpoint_override=127.0.0.1:{port}"
        go_through_a_datasets_life("gs://anonymous@bucket/data", tmp_path, query)
        for table, key in ((OLD, "a/b"), (NEW, "c")):
            fm.read(table).write(f"gs://anonymous@bucket/tree/{key}{query}")
        assert fm.read(f"gs://anonymous@bucket/tree{query}").count() == len(OLD) + len(NEW)
        with pytest.raises(fm.FeedmillError, match="holds other data files"):
            fm.read(OLD).write(f"gs://anonymous@bucket/tree{query}")
        with pytest.raises(fm.FeedmillError, match="the bucket does not exist"):
            fm.read(f"gs://anonymous@no-such-bucket/x{query}")


@pytest.mark.slow
@pytest.mark.parametrize("for_good", [False, True])
def test_each_request_to_a_file_system_may_fail(ram_path, monkeypatch, for_good):
    filesystem = DirFileSystem(str(ram_path), fsspec.filesystem("file"))
    dataset = fm.read(write_parquet(ram_path / "in.parquet", NEW, 30))
    dataset.write(ram_path / "clean", shards=2)
    fm.read(OLD).write(ram_path / "old")

    def failing(real):
        def call(*arguments):
            if (number := next(numbers)) == first or (for_good and number > first):
                failed.append(number)
                raise PermissionError
            return real(*arguments)

        return call

    requests = "info listing size read upload rename delete make_folder delete_folder"
    for first in itertools.count():
        dest, numbers, failed = ram_path / str(first), itertools.count(), []
        shutil.copytree(ram_path / "old", dest)
        options = {"shards": 2, "overwrite": True, "workers": 1, "filesystem": filesystem}
        with monkeypatch.context() as patch:
            for name in requests.split():
                patch.setattr(FsspecClient, name, failing(getattr(FsspecClient, name)))
            with suppress(fm.FeedmillError):
                dataset.write(dest.name, **options)
        if not failed:
            break
        assert fm.read(dest).to_arrow() in (OLD, NEW)
        dataset.write(dest.name, **options)
        assert contents(dest) == contents(ram_path / "clean"), first
    assert first > 40


def test_a_source_that_keeps_no_times_is_never_taken_for_unchanged(tmp_path):
    class Timeless(MemoryFileSystem):
        def info(self, path, **_):
            return {**super().info(path), "created": None}

    filesystem, path = Timeless(), f"/{secrets.token_hex(4)}.csv"
    for value in (1, 2):
        filesystem.pipe_file(path, f"x\n{value}\n".encode())
        fm.read(path, filesystem=filesystem).write(tmp_path, overwrite=True)
        assert fm.read(tmp_path).to_arrow()["x"].to_pylist() == [value]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_file_system_that_would_read_ahead_is_asked_for_no_more_than_is_needed(is_wrapped):
    fetched = []

    class Remote(fsspec.AbstractFileSystem):
        """As most of fsspec's: it only says how to get a range of an open file."""

        def ls(self, path, detail=True, **_):
            return [{"name": "in/x.parquet", "type": "file", "size": len(content)}]

        def _open(self, path, mode="rb", **_):
            return RemoteFile(self, path, mode)

    class RemoteFile(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(len(part := content[start:end]))
            return part

    pq.write_table(table := numbered(100_000), file := io.BytesIO(), row_group_size=5000)
    content, filesystem = file.getvalue(), Remote(skip_instance_cache=True)
    path = "x.parquet" if is_wrapped else "in/x.parquet"
    filesystem = DirFileSystem("in", filesystem) if is_wrapped else filesystem
    assert fm.read(path, filesystem=filesystem).to_arrow().equals(table)
    assert sum(fetched) < 1.1 * len(content)


def test_a_filesystem_that_cannot_apply_is_refused():
    with pytest.raises(fm.FeedmillError, match="one of pyarrow's or fsspec's, not a str"):
        fm.read("x", filesystem="s3")
    with pytest.raises(fm.FeedmillError, match='"filesystem" applies to files'):
        fm.read(NEW, filesystem=pafs.LocalFileSystem())
