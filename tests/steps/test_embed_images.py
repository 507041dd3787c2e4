import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

import feedmill as fm
from feedmill.models import encoder, image_processor
from tests import encoders
from tests.encoders import SIZE, assert_same_vectors, matrix
from tests.image_encoders import by_transformers, embedded, jpegs, save_image_encoder
from tests.images import drawing, encode
from tests.rebuilding import rebuilt

IMAGES = jpegs(150)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_image_encoder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(model):
    return by_transformers(IMAGES, model)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = save_image_encoder(tmp_path_factory.mktemp("clip"), "clip")
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)
    (folder / "preprocessor_config.json").unlink()
    transformers.CLIPProcessor(pixels, encoders.tiny_tokenizer()).save_pretrained(folder)
    return folder


@pytest.fixture
def decodings(monkeypatch):
    seen, decoded = [], image_processor.decoded
    monkeypatch.setattr(image_processor, "decoded", lambda data: seen.append(1) or decoded(data))
    return seen


def keyed(images):
    return pa.table({"__key__": [f"k{row}" for row in range(len(images))], "image": images})


def vectors_in(folder):
    return matrix(fm.read(folder).to_arrow()["embedding"])


def test_vectors_come_in_row_order_and_the_same_for_any_workers(model, expected, tmp_path):
    pq.write_table(keyed(IMAGES), tmp_path / "in.parquet", row_group_size=70)
    dataset = fm.read(tmp_path / "in.parquet").embed("image", model)
    assert dataset.schema.field("embedding").type == pa.list_(pa.float32(), SIZE)
    for workers in 1, 3:
        dataset.write(tmp_path / str(workers), workers=workers)
    assert_same_vectors(vectors_in(tmp_path / "1"), expected)
    assert (vectors_in(tmp_path / "1") == vectors_in(tmp_path / "3")).all()
    assert fm.read(tmp_path / "1").drop("embedding").to_arrow() == keyed(IMAGES)


@pytest.mark.parametrize(
    "typed",
    [
        lambda given: pa.array(given, pa.large_binary()),
        lambda given: pa.array(given, pa.binary_view()),
        lambda given: pa.array(given).dictionary_encode(),
        lambda given: pa.array([each and {"bytes": each, "path": "a.jpg"} for each in given]),
    ],
)
def test_null_gives_null_and_repeats_run_once(model, expected, decodings, typed):
    given = typed([IMAGES[5], None, IMAGES[0], IMAGES[1], None, IMAGES[0]])[1:]
    found = fm.read(keyed(given)).embed("image", model).to_arrow()["embedding"]
    assert found.is_null().to_pylist() == [True, False, False, True, False]
    assert_same_vectors(matrix(found.drop_null()), expected[[0, 1, 0]])
    assert len(decodings) == 2


@pytest.mark.parametrize("given", [pa.nulls(2), pa.nulls(2, pa.binary()), pa.nulls(0, pa.binary())])
def test_a_column_with_no_image_gives_nulls(model, given):
    table = fm.read(pa.table({"image": given})).embed("image", model).to_arrow()
    assert table["embedding"].to_pylist() == [None] * len(given)


@pytest.mark.parametrize("bad", [IMAGES[0][:-200], b"", b"<html>"], ids=["cut", "empty", "page"])
def test_a_bad_image_is_named_by_its_file_row_and_key(model, tmp_path, bad):
    pq.write_table(keyed([None, *IMAGES[:70], IMAGES[0], bad, b"later"]), tmp_path / "in.parquet")
    dataset = fm.read(tmp_path / "in.parquet").embed("image", model)
    with pytest.raises(fm.FeedmillError, match='in.parquet, row 73.*k72.*image in column "image"'):
        dataset.write(tmp_path / "out")


def test_a_struct_with_only_a_path_does_not_pass_for_null(model):
    with pytest.raises(fm.FeedmillError, match='row 2: .* only the path "b.jpg"'):
        embedded([{"bytes": IMAGES[0], "path": None}, {"bytes": None, "path": "b.jpg"}], model)


def test_a_failed_write_resumes_without_the_images_that_it_saved(
    model, expected, tmp_path, monkeypatch, decodings
):
    monkeypatch.setattr(encoder, "_MOST_ROWS", 32)
    dataset, counting = fm.read(keyed(IMAGES)).embed("image", model), image_processor.decoded

    def failing(data):
        if data == IMAGES[100]:
            raise MemoryError
        return counting(data)

    with monkeypatch.context() as patch:
        patch.setattr(image_processor, "decoded", failing)
        with pytest.raises(MemoryError):
            dataset.write(tmp_path, workers=1)
    decodings.clear()
    fm.read(keyed(IMAGES)).embed("image", model).write(tmp_path)
    assert len(decodings) <= 150 - 64
    assert_same_vectors(vectors_in(tmp_path), expected)


def test_the_step_is_rebuilt_from_its_record_and_pickled_without_weights(model):
    dataset = fm.read(keyed(IMAGES[:3])).embed("image", model, dtype="float16")
    assert rebuilt(dataset).to_arrow() == dataset.to_arrow()
    assert rebuilt(dataset)._plan.identity() == dataset._plan.identity()
    step, batch = dataset._plan.steps[-1], keyed(IMAGES[:3]).to_batches()[0]
    assert {"pillow", "simplejpeg"} < set(step.libraries)
    assert len(pickled := pickle.dumps(step)) < 4000
    assert pickle.loads(pickled).apply(batch, ["embedding"]) == step.apply(batch, ["embedding"])


@pytest.mark.parametrize("held", [bytes, lambda data: {"bytes": data, "path": "a.jpg"}])
def test_a_preprocessor_serves_images(model, expected, tmp_path, held):
    rows = [{"image": held(each)} for each in IMAGES[:4]]
    fm.read(pa.Table.from_pylist(rows[:1])).embed("image", model).write(tmp_path)
    pre = fm.Preprocessor.load(tmp_path)
    assert_same_vectors(pre.row(rows[2])["embedding"], expected[2])
    assert_same_vectors(matrix(pre.batch(rows)["embedding"]), expected[:4])
    applied = pre.apply(pa.Table.from_pylist(rows)).to_arrow()
    assert_same_vectors(matrix(applied["embedding"]), expected[:4])
    assert pre.row({"image": None})["embedding"] is None
    with pytest.raises(fm.FeedmillError, match='image in column "image" is damaged'):
        pre.row({"image": held(b"no")})


def test_the_command_embeds_a_folder_of_images(model, expected, tmp_path, feedmill):
    (folder := tmp_path / "photos").mkdir()
    for number in range(3):
        (folder / f"{number}.jpg").write_bytes(IMAGES[number])
    flags = "--from", "files", "--column", "bytes", "--model", model
    assert feedmill("embed", folder, tmp_path / "out", *flags)[0] == 0
    assert_same_vectors(vectors_in(tmp_path / "out"), expected[:3])


@pytest.mark.parametrize("nulls", [0, 2000])
def test_for_a_model_of_both_the_first_value_tells_images_from_text(clip, nulls):
    def vectors(values):
        dataset = fm.read(keyed([None] * nulls + values)).embed("image", clip)
        return matrix(dataset.to_arrow()["embedding"][nulls:])

    def features(model, pixels):
        return model.get_image_features(pixel_values=pixels).pooler_output

    assert_same_vectors(vectors(IMAGES[:2]), by_transformers(IMAGES[:2], clip, features))
    assert_same_vectors(vectors([b"w1 w2", b"w3"]), encoders.encoded(["w1 w2", "w3"], clip))
    with pytest.raises(fm.FeedmillError, match="image in column .* starts with b'w1'"):
        vectors([IMAGES[0], b"w1"])
    with pytest.raises(fm.FeedmillError, match="an image here, but its first value is text"):
        vectors([b"w1", IMAGES[0]])


def test_a_stream_loses_no_row_to_the_look_at_its_first_value(clip):
    table = keyed(IMAGES[:40])
    found = fm.read(table.to_reader(max_chunksize=3)).embed("image", clip).to_arrow()
    assert found.drop_columns("embedding") == table


def test_a_text_model_refuses_images_and_its_record_names_none(tmp_path):
    model = encoders.save_encoder(tmp_path / "model")
    for kind in "JPEG", "AVIF", "JPEG2000", "PPM":
        with pytest.raises(fm.FeedmillError, match="row 1.* holds an image .* takes no images"):
            embedded([encode(drawing(), kind)], model)
    with pytest.raises(fm.FeedmillError, match='on images: its model_type is "bert"'):
        embedded([{"bytes": IMAGES[0], "path": "a.jpg"}], model)
    fm.read(keyed([b"w1"])).embed("image", model).write(tmp_path / "out")
    [record] = json.loads((tmp_path / "out/_manifest.json").read_text())["steps"]
    assert "images" not in record


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (["a.jpg"], {}, r'does not take text.*\n.*read_files\("image"\)'),
        ([IMAGES[:2]], {}, "one encoded image to a row"),
        (IMAGES[:1], {"prefix": "query: "}, "prefix is for text"),
    ],
)
def test_a_wrong_call_fails_at_once(model, given, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(keyed(given)).embed("image", model, **options)
