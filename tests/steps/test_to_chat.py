import pyarrow as pa
import pytest

import feedmill as fm
from tests.chats import said

ALPACA = pa.table(
    {
        "id": [1, 2, 3, 4],
        "instruction": ["Add.", "Greet.", "Wave.", ""],
        "input": ["1 + 1", "", None, "Hm?"],
        "output": pa.array(["2", "Hi", "", "Hm."]).dictionary_encode(),
        "rules": ["Be brief.", "", None, None],
    }
)


def test_the_users_columns_that_are_not_empty_are_joined_by_a_blank_line():
    chats = fm.read(ALPACA).to_chat(
        user=["instruction", "input"], assistant="output", system="rules"
    )
    assert chats.schema.names == ["id", "messages"]
    assert chats.to_arrow()["messages"].to_pylist() == [
        [said("system", "Be brief."), said("user", "Add.\n\n1 + 1"), said("assistant", "2")],
        [said("user", "Greet."), said("assistant", "Hi")],
        [said("user", "Wave."), said("assistant", "")],
        [said("user", "Hm?"), said("assistant", "Hm.")],
    ]
    assert chats.select("id").to_arrow().equals(ALPACA.select(["id"]))


def test_a_chat_may_have_no_answer_and_take_the_place_of_its_text():
    chats = fm.read(ALPACA[:1]).to_chat(user="input", assistant=None, into="input")
    assert chats.schema.names == ALPACA.column_names
    assert chats.to_arrow()["input"].to_pylist() == [[said("user", "1 + 1")]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user": "input"}, 'row 2: there is no text in "input", so the user says nothing'),
        ({"user": "output", "assistant": "input"}, "row 3: there is no text"),
        ({"user": ["instruction", "output"], "assistant": "rules"}, "row 3: .* has no answer"),
        ({"user": "id"}, 'column "id" is int64.*\nCast it'),
        ({"user": []}, "needs the column of what the user says"),
        ({"user": "inptu"}, 'Did you mean "input"'),
        ({"user": "output"}, "twice"),
        ({"user": "input", "into": "id"}, "another name with into="),
    ],
)
def test_faults_are_named(options, message):
    with pytest.raises(fm.FeedmillError, match=message):
        fm.read(ALPACA).to_chat(**{"assistant": "output"} | options).to_arrow()
