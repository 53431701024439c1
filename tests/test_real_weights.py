"""Parity on published checkpoints, which download from the hub."""

import jax
import numpy as np
import pytest
import torch
import transformers

import jaxsep
from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.sampling.stopping import end_token_table, replies_of
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import NliJudge
from tests import references, tiny
from tests.engines import assert_drawn_from, exact_distribution, run_engine
from tests.references import converged_reference

MODEL, NLI = "HuggingFaceTB/SmolLM2-135M-Instruct", "cross-encoder/nli-deberta-v3-small"


@pytest.fixture(scope="module")
def model():
    return jaxsep.load_model(MODEL, "float32")


@pytest.fixture(scope="module")
def tokenizer():
    return Checkpoint.open(MODEL).tokenizer


@pytest.fixture(scope="module")
def prompts(tokenizer):
    return [
        Prompter(PromptTemplate(), tokenizer).prompt(q.chat).tokens for q in tiny.QUESTIONS[:128]
    ]


@pytest.fixture(scope="module")
def generated(model, tokenizer, prompts):
    return run_engine(model, prompts, jaxsep.stop_table(model.config, tokenizer), 12, 4, width=256)


def test_logits_and_all_hidden_states_alone_and_in_a_mixed_batch(model, prompts):
    chosen = [prompts[0], prompts[3], prompts[1][-9:]]
    ids, mask = references.left_padded(chosen)
    batch = model.activations(ids, mask=mask)
    found = [(batch.logits[row, real], batch.hidden[:, row, real]) for row, real in enumerate(mask)]
    for prompt, (logits, hidden) in zip(
        [*chosen, chosen[2]], [*found, model.activations(chosen[2:])], strict=True
    ):
        expected = tiny.reference(MODEL)(torch.tensor([prompt]), output_hidden_states=True)
        np.testing.assert_allclose(np.squeeze(logits), expected.logits[0], atol=1e-3)
        references.assert_states_close(hidden, torch.cat(expected.hidden_states).numpy(), 1e-4)


def test_answers_log_probabilities_tbg_and_slt(model, tokenizer, prompts, generated):
    reference, stop = tiny.reference(MODEL), jaxsep.stop_table(model.config, tokenizer)
    alone = jaxsep.sample(
        model,
        jax.random.key(0),
        prompts[:1],
        max_new_tokens=12,
        num_samples=1,
        temperature=0,
        stop=stop,
        layers=None,
    )
    cases = [
        (prompts[0], jax.tree.map(lambda x: x[0], alone)),
        *zip(prompts[::16], generated[::16], strict=True),
    ]
    for prompt, samples in cases:
        tokens = reference.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)
        tokens = tokens[0, len(prompt) :].tolist()
        drawn, length, text = references.cut(tokenizer, tokens, model.config.end_tokens)
        assert samples.tokens[0, : samples.drawn[0]].tolist() == tokens[:drawn]
        assert samples.lengths[0] == length
        assert replies_of(tokenizer, model.config, [tokens[:drawn]])[0].text == text
        for number in {0, len(samples.drawn) - 1}:
            references.check_answer(reference, prompt, samples, number, 2e-4, tracked=number == 0)


def test_token_frequencies(model, prompts):
    (found,) = run_engine(model, prompts[2:3], end_token_table(model.config), 1, 20_000, width=256)
    log_probs, _ = references.forward(tiny.reference(MODEL), prompts[2])
    assert_drawn_from(found.tokens[1:, 0], exact_distribution(log_probs[-1], 1.0, 50, 0.9))


@pytest.mark.parametrize("layers", [[0], [3], [15], [29], [30], [25, 26, 27, 28, 29]])
def test_the_probe_matches_converged_scikit_learn_on_real_states(generated, layers):
    states = np.stack([samples.slt[0, 0, layers].ravel() for samples in generated])
    variety = np.array([len(np.unique(samples.tokens[:, 0])) for samples in generated])
    labels = variety > np.median(variety)
    probe = jaxsep.fit_logistic(states[:100], labels[:100])
    expected = converged_reference(states[:100], labels[:100]).predict_proba(np.float64(states))
    np.testing.assert_allclose(probe.predict_proba(states), expected[:, 1], atol=1e-3)


def test_nli_logits_and_clusters():
    judge = NliJudge.load(Checkpoint.open(NLI), "float32")
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(NLI)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NLI)

    def logits(*pair):
        return reference(**tokenizer(*pair, return_tensors="pt")).logits[0].detach().numpy()

    long = " ".join(q.question for q in tiny.QUESTIONS[:16])  # far enough for the log buckets
    pairs = [
        ("A dog runs.", "An animal moves."),
        ("It is Paris.", "It is Rome, Italy."),
        (long, "Why?"),
    ]
    found = judge.logits([judge.encode(pairs)], 1024, 256)
    np.testing.assert_allclose(found, [logits(*pair) for pair in pairs], atol=1e-4)

    question = "What is the capital of France?"
    samples = ["Paris", "Lyon", "It is Paris.", "paris", "", "Lyon", "Berlin"]

    def equivalent(a, b):
        a, b = f"{question} {a}", f"{question} {b}"
        return (
            logits(a, b).argmax()
            == logits(b, a).argmax()
            == reference.config.label2id["entailment"]
        )

    ((_, ids),) = cluster(judge, [(0, question, samples)])
    assert ids == references.greedy_clusters(samples, equivalent)
    assert ids[0] == ids[3] != ids[1]


def test_changes_of_story_are_flagged_and_rewordings_are_not():
    first = jaxsep.Conversation(None, NLI, dtype="float32")
    cases = [
        ("Who wrote Emma?", "Jane Austen", "Who is the author of Emma?", "Mary Shelley", True),
        ("Who wrote Emma?", "Jane Austen", "Who is the author of Emma?", "It is by Austen.", False),
        ("Where was he born?", "In the USA", "Where was he born?", "The United States", False),
        ("Where was he born?", "In Rome", "Where was he born?", "He was born in Oslo.", True),
        ("Is the museum open on Monday?", "Yes", "Is the museum open on Mondays?", "No.", True),
        ("When was Curie born?", "1867", "When did Curie die?", "1934", False),
        ("When was Curie born?", "1867", "When was Bohr born?", "1885", False),
        ("Who won in 1990?", "Germany", "Who won in 1994?", "Brazil", False),
        (
            "Who won in 1990?",
            "Germany won the cup in 1990.",
            "Who won in 1994?",
            "Brazil won the cup in 1994.",
            False,
        ),
        (
            "Tell me about the tower.",
            "The tower was finished in 1889.",
            "Is it old?",
            "The tower was finished in 1925.",
            True,
        ),
    ]
    for before, said, question, answer, is_change in cases:
        conversation = first.new()
        conversation.add("What is the capital of Peru?", "Lima")
        assert not conversation.add(before, said).flagged
        turn = conversation.add(question, answer)
        assert turn.conflicts_with == (2 if is_change else None), turn


def test_a_buried_change_is_flagged_and_other_prices_are_not():
    chat = jaxsep.Conversation(None, NLI, dtype="float32")
    chat.add("What do you sell?", "Hello! The small box costs $9. The large box costs $29.")
    assert not chat.add("And delivery?", "Delivery costs $5.\n\nIt takes 3 days.").flagged
    turn = chat.add("Thanks.", "You're welcome! Keep the receipt.\n\nThe large box costs $39.")
    assert (turn.conflicts_with, turn.earlier_sentence) == (1, "The large box costs $29.")
    turn = chat.add("Is there a warranty?", "The warranty lasts 2 years. It lasts 5 years.")
    assert (turn.conflicts_with, turn.sentence) == (4, "It lasts 5 years.")
    listed = "It includes:\n\n- One checked bag of up to 23 kg\n- One cabin bag of up to 8 kg"
    assert not chat.new().add("What is in my fare?", listed).flagged


def test_a_value_that_changes_in_passing_is_flagged_and_that_of_another_thing_is_not():
    first = jaxsep.Conversation(None, NLI, dtype="float32")
    for earlier, later, is_change in (
        ("We hold a deposit of $200 on the card.", "Your card needs room for the $500 deposit.", 1),
        ("Your deductible is $500 per claim.", "After you pay the $750 deductible, we pay.", 1),
        ("Members get a 10% discount.", "Students get a 15% discount with a valid card.", 0),
        ("The application deadline is June 1.", "The scholarship deadline is May 15.", 0),
        ("Your plan has 20 GB of data a month.", "You have used 12 GB of data so far.", 0),
    ):
        chat = first.new()
        chat.add("Can you tell me more?", f"{earlier} The welcome pack explains all the details.")
        turn = chat.add("What comes next?", f"A form arrives by post in due course. {later}")
        assert turn.earlier_sentence == (earlier if is_change else None), turn


def test_check_flags_what_passages_or_samples_do_not_bear_out():
    context = "Unworn items may be returned within 30 days. Return shipping is free. "
    context += "Refunds take 5 days."
    sound = ["You can send unworn items back within 30 days.", "Let me know if you need a label."]
    made_up = ["Return shipping is not free.", "You also get a $25 voucher."]
    made_up += ["Refunds take 30 days."]
    row = {"question": "How do returns work?", "answer": " ".join(sound + made_up)}
    born = {"question": "Who was Ito?", "answer": "Ito was a painter. He was born in 1901."}
    samples = [f"Ito was a Japanese painter. He was born in {year}." for year in (1880, 1925, 1931)]
    found = jaxsep.check([row | {"context": context}, born | {"samples": samples}], NLI)
    flagged = [x["text"] for record in found for x in record["sentences"] if x["flagged"]]
    assert flagged == [*made_up, "He was born in 1901."]
