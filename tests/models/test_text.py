"""Every kind of encoder, against sentence-transformers' own encode."""

import json
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as st

import feedmill as fm
from feedmill.models import loading
from tests.encoders import (
    MINILM,
    SIZE,
    assert_same_vectors,
    embedded,
    encoded,
    matrix,
    remove_weights,
    save_encoder,
    texts,
    tiny_tokenizer,
)

TEXTS = [*texts(60), "", "  W1 w2\n", "[SEP] é", "cat.png"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("plain"))


def save(folder, *modules, **options):
    model = SentenceTransformer(modules=list(modules), device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.slow
def test_minilm_gives_the_cosine_promised():
    sentence = "The quick brown fox — «naïve» 狐 🦊 — jumps over 13 lazy dogs. "
    given = ["", " ", "\0", *(sentence[start:] * (start % 5 + 1) for start in range(24))]
    given.append(sentence * 30)
    with pytest.warns(fm.FeedmillWarning, match="cut 1 of the texts .* 256 tokens"):
        found = embedded(given, MINILM)
    assert (found * encoded(given, MINILM)).sum(axis=1).min() >= 0.9999
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {}),
        ("roberta", {"type_vocab_size": 2}),
        ("distilbert", {"hidden_dim": 32}),
        ("mpnet", {}),
        ("t5", {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 1}),
        ("llama", {}),
    ],
)
def test_a_plain_encoder_is_pooled_as_sentence_transformers_does(tmp_path, kind, settings):
    model = save_encoder(tmp_path, kind, **settings)
    assert_same_vectors(embedded(TEXTS, model), encoded(TEXTS, model))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_is_honoured_with_a_prefix(plain, tmp_path, include_prompt):
    pooling = st.Pooling(SIZE, st.Pooling.POOLING_MODES, include_prompt=include_prompt)
    model = save(tmp_path, st.Transformer(str(plain)), pooling)
    found = embedded(TEXTS, model, prefix="w7 w8 ")
    assert found.shape[1] == 6 * SIZE
    assert_same_vectors(found, encoded(TEXTS, model, prompt="w7 w8 "))


def test_dense_layers_norms_and_a_saved_dimension_are_honoured(plain, tmp_path):
    model = save(
        tmp_path,
        st.Transformer(str(plain)),
        st.Pooling(SIZE, "cls"),
        st.Dense(SIZE, 12),
        st.Dropout(0.5),
        st.Dense(12, 9, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        st.LayerNorm(9),
        st.Normalize(),
        truncate_dim=7,
    )
    found = embedded(TEXTS, model)
    assert found.shape[1] == 7
    assert_same_vectors(found, encoded(TEXTS, model))


def test_a_default_prompt_applies_unless_a_prefix_is_given(plain, tmp_path):
    prompts = {"prompts": {"query": "w5 "}, "default_prompt_name": "query"}
    model = save(tmp_path, st.Transformer(str(plain)), st.Pooling(SIZE), **prompts)
    assert_same_vectors(embedded(TEXTS, model), encoded(TEXTS, plain, prompt="w5 "))
    assert_same_vectors(embedded(TEXTS, model, prefix=""), encoded(TEXTS, plain))


def routed(plain):
    routes = [[st.Transformer(str(plain)), st.Pooling(SIZE, mode)] for mode in ("cls", "max")]
    for route in routes:
        route[0].max_seq_length = 12
    return [st.Router.for_query_document(*routes)]


def with_processing(plain):
    limit = {"text": {"max_length": 12}}
    return [st.Transformer(str(plain), processing_kwargs=limit), st.Pooling(SIZE)]


def lower_cased(plain):
    return [st.Transformer(str(plain), max_seq_length=12, do_lower_case=True), st.Pooling(SIZE)]


def static(_):
    tokenizer = tiny_tokenizer().backend_tokenizer
    tokenizer.enable_truncation(10)
    return [st.StaticEmbedding(tokenizer, embedding_dim=SIZE)]


@pytest.mark.parametrize("modules", [lower_cased, routed, with_processing, static])
def test_the_maximum_length_is_honoured_and_cut_texts_are_counted(plain, tmp_path, modules):
    model = save(tmp_path, *modules(plain))
    given = [*TEXTS, "w1 " * 10, "w1 " * 11, "w1 " * 11]
    cut = sum(len(text.split()) > 10 for text in given)
    with pytest.warns(fm.FeedmillWarning, match=f"cut {cut} of the texts") as warned:
        found = embedded(given, model)
    assert len(warned) == 1
    assert_same_vectors(found, encoded(given, model))


def test_a_tokenizer_that_cuts_and_pads_on_the_left_gives_each_texts_own_vector(tmp_path):
    sides = {"padding_side": "left", "truncation_side": "left", "model_max_length": 20}
    model = save_encoder(tmp_path, tokenizer=tiny_tokenizer(**sides))
    with pytest.warns(fm.FeedmillWarning):
        found = embedded(TEXTS, model)
    assert_same_vectors(found, encoded(TEXTS, model, batch_size=1))


def test_a_chat_template_is_applied_as_sentence_transformers_does(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}w3 {{ m['content'] }} w4{% endfor %}"
    model = save_encoder(tmp_path, "llama", tokenizer)
    assert "message" in SentenceTransformer(str(model)).modalities
    assert_same_vectors(embedded(TEXTS, model), encoded(TEXTS, model))


def test_missing_weights_are_an_error_only_if_the_output_needs_them(plain, tmp_path, capfd):
    model = shutil.copytree(plain, tmp_path / "model")
    remove_weights(model, "pooler.")
    found = embedded(TEXTS, model)
    assert capfd.readouterr() == ("", "")
    assert_same_vectors(found, encoded(TEXTS, plain))

    remove_weights(model, "encoder.layer.1.output.dense.bias")
    with pytest.raises(fm.FeedmillError, match='lacks weights .*"encoder.layer.1.output.dense.b'):
        embedded(TEXTS, model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BertModel", {}),
        ("BertForMaskedLM", {}),
        ("T5EncoderModel", {"d_model": SIZE, "d_ff": 32, "d_kv": 8}),
        ("RoFormerModel", {}),
        ("MarkupLMModel", {"max_depth": 2}),
    ],
)
def test_the_weights_found_missing_are_those_that_transformers_reports(kind, settings):
    """Tied weights and computed ones are among them."""
    kind = getattr(transformers, kind)
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 9}
    config = kind.config_class(**sizes | settings)
    weights = kind(config).state_dict()
    for left_out in [[], *([name] for name in weights), [n for n in weights if "embed" in n]]:
        kept = {name: each.clone() for name, each in weights.items() if name not in left_out}
        load = partial(kind.from_pretrained, None, config=config, state_dict=kept)
        expected = load(output_loading_info=True)[1]["missing_keys"]
        model, missing = loading.load_weights(load, "tiny")
        nan = {name for name, each in model.state_dict().items() if each.isnan().any()}
        assert set(missing) == nan == expected


@pytest.mark.parametrize("mark", ["on_no_tensor", "requires_grad"])
def test_a_transformers_that_marks_weights_in_another_way_is_refused(monkeypatch, tmp_path, mark):
    monkeypatch.setattr(loading, "_LOADED", mark)
    loading._check_marks.cache_clear()
    with pytest.raises(fm.FeedmillError, match="cannot tell whether a model lacks weights"):
        embedded(TEXTS, save_encoder(tmp_path))


def test_weights_of_the_wrong_shape_are_named(plain, tmp_path):
    model = shutil.copytree(plain, tmp_path / "model")
    edit(model / "config.json", vocab_size=300)
    with pytest.raises(fm.FeedmillError, match='word_embeddings.weight" have the wrong shape'):
        embedded(TEXTS, model)


def test_a_model_without_its_tokenizer_is_refused(plain, tmp_path):
    model = shutil.copytree(plain, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(fm.FeedmillError, match="tokenizer"):
        embedded(TEXTS, model)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("2_Dense/config.json", {"activation_function": "math.Tanh"}, "code of its own"),
        ("2_Dense/config.json", {"scale": 2}, 'has "scale", which sentence-transformers would'),
        ("2_Dense/config.json", {"bias": False}, "cannot be loaded"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "a CrossEncoder"),
    ],
)
def test_a_module_that_cannot_be_honoured_is_an_error(plain, tmp_path, file, changes, message):
    model = save(tmp_path, st.Transformer(str(plain)), st.Pooling(SIZE), st.Dense(SIZE, 4))
    edit(model / file, **changes)
    with pytest.raises(fm.FeedmillError, match=message):
        embedded(TEXTS, model)


def test_a_model_with_no_pooling_is_an_error(plain, tmp_path):
    with pytest.raises(fm.FeedmillError, match="does not give one vector for a text"):
        embedded(TEXTS, save(tmp_path, st.Transformer(str(plain))))


def test_a_model_of_images_is_an_error(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor"}'
    )
    with pytest.raises(fm.FeedmillError, match="does not take text"):
        embedded(TEXTS, tmp_path)


OWN_CODE = """
import pathlib, transformers
pathlib.Path({ran!r}).touch()
class Own(transformers.BertModel):
    def forward(self, **inputs):
        output = super().forward(**inputs)
        output.last_hidden_state = -output.last_hidden_state
        return output
"""


@pytest.fixture
def with_code(plain, tmp_path, monkeypatch):
    cache = str(tmp_path / "cache")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", cache)
    model = save(tmp_path / "model", st.Transformer(str(plain)), st.Pooling(SIZE))
    (model / "own.py").write_text(OWN_CODE.format(ran=str(tmp_path / "ran")))
    return model


def test_a_models_own_class_runs_only_when_asked(plain, with_code, tmp_path):
    edit(with_code / "config.json", auto_map={"AutoModel": "own.Own"})
    with pytest.warns(fm.FeedmillWarning, match="code of its own, which was not run"):
        embedded(TEXTS, with_code)
    assert not (tmp_path / "ran").exists()
    assert_same_vectors(embedded(TEXTS, with_code, trust_remote_code=True), -encoded(TEXTS, plain))


OWN_LOADING = """
    @classmethod
    def from_pretrained(cls, *_, config, **options):
        return cls(config)
"""


def test_a_class_that_loads_its_own_weights_gets_a_warning(with_code):
    (with_code / "own.py").write_text((with_code / "own.py").read_text() + OWN_LOADING)
    edit(with_code / "config.json", auto_map={"AutoModel": "own.Own"})
    with pytest.warns(fm.FeedmillWarning, match="a missing one would go unnoticed"):
        embedded(TEXTS, with_code, trust_remote_code=True)


def test_a_rerun_that_trusts_the_code_does_not_keep_the_other_vectors(plain, with_code, tmp_path):
    edit(with_code / "config.json", auto_map={"AutoModel": "own.Own"})
    texts, out = fm.read(pa.table({"text": TEXTS})), tmp_path / "out"
    with pytest.warns(fm.FeedmillWarning, match="code of its own, which was not run"):
        texts.embed("text", with_code).write(out)
    trusting = texts.embed("text", with_code, trust_remote_code=True)
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        trusting.write(out)
    trusting.write(out, overwrite=True)
    assert_same_vectors(matrix(fm.read(out).to_arrow()["embedding"]), -encoded(TEXTS, plain))


@pytest.mark.parametrize("needed_by", ["a module", "the architecture"])
def test_a_model_that_needs_its_own_code_is_refused(with_code, tmp_path, needed_by):
    if needed_by == "a module":
        first, second = json.loads((with_code / "modules.json").read_text())
        (with_code / "modules.json").write_text(json.dumps([first, second | {"type": "own.Own"}]))
    else:
        classes = {"AutoConfig": "own.Own", "AutoModel": "own.Own"}
        edit(with_code / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(fm.FeedmillError, match="code of its own, which was not run"):
        embedded(TEXTS, with_code)
    assert not (tmp_path / "ran").exists()
