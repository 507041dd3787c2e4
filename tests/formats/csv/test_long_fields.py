import csv
import random

import pytest

import feedmill as fm


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_long_fields_read_whole_wherever_their_block_is_cut(tmp_path, ending):
    draw, parts = random.Random(0), ["\r\n", "\r\n", "\n", '"', ",", "é", "\ufeff", "word "]
    for number in range(150):
        lengths = draw.choices([1, 100, 300, 5000], k=draw.randint(1, 4))
        texts = ["x" + "".join(draw.choices(parts, k=length)) + "y" for length in lengths]
        with (path := tmp_path / f"{number}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([("id", "text"), *enumerate(texts)])
        found = fm.read(path, delimiter=",", header=True).to_arrow().to_pydict()
        assert found == {"id": [*range(len(texts))], "text": texts}


def test_a_nul_hides_no_quote_after_it(tmp_path):
    rows = f'"x\0",{"x" * 303}\n"{"y" * 9}\nzzzzz",{"x" * 41}\n"{"x" * 41}","{"x" * 41}"\n'
    (path := tmp_path / "in.csv").write_text(f"a,b\n{rows}")
    found = fm.read(path, format="csv", encoding="utf-8", delimiter=",", header=True).to_arrow()
    assert found["a"].to_pylist() == ["x\0", "y" * 9 + "\nzzzzz", "x" * 41]
