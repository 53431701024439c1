"""The parts of risks by sentence that need no model: tokens, spans, groups and streaming."""

import json

import numpy as np
import pytest
import tokenizers
import transformers

from jaxsep.cli.ask import _Page
from jaxsep.data.finished_answers import as_finished_answers
from jaxsep.data.questions import Question
from jaxsep.data.readers import Columns, read_written
from jaxsep.detector.answers import Answer
from jaxsep.detector.watching import _settled
from jaxsep.probes import folds
from jaxsep.sampling import alignment
from tests import tiny


def test_tokens_are_matched_with_their_sentences_in_any_script():
    tokenizer, random = tiny.byte_tokenizer(), np.random.default_rng(0)
    words = ["What", "the", "naïve", "東京", "🙂", "x", "Question:"]
    for _ in range(50):
        parts = [" ".join(random.choice(words, random.integers(1, 5))) + "." for _ in range(4)]
        gaps = random.choice([" ", "\n\n", "\n- "], 4)
        text, spans = "", []
        for gap, part in zip(gaps, parts, strict=True):
            spans.append((len(text + gap), len(text := text + gap + part)))
        tokens = tokenizer.encode(text, add_special_tokens=False)
        ranges = alignment.token_ranges(alignment.token_ends(tokenizer, tokens), text, spans)
        assert [tokenizer.decode(tokens[x]).strip() for x in ranges] == parts


@pytest.mark.parametrize(
    ("answer", "spans", "marked"),
    [
        ("Yes. In 1889.", [[8, 12]], ["1889"]),
        ("Yes. In 1889.", "[[8, 12], [0, 3]]", ["1889", "Yes"]),
        ("Yes. In 1889.", [8, 12], ["1889"]),
        ("Yes. In 1889.", [{"Start": 8, "End": 12, "label": "x"}], ["1889"]),
        ("Yes. In 1889.", ["1889", {"text": "Yes"}], ["1889", "Yes"]),
        ("\n Cafe\u0301. In 1889. ", [[12, 16]], ["1889"]),
        ("Yes.", [], []),
        ("Yes.", None, None),
    ],
)
def test_spans_are_read_as_people_write_them(tmp_path, answer, spans, marked):
    row = {"Question": "When?", "reply": answer, "Spans": spans}
    (data := tmp_path / "a.jsonl").write_text(json.dumps(row))
    text, found, _ = read_written(str(data), Columns(), "reply")[0].written
    assert (None if found is None else [text[slice(*span)] for span in found]) == marked


def test_only_a_request_that_most_rows_make_relates_none():
    def groups(rows, answers):
        return len(set(folds.split(rows, answers)[0]))

    answers = list(map(str, range(120)))
    own = [Question("", f"Why {n // 3}?", (), f"Page {n}" * (n % 3)) for n in range(120)]
    pages = [Question("", "Sum up.", (), f"Page {n // 6}") for n in range(120)]
    systems = [(("system", f"Page {n // 6}"), ("user", "Sum up.")) for n in range(120)]
    chats = [Question("", "Sum up.", messages=chat) for chat in systems]
    assert [groups(rows, answers) for rows in (own, pages, chats)] == [40, 20, 20]
    assert groups([Question("", "Write a life.")] * 120, answers) == 120


def test_what_streams_is_always_a_start_of_the_answer(capsys):
    answer, stop = "Zoë lives in 東京 🙂 now.", "### Human:"
    whole = f"{answer} {stop}".encode()
    growing = [
        _settled(whole[:n].decode(errors="replace").rstrip(), [stop]) for n in range(len(whole))
    ]
    assert all(map(answer.startswith, growing))
    assert {"Zoë lives in 東", answer} <= set(growing)
    page = _Page()
    for text in ("Let me", "Let me think.", "Paris", "Paris it is."):
        page.show(Answer("", "", text, None, ""), with_marks=True)
    assert capsys.readouterr().err == "Let me think.\nParis it is."


def test_bytes_that_make_no_character_are_still_aligned():
    vocabulary = {"<0x0A>": 0, "<0xF0>": 1, "<0x9F>": 2, "a": 3}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    core.decoder = tokenizers.decoders.ByteFallback()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    assert alignment.token_ends(tokenizer, [3, 0, 1, 2, 3, 3]).tolist() == [1, 1, 1, 1, 2, 3]


def test_a_logged_reply_is_read_after_the_chat_that_led_to_it():
    chat = [
        ("system", "The sky is blue today."),
        ("user", "Sky?"),
        ("assistant", "Blue."),
        ("user", "Ta"),
    ]
    row = {"messages": [{"role": x, "content": y} for x, y in chat], "context": "It is noon."}
    asked = as_finished_answers([row])[0].as_asked
    assert (asked.chat, asked.context) == (tuple(chat[:2]), "It is noon.")
