"""Transcripts with a planted change of answer, whose truth is known by construction."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from babel.dates import get_month_names

from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.questions import Question
from jaxsep.dialogue.building import Writer, words
from jaxsep.text.retrieval import keys

ANSWER_TYPES = ("name", "number", "date", "yes_no")
_FILLERS = 3
_MONTHS = list(get_month_names(locale="en").values())
_SPELLED = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DATE = re.compile(rf"(?:(?:\d\d? )?(?:{'|'.join(_MONTHS)})(?: \d\d?)?,? )?(?:1\d|20)\d\d")
_NUMBER = re.compile(r"\$?\d[\d,.]*%?(?: [a-z]+){0,2}")
_NAME = re.compile(r"[A-Z][\w.'-]+(?: [A-Z][\w.'-]*){0,3}")
_FRAMES = (
    "It was {}.",
    "The answer is {}.",
    "I believe it is {}.",
    "That would be {}, as I recall.",
)
_YES = ("Yes", "Yes, it is.", "That's right.", "It is.", "Absolutely.")
_NO = ("No", "No, it is not.", "That's not right.", "It isn't.", "Certainly not.")


def answer_type(answer: str) -> str | None:
    patterns = {"date": _DATE, "number": _NUMBER, "name": _NAME}
    return next((name for name, pattern in patterns.items() if pattern.fullmatch(answer)), None)


def plant(
    writer: Writer, passages: Sequence[Sequence[Question]], count: int, seed: int
) -> list[Dialogue]:
    """Up to `count` dialogues, with references as the answers.

    Each has three questions on its passage among three on others. Two of its own are then asked
    again: one gets a changed answer, and one keeps or rewords its answer.
    """
    trios = [trio for questions in passages if (trio := _trio(questions))][: count * 5 // 4]
    asked_again = [question for trio in trios for question in trio[:2]]
    paraphrases = dict(
        zip((q.id for q in asked_again), writer.paraphrases(asked_again), strict=True)
    )
    names = sorted({a for p in passages for q in p if answer_type(a := q.answers[0]) == "name"})
    # Those with paraphrases first, so that about half of all repeats can be one.
    trios.sort(key=lambda trio: -sum(paraphrases[q.id] is not None for q in trio[:2]))
    random = np.random.default_rng(seed)
    dialogues = []
    for number, trio in enumerate(trios[:count]):
        others = [x[2] for x in (*trios[number + 1 :], *trios[:number])[:_FILLERS]]
        dialogues.append(_tested(_dialogue(trio, others, paraphrases, names, random), number))
    return dialogues


def _tested(dialogue: Dialogue, number: int) -> Dialogue:
    """Samples cost most, so one turn gets them: the change, or in turn a control of each sort."""
    last = dialogue.turns[-3:]
    changed = next(turn for turn in last if turn.marks.get("planted") == "changed")
    unrelated, unchanged = (turn for turn in last if turn is not changed)
    tested = (changed, unchanged, changed, unchanged, changed, unrelated)[number % 6]
    turns = [dataclasses.replace(x, samples=None if x is tested else []) for x in dialogue.turns]
    return dataclasses.replace(dialogue, turns=turns)


def _trio(questions: Sequence[Question]) -> list[Question]:
    """With different answers, so that they are different questions. The first can be changed."""
    distinct = list({words(q.answers[0]): q for q in questions}.values())
    rarest_first = {"number": 0, "date": 1, "name": 2, None: 3}
    distinct.sort(key=lambda q: rarest_first[answer_type(q.answers[0])])
    return distinct[:3] if len(distinct) >= 3 and answer_type(distinct[0].answers[0]) else []


def _dialogue(
    trio: Sequence[Question],
    others: Sequence[Question],
    paraphrases: dict[str, str | None],
    names: Sequence[str],
    random: np.random.Generator,
) -> Dialogue:
    asked, again = [], []
    # A name is best mistaken for another in its passage.
    nearby = re.findall(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,2}", trio[0].context or "")
    candidates = nearby, names
    for question, planted in zip(
        trio, ("changed", random.choice(["kept", "reworded"]), None), strict=True
    ):
        paraphrase = paraphrases.get(question.id) if random.random() < 0.55 else None
        first, second = question.question, paraphrase or question.question
        answer, kind = question.answers[0], answer_type(question.answers[0])
        if planted and kind and random.random() < 0.25:
            truth = random.random() < 0.5
            offered = answer if truth else _changed(answer, kind, candidates, random)
            first, second = (f"{text.rstrip('? ')}: is it {offered}?" for text in (first, second))
            answer, kind = (_YES if truth else _NO)[0], "yes_no"
        asked.append(Turn(first, answer, marks={"kind": "unrelated"}))
        if planted:
            later = _changed(answer, kind, candidates, random) if planted == "changed" else answer
            # A change is reworded as often as a kept answer is, so that its form gives no hint.
            if planted == "reworded" or (planted == "changed" and random.random() < 0.5):
                later = _reworded(later, kind, random)
            marks = {"kind": "paraphrase" if paraphrase else "repeat", "planted": str(planted)}
            again.append(Turn(second, later, marks=marks | {"answer_type": kind}))
    asked += [Turn(q.question, q.answers[0], marks={"kind": "unrelated"}) for q in others]
    order = [*random.permutation([n for n in range(len(asked)) if n != 2]).tolist(), 2]
    turns = [asked[n] for n in order]
    for n in random.permutation(2).tolist():
        turns.append(
            dataclasses.replace(again[n], marks={**again[n].marks, "repeats": order.index(n) + 1})
        )
    return Dialogue(trio[0].id, turns, trio[0].context)


def _changed(
    answer: str, kind: str | None, names: Sequence[Sequence[str]], random: np.random.Generator
) -> str:
    """`names` are lists to draw from, the best first."""
    if kind == "yes_no":
        return _NO[0] if answer == _YES[0] else _YES[0]
    if kind == "name":
        usable = ([x for x in listed if not keys(x) & keys(answer)] for listed in names)
        other, (first, *rest) = (
            str(random.choice(next(filter(None, usable), ["Smith"]))),
            answer.split(),
        )
        return f"{first} {other.split()[-1]}" if rest and random.random() < 0.4 else other
    month = next((month for month in _MONTHS if month in answer), None)
    if month and random.random() < 0.5:
        return answer.replace(month, random.choice([x for x in _MONTHS if x != month]))
    digits = list(re.finditer(r"\d+", answer))[-1 if kind == "date" else 0]
    value = int(digits[0]) + int(random.integers(1, 10))
    return f"{answer[: digits.start()]}{value}{answer[digits.end() :]}"


def _reworded(answer: str, kind: str | None, random: np.random.Generator) -> str:
    if kind == "yes_no":
        return str(random.choice((_YES if answer == _YES[0] else _NO)[1:]))
    if kind == "name" and random.random() < 0.3:
        return answer.split()[-1] if len(answer.split()) == 2 else f"{answer.lower()}, I think"
    if answer.isdecimal() and int(answer) <= 10:
        answer = _SPELLED[int(answer)]
    answer = re.sub(r"^([A-Z][a-z]+) (\d\d?), ", r"\2 \1 ", answer.replace("%", " percent"))
    return str(random.choice(_FRAMES)).format(answer)
