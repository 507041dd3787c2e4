"""Trains a small model to tell, at take-off, whether a flight will be over 15 minutes late.

It reads what convert_flights.py wrote. Stop it at any moment and run it again with the same
--checkpoint, on any number of ranks, and it goes on from the last checkpoint's next row.

    python examples/train_flights.py build/flights
    torchrun --nproc-per-node 2 examples/train_flights.py build/flights --checkpoint build/late.pt
"""

import argparse
import os
from pathlib import Path

import pyarrow.compute as pc
import torch
import torch.distributed as dist
from torch import nn

import feedmill as fm

DENSE = {"dep_delay": 40, "distance": 1000, "hour": 12, "month": 6}  # With a scale for each.
SPARSE = ["carrier", "origin", "dest"]
BUCKETS = 512
STEPS_A_CHECKPOINT = 100


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scales", torch.tensor([*DENSE.values()]))
        self.embedding = nn.Embedding(BUCKETS, 4)
        width = len(DENSE) + 4 * len(SPARSE)
        self.layers = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat([dense / self.scales, self.embedding(sparse).flatten(1)], dim=1)
        return self.layers(inputs).squeeze(1)


def main(source: str, epochs: int, checkpoint: Path | None) -> None:
    if distributed := "RANK" in os.environ:
        dist.init_process_group("gloo")
    is_first = not distributed or dist.get_rank() == 0

    landed = fm.read(source).filter(pc.field("arr_delay").is_valid())
    loader = fm.Loader(
        landed.hash(*SPARSE, buckets=BUCKETS),
        batch_size=512,
        columns=[*DENSE, *SPARSE],
        label="arr_delay",
        stack={"dense": ([*DENSE], "float32"), "sparse": (SPARSE, "int64")},
        shuffle=True,
    )
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    forward = nn.parallel.DistributedDataParallel(model) if distributed else model

    def save() -> None:
        if checkpoint and is_first:
            torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}~")
            os.replace(f"{checkpoint}~", checkpoint)

    for epoch in range(loader.state_dict()["epoch"], epochs):
        totals = torch.zeros(2, dtype=torch.int64)
        for step, (features, delay) in enumerate(loader, 1):
            logits, late = forward(**features), delay > 15
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, late.float()).backward()
            optimizer.step()
            totals += torch.tensor([len(late), ((logits > 0) == late).sum()])
            if step % STEPS_A_CHECKPOINT == 0:
                save()
        save()
        if distributed:
            dist.all_reduce(totals)
        rows, right = totals.tolist()
        if is_first:
            print(f"epoch {epoch}: {rows:,} flights, {right / rows:.1%} right in training")
    if distributed:
        # If the wrapper outlives the group, torch can deadlock with gloo's threads as it frees it.
        del forward
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", default="build/flights")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--checkpoint", type=Path)
    main(**vars(parser.parse_args()))
