"""Which fields make a question: published schemas, options, passages, and what is left unread."""

import json

import datasets
import pytest

import jaxsep
from jaxsep.data import hub
from jaxsep.data.dialogues import Dialogue, Turn, read_dialogues
from jaxsep.data.questions import Question
from jaxsep.data.readers import (
    Columns,
    as_questions,
    read_questions,
    read_records,
    read_tasks,
    read_written,
)
from tests.files import TABLE, pairs, read, write_parquet


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


SQUAD = {
    "version": "v2.0",
    "data": [{"title": "T", "paragraphs": [{"context": "C", "qas": [
        {"id": "a", "question": "Who?", "is_impossible": False,
         "answers": [{"text": text, "answer_start": 0} for text in ("Bond", "Bond", "007")]},
        {"id": "b", "question": "Why?", "is_impossible": True, "answers": [],
         "plausible_answers": [{"text": "No", "answer_start": 0}]},
    ]}]}],
}  # fmt: skip
TRIVIAQA = {
    "Data": [{"QuestionId": "a", "Question": "Who?", "QuestionSource": "", "EntityPages": [],
              "Answer": {"Aliases": ["007", "Bond"], "Value": "Bond"},
              "SearchResults": [{"Description": "C"}]}],
    "Domain": "Web",
}  # fmt: skip
BIOASQ = {
    "questions": [
        {"id": "a", "body": "Who?", "type": "factoid", "exact_answer": [["Bond", "007"]],
         "snippets": [{"text": "C"}]},
        {"id": "s", "body": "Describe.", "type": "summary", "ideal_answer": ["Long."]},
        {"id": "y", "body": "Is it?", "type": "yesno", "exact_answer": "yes"},
        {"id": "l", "body": "List.", "type": "list", "exact_answer": [["A", "a"], ["B"]]},
        {"id": "o", "body": "Older.", "type": "factoid", "exact_answer": ["A", "B"]},
    ]
}  # fmt: skip


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("document", "others"),
    [(SQUAD, []), (TRIVIAQA, []), (BIOASQ, [("yes",), ("A", "a", "B"), ("A", "B")])],
)
def test_official_files(tmp_path, document, others, indent):
    first, *rest = read(tmp_path, json.dumps(document, indent=indent), "a.json")
    assert first == Question("a", "Who?", ("Bond", "007"), "C")
    assert [question.answers for question in rest] == others


HUB_SQUAD = {"id": "a", "title": "T", "context": "C", "question": "Who?"}
HUB_TRIVIAQA = {
    "question": "Who?", "question_id": "a", "question_source": "",
    "answer": {"aliases": ["007", "Bond"], "value": "Bond"}, "search_results": {"description": []},
}  # fmt: skip
HUB_ROWS = {
    "squad_v2": [
        HUB_SQUAD | {"answers": {"text": ["Bond", "007"], "answer_start": [0, 4]}},
        HUB_SQUAD | {"id": "b", "answers": {"text": [], "answer_start": []}},
    ],
    "triviaqa": [HUB_TRIVIAQA, HUB_TRIVIAQA],
    "nq_open": [{"question": "Who?", "answer": ["Bond", "007"]}],
}


@pytest.mark.parametrize("name", HUB_ROWS)
def test_hub_data_sets_by_name(tmp_path, monkeypatch, name):
    """`datasets` reads a folder that has the repository's name and layout, in place of the hub."""
    repository, configuration, _ = hub.parse(name)
    folder = tmp_path / repository
    write_parquet(folder / "part/validation-0.parquet", HUB_ROWS[name])
    write_parquet(folder / "part/train-0.parquet", [HUB_ROWS[name][0] | {"question": "Other?"}])
    files = [{"split": split, "path": f"part/{split}-*"} for split in ("train", "validation")]
    card = {"configs": [{"config_name": configuration or "plain_text", "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    monkeypatch.chdir(tmp_path)
    usual, train = read_tasks([name.upper(), f"Mine={name}@train"])
    assert pairs(usual.questions) == [("Who?", ("Bond", "007"))]
    assert (train.name, train.questions[0].question) == ("Mine", "Other?")
    with pytest.raises(jaxsep.InputError, match=r"no split 'dev'\. It has train, validation"):
        read_questions(f"{name}@dev")


def test_a_data_set_of_csv_files_keeps_its_text(tmp_path):
    (tmp_path / "test.csv").write_text(TABLE, encoding="utf-8")
    assert read_questions(tmp_path) == read_questions(tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("document", "message"),
    [(SQUAD, "skipped unanswerable questions (1)"), (BIOASQ, "skipped summary questions (1)")],
)
def test_skipped_rows_are_counted(tmp_path, logged, document, message):
    read(tmp_path, json.dumps(document), "a.json")
    (line,) = logged.messages
    assert message in line


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {"Body": "Ann has 5 figs.", "Question": "How many?", "Equation": "5", "Answer": 5},
            ("Ann has 5 figs. How many?", ("5",)),
        ),
        ({"question": "Sum?", "answer": "2+3=<<2+3=5>>5\n#### 5"}, ("Sum?", ("5",))),
        ({"question": "Sum?", "answer": "#### Step 1\nAdd."}, ("Sum?", ("#### Step 1\nAdd.",))),
        ({"question": "Who?", "answer": "Bond", "aliases": ["007"]}, ("Who?", ("Bond", "007"))),
    ],
)
def test_word_problems_worked_solutions_and_aliases(tmp_path, logged, row, expected):
    assert pairs(read(tmp_path, lines(row))) == [expected]
    (tmp_path / "a.jsonl").write_text(lines(row | {"written": "So #### 4"}))
    (question,) = read_written(f"{tmp_path}/a.jsonl", Columns(), "written")
    written = question.written.text
    assert (pairs([question]), written, logged.messages) == ([expected], "So #### 4", [])


@pytest.mark.parametrize(
    "context",
    [
        [["Elm", ["It is old.", " It is tall."]], ["Oak", ["It fell."]]],
        {"title": ["Elm", "Oak"], "sentences": [["It is old.", " It is tall."], ["It fell."]]},
        [{"title": "Elm", "text": "It is old. It is tall."}, {"title": "Oak", "text": "It fell."}],
        ["Elm: It is old. It is tall.", "Oak: It fell."],
    ],
)
def test_passages_make_one_context(tmp_path, context):
    expected = "Elm: It is old. It is tall.\nOak: It fell."
    assert as_questions([{"question": "Why?", "context": context}])[0].context == expected
    assert read(tmp_path, f"question\tcontext\nWhy?\t{context}", "a.tsv")[0].context == expected


@pytest.mark.parametrize("context", ["[1, 2]", "{'name': 'Elm'}", "[1] Elm"])
def test_a_cell_that_holds_no_passages_stays_as_written(tmp_path, context):
    assert read(tmp_path, f"question\tcontext\nWhy?\t{context}", "a.tsv")[0].context == context


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (
            "question,topic,truth\nWho?,spies,Bond",
            ["no references", "['topic', 'truth']", "--answer_column"],
        ),
        ("question,\nWho?,Bond", ["no references", "['column 2']"]),
        ("question,answer,topic,passage\nWho?,Bond,spies,C", ["['passage'] are not read"]),
        ("question,answer,topic,answer_type\nWho?,Bond,spies,name", []),
        ("question,A,B,answer\nWhich?,Cod,Eel,A\nTotal,,,", ["line 3 has no options"]),
        ("id,question,answer\n1,Who?,", []),
    ],
)
def test_one_line_names_the_columns_that_are_not_read(tmp_path, logged, table, words):
    read(tmp_path, table, "a.csv")
    assert len(logged.messages) == bool(words)
    assert all(word in logged.text for word in words)


BIRDS = ["Cod", "Wren", "Eel"]
WHICH = ("Which flies?\nA. Cod\nB. Wren\nC. Eel", ("B", "Wren"))
LABELLED = [{"label": label, "text": text} for label, text in zip("ABC", BIRDS, strict=True)]


@pytest.mark.parametrize(
    "fields",
    [
        {"choices": BIRDS, "answer": 1},
        {"choices": BIRDS, "answer": "1"},
        {"options": BIRDS, "answer": "B", "answer_index": 1},
        {"options": BIRDS, "answer": "wren"},
        {"options": ["A) Cod", "B) Wren", "C) Eel"], "correct": "(b)"},
        {"options": "a ) Cod , b ) Wren , c ) Eel", "correct": "b"},
        {"options": "Cod\nWren\nEel", "answer": "B. Wren"},
        {"options": {"B": "Wren", "A": "Cod", "C": "Eel"}, "answer": "Wren", "answer_idx": "B"},
        {"choices": {"text": BIRDS, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"choices": {"text": BIRDS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"question": {"stem": "Which flies?", "choices": LABELLED}, "answerKey": "B"},
        {"question": WHICH[0], "choices": BIRDS, "answer": "B"},
        {"A": "Cod", "B": "Wren", "C": "Eel", "D": None, "Answer": "B"},
        {"option_a": "Cod", "option_b": "Wren", "option_c": "Eel", "correct_option": "option_b"},
        {"Option 1": "Cod", "Option 2": "Wren", "Option 3": "Eel", "answer": 2.0},
        {"Option 1": "Cod", "Option 2": "Wren", "Option 3": "Eel", "answer": "2E+00"},
        {"label": "birds", "options": BIRDS, "correct": "B"},
        {"choice0": "Cod", "choice1": "Wren", "choice2": "Eel", "label": 1},
        {"answer 1": "Cod", "answer 2": "Wren", "answer 3": "Eel", "correct": 2},
        {"answer 1": "Cod", "answer 2": "Wren", "answer 3": "Eel", "answer": "B"},
    ],
)
def test_options_go_into_the_question(tmp_path, logged, fields):
    assert pairs(read(tmp_path, lines({"question": "Which flies?"} | fields))) == [WHICH]
    assert not logged.messages


def test_options_in_a_table_and_under_other_names(tmp_path):
    table = f'prompt;choices;pick\nWhich flies?;"{BIRDS}";1'
    assert pairs(read(tmp_path, table, "a.csv", question="prompt", answer="pick")) == [WHICH]
    assert pairs(as_questions([{"question": "Which flies?", "choices": BIRDS}])) == [(WHICH[0], ())]


@pytest.mark.parametrize(
    ("options", "answers", "expected"),
    [
        (BIRDS, [1, 0], ["B", "A"]),
        (BIRDS, [1, 3], ["A", "C"]),
        ([2, 1, 9], [1, 9], ["B", "C"]),
        (["B", "A", "AB"], ["A", "AB"], ["B", "C"]),
        (["B", "A", "AB"], ["A", "C"], ["A", "C"]),
        (BIRDS, ["A", "Eel"], ["A", "C"]),
    ],
)
def test_the_whole_file_settles_how_answers_name_options(options, answers, expected):
    found = as_questions({"question": "Which?", "options": options, "answer": x} for x in answers)
    assert [question.answers[0] for question in found] == expected


@pytest.mark.parametrize(
    ("options", "answers", "message"),
    [
        (BIRDS, [1, 2], "may be option A or B.*from 0 or from 1.*as letters"),
        (BIRDS, [0, 3], "Question 2: the answer '3' names none"),
        (BIRDS, ["D"], "names none of the options"),
        ("Cod or Wren", ["A"], "options as a list"),
        (list(range(27)), ["A"], "at most 26"),
    ],
)
def test_an_unclear_option_is_refused(options, answers, message):
    with pytest.raises(jaxsep.InputError, match=message):
        as_questions({"question": "Which?", "options": options, "answer": x} for x in answers)


@pytest.mark.parametrize(
    "fields",
    [
        {"answer 1": "Bond", "answer 2": "007", "correct": True},
        {"answer 1": "Bond", "answer 2": "007", "label": "spies"},
        {"answers": ["Bond", "007"], "options": {"temperature": 0}},
        {"answers": ["Bond", "007"], "choices": [{"text": "Bond", "index": 0}]},
    ],
)
def test_what_only_looks_like_options(tmp_path, fields):
    row = {"question": "Who?"} | fields
    assert pairs(read(tmp_path, lines(row))) == [("Who?", ("Bond", "007"))]
    assert next(read_records(tmp_path / "questions.jsonl", "question")).fields == row


def test_a_class_label_is_its_name(tmp_path):
    label = datasets.ClassLabel(names=["no", "yes"])
    rows = {"question": ["Is it?", "Was it?"], "answer": [1, -1], "more": [[0, 1], []]}
    features = {"question": datasets.Value("string"), "answer": label, "more": datasets.List(label)}
    path = tmp_path / "set/test.parquet"
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(path)
    for source in (path, path.parent):
        assert [x.answers for x in read_questions(source)] == [("yes",), ()]
        assert read_questions(source, Columns(answer="more"))[0].answers == ("no", "yes")


SAID = [("system", "C"), ("human", "Who?"), ("gpt", "Ann"), ("human", "When?"), ("gpt", "Now")]
SHAREGPT = {"id": "d", "conversations": [{"from": x, "value": y} for x, y in SAID]}
COQA = {
    "id": "d", "story": "C",
    "questions": [{"input_text": "Who?", "turn_id": 1}, {"input_text": "When?", "turn_id": 2}],
    "answers": [{"input_text": "Ann", "span_text": "Ann did"}, {"input_text": "Now"}],
}  # fmt: skip
HUB_COQA = COQA | {"questions": ["Who?", "When?"], "answers": {"input_text": ["Ann", "Now"]}}


@pytest.mark.parametrize("document", [SHAREGPT, [SHAREGPT], {"data": [COQA]}, COQA, HUB_COQA])
def test_published_dialogues(tmp_path, document):
    (tmp_path / "a.json").write_text(json.dumps(document))
    expected = Dialogue("d", [Turn("Who?", "Ann"), Turn("When?", "Now")], "C")
    assert read_dialogues(tmp_path / "a.json") == [expected]


def test_skipped_messages_are_counted(tmp_path, logged):
    messages = [{"role": x, "content": "a"} for x in ("user", "tool", "system", "assistant")]
    (tmp_path / "a.jsonl").write_text(lines({"messages": messages}))
    read_dialogues(tmp_path / "a.jsonl")
    assert "message 2 is skipped" in logged.text
    assert "(2)" in logged.text
