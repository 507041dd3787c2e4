"""Tiny encoders with random weights, and texts for them."""

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
import transformers

import feedmill as fm

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = [f"w{number}" for number in range(200)]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SIZE = 16


def tiny_tokenizer(**options):
    vocab = {token: number for number, token in enumerate(SPECIALS + WORDS)}
    options = {"do_lower_case": False, "model_max_length": 64, **options}
    return transformers.BertTokenizer(vocab=vocab, **options)


def save_encoder(folder, kind="bert", tokenizer=None, seed=0, **settings):
    """Its weights are large enough that a wrong token or position shows."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(SPECIALS + WORDS),
        hidden_size=SIZE,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.5,
        pad_token_id=0,
        **settings,
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (tokenizer or tiny_tokenizer()).save_pretrained(folder)
    return folder


def remove_weights(folder, prefix):
    path = folder / "model.safetensors"
    weights = {name: each.clone() for name, each in safetensors.torch.load_file(path).items()}
    kept = {name: each for name, each in weights.items() if not name.startswith(prefix)}
    assert len(kept) < len(weights)
    safetensors.torch.save_file(kept, path, {"format": "pt"})


def texts(count, longest=40, seed=0):
    """All different, and of mixed length."""
    random = np.random.default_rng(seed)
    return [
        " ".join([WORDS[row % 200], WORDS[row // 200], *random.choice(WORDS, length)])
        for row, length in enumerate(random.integers(0, longest - 1, count))
    ]


def matrix(column):
    return np.array(column.to_pylist())


def embedded(given, model, **options):
    dataset = fm.read(pa.table({"text": given})).embed("text", model, **options)
    return matrix(dataset.to_arrow()["embedding"])


def encoded(given, model, **options):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(model), device="cpu").encode(given, **options)


def assert_same_vectors(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=1e-4)


def watch(monkeypatch, kind, before):
    """Calls `before` with the input_ids of each batch that a model of this class is given."""
    from feedmill.models import bert_layers

    def watching(forward):
        def watched(*parts, input_ids=None, **inputs):
            if input_ids is not bert_layers._TRIAL["input_ids"]:
                before(input_ids)
            return forward(*parts, input_ids=input_ids, **inputs)

        return watched

    monkeypatch.setattr(kind, "forward", watching(kind.forward))
    if kind is transformers.BertModel:
        fused = bert_layers._FusedForward
        monkeypatch.setattr(fused, "__call__", watching(fused.__call__))
