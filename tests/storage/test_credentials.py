"""A key in an address opens the store, and shows nowhere."""

import traceback
from urllib.parse import quote

import pytest

import feedmill as fm
from feedmill.storage import below, failures, public_name
from tests.tables import numbered

KEY, SECRET = "KEY-IN-THE-URI", "hush/hush+hush"


def with_keys(bucket, key, secret=SECRET):
    return f"s3://{KEY}:{secret}@{bucket.name}/{key}?region=us-east-1&scheme=http"


def is_discreet(text):
    return not any(word in text for word in (KEY, "hush", "region=", "dummy"))


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("s3://id:se/cr+et@bucket/a@b/?region=x&token=y", "s3://bucket/a@b"),
        ("s3://id:123/se@cret@bucket/a", "s3://bucket/a"),
        ("s3://bucket/12:30@home/part-?.csv", "s3://bucket/12:30@home/part-?.csv"),
        ("gs://anonymous@bucket/a", "gs://bucket/a"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
        ("https://user:word@host/x.csv?X-Amz-Signature=abc", "https://host/x.csv"),
        ("data/a:b@c?x=1/", "data/a:b@c?x=1"),
        ("/", "/"),
    ],
)
def test_a_name_lacks_the_user_part_and_the_query_and_nothing_else(location, name):
    assert public_name(location) == name


def test_a_folder_below_a_uri_keeps_its_settings():
    assert below("s3://a:b@bucket/out/?region=x", "val") == "s3://a:b@bucket/out/val?region=x"


def test_the_writes_id_is_the_same_with_any_credentials(bucket):
    plain = bucket.put_parquet("in.parquet", numbered(9))
    sources = [
        plain,
        with_keys(bucket, "in.parquet"),
        with_keys(bucket, "in.parquet", quote("a/b", "")),
    ]
    datasets = [*map(fm.read, sources), fm.read(plain[5:], filesystem=bucket.direct)]
    first, *others = [dataset.write(bucket / "out") for dataset in datasets]
    assert others == [first] * 3


def test_no_command_prints_or_stores_a_key(bucket, feedmill, tmp_path):
    bucket.put_parquet("in.parquet", numbered(50))
    source, dest = with_keys(bucket, "in.parquet"), with_keys(bucket, "out.jsonl")
    train = with_keys(bucket, "out.jsonl/train")
    outputs = [feedmill("convert", source, dest, "--split=train=0.8,val=0.2", "--vocab=text")]
    bucket.put("out.jsonl/train/stray.csv", b"x\n1\n")
    outputs += [
        feedmill("head", train),
        feedmill("verify", train),
        feedmill("inspect", source, "--html", tmp_path / "page.html"),
        feedmill("inspect", source, "--json"),
        feedmill("convert", source, train),
        feedmill("convert", source, tmp_path / "x", "--vocab-from", source),
        feedmill("head", with_keys(bucket, "nothing*")),
    ]
    assert [status for status, _, _ in outputs] == [0, 0, 1, 0, 0, 1, 1, 1]
    assert "jsonl shard" in outputs[0][1]
    assert f"to {bucket / 'out.jsonl/val'} in" in outputs[0][1]
    assert is_discreet(str(outputs) + (tmp_path / "page.html").read_text())
    assert is_discreet(str(bucket.contents("out.jsonl")))


@pytest.mark.parametrize(
    "query", ["", "&session_token=hush-hush", "&allow_bucket_creation=hush-no"]
)
def test_no_traceback_holds_a_key(bucket, query):
    bucket.proxy.fault = lambda request: 403
    for uri in (with_keys(bucket, "x") + query, f"nothing://{KEY}:hush@a b/x?sig=hush"):
        with pytest.raises(fm.FeedmillError) as caught:
            fm.read(uri)
        assert is_discreet("".join(traceback.format_exception(caught.value, limit=0)))


def test_a_librarys_own_words_lose_the_keys_in_them(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush-token")
    error = OSError("no hush-token or hush-given at https://a:hush@host/x?sig=hush, sorry")
    assert failures.detail_of(error, ["hush-given"]) == "no *** or *** at https://host/x sorry"
