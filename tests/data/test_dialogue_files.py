"""Reading dialogues, in every format."""

import json

import pytest

from jaxsep.data.dialogues import Dialogue, Turn, read_dialogues
from tests.files import TURNS, write_lines


def test_rows_of_different_dialogues_stay_apart(tmp_path):
    said = [("user", "When?"), ("assistant", "1889")]
    rows = [
        {"run_id": name, "role": role, "content": [text]} for name in "ab" for role, text in said
    ]
    found = read_dialogues(write_lines(tmp_path / "a.jsonl", rows))
    assert found == [Dialogue(name, [Turn("When?", "1889")]) for name in "ab"]


MESSAGES = [
    {"role": "system", "content": "C"},
    {"role": "user", "content": [{"type": "text", "text": "Who?"}, {"type": "image_url"}]},
    {"role": "assistant", "content": None, "tool_calls": []},
    {"role": "tool", "content": "ignored"},
    {"role": "user", "content": [{"type": "tool_result", "content": "ignored"}]},
    {"role": "Assistant", "content": "007"},
    {"role": "user", "content": "When?"},
    {"role": "assistant", "content": [{"type": "reasoning", "text": "1963?"}, "1962"]},
]
QAS = [
    {"question": "Who?", "orig_answer": {"text": "007"}, "answers": [{"text": "Bond"}]},
    {"question": "When?", "id": 2, "answers": [{"text": "1962"}]},
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"id": 1, "context": "C", "turns": TURNS}),
        json.dumps([{"Context": "C", "Turns": TURNS}], indent=1),
        json.dumps({"messages": MESSAGES}),
        json.dumps(MESSAGES),
        json.dumps({"data": [{"paragraphs": [{"context": "C CANNOTANSWER", "qas": QAS}]}]}),
        "Dialogue;Turn;Question;Answer;Context\n1;2.0;When?;1962;\n;1.0;Who?;007;C",
        "role,content\nsystem,C\nuser,Who?\nassistant,007\nuser,When?\nassistant,1962",
    ],
)
def test_every_format_gives_the_same_dialogue(tmp_path, content):
    (tmp_path / "a").write_text(content)
    assert read_dialogues(tmp_path / "a") == [
        Dialogue("1", [Turn("Who?", "007"), Turn("When?", "1962")], "C")
    ]
