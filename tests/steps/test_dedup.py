import json
import pickle
import signal
import subprocess
import sys
import warnings

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill.columns import sizes
from feedmill.engines import tasks
from feedmill.plan import first_rows
from tests.tables import contents, every_type, write_parquet

pytestmark = pytest.mark.filterwarnings("ignore:(dedup dropped|counting the rows that the dedup)")

ROWS = 3_000


def drawn(*values):
    picks = np.random.default_rng(len(values)).integers(0, len(values), ROWS)
    return [values[each] for each in picks]


TABLE = pa.table(
    {
        "id": range(ROWS),
        "text": drawn(None, "", *(f"é{n} " * n for n in range(1, 900))),
        "part_a": drawn("ab", "a", "", None),
        "part_b": drawn("c", "bc", "abc", "", None),
        "x": drawn(0.0, -0.0, float("nan"), -float("nan"), None, 1.5),
        "tokens": drawn(None, [], [None], [0], [1, 2], [2, 1], [1, None], [1, 0], [7] * 300),
        "meta": drawn(None, *({"url": u, "n": n} for u in ("a", "b", None) for n in (1, 2, None))),
        "kind": pa.array(drawn("x", "y", None)).dictionary_encode(),
    }
)
FIRST_TEXTS = pl.from_arrow(TABLE).unique("text", keep="first", maintain_order=True)["id"].to_list()


@pytest.fixture(autouse=True)
def many_batches_tasks_and_waves(monkeypatch):
    monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", 50)
    monkeypatch.setattr(tasks, "_LEAST_TASK_BYTES", 50_000)
    monkeypatch.setattr(first_rows, "_LEAST_WAVE_ROWS", 1)


@pytest.fixture
def source(tmp_path):
    return write_parquet(tmp_path / "in.parquet", TABLE, 333)


def ids(dataset):
    return dataset.to_arrow()["id"].to_pylist()


def by_duckdb(keys, where="true"):
    database = duckdb.connect()
    database.register("rows", TABLE)
    query = f"SELECT min(id) FROM rows WHERE {where} GROUP BY {', '.join(keys)} ORDER BY 1"
    return [first for (first,) in database.sql(query).fetchall()]


@pytest.mark.parametrize(
    "keys",
    [
        *([name] for name in TABLE.column_names),
        ["part_a", "part_b"],
        ["meta.url", "x"],
        TABLE.column_names[2:],
    ],
)
def test_it_keeps_the_rows_that_duckdb_and_polars_keep(source, keys):
    found = fm.read(source).dedup(*keys)
    assert ids(found) == by_duckdb(keys)
    assert found.count() == len(ids(found))
    frame = pl.from_arrow(TABLE).with_columns(pl.col("meta").struct["url"].alias("meta.url"))
    expected = frame.unique(keys, keep="first", maintain_order=True).drop("meta.url")
    assert repr(found.to_arrow().to_pylist()) == repr(expected.to_dicts())


def test_it_takes_patterns_and_with_no_columns_compares_whole_rows(source):
    assert ids(fm.read(source).dedup("part_*")) == by_duckdb(["part_a", "part_b"])
    rest = fm.read(source).drop("id", "text")
    assert rest.dedup().count() == len(by_duckdb(TABLE.column_names[2:])) < ROWS
    with pytest.raises(fm.FeedmillError, match='no column "txet".*"text"'):
        rest.rename({"x": "text"}).dedup("txet")
    with pytest.raises(fm.FeedmillError, match="no columns to compare"):
        rest.dedup([])


def test_it_compares_every_type():
    once = every_type()
    table = pa.concat_tables([once, once[1:], once]).append_column("id", [range(8)])
    for name in once.column_names:
        assert ids(fm.read(table).dedup(name)) == ([0] if name == "null" else [0, 1, 2]), name


def test_lists_of_values_with_no_bytes_differ_by_their_lengths():
    lists = pa.array([[b""], [], [b"", b""], [b""]], pa.list_(pa.binary(0)))
    assert fm.read(pa.table({"c": lists})).dedup().count() == 3


def test_no_cut_of_files_and_no_number_of_workers_changes_the_result(tmp_path, monkeypatch):
    for number, (start, stop) in enumerate([(0, 1), (1, 1), (1, 65), (65, 2_000), (2_000, ROWS)]):
        write_parquet(tmp_path / f"in/{number}.parquet", TABLE[start:stop], 64 * number + 1)
    for workers in (1, 4):
        dataset = fm.read(tmp_path / "in").dedup("text")
        dataset.write(tmp_path / f"{workers}", shards=7, workers=workers)
        assert ids(fm.read(tmp_path / f"{workers}")) == FIRST_TEXTS
    assert contents(tmp_path / "1") == contents(tmp_path / "4")
    for rows in (7, 64, 5_000):
        monkeypatch.setattr(sizes, "MOST_BATCH_ROWS", rows)
        assert ids(dataset) == ids(fm.read(TABLE).dedup("text")) == FIRST_TEXTS


def test_it_goes_by_the_rows_and_the_order_that_earlier_steps_give(source, tmp_path):
    kept = fm.read(source).filter((pc.field("id") > 700) & (pc.field("part_a") != "a"))
    kept.dedup("text").write(tmp_path / "out", shards=3)
    assert ids(fm.read(tmp_path / "out")) == by_duckdb(["text"], "id > 700 AND part_a != 'a'")
    shuffled = fm.read(source).shuffle()
    expected = pl.from_arrow(shuffled.to_arrow()).unique("text", keep="first", maintain_order=True)
    assert ids(shuffled.dedup("text")) == expected["id"].to_list()
    twice = fm.read(source).dedup("text").dedup("tokens")
    assert ids(twice) == by_duckdb(["tokens"], f"id IN {FIRST_TEXTS}")
    assert ids(fm.read(source).filter(pc.field("id") < 0).dedup("text")) == []
    assert fm.read(TABLE[:0]).dedup().write(tmp_path / "empty").rows == 0


def test_a_stream_is_read_once(tmp_path):
    fm.read(TABLE.to_reader(100)).dedup("text").write(tmp_path / "out")
    assert ids(fm.read(tmp_path / "out")) == FIRST_TEXTS
    dataset = fm.read(TABLE.to_reader(100)).dedup("text").map(lambda batch: batch)
    assert dataset.head(3)["id"].to_pylist() == FIRST_TEXTS[:3]
    assert ids(dataset) == ids(dataset) == FIRST_TEXTS


def test_one_warning_says_how_many_went(source, tmp_path):
    def warned(work):
        with warnings.catch_warnings(record=True, action="always") as caught:
            work()
        return [str(each.message) for each in caught]

    gone, dataset = ROWS - len(FIRST_TEXTS), fm.read(source).dedup("text")
    message = (
        f"dedup dropped {gone:,} of 3,000 rows ({gone / ROWS:.1%}), which are equal to an earlier "
        'one in "text".'
    )
    assert warned(lambda: (dataset.count(), dataset.to_arrow())) == [message]
    assert warned(lambda: dataset.vocab("kind").shuffle().write(tmp_path / "out")) == [message]
    assert warned(fm.read(source).dedup("id").count) == []


def test_the_warnings_of_earlier_steps_are_counted_once(source):
    side = pa.table({"id": range(10, ROWS), "side": range(10, ROWS)})
    with pytest.warns(fm.FeedmillWarning, match=r"\b10\b") as caught:
        fm.read(source).lookup(side, "id").dedup("side", "id").to_arrow()
    assert len(caught) == 1


def test_a_later_error_names_the_row_of_the_file(source):
    row = next(each for each in FIRST_TEXTS if each > 2_000)
    spoiled = TABLE.append_column("n", [(np.arange(ROWS) == row) * 999])
    write_parquet(source, spoiled, 333)
    with pytest.raises(fm.FeedmillError, match=f"in.parquet, row {row + 1:,}: "):
        fm.read(source).filter(pc.field("id") != 2_000).dedup("text").cast({"n": "int8"}).to_arrow()


def with_text_changed(dataset, rows):
    """In those of `rows` that the list holds when they are read."""

    def change(batch):
        is_changed = pc.is_in(batch["id"], pa.array(rows, pa.int64()))
        return batch.set_column(1, "text", pc.if_else(is_changed, "new", batch["text"]))

    return dataset.map(change, version=1)


@pytest.mark.parametrize("row", [0, 49, 63, 64, 332, 333, 700, FIRST_TEXTS[-1]])
def test_a_row_whose_key_has_changed_since_the_pass_is_never_given(source, row):
    dataset = with_text_changed(fm.read(source), changed := []).dedup("text").select("id")
    assert ids(dataset) == FIRST_TEXTS
    changed.append(row)
    given = []
    with pytest.raises(fm.FeedmillError, match="in.parquet: the rows are not those that dedup"):
        given.extend(each for batch in dataset.batches() for each in batch["id"].to_pylist())
    assert all(each < row for each in given)


def test_a_map_that_reorders_rows_anew_is_an_error(source, tmp_path):
    rng = np.random.default_rng(0)
    dataset = fm.read(source).map(lambda batch: batch.take(rng.permutation(len(batch))))
    with pytest.raises(fm.FeedmillError, match="not those that dedup compared"):
        dataset.dedup("text").write(tmp_path / "out", shards=40)
    assert not list((tmp_path / "out").rglob("*.parquet"))
    dataset.write(tmp_path / "first")
    assert fm.read(tmp_path / "first").dedup("text").count() == len(FIRST_TEXTS)


KILLED = """
import os, signal, sys
import feedmill as fm
from feedmill.writing import write
from tests.steps.test_dedup import with_text_changed

def record_and_die(*arguments, record=write.record_shard):
    record(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

write.record_shard = record_and_die
rows = with_text_changed(fm.read(sys.argv[1]), [])
rows.dedup("text").write(sys.argv[2], shards=5, workers=1)
"""


@pytest.mark.slow
def test_a_killed_write_resumes_unless_the_keys_have_changed(source, tmp_path):
    def write(dest, changed):
        with_text_changed(fm.read(source), changed).dedup("text").write(dest, shards=5)

    dest = tmp_path / "out"
    assert (
        subprocess.run([sys.executable, "-c", KILLED, source, dest]).returncode == -signal.SIGKILL
    )
    (finished,) = {path.stat().st_ino for path in dest.rglob("0-0-*.shard")}
    with pytest.raises(fm.FeedmillError, match="cannot resume"):
        write(dest, [5])
    write(dest, [])
    assert min(dest.glob("part-*")).stat().st_ino == finished
    assert ids(fm.read(dest)) == FIRST_TEXTS


def test_a_loader_announces_the_pass_and_resumes_on_other_ranks(source):
    def loader(key="text", **options):
        dataset = fm.read(source).dedup(key)
        return fm.Loader(dataset, 16, columns=["id"], shuffle=True, framework="numpy", **options)

    with pytest.warns(fm.FeedmillWarning) as caught:
        first = loader()
    assert "counting the rows that the dedup keeps" in str(caught[0].message)
    batches = iter(first)
    seen = [each for _ in range(9) for each in next(batches)["id"].tolist()]
    state = json.loads(json.dumps(first.state_dict()))
    for rank in range(2):
        later = loader(rank=rank, world_size=2, even=False)
        later.load_state_dict(state)
        seen += [each for batch in later for each in batch["id"].tolist()]
    assert sorted(seen) == FIRST_TEXTS
    with pytest.raises(fm.FeedmillError, match="made for other data"):
        loader("tokens").load_state_dict(state)


def test_it_can_be_sent_to_another_process_once_it_has_counted(source):
    dataset = fm.read(source).dedup("text")
    dataset.count()
    assert ids(pickle.loads(pickle.dumps(dataset))) == FIRST_TEXTS


def test_a_preprocessor_leaves_it_out(source, tmp_path):
    fm.read(source).select("text", "part_a").dedup("text").vocab("part_a").write(tmp_path / "out")
    preprocessor = fm.Preprocessor.load(tmp_path / "out")
    assert preprocessor.apply(source).count() == ROWS


def test_chats_keep_their_json_text_through_it(tmp_path):
    from tests.chats import said, save_model

    def chat(**arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"messages": [said("user", "a"), said("assistant", "b") | {"tool_calls": [call]}]}

    def tokens(name, chats, step):
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in chats))
        return step(fm.read(tmp_path / name)).tokenize("messages", model).to_arrow()

    model = save_model(tmp_path, "{% for m in messages %}{{ m | tojson }}{% endfor %}")
    one, two = chat(b=1, a=2), chat(a=2.5)
    expected = tokens("distinct.jsonl", [one, two], lambda rows: rows)
    assert tokens("all.jsonl", [one, one, two, one], fm.Dataset.dedup) == expected


def test_the_flag_applies_after_fills_and_before_hashes_and_a_split(source, tmp_path, feedmill):
    flags = ["--split", "a=0.5,b=0.5", "--hash", "part_b", "--buckets", "1", "--dedup", "part_*"]
    status, _, err = feedmill(
        "convert", source, tmp_path / "out", *flags, "--fill-null", "part_a=a"
    )
    found = [each for part in "ab" for each in ids(fm.read(tmp_path / "out" / part))]
    assert (status, sorted(found)) == (0, by_duckdb(["coalesce(part_a, 'a')", "part_b"]))
    assert "warning: dedup dropped 2,985 of 3,000 rows (99.5%)" in err


def test_with_like_the_flag_compares_the_input_before_unknown_values_merge(
    source, tmp_path, feedmill
):
    fm.read(TABLE[:20]).select("id", "text").vocab("text").write(tmp_path / "train")
    flags = ["--like", tmp_path / "train", "--dedup", "text"]
    assert feedmill("convert", source, tmp_path / "out", *flags)[0] == 0
    assert ids(fm.read(tmp_path / "out")) == FIRST_TEXTS
    assert fm.Preprocessor.load(tmp_path / "out").apply(TABLE[:20]).count() == 20


def test_the_parts_of_a_split_share_one_pass(source, tmp_path, feedmill, monkeypatch):
    passes, find = [], first_rows.FirstRows.find
    monkeypatch.setattr(first_rows.FirstRows, "find", lambda *a: passes.append(a) or find(*a))
    flags = ["--dedup", "text", "--split", "a=0.5,b=0.3,c=0.2"]
    assert feedmill("convert", source, tmp_path / "out", *flags)[0] == 0
    assert len(passes) == 1
