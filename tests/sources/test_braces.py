"""Braces in a source spell names as they do in bash."""

import random
import subprocess
import warnings

import pytest

import feedmill as fm
from feedmill.sources import patterns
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


@pytest.mark.parametrize("format", [None, "files"])
def test_of_patterns_only_numbers_and_named_folders_must_each_match(tmp_path, format):
    files(tmp_path, "a/s-0.json", "a/s-1.jsonl", "a/s-3.json")

    def count(pattern):
        return fm.read(tmp_path / pattern, format=format).count()

    with warnings.catch_warnings(action="error"):
        assert count("*/*.{json,ndjson}") == count("*/s-{0..1}.{json,jsonl}") == 2
    with pytest.warns(fm.FeedmillWarning, match=r'no file matches ".*a/t-\*"'):
        assert count("a/{s,t}-*") == 3
    for pattern in ("a/*.{x,y}", "*/s-{0..3}.{json,jsonl}", "a/s-{1,2}*", "{a,b}/*.json"):
        with pytest.raises(fm.FeedmillError, match="no file matches|cannot be listed"):
            count(pattern)


def test_verify_takes_the_same_patterns(tmp_path, feedmill):
    files(tmp_path, "0.json")
    assert [feedmill("verify", tmp_path / each)[0] for each in ("*.{json,x}", "{0,1}.*")] == [0, 1]


@pytest.mark.parametrize("format", [None, "files"])
@pytest.mark.parametrize("pattern", ["a/s-{00..39}.js*", "*/*-{00..39}*", "**/s-{00..39}.json"])
def test_each_pattern_tries_only_the_names_near_it(ram_path, monkeypatch, format, pattern):
    files(ram_path, *(f"a/s-{n:02}.json" for n in range(100)))
    tried, match = [], patterns.fnmatchcase
    monkeypatch.setattr(patterns, "fnmatchcase", lambda *each: tried.append(1) or match(*each))
    assert fm.read(ram_path / pattern, format=format).count() == 40
    assert 40 <= len(tried) < 1000


def test_no_name_that_fits_is_passed_over():
    rng = random.Random(0)
    names = ["a", "ab", "b", "ba", "a]", "[a", "-", "aba"]
    words = ["*", "**", "a*", "*a", "?b*", "[ab]a", "[!a]*", "[a", "a[]]", "[a]b[a]", "b"]
    index = patterns.NameIndex(names, folders := names[:3])
    for _ in range(3000):
        parts, pattern = (
            rng.choices(names, k=rng.randint(0, 2)),
            rng.choices(words, k=rng.randint(1, 3)),
        )
        meant = {n for n in names if patterns.fits([*parts, n], pattern, partly=n in folders)}
        assert meant <= set(index.candidates(parts, pattern))
