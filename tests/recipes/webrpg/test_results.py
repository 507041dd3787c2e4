import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import feedmill as fm
from feedmill.recipes.webrpg import embed_pages
from tests.encoders import remove_weights, save_encoder, watch
from tests.gpus import needs_two_gpus
from tests.pages import EMBEDDINGS, assert_same_pages, load_pages, make_pages


@pytest.mark.parametrize("batch_size", [1, 8])
def test_the_output_matches_webrpgs_own(shared_data, tmp_path, batch_size):
    data = shared_data / "webrpg"
    [path] = embed_pages(data / "input", tmp_path, data / "model", batch_size=batch_size)
    [expected] = (data / "expected").iterdir()
    assert list(tmp_path.iterdir()) == [tmp_path / expected.name]
    assert_same_pages(load_pages(path), load_pages(expected))


def test_pages_of_any_size_match_the_plain_way_with_one_page_a_gzip_chunk(folders, batches):
    pages = folders.add(folders.pages(150))
    folders.run(batch_size=5)
    assert max(count for count, _ in batches) == 5
    assert sum(count * tokens for count, tokens in batches) < 1.15 * pages["input_mask"].sum()
    folders.check(pages)
    with h5py.File(folders.result()) as file:
        for dataset in file.values():
            assert (dataset.compression, dataset.chunks) == ("gzip", (1, *dataset.shape[1:]))


def test_odd_masks_and_positions_match_the_plain_way(folders):
    pages = folders.pages(6)
    pages["input_mask"][:] = np.arange(40) < 10
    pages["element_bos"][:] = 0
    pages["element_bos"][:, 0, :3] = 1, 2, 3
    pages["input_mask"][0, 3:6] = 0
    pages["input_mask"][1] = np.arange(40) > 30
    pages["element_bos"][2, 1, 5:9] = 35, 0, 4, 4
    pages["input_ids"][3, 2] = folders.config.pad_token_id
    pages["element_bos"][4] = 0
    folders.add(pages)
    folders.run(batch_size=1)
    folders.check(pages)


def test_a_page_with_an_empty_mask_attends_to_all_its_tokens(folders, batches):
    pages = folders.pages(1)
    pages["input_mask"][:] = 0
    folders.add(pages)
    folders.run()
    assert batches == [(1, 40)]


def test_each_dimension_is_divided_by_its_own_count_of_terms(folders, monkeypatch):
    forward = transformers.MarkupLMModel.forward

    def with_zeros(self, **inputs):
        output = forward(self, **inputs)
        output.last_hidden_state.relu_()
        return output

    monkeypatch.setattr(transformers.MarkupLMModel, "forward", with_zeros)
    pages = folders.add(folders.pages(5))
    folders.run()
    folders.check(pages)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_smaller_types_are_the_same_values_rounded(folders, dtype):
    folders.add(folders.pages(5))
    full = load_pages(*folders.run())
    rounded = full | {name: full[name].astype(dtype) for name in EMBEDDINGS}
    assert_same_pages(load_pages(*folders.run(dtype=dtype)), rounded, tolerance=0)


@pytest.mark.parametrize("dtype", ["int64", "float32", ">i4"])
def test_inputs_of_other_types_give_the_same(folders, dtype):
    pages = folders.pages(3)
    folders.add({name: values.astype(dtype) for name, values in pages.items()})
    folders.run()
    folders.check(pages)


def test_a_file_of_no_pages_gives_one(folders):
    folders.add(folders.pages(0))
    found = load_pages(*folders.run())
    assert (len(found), found["all_xpath_embeddings"].shape) == (17, (0, 6, 8))


def test_running_out_of_memory_halves_the_batch(folders, monkeypatch):
    def limit(ids):
        if len(ids) > 2:
            raise torch.OutOfMemoryError

    pages = folders.add(folders.pages(30))
    with monkeypatch.context() as patch:
        watch(patch, transformers.MarkupLMModel, limit)
        folders.run()
    folders.check(pages)


def test_a_checkpoint_with_a_head_and_without_unused_weights_serves(folders):
    pages = folders.add(folders.pages(3))
    remove_weights(folders.model, "embeddings.xpath_embeddings.xpath_unitseq2_embeddings")
    path = folders.model / "model.safetensors"
    weights = {f"markuplm.{k}": v.clone() for k, v in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(weights | {"cls.bias": torch.ones(2)}, path, {"format": "pt"})
    folders.run()
    folders.check(pages)


def test_a_missing_pooler_is_an_error(folders):
    folders.add(folders.pages(3))
    remove_weights(folders.model, "pooler.")
    with pytest.raises(fm.FeedmillError, match='lacks weights .*"pooler.dense.weight"'):
        folders.run()
    assert not list(folders.output.iterdir())


def test_another_kind_of_model_is_refused(folders):
    folders.add(folders.pages(1))
    save_encoder(folders.model)
    with pytest.raises(fm.FeedmillError, match='of the type "bert"'):
        folders.run()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("input_ids", 50, "outside the model's vocabulary"),
        ("input_ids", -1, "outside the model's vocabulary"),
        ("input_mask", 2, "outside a mask's values"),
        ("xpath_tags_seq", 256, "outside the model's table of tags"),
        ("all_xpath_tags_seq", 256, "outside the model's table of tags"),
        ("xpath_subs_seq", 1024, "outside the model's table of subscripts"),
        ("all_xpath_subs_seq", 1024, "outside the model's table of subscripts"),
        ("element_bos", 40, "outside the page's positions"),
        ("meta_data_seq", 2**31, "which int32 cannot"),
        ("element_text_len", 0.5, "which int32 cannot"),
        ("element_mask", np.nan, "which int32 cannot"),
        ("file_id", 2**53 + 1, "which float64 cannot"),
    ],
)
def test_a_bad_value_names_the_file_dataset_and_page(folders, name, value, message):
    pages = folders.pages(70)
    pages[name] = pages[name].astype(type(value))
    pages[name][66].flat[-1] = value
    folders.add(pages)
    place = rf'pages.hdf5, page 67 \(index 66\): dataset "{name}" holds {value}, .*'
    with pytest.raises(fm.FeedmillError, match=place + message):
        folders.run()
    assert not list(folders.output.iterdir())


def narrower(pages, axis, *names):
    return {name: np.delete(pages[name], 0, axis) for name in names}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: {"offset": None}, 'dataset "offset" is missing'),
        (lambda p: narrower(p, 0, "file_id"), 'page 3 .* "file_id" has 2 pages, but "input_ids"'),
        (lambda p: narrower(p, 1, "input_mask"), '"input_mask" has 39 tokens, but "input_ids"'),
        (lambda p: narrower(p, 1, "element_bos"), '"element_bos" has 5 elements'),
        (lambda p: narrower(p, 2, *(k for k in p if "xpath" in k)), "the model's max_depth is 5"),
        (lambda p: {"element_bos": p["element_mask"]}, '"element_bos" has the shape .* 3 axes'),
        (lambda p: {"file_id": p["file_id"].astype("S4")}, '"file_id" holds .* of numbers'),
    ],
)
def test_a_missing_or_misshapen_dataset_is_named(folders, change, message):
    pages = folders.pages(3)
    folders.add({k: v for k, v in (pages | change(pages)).items() if v is not None})
    with pytest.raises(fm.FeedmillError, match=f"pages.hdf5.*{message}"):
        folders.run()


def test_a_page_longer_than_the_models_positions_is_named(folders):
    folders.add(make_pages(folders.config, [40, 41], tokens=48, elements=6))
    with pytest.raises(fm.FeedmillError, match='page 2 .*"input_ids" has 41 tokens.* room for 40'):
        folders.run()


def test_pages_go_to_the_callers_current_gpu(folders, cuda, monkeypatch):
    seen = set()
    watch(monkeypatch, transformers.MarkupLMModel, lambda ids: seen.add(ids.placement.gpu))
    folders.add(folders.pages(5))
    cuda.set_device(1)
    folders.run(workers=2)
    assert seen == cuda.touched == {1}


@needs_two_gpus
def test_the_second_gpu_gives_the_plain_ways_result(folders):
    pages = folders.add(folders.pages(20))
    with torch.cuda.device(1):
        torch.cuda.reset_peak_memory_stats()
        folders.run(workers=2)
        assert torch.cuda.max_memory_allocated() > 0
    folders.check(pages)
