"""Formats: what an extension means, workbooks, gzip, standard input, and what is refused."""

import gzip
import io
import json
import os
import zipfile

import pytest

import jaxsep
from jaxsep.data import limits
from jaxsep.data.readers import read_tasks
from tests.files import CLEAN, TABLE, pairs, read

EXPECTED = [("Who, then?", ("007",)), ("いつ?", ("NA",))]
ASKED, ANSWERS = ["Who, then?", "いつ?"], ["007", "NA"]
ROWS = [{"question": x, "answer": y} for x, y in zip(ASKED, ANSWERS, strict=True)]


@pytest.mark.parametrize(
    "document",
    [
        {"question": dict(enumerate(ASKED)), "answer": dict(enumerate(ANSWERS))},
        dict(enumerate(ROWS)),
        {"columns": ["question", "answer"], "index": [0, 1], "data": [[*x.values()] for x in ROWS]},
        {"schema": {"fields": []}, "data": ROWS},
        {"question": ASKED, "answer": ANSWERS},
        {"Questions": ASKED, "reference": ANSWERS, "title": "Quiz", "tags": ["easy"]},
    ],
    ids=["columns", "index", "split", "table", "list", "plural"],
)
def test_the_json_layouts_of_pandas(tmp_path, document):
    assert pairs(read(tmp_path, json.dumps(document), "a.json")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", TABLE), ("a.jsonl", CLEAN), ("a.json", json.dumps(ROWS)), ("a.txt", "Who?\nWhy?")],
)
def test_gzip_around_any_text(tmp_path, name, content):
    found = read(tmp_path, gzip.compress(content.encode()), f"{name}.GZ")
    assert found == read(tmp_path, content, name)
    assert read_tasks([f"{tmp_path}/{name}.GZ"])[0].name == "a"


@pytest.mark.parametrize(
    "content",
    [TABLE.encode(), json.dumps(ROWS).encode(), gzip.compress(TABLE.encode(), mtime=0)],
    ids=["table", "json", "gzip"],
)
def test_standard_input(monkeypatch, content):
    source, sink = os.pipe()
    os.write(sink, content)
    os.close(sink)
    with open(source) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        (task,) = read_tasks(["-"])
    assert (task.name, pairs(task.questions)) == ("stdin", EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        "Take this, question, now: who?\nIn 1066, who won?\nIn Peru, what is the capital?",
        "Name the word, question, in French\nWhat is 1,000 + 1?\nWhat is f(x,y)?",
        'Who sang "Why?", and when?\nA man said what?\nQuestion: is it so?',
        "Is 1,000 even?",
    ],
)
def test_plain_text_is_a_whole_question_a_line(tmp_path, content):
    assert [x.question for x in read(tmp_path, content, "a.txt")] == content.split("\n")


def test_a_markdown_table_in_plain_text(tmp_path):
    table = "| question | answer |\n|:--|---|\n| Who, then? | 007 |\n| いつ? | NA |"
    assert pairs(read(tmp_path, table, "a.txt")) == EXPECTED


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *(
            (f"a.{x}", "Who?", rf"\.{x} files are not read\. Save it as")
            for x in ("md", "yaml", "docx", "pdf")
        ),
        *((f"a{x}", POINTER, "git lfs pull") for x in ("", ".txt", ".csv.gz", ".parquet", ".xlsx")),
        ("a.txt", "<!DOCTYPE html>\n<p>Not found", r"\.html files are not read"),
        ("a", "- question: Who?\n  answer: Bond", "line 1 is a labelled field"),
        ("a.txt", "Q: Who?\nA: Bond", "line 2 is a labelled field"),
        ("a.txt", "Why?\nWho?\tBond\nWhen?", "line 2 has the cells.*Add a header"),
        ("a.txt", "Q,A\nWho?,Bond\nIn 1066, who won?,William", r"\['Q', 'A'\].*--question_column"),
        ("a.txt", "who is 007,Bond\nwhen was it,1962", "Add a header"),
        ("a.csv", "Why?\nWho?,Bond", "line 2 has the cells"),
        ("a.csv", "question\nWhy?\nWho?,Bond", "line 3 has 2 cells"),
        ("a.csv", CLEAN, "no header"),
        (
            "a.tsv",
            'question\tanswer\tnote\n"Help\tA\nWho?\tB\tok\nSize 7"\tC\tok',
            "line 2.*takes in the rows",
        ),
        (
            "a.csv",
            'question,answer\n"Help is by?,A\nWho?,B\nSize 7",C',
            "line 2.*takes in the rows",
        ),
        ("a.json", '[["Who?", "Bond"]]', "a list of JSON objects"),
        ("a.csv.gz", TABLE, "not a sound gzip"),
        ("a.csv.gz", gzip.compress(TABLE.encode(), mtime=0)[:-9], "not a sound gzip"),
        ("a.xlsx.gz", gzip.compress(b"PK", mtime=0), "Give the file itself"),
    ],
)
def test_what_is_not_questions_is_refused(tmp_path, name, content, message):
    with pytest.raises(jaxsep.InputError, match=message):
        read(tmp_path, content, name)


def workbook(hidden=(), merged="", **sheets):
    """The least of an .xlsx file. A tuple is a cell's attributes and its stored value."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        attributes, value = value if isinstance(value, tuple) else ("", value)
        return f"<c {attributes}><v>{value}</v></c>"

    spec = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    listed = links = ""
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, rows in sheets.items():
            state = "hidden" if name in hidden else "visible"
            listed += f'<sheet name="{name}" state="{state}" r:id="{name}"/>'
            path = f"worksheets/{name}.xml"
            links += f'<Relationship Id="{name}" Type="{spec}/worksheet" Target="{path}"/>'
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{data}</sheetData>{merges}</worksheet>"
            archive.writestr(f"xl/{path}", sheet)
        main = f'<Relationship Id="main" Type="{spec}/officeDocument" Target="xl/workbook.xml"/>'
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
        for path, content in {
            "_rels/.rels": f"<Relationships>{main}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{spec}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": f"<styleSheet>{styles}</styleSheet>",
        }.items():
            archive.writestr(path, content)
    return packed.getvalue()


def test_a_workbooks_cells_are_as_a_person_sees_them(tmp_path):
    cells = [1969.0, 0.1 + 0.2, 1e-5, ('s="1"', 25404), ('t="b"', 1), "007"]
    rows = [["My quiz"], [], ["", "Question", "Answer"], *(["", "What?", x] for x in cells)]
    found = read(tmp_path, workbook(Quiz=rows), "a.xlsx")
    assert [x.answers[0] for x in found] == ["1969", "0.3", "0.00001", "1969-07-20", "TRUE", "007"]


def test_a_merged_cell_counts_in_each_row(tmp_path):
    rows = [["question", "context"], ["Who?", "C"], ["Why?"]]
    found = read(tmp_path, workbook(merged="B2:B3", Quiz=rows), "a.xlsx")
    assert [x.context for x in found] == ["C", "C"]


def test_every_sheet_is_read_or_named(tmp_path, logged):
    first, second = ([list(row), list(row.values())] for row in ROWS)
    content = workbook(["Old"], Notes=[["Hello"]], One=first, Old=first, Two=second, Empty=[])
    assert pairs(read(tmp_path, content, "a.xlsx")) == EXPECTED
    (line,) = logged.messages
    assert "read the sheets ['One', 'Two']. Skipped ['Notes', 'Old']" in line


def test_a_workbook_without_a_header(tmp_path):
    assert len(read(tmp_path, workbook(Quiz=[["Who?"], ["Why?"]]), "a.xlsx")) == 2
    with pytest.raises(jaxsep.InputError, match=r"Quiz row 1 has the cells \['Who\?', 'Bond'\]"):
        read(tmp_path, workbook(Quiz=[["Who?", "Bond"]]), "a.xlsx")


def test_the_limit_is_on_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE", 5000)
    packed = {"a.txt.gz": gzip.compress(b"Who?\n" * 2000), "a.xlsx": workbook(A=[["Who?"]] * 2000)}
    for name, content in packed.items():
        assert len(content) < 5000
        with pytest.raises(jaxsep.InputError, match="larger than the limit"):
            read(tmp_path, content, name)
