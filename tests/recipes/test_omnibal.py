import json
import logging
import warnings
from itertools import chain

import numpy as np
import pytest

import feedmill as fm
from benchmarks.packing_baselines import isf
from feedmill.recipes.omnibal import BalancedDataset, BaseDataset


@pytest.fixture
def files(tmp_path):
    """Makes a file for each list of (tiles, tokens), with its lengths beside it."""

    def make(*sets):
        for number, samples in enumerate(sets):
            rows = [{"vit_num": tiles, "token_num": tokens} for tiles, tokens in samples]
            (tmp_path / f"lengths_{number}.json").write_text(json.dumps(rows))
            meta = {"other": {"root": "x"}, "set": {"token_lengths": f"lengths_{number}.json"}}
            (tmp_path / f"meta_{number}.json").write_text(json.dumps(meta))
        return [tmp_path / f"meta_{number}.json" for number in range(len(sets))]

    return make


def random_samples(count, seed=0):
    return np.random.default_rng(seed).integers((0, 1), (7, 2500), (count, 2)).tolist()


def indices(groups):
    return [[sample[0] for sample in group] for group in groups]


@pytest.mark.parametrize("case", ["default", "iter_time_1", "multi_group", "sp_num_4"])
def test_it_gives_what_omnibal_gave(shared_data, monkeypatch, case):
    monkeypatch.chdir(shared_data / "omnibal" / case)
    expected = json.loads((shared_data / "omnibal" / case / "expected.json").read_text())
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        dataset = BalancedDataset(**expected["constructor"])
    assert ["repeats 12 of" in str(each.message) for each in seen] == [True] * (case == "sp_num_4")
    assert indices(dataset.pack_group) == expected["groups"]
    assert list(map(indices, dataset.sp_groups)) == expected.get("sp_groups", [])
    assert json.dumps(dataset.info_dict) == json.dumps(expected["info_dict"])
    assert dataset.group_lengths == expected["group_lengths"]
    assert (dataset.lengths, len(dataset)) == (expected["lengths"], expected["len"])
    assert list(dataset) == [list(map(tuple, item)) for item in expected["getitem"]]


@pytest.mark.parametrize("seed", range(6))
def test_oversize_samples_are_warned_of_and_no_other_is_lost(files, seed):
    samples = random_samples(60, seed)
    described = [[index, *sample] for index, sample in enumerate(samples)]
    fitting = [sample for sample in described if sample[1] <= 4 and sample[2] <= 2000]
    with pytest.warns(fm.FeedmillWarning, match=f"dropped {60 - len(fitting)} of 60"):
        dataset = BalancedDataset(files(samples), 2000, 1900, 4, 4, seed=seed, fast_group=True)
    assert dataset.pack_group == isf(described, 4, 2000, 1900, 4, seed)
    assert sorted(chain(*dataset.pack_group)) == fitting


def test_each_file_is_grouped_apart_with_its_own_limits_and_never_repeated(files):
    paths = files([(3, 10)] * 8, [(3, 10)] * 4)
    dataset = BalancedDataset(paths, vit_packed_length=[6, 3], multi_group=True, sp_num=2)
    assert dataset.group_lengths == [2, 2]
    assert list(dataset) == [[(6, 20)] * 2] * 2 + [[(3, 10)] * 2] * 2
    assert sorted(chain(*indices(dataset.pack_group[2:]))) == [8, 9, 10, 11]


def test_fewer_groups_than_sp_num_are_repeated_with_a_warning(files):
    with pytest.warns(fm.FeedmillWarning, match="repeats 6 of"):
        assert list(BalancedDataset(files([(1, 5), (1, 5)]), sp_num=4)) == [[(2, 10)] * 4]


@pytest.mark.parametrize("sp_num", [1, 4])
def test_our_method_makes_fewer_groups_and_repeats_nothing(files, sp_num):
    paths = files(random_samples(700), random_samples(300))
    ours = BalancedDataset(paths, sp_num=sp_num, method="feedmill")
    assert sorted(chain(*indices(ours.pack_group))) == list(range(1000))
    assert all(tiles <= 9 and tokens <= 4096 for tiles, tokens in chain(*ours))
    assert len(ours) * sp_num < len(BalancedDataset(paths))


def test_samples_are_numbered_on_across_files_and_init_false_only_loads(files):
    paths = files([(1, 10), (2, 20)], [], [(3, 30)])
    assert list(BaseDataset(paths)) == [(10, 1), (20, 2), (30, 3)]
    apart = BalancedDataset(paths, init=False, multi_group=True)
    assert apart.token_lengths_list == [[[0, 1, 10], [1, 2, 20]], [], [[2, 3, 30]]]
    assert (len(apart), apart.pack_group, apart.group_lengths) == (0, [], [])
    assert BalancedDataset(paths).token_lengths_list == [list(chain(*apart.token_lengths_list))]
    assert BalancedDataset(paths, multi_group=True).group_lengths == [1, 0, 1]


def test_the_working_folder_comes_before_the_file_s(files, tmp_path, monkeypatch):
    paths = files([(1, 10)])
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "lengths_0.json").write_text('[{"vit_num": 2, "token_num": 99}]')
    monkeypatch.chdir(tmp_path / "work")
    assert BaseDataset(paths).lengths == [99]


def test_statistics_go_to_a_logger(files, caplog, capsys):
    with caplog.at_level(logging.INFO, "feedmill.recipes.omnibal"):
        BalancedDataset(files([(9, 100), (6, 300)]), sp_num=2)
    assert '{"256": 1, "512": 1}' in caplog.text
    assert '"packed_group_num": 1' in caplog.text
    assert "vit_dist_ratio: 0.1666" in caplog.text
    assert "llm_pad_ratio: 0.3333" in caplog.text
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lengths_0.json", '[{"vit_num": 1}]', "lengths_0.json, row 1: .* is not"),
        ("lengths_0.json", '[{"vit_num": 1, "token_num": "2"}]', "row 1: .* is not"),
        ("lengths_0.json", '[{"vit_num": -1, "token_num": 2}]', 'row 1: "vit_num" is -1'),
        ("lengths_0.json", "[{", "lengths_0.json is not JSON"),
        ("meta_0.json", '{"a": {"token_lengths": "gone.json"}}', "gone.json.*neither"),
        ("meta_0.json", "[]", "must have the form"),
    ],
)
def test_a_bad_file_is_named(files, tmp_path, name, content, message):
    paths = files([])
    (tmp_path / name).write_text(content)
    with pytest.raises(fm.FeedmillError, match=message):
        BalancedDataset(paths)


def test_a_list_of_limits_needs_an_entry_for_each_file(files):
    with pytest.raises(fm.FeedmillError, match="seed has 3 entries"):
        BalancedDataset(files([], []), seed=[1, 2, 3], multi_group=True)


def test_every_seed_that_numpy_takes_works(files):
    samples = random_samples(60)
    described = [[index, *sample] for index, sample in enumerate(samples)]
    dataset = BalancedDataset(files(samples), seed=2**32 - 9)
    assert dataset.pack_group == isf(described, 9, 4096, 4050, 10, 2**32 - 9)
    last = BalancedDataset(files(samples), seed=2**32 - 1)
    assert sorted(chain(*last.pack_group)) == described
