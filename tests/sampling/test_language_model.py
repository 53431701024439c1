"""`jaxsep.LanguageModel`, and the prompts that people really use: chats, and their own parts."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
import torch

import jaxsep
from jaxsep import Request, SamplingParams
from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.data.readers import as_questions
from jaxsep.models import decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.sampling.language_model import LanguageModel
from tests import references, tiny
from tests.commands import refusal, small_job, succeed
from tests.files import write_lines

CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "Who wrote Emma?"},
    {"role": "assistant", "content": "Austen.\n\nJane Austen."},
    {"role": "user", "content": "When?\nRoughly."},
]


@pytest.fixture(scope="module")
def model(llama):
    return jaxsep.LanguageModel(llama, "float32", mesh=(1, 1), layers=None)


@pytest.fixture
def loads(monkeypatch):
    """The folders whose weights were loaded."""
    names, load = [], decoder_loading.load_decoder
    monkeypatch.setattr(
        decoder_loading, "load_decoder", lambda x, *a: names.append(x.name) or load(x, *a)
    )
    return names


def job(llama, nli, out, *more):
    return "label", *small_job(llama, nli), "--mesh=1x1", "--out", out, *more


def test_messages_and_texts_are_answered_and_read_as_transformers_does(llama, model):
    tokenizer, params = tiny.byte_tokenizer(), SamplingParams(12)
    rendered = "<s>2025" + "".join(f"[{x['role']}]{x['content']}</s>" for x in CHAT) + "[assistant]"
    prompts = tokenizer.encode(rendered, add_special_tokens=False), tokenizer.encode("Once")
    found = model.generate(Request(prompt, params) for prompt in (CHAT, "Once"))
    for ids, response in zip(prompts, found, strict=True):
        tokens = tiny.reference(llama).generate(torch.tensor([ids]), max_new_tokens=12)[
            0, len(ids) :
        ]
        expected = references.cut(tokenizer, tokens.tolist(), model.config.end_tokens, ())[2]
        assert (response.prompt.tokens, response.text) == (ids, expected)
    (read,) = model.read([Request(CHAT, answer="In 1815.", keep_states=True)])
    tokens = read.answers[0].tokens
    log_probs, hidden = references.forward(tiny.reference(llama), prompts[0] + tokens)
    assert (read.text, tokenizer.decode(tokens)) == ("In 1815.", "In 1815.")
    expected = log_probs[len(prompts[0]) - 1 + np.arange(len(tokens)), tokens]
    np.testing.assert_allclose(read.answers[0].log_probs, expected, atol=3e-4)
    references.assert_states_close(read.answer_states, hidden[:, -1], 3e-4)


def test_prompts_keep_what_the_user_meant_and_drop_earlier_thinking(model):
    params = SamplingParams(np.int64(1), stop=["\n"])
    thought = [CHAT[1], {"role": "assistant", "content": "<think>Hm.</think>Austen."}, CHAT[1]]
    rendered, chat = model.generate([Request("<s>Hi</s>", params), Request(thought, params)])
    assert model.tokenizer.decode(rendered.prompt.tokens) == "<s>Hi</s>"
    assert "[assistant]Austen.</s>" in chat.prompt.text
    (question,) = as_questions([{"system": "Be kind.", "messages": CHAT[1:]}])
    assert question.messages == as_questions([CHAT])[0].messages
    assert not as_questions([{"question": "Why?", "messages": CHAT[:1]}])[0].messages
    deaf = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    with pytest.raises(jaxsep.InputError, match="leaves out system"):
        Prompter(PromptTemplate(chat_template=deaf, system="a"), model.tokenizer).text(
            question.chat
        )
    with pytest.raises(jaxsep.InputError, match="list of non-empty strings"):
        SamplingParams(stop="\n")


def test_an_answer_streams_a_token_at_a_time(model):
    generation, lengths = model.submit(request := Request("Once", SamplingParams(6))), []
    while not generation.is_done:
        lengths += [len(x.answers[0].tokens) for x in model.step()]
    (whole,) = model.generate([request])
    assert lengths == list(range(1, len(whole.answers[0].tokens) + 1))
    assert model.response(generation).text == whole.text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Why?", "Expected a jaxsep.Request"),
        (Request("Why? " * 2000), "context of 1024"),
        (Request(CHAT[:3]), "ends with the assistant's"),
        (Request(CHAT[:1]), "no message from the user"),
        (Request(5), "text or a list of messages"),
        (Request([{"role": "user", "content": [{"type": "image_url"}]}]), "only text"),
        (Request("Why?", answer="So."), "none for `generate`"),
        (Request("Why?", keep_states=True), "give the LanguageModel `layers`"),
        (Request([*CHAT[:3], {"role": "user", "content": " "}]), "message is empty"),
    ],
)
def test_bad_requests_are_refused_before_any_weight_loads(llama, loads, given, message):
    with pytest.raises(jaxsep.InputError, match=message):
        list(jaxsep.LanguageModel(llama).generate([given]))
    assert not loads


@pytest.mark.parametrize("memory", [2**22, 2**23, 2**26, 2**32])
def test_a_plan_fits_its_memory_or_is_refused(llama, memory):
    for longest in (10, 1000):
        model = jaxsep.LanguageModel(llama, "float32", mesh=(1, 1), device_memory=memory)
        model.judge_bytes = lambda *_: 1_200_000
        if sum(model.needs(longest, 1).values()) + 1_200_000 > memory:
            with pytest.raises(jaxsep.InputError, match="does not fit"):
                model.plan(longest)
            continue
        model.plan(longest)
        size, weights = model.load().size, model.needs(1, 1)["weights"]
        assert size.cache >= longest
        assert weights + 1_200_000 + model._footprint(1).bytes(size) <= memory


def test_a_request_that_the_memory_cannot_hold_is_refused(llama):
    least = sum(jaxsep.LanguageModel(llama, "float32").needs(200, 1).values())
    model = jaxsep.LanguageModel(llama, "float32", mesh=(1, 1), device_memory=least + 1024)
    assert len(list(model.generate([Request("Why?", SamplingParams(2))]))) == 1
    assert len(list(model.generate([Request("Why?", SamplingParams(190))]))) == 1
    with pytest.raises(jaxsep.InputError, match=r"more than the 20\d that fit in memory"):
        list(model.generate([Request("Why?", SamplingParams(500))]))


def test_labelling_tokenizes_its_prompts_as_it_goes(llama, nli, tmp_path, monkeypatch):
    rows = [{"question": f"What is {n}?"} for n in range(3000)]
    encoded, in_tokens = [], LanguageModel._in_tokens
    monkeypatch.setattr(LanguageModel, "_in_tokens", lambda *a: encoded.append(0) or in_tokens(*a))
    monkeypatch.setattr("jaxsep.runs.label.save_as_they_come", lambda items, *_, **__: next(items))
    succeed(
        *job(
            llama,
            nli,
            tmp_path / "run",
            "--limit=3000",
            "--data",
            write_lines(tmp_path / "q.jsonl", rows),
        )
    )
    assert 0 < len(encoded) < 600


def test_a_model_that_judges_itself_and_gives_p_true_loads_once(llama, tmp_path, loads):
    succeed(
        *job(
            llama,
            llama,
            tmp_path,
            "--limit=3",
            "--judge",
            llama,
            "--max_new_tokens=1",
            "--top_k=1",
            "--p_true",
        )
    )
    assert (len(jaxsep.open_run(tmp_path).rows), len(loads)) == (3, 1)
    jaxsep.Conversation(str(llama), str(llama))
    assert len(loads) == 2


def test_free_form_gives_chats_as_they_are_to_the_run_and_its_detector(llama, nli, tmp_path):
    chats = [
        [CHAT[0], {"role": "user", "content": x.question}, *CHAT[2:]] for x in tiny.QUESTIONS[:59]
    ]
    data = write_lines(tmp_path / "chats.jsonl", [{"messages": chat} for chat in [CHAT, *chats]])
    flags = "--data", data, "--free_form", "--system=Be brief.", "--max_new_tokens=12"
    succeed(*job(llama, nli, tmp_path / "run", *flags))
    succeed("train", "--run", tmp_path / "run")
    rows = jaxsep.open_run(tmp_path / "run").rows
    row = next(row for row in rows if "Who wrote Emma?" in row.prompt)
    assert row.prompt == (
        "<s>2025[system]Be brief.\n\nBe kind.</s>[user]Who wrote Emma?</s>"
        "[assistant]Austen.\n\nJane Austen.</s>[user]When?\nRoughly.</s>[assistant]"
    )
    assert any("\n" in sample for row in rows for sample in row.samples)
    detector = jaxsep.Detector.load(tmp_path / "run/detector", mesh=(1, 1))
    by_list, by_dict, alone = detector.ask([CHAT, {"messages": CHAT}, row.question])
    assert (by_list.answer, by_dict.answer) == (row.answer, row.answer) != (alone.answer,) * 2
    assert len(detector.seen) > 60  # chats that end alike are still different questions
    exported = succeed("export", "--run", tmp_path / "run").records
    assert CHAT in [record["messages"] for record in exported]
    assert "another prompt" in refusal(*job(llama, nli, tmp_path / "run", *flags, "--system=No."))


def test_the_users_own_parts_make_the_prompt(llama, nli, tmp_path):
    shown, asked = tiny.QUESTIONS[0], tmp_path / "asked.txt"
    (tmp_path / "shown.csv").write_text(f'Question,Answer\n"{shown.question}",So\n')
    asked.write_text(f"{shown.question}\nWhy?\n")
    parts = "--system=A quiz.", "--instruction=Guess.", "--demonstrations", tmp_path / "shown.csv"
    stops = [f"--stop={x}" for x in ("e", "a", "t", "o", r"\n\n")]
    succeed(*job(llama, nli, tmp_path / "run", "--data", asked, *parts, *stops, "--num_samples=30"))
    run = jaxsep.open_run(tmp_path / "run")
    (row,) = run.rows  # a demonstration is not asked
    assert (
        row.prompt
        == f"A quiz.\nGuess.\nQuestion: {shown.question}\nAnswer: So\nQuestion: Why?\nAnswer:"
    )
    assert run.prompt(run.tasks[0]).stop == ("e", "a", "t", "o", "\n\n")
    assert set("".join(row.samples)).isdisjoint("eato")
    assert "with its answer" in refusal(*job(llama, nli, tmp_path / "x", "--demonstrations", asked))


def test_chats_are_read_wherever_a_question_is(nli, tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "look"}]}
    with_tool = [CHAT[1], call, {"role": "tool", "content": "Austen"}]
    share_gpt = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "Because."}]
    rows = [
        {"messages": CHAT, "answer": "1815"},
        {"question": with_tool},
        {"conversations": share_gpt},
    ]
    outcome = succeed("questions", "--data", write_lines(tmp_path / "chats.jsonl", rows))
    first, second, third = outcome.records
    assert (first["question"], first["messages"], first["answers"]) == (
        "When?\nRoughly.",
        CHAT,
        ["1815"],
    )
    assert [x["content"] for x in second["messages"]] == [
        "Who wrote Emma?",
        '{"name": "look"}',
        "Austen",
    ]
    assert (third["question"], third["answers"], "messages" in third) == ("Why?", [], False)
    assert as_questions(outcome.records) == as_questions(rows)
    (found,) = jaxsep.entropy([{"messages": CHAT, "samples": ["1815", "1815", "1816"]}], str(nli))
    assert found["cluster_ids"] == [0, 0, 1]


@pytest.mark.parametrize("opened", [False, True], ids=["by the model", "by the template"])
def test_a_reasoning_model_thinks_past_stops_and_limits_and_then_answers(tmp_path, opened):
    tiny.save_reasoner(tmp_path, opened)
    model, asked = jaxsep.LanguageModel(tmp_path, "float32", mesh=(1, 1), layers=None), CHAT[1:2]
    whole, cut = model.generate(
        Request(
            asked, SamplingParams(5, 1, stop=("\n", "."), max_thinking_tokens=n), keep_states=True
        )
        for n in (99, 4)
    )
    answer = whole.answers[0]
    assert (whole.text, whole.replies[0].is_cut) == ("yes", False)
    assert (
        model.tokenizer.decode(answer.reasoning) == "<think>" * (not opened) + "no.\n12345</think>"
    )
    tokens = [*whole.prompt.tokens, *answer.reasoning, *answer.tokens[: answer.length]]
    _, hidden = references.forward(tiny.reference(tmp_path), tokens)
    references.assert_states_close(whole.answer_states, hidden[:, -1], 1e-4)
    assert len(answer.log_probs) == answer.length == 4  # with the space before
    assert [(reply.answer, reply.is_cut) for reply in cut.replies] == [(None, True)] * 2
    judge = jaxsep.load_judge(str(tmp_path))
    assert judge.grade([("Who wrote Emma?", ["Austen"], "Austen")]) == [True]


def test_a_run_of_a_reasoning_model_stores_its_answers_apart_from_its_thinking(nli, tmp_path):
    tiny.save_reasoner(tmp_path / "model", opened=True)
    flags = "--limit=2", "--free_form", "--max_new_tokens=1024"  # as much as the whole context
    succeed(*job(tmp_path / "model", nli, tmp_path / "run", *flags))
    row = succeed("export", "--run", tmp_path / "run").records[0]
    assert (row["answer"], row["samples"], row["reasoning"]) == (
        "yes",
        ["yes"] * 4,
        "no.\n12345</think>",
    )


def test_a_templates_thinking_can_be_switched_off_and_the_run_keeps_that(llama, nli, tmp_path):
    tiny.save_reasoner(model := tmp_path / "model", opened=True)
    for thinking in (True, False):
        speaker = jaxsep.LanguageModel(model, "float32", mesh=(1, 1), thinking=thinking)
        (found,) = speaker.generate([Request(CHAT[1:2], SamplingParams(5))])
        own = {"add_generation_prompt": True, "tokenize": False, "enable_thinking": thinking}
        expected = speaker.tokenizer.apply_chat_template(CHAT[1:2], **own)
        assert found.prompt.text[7:] == expected[7:]  # after the year, which is held fixed
        assert (found.text, bool(found.answers[0].reasoning)) == ("yes", thinking)
    succeed(*job(model, nli, run := tmp_path / "run", "--limit=2", "--nothinking"))
    assert not succeed("export", "--run", run).records[0].get("reasoning")
    assert "another prompt" in refusal(*job(model, nli, run, "--limit=2", "--thinking"))
    assert "no switch" in refusal(*job(llama, nli, tmp_path / "other", "--nothinking"))
    talk = jaxsep.Conversation(str(model), str(nli), mesh=(1, 1), thinking=False)
    assert talk.speaker.prompter.text([("user", "Hi")]).endswith("</think>")


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "mistral"])
@pytest.mark.parametrize("declared", ["LlamaTokenizerFast", "GPT2Tokenizer"])
def test_a_byte_level_tokenizer_is_its_file_whatever_class_it_declares(
    tmp_path, model_type, declared
):
    """DeepSeek's distilled models declare the first, and SmolLM2 the second."""
    own, text = tiny.byte_tokenizer(), "What is the capital\n\n1234 in 1969?"
    steps = tokenizers.pre_tokenizers
    core = own.backend_tokenizer
    core.pre_tokenizer = steps.Sequence(
        [steps.Split(tokenizers.Regex("pi"), "isolated"), core.pre_tokenizer]
    )
    own.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "tekken.json").write_text("{}")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": declared}))
    found = Checkpoint.open(tmp_path).tokenizer
    assert (
        found.encode(text)
        == tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids
    )
    assert found.decode(found.encode(text), skip_special_tokens=True) == text


def test_a_start_token_that_only_the_tokenizers_config_asks_for_is_added(llama, tmp_path):
    (
        own := tiny.byte_tokenizer()
    ).backend_tokenizer.post_processor = tokenizers.processors.ByteLevel()
    own.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    shutil.copy(llama / "config.json", tmp_path)
    for wanted in (False, True):
        settings = {"bos_token": "<s>", "add_bos_token": wanted}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        assert Checkpoint.open(tmp_path).tokenizer.encode("What") == [1] * wanted + own.encode(
            "What"
        )


def test_a_base_model_with_a_reasoning_models_tokenizer_does_not_count_as_one(tmp_path):
    tiny.save_reasoner(tmp_path, opened=False)
    assert LanguageModel(tmp_path).thinking_marks == ("<think>", "</think>")
    for file in (tmp_path / "config.json", tmp_path / "generation_config.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"eos_token_id": 0}))
    assert LanguageModel(tmp_path).thinking_marks is None
