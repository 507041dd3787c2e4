"""S3's long silences, its tokens, its rights and its sizes, through pyarrow and through s3fs."""

import io
import itertools
import time
from collections import Counter

import pyarrow.fs as pafs
import pytest

import feedmill as fm
from feedmill.storage import arrow_client, client, lease, locate, retries
from tests.storage import servers
from tests.storage.bucket import s3_filesystem
from tests.storage.proxy import Proxy
from tests.tables import contents, numbered

TABLE = numbered(100)
IN_PARTS = bytes(client.PART_BYTES + 1)


@pytest.fixture(params=["uri", "pyarrow", "s3fs"])
def filesystem(request, bucket):
    if request.param == "s3fs":
        return pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True)
    return s3_filesystem(bucket.proxy.port) if request.param == "pyarrow" else None


def is_completion(request):
    return request.kind == "POST" and "uploadId" in request.query


def kinds(bucket):
    return Counter(each.kind for each in bucket.proxy.taken())


@pytest.mark.slow
def test_a_large_copy_and_the_end_of_an_upload_may_be_silent_for_longer_than_3_s(bucket):
    store, top = locate(bucket.put("old", IN_PARTS))
    bucket.proxy.fault = lambda each: time.sleep(5 * (each.kind == "COPY" or is_completion(each)))
    steps = [lambda: store.move(top, f"{top}-moved"), lambda: store.put(f"{top}-put", IN_PARTS)]
    store.each(lambda step: step(), steps)
    requests = bucket.proxy.taken()
    assert [each.kind for each in requests].count("COPY") == 1
    assert sum(map(is_completion, requests)) == 1
    assert bucket.get("old-moved") == bucket.get("old-put") == IN_PARTS


@pytest.mark.slow
def test_a_shard_whose_copy_never_answers_is_uploaded_instead(
    bucket, filesystem, tmp_path, monkeypatch
):
    monkeypatch.setattr(retries, "SILENCES", (1.0,))
    bucket.proxy.fault = lambda each: "silent" if each.kind == "COPY" else None
    fm.read(TABLE).write(bucket / "out", filesystem=filesystem)
    fm.read(TABLE).write(tmp_path)
    assert bucket.contents("out") == contents(tmp_path)
    assert kinds(bucket)["COPY"] == 1


@pytest.mark.slow
def test_a_silent_store_gets_one_request_for_each_silence_that_is_allowed(
    bucket, filesystem, monkeypatch
):
    monkeypatch.setattr(retries, "SILENCES", (1.0, 1.0))
    bucket.proxy.fault = lambda request: "silent"
    with pytest.raises(fm.FeedmillError, match="x.csv: the store does not answer .*\nRun the same"):
        fm.read(bucket / "x.csv", filesystem=filesystem)
    assert kinds(bucket) == {"HEAD": 2}


def test_once_a_write_has_given_up_it_tidies_up_with_one_try_each(bucket, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    copies = []

    def fail_from_the_copy_on(request):
        copies.extend([request] * (request.kind == "COPY"))
        return 503 if copies else None

    bucket.proxy.fault = fail_from_the_copy_on
    with pytest.raises(fm.FeedmillError, match="the store keeps failing"):
        fm.read(TABLE).write(bucket / "out")
    after = bucket.proxy.requests[bucket.proxy.requests.index(copies[0]) :]
    assert sum(each.kind == "LIST" and "_lock" in each.query for each in after) == 1


@pytest.mark.parametrize("fault", [None, 503])
def test_after_ctrl_c_the_lock_is_released_with_one_try(bucket, monkeypatch, fault):
    def interrupt():
        bucket.proxy.taken()
        bucket.proxy.fault = lambda request: fault
        raise KeyboardInterrupt

    monkeypatch.setattr(lease, "BEAT_SECONDS", 1000)
    store, path = locate(bucket / "out/_lock")
    with pytest.raises(KeyboardInterrupt), store.lock(path):
        interrupt()
    assert kinds(bucket) == {"LIST": 1} if fault else not bucket.sizes("out")


def test_an_outage_under_the_lock_names_the_file_and_not_the_lock(bucket, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    store, top = locate(bucket / "out")
    with store.lock(f"{top}/_lock") as guarded:
        bucket.proxy.fault = lambda request: 503
        with pytest.raises(fm.FeedmillError, match="out/shard: the store keeps failing"):
            guarded.put(f"{top}/shard", b"rows")


@pytest.mark.parametrize("size", [0, 10**6, 256 * 10**6, 2**30 - 1])
def test_the_silences_of_any_request_fit_in_the_promised_minute(size):
    for limits in (retries.for_copy(size), retries.for_copy(size << 10), retries.for_upload(size)):
        assert sum(each.silence * each.attempts for each in limits) <= retries.RETRY_SECONDS


def test_the_library_beneath_makes_no_retries_of_its_own(bucket, filesystem, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    bucket.proxy.fault = lambda request: 503
    with pytest.raises(fm.FeedmillError, match="the store keeps failing"):
        fm.read(bucket / "x.csv", filesystem=filesystem)
    assert kinds(bucket) == {"HEAD": 3}


def test_a_part_that_fails_once_is_sent_again_alone(bucket):
    store, path = locate(bucket / "x")
    seconds = itertools.count()
    bucket.proxy.fault = lambda each: (
        500 if "partNumber=2" in each.query and not next(seconds) else None
    )
    store.put(path, IN_PARTS)
    assert kinds(bucket) == {"POST": 2, "PUT": 3}
    assert bucket.get("x") == IN_PARTS


@pytest.mark.slow
def test_googles_store_may_be_silent_while_it_rewrites():
    if reason := servers.missing("gcp_storage_emulator"):
        pytest.skip(f"the emulator {reason}")
    with servers.gcs_server() as port, Proxy(port) as proxy:
        query = f"?scheme=http&endpoint_override=127.0.0.1:{proxy.port}"
        direct = pafs.GcsFileSystem(
            anonymous=True, scheme="http", endpoint_override=f"127.0.0.1:{port}"
        )
        with direct.open_output_stream("bucket/old") as file:
            file.write(b"rows")
        # Longer than the time for retries that its library is given.
        proxy.fault = lambda each: time.sleep(3.5 * ("/rewriteTo/" in each.path))
        store, old = locate(f"gs://anonymous@bucket/old{query}")
        store.move(old, "bucket/new")
        assert sum("/rewriteTo/" in each.path for each in proxy.taken()) == 1
        assert direct.open_input_stream("bucket/new").read() == b"rows"


@pytest.fixture
def log_in(bucket, tmp_path, monkeypatch):
    """Writes a file of credentials, with a session token for each profile."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path := tmp_path / "credentials"))
    return lambda **tokens: path.write_text(
        "".join(
            f"[{profile}]\naws_access_key_id={profile}\naws_secret_access_key=b\n"
            f"aws_session_token={token}\n"
            for profile, token in tokens.items()
        )
    )


def test_a_file_system_keeps_the_profile_that_it_was_made_with(bucket, log_in, monkeypatch):
    uri = bucket.put_parquet("x.parquet", TABLE)
    log_in(first="one", second="two")
    monkeypatch.setenv("AWS_PROFILE", "first")
    given = pafs.S3FileSystem(
        region="us-east-1", endpoint_override=f"http://127.0.0.1:{bucket.proxy.port}"
    )
    monkeypatch.setenv("AWS_PROFILE", "second")
    assert fm.read(uri, filesystem=given).to_arrow().equals(TABLE)
    assert {each.token for each in bucket.proxy.taken()} == {"one"}


def test_s3fs_is_left_as_it_was_and_lists_what_was_written(bucket):
    given = pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True)
    bucket.put("note", b"")
    assert given.ls(bucket.name) == [f"{bucket.name}/note"]
    fm.read(TABLE).write(bucket / "out", filesystem=given)
    assert f"{bucket.name}/out" in given.ls(bucket.name)
    assert (given.retries, given.config_kwargs) == (type(given).retries, {})


def test_an_expired_token_is_named_whichever_request_meets_it(bucket, filesystem):
    uri = bucket.put_parquet("in/x.parquet", TABLE)
    opened, (store, path) = fm.read(uri, filesystem=filesystem), locate(uri, filesystem)
    store.read(path, 0, 4)
    bucket.proxy.may_list, bucket.proxy.fault = False, lambda request: 400
    for attempt in (
        lambda: store.read(path, 0, 4),
        lambda: store.put(path, b""),
        opened.to_arrow,
        lambda: fm.read(uri, filesystem=filesystem),
        lambda: fm.read(bucket / "in", filesystem=filesystem),
        lambda: fm.read(TABLE).write(bucket / "out", filesystem=filesystem),
    ):
        with pytest.raises(fm.FeedmillError, match=r"^s3://\S+: .*token has expired.\nRenew it"):
            attempt()


def test_a_token_that_was_renewed_in_its_file_serves_the_next_call(bucket, log_in, monkeypatch):
    log_in(default="old")
    dataset = fm.read(bucket.put_parquet("x.parquet", TABLE))
    bucket.proxy.fault = lambda each: 400 if each.token == "old" else None
    with pytest.raises(fm.FeedmillError, match="has expired"):
        dataset.to_arrow()
    log_in(default="new")
    monkeypatch.setattr(retries, "_FIRST_RETRY_SECONDS", 0)
    assert dataset.to_arrow().equals(TABLE)


@pytest.mark.parametrize(
    "key", ["a/x.parquet", "a/x", "day=1/part-0.parquet", f"part-00000-{'0' * 8}-0000.parquet"]
)
def test_one_file_is_read_without_the_right_to_list(bucket, filesystem, key):
    uri = bucket.put_parquet(key, TABLE)
    bucket.proxy.may_list = False
    assert fm.read(uri, filesystem=filesystem).to_arrow().equals(TABLE)


def test_a_dataset_and_its_shards_are_read_without_the_right_to_list(bucket, filesystem):
    shards = fm.read(TABLE).write(bucket / "out", format="tfrecord", shards=2).shards
    bucket.proxy.may_list = False
    named = [bucket / f"out/{shard.name}" for shard in shards]
    for source in (bucket / "out", named, [bucket / "out/"]):
        assert fm.read(source, filesystem=filesystem).to_arrow().equals(TABLE)


def test_what_the_right_to_list_would_have_shown_is_not_passed_over(bucket, feedmill):
    first, second = fm.read(TABLE).vocab("text").write(bucket / "out", shards=2).shards
    bucket.proxy.may_list = False
    assert fm.read(TABLE).vocab(using=bucket / "out").count() == len(TABLE)
    status, output, error = feedmill("verify", bucket / "out")
    assert (status, output) == (0, "ok: 2 files, 100 rows\n")
    assert "extra files in it go unnoticed" in error

    bucket.delete(f"out/{second.name}")
    with pytest.raises(fm.FeedmillError, match=f"{second.name}: .*\n.*a missing file is refused"):
        fm.read(bucket / "out")
    bucket.delete("out/_manifest.json")
    with pytest.warns(fm.FeedmillWarning, match="checksums are not checked"):
        assert fm.read(bucket / f"out/{first.name}").count() == first.rows
    for source in ("out", "out/*.parquet", "absent.csv"):
        with pytest.raises(fm.FeedmillError, match="refused access.\n.*the right to list"):
            fm.read(bucket / source)
    bucket.put("out/_unfinished", b"{}")
    with pytest.raises(fm.FeedmillError, match="is unfinished"):
        fm.read(bucket / f"out/{first.name}")


def test_a_forbidden_manifest_that_a_listing_shows_is_not_taken_for_absent(bucket):
    (shard,) = fm.read(TABLE).write(bucket / "out").shards
    bucket.proxy.fault = lambda each: 403 if each.path.endswith("_manifest.json") else None
    for source in ("out", f"out/{shard.name}"):
        with pytest.raises(fm.FeedmillError, match="_manifest.json: the store refused access"):
            fm.read(bucket / source)


def test_a_file_of_too_many_parts_is_refused_before_any_is_sent(bucket, filesystem):
    class Huge(io.BytesIO):
        def seek(self, offset, whence=io.SEEK_SET):
            return most + 1

    is_s3fs = filesystem is not None and not isinstance(filesystem, pafs.FileSystem)
    most = 10_000 * (50 if is_s3fs else 10) * 2**20
    store, path = locate(bucket / "x", filesystem)
    with pytest.raises(fm.FeedmillError, match=f"at most {most:,} fit in the 10,000 parts"):
        store._upload(path, Huge())
    assert not bucket.proxy.taken()


def test_smaller_shards_are_a_way_out_of_too_many_parts(bucket, monkeypatch):
    monkeypatch.setattr(arrow_client, "MOST_PARTS", 0.01)
    dataset = fm.read(table := numbered(10_000))
    with pytest.raises(fm.FeedmillError, match="S3 allows.\nWrite smaller shards, with shard_size"):
        dataset.write(bucket / "out", format="arrow")
    dataset.write(bucket / "out", format="arrow", shard_size="50kB")
    assert fm.read(bucket / "out").to_arrow().equals(table)
