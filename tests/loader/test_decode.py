"""Loader(decode=). Pixels themselves are held to Pillow's in tests/columns/images."""

import pickle
import time
import warnings
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from feedmill.errors import UsageError
from tests.images import by_pillow, centre_crop, distance, drawing, encode

ROWS = 60
JPEGS = [encode(drawing(40 + i % 7, 30 + 3 * (i % 5), seed=i)) for i in range(ROWS)]
RANDOM = fm.Image(8, crop="random", flip=True)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def table(images=JPEGS, **columns):
    keys = [f"s/{i}" for i in range(len(images))]
    return pa.table({"id": range(len(images)), "__key__": keys, "jpg": images, **columns})


def stored(folder, rows):
    folder.mkdir()
    for part, start in enumerate(range(0, len(rows), 25)):
        pq.write_table(rows[start : start + 25], folder / f"{part}.parquet", row_group_size=2)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("images") / "data", table())


def loader(source, batch_size=5, how=RANDOM, **options):
    return fm.Loader(source, batch_size, **{"decode": {"jpg": how}, "framework": "numpy"} | options)


def pairs(batches):
    return [(int(i), p.tobytes()) for b in batches for i, p in zip(b["id"], b["jpg"], strict=True)]


def expected(row, size=16, resize=None):
    return centre_crop(by_pillow(JPEGS[row]), size, resize)


@pytest.mark.parametrize("steps", [None, 5])
def test_each_row_gets_its_own_image(data, steps):
    how = fm.Image(16, resize=20)
    batches = list(loader(data, 24, how, shuffle=True, steps=steps, label="id", columns=["jpg"]))
    assert sum(len(ids) for _, ids in batches) == (120 if steps else ROWS)
    for features, ids in batches:
        assert (list(features), features["jpg"].dtype) == (["jpg"], np.uint8)
        assert features["jpg"].flags.c_contiguous
        for row, pixels in zip(ids, features["jpg"], strict=True):
            assert distance(pixels.transpose(1, 2, 0), expected(row, 16, 20)) < 0.5


@pytest.mark.parametrize("channels", ["first", "last"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_are_what_torch_makes_of_the_levels(data, channels, dtype):
    import torch

    def first(**options):
        how = fm.Image((9, 21), crop="random", flip=True, **options)
        return loader(data, 20, how, framework="torch").batch_at(0)["jpg"]

    kind = getattr(torch, dtype)
    wide = torch.promote_types(kind, torch.float32)
    scaled = first().to(wide) / 255
    mean, std = (torch.tensor(each, dtype=wide)[:, None, None] for each in (MEAN, STD))
    for options, wanted in ({}, scaled), ({"mean": MEAN, "std": STD}, (scaled - mean) / std):
        found = first(dtype=kind, channels=channels, **options)
        assert found.shape == ((20, 3, 9, 21) if channels == "first" else (20, 9, 21, 3))
        assert found.is_contiguous()
        assert torch.equal(
            found if channels == "first" else found.permute(0, 3, 1, 2), wanted.to(kind)
        )


@pytest.mark.parametrize("channels", ["first", "last"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_about_half_are_flipped_left_to_right_once_upright(channels, orientation):
    image = encode(drawing(37, 37), "PNG", orientation)
    how = fm.Image(37, flip=True, channels=channels)
    found = loader(table([image] * 200), 200, how).batch_at(0)["jpg"]
    found = found.transpose(0, 2, 3, 1) if channels == "first" else found
    upright = np.asarray(by_pillow(image))
    same, flipped = ((found == each).all(axis=(1, 2, 3)) for each in (upright, upright[:, ::-1]))
    assert (same != flipped).all()
    assert 70 < flipped.sum() < 130


def test_pixels_do_not_depend_on_how_the_rows_are_read_or_shared(data, monkeypatch):
    reference = sorted(pairs(loader(table(), ROWS)))
    monkeypatch.setattr("feedmill.loader.images._BYTES_A_JOB", 10_000)
    for world_size, options in [
        (1, {"workers": 1}),
        (1, {"workers": 5, "shuffle": True, "window": 13, "batch_size": 40}),
        (3, {"shuffle": True, "window": 14, "cache": True}),
        (4, {"shuffle": True, "lanes": 6, "batch_size": 2}),
        (2, {"lanes": 3, "steps": 6}),
        (3, {"shuffle": True, "window": 14, "steps": 4}),
    ]:
        ranks = (loader(data, rank=r, world_size=world_size, **options) for r in range(world_size))
        assert sorted(pair for rank in ranks for pair in pairs(rank)) == reference


@pytest.mark.parametrize("steps", [None, 16])
def test_a_resume_from_any_step_gives_the_same_pixels(data, steps):
    options = {"shuffle": True, "window": 16, "seed": 3, "steps": steps}
    first = loader(data, **options)
    first.set_epoch(2)
    states, whole = [], []
    for batch in first:
        states.append(first.state_dict())
        whole += pairs([batch])
    for step, state in enumerate(states[:-1], 1):
        # The state's seed applies, and not this Loader's.
        resumed = pickle.loads(pickle.dumps(loader(data, **options | {"seed": 9})))
        resumed.load_state_dict(state)
        assert pairs(islice(resumed, 2)) == whole[5 * step :][:10]


def test_a_runs_passes_have_the_draws_of_the_epochs(data):
    epochs, found = loader(data, shuffle=True), pairs(loader(data, 9, shuffle=True, steps=20))
    for number in range(3):
        epochs.set_epoch(number)
        assert sorted(pairs(epochs)) == sorted(found[ROWS * number :][:ROWS])


def test_draws_differ_by_seed_epoch_row_column_and_source():
    same = table([JPEGS[0]] * 4, other=[JPEGS[0]] * 4)
    decode = dict.fromkeys(["jpg", "other"], RANDOM)
    batches = [
        loader(same, 4, decode=decode, seed=seed).batch_at(0, epoch=epoch)
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    batches += loader(fm.mix({"a": same, "b": same}), 8, decode=decode, steps=2)
    found = [each.tobytes() for batch in batches for name in decode for each in batch[name]]
    assert len(set(found)) == len(found) == 56


def test_a_sources_draws_do_not_depend_on_the_rest_of_its_mix(data):
    as_struct = pa.array([{"bytes": each, "path": None} for each in JPEGS[:7]])
    other = table(as_struct).set_column(0, "id", pa.array(range(100, 107)))

    def served(sources, weights, world_size, steps):
        mix, how = fm.mix(sources, weights), {"shuffle": True, "steps": steps}
        ranks = (loader(mix, rank=r, world_size=world_size, **how) for r in range(world_size))
        return [pair for rank in ranks for pair in pairs(rank) if pair[0] < ROWS]

    alone = served({"a": data}, None, 1, 36)
    for world_size in 1, 2:
        mixed = served({"b": other, "a": data}, {"a": 2, "b": 1}, world_size, 46 // world_size)
        assert set(alone[: 2 * ROWS]) < set(mixed) < set(alone)


@pytest.mark.slow
def test_dataloader_workers_give_the_same_pixels(data):
    from torch.utils.data import DataLoader

    def made():
        return loader(data, shuffle=True, framework="torch")

    by_workers = DataLoader(made().to_iterable(), batch_size=None, num_workers=2)
    for found, wanted in zip(by_workers, made(), strict=True):
        assert found["jpg"].equal(wanted["jpg"])


def test_lists_are_ragged_and_each_of_their_images_has_draws_of_its_own():
    lists = [[JPEGS[0], JPEGS[1]], [], None, [JPEGS[2]], [JPEGS[3]] * 2]
    values, offsets = loader(table(lists), how=fm.Image(16, channels="last")).batch_at(0)["jpg"]
    assert offsets.tolist() == [0, 2, 2, 2, 3, 5]
    assert distance(values, [expected(row) for row in (0, 1, 2, 3, 3)]) < 0.5
    whole = loader(table(lists)).batch_at(0)["jpg"].values
    assert not np.array_equal(whole[3], whole[4])
    one_by_one = [batch["jpg"].values for batch in loader(table(lists), 1)]
    assert [len(each) for each in one_by_one] == [2, 0, 0, 1, 2]
    assert np.array_equal(np.concatenate(one_by_one), whole)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("form", ["bytes", "structs", "nulls", "lists"])
def test_a_packed_batch_carries_its_samples_images_in_order(tmp_path, form, ranks):
    own = [[row] if form != "lists" else [row, 0][: row % 3] for row in range(ROWS)]
    own = [each[: row % 4] for row, each in enumerate(own)] if form == "nulls" else own
    images = [
        [{"bytes": JPEGS[i], "path": "x"} if form == "structs" else JPEGS[i] for i in each]
        for each in own
    ]
    samples = pa.table(
        {
            "input_ids": [[row] * (2 + row % 5) for row in range(ROWS)],
            "jpg": [each[0] if each and form != "lists" else each or None for each in images],
        }
    )
    samples = fm.read(samples).count_tiles("jpg", tile=16)
    samples.pack({"input_ids": 20, "tiles": 24}, ranks=ranks).write(tmp_path / "packs")
    seen, how = [], fm.Image(16, channels="last")
    for rank in range(ranks):
        options = {"packed": True, "shuffle": True, "rank": rank, "world_size": ranks}
        for batch in loader(tmp_path / "packs", 2, how, **options):
            rows, found = batch["input_ids"][batch["position_ids"] == 0].tolist(), batch["jpg"]
            while isinstance(found, fm.Ragged):
                found = found.values
            assert distance(found, [expected(i) for row in rows for i in own[row]]) < 0.5
            seen += rows
    assert sorted(seen) == list(range(ROWS))


def test_fields_patterns_and_labels_are_decoded_before_the_transform():
    rows = pa.table({"a.jpg": JPEGS[:2], "b": [{"seg.png": each, "n": 1} for each in JPEGS[2:4]]})
    decode = dict.fromkeys(["*.jpg", "b.seg.png"], fm.Image(16, channels="last"))
    transform = lambda batch: (batch[0]["b.seg.png"] + 0, batch[1] + 0)  # noqa: E731
    found = loader(rows, decode=decode, label="a.jpg", transform=transform).batch_at(0)
    assert distance(np.concatenate(found), [expected(row) for row in (2, 3, 0, 1)]) < 0.5


def test_a_structs_path_is_served_if_it_is_named():
    image = {"bytes": JPEGS[1], "path": "a.jpg"}
    rows, how = pa.table({"jpg": [image], "in": [[{"im": image, "n": 2}]]}), fm.Image(16)
    assert list(loader(rows, decode={"jpg": how, "in.im": how}).batch_at(0)) == [
        "jpg",
        "in.im",
        "in.n",
    ]
    batch = loader(rows, decode={"in.im": how}, columns="in.im.path").batch_at(0)
    assert batch["in.im.path"].values == ["a.jpg"]
    features, label = loader(rows, how=how, columns="jpg", label="jpg.path").batch_at(0)
    assert (list(features), label) == (["jpg"], ["a.jpg"])
    assert np.array_equal(features["jpg"], batch["in.im"].values)


def test_a_column_that_is_only_named_like_a_field_stays():
    batch = loader(table(JPEGS[:1], **{"jpg.path": ["a"]})).batch_at(0)
    assert batch["jpg.path"] == ["a"]


def test_a_mixs_source_of_text_alone_has_lists_of_no_images():
    sources = {"seen": table([[each] for each in JPEGS]), "text": pa.table({"id": [-1] * ROWS})}
    batch = loader(fm.mix(sources), 10, columns="id", steps=1).batch_at(0)
    assert np.diff(batch["jpg"].offsets).tolist() == (batch["id"] >= 0).tolist()
    assert len(batch["jpg"].values) == 5


def test_batches_are_made_ahead_by_their_decoded_size(monkeypatch):
    monkeypatch.setattr("feedmill.loader.images._BYTES_AHEAD", 3 * 20 * 3 * 8 * 8)
    made = []
    batches = iter(loader(table([JPEGS[:20]] * 30), 1, workers=8, transform=made.append))
    for handed in range(1, 8):
        next(batches)
        time.sleep(0.03)
        assert len(made) <= handed + 2
    batches.close()


def with_faults(folder, rows, bad=JPEGS[0][:-80]):
    return stored(folder, table([bad if i in rows else each for i, each in enumerate(JPEGS)]))


@pytest.mark.parametrize(("bad", "what"), [(JPEGS[0][:-80], "is cut short"), (None, "is null")])
@pytest.mark.filterwarnings("ignore:counting the rows")
@pytest.mark.parametrize("route", ["plain", "filtered", "mixed"])
def test_a_bad_image_is_named_by_file_row_and_key(tmp_path, bad, what, route):
    source = fm.read(with_faults(tmp_path / "data", [33], bad))
    options = {"shuffle": True, "columns": ["id"]}
    if route == "filtered":
        source = source.filter(pc.field("id") > 26)
    if route == "mixed":
        source, options["steps"] = fm.mix({"web": source, "own": table()}), 99
    named = 'source "web": ' * (route == "mixed")
    message = f'^{named}.*1.parquet, row 9, key "s/33": the image in column "jpg" {what}'
    with pytest.raises(fm.FeedmillError, match=message):
        list(loader(source, **options))


def test_a_struct_that_only_names_a_file_is_never_taken_for_black():
    images = [[{"bytes": JPEGS[0], "path": "a.jpg"}] * 2, [{"bytes": None, "path": "b.jpg"}]]
    with pytest.raises(fm.FeedmillError, match='row 2, key "s/1": .* only the path "b.jpg"'):
        list(loader(table(images), how=fm.Image(8, on_error="zeros")))


def test_the_ways_out_of_a_bad_image_work(tmp_path, data):
    folder = with_faults(tmp_path / "data", [33])
    with pytest.warns(fm.FeedmillWarning, match="counting"):
        kept = loader(fm.read(folder).filter(pc.field("__key__") != "s/33"))
    assert len(pairs(kept)) == ROWS - 1
    how = fm.Image(8, crop="random", flip=True, on_error="zeros")
    with pytest.warns(fm.FeedmillWarning, match='1.parquet, row 9, key "s/33": .*\nA black one'):
        found = dict(pairs(loader(folder, how=how, shuffle=True)))
    assert found == dict(pairs(loader(data))) | {33: bytes(3 * 8 * 8)}


def test_black_is_normalised_as_any_image_and_many_are_counted(tmp_path):
    how = fm.Image(2, dtype="float32", mean=0.5, std=0.25, on_error="zeros")
    with warnings.catch_warnings(record=True, action="always") as caught:
        [batch] = loader(with_faults(tmp_path / "data", range(20, 43)), ROWS, how)
    assert (batch["jpg"][20:43] == -2).all()
    messages = [str(each.message) for each in caught]
    assert [f'"s/{20 + i}"' in each for i, each in enumerate(messages)] == [True] * 10 + [False]
    assert messages[-1].startswith("23 images could not be decoded")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be a whole number"),
        ({"size": (8, 8, 3)}, "size must be a whole number"),
        ({"size": (8, 2.5)}, "size must be a whole number"),
        ({"crop": "centre"}, 'Choose from "center", "random"'),
        ({"resize": 7}, "resize must be a whole number from 8"),
        ({"resize": 9, "crop": "random"}, 'resize is for crop="center"'),
        ({"flip": 0.5}, "flip must be True or False"),
        ({"scale": (1, 0.5)}, "scale must be the least and the most"),
        ({"scale": 0.5}, "scale must be the least and the most"),
        ({"dtype": "int8"}, 'dtype cannot be "int8"'),
        ({"mean": MEAN}, "mean needs a float dtype"),
        ({"dtype": np.float32, "mean": (1, 2)}, "one for each of R, G and B"),
        ({"dtype": "float32", "std": 0}, "std must be a positive number"),
        ({"dtype": "float32", "std": "wide"}, "std must be a positive number"),
        ({"dtype": "float32", "mean": (123, 116, 103)}, "Divide mean and std by 255"),
        ({"channels": 3}, "channels cannot be 3"),
        ({"on_error": "ignore"}, 'Choose from "error", "zeros"'),
    ],
)
def test_a_wrong_argument_of_image_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        fm.Image(**{"size": 8} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode": RANDOM}, "decode takes a dict by column name"),
        ({"decode": {"jpg": 224}}, "must be an Image"),
        ({"decode": {"jpeg": RANDOM}}, 'Did you mean "jpg"'),
        ({"decode": {"__key__": RANDOM}}, r'read_files\("__key__"\)'),
        ({"decode": {"id": RANDOM}}, "Name a column of bytes"),
        ({"stack": "float32"}, "cannot take decoded images"),
        ({"pad": {"jpg": 0}}, "Leave it out of pad"),
        ({"sequence_length": 4}, 'no one value of "jpg"'),
    ],
)
def test_a_wrong_decode_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        loader(table(input_ids=[[1]] * ROWS), **options)


def test_errors_name_the_step_that_skips_bad_images(tmp_path):
    rows = fm.read(table([JPEGS[0], JPEGS[1][:-80], JPEGS[2]]))
    with pytest.raises(fm.FeedmillError, match=r'resize_images\(.*on_error="skip"\).write'):
        fm.Image(8, on_error="skip")
    with pytest.raises(fm.FeedmillError, match=r'resize_images\("jpg", .*on_error="skip"\).write'):
        list(loader(rows))
    with pytest.warns(fm.FeedmillWarning, match="left out 1 of 3 rows"):
        rows.resize_images("jpg", 16, on_error="skip").write(tmp_path / "sound")
    assert [row for row, _ in pairs(loader(tmp_path / "sound"))] == [0, 2]
