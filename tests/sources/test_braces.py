"""Braces in a source spell names as they do in bash."""

import random
import subprocess

import pytest

import feedmill as fm
from feedmill.sources.braces import expanded

KNOWN = [
    "s-{000..127}.tar",
    "{8..11}",
    "{3..1}",
    "{01..100..33}",
    "{-1..02}",
    "{a..e..2}",
    "{0..10}",
]
KNOWN += ["{a,b{1..2}}{,x}", "{a}{b,c}", "{{a,b}}", "{a,b", "a}{1..2}", "{1..b}", "x{}", "{1...3}"]


def files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'{{"name": "{name}"}}\n')


def read(source):
    return fm.read(source).to_arrow()["name"].to_pylist()


def drawn(rng, depth=0):
    if depth > 2 or rng.random() < 0.3:
        return rng.choice(["a", "-", "x.y", "/"])
    ends = [f"{rng.randrange(12):0{rng.choice([1, 3])}}" for _ in range(2)]
    first, second = drawn(rng, depth + 1), drawn(rng, depth + 1)
    return rng.choice([first + second, f"{{{first},{second}}}", f"{{{'..'.join(ends)}}}"])


def test_the_names_are_those_of_bash():
    texts = KNOWN + [drawn(random.Random(seed), 1) for seed in range(200)]
    script = "\n".join(f"echo x{text}" for text in texts)
    lines = subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout
    if not lines.startswith("xs-000"):
        pytest.skip("needs bash 4, which pads numbers")
    assert [" ".join(expanded(f"x{text}", "")) for text in texts] == lines.splitlines()


def test_files_come_in_the_order_that_the_braces_spell(tmp_path):
    files(tmp_path, "b/09.json", "b/10.json", "b/11.json", "a/09.json", "a/10.json")
    assert read(tmp_path / "{b,a}/{09..10}.json") == [
        f"{folder}/{number}.json" for folder in "ba" for number in ("09", "10")
    ]
    assert read([tmp_path / "{a,b}/0*", tmp_path / "b/11.json"])[1:] == ["b/09.json", "b/11.json"]


def test_a_name_that_is_spelled_and_missing_is_an_error(tmp_path):
    files(tmp_path, "0.json", "2.json")
    with pytest.raises(fm.FeedmillError, match="/1.json does not exist"):
        fm.read(tmp_path / "{0..2}.json")
    with pytest.raises(fm.FeedmillError, match='no file matches ".*/1.\\*"'):
        fm.read(tmp_path / "{0..2}.*")
    with pytest.raises(fm.FeedmillError, match="/20000.json does not exist"):
        fm.read(tmp_path / "{0..20000}.json")


def test_a_real_name_with_braces_is_taken_as_it_stands(tmp_path):
    files(tmp_path, "{a,b}.json", "a.json", "b.json", "{0..9}/1.json", "{0..9}/2.json", "0/1.json")
    for name in ("{a,b}.json", "{a,b}*", "{a,b}.js?n"):
        assert read(tmp_path / name) == ["{a,b}.json"]
    for name in ("{0..9}", "{0..9}/*.json", "{0..9}/{1,2}.json"):
        assert read(tmp_path / name) == ["{0..9}/1.json", "{0..9}/2.json"]


@pytest.mark.parametrize("name", ["{0..99999999999999999999}", "{0..999}" * 3, "{a,b}" * 30])
def test_a_huge_range_is_refused_before_any_name_is_made(tmp_path, name):
    with pytest.raises(fm.FeedmillError, match="names, and the limit is 1,000,000"):
        fm.read(tmp_path / name)
