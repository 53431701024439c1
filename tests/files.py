"""Small files of questions and dialogues, and reading them back."""

import json

import pyarrow.parquet

from jaxsep.data.readers import Columns, read_questions

TURNS = [{"question": "Who?", "answer": "007"}, {"question": "When?", "answer": 1962}]
CLEAN = """{"question": "Who?", "answers": ["Bond", "007"]}
{"question": "いつ?", "answers": ["1.10"]}
"""


TABLE = 'question,answer\n"Who, then?",007\nいつ?,NA\n'


def read(tmp_path, content, name="questions.jsonl", **columns):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_questions(tmp_path / name, Columns(**columns))


def pairs(questions):
    return [(q.question, q.answers) for q in questions]


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path
