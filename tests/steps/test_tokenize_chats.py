"""Chats, against transformers' apply_chat_template."""

import json
import pickle
import shutil
from datetime import date

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill.steps.tokenize import Tokenize

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# CHATS has one with no answer, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.* no turn with the role")

# In each template, ⟦ and ⟧ stand where generation markers would.
TEMPLATES = {
    "header in the turn": """\
{% for m in messages %}
<|im_start|>{{ m.role }}
{% if m.role == 'assistant' %}⟦{{ m.content | trim }}{% for call in m.tool_calls %}
{{ call.function | tojson }}{% endfor %}<|im_end|>⟧{% else %}{{ m.content }}<|im_end|>{% endif %}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}""",
    "no header": """\
{{ bos_token }}{% for m in messages %}{% if m.role == 'system' %}{% continue %}{% endif %}
{% if m.role != 'assistant' %}[INST] {{ m.content }} [/INST]{% else %}
⟦ {{ m.content }}{{ eos_token }}⟧{% endif %}{% endfor %}""",
    "earlier turns rewritten": """\
{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}
⟦{% if loop.last %}<think>Hm.</think>{% endif %}{{ m.content }}<|im_end|>⟧{% else %}
{{ m.content }}<|im_end|>{% endif %}{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
<think>{% endif %}""",
    "tools' results within the turn": """\
{% for m in messages if m.role != 'tool' %}{% if m.role != 'assistant' %}{{ m.content }}{% else %}
⟦<|im_start|>{{ m.content }}<|im_end|>⟧{% for k in range(loop.index, messages | length) %}
{% set next = messages[k] %}{% if next.role == 'tool' %}{{ next.content }}{% endif %}{% endfor %}
⟦<|endoftext|>⟧{% endif %}{% endfor %}""",
    "messages copied": """\
{% set ns = namespace(all=[]) %}
{% for m in messages %}{% set ns.all = ns.all + [dict(role=m.role, text=m.content)] %}{% endfor %}
{% for m in ns.all %}<|im_start|>{% if m.role == 'assistant' %}
Bot<|im_start|>⟦{{ m.text }}<|im_end|>⟧{% else %}{{ m.text }}{% endif %}{% endfor %}
{% if add_generation_prompt %}<|im_start|>Bot<|im_start|>{% endif %}""",
}


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


CALL = {"function": {"name": "find", "arguments": {"q": "<é>"}}}
CHATS = [
    chat("Hi", "Hello."),
    [{"role": "system", "content": "Be brief."}, *chat("Yes?", "Yes?", "Yes?", "Yes?")],
    chat("日本語 🙂", "🙂 naïve!", "<|im_start|>assistant\nNot me.", "Fine.", "Unanswered"),
    [*chat("Look"), {"role": "assistant", "content": "Looking.", "tool_calls": [CALL]}],
    [*chat("Look", "Calling."), {"role": "tool", "content": "Found."}],
    chat("No answer"),
]


@pytest.fixture(scope="module")
def smol():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="module")
def saved(smol, tmp_path_factory):
    smol.save_pretrained(folder := tmp_path_factory.mktemp("smol"))
    return folder


@pytest.fixture
def with_template(saved, tmp_path):
    def make(template):
        folder = shutil.copytree(saved, tmp_path / "model", dirs_exist_ok=True)
        (folder / "chat_template.jinja").write_text(template, "utf-8")
        return folder

    return make


def tokenized(chats, model, **options):
    dataset = fm.read(pa.table({"messages": chats})).tokenize("messages", model, **options)
    return dataset.to_arrow().to_pylist()


def marked(template):
    return template.replace("⟦", "{% generation %}").replace("⟧", "{% endgeneration %}")


def by_transformers(tokenizer, messages, template):
    found = tokenizer.apply_chat_template(
        messages, chat_template=template, return_assistant_tokens_mask=True
    )
    pairs = zip(found["input_ids"], found["assistant_masks"], strict=True)
    return {"input_ids": found["input_ids"], "labels": [i if on else -100 for i, on in pairs]}


@pytest.mark.parametrize("has_markers", [True, False])
@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_ids_and_labels_equal_transformers_with_markers_or_without(
    smol, with_template, template, has_markers
):
    unmarked = template.replace("⟦", "{% if true %}").replace("⟧", "{% endif %}")
    model = with_template(marked(template) if has_markers else unmarked)
    expected = [by_transformers(smol, each, marked(template)) for each in CHATS]
    assert tokenized(CHATS, model) == expected
    assert set(expected[0]["labels"]) > {-100} == set(expected[-1]["labels"])


def test_a_real_template_with_no_markers_labels_what_follows_each_prompt(smol, tmp_path):
    assert "endgeneration" not in smol.chat_template
    lines = [json.dumps({"messages": each}) + "\n" for each in CHATS]
    (tmp_path / "chats.jsonl").write_text("".join(lines))
    rows = fm.read(tmp_path / "chats.jsonl").tokenize("messages", SMOL).to_arrow().to_pylist()

    def ids(messages, **options):
        return smol.apply_chat_template(messages, **options)["input_ids"]

    for row, messages in zip(rows, CHATS, strict=True):
        labels = [-100] * len(ids(messages))
        for turn in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
            start = len(ids(messages[:turn], add_generation_prompt=True))
            said = ids(messages[: turn + 1])[start:]
            labels[start : start + len(said)] = said
        assert row == {"input_ids": ids(messages), "labels": labels}


def test_every_byte_of_a_turns_last_character_is_labelled(smol, with_template):
    model = with_template(marked("{{ messages[0].content }}⟦{{ messages[1].content }}⟧\n\n."))
    (row,) = tokenized([chat("Say", " 🦩")], model)
    assert smol.decode([label for label in row["labels"] if label >= 0]) == " 🦩"


def test_eos_ends_a_chat_that_lacks_it_and_is_labelled_after_an_answer(with_template):
    model = with_template("{% for m in messages %}{{ m.content }}{% endfor %}")
    rows = tokenized([chat("a", " b"), chat("a"), chat("a", "<|im_end|>"), None], model, eos=True)
    assert [row["input_ids"] for row in rows] == [[81, 278, 2], [81, 2], [81, 2], None]
    assert [row["labels"] for row in rows] == [[-100, 278, 2], [-100, -100], [-100, 2], None]


def test_a_step_pickles_and_its_record_covers_the_template_and_its_date(smol, with_template):
    batch = pa.record_batch({"messages": [chat("a")]})

    def step(template):
        return Tokenize(batch.schema, "messages", with_template(template), into="ids", eos=False)

    dated = step("{{ strftime_now('%Y') }}")
    (ids,) = pickle.loads(pickle.dumps(dated)).apply(batch, ["ids"])["ids"].to_pylist()
    assert smol.decode(ids) == str(date.today().year)
    assert dated.record["today"] == date.today().isoformat()
    assert step("a").record == step("a").record
    assert step("a").tokenizer != step("b").tokenizer


@pytest.mark.parametrize(
    ("template", "second", "message"),
    [
        ("{{ messages | length }}", chat("a", "b"), "which text is the assistant's"),
        ("{{ messages[4] and raise_exception('Too long') }}", chat(*"abcde"), "Too long"),
        ("text", [], "it is empty"),
        ("text", [{"role": None, "content": "a"}], "no role"),
    ],
)
def test_a_chat_that_the_template_fails_on_names_its_row(with_template, template, second, message):
    with pytest.raises(fm.FeedmillError, match=f"row 2: the chat template .*{message}"):
        tokenized([chat("a"), second], with_template(template))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for %}", "Expected an expression"),
    ],
)
def test_a_broken_or_unsafe_template_fails_at_once(with_template, template, message):
    with pytest.raises(fm.FeedmillError, match=f"chat template of .* fails: .*{message}"):
        fm.read(pa.table({"m": [chat("a")]})).tokenize("m", with_template(template))


def test_chats_need_a_template_and_room_for_their_labels():
    with pytest.raises(fm.FeedmillError, match="has no chat template"):
        tokenized([chat("a")], "openai-community/gpt2")
    with pytest.raises(fm.FeedmillError, match='cannot make a column "labels"'):
        fm.read(pa.table({"m": [chat("a")], "labels": [1]})).tokenize("m", SMOL)


def test_chats_with_nothing_to_learn_from_are_counted():
    misnamed = [{"role": "user", "content": "Hi"}, {"role": "gpt", "content": "Hello."}]
    table = pa.table({"messages": [misnamed, chat("Hi", "Hello."), None, chat("Hi")]})
    with pytest.warns(fm.FeedmillWarning, match='2 of the chats in column "messages" have no turn'):
        fm.read(table).tokenize("messages", SMOL).to_arrow()
