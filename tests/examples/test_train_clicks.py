"""The click job, from day files to a request."""

import csv
import gzip
import json
import math
import shutil

import numpy as np
import pytest
import torch

import feedmill as fm
from examples import make_clicks, train_clicks
from examples.train_clicks import COUNTS, IDS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*are unknown to the vocabulary:feedmill.FeedmillWarning"),
]


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    make_clicks.main(folder := tmp_path_factory.mktemp("days"), days=4, rows=10_000, seed=0)
    return train_clicks.days_in(folder)


@pytest.fixture(scope="module")
def job(days, tmp_path_factory):
    train_clicks.prepare(days, dest := tmp_path_factory.mktemp("job"), negatives=0.25)
    return dest, train_clicks.train(dest, 128)


def requests_of(day):
    """Each line as a client would send it, parsed without Feedmill."""
    for line in day.read_text().splitlines():
        _, *fields = line.split("\t")
        counts = [int(field) if field else None for field in fields[:13]]
        ids = [field or None for field in fields[13:]]
        yield json.dumps(dict(zip(COUNTS + IDS, counts + ids, strict=True)))


def served(dest, day):
    preprocessor = fm.Preprocessor.load(dest / "preprocessor")
    return [preprocessor.row(json.loads(request)) for request in requests_of(day)]


def features_in(part):
    return fm.read(part).drop("label", "weight").to_arrow().to_pylist()


def test_the_model_learns_and_predicts_the_logs_click_rate(job):
    dest, model = job
    auc, predicted, true = train_clicks.evaluate(model, dest)
    assert auc > 0.75
    assert predicted == pytest.approx(true, rel=0.1)
    # What it would predict without the weights.
    assert fm.read(dest / "train").to_pandas().label.mean() > 2.5 * true


def test_the_histograms_auc_is_that_of_all_pairs(job):
    dest, model = job
    features, label = fm.Loader(
        dest / "val", 10_000, label="label", stack=train_clicks.STACK
    ).batch_at(0)
    logits = model(features["dense"], features["sparse"]).detach()
    of_pairs = (logits[label == 1][:, None] > logits[label == 0]).float().mean()
    assert train_clicks.evaluate(model, dest)[0] == pytest.approx(of_pairs.item(), abs=1e-4)


def test_requests_get_the_features_of_the_shards(job, days):
    dest, _ = job
    assert served(dest, days[-1]) == features_in(dest / "val")
    of_requests = {tuple(row.values()) for day in days[:-1] for row in served(dest, day)}
    assert {tuple(row.values()) for row in features_in(dest / "train")} < of_requests


def test_a_server_with_two_files_answers_as_the_model_did_in_validation(job, days, tmp_path):
    dest, model = job
    for name in ("preprocessor", "model.pt"):
        shutil.copy(dest / name, tmp_path)
    server = train_clicks.Server(tmp_path)
    answers = [server.answer(request) for request in list(requests_of(days[-1]))[:50]]
    batch = fm.Loader(dest / "val", 50, stack=train_clicks.STACK).batch_at(0)
    expected = model(batch["dense"], batch["sparse"]).sigmoid()
    torch.testing.assert_close(torch.tensor(answers), expected)


def test_the_last_day_is_whole_and_reaches_no_fit(job, days, tmp_path):
    dest, _ = job
    val = fm.read(dest / "val").to_pandas()
    assert val.label.tolist() == np.loadtxt(days[-1], usecols=0).tolist()
    assert set(val.weight) == {1}

    make_clicks.main(tmp_path, days=1, rows=100, seed=1)
    train_clicks.prepare([*days[:-1], tmp_path / "day_0"], tmp_path / "other", negatives=0.25)
    assert fm.read(tmp_path / "other/train").to_arrow() == fm.read(dest / "train").to_arrow()


def test_it_runs_on_criteos_own_rows(shared_data, tmp_path, capsys):
    with (shared_data / "criteo/criteo_sample.txt").open() as file:
        _, *rows = csv.reader(file)
    # The sample went through pandas, which spelled the logs' 260 as 260.0.
    lines = ["\t".join(field.removesuffix(".0") for field in row) + "\n" for row in rows]
    (tmp_path / "day_8").write_text("".join(lines[:70]))
    (tmp_path / "day_9.gz").write_bytes(gzip.compress("".join(lines[70:140]).encode()))
    (tmp_path / "day_10").write_text("".join(lines[140:]))

    train_clicks.main(tmp_path, dest := tmp_path / "job", negatives=0.5, batch_size=16)
    scores, answer = capsys.readouterr().out.splitlines()
    assert scores.startswith("day_10: AUC 0.")
    assert 0 < float(answer.split()[-1]) < 1
    features = served(dest, tmp_path / "day_10")
    assert features == features_in(dest / "val")
    assert all(math.isfinite(value) for row in features for value in row.values())
