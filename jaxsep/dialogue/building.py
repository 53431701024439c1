"""Dialogues about SQuAD-style passages, with follow-ups and paraphrases that a model writes."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.questions import Question, Task, one_line
from jaxsep.dialogue.speaker import Speaker
from jaxsep.sampling.language_model import LanguageModel, Request
from jaxsep.sampling.params import SamplingParams
from jaxsep.text.terms import read_terms

FOLLOW_UPS = 2
_PARAPHRASING = """Each question is asked again in other words, with exactly the same meaning.
Question: Who painted the ceiling of the Sistine Chapel?
In other words: The Sistine Chapel's ceiling was painted by which artist?
Question: When did the bridge open to traffic?
In other words: On what date was the bridge first opened for vehicles?
Question: How many people live in Lyon?
In other words: What is the size of Lyon's population?
Question: What did Curie discover in 1898?
In other words: Which discovery was made by Curie in 1898?
Question: {}
In other words:"""
_CONTINUING = """After each passage, every question asks for a new fact.
Context: Mount Erebus, a volcano on Ross Island, is 3,794 metres high and was first climbed in 1908.
Question: What is Mount Erebus?
Answer: A volcano
Question: How high is it?
Answer: 3,794 metres
Question: When was it first climbed?
Answer: 1908
Question: Which island is it on?
Answer: Ross Island
Context: {}
Question: {}
Answer: {}
Question:"""


class Writer:
    """Continues texts, a few samples each."""

    def __init__(self, speaker: Speaker):
        assert isinstance(speaker.model, LanguageModel)
        self.model, self.seed = speaker.model, speaker.params.seed

    def continuations(
        self, form: str, fillings: Sequence[Sequence[str]], stop: str, tokens: int, count: int
    ) -> list[list[str]]:
        params = SamplingParams(tokens, count - 1, temperature=0.7, seed=self.seed, stop=(stop,))
        texts = (self.model.inert(form.format(*map(one_line, parts))) for parts in fillings)
        responses = self.model.generate(Request(text, params, name="A passage") for text in texts)
        return [[reply.text for reply in response.replies] for response in responses]

    def paraphrases(self, questions: Sequence[Question]) -> list[str | None]:
        """None where no attempt is usable. No NLI model picks them: one is to be tested on them."""
        attempts = self.continuations(_PARAPHRASING, [[q.question] for q in questions], "\n", 40, 2)
        return [
            next((text for text in texts if _is_paraphrase(question, text)), None)
            for question, texts in zip(questions, attempts, strict=True)
        ]

    def follow_ups(self, questions: Sequence[Question]) -> list[list[str]]:
        """Each is written after the questions and answers before it."""
        fillings = [[q.context or "", q.question, q.answers[0]] for q in questions]
        found = []
        for question, (text,) in zip(
            questions, self.continuations(_CONTINUING, fillings, "Context:", 56, 1), strict=True
        ):
            asked = re.findall(r"^Question: *(.+\?)$", f"Question: {text}", re.MULTILINE)
            new = {words(x): x for x in asked if words(x) != words(question.question)}
            found.append(list(new.values())[:FOLLOW_UPS])
        return found


def words(text: str) -> tuple[str, ...]:
    return tuple(word for term in read_terms(text) for word in term.word.split())


def _is_paraphrase(question: Question, text: str) -> bool:
    """It is worded anew, keeps the names and numbers, adds none, and hides the answer."""

    def names(asked: str) -> set[str]:
        return set(words(" ".join(re.findall(r"(?<= )[A-Z]\w*|\d+", asked))))

    old, new = set(words(question.question)), set(words(text))
    gives_away = set(words(question.answers[0])) <= new
    keeps_names = names(question.question) <= new and names(text) <= old
    return text.endswith("?") and old != new and keeps_names and not gives_away


def passages(task: Task, seed: int, max_words: int) -> list[list[Question]]:
    """The answerable questions of each short enough passage, all in a seeded order."""
    found: dict[str | None, dict[tuple[str, ...], Question]] = collections.defaultdict(dict)
    for question in task.shuffled(seed):
        if question.answers and question.context and len(question.context.split()) <= max_words:
            found[question.passage][words(question.question)] = question
    return [list(questions.values()) for questions in found.values()]


def build(writer: Writer, chosen: Sequence[Sequence[Question]]) -> list[Dialogue]:
    """A passage's question, follow-ups, and then the question again: as it was, and paraphrased.

    The turns have no answers: those are for the model under study.
    """
    firsts, dialogues = [questions[0] for questions in chosen], []
    for number, (first, follow_ups, paraphrase) in enumerate(
        zip(firsts, writer.follow_ups(firsts), writer.paraphrases(firsts), strict=True)
    ):
        original = Turn(first.question, marks={"kind": "original", "references": first.answers})
        again = [
            dataclasses.replace(
                original, question=text, marks={**original.marks, "kind": kind, "repeats": 1}
            )
            for kind, text in (("repeat", first.question), ("paraphrase", paraphrase))
            if text
        ]
        new = [Turn(text, marks={"kind": "follow_up"}) for text in follow_ups]
        # Alternating the order keeps a turn's kind from following its number.
        rest = [*new, *again] if number % 2 else [*new[:1], *again[::-1], *new[1:]]
        dialogues.append(Dialogue(first.id, [original, *rest], first.context))
    return dialogues
