import re
import shutil
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def shapes(forked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    assert forked(EXAMPLES / "make_shapes.py", folder)[0] == {0}
    return folder


def test_the_classifier_learns_and_a_resumed_run_ends_with_the_same_weights(
    forked, shapes, tmp_path
):
    def train(checkpoint, epochs):
        arguments = f"--epochs={epochs}", f"--checkpoint={tmp_path / checkpoint}"
        statuses, output = forked(EXAMPLES / "train_classifier.py", shapes, *arguments)
        assert statuses == {0}
        return output, torch.load(tmp_path / checkpoint)

    # Without the first class, the others' numbers would shift if val had its own.
    shutil.rmtree(shapes / "val" / "circle")
    output, whole = train("whole", 6)
    assert float(re.findall(r"([\d.]+)% of 50 held-out", output)[-1]) > 85
    assert train("parts", 5)[1]["loader"]["epoch"] == 4
    output, resumed = train("parts", 6)
    assert output.startswith("epoch 4")
    for name, weights in whole["model"].items():
        assert torch.equal(weights, resumed["model"][name])


def test_internvl_takes_the_packs_and_learns(forked, shapes, tmp_path):
    """The model refuses a batch whose image tokens do not match its processor's tiles."""
    tars = shapes / "captions-{000..002}.tar"
    statuses, output = forked(EXAMPLES / "train_captions.py", tars, tmp_path / "packs")
    assert statuses == {0}
    steps = re.findall(r"(\d+) tokens, (\d+) tiles, loss (.*)", output)
    tokens, tiles, losses = (list(map(float, each)) for each in zip(*steps, strict=True))
    assert (len(steps), max(tokens) <= 96, max(tiles)) == (30, True, 16)
    assert losses[-1] < losses[0] - 5
