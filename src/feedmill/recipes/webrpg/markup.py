"""MarkupLM over web pages, with none of the work that padding and repeated paths would cost."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from feedmill.errors import FeedmillError, RowError, quoted
from feedmill.models import devices, linear
from feedmill.models.batching import Integers
from feedmill.models.files import ModelFiles
from feedmill.models.loading import Floats, as_finite, load_weights, loading
from feedmill.models.runner import Runner
from feedmill.recipes.webrpg.pages import Pages


@dataclass(frozen=True)
class _Batch:
    input_ids: torch.Tensor
    mask: torch.Tensor
    paths: torch.Tensor
    """[distinct paths, tags and subscripts, depth]"""
    token_paths: torch.Tensor
    element_paths: torch.Tensor
    token_counts: torch.Tensor
    """[pages, elements, tokens]: how often the element's `element_bos` lists the token."""


class _PrecomputedPaths(torch.nn.Module):
    """Replaces the model's xpath_embeddings, so that each distinct path is embedded once."""

    def forward(self, embedded: torch.Tensor, _: None) -> torch.Tensor:
        return embedded


class PageEncoder:
    def __init__(self, files: ModelFiles, device: str | None) -> None:
        self._name = files.name
        kind: Any = transformers.MarkupLMModel
        with loading(files):
            settings, _ = kind.config_class.get_config_dict(files.location, **files.arguments)
            if (found := settings.get("model_type", "markuplm")) != "markuplm":
                raise FeedmillError(
                    f"the model {files.name} is of the type {quoted(found)}.\n"
                    "Name a MarkupLM, such as microsoft/markuplm-large."
                )
            load = partial(
                kind.from_pretrained, files.location, dtype=torch.float32, **files.arguments
            )
            model, self._missing = load_weights(load, files.name)
        self._device = devices.chosen(device)
        devices.place(model.eval(), self._device, files.name)
        linear.speed_up(model)
        _fuse_attention(model)
        self._model, self._config = model, model.config
        self._embed_paths = model.embeddings.xpath_embeddings
        model.embeddings.xpath_embeddings = _PrecomputedPaths()
        self.size: int = model.config.hidden_size
        self.depth: int = model.config.max_depth
        self.runner = Runner(self._device)

    def check(self, pages: Pages) -> None:
        config, tokens = self._config, pages["input_ids"].shape[1]
        tags = config.max_xpath_tag_unit_embeddings, "the model's table of tags"
        subscripts = config.max_xpath_subs_unit_embeddings, "the model's table of subscripts"
        limits = {
            "input_ids": (config.vocab_size, "the model's vocabulary"),
            "input_mask": (2, "a mask's values"),
            "xpath_tags_seq": tags,
            "xpath_subs_seq": subscripts,
            "all_xpath_tags_seq": tags,
            "all_xpath_subs_seq": subscripts,
            "element_bos": (tokens, "the page's positions"),
        }
        for name, (limit, table) in limits.items():
            values = pages[name]
            if values.size and (values.min() < 0 or values.max() >= limit):
                place = tuple(np.argwhere((values < 0) | (values >= limit))[0])
                raise RowError(
                    int(place[0]),
                    f"dataset {quoted(name)} holds {values[place]}, which is outside {table} "
                    f"(0 to {limit - 1}).\nUse the model whose tokenizer made the file, or "
                    "correct the page.",
                )
        most = config.max_position_embeddings - config.pad_token_id - 1
        counts = (pages["input_ids"] != config.pad_token_id).sum(axis=1)
        for page in np.flatnonzero(counts > most)[:1]:
            raise RowError(
                int(page),
                f'dataset "input_ids" has {counts[page]:,} tokens, and the model\'s table of '
                f"positions has room for {most:,}.\nMake shorter pages in stage 1.",
            )

    def encode(
        self, pages: Pages, lengths: Integers, batch: Integers, dtype: str
    ) -> list[tuple[Integers, list[Floats]]]:
        """The OUTPUTS for the pages of `batch`, in one part or more. Runs on a pool's thread."""
        parts = self.runner.run(batch, lengths, partial(_make_batch, pages, lengths), self._forward)
        return [
            (rows, [as_finite(each, dtype, rows, self._name, self._missing) for each in outputs])
            for rows, outputs in parts
        ]

    def _forward(self, on_cpu: _Batch) -> list[Floats]:
        batch = _Batch(*(tensor.to(self._device) for tensor in vars(on_cpu).values()))
        paths = self._embed_paths(batch.paths[None, :, 0], batch.paths[None, :, 1])[0]
        output = self._model(
            input_ids=batch.input_ids,
            attention_mask=batch.mask,
            xpath_tags_seq=paths[batch.token_paths],
            return_dict=True,
        )
        states = output.last_hidden_state
        nonzero = batch.token_counts @ (states != 0).to(states.dtype)
        means = batch.token_counts @ states / nonzero.clamp(min=1)
        results = means, output.pooler_output[:, None], paths[batch.element_paths]
        return [result.cpu().numpy() for result in results]


def _fuse_attention(model: Any) -> None:
    """The layers can call torch's fused kernel, though the class does not offer it.

    It spares them a [pages, heads, tokens, tokens] tensor, and two thirds of attention's time.
    """
    model.config._attn_implementation = "sdpa"
    for layer in model.encoder.layer:
        layer.attention.self.is_causal = False


def _make_batch(pages: Pages, lengths: Integers, rows: Integers) -> _Batch:
    width = int(lengths[rows].max())
    of_tokens = [pages[f"xpath_{part}_seq"][rows, :width] for part in ("tags", "subs")]
    of_elements = [pages[f"all_xpath_{part}_seq"][rows] for part in ("tags", "subs")]
    every = np.concatenate([np.stack(of_tokens, axis=2), np.stack(of_elements, axis=2)], axis=1)
    flat = every.reshape(-1, 2, every.shape[-1])
    as_bytes = flat.reshape(len(flat), -1).view(f"V{flat[0].nbytes}").reshape(-1)
    _, firsts, path_ids = np.unique(as_bytes, return_index=True, return_inverse=True)
    path_ids = path_ids.reshape(len(rows), -1)

    positions = pages["element_bos"][rows]
    token_counts = np.zeros((*positions.shape[:2], width), np.float32)
    page, element, slot = np.nonzero(positions)
    np.add.at(token_counts, (page, element, positions[page, element, slot]), 1)

    ids, mask = (pages[name][rows, :width] for name in ("input_ids", "input_mask"))
    indices = ids, mask, flat[firsts], path_ids[:, :width], path_ids[:, width:]
    tensors = [torch.from_numpy(each.astype(np.int64)) for each in indices]
    return _Batch(*tensors, torch.from_numpy(token_counts))  # type: ignore[call-arg]
