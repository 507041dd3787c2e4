"""Which tokens are labelled: train_on, weights, prompts and generation tags."""

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, processors

import feedmill as fm
from tests.chats import BYTES, TEMPLATE, said, save_lines, save_model, shown

CHAT = [said(role, text) for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
_BODY = "{% if m.role == 'assistant' %}<{{ m.content }};>{% else %}{{ m.content }};{% endif %}"
_PROMPT = "{% if add_generation_prompt %}assistant:{% endif %}"
_LOOP = "{% for m in messages %}{{ m.role }}:" + _BODY + "{% endfor %}"
# They all write the same. < and > stand for generation tags.
TEMPLATES = {
    "no tags": TEMPLATE,
    "copies": "{% set ns = namespace(all=[]) %}{% for m in messages %}"
    "{% set ns.all = ns.all + [dict(role=m.role, content=m.content)] %}{% endfor %}"
    "{% for m in ns.all %}{{ m.role }}:{{ m.content }};{% endfor %}" + _PROMPT,
    "tags": _LOOP,
    "tags in a macro": "{% macro turn(m) %}{{ m.role }}:" + _BODY + "{% endmacro %}"
    "{% for m in messages %}{{ turn(m) }}{% endfor %}",
    "tags in a macro that is trimmed": "{% macro turn(m) %}"
    + _BODY.replace(";", ";  ")
    + "{% endmacro %}{% for m in messages %}{{ m.role }}:{{ turn(m) | trim }}{% endfor %}",
    "tags in a set": "{% for m in messages %}{% set text %}" + _BODY + "{% endset %}"
    "{{ m.role }}:{{ text }}{% endfor %}",
    "tags in a block that is called": "{% set ns = namespace() %}{% if false %}{% block turn %}"
    "{% set m = ns.m %}{{ m.role }}:" + _BODY + "{% endblock %}{% endif %}"
    "{% for m in messages %}{% set ns.m = m %}{{ self.turn() }}{% endfor %}",
}


def tagged(template):
    return template.replace("<", "{% generation %}").replace(">", "{% endgeneration %}")


@pytest.fixture(params=TEMPLATES)
def each_model(request, tmp_path):
    return save_model(tmp_path / "model", tagged(TEMPLATES[request.param]))


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model")


def tokens(model, chat, before=None, **options):
    table = pa.table({"m": [chat]} | ({} if before is None else {"p": [before]}))
    prompt = None if before is None else "p"
    (text,) = shown(fm.read(table).tokenize("m", model, prompt=prompt, **options))
    return text


def weighted(*weights):
    return [each | {"weight": weight} for each, weight in zip(CHAT, weights, strict=True)]


def test_train_on_chooses_the_turns(each_model):
    assert tokens(each_model, CHAT) == "user:a;assistant:⟦b;⟧user:c;assistant:⟦d;⟧"
    assert tokens(each_model, CHAT, train_on="last") == "user:a;assistant:b;user:c;assistant:⟦d;⟧"
    assert tokens(each_model, CHAT, train_on="all") == "⟦user:a;assistant:b;user:c;assistant:d;⟧"


def test_a_message_of_no_weight_is_never_labelled(each_model):
    assert tokens(each_model, weighted(1, None, 1, 0)) == "user:a;assistant:⟦b;⟧user:c;assistant:d;"
    found = tokens(each_model, weighted(0, 1, None, 0), train_on="all")
    assert found == "user:a;⟦assistant:b;user:c;⟧assistant:d;"
    with pytest.warns(fm.FeedmillWarning, match='1 of the chats .* has "weight": 0'):
        assert "⟦" not in tokens(each_model, weighted(1, 1, 1, 0), train_on="last")


def test_a_prompt_gets_no_labels(each_model):
    last = "user:a;assistant:b;user:c;assistant:⟦d;⟧"
    for answer in (CHAT[3:], CHAT[3], "d"):
        assert tokens(each_model, answer, CHAT[:3]) == last
    assert tokens(each_model, CHAT[3], CHAT[:3], train_on="all") == last
    found = tokens(each_model, CHAT[2:], CHAT[:2], train_on="all")
    assert found == "user:a;assistant:b;⟦user:c;assistant:d;⟧"
    assert tokens(each_model, CHAT[1], "a") == "user:a;assistant:⟦b;⟧"


def test_a_system_message_ahead_of_the_loop_keeps_its_weight(tmp_path):
    template = "[{{ messages[0].content }}]" + TEMPLATE.replace("in messages", "in messages[1:]")
    chat = [said("system", "Rules", weight=0), CHAT[1]]
    found = tokens(save_model(tmp_path / "m", template), chat, train_on="all")
    assert found == "⟦[⟧Rules⟦]assistant:b;⟧"


def test_tags_after_the_loop_or_in_a_loop_by_index_belong_to_their_turns(tmp_path):
    by_index = _LOOP.replace("m in messages %}", "i in range(4) %}{% set m = messages[i] %}")
    for template, end in (by_index, ""), (_LOOP + "<.>", "."):
        found = tokens(save_model(tmp_path / "m", tagged(template)), CHAT, train_on="last")
        assert found == f"user:a;assistant:b;user:c;assistant:⟦d;{end}⟧"


def test_tags_in_a_macro_survive_any_text_and_are_refused_if_it_is_rewritten(tmp_path):
    template = TEMPLATES["tags in a macro"]
    model = save_model(tmp_path / "m", tagged(template))
    odd = "\ufdd00\ufdd0"
    assert tokens(model, [said("user", odd), CHAT[1]]) == f"user:{odd};assistant:⟦b;⟧"
    save_model(model, tagged(template.replace("turn(m) }}", "turn(m)[:-1] }}")))
    with pytest.raises(fm.FeedmillError, match="row 1: .*generation %} block in a macro"):
        tokens(model, CHAT)


def test_two_calls_make_a_preference_pair(tmp_path, model):
    rows = [{"prompt": CHAT[:3], "chosen": CHAT[3], "rejected": said("assistant", "no")}]
    pairs = fm.read(save_lines(tmp_path / "pairs.jsonl", rows))
    before = pairs.schema.field("prompt")
    for name in ("chosen", "rejected"):
        pairs = pairs.tokenize(name, model, prompt="prompt", into=name, labels=f"{name}_labels")
    assert pairs.schema.names[1:] == ["chosen", "chosen_labels", "rejected", "rejected_labels"]
    assert (pairs.schema[0], pairs.to_arrow()["prompt"].to_pylist()) == (before, [CHAT[:3]])
    for name, answer in ("chosen", "d"), ("rejected", "no"):
        expected = f"user:a;assistant:b;user:c;assistant:⟦{answer};⟧"
        assert shown(pairs, name, f"{name}_labels") == [expected]


def test_a_text_after_a_prompt_of_text_needs_no_template(tmp_path):
    model = save_model(tmp_path / "model", None)
    tokenizer = Tokenizer.from_str(BYTES.to_str())
    around = [(letter, tokenizer.token_to_id(letter)) for letter in "^!"]
    tokenizer.post_processor = processors.TemplateProcessing("^ $A !", special_tokens=around)
    tokenizer.save(str(model / "tokenizer.json"))
    table = pa.table({"q": ["é+1=", None, "x", "y"], "a": ["2", "b", None, ""]})
    found = shown(fm.read(table).tokenize("a", model, prompt="q", eos=True))
    assert found == ["^é+1=⟦2!~⟧", "^⟦b!~⟧", None, "^y⟦!~⟧"]
    assert shown(fm.read(table).tokenize("a", model, labels="own"), labels="own")[0] == "⟦^2!⟧"


def test_a_generation_prompt_leaves_the_chat_open_with_no_warning(model):
    assert tokens(model, CHAT[:1], generation_prompt=True) == "user:a;assistant:"
    dataset = fm.read(pa.table({"m": [CHAT[:3]], "labels": [1]}))
    found = dataset.tokenize("m", model, generation_prompt=True, labels=None)
    assert found.schema.names == ["input_ids", "labels"]
    assert shown(found, labels=None) == ["user:a;assistant:b;user:c;assistant:"]


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("m", {"train_on": "user"}, '"assistant"'),
        ("m", {"prompt": "m"}, "twice"),
        ("m", {"prompt": "q"}, 'no column "q"'),
        ("m", {"prompt": "n"}, 'column "n" is int64'),
        ("m", {"tools": "q"}, 'no column "q"'),
        ("m", {"labels": "n"}, "another name with labels="),
        ("m", {"generation_prompt": True, "eos": True}, "Leave one of them out"),
        ("text", {"generation_prompt": True}, "to_chat"),
    ],
)
def test_arguments_that_cannot_work_are_refused_at_once(model, column, options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(pa.table({"m": [CHAT], "text": ["a"], "n": [1]})).tokenize(column, model, **options)


def test_a_system_prompt_of_the_templates_own_is_no_part_of_an_opening_answer(tmp_path):
    template = TEMPLATE.replace("{{ m.role }}", "{{ 'Rules;' if loop.first }}{{ m.role }}")
    assert tokens(save_model(tmp_path / "m", template), CHAT[1:2]) == "Rules;assistant:⟦b;⟧"


def test_a_prompt_that_comes_twice_and_an_answer_in_a_prompt_are_warned_of(model):
    with pytest.warns(fm.FeedmillWarning, match="1 of the chats .* starts with its prompt"):
        assert tokens(model, CHAT[:2], "a") == "user:a;user:a;assistant:⟦b;⟧"
    with pytest.warns(fm.FeedmillWarning, match="1 of the chats .* ends with an answer"):
        tokens(model, CHAT, generation_prompt=True)


def test_chats_may_be_dictionary_encoded(model):
    chats = pa.DictionaryArray.from_arrays([0, None, 0], pa.array([weighted(None, 1, None, 0)]))
    text = "user:a;assistant:⟦b;⟧user:c;assistant:d;"
    assert shown(fm.read(pa.table({"m": chats})).tokenize("m", model)) == [text, None, text]
