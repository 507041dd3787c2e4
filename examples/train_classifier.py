"""Trains a small image classifier on train/ and val/, which hold a subfolder for each class.

Stop it and run it again with the same --checkpoint: it goes on with the very batches, crops and
flips that it would have had.

    python examples/make_shapes.py build/shapes
    python examples/train_classifier.py build/shapes --checkpoint build/classifier.pt
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn

import feedmill as fm

FLOATS = {"dtype": "float32", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
STEPS_A_CHECKPOINT = 10


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main(folder: Path, size: int, epochs: int, checkpoint: Path | None) -> None:
    train = fm.read(folder / "train", format="files")
    classes = train.classes["label"]
    # With train's classes, so that the numbers agree even if val lacks one.
    val = fm.read(folder / "val", format="files", classes=classes)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    common = {"batch_size": 32, "columns": "bytes", "label": "label", "device": device}
    augmented = fm.Image(size, crop="random", scale=(0.6, 1.0), flip=True, **FLOATS)
    loader = fm.Loader(train, decode={"bytes": augmented}, shuffle=True, **common)
    held_out = fm.Loader(val, decode={"bytes": fm.Image(size, **FLOATS)}, even=False, **common)

    torch.manual_seed(0)
    model = network(len(classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for epoch in range(loader.state_dict()["epoch"], epochs):
        model.train()
        for step, (features, label) in enumerate(loader, 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features["bytes"]), label).backward()
            optimizer.step()
            if checkpoint and step % STEPS_A_CHECKPOINT == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states, f"{checkpoint}~")
                os.replace(f"{checkpoint}~", checkpoint)
        model.eval()
        with torch.no_grad():
            right = torch.cat([model(each["bytes"]).argmax(1) == label for each, label in held_out])
        print(f"epoch {epoch}: {right.float().mean():.1%} of {len(right):,} held-out images right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/shapes"))
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path)
    main(**vars(parser.parse_args()))
