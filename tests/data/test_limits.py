import json
import os
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import pytest

from jaxsep.data import limits, text
from jaxsep.data.dialogues import read_dialogues, read_turn
from jaxsep.data.limits import MAX_FILE, MAX_TEXT
from jaxsep.data.questions import Question
from jaxsep.data.readers import as_questions, read_questions, read_records
from jaxsep.data.records import Record
from jaxsep.data.saved_samples import read_saved
from jaxsep.errors import InputError

LONG = "a" * (MAX_TEXT + 1)
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (200 * 2**20, 200 * 2**20))
from jaxsep.data.readers import read_questions
read_questions(sys.argv[1])
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /dev/fd")


def write(path, content):
    path.write_text(content, encoding="utf-8")
    return path


def refusal_in_200_mb(path, stdin=None):
    command = [sys.executable, "-c", CAPPED, path]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, stdin=stdin, cwd=root, capture_output=True, timeout=60)
    return done.stderr.decode().splitlines()[-1]


@on_linux
@pytest.mark.parametrize(
    ("size", "message"),
    [(MAX_FILE + 1, "a.json is larger than the limit of 4 GiB"), (MAX_FILE, "line 2 holds NUL")],
)
def test_a_huge_file_is_refused_in_little_memory(tmp_path, size, message):
    os.truncate(path := write(tmp_path / "a.json", "[\n"), size)  # sparse
    assert message in refusal_in_200_mb(path)
    path.unlink()


@on_linux
def test_an_endless_line_is_refused_in_little_memory():
    command = [sys.executable, "-c", "print('Who?')\nwhile True: print(end='a' * 2**16)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as writer:
        refusal = refusal_in_200_mb("/dev/stdin", writer.stdout)
    assert "line 2 is longer than the limit of 67,108,864 characters" in refusal


@on_linux
def test_a_pipe_has_the_limit_of_a_file(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE", 100)
    source, sink = os.pipe()
    os.write(sink, "いつ?\n".encode() * 13)
    os.close(sink)
    with open(source), pytest.raises(InputError, match="larger than the limit"):
        read_questions(f"/dev/fd/{source}")


def test_lines_and_rows_have_a_limit_that_a_json_document_has_not(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE", 100)
    monkeypatch.setattr(text, "_PIECE", 16)
    assert len(read_questions(write(tmp_path / "a.txt", f"{'é' * 100}\r\n" * 3))) == 3
    with pytest.raises(InputError, match=r"a\.txt, line 3 is longer"):
        read_questions(write(tmp_path / "a.txt", f"Who?\n\n{'é' * 101}\nWhy?"))
    assert len(read_questions(write(tmp_path / "a.json", json.dumps(["Who?"] * 50)))) == 50
    table = "question,answer\n" + '"Who\nnow?",A\n' * 50
    assert len(read_questions(write(tmp_path / "a.csv", table))) == 50
    with pytest.raises(InputError, match=r"a\.csv, line 102: the row.* is longer"):
        read_questions(write(tmp_path / "a.csv", table + '"Why?,B\n' + "When?,C\n" * 50))


def test_a_table_takes_the_longest_context(tmp_path):
    context = "a, b\n" * (MAX_TEXT // 5 - 1) + "c, d."
    (found,) = read_questions(write(tmp_path / "a.csv", f'question,context\nWho?,"{context}"'))
    assert found.context == context


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Who?\nLONG", "question or header has 1,000,001"),
        ("a.csv", "question,context\nWho?,LONG", "context has 1,000,001"),
        ("a.jsonl", '\n{"question": "Who?", "answers": ["LONG"]}', "answer has 1,000,001"),
    ],
)
def test_a_long_text_in_a_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}, line 2: the {message}.* limit of 1,000,000"):
        read_questions(write(tmp_path / name, content.replace("LONG", LONG)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: as_questions([LONG]),
        lambda: as_questions([{"question": "Who?", "context": LONG}]),
        lambda: as_questions([Question("a", "Who?", (LONG,))]),
        lambda: read_turn(Record("The turn", {"question": "Who?", "answer": LONG})),
        lambda: read_turn(Record("The turn", {"question": "Who?", "samples": [LONG]})),
    ],
)
def test_a_long_text_from_python(call):
    with pytest.raises(InputError, match="limit of 1,000,000"):
        call()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [{"role": "user", "content": LONG[:600_000]}] * 2}, "question has 1,200,001"),
        # What follows is bad too, so these show that the count is refused before it is read.
        ({"turns": [{}] * 2001}, "1 to 2000 turns"),
        ({"turns": [{"question": "Who?", "samples": [{}] * 1001}]}, "limit of 1000"),
        (
            {"messages": [{"role": x, "text": "a"} for x in ("user", "assistant") * 2001] + [{}]},
            "message 4001: expected 1 to 2000 turns",
        ),
    ],
)
def test_dialogues_over_a_limit(tmp_path, row, message):
    with pytest.raises(InputError, match=f"a.jsonl, line 1.*{message}"):
        read_dialogues(write(tmp_path / "a.jsonl", json.dumps(row)))


@pytest.mark.parametrize(
    "table",
    [
        "question,sample 1\nWho?,['" + "\\'" * 50_000,
        "question,sample 1\nWho?,a" + "\u0301\u0316" * 100_000,
        "question,sample 1" + "," * 60_000 + "\nWho?,a\n" * 4000,
        "a, " * 200_000 + "\nquestion,sample 1\nWho?,a",
    ],
    ids=["escaped quotes", "accents", "unnamed columns", "commas in a title"],
)
def test_time_is_not_quadratic(tmp_path, table):
    """Each takes a fraction of a second, and would take over ten if it were."""
    start = time.process_time()
    for record in read_records(write(tmp_path / "a.txt", table), "question"):
        assert record.items("sample 1")
        read_saved(record)
    assert time.process_time() - start < 5


def test_a_long_run_of_accents_is_composed_as_any_other():
    asked = "a" + "\u0301\u0316\u0f73\u0344→\u0338\u0323" * 40
    assert as_questions([asked])[0].question == unicodedata.normalize("NFC", asked)
