"""Packs captioned images by tokens and by tiles, and trains a tiny InternVL on the packs.

python examples/make_shapes.py build/shapes
python examples/train_captions.py "build/shapes/captions-{000..002}.tar" build/packs
"""

import argparse
import io

import pyarrow as pa
import torch
from PIL import Image
from transformers import GotOcr2ImageProcessorPil, InternVLConfig, InternVLForConditionalGeneration

import feedmill as fm

TILE, MOST_TILES, TOKENS_A_TILE = 56, 6, 4  # InternVL's own are 448, 6 and 256.
TOKENIZER, IMAGE_TOKEN = "openai-community/gpt2", 50257  # One past its own.
CAPACITY = {"input_ids": 96, "tiles": 16}
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}

processor = GotOcr2ImageProcessorPil(
    size={"height": TILE, "width": TILE}, crop_to_patches=True, max_patches=MOST_TILES
)


def with_image_tokens(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The image's tokens go before the caption's, and get no labels."""
    ids, labels = [], []
    for tiles, caption in zip(
        *batch.select(["tiles", "input_ids"]).to_pydict().values(), strict=True
    ):
        ids.append([IMAGE_TOKEN] * (tiles * TOKENS_A_TILE) + caption)
        labels.append([-100] * (tiles * TOKENS_A_TILE) + caption)
    return pa.record_batch(
        {"jpg": batch["jpg"], "tiles": batch["tiles"], "input_ids": ids, "labels": labels}
    )


def with_tiles(batch: dict) -> dict:
    """The images come in the order of their samples, so the tiles are in that of their tokens."""
    images = [Image.open(io.BytesIO(each)).convert("RGB") for each in batch.pop("jpg").values]
    return batch | {"pixel_values": processor(images, return_tensors="pt")["pixel_values"]}


def main(source: str, packs: str, steps: int) -> None:
    samples = fm.read(source).count_tiles("jpg", tile=TILE, most=MOST_TILES)
    samples = samples.tokenize("txt", TOKENIZER, eos=True).map(with_image_tokens)
    samples.pack(CAPACITY).write(packs, overwrite=True)
    loader = fm.Loader(
        packs, 1, packed=True, columns="jpg", transform=with_tiles, shuffle=True, steps=steps
    )

    torch.manual_seed(0)
    config = InternVLConfig(
        vision_config=TINY | {"image_size": [TILE, TILE]},
        text_config=TINY | {"vocab_size": IMAGE_TOKEN + 1, "num_key_value_heads": 2},
        image_token_id=IMAGE_TOKEN,
        image_seq_length=TOKENS_A_TILE,
    )
    model = InternVLForConditionalGeneration(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step, batch in enumerate(loader, 1):
        (loss := model(**batch).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        tokens, tiles = batch["input_ids"].numel(), len(batch["pixel_values"])
        print(f"step {step}: {tokens} tokens, {tiles} tiles, loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("packs")
    parser.add_argument("--steps", type=int, default=30)
    main(**vars(parser.parse_args()))
