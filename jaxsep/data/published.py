"""The schemas of SQuAD, TriviaQA and BioASQ, in their official files and on the hub.

NQ-open needs nothing here: its fields are the default ones.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from jaxsep.data.literals import unpacked
from jaxsep.data.records import Record

# Gives id, question, answers and context, and counts what it skips.
Schema = Callable[[Record, Counter[str]], Iterator[Record]]
_SNIPPETS = 10


def schema_of(record: Record) -> Schema | None:
    if record.has("paragraphs") and not record.has("question"):
        return _squad_article
    if record.get("answers.answer_start") is not None or _is_object(
        record, "answers", "answer_start"
    ):
        return _squad_row
    if _is_object(record, "answer", "aliases") or record.has("EntityPages"):
        return _triviaqa
    if record.has("body") and record.get("type") in ("yesno", "factoid", "list", "summary"):
        return _bioasq
    return None


def _is_object(record: Record, name: str, field: str) -> bool:
    return isinstance(unpacked(record.get(name)), dict) and record.has(f"{name}.{field}")


def _standard(record: Record, name: Any, question: Any, answers: Any, context: Any) -> Record:
    fields = {"id": name, "question": question, "answers": answers, "context": context}
    return Record(record.where, fields)


def _squad_article(article: Record, skipped: Counter[str]) -> Iterator[Record]:
    for paragraph in article.children("paragraphs", "paragraph"):
        for row in paragraph.children("qas", "question"):
            yield from _squad_row(Record(row.where, {**paragraph.fields, **row.fields}), skipped)


def _squad_row(row: Record, skipped: Counter[str]) -> Iterator[Record]:
    if answers := row.items("answers.text"):
        yield _standard(row, row.get("id"), row.get("question"), answers, row.get("context"))
    else:
        skipped["unanswerable questions"] += 1


def _triviaqa(row: Record, skipped: Counter[str]) -> Iterator[Record]:
    answers = [*row.items("answer.value"), *row.items("answer.aliases")]
    snippets = row.items("SearchResults.Description") or row.items("search_results.description")
    yield _standard(
        row,
        row.get("QuestionId", "question_id"),
        row.get("question"),
        [answer for answer in answers if answer != "<unk>"],  # the test split's placeholder
        _joined(row, snippets, skipped),
    )


def _bioasq(row: Record, skipped: Counter[str]) -> Iterator[Record]:
    if row.get("type") != "summary":
        groups = [x if isinstance(x, list) else [x] for x in row.items("exact_answer")]
        answers = [synonym for group in groups for synonym in group]
        context = _joined(row, row.items("snippets.text"), skipped)
        yield _standard(row, row.get("id"), row.get("body"), answers, context)
    else:
        skipped["summary questions"] += 1


def _joined(row: Record, snippets: list[Any], skipped: Counter[str]) -> str:
    """The first few: all of a question's snippets can outgrow a model's context."""
    if (extra := len(snippets) - _SNIPPETS) > 0:
        skipped[f"snippets after a question's first {_SNIPPETS}"] += extra
    return " ".join(row.as_text(snippet, "snippet") for snippet in snippets[:_SNIPPETS])
