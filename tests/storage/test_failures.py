"""Failures that pass are ridden out, and those that last are told in one sentence."""

import gzip
import itertools
import socket
import tempfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pytest

import feedmill as fm
from feedmill.manifest import manifest
from feedmill.storage import locate, retries, temporary
from tests.storage.bucket import s3_filesystem
from tests.tables import contents, numbered

TABLE = numbered(3000)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(retries, "_FIRST_RETRY_SECONDS", 0.1)


def without_retries(port):
    """So that it is Feedmill that tries again, and not Amazon's library."""
    once = pafs.AwsStandardS3RetryStrategy(max_attempts=1)
    return s3_filesystem(port, retry_strategy=once, allow_delayed_open=True)


def first_try_fails(fault):
    tried = set()

    def each(request):
        # A new upload has a new id.
        key = request.kind, request.path, request.query.partition("uploadId")[0]
        if key in tried:
            return None
        tried.add(key)
        return fault

    return each


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, 500, "cut", "lost"])
def test_a_write_rides_out_a_failure_of_every_request(bucket, tmp_path, fault):
    filesystem, dest = without_retries(bucket.proxy.port), f"{bucket.name}/out"
    fm.read(numbered(5)).write(dest, filesystem=filesystem)
    bucket.proxy.fault = first_try_fails(fault)
    dataset = fm.read(TABLE).shuffle(seed=1)
    dataset.write(dest, shards=2, overwrite=True, filesystem=filesystem)
    dataset.write(tmp_path, shards=2)
    assert bucket.contents("out") == contents(tmp_path)


def test_an_upload_in_parts_starts_again_when_a_part_fails(bucket):
    table, parts = numbered(600_000), itertools.count()
    bucket.proxy.fault = lambda each: (
        503 if "partNumber=2" in each.query and not next(parts) else None
    )
    filesystem = without_retries(bucket.proxy.port)
    fm.read(table).write(f"{bucket.name}/out", format="arrow", filesystem=filesystem)
    assert next(parts) == 2
    assert fm.read(bucket / "out").to_arrow().equals(table)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, "cut", "lost"])
@pytest.mark.parametrize("amazon_retries", [False, True])
def test_the_loader_rides_out_failures_with_every_row_once(bucket, fault, amazon_retries):
    uri = bucket.put_parquet("x.parquet", TABLE, row_group_size=300)
    gets = itertools.count()
    bucket.proxy.fault = lambda each: fault if each.kind == "GET" and next(gets) % 2 == 0 else None
    filesystem = None if amazon_retries else without_retries(bucket.proxy.port)
    loader = fm.Loader(fm.read(uri, filesystem=filesystem), 64, shuffle=True, framework="numpy")
    rows = sorted(row for batch in loader for row in zip(batch["id"], batch["text"], strict=True))
    assert rows == [(i, f"row {i}") for i in range(3000)]
    assert next(gets) > 20


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_an_outage_ends_the_read_and_is_never_skipped_as_damage(
    bucket, tmp_path, monkeypatch, codec
):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.05)
    noise = pa.table({"x": np.random.default_rng(0).integers(0, 2**62, 60_000)})
    (shard,) = fm.read(noise).write(tmp_path, format="tfrecord").shards
    records = (tmp_path / shard.name).read_bytes()
    content = gzip.compress(records, 1) if codec == "gzip" else pa.compress(records, codec)
    uri = bucket.put("x.tfrecord", content)
    dataset = fm.read(uri, on_error="skip", filesystem=without_retries(bucket.proxy.port))
    bucket.proxy.fault = lambda request: 503
    with pytest.raises(
        fm.FeedmillError, match=f"^{uri}: the store keeps failing .*(SLOW_DOWN|503)"
    ):
        dataset.count()


def test_a_passing_failure_while_tidying_up_does_not_hide_what_stopped_the_write(bucket):
    def stop(batch):
        bucket.proxy.fault = first_try_fails(503)
        raise RuntimeError("a bad row")

    dataset = fm.read(TABLE).map(stop, schema=TABLE.schema)
    with pytest.raises(fm.FeedmillError, match="a bad row"):
        dataset.write(bucket / "out", filesystem=without_retries(bucket.proxy.port))
    assert list(bucket.sizes("out")) == ["_unfinished"]


def attempts(uri, **options):
    return [
        lambda: fm.read(uri, **options),
        lambda: fm.read(f"{uri}/*.csv", **options),
        lambda: fm.read(TABLE).write(uri, **options),
    ]


def test_a_missing_bucket_is_named_and_never_made(bucket):
    for attempt in attempts("s3://no-such-bucket/x"):
        with pytest.raises(fm.FeedmillError, match=r"^s3://no-such-bucket/x\S*: the bucket does"):
            attempt()
    assert bucket.direct.get_file_info("no-such-bucket").type == pafs.FileType.NotFound
    bucket.proxy.fault = lambda each: (
        403 if (each.kind, each.path.count("/")) == ("HEAD", 1) else None
    )
    with pytest.raises(fm.FeedmillError, match="/x does not exist.\nCheck the path.$"):
        fm.read(bucket / "x")


def test_refused_access_is_told_with_no_retries(bucket, feedmill):
    bucket.proxy.fault = lambda request: 403
    for attempt in [*attempts(bucket / "x"), lambda: fm.read(TABLE).vocab(using=bucket / "x")]:
        with pytest.raises(fm.FeedmillError, match="the store refused access.\nCheck the cred"):
            attempt()
        # Three side by side, then two to see whether it is only the right to list that is lacking.
        # Two more ask whether it is the prefix of a Megatron pair.
        assert len(bucket.proxy.taken()) <= 7
    status, _, error = feedmill("verify", bucket / "x")
    assert (status, "refused access" in error) == (1, True)


def test_an_unreachable_store_is_told_without_the_long_wait(bucket, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 10**6)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for attempt in attempts("s3://bucket/x", filesystem=without_retries(deaf.getsockname()[1])):
            with pytest.raises(fm.FeedmillError, match="the store cannot be reached .*\nCheck"):
                attempt()


def test_a_refusal_does_not_wait_for_the_retries_of_requests_beside_it(bucket, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 10**6)
    storage, top = locate(bucket / "x", without_retries(bucket.proxy.port))
    other_has_failed = threading.Event()

    def fault(request):
        if request.path.endswith("/refused"):
            other_has_failed.wait()
            return 403
        other_has_failed.set()
        return 503

    bucket.proxy.fault = fault
    with pytest.raises(fm.FeedmillError, match="refused access"):
        storage.each(storage.info, [f"{top}/refused", f"{top}/failing"])


def test_a_manifest_that_is_replaced_as_it_is_read_is_not_taken_for_damaged(bucket, tmp_path):
    fm.read(TABLE).write(bucket / "out", shards=1)
    fm.read(TABLE[:10]).write(tmp_path, shards=3)
    longer = [(tmp_path / "_manifest.json").read_bytes()]

    def replace_before_the_get(request):
        if request.kind == "GET" and longer:
            bucket.put("out/_manifest.json", longer.pop())

    bucket.proxy.fault = replace_before_the_get
    assert manifest.load(*locate(bucket / "out"), "out").rows == 10


def test_no_room_for_the_spool_names_tmpdir(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(temporary, "_IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(fm.FeedmillError, match="for upload cannot be saved in .*\nSet TMPDIR"):
        fm.read(TABLE).write(bucket / "out")
    assert list(bucket.sizes("out")) == ["_unfinished"]
