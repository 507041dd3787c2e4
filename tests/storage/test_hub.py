"""`hf://`: one commit, few calls, and only the bytes that are needed."""

import io
import itertools
import pickle
import socket
import ssl
import time
from email.utils import formatdate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfFileSystem, constants, file_download

import feedmill as fm
from feedmill.storage import address, retries
from tests.storage.hub import REPOSITORY, Hub
from tests.tables import contents, numbered

TABLE = numbered(400)
WIDE = pa.table({name: np.random.default_rng(0).random(160_000) for name in "abcd"})


def parquet(table, row_group_size=50):
    pq.write_table(table, file := io.BytesIO(), row_group_size, use_dictionary=False)
    return file.getvalue()


def large(first=0):
    """Too large to be fetched whole for its footer."""
    return parquet(pa.table({"id": np.arange(first, first + 40_000)}), 4000)


def ids(batches):
    return sorted(np.concatenate([np.asarray(batch["id"]) for batch in batches]))


def only_loopback(host, *rest, real=socket.getaddrinfo, **options):
    if host != "127.0.0.1":
        pytest.fail(f"a request was about to go to {host}")
    return real(host, *rest, **options)


def no_tls(connection, *_):
    """A connection that an earlier test left open needs no look-up. The mock has no TLS."""
    pytest.fail(f"a request was about to go to {connection.server_hostname}")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Nothing leads anywhere else, in this process or in those that it starts."""
    with Hub() as hub:
        for name, value in {
            "HF_ENDPOINT": hub.endpoint,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "NO_PROXY": "*",
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        monkeypatch.setattr(ssl.SSLSocket, "send", no_tls)
        # The library has read the environment already, and made other addresses from it.
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        # Its oldest versions keep a copy.
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", downloads, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        hub.push(
            {"README.md": b"# A card", ".gitattributes": b"", "data/0.parquet": parquet(TABLE)}
        )
        yield hub
    # Another test's hub may get this port.
    address._store_for_hub.cache_clear()
    HfFileSystem.clear_instance_cache()


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(retries, "_pause", (asked := []).append)
    return asked


def test_these_tests_send_nothing_on_a_connection_that_is_open_already(hub):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with (
        tls.wrap_socket(socket.socket(), server_hostname="elsewhere") as connection,
        pytest.raises(pytest.fail.Exception, match="about to go to elsewhere"),
    ):
        connection.send(b"GET /")


def test_the_hubs_own_client_reads_the_mock_as_feedmill_does(hub):
    hub.entries_a_page = 1
    hub.push({"data/deep/1 é#.parquet": parquet(numbered(5, 400))})
    theirs = HfFileSystem(endpoint=hub.endpoint)
    paths = theirs.glob(f"{REPOSITORY}/data/**/*.parquet")
    expected = pa.concat_tables(pq.read_table(io.BytesIO(theirs.cat(path))) for path in paths)
    assert expected.equals(numbered(405))
    assert fm.read(hub / "data/**/*.parquet").to_arrow().equals(expected)


def test_a_split_reads_with_its_features_and_splits_together_are_a_warning(hub):
    from tests.hugging_face import FEATURES, featured, stored

    for name, rows in {"train-00000-of-00001": 12, "test-00000-of-00001": 3}.items():
        featured(rows).to_parquet(file := io.BytesIO())
        hub.push({f"data/{name}.parquet": file.getvalue(), "data/0.parquet": None})
    back = fm.read(hub / "data/train-*").to_hf()
    assert (back.features, stored(back)) == (FEATURES, stored(featured()))
    with pytest.warns(fm.FeedmillWarning, match="different splits"):
        assert fm.read(hub / "").count() == 15


def test_a_write_takes_three_calls_one_link_for_each_file_and_each_byte_once(hub, tmp_path):
    files = {f"wide/{number}.parquet": parquet(WIDE, 20_000) for number in range(3)}
    hub.push(files)
    assert fm.read(hub / "wide").write(tmp_path / "out").rows == 3 * len(WIDE)
    kinds, sent = hub.taken()
    assert kinds == {"api": 3, "resolve": 3, "cdn": 3 * (1 + 8)}
    assert sent < 1.02 * sum(map(len, files.values()))


def test_an_append_knows_a_file_by_its_hash_in_any_commit(hub, tmp_path):
    first, second = (parquet(pa.table({"x": [each]}), 1) for each in (1, 2))
    hub.push({"days/1.parquet": first})
    fm.read(hub / "days").write(tmp_path / "out")
    hub.push({"days/1.parquet": first, "days/2.parquet": second, "moved/a.parquet": first})
    for folder in ("days", "moved"):
        assert fm.read(hub / folder).write(tmp_path / "out", append=True).rows == 2
    hub.push({"days/1.parquet": second})
    with pytest.raises(fm.FeedmillError, match="has changed since its rows"):
        fm.read(hub / "days").write(tmp_path / "out", append=True)


def test_an_epoch_fetches_only_its_columns_and_asks_the_hub_nothing(hub):
    hub.push({"wide.parquet": parquet(WIDE, 40_000)})
    loader = fm.Loader(hub / "wide.parquet", 10_000, columns=["b", "d"], framework="numpy")
    hub.taken()
    assert np.array_equal(np.concatenate([batch["d"] for batch in loader]), WIDE["d"])
    kinds, sent = hub.taken()
    assert kinds == {"cdn": 8}
    assert sent < 0.51 * WIDE.nbytes


def test_a_list_of_files_costs_the_calls_of_their_folder(hub):
    hub.push({f"many/{number}.csv": f"x\n{number}\n".encode() for number in range(40)})
    dataset = fm.read([hub / f"many/{number}.csv" for number in range(40)])
    assert dataset.to_arrow()["x"].to_pylist() == list(range(40))
    assert hub.taken()[0] == {"api": 2, "resolve": 2 * 40}


@pytest.mark.parametrize(("pattern", "wanted"), [("*", range(40)), ("1[0-2]", range(10, 13))])
def test_a_pattern_lists_all_at_once_only_if_it_enters_most_folders(hub, pattern, wanted):
    parts = itertools.product(range(40), ["train", "test"])
    hub.push({f"all/{n}/{part}/0.csv": f"x,part\n{n},{part}\n".encode() for n, part in parts})
    rows = fm.read(hub / f"all/{pattern}/train/*.csv").to_arrow().sort_by("x").to_pydict()
    assert rows == {"x": list(wanted), "part": ["train"] * len(wanted)}
    assert hub.taken()[0]["api"] == (5 if pattern == "*" else 4 + 2 * len(wanted))


def test_a_refusal_by_the_cdn_names_its_host(hub):
    hub.fault = lambda each: (403, {}) if each.kind == "cdn" else None
    with pytest.raises(fm.FeedmillError, match=r"127\.0\.0\.1, which serves its files, refused"):
        fm.read(hub / "data")


@pytest.mark.parametrize("format", ["parquet", "tfrecord", "csv"])
def test_a_dataset_that_was_pushed_keeps_its_manifest_and_vocabularies(hub, tmp_path, format):
    fm.read(TABLE).vocab("text").write(tmp_path / "out", format=format, shards=2)
    hub.push({f"own/{name}": content for name, content in contents(tmp_path / "out").items()})
    expected = fm.read(tmp_path / "out").to_arrow()
    assert fm.read(hub / "own").to_arrow().equals(expected)
    assert fm.read(TABLE).vocab(using=hub / "own").to_arrow().equals(expected)


@pytest.mark.parametrize(
    ("spelling", "first"),
    [
        ("", 0),
        ("@main/data", 0),
        ("@{old}/*/?.parquet", 0),
        ("@v1/data/0.parquet", 1),
        ("@a%2Fb/data/", 2),
        ("@refs/pr/3/data", 3),
        ("@~parquet/data/*.parquet", 4),
        ("@refs/convert/parquet", 4),
        ("@refs%2Fconvert%2Fparquet/**/*.parquet", 4),
    ],
)
def test_each_spelling_of_a_revision_reads_that_revision(hub, spelling, first):
    for number, branch in enumerate(["v1", "a/b", "refs/pr/3", "refs/convert/parquet"], 1):
        hub.push({"data/0.parquet": parquet(numbered(400, number))}, branch)
    uri = f"hf://{REPOSITORY}{spelling.format(old=hub.branches['main'])}"
    assert fm.read(uri).to_arrow().equals(numbered(400, first))


def test_a_push_changes_nothing_that_is_open_even_in_a_copy_and_a_new_read_sees_it(hub):
    hub.push({"big/0.parquet": large(), "big/1.parquet": large(40_000)})
    pushes = [{"big/0.parquet": large(7), "big/1.parquet": None}]

    def push_once_it_is_pinned(request):
        if "/tree/" in request.path and pushes:
            hub.push(pushes.pop())

    hub.fault = push_once_it_is_pinned
    dataset = fm.read([hub / "big/0.parquet", hub / "big/1.parquet"])
    for each in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert each.to_arrow()["id"].to_pylist() == list(range(80_000))
    assert fm.read(hub / "big").to_arrow()["id"].to_pylist() == list(range(7, 40_007))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_dataloaders_workers_read_the_same_commit_with_no_call_of_the_api(hub, start):
    from torch.utils.data import DataLoader

    hub.push({"big.parquet": large()})
    iterable = fm.Loader(hub / "big.parquet", 4000).to_iterable()
    hub.push({"big.parquet": large(7)})
    hub.taken()
    batches = DataLoader(iterable, None, num_workers=2, multiprocessing_context=start, timeout=200)
    assert ids(batches) == list(range(40_000))
    assert "api" not in hub.taken()[0]


def test_a_writes_id_follows_the_content_and_not_the_commit(hub, tmp_path):
    def write():
        return fm.read(hub / "x.csv").write(tmp_path / "out", overwrite=True)

    hub.push({"x.csv": b"x\n1\n"})
    first = write()
    hub.push({"README.md": b"# Another card"})
    assert write() == first
    hub.push({"x.csv": b"x\n2\n"})
    assert write() != first
    assert fm.read(tmp_path / "out").to_arrow()["x"].to_pylist() == [2]


def test_an_expired_link_is_renewed_once_and_the_cdn_never_sees_the_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    hub.access = "private"
    hub.push({"big.parquet": large()})
    loader = fm.Loader(hub / "big.parquet", 4000, shuffle=True, framework="numpy")
    hub.signature += 1
    assert ids(loader) == list(range(40_000))
    assert fm.read(hub / "data").to_arrow().equals(TABLE)
    tokens = {(each.kind == "cdn", each.token) for each in hub.requests}
    assert tokens == {(True, None), (False, f"Bearer {hub.token}")}
    assert sum(each.kind == "resolve" and "big" in each.path for each in hub.requests) == 2


def test_a_file_system_brings_its_endpoint_and_token(hub, monkeypatch):
    hub.access = "private"
    with Hub() as other:
        monkeypatch.setattr(constants, "ENDPOINT", other.endpoint)
        given = HfFileSystem(endpoint=hub.endpoint, token=hub.token)
        dataset = fm.read(f"{REPOSITORY}/data", filesystem=given)
        assert pickle.loads(pickle.dumps(dataset)).to_arrow().equals(TABLE)
        assert not other.requests
    assert hub.taken()[0]["api"] == 3


def test_a_server_that_ignores_ranges_gives_the_same_rows(hub):
    hub.push({"big.parquet": large()})
    hub.takes_ranges = False
    assert fm.read(hub / "big.parquet").to_arrow()["id"].to_pylist() == list(range(40_000))


@pytest.mark.parametrize("kind", ["api", "resolve", "cdn"])
@pytest.mark.parametrize("header", ["RateLimit", "Retry-After", "date"])
def test_a_throttled_request_waits_as_long_as_it_is_told_and_says_so(hub, pauses, kind, header):
    headers = {
        "RateLimit": {"RateLimit": '"api";r=0;t=240'},
        "Retry-After": {"Retry-After": "240", "RateLimit": '"api";r=9;t=1'},
        "date": {"Retry-After": formatdate(time.time() + 240, usegmt=True)},
    }[header]
    seen = itertools.count()
    hub.fault = lambda each: (429, headers) if each.kind == kind and not next(seen) else None
    with pytest.warns(fm.FeedmillWarning, match="hf:// is limiting the rate of requests"):
        assert fm.read(hub / "data").to_arrow().equals(TABLE)
    assert pauses == [pytest.approx(240, abs=60 if header == "date" else 1)]


def test_throttling_without_end_is_an_error(hub, pauses):
    hub.fault = lambda request: (429, {"Retry-After": "5"})
    with pytest.raises(fm.FeedmillError, match="keeps limiting .* 5 s.*\n.*Logging in"):
        fm.read(hub / "data")
    assert retries.THROTTLED_SECONDS - 7 < sum(pauses) <= retries.THROTTLED_SECONDS


@pytest.mark.parametrize("status", [429, 503])
def test_a_listing_goes_on_from_the_page_that_failed(hub, pauses, status):
    hub.push({f"data/{number}.parquet": parquet(numbered(1, 399 + number)) for number in (1, 2, 3)})
    hub.entries_a_page, calls = 1, itertools.count()
    hub.fault = lambda each: (status, {}) if each.kind == "api" and next(calls) % 2 else None
    assert fm.read(hub / "data/*").to_arrow().equals(numbered(403))
    assert len(pauses) == 4


def test_a_page_that_is_lost_is_not_the_end_of_a_listing(hub, pauses, monkeypatch):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    hub.push({"data/1.parquet": parquet(TABLE)})
    hub.entries_a_page, calls = 1, itertools.count()
    lost = 404, {"X-Error-Code": "EntryNotFound"}
    hub.fault = lambda each: lost if each.path.endswith("/data") and next(calls) else None
    with pytest.raises(fm.FeedmillError, match="a page of a listing is missing"):
        fm.read(hub / "data")


def test_a_silent_hub_and_one_that_is_not_there_are_given_up(hub, monkeypatch):
    monkeypatch.setattr(retries, "SILENCES", (0.05, 0.05))
    monkeypatch.setattr(retries, "_FIRST_RETRY_SECONDS", 0)
    with socket.socket() as deaf, socket.create_server(("127.0.0.1", 0)) as mute:
        deaf.bind(("127.0.0.1", 0))
        for server, problem in ((deaf, "cannot be reached"), (mute, "does not answer")):
            given = HfFileSystem(endpoint=f"http://127.0.0.1:{server.getsockname()[1]}")
            with pytest.raises(fm.FeedmillError, match=f"^hf://{REPOSITORY}: the store {problem}"):
                fm.read(hub / "data", filesystem=given)


@pytest.mark.parametrize("token", ["", "hf_a-stranger"])
@pytest.mark.parametrize(
    ("access", "problem"),
    [
        ("private", "does not exist, or is private.\nCheck its name, or set HF_TOKEN"),
        ("gated", f"is gated.\nAsk for access at http://.*/{REPOSITORY}, and set HF_TOKEN"),
    ],
)
def test_a_closed_repository_names_the_way_in(hub, monkeypatch, access, problem, token):
    hub.access = access
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(fm.FeedmillError, match=f"^hf://{REPOSITORY} {problem}"):
        fm.read(hub / "data", on_error="skip")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert fm.read(hub / "data").to_arrow().equals(TABLE)


@pytest.mark.parametrize(
    ("place", "problem"),
    [
        ("datasets/owner/other", "hf://datasets/owner/other does not exist, or is private"),
        ("owner/name/data", 'starts with "hf://datasets/"'),
        ("datasets/name", "does not name a repository.\nWrite hf://datasets/OWNER/NAME"),
        ("datasets/owner/*/data", "does not name a repository"),
        (f"{REPOSITORY}@a/b/data", 'has no revision "a".\n.*written as %2F'),
        (f"{REPOSITORY}@{'0' * 40}", 'has no revision "0000'),
        (f"{REPOSITORY}@~parquet", "has no conversion to Parquet.\nLeave the revision out"),
        (f"{REPOSITORY}/absent/x.csv", "/absent/x.csv does not exist.\nCheck the path"),
        (f"{REPOSITORY}/data/*.csv", f'no file matches "hf://{REPOSITORY}/data/\\*.csv"'),
    ],
)
def test_a_wrong_address_says_what_is_wrong(hub, place, problem):
    with pytest.raises(fm.FeedmillError, match=problem):
        fm.read(f"hf://{place}")


def test_offline_mode_is_obeyed(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(fm.FeedmillError, match="while HF_HUB_OFFLINE is set"):
        fm.read(hub / "data")
    assert not hub.requests
