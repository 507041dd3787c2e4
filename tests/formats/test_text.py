import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedmill as fm
from tests.saved import blocks_of


@given(st.text(st.sampled_from('ab ,"\r\n\n\f\u2028é'), max_size=80), st.integers(2, 40))
def test_each_line_is_a_row_as_python_reads_lines(text_file, text, size):
    lines = [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]
    with blocks_of(size):
        assert text_file.columns(text) == {"text": lines}


def test_any_file_reads_as_text_when_asked(csv_file):
    assert csv_file.columns("a,b\n007,NA\n", format="text") == {"text": ["a,b", "007,NA"]}


def test_prose_that_starts_with_json_stays_text(text_file):
    assert text_file.columns('{"a": 1}\nis JSON\n') == {"text": ['{"a": 1}', "is JSON"]}


def test_an_option_of_csv_is_refused(text_file):
    with pytest.raises(fm.FeedmillError, match='"delimiter" cannot apply'):
        text_file.open("a\n", delimiter=",")


@pytest.mark.parametrize(
    "content",
    ["a\tb\nx\ty\nz\tw\n", "id,n\n1,2\n3,4\n", "a|b|c\nd|e|f\ng|h|i\n", " 1  2\n30  4\n 5 60\n"],
)
def test_a_txt_that_is_plainly_a_table_gets_a_warning(text_file, content):
    table, [warning] = text_file.told(content)
    assert 'format="csv"' in warning
    assert table == text_file.table(content, format="text")
    assert text_file.told(content, format="csv")[0].num_columns > 1


@pytest.mark.parametrize(
    "content",
    [
        "Well, yes, it is.\nNo, sir, never.\nOh, my, look.\n",
        "\tOne paragraph.\n\tAnother.\n\tA third.\n",
        "x = 1;\ny = 2;\nz = 3;\n",
        "Chapter 1\nChapter 2\nChapter 3\n",
        "1\n2\n3\n",
    ],
)
def test_lines_that_merely_share_their_punctuation_get_none(text_file, content):
    assert text_file.columns(content) == {"text": content.splitlines()}


def test_options_of_another_format_name_that_format(tmp_path):
    (path := tmp_path / "train.txt").write_text("good film\t1\nbad film\t0\n")
    options = {"delimiter": "\t", "header": False, "names": ["text", "label"]}
    with pytest.raises(fm.FeedmillError, match='Leave them out, .* format="csv" or --from csv'):
        fm.read(path, **options)
    assert fm.read(path, format="csv", **options).to_arrow()["label"].to_pylist() == [1, 0]
    with pytest.raises(fm.FeedmillError, match='Leave it out, .* format="files"'):
        fm.read(path, classes=["a"])
    with pytest.raises(fm.FeedmillError, match=r"Leave them out\.$"):
        fm.read(path, classes=["a"], delimiter=",")
    with pytest.raises(fm.FeedmillError, match='one of "jsonl", "csv", "text"'):
        fm.read(path, format="parquet", encoding="latin-1")
