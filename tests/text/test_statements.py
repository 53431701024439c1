"""Sentences, statements, questions and retrieval."""

import math
import random

import pytest

from jaxsep.text import questions
from jaxsep.text.passages import system_holds_passage, user_holds_passage
from jaxsep.text.retrieval import Index
from jaxsep.text.sentences import split_sentences
from jaxsep.text.statements import read_statements, with_subject


@pytest.mark.parametrize("seed", range(5))
def test_sentences_keep_their_places_and_lose_no_word(seed):
    parts = [
        "Dr. Ito",
        "paid",
        "$3.50",
        ".",
        "!",
        "\n",
        "\n\n- ",
        "東京。",
        "é",
        '"Go."',
        "x" * 2500,
    ]
    text = " ".join(random.Random(seed).choices(parts, k=200))
    found = split_sentences(text)
    assert all(text[x.start : x.end] == x.text and len(x.text) <= 2001 for x in found)
    kept = "".join(sentence.text for sentence in found)
    assert kept.translate({32: None, 45: None}) == "".join(text.replace("-", "").split())


def test_what_claims_nothing():
    idle = [
        "Hello!",
        "Thanks for asking.",
        "I'm sorry it doesn't fit!",
        "That sounds great.",
        "Shall I book it?",
        "Here are the steps:",
        "Let me know if you need a label.",
        "If you like, I can put one on hold.",
        "I don't know.",
    ]
    claims = ["No.", "Sorry, refunds go to store credit only.", "Dogs are welcome in all rooms."]
    claims += ["Thanks to the dam, the valley stays dry.", "If you need a label, it costs $2."]
    claims += ["That is not covered.", "Returns are not free, so let me know if you want one."]
    found = [x for x in idle + claims if read_statements(f"{x}\nIt rains.")[0].is_claim]
    assert found == claims
    assert read_statements("Absolutely!", "Is it free?")[0].is_claim


def test_short_answers_list_items_and_pronouns_get_what_they_lean_on():
    answer = "Sure!\nPro.\nIt includes:\n- storage\n\nThe Basic plan costs $9. It has no support."
    claims = [x for x in read_statements(answer, "Hi. Which plan is best?") if x.is_claim]
    assert [with_subject(claim).wording for claim in claims] == [
        "Which plan is best? Pro.",
        "It includes: storage",
        "The Basic plan costs $9.",
        "The Basic plan has no support.",
    ]
    assert read_statements("Good choice.", "I bought a piano.")[0].wording == "Good choice."


def test_which_questions_invite_a_new_answer():
    inviting = ["What else?", "Any other albums?", "And next?", "When was that?", "Tell me a joke"]
    inviting += ["What should I do now?", "What about you?"]
    closed = ["Who is the other founder?", "In other words, how old?", "Who are you?", "いつ?"]
    closed += ["What is the fee for an additional bag?", "Can I give it to another person?"]
    assert list(filter(questions.is_open, inviting + closed)) == inviting
    assert questions.ask_the_same("What is 6+3?", "What is 6*3?") is None
    assert questions.ask_the_same("Where is order 1001?", "Where is order 1002?") is False


def test_instructions_and_questions_are_no_passages():
    passages = ["Be brief.\n\nReturn shipping is free.", "You must refund within 30 days."]
    others = ["You are a helpful bot. Responses should be short.", "Du bist ein netter Assistent."]
    assert list(filter(system_holds_passage, passages + others)) == passages
    passages = ["Summarise this email:\nI moved my flight to May.", "The dam opened in 1936. When?"]
    others = ["who wrote the novel emma", "Calculate the area of a circle with radius 3."]
    others += ["The printer keeps jamming. What should I do?"]
    assert list(filter(user_holds_passage, passages + others)) == passages


@pytest.mark.parametrize("seed", range(5))
def test_search_matches_brute_force_at_every_size(seed):
    chance = random.Random(seed)
    entries = [frozenset(chance.sample(range(30), 4)) for _ in range(60)]
    index, wanted = Index(entries), frozenset(chance.sample(range(30), 5))
    for size in (0, 1, 25, 60):
        counts = {key: sum(key in entry for entry in entries[:size]) for key in wanted}
        scores = [
            (math.fsum(math.log(1 + size / counts[key]) for key in entry & wanted), place)
            for place, entry in enumerate(entries[:size])
            if entry & wanted
        ]
        assert index.search(wanted, 5, size) == [x[::-1] for x in sorted(scores)[::-1][:5]]
