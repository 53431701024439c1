"""Text files as people save them, through every reader."""

import json

import pytest

import jaxsep
from jaxsep.data.demonstrations import plain_answer
from jaxsep.data.dialogues import read_dialogues
from jaxsep.data.questions import Question
from jaxsep.data.readers import Columns, read_questions, read_records, read_tasks, read_written
from jaxsep.data.saved_samples import read_saved
from tests.files import CLEAN, TABLE, pairs, read, write_parquet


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
        ("いつ?", ("1.10",)),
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
        ('[\n {\n  "question": "Who?",\n }\n]', "a.txt", "line [34]: expected one JSON"),
        ('{"questions": ["Who?"], "answers": ["A", "B"]}', "a.json", "same number of values"),
        ('{"query": "Who?"}', "a.jsonl", r"line 1: no question.*\['query'\]"),
        ('{"question": "Who?", "answers": {"text": []}}', "a.jsonl", "answer as text"),
        ('{"question": "\\ud800"}', "a.jsonl", "surrogate"),
        (
            '{"id": 1, "question": "A"}\n{"id": "1", "question": "B"}',
            "a.jsonl",
            "line 2.*also on line 1",
        ),
        ("Who?,Bond", "a.csv", "no header"),
        ("1,Who?\n2,Why?", "a.csv", "no header"),
        ("prompt,answer\nWho?,Bond", "a.txt", "no header"),
        ("Who?,Bond\nWhat?,Questions\nWhy?,No", "a.csv", "no header"),
        ("question,answer,reference\nWho?,A,B", "a.csv", "--answer_column"),
        ("Who?\tBond", "a.txt", "no header"),
        ("query,answer\nWho?,Bond", "a.csv", r"\['query', 'answer'\].*--question_column"),
        ("question,answer\n\nWho, then?,Bond", "a.csv", "line 3 has 3 cells"),
        ('question,answer\nWho?,Bond\n"When?,1962\nWhy?,No', "a.csv", "line 3 cannot be read"),
        ("question,answer\n,Bond", "a.csv", "line 2: no question"),
        (b"PK\x03\x04", "a.xlsx", "not a sound workbook"),
        (b"PAR1 and no more", "a.parquet", "not a sound Parquet"),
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


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Question ; ANSWERS\nWho, then? ; 007\nいつ?;NA",
        "sep=;\nquestion;answer\nWho, then?;007\nいつ?;NA",
        "question\tanswer\nWho, then?\t007\nいつ?\tNA",
        "Questions,\nMade on Monday,\n,\n" + TABLE + ",\n\n",
        'question,answer\n"Who, then?",007\nquestion,answer\nいつ?,NA',
        ',answer 1,Answer 2,question,\n0,007,,"Who, then?",\n1,,NA,いつ?,',
        'question,answers\n"Who, then?","[""007""]"\nいつ?,[\'NA\']',
        json.dumps(
            [{"question": "Who, then?", "answer": "007"}, {"question": "いつ?", "answer": "NA"}],
            indent=1,
        ),
        json.dumps(
            {
                "data": [
                    {"question": "Who, then?", "answer": "007"},
                    {"question": "いつ?", "answer": "NA"},
                ]
            }
        ),
    ],
)
def test_tables_and_documents_as_people_save_them(tmp_path, content):
    for name in ("a.json" if content[0] in "[{" else "a.csv", "a.txt"):
        found = read(tmp_path, content, name)
        assert pairs(found) == [("Who, then?", ("007",)), ("いつ?", ("NA",))]


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        (
            'question\tanswer\n"Help\tA\nWho sang it"\tB',
            "a.tsv",
            [('"Help', ("A",)), ('Who sang it"', ("B",))],
        ),
        ('question,answer\n"Two\n\nlines",[sic]', "a.csv", [("Two\n\nlines", ("[sic]",))]),
        ("question,answers\nWho?,\"[np.str_('A'), nan]\"", "a.csv", [("Who?", ("A",))]),
        (
            "question;answers\nWho?;{'text': array(['A'], dtype=object), 'answer_start': [3]}",
            "a.csv",
            [("Who?", ("A",))],
        ),
        ("question,question_source,answer\nWho?,quiz night,A", "a.csv", [("Who?", ("A",))]),
        ('question\n"Two\nlines?"', "a.csv", [("Two\nlines?", ())]),
        ("question,answers\nWho?,['A' 'B c']", "a.csv", [("Who?", ("A", "B c"))]),
        ('question\nWho, then?\n"Why, then?"', "a.csv", [("Who, then?", ()), ("Why, then?", ())]),
        ("Who?\nWhy?", "a.csv", [("Who?", ()), ("Why?", ())]),
        ('["Who?", "Why?"]', "a.json", [("Who?", ()), ("Why?", ())]),
        ("question\nWho?\nQuestions\nWhy?", "a.csv", [("Who?", ()), ("Why?", ())]),
        ("Question\nWho?\n\ufeffQuestion\nWhy?", "a.txt", [("Who?", ()), ("Why?", ())]),
        ("question,answer\nWho?,A\nid,question\n7,Why?", "a.csv", [("Who?", ("A",)), ("Why?", ())]),
        ("answer,question\nA,Who?\nquestion\nWhy?", "a.csv", [("Who?", ("A",)), ("Why?", ())]),
        ("question,,\nWho?,,\nquestion,,\nWhy?,,", "a.csv", [("Who?", ()), ("Why?", ())]),
        ("question,answer\nQuestion,\nWho?,A", "a.csv", [("Question", ()), ("Who?", ("A",))]),
        ("question,answer\nFrage,question", "a.csv", [("Frage", ("question",))]),
        ("question,answer\nName it,Why?", "a.csv", [("Name it", ("Why?",))]),
        ("question, answer\nName it, Why?", "a.csv", [("Name it", ("Why?",))]),
        ('question\tanswer\n"Help" is by?\t"A B"', "a.tsv", [('"Help" is by?', ("A B",))]),
        ('{"question": "Who?", "answer 1": "", "answer 2": "A"}', "a.jsonl", [("Who?", ("A",))]),
    ],
)
def test_awkward_cells(tmp_path, content, name, expected):
    assert pairs(read(tmp_path, content, name)) == expected


ROWS = [
    ("Кто?", "007", "NA"),
    ("いつ?", "1969", "None"),
    ("من؟", "None", "007"),
    ("Why?", "", "1.10"),
]
NAMES = ("id", "question", "answer", "sample_1")
CELLS = [(str(number), *row) for number, row in enumerate(ROWS)]
CSV = "".join(",".join(row) + "\n" for row in (NAMES, *CELLS))
JSONL = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in CELLS)
READERS = {  # each gives the part of ROWS that it reads
    "questions": lambda x: [(q.question, "".join(q.answers)) for q in read_tasks([x])[0].questions],
    "written": lambda x: [
        (q.question, q.written.text) for q in read_written(x, Columns(), "answer")
    ],
    "saved": lambda x: [
        (asked, *saved.texts) for asked, saved in map(read_saved, read_records(x, "question"))
    ],
    "dialogues": lambda x: [
        (t.question, t.answer or "", *t.samples) for d in read_dialogues(x) for t in d.turns
    ],
}
FORMS = {
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": CSV.replace(",", " ; "),
    "tabs.txt": CSV.replace(",", "\t"),
    "header.csv": CSV.replace(",".join(NAMES), "ID, QUESTION ,Answer:,Sample1"),
    "title.csv": "Questions,,,\n,,,\n" + CSV.replace("\n", "\n,,,\n\n"),
    "joined.csv": CSV.replace("\n2,", f"\n\ufeff{','.join(NAMES)}\n2,"),
    "plural.csv": CSV.replace("\n2,", f"\n{','.join(NAMES)}\n2,").replace("question", "questions"),
    "reordered.csv": "\n".join(
        map(",".join, [NAMES, *CELLS[:2], *(row[::-1] for row in (NAMES, *CELLS[2:]))])
    ),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "names.jsonl": JSONL.replace("question", " Question ").replace("sample_1", "SAMPLE 1"),
    "numbers.jsonl": JSONL.replace('"1969"', "1969").replace('"1.10"', "1.10"),
    "joined.jsonl": JSONL.replace("{", "\ufeff{"),
}
FAULTS = {  # with the line that is to be named
    "cells.csv": (CSV.replace("1969", "19,69"), 3),
    "comma.csv": (CSV.replace("Why?,", "Why, then?"), 5),
    "no question.csv": (CSV.replace("Why?", ""), 5),
    "latin.csv": (CSV.replace("Why", "Z\udcfcrich"), 5),
    "cut.jsonl": (JSONL.replace("}", "", 1), 1),
    "title.jsonl": ("Questions\n" + JSONL, 1),
    "nested.jsonl": (JSONL.replace('"Why?"', "[" * 600 + "]" * 600), 4),
}


@pytest.mark.parametrize("name", [*FORMS, *FAULTS])
@pytest.mark.parametrize("reader", READERS)
def test_every_reader_takes_files_as_people_save_them(tmp_path, reader, name):
    content, line = FAULTS.get(name) or (FORMS[name], None)
    (path := tmp_path / name).write_bytes(content.encode(errors="surrogateescape"))
    if line:
        with pytest.raises(jaxsep.InputError, match=rf"{name}, line {line}\b"):
            READERS[reader](str(path))
    else:
        columns = {"saved": (0, 2), "dialogues": (0, 1, 2)}.get(reader, (0, 1))
        assert READERS[reader](str(path)) == [tuple(row[n] for n in columns) for row in ROWS]


def test_tables_of_messages_turns_and_numbered_samples(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("Questions\nChatID,role,content\na,user,Who?\nb,user,Why?\nb,assistant,NA")
    assert [(x.id, x.turns[0].answer) for x in read_dialogues(path)] == [("a", None), ("b", "NA")]
    path.write_text("dialogue,turn,question\na,1,Who?\na,2,Why?\na,2,When?")
    with pytest.raises(jaxsep.InputError, match="line 4: a turn's number repeats"):
        read_dialogues(path)
    path.write_text('question,sample 10,sample 2,log likelihoods\nWho?,B,A,"[-1, -2]"')
    _, saved = read_saved(next(read_records(path, "question")))
    assert (saved.texts, saved.log_likelihoods) == (["A", "B"], [-1, -2])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "question,sample 1,sample 2\nWho?,,A", ["A"]),
        ("a.jsonl", '{"question": "Who?", "sample 1": null, "sample 2": "A"}', ["A"]),
        ("a.jsonl", '{"question": "Who?", "sample 1": "", "sample 2": "A"}', ["", "A"]),
    ],
)
def test_only_an_empty_string_is_an_empty_sample(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert read_saved(next(read_records(tmp_path / name, "question")))[1].texts == expected


def test_columns_can_be_named_and_a_misspelt_one_is_refused(tmp_path):
    rows = [{"Key": 7, "Text": "When?", "gold": {"years": [1969.0, float("nan")]}, "doc": "C"}]
    columns = Columns("text", "gold.years", "doc", "key")
    found = read_questions(write_parquet(tmp_path / "a.parquet", rows), columns)
    assert found == [Question("7", "When?", ("1969",), "C")]
    found = read(tmp_path, "Q;Gold\nWho?;Bond", "a.csv", question="q", answer="gold")
    assert pairs(found) == [("Who?", ("Bond",))]
    with pytest.raises(jaxsep.InputError, match="no field 'glod'"):
        read(tmp_path, TABLE, "a.csv", answer="glod")


def test_a_demonstration_gets_a_plain_and_typical_alias():
    aliases = (
        "🚁",
        "Вертолёт",
        "ISO 3166:HE",
        "Whirlybird",
        "Helicopter",
        "Cargo helicopter",
        "helicopter",
    )
    assert plain_answer(Question("", "What?", aliases)) == "Helicopter"
