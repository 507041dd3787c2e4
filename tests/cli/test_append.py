"""--append: the same command every day."""

import shlex
from pathlib import Path

import pytest

import feedmill as fm
from feedmill.cli import parts
from feedmill.formats import detect


@pytest.fixture
def run(feedmill, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("days").mkdir()

    def run(command, status=0):
        found, out, err = feedmill(*shlex.split(command))
        assert found == status, err
        return out + err

    return run


def day(number, rows=40):
    """Later days have their columns in another order, and users that look like numbers."""
    users = [f"0{number}{n % 5}" if number > 1 else f"u{n % 5}" for n in range(rows)]
    values = [(100 * number + n, users[n], n + 0.5 * (number == 1), n % 2) for n in range(rows)]
    lines = [("id", "user", "x1", "x2"), *values]
    text = "".join(",".join(map(str, line[:: 1 if number == 1 else -1])) + "\n" for line in lines)
    Path(f"days/{number}.csv").write_text(text)


def column(folder, name="id"):
    return fm.read(folder).to_arrow()[name].to_pylist()


def test_day_ones_command_is_every_days(run):
    command = "convert days all --vocab user --vocab-extend ./all/ --normalize 'x*' --append"
    day(1)
    assert run(f"{command} --to tfrecord").endswith("this is write 1\n")
    day(2, rows=7)
    day(3, rows=1)
    first, second = run(command).splitlines()
    assert first.startswith("appended 8 rows in 1 tfrecord shard (")
    assert second == "skipped 1 input that it holds; 48 rows as of write 2"
    assert (
        run(command) == "all is up to date: skipped 3 inputs that it holds; 48 rows as of write 2\n"
    )
    assert fm.Preprocessor.load("all").decode("user", column("all", "user")[-2:]) == ["021", "030"]
    assert "has the format" in run(f"{command} --to csv", 2)
    assert "Leave one of them out" in run(f"{command} --overwrite", 2)
    assert "cannot be appended to" in run("convert days one.csv --single-file --append", 2)


def test_steps_are_made_on_the_datasets_types(run):
    Path("days/1.csv").write_text("tags,user\na|b,ann\nc,bob\n")
    command = "convert days all --split-text 'tags=|' --fill-null user=nobody --hash user --append"
    run(command)
    Path("days/2.csv").write_text("tags,user\n7,1.50\n8,\n")
    run(command)
    expected = (
        fm.read("days", types={"*": "string"})
        .fill_null({"user": "nobody"})
        .hash("user")
        .to_arrow()["user"]
    )
    assert column("all", "tags") == [["a", "b"], ["c"], ["7"], ["8"]]
    assert column("all", "user") == expected.to_pylist()
    Path("days/3.csv").write_text("tags,name\n7,1\n")
    assert 'days/3.csv lacks the column "user"' in run(command, 1)


@pytest.mark.parametrize("extend", ["data", "data/train"])
@pytest.mark.parametrize("by", ["", "--split-by id"])
def test_each_part_of_a_split_grows_with_the_first_parts_fits(run, by, extend):
    steps = f"--normalize 'x*' --vocab user --vocab-extend {extend} --append"
    for number in (1, 2, 3):
        day(number)
        run(f"convert days data --split train=0.7,val=0.3 {by} {steps}")
    ids = column("data/train") + column("data/val")
    assert sorted(ids) == column("days")
    assert fm.read("data").vocab_sizes == fm.read("data/val").vocab_sizes == {"user": 16}
    served = fm.Preprocessor.load("data/val").apply("days").to_arrow()
    assert served.equals(fm.read("data").to_arrow().sort_by("id"))


@pytest.mark.parametrize("stopped_on", [1, 2])
def test_a_split_that_was_stopped_between_its_parts_shares_no_row(run, monkeypatch, stopped_on):
    def stop(*_):
        raise fm.FeedmillError("stopped")

    command = "convert days data --split train=0.5,val=0.5 --append"
    for number in (1, 2, 3):
        day(number, rows=37)
        with monkeypatch.context() as patch:
            if number == stopped_on:
                patch.setattr(parts, "_like_first", stop)
            run(command, int(number == stopped_on))
    assert sorted(column("data")) == column("days")
    Path("data/val").rename("gone")
    assert "a row could get into both" in run(command, 1)


def test_like_appends_to_its_own_dataset_and_to_one_that_follows_it(run):
    day(1)
    run("convert days/1.csv all --vocab user --log1p x1 --shuffle")
    run("convert days/1.csv test --like all --append")
    day(2)
    run("convert days/2.csv all --vocab-extend all --log1p x1 --shuffle --append")
    run("convert days test --like all --append")
    day(3, rows=2)
    assert "unknown to the vocabulary" in run("convert days all --like all --append")
    assert fm.read("all").to_arrow().sort_by("id")[:80].equals(fm.read("test").to_arrow())
    assert fm.read("test").vocab_sizes == fm.read("all").vocab_sizes == {"user": 11}


def test_pack_measures_the_packs_that_it_adds(run):
    command = "pack days packs --capacity ids=4 --append"
    Path("days/1.jsonl").write_text('{"ids": [1, 2]}\n' * 4)
    assert "4 samples in 2 packs" in run(command)
    Path("days/2.jsonl").write_text('{"ids": [3]}\n' * 3)
    assert "3 samples in 1 pack\n" in run(command)
    assert "samples" not in run(command)
    assert fm.read("packs").count() == 3


def test_known_files_are_not_opened_but_a_copy_of_one_is_warned_of(run, monkeypatch):
    for number in range(1, 5):
        day(number, rows=number)
    run("convert days all --append")
    day(5, rows=5)
    Path("days/copy.csv").write_bytes(Path("days/2.csv").read_bytes())
    opened, real = set(), detect.identify
    monkeypatch.setattr(detect, "identify", lambda f, g: opened.add(f.name) or real(f, g))
    said = run("convert days all --append")
    assert "days/copy.csv was skipped, as it has the same bytes as days/2.csv" in said
    assert "skipped 5 inputs that it holds; 15 rows" in said
    assert opened == {f"days/{name}.csv" for name in (2, 4, 5, "copy")}


def test_a_skipped_folder_still_decides_a_partitions_type(run):
    for month in ("09", "10"):
        Path(f"days/month={month}").mkdir()
        for name in "ab":
            Path(f"days/month={month}/{name}.csv").write_text(f"id\n{name}\n")
        run("convert days all --append")
    assert column("all", "month") == ["09", "09", "10", "10"]
