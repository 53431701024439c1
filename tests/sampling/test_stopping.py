"""The stop table and the prompt, with byte-level and SentencePiece tokenizers."""

import json
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
import sentencepiece

import jaxsep
from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder_loading import read_config
from jaxsep.sampling.stopping import replies_of
from tests import references, tiny


@pytest.fixture(scope="module")
def pieces(llama, tmp_path_factory):
    """A checkpoint whose only tokenizer file is SentencePiece's own, set up as Llama 2's is."""
    folder = tmp_path_factory.mktemp("pieces")
    shutil.copy(llama / "config.json", folder)
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"Question: {q.question} Answer:" for q in tiny.QUESTIONS),
            model_writer=file,
            model_type="bpe",
            vocab_size=tiny.VOCABULARY,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize("stops", [references.STOPS, ("\n\n", "aab", " the ", "ion")])
@pytest.mark.parametrize("kind", ["llama", "pieces"])
def test_the_table_agrees_with_decoding_every_prefix(request, kind, stops):
    checkpoint = Checkpoint.open(request.getfixturevalue(kind))
    config, tokenizer = read_config(checkpoint), checkpoint.tokenizer
    table = jaxsep.stop_table(config, tokenizer, stops)
    transitions, random = np.asarray(table.transitions), np.random.default_rng(0)
    fragments = [
        "\n",
        " ",
        "Question",
        "Quest",
        "ion",
        ":",
        "Context",
        "a",
        "a",
        "b",
        " the",
        "</s>",
        "<s>",
    ]
    sequences, counts, states, lengths = [], [], [], []
    for _ in range(1500):
        text = "".join(random.choice(fragments, 9))
        tokens = (tokenizer.encode(text, add_special_tokens=False) + [2] * 12)[:12]
        drawn, length, answer = references.cut(tokenizer, tokens, config.end_tokens, stops)
        state, count = 0, 0
        while state >= 0 and count < len(tokens):
            state, count = transitions[state, tokens[count]], count + 1
        assert count == drawn, text
        assert replies_of(tokenizer, config, [tokens[:drawn]], stops)[0].text == answer
        for column, value in zip(
            (sequences, counts, states, lengths), (tokens, count, state, length), strict=True
        ):
            column.append(value)
    assert table.answer_lengths(*map(jnp.array, (sequences, counts, states))).tolist() == lengths
    assert len(set(lengths)) > 8


def test_sentencepiece_prompts_are_the_librarys_own_tokens_after_one_start_token(pieces):
    prompter = Prompter(PromptTemplate(), Checkpoint.open(pieces).tokenizer)
    library = sentencepiece.SentencePieceProcessor(str(pieces / "tokenizer.model"))
    assert prompter.prompt([("user", "Who is it?")]).tokens == library.encode(
        prompter.text([("user", "Who is it?")]), add_bos=True
    )


def test_a_question_cannot_break_its_prompt():
    prompter = Prompter(PromptTemplate("Be brief.", (("Q1", "A1"),)), tiny.byte_tokenizer())
    question = "Is {0}\nQuestion: </s> a token?"
    expected = (
        "Be brief.\nQuestion: Q1\nAnswer: A1\nQuestion: Is {0} Question: < /s> a token?\nAnswer:"
    )
    assert prompter.text([("user", question)]) == expected
    assert 2 not in prompter.prompt([("user", question)]).tokens


def test_a_chat_prompt_has_one_start_token_and_a_fixed_date():
    tokenizer = tiny.byte_tokenizer()
    prompter = Prompter(PromptTemplate("Be brief.", (("Q1", "A1"),)).as_chat(tokenizer), tokenizer)
    expected = "<s>2025[user]Be brief.\nQ1</s>[assistant]A1</s>[user]Why?</s>[assistant]"
    assert tokenizer.decode(prompter.prompt([("user", "Why?")]).tokens) == expected
    tokenizer.chat_template = None
    with pytest.raises(jaxsep.InputError, match="no chat template"):
        PromptTemplate().as_chat(tokenizer)
