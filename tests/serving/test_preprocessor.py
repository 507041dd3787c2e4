"""What a Preprocessor holds, and how it is stored."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm

RAW = pa.table(
    {
        "clicked": [row % 2 for row in range(60)],
        "user": [f"u{row * row % 11}" for row in range(60)],
        "price": [None if row % 9 == 0 else row / 7 for row in range(60)],
        "day": [row // 20 for row in range(60)],
    }
)
ROWS = RAW.to_pylist()
load = fm.Preprocessor.load


def fitted(rows):
    return fm.read(rows).fill_null({"price": 0}).normalize("price").vocab("user")


@pytest.fixture
def train(tmp_path):
    fitted(RAW).write(tmp_path / "train")
    return tmp_path / "train"


def rows_in(source):
    return fm.read(source).to_arrow().to_pylist()


def without(key, row):
    return {name: value for name, value in row.items() if name != key}


def edit_manifest(folder, change):
    content = json.loads((folder / "_manifest.json").read_text())
    change(content)
    (folder / "_manifest.json").write_text(json.dumps(content))


def test_steps_that_choose_rows_are_left_out_with_the_columns_that_only_they_read(tmp_path):
    chosen = fm.read(RAW).filter(pc.field("day") < 2).drop("day").split({"a": 0.9, "b": 0.1})["a"]
    chosen.sample({0: 0.5}, per="clicked", weight="w").vocab("user").shuffle().write(tmp_path)
    pre = load(tmp_path, drop="clicked")
    assert pre.inputs == pa.schema({"user": pa.string(), "price": pa.float64()})
    assert pre.schema.names == ["user", "price", "w"]
    assert pre.row({"user": "new", "price": 1}) == {"user": 0, "price": 1.0, "w": 1.0}
    assert pre.apply(RAW.drop_columns("day")).to_arrow()["w"].to_pylist() == [1.0] * len(RAW)
    only_weight = load(tmp_path, drop=["clicked", "user", "price"])
    assert only_weight.batch([{}, {}]).to_pydict() == {"w": [1.0, 1.0]}


def test_validation_rows_never_reach_a_fit(train, tmp_path):
    prices = np.array(RAW["price"].fill_null(0))
    later = pa.table({"user": ["u1", "new"], "price": [1000, 2000], "day": [3, 3]})
    with pytest.warns(fm.FeedmillWarning, match='"user": 50% of the values .* unknown'):
        manifest = load(train, drop="clicked").apply(later).write(tmp_path / "val")
    found = fm.read(tmp_path / "val").to_arrow()
    assert found["user"].to_pylist() == [rows_in(train)[1]["user"], 0]
    assert np.allclose(found["price"], (np.array([1000, 2000]) - prices.mean()) / prices.std())
    assert manifest.vocab_sizes == fm.read(train).vocab_sizes == load(train).vocab_sizes


def test_a_write_with_other_fits_is_another_write(train, tmp_path):
    load(train).apply(RAW).write(tmp_path / "val")
    load(train).apply(RAW).write(tmp_path / "val")
    fitted(RAW[:30]).write(train, overwrite=True)
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        load(train).apply(RAW).write(tmp_path / "val")


def test_a_later_files_ids_stay_text_though_they_look_like_numbers(tmp_path):
    (tmp_path / "0.csv").write_text("id,n\n1e5,0.5\nabc,1\n10,2\nab,1\nb,1\n")
    (tmp_path / "1.csv").write_text("n,id\n3,1e5\n4,10\n")
    fm.read(tmp_path / "0.csv").vocab("id").write(tmp_path / "train")
    pre = load(tmp_path / "train")
    for source in (tmp_path / "1.csv", fm.read(tmp_path / "1.csv")):
        found = pre.apply(source).to_arrow()
        assert (found.schema, pre.decode("id", found["id"])) == (pre.schema, ["1e5", "10"])
    with pytest.raises(fm.FeedmillError, match='"id" is double, .*\nRead its .* types='):
        pre.apply(fm.read(tmp_path / "1.csv").shuffle()).to_arrow()
    assert pre.apply(fm.read(tmp_path / "1.csv", types={"id": "string"}).shuffle()).count() == 2


def test_apply_refuses_data_that_lacks_a_column_or_holds_ids_already(train):
    with pytest.raises(fm.FeedmillError, match='there is no column "price".*\n.*drop='):
        load(train).apply(RAW.drop_columns("price"))
    with pytest.raises(fm.FeedmillError, match='holds ids in "user" already'):
        load(train).apply(train)


def test_other_rows_may_have_more_categories_than_the_fitted_ones_type_numbers(tmp_path):
    fm.read(RAW.to_pandas().astype({"user": "category"})).vocab("user").write(tmp_path)
    many = pa.table({"user": [f"u{number}" for number in range(300)]})
    pre = load(tmp_path, drop=["clicked", "price", "day"])
    with pytest.warns(fm.FeedmillWarning, match="unknown"):
        assert pre.apply(many).to_arrow().equals(pa.table(pre.batch(many)))


@pytest.mark.filterwarnings("ignore:TFRecord stores floats")
@pytest.mark.parametrize("form", ["parquet", "tfrecord", "csv"])
def test_it_holds_the_steps_of_every_rewrite_once_their_folders_are_gone(form, tmp_path):
    fm.read(RAW).vocab("user").write(tmp_path / "a", format=form, shards=2)
    again = fm.read(tmp_path / "a", columns=["price", "user"], types={"user": "int16"})
    again.rename({"price": "cost"}).normalize("cost").write(tmp_path / "b")
    fm.read(tmp_path / "b").cross("user", "user", into="x", buckets=9).write(tmp_path / "c")
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    pre = load(tmp_path / "c")
    assert [pre.row(row) for row in ROWS] == rows_in(tmp_path / "c")
    assert pre.decode("user", pre.batch(RAW)["user"]) == RAW["user"].to_pylist()


def test_outputs_of_one_preprocessor_keep_it_when_they_are_rewritten_together(train, tmp_path):
    load(train).save(tmp_path / "saved")
    load(tmp_path / "saved").apply(RAW.append_column("other", RAW["day"])).write(tmp_path / "val")
    fm.read(train).shuffle().write(tmp_path / "copy", format="arrow")
    fm.read([train, tmp_path / "val"]).write(tmp_path / "both")
    fm.read([tmp_path / "both", train]).write(tmp_path / "all")
    assert load(tmp_path / "all").batch(RAW).to_pylist() == rows_in(train)

    fm.read(RAW).vocab("user", min_count=2).write(tmp_path / "a")
    fm.read(RAW).vocab(using=tmp_path / "a").write(tmp_path / "b")
    fm.read([tmp_path / "a", tmp_path / "b"]).write(tmp_path / "ab")
    assert load(tmp_path / "ab").batch(RAW).to_pylist() == rows_in(tmp_path / "a")


def test_a_rewrite_of_outputs_with_different_fits_has_none_and_says_why(tmp_path):
    fm.read(RAW).normalize("price").write(tmp_path / "a")
    fm.read(RAW[:9]).normalize("price").write(tmp_path / "b")
    pq.write_table(fm.read(tmp_path / "a").to_arrow(), tmp_path / "raw.parquet")
    for other in ("b", "raw.parquet"):
        fm.read([tmp_path / "a", tmp_path / other]).write(tmp_path / "both", overwrite=True)
        fm.read(tmp_path / "both").vocab("user").write(tmp_path / "again", overwrite=True)
        for folder in ("both", "again"):
            with pytest.raises(fm.FeedmillError, match="has no Preprocessor, since .*other fits"):
                load(tmp_path / folder)


def test_plain_copies_count_as_raw_data(tmp_path):
    fm.read(RAW).write(tmp_path / "a")
    fm.read(RAW).filter(pc.field("day") > 0).shuffle().write(tmp_path / "b")
    pq.write_table(RAW.drop_columns("day"), tmp_path / "c.parquet")
    assert load(tmp_path / "a").row(ROWS[1]) == ROWS[1]
    fitted([tmp_path / name for name in ("a", "b", "c.parquet")]).write(tmp_path / "out")
    assert load(tmp_path / "out").batch(RAW).to_pylist() == rows_in(tmp_path / "out")[:60]


def test_an_older_output_and_its_rewrites_have_none_until_it_is_written_again(tmp_path):
    fm.read(RAW).vocab("user").write(old := tmp_path / "old")
    edit_manifest(old, lambda content: [content.pop(key) for key in ("preprocessor", "fitted")])
    fm.read(old).log1p("price").write(tmp_path / "rewrite")
    for folder in (old, tmp_path / "rewrite"):
        with pytest.raises(fm.FeedmillError, match="an earlier Feedmill.*\n.*overwrite=True"):
            load(folder)
    fm.read(RAW).vocab("user").write(old, overwrite=True)
    fm.read(old).log1p("price").write(tmp_path / "rewrite", overwrite=True)
    assert load(tmp_path / "rewrite").batch(RAW).to_pylist() == rows_in(tmp_path / "rewrite")


def test_a_column_from_folders_names_must_be_dropped(train, tmp_path):
    for part in range(2):
        load(train).apply(RAW).write(tmp_path / f"lake/part={part}")
    fm.read(tmp_path / "lake").write(tmp_path / "out")
    with pytest.raises(fm.FeedmillError, match='got "part" from .*\n.*drop="part"'):
        load(tmp_path / "out")
    assert load(tmp_path / "out", drop="part").batch(RAW).to_pylist() == rows_in(train)


def test_it_ends_before_pack(tmp_path):
    samples = fm.read(pa.table({"words": [["a", "b"], ["b"]]})).vocab("words")
    samples.pack({"words": 4}).rename({"words": "ids"}).write(tmp_path / "a")
    fm.read(tmp_path / "a").hash("ids").write(tmp_path / "b")
    for folder in "ab":
        assert load(tmp_path / folder).row({"words": ["b", "a"]}) == {"words": [1, 2]}


def doubled(batch):
    return batch.append_column("twice", pc.multiply(batch["price"], 2))


def leaked(batch):
    return batch.append_column("leak", pc.add(batch["clicked"], batch["day"]))


def test_functions_are_given_again_in_order(tmp_path):
    fm.read(RAW).vocab("user").map(doubled).map(leaked).normalize("twice").write(tmp_path)
    pre = load(tmp_path, maps=[doubled, leaked])
    assert [pre.row(row) for row in ROWS] == rows_in(tmp_path) == rows_in(pre.apply(RAW))
    assert pre.vocab_sizes == {"user": 7}
    assert pickle.loads(pickle.dumps(pre)).batch(RAW).equals(pre.batch(RAW))
    with pytest.raises(
        fm.FeedmillError, match='2 map steps, .* 0 functions.\n.*"doubled", "leaked"'
    ):
        load(tmp_path)
    with pytest.raises(fm.FeedmillError, match="out of order"):
        load(tmp_path, maps=[leaked, doubled])
    with pytest.warns(fm.FeedmillWarning, match='function "leaked", and is given "doubled"'):
        wrong = load(tmp_path, maps=[doubled, doubled])
    with pytest.raises(fm.FeedmillError, match="returned the columns"):
        wrong.row(ROWS[0])


def test_a_function_gets_all_its_columns_though_drop_names_one(tmp_path):
    fm.read(RAW).map(leaked).write(tmp_path)
    pre = load(tmp_path, drop="clicked", maps=[leaked])
    assert pre.row(ROWS[1]) == without("clicked", rows_in(tmp_path)[1])
    with pytest.raises(fm.FeedmillError, match='"clicked" is missing.\nSend it, with None'):
        pre.row(without("clicked", ROWS[1]))


def test_raw_values_that_no_output_needs_are_not_stored_with_it(tmp_path):
    side = pa.table({"day": range(3), "name": [*"abc"], "secret": ["hush"] * 3})
    first = fm.read(RAW).lookup(side, "day").drop("secret").vocab("user", "name")
    first.cross("name", "day", into="x", buckets=9).write(tmp_path / "a")
    fm.read(tmp_path / "a").map(doubled).write(tmp_path / "all")
    fm.read(tmp_path / "a", columns=["x", "price"]).map(doubled).write(tmp_path / "b")
    fm.read(tmp_path / "a").select("price").write(tmp_path / "c")
    for folder, held in {"all": [b"u9", b"abc"], "b": [b"abc"], "c": []}.items():
        pre = load(tmp_path / folder, maps=[doubled] * (folder != "c"))
        assert pre.batch(ROWS).to_pylist() == rows_in(pre.apply(RAW)) == rows_in(tmp_path / folder)
        pre.save(tmp_path / "saved")
        tables = (tmp_path / "saved").read_bytes().rpartition(b'"checksum"')[2]
        assert [text for text in (b"u9", b"abc", b"hush") if text in tables] == held


def test_a_new_sample_takes_the_place_of_the_saved_ones_weights(tmp_path):
    def sampled(rows):
        return rows.sample({0: 0.5}, per="clicked", weight="w")

    sampled(fm.read(RAW)).bucketize("price", quantiles=3, into="b").write(tmp_path / "a")
    sampled(load(tmp_path / "a").apply(RAW)).write(tmp_path / "b")
    assert fm.read(tmp_path / "b").to_arrow().equals(fm.read(tmp_path / "a").to_arrow())
    fm.read([tmp_path / "a", tmp_path / "b"]).write(tmp_path / "both")
    assert load(tmp_path / "both").row(ROWS[0])["w"] == 1
    with pytest.raises(fm.FeedmillError, match="cannot go into a column"):
        sampled(sampled(fm.read(RAW)))


@pytest.mark.filterwarnings("ignore:TFRecord stores floats")
def test_floats_are_rounded_after_a_plain_copy_as_tfrecord(tmp_path):
    fm.read(pa.table({"f": [0.7]})).write(tmp_path / "a", format="tfrecord")
    fm.read(tmp_path / "a").bucketize("f", boundaries=[0.7]).write(tmp_path / "b")
    assert [load(tmp_path / "b").row({"f": 0.7})] == rows_in(tmp_path / "b") == [{"f": 0}]


def test_a_later_file_is_parsed_with_the_types_of_training(tmp_path):
    (tmp_path / "0.csv").write_text("p,d,other\n1.5,0.123456789012345678,1\nnan,1,2\n")
    (tmp_path / "1.csv").write_text("p,d\nNA,0.123456789012345678\n")
    (tmp_path / "2.csv").write_text("p,d\nnan,1\n2,1\n")
    raw = fm.read(tmp_path / "0.csv", types={"d": "decimal(38,18)"})
    raw.fill_null({"p": 0}).drop("other").write(tmp_path / "out")
    pre = load(tmp_path / "out")
    assert rows_in(pre.apply(tmp_path / "1.csv")) == [rows_in(tmp_path / "out")[0] | {"p": 0}]
    assert np.isnan(rows_in(pre.apply(tmp_path / "2.csv"))[0]["p"])


def test_apply_takes_and_refuses_the_frames_that_batch_does(tmp_path):
    fm.read(pa.table({"u": ["nan"], "i": [2**53]})).vocab("u", "i").write(tmp_path)
    pre, blank = load(tmp_path), pd.DataFrame({"u": [np.nan] * 2, "i": [2**53] * 2, "z": [1, "a"]})
    assert rows_in(pre.apply(blank)) == pre.batch(blank).to_pylist() == [{"u": 0, "i": 1}] * 2
    for column, values, message in [
        ("i", [None, 2**53 + 1], 'row 2: column "i" holds .* any of several integers'),
        ("u", [None, 7], 'row 2: column "u" is double, and the Preprocessor takes string'),
        ("i", [1, 2.5], 'row 2: column "i" holds 2.5, .*\n.*fit the steps again'),
    ]:
        frame = blank.assign(**{column: pd.Series(values)})
        for call in (pre.batch, lambda given: pre.apply(given).to_arrow()):
            with pytest.raises(fm.FeedmillError, match=message):
                call(frame)


def test_applying_it_to_its_own_output_gets_a_warning(tmp_path):
    fm.read(RAW).normalize("price").write(tmp_path)
    with pytest.warns(fm.FeedmillWarning, match="a second time"):
        load(tmp_path).apply(tmp_path)


def test_how_a_format_names_a_lists_items_makes_no_other_preprocessor(tmp_path):
    table = pa.table({"l": [[1]], "m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))})
    pq.write_table(table, tmp_path / "raw.parquet")
    for name, source in {"a": table, "b": tmp_path / "raw.parquet"}.items():
        fm.read(source).vocab("l").write(tmp_path / name)
    fm.read([tmp_path / "a", tmp_path / "b"]).write(tmp_path / "both")
    assert load(tmp_path / "both").row({"l": [1], "m": {}}) == {"l": [1], "m": []}


def test_a_rewrite_gets_its_preprocessor_once_the_sources_tables_are_restored(train, tmp_path):
    (file,) = train.glob("_fitted-*")
    file.rename(tmp_path / "aside")
    with pytest.warns(fm.FeedmillWarning, match="will have no Preprocessor"):
        fm.read(train).write(tmp_path / "copy")
    (tmp_path / "aside").rename(file)
    fm.read(train).write(tmp_path / "copy", overwrite=True)
    assert load(tmp_path / "copy").batch(RAW).to_pylist() == rows_in(train)


def test_decode_keeps_the_shape_and_refuses_what_is_no_id(tmp_path):
    table = pa.table({"label": ["cat", "dog", "dog"], "n": [7, 7, -1], "h": ["a", "b", "c"]})
    fm.read(table).vocab("label", "n").hash("h").rename({"n": "m"}).write(tmp_path)
    pre = load(tmp_path, drop="label")
    assert pre.decode("label", np.array([[2, 0], [1, 1]])) == [["cat", None], ["dog", "dog"]]
    assert (pre.decode("m", 2), pre.decode("m", []), pre.decode("m", [None])) == (-1, [], [None])
    for ids in ([3], [-1], [1.0], "1"):
        with pytest.raises(fm.FeedmillError, match='is no id of column "m".\nGive .* 0 to 2'):
            pre.decode("m", ids)
    with pytest.raises(fm.FeedmillError, match="holds no ids that a vocab step"):
        pre.decode("h", [1])


def test_a_saved_file_stands_alone_and_may_be_replaced_under_a_server(train, tmp_path):
    expected = [without("clicked", row) for row in rows_in(train)]
    load(train, drop="cl*").save(path := tmp_path / "new/folder/features")
    serving = load(path)
    fitted(RAW[:5]).write(train, overwrite=True)
    load(train).save(path)
    shutil.rmtree(train)
    assert [each.name for each in path.parent.iterdir()] == ["features"]
    assert serving.batch(ROWS).to_pylist() == expected
    assert pickle.loads(pickle.dumps(serving)).batch(ROWS).to_pylist() == expected
    assert load(path).vocab_sizes == {"user": 6}


def test_many_threads_may_call_it(train):
    pre, expected = load(train), rows_in(train)
    calls = [lambda: list(map(pre.row, ROWS))]
    calls += [lambda form=form: pre.batch(form).to_pylist() for form in (ROWS, RAW)]
    with ThreadPoolExecutor(8) as pool:
        assert all(each == expected for each in pool.map(lambda call: call(), calls * 50))


def test_no_damage_to_a_saved_file_goes_unseen(train, tmp_path):
    load(train).save(tmp_path / "saved")
    content = (tmp_path / "saved").read_bytes()
    for at in range(0, len(content), 37):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]):
            (path := tmp_path / f"{at}-{len(damaged)}").write_bytes(damaged)
            with pytest.raises(fm.FeedmillError, match=f"{path} is (damaged|not a saved)"):
                load(path)


@pytest.mark.parametrize("damage", ["tables", "missing", "steps"])
def test_damage_in_a_folder_is_reported_and_keeps_no_row_unread(damage, train, tmp_path, feedmill):
    expected, (file,) = rows_in(train), train.glob("_fitted-*")
    if damage == "steps":
        edit_manifest(train, lambda content: content["preprocessor"]["steps"].pop())
    else:
        file.unlink() if damage == "missing" else file.write_bytes(file.read_bytes()[::-1])
    name = "_manifest.json" if damage == "steps" else file.name
    with pytest.raises(fm.FeedmillError, match=name):
        load(train)
    status, out, errors = feedmill("verify", train)
    assert (status, name in out + errors) == (1, True)
    with pytest.warns(fm.FeedmillWarning, match="will have no Preprocessor"):
        fm.read(train).write(tmp_path / "copy")
    assert rows_in(tmp_path / "copy") == expected
    fitted(RAW).write(train, overwrite=True)
    fm.read(train).write(tmp_path / "copy", overwrite=True)
    assert load(tmp_path / "copy").batch(RAW).to_pylist() == expected


def test_an_overwrite_leaves_no_old_tables(train):
    fm.read(RAW).write(train, overwrite=True)
    assert sorted(each.name[:5] for each in train.iterdir()) == ["_mani", "part-"]


def test_what_is_no_preprocessor_is_refused(train, tmp_path):
    for path, message in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "holds no finished dataset"),
        (train / "_manifest.json", "is not a saved Preprocessor"),
        (7, "must name a folder or a file"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            load(path)
    with pytest.raises(fm.FeedmillError, match='no column "clickd". Did you mean "clicked"'):
        load(train, drop="clickd")
    with pytest.raises(fm.FeedmillError, match="would leave no columns"):
        load(train, drop="*")
    with pytest.raises(fm.FeedmillError, match="is a folder"):
        load(train).save(tmp_path)
