"""The prompts of Kossen et al. (2024), with built-in, model-written demonstrations."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import Any

import jinja2

from jaxsep.data.questions import one_line
from jaxsep.errors import InputError

# Some chat templates print today's date, which would change a run's prompt overnight.
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TEMPLATE_DATE = datetime.datetime(2025, 1, 1)

History = Sequence[tuple[str, str]]  # earlier questions with their answers


@dataclasses.dataclass(frozen=True)
class PromptTemplate:
    instruction: str = "Answer the following question as briefly as possible."
    demonstrations: tuple[tuple[str, str], ...] = (
        ("What is the capital of Canada?", "Ottawa"),
        ("Who painted The Starry Night?", "Vincent van Gogh"),
        ("How many strings does a standard violin have?", "Four"),
        ("In which year did the Berlin Wall fall?", "1989"),
        ("Which gas makes up most of the air on Earth?", "Nitrogen"),
    )
    chat_template: str | None = None  # Jinja; with it, the demonstrations are earlier turns
    with_context: bool = False
    drops_end_token: bool = True  # a tokenizer that was saved for fine-tuning may append one

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "PromptTemplate":
        """With tuples again where JSON has lists, so that it can be hashed."""
        shown = tuple(map(tuple, fields["demonstrations"]))
        return dataclasses.replace(cls(**fields), demonstrations=shown)

    def as_chat(self, tokenizer: Any) -> "PromptTemplate":
        """The same prompt through the tokenizer's chat template."""
        if not tokenizer.chat_template:
            raise InputError("The model has no chat template. Use the plain prompt.")
        dated = _TODAY.sub(
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        return dataclasses.replace(self, chat_template=dated)


LONG_FORM = PromptTemplate(
    "Answer the following question in a single brief but complete sentence.", demonstrations=()
)


class Prompter:
    """A template with the tokenizer that it is written for."""

    def __init__(self, template: PromptTemplate, tokenizer: Any):
        self.template, self.tokenizer = template, tokenizer
        special = [
            t.content
            for t in tokenizer.added_tokens_decoder.values()
            # Some tokenizers do not flag the marks of their chat template as special.
            if t.special or (t.content[0] in "<[" and t.content in (template.chat_template or ""))
        ]
        inside = (f"(?<={re.escape(t[0])})(?={re.escape(t[1:])})" for t in special if len(t) > 1)
        self._inside_special = re.compile("|".join(inside) or "(?!)")

    def inert(self, text: str) -> str:
        """A space breaks up any special token's name."""
        return self._inside_special.sub(" ", text)

    def text(self, question: str, context: str | None = None, history: History = ()) -> str:
        """Each text goes on one line, so that none can pass for a part of the prompt."""
        template, is_plain = self.template, self.template.chat_template is None
        earlier = (text for pair in (*template.demonstrations, *history) for text in pair)
        turns = [self.inert(one_line(text)) for text in (*earlier, question)]
        if is_plain:
            turns = [f"{('Question', 'Answer')[n % 2]}: {text}" for n, text in enumerate(turns)]
        if template.with_context and (passage := self.inert(one_line(context or ""))):
            first_own = 2 * len(template.demonstrations)
            turns[first_own] = f"Context: {passage}\n{turns[first_own]}"
        turns[0] = f"{template.instruction}\n{turns[0]}"
        return "\n".join([*turns, "Answer:"]) if is_plain else self.chat(turns)

    def chat(self, turns: Sequence[str]) -> str:
        """The user's and the assistant's turns, alternating, up to where the next answer starts."""
        try:
            return self.tokenizer.apply_chat_template(
                [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)],
                chat_template=self.template.chat_template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template fails on the prompt: {error}") from error

    def tokens(self, question: str, context: str | None = None, history: History = ()) -> list[int]:
        return self.encode(self.text(question, context, history))

    def encode(self, text: str) -> list[int]:
        """Give it the whole prompt at once. A chat template writes its own start token."""
        plain = self.template.chat_template is None
        tokens = self.tokenizer(text, add_special_tokens=plain, verbose=False).input_ids
        is_ended = plain and len(tokens) > 1 and tokens[-1] == self.tokenizer.eos_token_id
        return tokens[:-1] if is_ended and self.template.drops_end_token else tokens
