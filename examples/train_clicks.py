"""Trains a small DLRM on daily click logs in Criteo's layout, and answers a request with it.

DAYS holds day_0, day_1 and so on, plain or compressed. The last day validates, and the others
train. DEST gets both parts, and the two files that a server needs.

    python examples/make_clicks.py build/days
    python examples/train_clicks.py build/days build/clicks
"""

import argparse
import json
import re
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import feedmill as fm

COUNTS = [f"I{number}" for number in range(1, 14)]
IDS = [f"C{number}" for number in range(1, 27)]
SPARSE = [*IDS, "pair"]
STACK = {"dense": (COUNTS, "float32"), "sparse": (SPARSE, "int64")}
WIDTH = 16


def days_in(folder: Path) -> list[Path]:
    """By number, since as text day_10 would come before day_2."""
    days = [path for path in folder.glob("day_*") if re.match(r"day_\d", path.name)]
    return sorted(days, key=lambda path: int(re.findall(r"\d+", path.name)[0]))


def read_days(days: list[Path]) -> fm.Dataset:
    names, types = ["label", *COUNTS, *IDS], {"I*": "int64", "C*": "string"}
    return fm.read(days, format="csv", delimiter="\t", header=False, names=names, types=types)


def prepare(days: list[Path], dest: Path, negatives: float) -> None:
    (
        read_days(days[:-1])
        .sample({0: negatives}, per="label", weight="weight")
        .fill_null({"I*": 0, "C*": ""})
        .clip("I*", min=0)
        .log1p("I*")
        .normalize("I*")
        .cross("C1", "C2", into="pair", buckets=100_000)
        # Rare values share id 0 with unknown ones, so that its embedding is trained too.
        .vocab("C*", min_count=5, max_size=1_000_000)
        .shuffle()
        .write(dest / "train", overwrite=True)
    )
    # The last day is neither sampled nor fitted on.
    preprocessor = fm.Preprocessor.load(dest / "train")
    preprocessor.apply(read_days(days[-1:])).write(dest / "val", overwrite=True)
    fm.Preprocessor.load(dest / "train", drop=["label", "weight"]).save(dest / "preprocessor")


class DLRM(nn.Module):
    """A vector for the counts and one for each id. Their pairs' dot products give the logit."""

    def __init__(self, vocab_sizes: dict[str, int]) -> None:
        super().__init__()
        # The columns' tables lie end to end in one, so that a batch takes one lookup.
        sizes = torch.tensor([vocab_sizes[name] for name in SPARSE])
        self.register_buffer("starts", sizes.cumsum(0) - sizes)
        self.tables = nn.Embedding(int(sizes.sum()), WIDTH, sparse=True)
        nn.init.normal_(self.tables.weight, std=0.02)
        self.register_buffer("pairs", torch.triu_indices(1 + len(SPARSE), 1 + len(SPARSE), 1))
        self.bottom = nn.Sequential(nn.Linear(len(COUNTS), 64), nn.ReLU(), nn.Linear(64, WIDTH))
        inputs = WIDTH + self.pairs.shape[1]
        self.top = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        counts = self.bottom(dense)
        vectors = torch.cat([counts[:, None], self.tables(sparse + self.starts)], dim=1)
        products = (vectors @ vectors.mT)[:, *self.pairs]
        return self.top(torch.cat([counts, products], dim=1))[:, 0]


def train(dest: Path, batch_size: int) -> DLRM:
    """One epoch, as is usual for clicks: in a second, the embeddings learn the rows by heart."""
    options = {"label": "label", "weight": "weight", "stack": STACK, "shuffle": True}
    loader = fm.Loader(dest / "train", batch_size, **options)
    torch.manual_seed(0)
    model = DLRM(loader.vocab_sizes)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.02)
    # At a steady rate, the last few batches would sway the predicted click rate.
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(loader))
    with torch.sparse.check_sparse_tensor_invariants(False):  # Unsaid, torch warns of it.
        for features, label, weight in loader:
            optimizer.zero_grad()
            # Without the weights, the model would learn the sample's click rate, not the log's.
            binary_cross_entropy_with_logits(model(**features), label.float(), weight).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.state_dict(), dest / "model.pt")
    return model


@torch.no_grad()
def evaluate(model: DLRM, dest: Path, bins: int = 100_000) -> tuple[float, float, float]:
    """The AUC, and the predicted and the true click rate. A histogram holds a day of any size."""
    seen, predicted = torch.zeros(2 * bins, dtype=torch.float64), 0.0
    for features, label in fm.Loader(dest / "val", 8192, label="label", stack=STACK):
        chance = model(features["dense"], features["sparse"]).sigmoid()
        seen += torch.bincount(label * bins + (chance * (bins - 1)).long(), minlength=2 * bins)
        predicted += chance.sum()
    others, clicks = seen.view(2, bins)
    auc = clicks @ (others.cumsum(0) - others / 2) / (clicks.sum() * others.sum())
    return float(auc), float(predicted / seen.sum()), float(clicks.sum() / seen.sum())


class Server:
    """Needs neither the data nor the code that prepared it."""

    def __init__(self, folder: Path) -> None:
        self.preprocessor = fm.Preprocessor.load(folder / "preprocessor")
        self.model = DLRM(self.preprocessor.vocab_sizes)
        self.model.load_state_dict(torch.load(folder / "model.pt"))

    @torch.no_grad()
    def answer(self, request: str) -> float:
        """The chance of a click, from a JSON object of raw values."""
        row = self.preprocessor.row(json.loads(request))
        dense, sparse = (torch.tensor([[row[name] for name in part]]) for part in (COUNTS, SPARSE))
        return self.model(dense, sparse).sigmoid().item()


def main(folder: Path, dest: Path, negatives: float, batch_size: int) -> None:
    if len(days := days_in(folder)) < 2:
        raise SystemExit(f"{folder} must hold two days or more, named day_0, day_1 and so on.")
    prepare(days, dest, negatives)
    auc, predicted, true = evaluate(train(dest, batch_size), dest)
    print(f"{days[-1].name}: AUC {auc:.3f}, click rate {predicted:.3f} predicted, {true:.3f} true")

    (logged,) = read_days(days[-1:]).drop("label").head(1).to_pylist()
    print(f"its first row as a request: {Server(dest).answer(json.dumps(logged)):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="days")
    parser.add_argument("dest", type=Path, nargs="?", default=Path("build/clicks"))
    parser.add_argument("--negatives", type=float, default=0.25, help="the share that is kept")
    parser.add_argument("--batch-size", type=int, default=256)
    main(**vars(parser.parse_args()))
