import json
import re
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from tests.storage.fixtures import bucket, s3_port
from tests.tables import numbered, write_parquet

__all__ = ["bucket", "s3_port"]

deltalake = pytest.importorskip("deltalake")

ROWS = pa.table({"id": [1, 2, 3], "day": ["a b", "a b", "c/%"]})
UUID = "425388c7-1a84-427e-a7b5-18e6745389b5"
WAYS = ["lake/t", "lake", "lake/t/day=a%20b", "lake/t/*/*.parquet", "lake/**/*.parquet", "*/t/d*"]


def ids(source):
    return sorted(fm.read(source).to_arrow()["id"].to_pylist())


def warned_ids(source, message):
    with pytest.warns(fm.FeedmillWarning, match=message) as heard:
        found = ids(source)
    assert len(heard) == 1
    return found


def refusal(source, message):
    with pytest.raises(fm.FeedmillError, match=message) as raised:
        fm.read(source)
    return str(raised.value)


def by_the_way_in(message, **names):
    """The ids that the very call in a message gives."""
    call = re.search(r"fm\.read\(.*\)", message)[0]
    return sorted(eval(call, {"fm": fm, **names}).to_arrow()["id"].to_pylist())


def upload(bucket, folder):
    for path in folder.rglob("*"):
        if path.is_file():
            bucket.put(str(path.relative_to(folder)), path.read_bytes())


def commit(folder, version, *actions):
    path = folder / f"_delta_log/{version:020}.json"
    path.write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "lake/t"


@pytest.fixture
def delta(folder):
    deltalake.write_deltalake(folder, ROWS, partition_by=["day"])
    return deltalake.DeltaTable(folder)


@pytest.mark.parametrize("way", WAYS)
def test_a_delta_table_that_removes_a_file_is_refused_however_it_is_reached(tmp_path, delta, way):
    delta.delete("id = 2")
    message = refusal(tmp_path / way, "lake/t is a Delta table, and its log removes")
    assert by_the_way_in(message, deltalake=deltalake) == [1, 3]


def test_a_link_or_the_working_folder_does_not_hide_the_table(tmp_path, folder, delta, monkeypatch):
    delta.delete("id = 2")
    (tmp_path / "link").symlink_to(folder / "day=a%20b")
    refusal(tmp_path / "link", "lake/t is a Delta table")
    monkeypatch.chdir(folder / "day=a%20b")
    refusal("*.parquet", "lake/t is a Delta table")


def test_the_loader_refuses_it_too_and_takes_the_way_in(folder, delta):
    delta.delete("id = 2")
    with pytest.raises(fm.FeedmillError, match="Delta table"):
        fm.Loader(folder, 2)
    fm.read(delta.scan()).write(folder.parent / "out")
    assert ids(folder.parent / "out") == [1, 3]


def test_the_command_line_refuses_it_and_verify_only_warns(tmp_path, folder, delta, feedmill):
    delta.delete("id = 2")
    status, _, said = feedmill("convert", *sorted(folder.glob("*/*.parquet")), tmp_path / "out")
    assert (status, "is a Delta table" in said) == (1, True)
    status, _, said = feedmill("verify", folder)
    assert (status, "is a Delta table" in said) == (0, True)


def test_a_delta_table_that_only_grows_is_read_with_a_warning(folder, delta):
    delta.create_checkpoint()
    deltalake.write_deltalake(folder, ROWS, mode="append")
    (folder / "schema.yaml").write_text("id: long\n")
    assert warned_ids(folder, "is a Delta table, read here as plain files") == [1, 1, 2, 2, 3, 3]


def test_named_files_are_refused_only_with_a_removed_one_among_them(folder, delta):
    (old,) = (folder / "day=a%20b").iterdir()
    delta.delete("id = 2")
    every = sorted(folder.glob("*/*.parquet"))
    refusal(every, "its log removes")
    assert warned_ids([path for path in every if path != old], "Delta table") == [1, 3]
    assert warned_ids(old, "its log removes") == [1, 2]


def test_a_removal_is_found_in_a_checkpoint_whose_commits_are_gone(folder, delta):
    delta.delete("id = 2")
    delta.create_checkpoint()
    for path in folder.glob("_delta_log/*.json"):
        path.unlink()
    refusal(folder, "its log removes")


@pytest.mark.parametrize("layout", ["one file", "parts", "sidecars"])
def test_a_removal_that_the_checkpoint_has_forgotten_is_still_refused(folder, delta, layout):
    (old,) = (folder / "day=a%20b").iterdir()
    delta.delete("id = 2")
    delta.create_checkpoint()
    log = folder / "_delta_log"
    actions = pq.read_table(log / f"{1:020}.checkpoint.parquet")
    actions = actions.filter(actions["remove"].is_null())
    shutil.rmtree(log)
    start = f"{1:020}.checkpoint"
    if layout == "one file":
        write_parquet(log / f"{start}.parquet", actions)
    elif layout == "parts":
        write_parquet(log / f"{start}.{1:010}.{2:010}.parquet", actions[:1])
        write_parquet(log / f"{start}.{2:010}.{2:010}.parquet", actions[1:])
        write_parquet(log / f"{2:020}.checkpoint.{1:010}.{2:010}.parquet", actions[:0])
    else:
        write_parquet(log / "_sidecars/a.parquet", actions.select(["add", "remove"]))
        (log / f"{start}.{UUID}.json").write_text('{"sidecar": {"path": "a.parquet"}}')
    refusal(folder, f"its log does not list .*{old.name}")
    old.unlink()
    assert warned_ids(folder, "Delta table") == [1, 3]


def test_a_file_that_was_never_committed_is_named(folder, delta):
    write_parquet(folder / "metadata/failed.parquet", pa.table({"id": [9]}))
    assert warned_ids(folder, 'does not list "metadata/failed.parquet"') == [1, 2, 3, 9]


@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_a_deletion_vector_is_refused_though_every_file_is_live(folder, in_checkpoint):
    deltalake.write_deltalake(folder, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    lines = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    (add,) = [action["add"] for action in map(json.loads, lines) if "add" in action]
    vector = {"storageType": "u", "pathOrInlineDv": "^-aqEH.-t@S}K{vb[*k^"}
    vector |= {"offset": 1, "sizeInBytes": 34, "cardinality": 1}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 0}
    commit(folder, 1, {"add": {**add, "deletionVector": vector}}, {"remove": remove})
    if in_checkpoint:
        deltalake.DeltaTable(folder).create_checkpoint()
    refusal(folder, "deletion vectors take rows out of")


@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_mapped_columns_are_refused_and_the_way_in_gives_their_names(folder, in_checkpoint):
    deltalake.write_deltalake(folder, ROWS, configuration={"delta.columnMapping.mode": "name"})
    if in_checkpoint:
        deltalake.DeltaTable(folder).create_checkpoint()
    assert by_the_way_in(refusal(folder, "maps its columns"), deltalake=deltalake) == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        (f"{2:020}.json", "{}", "version 1 is missing"),
        (f"{1:020}.json", '{"remove": {"pa', "1.json is damaged"),
        (f"{1:020}.json", '{"add": 1}', "an action is malformed"),
        (f"{0:020}.checkpoint.parquet", "PAR1", "checkpoint.parquet is damaged"),
    ],
)
def test_a_log_that_cannot_be_replayed_is_refused(folder, delta, name, content, problem):
    (folder / "_delta_log" / name).write_text(content)
    refusal(folder, f"its log does not tell which files hold its rows: .*{problem}")


def test_what_is_not_the_tables_data_reads_without_a_word(folder, delta):
    delta.delete("id = 2")
    fm.read(numbered(2)).write(folder / "ours")
    (folder / "export.csv").write_text("id\n7\n")
    assert ids([folder / "ours"]) == [0, 1]
    assert ids(folder / "*.csv") == [7]
    assert "remove" in fm.read(folder / "_delta_log/*1.json").schema.names


def test_many_tables_share_one_warning(tmp_path):
    for name in "abc":
        deltalake.write_deltalake(tmp_path / name, numbered(1))
    assert warned_ids(tmp_path, "2 more such tables") == [0, 0, 0]


def test_an_iceberg_table_is_warned_of_however_it_is_reached(tmp_path):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("c", uri="sqlite:///:memory:", warehouse=str(tmp_path))
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.t", ROWS.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(ROWS[:2])
    table.delete("id = 2")
    for way in ("lake", "lake/t", "lake/t/data", "lake/t/data/day=a+b", "lake/t/**/*.parquet"):
        with pytest.warns(fm.FeedmillWarning, match="lake/t is an Iceberg table") as heard:
            assert ids(tmp_path / way) == [1, 1, 2]
    assert by_the_way_in(str(heard[0].message), table=table) == [1]
    catalog.close()


def test_a_folder_named_metadata_is_not_enough_for_iceberg(tmp_path):
    write_parquet(tmp_path / "data/a.parquet", numbered(1))
    write_parquet(tmp_path / "metadata/b.parquet", numbered(1, start=1))
    assert ids(tmp_path) == [0, 1]
    (tmp_path / "metadata/a.pdf.metadata.json").write_text("{}")
    assert ids(tmp_path / "data") == [0]


# A file of the log, and a data file's name, as each format's own writer makes them.
OTHERS = {
    "Hudi": (".hoodie/hoodie.properties", f"2023/10/{UUID}-0_1-4-0_20231030232758468.parquet"),
    "Spark": ("_spark_metadata/0", f"p=1/part-00000-{UUID}.c000.snappy.parquet"),
    "Iceberg": ("metadata/v1.metadata.json", f"data/0101/00000-0-{UUID}.parquet"),
}


@pytest.mark.parametrize("format", OTHERS)
def test_other_tables_are_warned_of_on_a_disk_and_in_a_store(tmp_path, folder, bucket, format):
    log, data = OTHERS[format]
    write_parquet(folder / data, numbered(2))
    (folder / log).parent.mkdir()
    (folder / log).write_text("{}")
    upload(bucket, tmp_path)
    for way in ("lake", "lake/t", f"lake/t/{data.rpartition('/')[0]}", f"lake/t/{data}"):
        for top in (tmp_path, bucket):
            assert warned_ids(top / way, f"lake/t is .* {format} ") == [0, 1]


def test_a_delta_table_in_a_store_is_refused_however_it_is_reached(tmp_path, delta, bucket):
    delta.delete("id = 2")
    delta.create_checkpoint()
    upload(bucket, tmp_path)
    for way in WAYS:
        refusal(bucket / way, f'its log removes .*\n.*DeltaTable."{bucket / "lake/t"}"')


def test_a_partition_of_a_converted_table_is_known_in_a_store(tmp_path, folder, bucket):
    write_parquet(folder / "day=1/old.parquet", numbered(2))
    deltalake.convert_to_deltalake(
        folder,
        partition_by=deltalake.Schema([deltalake.Field("day", "long")]),
        partition_strategy="hive",
    )
    upload(bucket, tmp_path)
    assert warned_ids(bucket / "lake/t/day=1", "Delta table") == [0, 1]


def test_a_plain_folder_in_a_store_costs_few_requests_more(bucket):
    def requests(name):
        for number in range(3):
            bucket.put_parquet(f"a/{name[:4]}/{number}/{name}.parquet", numbered(1))
        assert fm.read(bucket / f"a/{name[:4]}").count() == 3
        return Counter(each.kind for each in bucket.proxy.taken()).total()

    # Only names like a table's are a reason to ask about the two folders above.
    assert requests("data") == 11
    assert requests(f"part-00000-{UUID}-c000") <= 11 + 8


def test_a_store_that_forbids_looking_above_the_source_is_still_read(bucket):
    bucket.put_parquet(f"a/b/{UUID}.parquet", numbered(2))
    bucket.proxy.fault = lambda request: 403 if "_delta_log" in request.query else None
    assert ids(bucket / "a/b") == [0, 1]
    assert any("_delta_log" in each.query for each in bucket.proxy.taken())
