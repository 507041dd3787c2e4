import threading

import numpy as np
import pyarrow as pa
import pytest
import transformers

import feedmill as fm
from feedmill.cli import heap
from tests.encoders import SIZE, encoded, matrix, save_encoder, watch


@pytest.fixture
def arguments(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(f"id,body\n1,w1 w2\n2,{'w3 ' * 70}\n")
    model = save_encoder(tmp_path / "model")
    capsys.readouterr()
    return "embed", tmp_path / "in.csv", tmp_path / "out", "--model", model


def test_embed_writes_vectors_warns_once_and_is_then_up_to_date(feedmill, arguments, tmp_path):
    flags = "--column", "body", "--into", "v", "--prefix", "w9 ", "--dtype", "float16"
    status, out, err = feedmill(*arguments, *flags, "--to", "arrow")
    assert status == 0
    assert out.startswith("wrote 2 rows in 1 arrow shard")
    assert err.startswith('warning: embed cut 1 of the texts in column "body"')
    assert err.count("\n") == 1
    assert "is up to date" in feedmill(*arguments, *flags, "--to", "arrow")[1]

    table = fm.read(tmp_path / "out").to_arrow()
    assert table["v"].type == pa.list_(pa.float16(), SIZE)
    expected = encoded(table["body"].to_pylist(), tmp_path / "model", prompt="w9 ")
    np.testing.assert_allclose(matrix(table["v"]), expected, atol=2e-3)


def test_a_wrong_column_is_wrong_usage(feedmill, arguments):
    status, _, err = feedmill(*arguments, "--column", "bdy")
    assert (status, err) == (2, 'error: there is no column "bdy". Did you mean "body"?\n')


def test_the_command_trims_the_heap_while_the_model_runs(feedmill, arguments, monkeypatch):
    trimmed, seen = threading.Event(), []
    monkeypatch.setattr(heap, "_malloc_trim", lambda _: trimmed.set())
    monkeypatch.setattr(heap, "_SECONDS_BETWEEN_TRIMS", 0.01)

    def wait_for_a_trim(_):
        trimmed.clear()
        seen.append(trimmed.wait(30))

    watch(monkeypatch, transformers.BertModel, wait_for_a_trim)
    assert feedmill(*arguments, "--column", "body")[0] == 0
    assert set(seen) == {True}
