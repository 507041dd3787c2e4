"""The daily job's steps must be the dataset's, and take its fits."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests import chats
from tests.tables import contents

STORED = Path(__file__).parents[1] / "stored"
ONE = pa.table({"user": [*"aabc"], "item": [*"xyyy"], "price": [1.0, 2.0, 3.0, 6.0]})
TWO = pa.table({"user": [*"dcd"], "item": [*"zxx"], "price": [3.0, 100.0, 0.0]})
THREE = pa.table({"user": [*"ea"], "item": [*"xx"], "price": [5.0, 5.0]})


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(name, folder="out"):
    return fm.read(folder).to_arrow()[name].to_pylist()


def assert_serves(*days, folder="out", **options):
    """The Preprocessor gives every day's raw rows what the shards hold."""
    served = fm.Preprocessor.load(folder, **options)
    assert pa.table(served.batch(pa.concat_tables(days))).equals(fm.read(folder).to_arrow())
    assert served.vocab_sizes == fm.read(folder).vocab_sizes


def fitted(rows):
    rows = fm.read(rows).bucketize("price", quantiles=2, into="{}_bin")
    return rows.normalize("price").vocab("user", "item")


def test_fitted_steps_take_the_datasets_fits_and_write_none_again():
    fitted(ONE).write("out")
    before = contents(Path("out"))
    with pytest.warns(fm.FeedmillWarning, match=r"unknown to the vocabulary in out"):
        manifest = fitted(TWO.select([2, 1, 0])).write("out", append=True)
    assert column("user")[4:] == [0, 3, 0]
    assert column("price")[4] == 0.0
    assert manifest.vocab_sizes == {"user": 4, "item": 3, "price_bin": 2}
    assert_serves(ONE, TWO)
    new = contents(Path("out")).keys() - before.keys()
    assert {str(name).partition("/")[0][:4] for name in new} == {"part", "_par"}


def crossed(rows, **options):
    rows = fm.read(rows).vocab("user", "item", **options)
    return rows.cross("user", "item", into="pair", buckets=1000).hash("item", buckets=50)


@pytest.mark.parametrize("shared", [False, True])
def test_an_extension_keeps_every_id_and_all_that_is_made_from_it(shared):
    sizes = crossed(ONE, shared=shared).write("out", append=True).vocab_sizes
    first, tables = fm.read("out").to_arrow(), fm.Preprocessor.load("out")
    shutil.copytree("out", "then")
    for day in (TWO, THREE):
        job = crossed(day, extend="out", shared=shared)
        manifest = job.write("out", append=True)
        # Its `extend` is stale now, but it has nothing to add.
        assert job.write("out", append=True).rows == manifest.rows
    assert fm.read("out").to_arrow()[:4].equals(first)
    assert manifest.vocab_sizes == sizes | {"user": sizes["user"] + 2 + shared}
    assert_serves(ONE, TWO, THREE)
    assert len(list(Path("out/_vocab").iterdir())) == (1 if shared else 2)
    assert fm.read(["out", "then"]).vocab_sizes == manifest.vocab_sizes
    assert fm.read("out", as_of=1).vocab_sizes == tables.vocab_sizes
    crossed(ONE[:1], shared=shared).write("out", append=True)
    crossed(TWO[:1], using="out").write("out", append=True)
    assert_serves(ONE, TWO, THREE, ONE[:1], TWO[:1])


def test_a_vocabulary_of_what_is_made_from_growing_ids_grows_too():
    for day, saved in ((ONE, None), (TWO, "out"), (THREE, "out")):
        rows = crossed(day, extend=saved).vocab("pair", extend=saved)
        manifest = rows.write("out", append=True)
    assert manifest.vocab_sizes["pair"] == len(set(column("pair"))) + 1 == 9
    assert_serves(ONE, TWO, THREE)


def test_an_extension_with_no_new_value_still_counts():
    fm.read(ONE).vocab("user").write("out")
    fm.read(ONE[:1]).vocab(extend="out").write("out", append=True)
    (file,) = Path("out/_vocab").iterdir()
    assert fm.read(file).to_arrow()["count"].to_pylist() == [3, 1, 1]


@pytest.mark.parametrize("option", ["extend", "using"])
def test_a_vocabulary_that_is_not_the_datasets_is_an_error(option):
    fm.read(ONE).vocab("user").write("out")
    fm.read(TWO).vocab("user").write("other")
    stale = fm.read(THREE).vocab(**{option: "out"})
    fm.read(TWO).vocab(extend="out").write("out", append=True)
    before = contents(Path("out"))
    for rows in (stale, fm.read(THREE).vocab(**{option: "other"})):
        with pytest.raises(fm.FeedmillError, match='vocabulary of "user" .* is not the one'):
            rows.write("out", append=True)
    assert contents(Path("out")) == before


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            lambda r: r.hash("user", buckets=11).vocab("item"),
            r'step 1, hash, has buckets={"user": 10}',
        ),
        (lambda r: r.hash("user", buckets=10), "step 2 is vocab there, and missing here"),
        (lambda r: r.vocab("item"), "step 1 is hash there, and vocab here"),
        (lambda r: r.hash("user", buckets=10).vocab("item", min_count=2), "min_count=1 there"),
        (
            lambda r: r.hash("user", buckets=10).vocab("item").shuffle(),
            "missing there, and shuffle",
        ),
    ],
)
@pytest.mark.parametrize("day", [ONE, TWO])
def test_other_steps_are_an_error_that_names_the_first_difference(other, message, day):
    fm.read(ONE).hash("user", buckets=10).vocab("item").write("out")
    with pytest.raises(fm.FeedmillError, match=message):
        other(fm.read(day)).write("out", append=True)


def test_a_map_must_have_its_version():
    def job(rows, version):
        return fm.read(rows).vocab("item").map(lambda batch: batch, version=version)

    job(ONE, 1).write("out")
    with pytest.raises(fm.FeedmillError, match='version="1" there, and "2" here'):
        job(THREE, 2).write("out", append=True)
    assert job(ONE[1:], 1).write("out", append=True).vocab_sizes == {"item": 3}


def test_steps_that_choose_rows_see_the_new_rows_alone():
    def job(rows):
        rows = fm.read(rows).filter(pc.field("n") >= 0).dedup().sample(0.5, weight="w")
        return rows.split({"a": 0.7, "b": 0.3})["a"].shuffle(3)

    days = [pa.table({"n": range(start, start + 200)}) for start in (-5, 100)]
    for day in days:
        job(day).write("out", append=True)
    assert fm.read("out").to_arrow().equals(pa.concat_tables(job(day).to_arrow() for day in days))


def test_a_preprocessors_rows_may_be_appended_while_it_is_the_datasets():
    def job(rows, **options):
        rows = fm.read(rows).filter(pc.field("price") > 0).normalize("price")
        return rows.vocab("user", **options)

    job(ONE).write("out")
    job(THREE).write("other")
    earlier = fm.Preprocessor.load("out")
    earlier.apply(ONE[:2]).write("out", append=True)
    assert_serves(ONE, ONE[:2])
    with pytest.raises(fm.FeedmillError, match="normalize has the fit from other"):
        fm.Preprocessor.load("other").apply(TWO).write("out", append=True)
    job(THREE, extend="out").write("out", append=True)
    with pytest.raises(fm.FeedmillError, match="is not the one that out has now"):
        earlier.apply(TWO).write("out", append=True)


def test_rows_with_no_steps_need_the_same_meanings():
    fm.read(ONE).hash("user", buckets=10).vocab("item").write("out")
    fm.read(THREE).hash("user", buckets=10).vocab(using="out").write("same")
    fm.read(THREE).hash("user", buckets=11).vocab(using="out").write("hash")
    fm.read(THREE).hash("user", buckets=10).vocab("item").write("vocabulary")
    raw = fm.read("same").to_arrow()
    for source, message in [("hash", "other hashes"), ("vocabulary", "another"), (raw, "plain")]:
        with pytest.raises(fm.FeedmillError, match=message):
            fm.read(source).write("out", append=True)
    fm.read("same").write("out", append=True)
    assert_serves(ONE, THREE)


def test_rows_with_no_steps_bring_their_extension_along():
    crossed(ONE).write("out")
    crossed(ONE[:1], using="out").write("late")
    crossed(TWO, extend="out").write("second")
    crossed(THREE, extend="out").write("fork")
    assert fm.read("second").write("out", append=True).vocab_sizes["user"] == 5
    assert fm.read("late").write("out", append=True).vocab_sizes["user"] == 5
    with pytest.raises(fm.FeedmillError, match="another vocabulary"):
        fm.read("fork").write("out", append=True)
    crossed(THREE, extend="out").write("out", append=True)
    assert_serves(ONE, TWO, ONE[:1], THREE)


def test_a_dataset_that_was_rewritten_grows_its_preprocessor():
    fm.read(ONE).vocab("user").write("days/1")
    fm.read("days").shuffle().write("out", append=True)
    for day, rows in enumerate([TWO, THREE], 1):
        fm.read(rows).vocab(extend=f"days/{day}").write(f"days/{day + 1}")
        manifest = fm.read("days").shuffle().write("out", append=True)
    assert (manifest.rows, manifest.vocab_sizes) == (9, {"user": 6})
    assert fm.Preprocessor.load("out").decode("user", [4, 5]) == ["d", "e"]


def test_rows_that_other_fits_made_get_a_warning():
    fm.read(ONE).normalize("price").write("out")
    fm.read(TWO).normalize("price").write("other")
    with pytest.warns(fm.FeedmillWarning, match="was not made by the steps and fits that made out"):
        assert fm.read("other").write("out", append=True).rows == 7


def test_a_side_table_may_gain_rows_but_not_change_them():
    def job(rows, users, ages):
        return fm.read(rows).lookup(pa.table({"user": users, "age": ages}), "user")

    job(ONE, [*"abc"], [1, 2, 3]).write("out")
    for users, ages, message in [
        ("abcd", [1, 9, 3, 4], '"b" has another "age"'),
        ("cd", [3, 4], "lost"),
    ]:
        with pytest.raises(fm.FeedmillError, match=message):
            job(TWO, [*users], ages).write("out", append=True)
    job(TWO, [*"dcba"], [4, 3, 2, 1]).write("out", append=True)
    assert_serves(ONE, TWO)
    assert len(list(Path("out").glob("_fitted*"))) == 1
    with pytest.raises(fm.FeedmillError, match="lost"):
        job(ONE[:1], [*"abc"], [1, 2, 3]).write("out", append=True)


def test_packs_stay_balanced_while_every_write_ends_on_a_whole_step():
    def add(count, token):
        rows = fm.read(pa.table({"ids": [[token] * 4] * count})).pack({"ids": 4}, ranks=2)
        return rows.vocab("ids", **({"extend": "out"} if token > 1 else {})).write(
            "out", append=True
        )

    assert [add(4, 1)._ranks, add(3, 2)._ranks] == [2, 2]
    with pytest.warns(fm.FeedmillWarning, match="no longer balanced across 2 ranks"):
        assert add(2, 3)._ranks is None
    assert [row[0] for row in column("ids")] == [1] * 4 + [2] * 3 + [3] * 2


def test_a_fit_that_was_not_saved_is_an_error():
    def packs(value):
        rows = fm.read(pa.table({"ids": [[1]], "x": [value]})).pack({"ids": 4})
        return rows.normalize("x")

    packs(1.0).write("out")
    with pytest.raises(fm.FeedmillError, match="has not saved what normalize fitted"):
        packs(2.0).write("out", append=True)


def test_a_vocabulary_of_the_first_release_is_applied_and_extended():
    shutil.copytree(STORED / "v1" / "vocab", "out")
    old = fm.read("out").to_arrow()
    size, (file,) = fm.read("out").vocab_sizes["user"], Path("out/_vocab").iterdir()
    values = fm.read(file).to_arrow()["value"].to_pylist()

    def add(users, **options):
        rows = old[: len(users)].set_column(old.schema.names.index("user"), "user", [users])
        with pytest.warns(fm.FeedmillWarning, match="nothing can be skipped"):
            return fm.read(rows).vocab("user", **options).write("out", append=True)

    assert add(values[:1]).vocab_sizes == {"user": size}
    assert add([values[1], "new"], extend="out").vocab_sizes == {"user": size + 1}
    add(["new"])
    assert column("user") == [*old["user"].to_pylist(), 1, 2, size, size]
    assert fm.read(["out", STORED / "v1" / "vocab"]).vocab_sizes == {"user": size + 1}


@pytest.mark.slow
def test_chats_are_tokenized_as_each_days_file_wrote_them(tmp_path):
    pytest.importorskip("transformers")
    model, days = chats.save_model(tmp_path / "model"), []
    (tmp_path / "days").mkdir()

    def job(source, model=model):
        return fm.read(source).filter(pc.field("n") > 0).tokenize("messages", model)

    for arguments in ({"b": 1, "a": "x"}, {"a": 2.5, "c": [1]}):
        messages = [chats.said("user", "hi"), chats.calling(arguments)]
        days.append(tmp_path / "days" / f"{len(days)}.jsonl")
        chats.save_lines(days[-1], [{"n": 1, "messages": messages}])
        job(days[-1], shutil.copytree(model, tmp_path / f"copy{len(days)}")).write(
            "out", append=True
        )
    assert fm.read("out").to_arrow().equals(pa.concat_tables(job(day).to_arrow() for day in days))
    chats.save_lines(days[0].with_name("2.jsonl"), [{"n": 2, "messages": messages}])
    assert job("days/[12].jsonl").write("out", append=True).rows == 3
    with pytest.raises(fm.FeedmillError, match="tokenize, has tokenizer="):
        job(days[0], chats.save_model(tmp_path / "other", "{{ messages }}")).write(
            "out", append=True
        )


@pytest.mark.slow
def test_vectors_need_the_same_model(tmp_path):
    pytest.importorskip("sentence_transformers")
    from tests import encoders

    model, other = (encoders.save_encoder(tmp_path / f"m{seed}", seed=seed) for seed in (0, 1))
    days = [pa.table({"text": encoders.texts(3, seed=seed)}) for seed in (0, 1)]
    for day in days:
        fm.read(day).embed("text", model).write("out", append=True)
    expected = encoders.embedded(column("text"), model)
    encoders.assert_same_vectors(encoders.matrix(fm.read("out").to_arrow()["embedding"]), expected)
    with pytest.raises(fm.FeedmillError, match="embed, has"):
        fm.read(days[0][:1]).embed("text", other).write("out", append=True)


def test_the_call_that_extends_is_the_first_days_too(tmp_path):
    def day(*users):
        rows = fm.read(pa.table({"user": users})).vocab("user", extend=tmp_path / "all")
        return rows.map(lambda batch: batch, version=1)

    first, early = day("a", "b", "b"), day("c")
    uses = first.to_arrow, lambda: first.vocab_sizes, lambda: first.write(tmp_path / "all")
    for use in (*uses, lambda: first.write(tmp_path / "other", append=True)):
        with pytest.raises(fm.FeedmillError, match="all holds no vocabularies"):
            use()
    assert not (tmp_path / "all").exists()
    assert not (tmp_path / "other").exists()
    assert [first.write(tmp_path / "all", append=True).rows for _ in range(2)] == [3, 3]
    with pytest.raises(fm.FeedmillError, match="Make the Dataset again"):
        early.write(tmp_path / "all", append=True)
    assert day("c", "a").write(tmp_path / "all", append=True).vocab_sizes == {"user": 4}
    assert fm.read(tmp_path / "all").to_arrow()["user"].to_pylist() == [2, 1, 1, 3, 2]
