import pytest

import jaxsep
from jaxsep.data.readers import read_questions, read_tasks

CLEAN = """{"question": "Who?", "answers": ["Bond", "007"]}
{"question": "Когда?", "answers": ["1.10"]}
"""


def read(tmp_path, content, name="questions.jsonl"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_questions(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n  \n{}\n"),
        CLEAN.replace('"question"', '" Question "').replace("answers", "ANSWER"),
        CLEAN.replace('["1.10"]', "1.10"),
        CLEAN.replace('"007"', '"007", "", null').replace("Who?", " Who? "),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a"])
def test_json_lines_as_people_save_them(tmp_path, content, name):
    found = read(tmp_path, content, name)
    assert [(q.question, q.answers) for q in found] == [
        ("Who?", ("Bond", "007")),
        ("Когда?", ("1.10",)),
    ]
    assert found == read(tmp_path, CLEAN)


def test_plain_text(tmp_path):
    found = read(
        tmp_path,
        "My quiz\r\nQuestion\r\n\r\n{x} is what?\r\n[1] Who, then?\n[1] Who, then?",
        "a.txt",
    )
    assert [q.question for q in found] == ["{x} is what?", "[1] Who, then?", "[1] Who, then?"]
    assert len({q.id for q in found}) == 3


def test_text_that_looks_the_same_is_the_same(tmp_path):
    assert read(tmp_path, "Where\xa0is Zu\u0308rich?", "a") == read(
        tmp_path, "Where is Zürich?", "b"
    )


def test_ids_and_contexts_are_kept_and_a_line_separator_stays_inside_its_record(tmp_path):
    (found,) = read(tmp_path, '{"id": 7, "question": "A\u2028B", "context": "C"}')
    assert (found.id, found.question, found.answers, found.context) == ("7", "A\u2028B", (), "C")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.txt", "no questions"),
        (CLEAN + '{"question": ', "a.jsonl", "line 3: expected one JSON object"),
        ("My questions\n" + CLEAN, "a.txt", "line 1: expected one JSON object"),
        ('[\n {\n  "question": "Who?"\n }\n]', "a.txt", "line 1: expected one JSON object"),
        ('{"query": "Who?"}', "a.jsonl", r"line 1: no question.*\['query'\]"),
        ('{"question": "Who?", "answers": {"text": []}}', "a.jsonl", "answer as text"),
        ('{"question": "\\ud800"}', "a.jsonl", "surrogate"),
        (
            '{"id": 1, "question": "A"}\n{"id": "1", "question": "B"}',
            "a.jsonl",
            "line 2.*also on line 1",
        ),
        ("Who?,Bond", "a.csv", "is a table"),
        ("Question;Answer\nWho?;Bond", "a.txt", "is a table"),
        ("Who?\tBond", "a.txt", "is a table"),
        ("Who?".encode("utf-16"), "a.txt", "not UTF-8"),
        ("Who?".encode("utf-16-le"), "a.txt", "not UTF-8"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, content, name, message):
    with pytest.raises(jaxsep.InputError, match=message):
        read(tmp_path, content, name)


def test_tasks_with_one_file_name_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        read(tmp_path / folder, CLEAN, "dev.jsonl")
    tasks = read_tasks([f"{tmp_path}/a/dev.jsonl", f"{tmp_path}/b/dev.jsonl", "demo"])
    assert [task.name for task in tasks] == ["a/dev.jsonl", "b/dev.jsonl", "demo"]
    assert len(tasks[2].questions) == 300
    assert tasks[2].shuffled(0) != tasks[2].shuffled(1)
