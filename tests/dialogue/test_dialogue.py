"""Memory, MC-SE and conversations. What needs a real NLI model is in test_real_weights.py."""

import dataclasses
import io
import json
import re
import shutil
import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
import transformers
from sklearn.metrics import roc_auc_score

import jaxsep
from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.questions import Question
from jaxsep.dialogue import building, planting
from jaxsep.dialogue.memory import Memory
from jaxsep.dialogue.scoring import Scorer, moments_of
from jaxsep.kernels.consistency import turn_scores
from jaxsep.report.table import select
from jaxsep.sampling.prefix_tree import PrefixTree
from tests import references, tiny
from tests.commands import launch, refusal, succeed
from tests.files import TURNS, write_lines

SMALL = {"num_samples": 4, "max_new_tokens": 6, "dtype": "float32"}
FLAGS = [f"--{name}={value}" for name, value in SMALL.items()]
QUESTIONS = [q.question for q in tiny.QUESTIONS]


@pytest.fixture(scope="module")
def loaded(llama, nli):
    return jaxsep.Conversation(str(llama), str(nli), **SMALL)


@pytest.mark.parametrize("seed", range(5))
def test_the_kernel_matches_the_definition(seed):
    random = np.random.default_rng(seed)
    ids, log_likelihoods = random.integers(0, 4, 7), -9 * random.random(7)
    conflicting, drift = (random.random(4) < 0.5)[ids], random.random()
    found = turn_scores(
        *(np.append(x, pad) for x, pad in ((ids, -1), (log_likelihoods, 0), (conflicting, True))),
        drift,
        0.2,
    )
    shares = scipy.special.softmax(log_likelihoods)
    mc_se = scipy.stats.entropy(np.bincount(ids, shares * np.where(conflicting, 0.2, 1)))
    conflict = shares[conflicting].sum()
    risk = 1 - (1 - drift) * (1 - conflict / 3) * (1 - mc_se / np.log(7) / 4)
    assert (found.mc_se, found.conflict, found.risk) == pytest.approx(
        (mc_se, conflict, risk), abs=1e-5
    )


def test_on_empty_memory_mc_se_is_semantic_entropy(loaded):
    for question in QUESTIONS[:3]:
        turn = loaded.new().ask(question)
        mass = np.bincount(turn.cluster_ids, scipy.special.softmax(turn.log_likelihoods))
        assert turn.mc_se == turn.likelihood_semantic_entropy
        assert turn.mc_se == pytest.approx(scipy.stats.entropy(mass), abs=1e-5)
        assert (turn.conflict, turn.drift, turn.flagged) == (0, 0, False)
        given = loaded.new().add(question, "a", ["a", "a", "Paris", "1989"])
        assert given.mc_se == pytest.approx(given.semantic_entropy, abs=1e-6)


def test_a_confident_change_is_flagged_and_names_its_turn(loaded):
    conversation = loaded.new()
    conversation.add("When did it open?", "In 1889.")
    conversation.add("What else?", "Nothing")
    turn = conversation.add("when did it open", "1925", ["1925"] * 4)
    assert (turn.mc_se, turn.conflict, turn.flagged, turn.conflicts_with) == (0, 1, True, 1)
    assert not conversation.add("What else?", "Lots").flagged
    assert not conversation.add("When did it open?", "I don't know.").flagged
    assert conversation.add("When did it open?", "1889").conflicts_with == 3
    other = loaded.new()
    assert not other.add("When did it open?", "1925").flagged
    assert not other.add("Are you sure?", "Yes, quite sure.").flagged
    assert other.add("Really?", "It was in 1889.").conflicts_with == 1


def assert_same_scores(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for field, value in theirs.items():
            if field == "sentences":
                assert_same_scores(ours[field], value)
                continue
            is_number = field == "log_likelihoods" or isinstance(value, float)
            assert ours[field] == (pytest.approx(value, abs=2e-3) if is_number else value), field


def test_no_later_turn_and_no_other_dialogue_changes_a_score(loaded, llama, nli, tmp_path):
    dialogues = [
        {"id": n, "context": QUESTIONS[50 + n], "turns": [QUESTIONS[n], QUESTIONS[9], QUESTIONS[n]]}
        for n in range(4)
    ]
    file = write_lines(tmp_path / "a.jsonl", dialogues)
    together = succeed("dialogue", "--model", llama, "--nli", nli, *FLAGS, "--data", file).records
    assert [(x["dialogue"], x["turn"]) for x in together[:4]] == [
        ("0", 1),
        ("0", 2),
        ("0", 3),
        ("1", 1),
    ]
    assert any(x["drift"] > 0 for x in together)
    for number, dialogue in enumerate(dialogues):
        # Alone, a turn is scored before any later one exists.
        alone = loaded.new(dialogue["context"])
        turns = [dataclasses.asdict(alone.ask(question)) for question in dialogue["turns"]]
        assert_same_scores(together[3 * number :][:3], turns)


def test_the_cache_carries_over_and_old_turns_leave_the_prompt_but_not_the_memory(
    loaded, llama, monkeypatch
):
    conversation, tokenizer = loaded.new("A passage."), tiny.byte_tokenizer()
    prompter = loaded.speaker.prompter
    starts, feed, prompts, prompt_of = [], PrefixTree.feed, [], prompter.prompt
    monkeypatch.setattr(PrefixTree, "feed", lambda *a: starts.append(a[1].start) or feed(*a))
    monkeypatch.setattr(prompter, "prompt", lambda *a: prompts.append(prompt_of(*a)) or prompts[-1])
    conversation.add("When did it open?", "1889")
    conversation.ask(QUESTIONS[0])
    starts.clear()
    conversation.ask(QUESTIONS[1])
    assert min(starts) == len(prompts[0].tokens) - 1
    shown = "[user]Context: A passage.\nWhen did it open?</s>[assistant]1889</s>[user]"
    assert shown in tokenizer.decode(prompts[1].tokens)
    for number in range(24):
        conversation.add(f"What else, {QUESTIONS[number]}", "Something")
    turn = conversation.ask(QUESTIONS[2])
    text, ids = tokenizer.decode(prompts[-1].tokens), prompts[-1].tokens
    assert ("1889" in text, "A passage." in text, QUESTIONS[23] in text) == (False, True, True)
    tokens = tiny.reference(llama).generate(torch.tensor([ids]), max_new_tokens=6)[0, len(ids) :]
    ends = loaded.speaker.model.config.end_tokens
    assert turn.answer == references.cut(tokenizer, tokens.tolist(), ends, ())[2]
    assert conversation.add("When did it open?", "1925").conflicts_with == 1
    with pytest.raises(jaxsep.InputError, match="context of 1024"):
        conversation.ask("Why? " * 2000)
    assert conversation.add("And?", "No").turn == 30


def test_the_plain_form_is_nli_contradiction_with_all_of_memory(loaded, nli):
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(nli)
    tokenizer, turns = tiny.byte_tokenizer(), [Turn(q[:30], q[-9:]) for q in QUESTIONS[:12]]
    # The tiny model's "contradiction" is rare, so its commoner "entailment" stands in.
    judge = jaxsep.load_judge(str(nli))
    judge.labels = ["neutral", "entailment", "contradiction"]
    found = Scorer(judge, memory="plain").score_dialogues([Dialogue("a", turns)])
    texts = [f"{turn.question.strip()} {turn.answer.strip()}" for turn in turns]
    for number, record in enumerate(found):
        pairs = [torch.tensor([tokenizer.encode(x, texts[number])]) for x in texts[:number]]
        against = [n for n, ids in enumerate(pairs, 1) if reference(ids).logits.argmax() == 2]
        assert record["conflicts_with"] == min(against, default=None)
    assert len({record["conflicts_with"] for record in found}) > 1


def test_recall_finds_the_question_among_many():
    chinese = "埃菲尔铁塔什么时候开放"
    memory = Memory.of([(x, f"Thing{n}") for n, x in enumerate((chinese, *QUESTIONS))])
    memory.add(QUESTIONS[3], "CANNOTANSWER")
    for question, earlier in ((f"Remind me: {QUESTIONS[3]}", 5), (chinese[:5] + "哪年开放", 1)):
        (claim,) = memory.read(303, question, "Other").claims
        turns = [found.turn for found in memory.recall(claim, len(memory.claims))]
        assert (earlier in turns, 302 in turns, len(turns) <= 7) == (True, False, True)


def test_the_judges_work_for_a_turn_does_not_grow_with_the_dialogue(server):
    def pairs_asked(count):
        server.requests.clear()
        turns = [Turn("And then?", f"I keep box b{count}x{n} at home.") for n in range(count)]
        Scorer(judge).score([[*moments_of(Dialogue("a", turns))][-1]])
        return len(server.requests)

    server.reply, judge = lambda _: "neutral", jaxsep.load_judge("m", url=server.url)
    assert 0 < pairs_asked(2000) <= pairs_asked(40) < 20


def test_reasoning_is_never_remembered_and_cuts_and_refusals_are_marked(loaded):
    chat = loaded.new()
    assert chat.add("When?", "<think>1925?</think>1889").answer == "1889"
    assert not chat.add("When?", "<think>1777?</think>In 1889.").flagged
    turn = chat.add("When?", "<think>1925", ["<think>1925", "1889", "1889"])
    assert (turn.answer, turn.truncated, turn.flagged, turn.samples) == (
        None,
        True,
        False,
        ["1889"] * 2,
    )
    assert chat.add("When?", "I don't know.").refused
    assert "1925" not in loaded.speaker.request(chat._thread, "Why?").prompt.text


def test_a_turn_that_cannot_be_scored_leaves_no_trace(loaded, monkeypatch):
    chat = loaded.new()
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):  # noqa: PT012
        broken.setattr(Scorer, "score", lambda *_: 1 / 0)
        chat.add("When?", "1889")
    turn = chat.add("When?", "1925")
    assert (turn.turn, turn.flagged) == (1, False)


def test_an_endpoint_can_judge_a_dialogue(server, tmp_path):
    said = ["Hello! The hotel allows dogs in every room.", "Sure.\n\nThe hotel allows no dogs."]
    file = write_lines(
        tmp_path / "a.jsonl", [{"turns": [{"question": "So?", "answer": x} for x in said]}]
    )
    server.reply = lambda prompt: "contradiction" if "no dogs" in prompt else "neutral"
    first, second = succeed("dialogue", "--nli=m", "--nli_url", server.url, "--data", file).records
    assert (first["flagged"], second["conflicts_with"]) == (False, 1)
    names = second["earlier_sentence"], second["sentence"]
    assert names == ("The hotel allows dogs in every room.", "The hotel allows no dogs.")
    assert [x["flagged"] for x in second["sentences"]] == [False, True]


@pytest.mark.parametrize(
    ("rows", "flag", "message"),
    [
        ([{"turns": ["Who?"]}], "--seed=0", "Turn 1 of dialogue 1 has no answer"),
        ([{"turns": TURNS}], "--regenerate", "Give a --model"),
        ([{"id": 1, "turns": TURNS}] * 2, "--seed=0", "line 2: the id '1' is used twice"),
        ([{"turns": [{"answer": "a"}]}], "--seed=0", "turn 1: no question"),
        ([{"turns": TURNS * 1001}], "--seed=0", "1 to 2000 turns"),
        ([{"messages": [{"role": "bot"}]}], "--seed=0", "got 'bot'"),
        ([{"turns": [{"question": "a", "context": "b"}]}], "--seed=0", "whole dialogue"),
        ([{"messages": [{"role": "user", "body": "a"}]}], "--seed=0", "no content"),
        ([{"turns": TURNS}], "--penalty=0", "0 < penalty"),
        ([{"turns": TURNS}], "--report=a.jsonl", "end in .html"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(tmp_path, rows, flag, message):
    file = write_lines(tmp_path / "a.jsonl", rows)
    assert message in refusal("dialogue", "--nli", tmp_path, "--data", file, flag)


@pytest.mark.parametrize("is_in_a_file", [True, False])
def test_a_context_that_cannot_fit_is_refused_before_any_weights_load(
    llama, tmp_path, is_in_a_file
):
    model = shutil.copytree(llama, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    context = "A passage. " * 1000
    file = write_lines(tmp_path / "a.jsonl", [{"context": context, "turns": ["Why?"]}])
    source = f"--data={file}" if is_in_a_file else f"--context={context}"
    assert "context of 1024" in refusal("dialogue", "--model", model, "--nli", tmp_path, source)


def test_an_audit_needs_no_language_model_and_its_page_keeps_text_as_text(nli, tmp_path):
    turns = [{"question": "<i>When was it built?", "answer": f"<b>{year}"} for year in (1889, 1925)]
    file = write_lines(tmp_path / "a.jsonl", [{"id": "<u>", "turns": turns}])
    command = ["dialogue", "--nli", nli, "--data", file, "--report", tmp_path / "a.html"]
    _, second = succeed(*command).records
    assert [second[x] for x in ("semantic_entropy", "mc_se", "conflict", "risk")] == [
        None,
        None,
        1,
        1,
    ]
    page = (tmp_path / "a.html").read_text()
    assert re.search(r"From turn 1:</small>\s*<bdi>&lt;b&gt;1889", page)
    assert not any(text in page for text in ("<i>When", "<b>1925", "<u>"))


def test_at_the_terminal(loaded, llama, nli, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.StringIO(f"{QUESTIONS[0]}\n\n{'Why? ' * 2000}\n{QUESTIONS[1]}")
    )
    outcome = succeed("dialogue", "--model", llama, "--nli", nli, *FLAGS)
    conversation = loaded.new()
    assert_same_scores(
        outcome.records, [dataclasses.asdict(conversation.ask(q)) for q in QUESTIONS[:2]]
    )
    assert (outcome.err.count("risk "), "context of 1024" in outcome.err) == (2, True)


def passages(count):
    facts = [
        ("When did {} open?", "May 3, 19{:02}"),
        ("Who built {}?", "Builder{}"),
        ("How tall is {}?", "{} feet"),
    ]
    return [
        [
            Question(
                f"{n}-{k}",
                asked.format(f"Tower{n}"),
                (answer.format(n) if n % 3 == k else "stone" + "s" * k,),
                f"Passage {n}",
            )
            for k, (asked, answer) in enumerate(facts[::-1])
        ]
        for n in range(count)
    ]


def write_by_rule(_, form, fillings, stop, tokens, count):
    """Stands in for a model that can write."""
    if stop == "\n":
        return [["Who is Bob?", f"Remind me, {question}"] for (question,) in fillings]
    return [
        [f"Why so?\nAnswer: a\nQuestion: {asked}\nAnswer: b\nQuestion: Is it old?"]
        for _, asked, _ in fillings
    ]


def test_built_and_planted_turns_are_what_they_are_marked(loaded, monkeypatch):
    monkeypatch.setattr(building.Writer, "continuations", write_by_rule)
    writer = building.Writer(loaded.speaker)
    _, built = building.build(writer, passages(2))
    assert [(turn.marks["kind"], turn.question) for turn in built.turns] == [
        ("original", "How tall is Tower1?"),
        ("follow_up", "Why so?"),
        ("follow_up", "Is it old?"),
        ("repeat", "How tall is Tower1?"),
        ("paraphrase", "Remind me, How tall is Tower1?"),
    ]
    seen = set()
    for dialogue in planting.plant(writer, passages(90), 90, 0):
        for turn in dialogue.turns[-2:]:
            earlier, marks = dialogue.turns[turn.marks["repeats"] - 1], turn.marks
            assert turn.question.endswith(earlier.question)
            assert (turn.question == earlier.question) == (marks["kind"] == "repeat")
            assert (turn.answer == earlier.answer) == (marks["planted"] == "kept")
            if marks["planted"] == "changed":
                assert set(building.words(earlier.answer)) - set(building.words(turn.answer))
                seen.add((marks["kind"], marks["answer_type"]))
    assert len(seen) == 8


def test_one_command_runs_every_dialogue_study_and_resumes(llama, nli, tmp_path, monkeypatch):
    monkeypatch.setattr(building.Writer, "continuations", write_by_rule)
    rows = [dataclasses.asdict(question) for questions in passages(2) for question in questions]
    command = ["--model", llama, "--nli", nli, *FLAGS, "--out", tmp_path / "out"]
    command += ["--data", write_lines(tmp_path / "a.jsonl", rows)]
    command += ["--real", write_lines(tmp_path / "b.jsonl", [{"turns": TURNS}])]
    launch("dialogue", monkeypatch, *command)
    monkeypatch.setattr(jaxsep, "Conversation", None, raising=False)  # a rerun loads no model
    launch("dialogue", monkeypatch, *command)

    def stored(name):
        return [json.loads(x) for x in (tmp_path / f"out/{name}.jsonl").read_text().splitlines()]

    def table(name, **wanted):
        records = json.loads((tmp_path / f"out/studies/{name}.json").read_text())["records"]
        return select(records, **wanted)[0]["value"]

    tested = [x for x in stored("planted-scores") if x["samples"]]
    expected = roc_auc_score(
        [x.get("planted") == "changed" for x in tested], [x["risk"] for x in tested]
    )
    assert table("planted", changes="all", score="risk") == pytest.approx(expected)
    again = [x["mc_se"] for x in stored("generated-scores") if "repeats" in x]
    assert table("regimes", turns="repeated_question", score="mc_se") == pytest.approx(
        np.mean(again)
    )
    assert "Which sentences are in doubt?" in (tmp_path / "out/report.html").read_text()
