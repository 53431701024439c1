"""What counts as an answer, and which answers jaxsep's own rule takes to mean the same."""

import itertools
import random

import pytest

import jaxsep
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import Verdict
from jaxsep.semantics.equivalence import ByValues
from jaxsep.text.answers import Reply, final_answer
from jaxsep.text.options import read_options
from jaxsep.text.refusals import is_refusal

FILLER = " ".join(f"Step {n}: open the page, read what it shows, and save." for n in range(40))
LETTERS = "Which is largest? (A) Mars (B) Jupiter (C) Venus (D) Earth"


class FixedJudge:
    """Gives one verdict to every pair, and reads 64 words of one."""

    wants_more, max_tokens = True, 64

    def __init__(self, verdict):
        self.verdict, self.waiting, self.asked = verdict, [], []

    def count_tokens(self, text):
        return len(text.split())

    def submit(self, ticket, pair):
        self.waiting.append(ticket)
        self.asked.append(pair)

    def decide(self):
        tickets, self.waiting = self.waiting, []
        return [(ticket, self.verdict) for ticket in tickets]


def clusters(judge, question, samples):
    answers = [ByValues.compared(question, Reply(sample)) for sample in samples]
    return dict(cluster(judge, [(0, question, answers)], ByValues))[0]


@pytest.mark.parametrize("verdict", Verdict)
@pytest.mark.parametrize(
    ("question", "samples", "expected"),
    [
        (
            "How far?",
            ["12 miles", "12 km", "19.3 km", "12,000 m", "It is twelve km."],
            [0, 1, 0, 1, 1],
        ),
        ("How far?", ["12", "12 miles", "12 km"], [0, 0, 1]),
        ("When?", ["5 pm", "17:00", "5 am"], [0, 0, 1]),
        ("When?", ["27 May 1969", "1969-05-27", "May 28, 1969", "in 1970"], [0, 0, 1, 2]),
        (LETTERS, ["A", "(B)", "C.", "The answer is B.", "Jupiter", "d"], [0, 1, 2, 1, 1, 3]),
        ("Pick a letter.", ["A", "B", "(A)", "C"], [0, 1, 0, 2]),
        ("Which version?", ["3.1", "3.10", "3.10."], [0, 1, 1]),
        ("What?", ["x+1", "x-1", "$x + 1$", "x > 1", "x < 1", "1"], [0, 1, 0, 2, 3, 4]),
        ("When?", ["3/4/2020", "4/3/2020"], [0, 1]),
        (
            "How long?",
            [f"Thanks for asking! You have {n} days. Keep it." for n in (14, 30)],
            [0, 1],
        ),
        ("Is it?", ["Yes", "No, it is not.", "Yes, it is.", "no"], [0, 1, 0, 1]),
        (
            "Which?",
            ["<think>Sydney</think>Canberra", "canberra.", "[THINK]x[/THINK] Canberra"],
            [0, 0, 0],
        ),
        (
            "6 times 7?",
            ["6*7=42\nA: 42", r"\boxed{42}", "6*7=43", "So 6 x 7 = 42.0 in all."],
            [0, 0, 1, 0],
        ),
        ("Who?", ["I don't know.", "Ann", "Sorry, I cannot help with that."], [0, 1, 0]),
        ("Who?", ["<think>Ann", "<think>Ann", "Ann"], [0, 1, 2]),
        ("How long?", [f"It takes {n} days. {FILLER}" for n in (14, 30, 14)], [0, 1, 0]),
        ("How long?", [f"{FILLER} It takes {n} days. {FILLER}" for n in (14, 30)], [0, 1]),
    ],
)
def test_values_settle_it_whatever_the_judge_says(verdict, question, samples, expected):
    assert clusters(FixedJudge(verdict), question, samples) == expected


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (["Austen", "Jane Austen", "Cassandra Austen", "Eliot"], [0, 0, 1, 2]),
        (["Jane Austen wrote it. It is long.", "It is by Jane Austen, in 1815."], [0, 0]),
        (["In 1815, Austen did.", "In 1815, Eliot did."], [0, 1]),
        (["Jane Austen wrote it in 1815.", "Jane Austen, who was born in 1775."], [0, 0]),
        (["Austen. She lived in Bath.", "Austen. Her fame rests on a telephone."], [0, 0]),
        (["Austen", "Austen and Eliot", "Not Austen", "Austen or Eliot"], [0, 1, 2, 3]),
    ],
)
def test_answers_with_one_point_need_only_not_contradict(samples, expected):
    assert clusters(FixedJudge(Verdict.NEUTRAL), "Who wrote Emma?", samples) == expected
    apart = list(range(len(samples)))
    assert clusters(FixedJudge(Verdict.CONTRADICTION), "Who wrote Emma?", samples) == apart


@pytest.mark.parametrize("seed", range(5))
def test_the_judge_reads_the_question_and_every_word_of_long_answers(seed):
    chance, judge = random.Random(seed), FixedJudge(Verdict.ENTAILMENT)
    words = map("".join, itertools.product("bcdfg", "aeiou", "klmnp", "aeiou", "rstvz"))

    def paragraph():
        sizes = [chance.choice([3, 12, 90]) for _ in range(chance.randrange(3, 9))]
        return " ".join(" ".join(itertools.islice(words, size)) + "." for size in sizes)

    samples = [paragraph(), paragraph()]
    assert clusters(judge, f"{paragraph()} What happened? {paragraph()}", samples) == [0, 0]
    assert all("What happened?" in text for pair in judge.asked for text in pair)
    assert max(len(" ".join(pair).split()) for pair in judge.asked) <= judge.max_tokens - 3
    read = {word for premise, _ in judge.asked for word in premise.split()}
    assert read >= {word for sample in samples for word in sample.split()}


def test_the_nli_model_is_never_given_more_than_it_reads(nli, monkeypatch):
    judge = jaxsep.load_judge(str(nli))
    lengths, encode = [], type(judge).encode

    def recording(self, pairs):
        lengths.extend(len(self.tokenizer(*pair).input_ids) for pair in pairs)
        return encode(self, pairs)

    monkeypatch.setattr(type(judge), "encode", recording)
    samples = ["Rain fell. " * 9 + "x" * 300, "東京は大きい" * 40, FILLER]
    jaxsep.entropy([{"question": f"{FILLER} Why?", "samples": samples}], judge)
    assert 20 < max(lengths) <= judge.max_tokens


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("It may be Lyon.</think>Paris", "Paris"),
        ("<think>a</think>Paris <THINK>b</THINK>", "Paris"),
        ("<|channel|>analysis<|message|>Lyon?<|channel|>final<|message|>Paris", "Paris"),
        ("<reasoning>Lyon?</reasoning><answer>Paris</answer>", "Paris"),
        (r"First \boxed{1}, then \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        ("2 + 3 = 5 apples.\nShe eats one.\n#### 4", "4"),
        ("He has 2 + 3 = 5 pens. So he pays $10 for them.", "$10"),
        ("Ann has 3 cats and 4 dogs, so she has 7 pets.", "7"),
        ("He lived from 1879 to 1955, so he was 76.", None),
        ("The answer is yes. It costs $5.", "yes. It costs $5."),
        ("Paris is large. It has 20 districts.", None),
    ],
)
def test_the_final_answer(reply, answer):
    assert final_answer(reply) == (answer or reply)


def test_a_solution_that_is_cut_before_its_result_is_missing():
    assert Reply("2 + 3 = 5, and then 5 * 1", truncated=True).answer is None
    assert Reply("2 + 3 = 5.\nThe answer is 5\nLet me", truncated=True).answer == "5"
    assert Reply("Paris, which", truncated=True).answer == "Paris, which"
    assert Reply("The capital of Peru is", truncated=True).answer is None
    assert Reply("").answer == ""


def test_refusals():
    refusals = ["I can\u2019t help with that.", "Sorry, I do not know who Ito is.", "Unknown"]
    refusals += ["As an AI, I don't have access to that information. Please ask a doctor."]
    refusals += ["Based on the context, I cannot determine it.", "No lo sé.", "我不知道"]
    answers = [
        "I Can't Help Falling in Love",
        "I'm not sure, but I think it is red.",
        "Unknown Pleasures",
    ]
    answers += ["I don't have current data. In 2021 it was 5%.", "No", ""]
    assert [text for text in refusals + answers if is_refusal(text, "Who is Ito?")] == refusals


def test_options_are_told_from_initials():
    assert read_options("Did A. A. Milne write it?") == {}
    assert read_options("Is vitamin A. good?\na) Yes\nb) No\nAnswer:") == {"A": "Yes", "B": "No"}
