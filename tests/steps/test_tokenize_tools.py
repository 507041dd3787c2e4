"""Tools and their calls reach the template as the file wrote them."""

import gzip
import json
import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedmill as fm
from tests.chats import TEMPLATE, calling, real_template, said, save_lines, save_model, shown

ARGUMENTS = [{"tip": 2.5, "bill": 7}, {"bill": 100, "tip": 15}, {"note": None, "all": {}}]
TOOL = {"name": "f", "parameters": {"b": 1, "a": []}}
WRAPPED = json.dumps([{"type": "function", "function": TOOL}])
ROWS = [
    {"id": id, "messages": [said("user", "q"), calling(arguments)], "tools": [TOOL] if id else []}
    for id, arguments in enumerate(ARGUMENTS)
]
EXPECTED = [
    f"{WRAPPED}|" * bool(id)
    + f'user:q;assistant:⟦{{"name": "f", "arguments": {json.dumps(each)}}};⟧'
    for id, each in enumerate(ARGUMENTS)
]


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model")


@pytest.fixture
def chats(tmp_path):
    return save_lines(tmp_path / "chats.jsonl", ROWS)


def test_other_rows_do_not_rewrite_a_call_and_the_column_keeps_its_type(chats, model):
    dataset = fm.read(chats)
    assert pa.types.is_list(dataset.schema.field("messages").type)
    tokens = dataset.tokenize("messages", model)
    assert shown(tokens) == EXPECTED
    assert tokens.schema.names == ["id", "input_ids", "labels", "tools"]
    assert tokens.to_arrow()["tools"].equals(dataset.to_arrow()["tools"])
    assert shown(fm.Dataset(pickle.loads(pickle.dumps(tokens._plan)))) == EXPECTED


def test_arrays_compressed_files_and_files_that_lack_the_tools_read_alike(tmp_path, model):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.json").write_text(json.dumps([{"messages": ROWS[0]["messages"]}], indent=2))
    lines = "".join(json.dumps(row) + "\r\n" for row in ROWS[1:])
    (tmp_path / "in/b.jsonl.gz").write_bytes(gzip.compress(lines.encode("utf-16")))
    assert shown(fm.read(tmp_path / "in").tokenize("messages", model)) == EXPECTED


def test_the_files_text_follows_its_column_through_other_steps(chats, model, tmp_path):
    dataset = (
        fm.read(chats)
        .filter(pc.list_value_length(pc.field("messages")) == 2)
        .rename({"messages": "chat"})
        .map(lambda batch: batch.append_column("seen", pa.repeat(batch.num_columns, len(batch))))
        .shuffle(3)
        .cast({"id": "int8"})
        .vocab("seen")
        .select("tools", "chat", "id")
    )
    parts = [part.tokenize("chat", model) for part in dataset.split({"a": 0.5, "b": 0.5}).values()]
    ids = [id for part in parts for id in part.to_arrow()["id"].to_pylist()]
    assert sorted(ids) == [0, 1, 2]
    assert [text for part in parts for text in shown(part)] == [EXPECTED[id] for id in ids]


def test_a_map_sees_no_hidden_column_and_its_changes_are_tokenized_with_a_warning(chats, model):
    def shout(batch):
        assert batch.schema.names == ["id", "messages", "tools"]
        rows = batch.to_pylist()
        rows[0]["messages"][0]["content"] = "Q"
        return pa.RecordBatch.from_pylist(rows, batch.schema)

    with pytest.warns(fm.FeedmillWarning, match='a map changed 1 row of column "messages"'):
        first, *others = shown(fm.read(chats).map(shout).tokenize("messages", model))
    assert (first[:7], others) == ("user:Q;", EXPECTED[1:])

    def copy(batch):
        return batch.append_column("copy", batch["messages"])

    with pytest.warns(fm.FeedmillWarning, match='a step has made column "copy" as structs'):
        fm.read(chats).map(copy).tokenize("copy", model)
    as_json = fm.read(chats, types={"messages": "json"}).map(copy)
    assert shown(as_json.tokenize("copy", model)) == EXPECTED


def test_a_loaders_state_knows_the_data_by_its_visible_columns(chats, model):
    def known_as(dataset):
        return fm.Loader(dataset, 1, columns="id", framework="numpy").state_dict()["data"]

    assert known_as(fm.read(chats).tokenize("messages", model)) == known_as(fm.read(chats))


@pytest.mark.parametrize("values", [[1, "1"], [1, [1]], [{"a": 1}, "a", 2**70, 1.0]])
def test_arguments_and_contents_may_vary_in_type(tmp_path, model, values):
    rows = [{"messages": [said("user", [each]), calling({"x": each})]} for each in values]
    rows.append({"messages": [said("user", "plain"), said("assistant", "a")]})
    found = shown(fm.read(save_lines(tmp_path / "c.jsonl", rows)).tokenize("messages", model))
    call = 'user:[{0}];assistant:⟦{{"name": "f", "arguments": {{"x": {0}}}}};⟧'
    assert found == [*(call.format(json.dumps(v)) for v in values), "user:plain;assistant:⟦a;⟧"]


def test_mixed_arguments_are_warned_of_only_where_their_structs_are_read(tmp_path, model):
    rows = [{"messages": [calling({"x": each})]} for each in (1, "a")]
    dataset = fm.read(save_lines(tmp_path / "c.jsonl", rows))
    assert '{"x": 1}' in shown(dataset.tokenize("messages", model))[0]
    with pytest.warns(fm.FeedmillWarning, match='arguments.x" is read as text.*"messages": "json"'):
        dataset.to_arrow()


def test_tools_with_more_parameters_than_a_struct_may_have_become_json(tmp_path):
    rows = [{"tools": [{"name": "f", "parameters": {f"p{n}": 1}}]} for n in range(10_001)]
    assert fm.read(save_lines(tmp_path / "c.jsonl", rows)).schema.types == [pa.json_()]


@pytest.mark.parametrize(
    "format", ["parquet", "arrow", "csv", "jsonl", "tfrecord", "hdf5", "webdataset"]
)
def test_a_write_as_json_keeps_the_calls(chats, model, tmp_path, format):
    fm.read(chats, types={"messages": "json", "tools": "json"}).write(tmp_path / "o", format=format)
    assert shown(fm.read(tmp_path / "o").tokenize("messages", model)) == EXPECTED


def test_a_write_of_calls_as_structs_warns_and_one_of_their_tokens_does_not(chats, model, tmp_path):
    with pytest.warns(
        fm.FeedmillWarning,
        match='"messages", "tools" .* types={"messages": "json", "tools": "json"}',
    ):
        fm.read(chats).write(tmp_path / "structs", format="arrow")
    fm.read(chats).tokenize("messages", model).pack({"input_ids": 999}).write(tmp_path / "packs")


@pytest.mark.parametrize(
    "tools",
    [
        [TOOL],
        TOOL,
        json.dumps([TOOL]),
        [json.dumps(TOOL)],
        [{"type": "function", **TOOL}],
        [{"type": "function", "function": TOOL}],
    ],
)
@pytest.mark.parametrize("types", [{}, {"functions": "json"}])
def test_tools_come_in_any_usual_form(tmp_path, model, tools, types):
    rows = [{"m": [said("assistant", "a")], "functions": each} for each in (tools, None)]
    dataset = fm.read(save_lines(tmp_path / "c.jsonl", rows), types=types)
    plain = "assistant:⟦a;⟧"
    assert shown(dataset.tokenize("m", model, tools="functions")) == [f"{WRAPPED}|{plain}", plain]
    assert (
        shown(dataset.rename({"functions": "tools"}).tokenize("m", model, tools=None))[0] == plain
    )


def test_tools_that_are_broken_or_something_else_are_told_of(model):
    def tokens(*tools):
        table = pa.table({"m": [[said("assistant", "a")]] * len(tools), "tools": tools})
        return shown(fm.read(table).tokenize("m", model))

    assert tokens("", "[]", "null") == ["assistant:⟦a;⟧"] * 3
    with pytest.raises(fm.FeedmillError, match='row 2: column "tools" .* not JSON.*\n.*tools=None'):
        tokens("[]", '[{"name": ')
    with pytest.warns(fm.FeedmillWarning, match='"tools" holds no definitions.* in 1 row,'):
        assert tokens("[hammer, saw]") == ["assistant:⟦a;⟧"]


def test_a_template_that_ignores_tools_and_calls_gets_one_warning(chats, tmp_path):
    template = "{% for m in messages %}{{ m.content }};{% endfor %}"
    with pytest.warns(fm.FeedmillWarning) as heard:
        fm.read(chats).tokenize("messages", save_model(tmp_path / "m", template)).to_arrow()
    (message,) = (str(each.message) for each in heard)
    assert 'ignores tools, so column "tools" does not reach 2 of the chats' in message
    assert "leaves tool calls out, so 3 of the chats" in message


@pytest.mark.parametrize("in_files", [True, False])
def test_a_model_may_have_another_template_for_tools(chats, tmp_path, in_files):
    named = {"default": TEMPLATE, "tool_use": "T" + TEMPLATE}
    model = save_model(tmp_path / "m", [{"name": k, "template": v} for k, v in named.items()])
    if in_files:
        save_model(model, None)
        (model / "chat_template.jinja").write_text(named["default"])
        (model / "additional_chat_templates").mkdir()
        (model / "additional_chat_templates/tool_use.jinja").write_text(named["tool_use"])
    found = shown(fm.read(chats).tokenize("messages", model))
    assert found == [EXPECTED[0], "T" + EXPECTED[1], "T" + EXPECTED[2]]


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("m.content + call.function.arguments.keys() | join", '{"x": 1}', "fx"),
        ("'=' + call.function.arguments", {"é": 1}, 'f={"é": 1}'),
    ],
)
def test_a_template_that_fails_on_a_call_gets_it_in_another_form(
    tmp_path, expression, arguments, expected
):
    template = (
        "{% for m in messages %}{% for call in m.tool_calls %}"
        f"{{{{ call.function.name }}}}{{{{ {expression} }}}}{{% endfor %}}{{% endfor %}}"
    )
    path = save_lines(tmp_path / "c.jsonl", [{"m": [calling(arguments) | {"content": None}]}])
    model = save_model(tmp_path / "m", template)
    assert shown(fm.read(path).tokenize("m", model)) == [f"⟦{expected}⟧"]


def test_sharegpts_speakers_become_roles_and_calls(tmp_path, model):
    call = '{"name": "f", "arguments": {"b": 1, "a": 2.0}}'
    turns = {"system": "s", "human": "q", "function_call": call, "observation": "o", "gpt": "a"}
    chat = [{"from": speaker, "value": value} for speaker, value in turns.items()]
    both = [{"from": "function_call", "value": f"[{call}, {call}]"}]
    assert shown(fm.read(pa.table({"m": [chat, both]})).tokenize("m", model)) == [
        f"system:s;user:q;assistant:⟦{call};⟧tool:o;assistant:⟦a;⟧",
        f"assistant:⟦{call}{call};⟧",
    ]
    broken = pa.table({"m": [chat, [{"from": "function_call", "value": "f(1)"}]]})
    with pytest.raises(fm.FeedmillError, match='row 2: .*function_call "f\\(1\\)" is not JSON'):
        fm.read(broken).tokenize("m", model).to_arrow()


def test_json_within_structs_and_lists_is_decoded(model):
    def as_json(*values):
        return pa.array(map(json.dumps, values), pa.json_())

    messages = [said("user", "a\nb"), said("assistant", [{"text": "c"}])]
    contents = as_json(*(each["content"] for each in messages))
    structs = pa.StructArray.from_arrays([["user", "assistant"], contents], ["role", "content"])
    for items in (structs, as_json(*messages)):
        table = pa.table({"m": pa.ListArray.from_arrays([0, 2], items)})
        found = shown(fm.read(table).tokenize("m", model))
        assert found == ['user:a\nb;assistant:⟦[{"text": "c"}];⟧']


@pytest.mark.parametrize(
    ("bad", "problem"), [("[{", "is not JSON"), ("3", "not a list of messages")]
)
def test_json_that_is_no_chat_names_its_row(model, bad, problem):
    table = pa.table({"m": pa.array(["null", bad], pa.json_())})
    assert shown(fm.read(table[:1]).tokenize("m", model)) == [None]
    with pytest.raises(fm.FeedmillError, match=f"row 2: .*{problem}"):
        fm.read(table).tokenize("m", model).to_arrow()


def test_text_that_is_plainly_a_chat_gets_a_warning_whose_advice_works(tmp_path, model):
    texts = [json.dumps([said("assistant", "a")]), '[{"from": "ann"}]', str([said("user", "a")])]
    path = save_lines(tmp_path / "c.jsonl", [{"m": text} for text in texts])
    with pytest.warns(fm.FeedmillWarning, match='2 of the texts .* types={"m": "json"}'):
        assert shown(fm.read(path).tokenize("m", model)) == texts
    assert len(fm.read(path, types={"m": "json"}).tokenize("m", model).head(1)) == 1
    table = pa.table({"m": texts[:1]})
    assert shown(fm.read(table, types={"m": "json"}).tokenize("m", model)) == ["assistant:⟦a;⟧"]


@pytest.mark.parametrize("properties", [{}, {f"p{n}": 1 for n in range(300)}])
def test_tools_that_structs_cannot_carry_stay_in_the_table_as_json(tmp_path, model, properties):
    tools = [{"name": "f", "parameters": {"properties": properties}}]
    path = save_lines(tmp_path / "c.jsonl", [{"m": [said("assistant", "a")], "tools": tools}])
    fm.read(path).tokenize("m", model).write(tmp_path / "out")
    assert json.loads(fm.read(tmp_path / "out").to_arrow()["tools"][0].as_py()) == tools


def test_structs_that_lose_nothing_or_are_no_tools_are_written_in_silence(tmp_path):
    row = {"m": [said("user", "q", tool_calls=None), calling('{"a": 1}')]}
    row["run"] = {"name": "first", "parameters": {"rate": 0.1}}
    assert fm.read(save_lines(tmp_path / "c.jsonl", [row])).write(tmp_path / "out").rows == 1


def test_a_cast_of_structs_and_a_map_back_to_them_warn_and_the_way_out_works(chats, model):
    def changed(spell):
        def fn(batch):
            found = [spell(json.loads(each)) for each in batch["messages"].to_pylist()]
            return batch.set_column(1, "messages", pa.array(found))

        return fm.read(chats, types={"messages": "json"}).map(fn)

    with pytest.warns(fm.FeedmillWarning, match='cast spells the structs of "messages"'):
        fm.read(chats).cast({"messages": "json"})
    with pytest.warns(fm.FeedmillWarning, match='has made column "messages" as structs'):
        changed(list).tokenize("messages", model)
    as_json = changed(json.dumps).cast({"messages": "json"})
    assert shown(as_json.tokenize("messages", model)) == EXPECTED


def test_nulls_from_an_export_of_structs_are_warned_of(tmp_path, model):
    table = pa.table({"m": [[said("user", "q"), calling({key: 1})] for key in "ab"]}).to_pylist()
    assert "tool_calls" in table[0]["m"][0]
    exported = fm.read(save_lines(tmp_path / "c.jsonl", table))
    with pytest.warns(fm.FeedmillWarning, match="2 of the chats .* exported from structs"):
        assert '{"a": 1, "b": null}' in shown(exported.tokenize("m", model))[0]
    with pytest.warns(fm.FeedmillWarning, match="stored as structs"):
        exported.write(tmp_path / "out")
    assert '{"a": 1}' in shown(fm.read(tmp_path / "out").tokenize("m", model))[0]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("qwen3", said("user", [{"type": "text", "text": "Xyz"}])),
        ("llama3_1", said("user", [{"type": "text", "text": "Xyz"}])),
        ("qwen3", {"from": "human", "text": "Xyz"}),
        ("qwen2_5", said("developer", "Xyz")),
        ("qwen3", said("tool", {"result": "Xyz"})),
    ],
)
def test_text_that_a_template_loses_is_warned_of(tmp_path, template, message):
    model = save_model(tmp_path / "model", real_template(template))
    chats = [
        [said("user", "q"), each, said("assistant", 2)] for each in (message, said("user", ""))
    ]
    path = save_lines(tmp_path / "c.jsonl", [{"m": chat} for chat in chats])
    with pytest.warns(fm.FeedmillWarning, match="^1 of the chats .* whose text .* leaves out"):
        assert "2<|" in shown(fm.read(path).tokenize("m", model))[1].partition("⟦")[2]


def test_half_a_character_in_json_text_names_its_row(model):
    table = pa.table({"m": [[said("assistant", "a")]], "tools": ['{"name": "\\ud83d"}']})
    with pytest.raises(fm.FeedmillError, match="row 1: .*surrogates"):
        fm.read(table).tokenize("m", model).to_arrow()
