"""A step is its record: its identity and its entry in the manifest hold every argument, whole."""

import datetime
import decimal
import inspect
import json
import pkgutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from feedmill import steps
from tests.rebuilding import rebuilt

TABLE = pa.table(
    {
        "id": range(40),
        "word": [f"w{row % 7}" for row in range(40)],
        "path": ["a"] * 40,
        "n": [None, *range(1, 40)],
        "price": pa.array([None] * 40, pa.decimal128(10, 2)),
        "at": pa.array([None] * 40, pa.timestamp("ns", "UTC")),
        "blob": pa.array([None] * 40, pa.binary()),
        "x": pa.array([None] * 40, pa.float64()),
    }
)
FILLS = {
    "n": 0,
    "price": decimal.Decimal("19.90"),
    "at": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
    "blob": b"\xff\0",
    "x": float("inf"),
}


def twice(batch):
    return batch.append_column("twice", pc.multiply(batch["id"], 2))


def calls(name, folder):
    """Of one method. Each differs from the first in one argument."""
    part = lambda shares={"a": 0.5, "b": 0.5}, name="a", **options: (  # noqa: E731
        lambda data: data.split(shares, **options)[name]
    )
    if name == "split":
        return [part(), part(name="b"), part(by="word"), part(seed=1), part({"a": 0.4, "b": 0.6})]
    (folder / "a").write_text("a")
    declared = TABLE.schema.append(pa.field("twice", pa.int8()))
    arguments = {
        "select": [(["id", "n"], {}), (["n", "id"], {})],
        "drop": [(["id"], {}), (["n"], {})],
        "rename": [([{"id": "a"}], {}), ([{"id": "b"}], {})],
        "cast": [
            ([{"id": kind}], {}) for kind in ("float32", float, pa.dictionary("int8", "int8"))
        ],
        "fill_null": [([FILLS], {}), ([FILLS | {"blob": b"\xfe\0"}], {})],
        "filter": [([pc.field("id") > pa.scalar(3, kind)], {}) for kind in ("int64", "float64")],
        "map": [
            ([twice], {"version": 1} | own) for own in ({}, {"version": 2}, {"schema": declared})
        ],
        "dedup": [(["id"], {}), (["id", "word"], {}), (["n"], {}), ([], {})],
        "hash": [(["word"], {}), (["id"], {}), (["word"], {"buckets": 5})],
        "vocab": [
            (["word", "path"], own)
            for own in (
                *({}, {"min_count": 6}, {"max_size": 2}, {"shared": True}),
                *({"min_count": {"word": 6}}, {"max_size": {"word": 2}}),
                *({"extend": folder / base} for base in ("apart", "shared")),
            )
        ],
        "split_text": [(["word", "w"], {}), (["path", "w"], {}), (["word", "1"], {})],
        "lookup": [
            ([TABLE.select(on).append_column("side", [[side] * 40]), on], {})
            for side, on in (("a", ["id"]), ("b", ["id"]), ("a", ["id", "n"]))
        ],
        "sample": [
            *(([0.5], own) for own in ({}, {"seed": 1}, {"weight": "w"})),
            ([0.4], {}),
            *(([{1: 0.5}], {"per": per}) for per in ("id", "n")),
            *(([{key: 0.5, None: 0.2}], {"per": "blob"}) for key in (b"\xff", b"\xfe")),
        ],
        "clip": [
            *((["id"], own) for own in ({"min": 3}, {"max": 3}, {"min": 3, "max": 2**62 + 1})),
            (["price"], {"min": 3}),
            (["price"], {"min": decimal.Decimal("19.90")}),
        ],
        "log1p": [(["id"], {}), (["n"], {})],
        "normalize": [(["id"], {}), (["id", "n", "x"], {})],
        "bucketize": [
            *((["id"], {"boundaries": each}) for each in ([3], [3, 9.5])),
            *((["id"], {"quantiles": 3} | own) for own in ({}, {"quantiles": 4}, {"into": "bin"})),
            (["n", "x"], {"quantiles": 3}),
        ],
        "cross": [
            (["id", "word"], {"into": "both", "buckets": 9} | own)
            for own in ({}, {"into": "pair"}, {"buckets": 8})
        ]
        + [(["word", "id"], {"into": "both", "buckets": 9})],
        "shuffle": [([], {}), ([], {"seed": 1})],
        "read_files": [(["path"], {"root": folder} | own) for own in ({}, {"into": "file"})],
        "resize_images": [
            *((["blob", 8], own) for own in ({}, {"quality": 50}, {"on_error": "skip"})),
            (["blob", 9], {}),
        ],
        "count_tiles": [
            (["blob"], own)
            for own in ({}, {"tile": 9}, {"most": 9}, {"thumbnail": False}, {"into": "cost"})
        ],
        "to_chat": [
            ([], {"user": "word", "assistant": None} | own)
            for own in (
                *({}, {"user": ["word", "path"]}, {"into": "chat"}),
                *({"assistant": "path"}, {"system": "path"}),
            )
        ],
        "pack": [
            ([{"id": 50}], {}),
            ([{"id": 60}], {}),
            *(([{"id": 50}], own) for own in ({"ranks": 2}, {"seed": 1}, {"oversize": "drop"})),
        ],
    }
    if name == "vocab":
        fm.read(TABLE[5:8]).vocab("word", "path").write(folder / "apart")
        fm.read(TABLE[5:8]).vocab("word", "path", shared=True).write(folder / "shared")
    if name in ("tokenize", "embed"):
        from tests.encoders import save_encoder, tiny_tokenizer

        model = save_encoder(folder / "model", tokenizer=tiny_tokenizer(eos_token="[MASK]"))
        options = [{}, {"into": "made"}, {"eos": True}, {"prompt": "path"}, {"labels": "own"}]
        if name == "embed":
            options[2:] = [{"dtype": "float16"}, {"prefix": "w1 "}, {"precision": "bfloat16"}]
            options.append({"trust_remote_code": True})
        arguments[name] = [(["word", model], own) for own in options]
    return [
        lambda data, given=given, own=own: getattr(data, name)(*given, **own)
        for given, own in arguments[name]
    ]


STEPS = [module.name for module in pkgutil.iter_modules(steps.__path__)]
WITH_MODELS = [
    pytest.param(name, marks=[pytest.mark.slow] * (name in ("embed", "tokenize"))) for name in STEPS
]


def test_each_method_that_gives_a_dataset_has_a_module_of_its_name():
    methods = inspect.getmembers(fm.Dataset, inspect.isfunction)
    giving = [
        name for name, each in methods if "Dataset'" in repr(each.__annotations__.get("return"))
    ]
    assert sorted(name for name in giving if name[0] != "_") == sorted(STEPS)


@pytest.mark.parametrize("name", WITH_MODELS)
def test_a_step_is_rebuilt_from_its_record_and_no_argument_is_forgotten(name, tmp_path):
    datasets = [call(fm.read(TABLE)) for call in calls(name, tmp_path)]
    identities = {json.dumps(dataset._plan.identity()) for dataset in datasets} - {"null"}
    assert len(identities) == len(datasets) > 1
    for dataset in datasets:
        assert rebuilt(dataset).to_arrow().equals(dataset.to_arrow())
        assert rebuilt(dataset)._plan.identity() == dataset._plan.identity()
    datasets[-1].write(tmp_path / "out")
    saved = json.loads((tmp_path / "out/_manifest.json").read_text())["steps"]
    assert saved == [datasets[-1]._plan.steps[0].record]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"step": "teleport"}, 'has no step "teleport".\nUpgrade'),
        ({"step": "shuffle", "seed": 0, "generator": 99}, 'differs in "generator"'),
        ({"step": "drop", "columns": ["id"], "newer": True}, 'differs in "newer"'),
    ],
)
def test_a_record_that_would_give_other_rows_is_refused(record, message):
    with pytest.raises(fm.FeedmillError, match=message):
        steps.rebuild(record, TABLE.schema)


def test_a_long_isin_is_stored_whole_and_its_middle_tells_two_writes_apart(tmp_path):
    def write(middle):
        words = [f"w{number}" for number in range(100, 200)]
        words[50] = middle
        condition = pc.field("word").isin(words) | pc.field("id").isin(range(1000, 1500))
        return words, fm.read(TABLE).filter(condition).write(tmp_path / "out")

    words, _ = write("x" * 500)
    (step,) = json.loads((tmp_path / "out/_manifest.json").read_text())["steps"]
    assert ",".join(f'"{word}"' for word in words) in step["expression"]
    assert ",".join(map(str, range(1000, 1500))) in step["expression"]
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        write("w1")


def test_a_map_that_gives_other_types_under_the_same_version_is_another_write(tmp_path):
    def write(kind):
        mapped = fm.read(TABLE).map(lambda rows: pa.table({"id": rows["id"].cast(kind)}), version=1)
        mapped.write(tmp_path / "out")

    write("int8")
    write("int8")
    with pytest.raises(fm.FeedmillError, match="already holds another dataset"):
        write("string")


def test_the_record_of_a_chat_holds_each_of_its_arguments(tmp_path):
    from tests.chats import said, save_model

    chat = [said("user", "a"), said("assistant", "b")] * 2 + [said("user", "c")]
    chats = fm.read(pa.table({"m": [chat], "f": ['{"name": "f"}']}))
    options = [{}, {"tools": "f"}, {"train_on": "last"}, {"labels": None}]
    options.append({"generation_prompt": True})
    datasets = [chats.tokenize("m", save_model(tmp_path), **own) for own in options]
    assert len({json.dumps(each._plan.identity()) for each in datasets}) == len(options)
    assert all(rebuilt(each).to_arrow().equals(each.to_arrow()) for each in datasets)
