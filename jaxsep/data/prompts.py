"""Prompts. The defaults are those of Kossen et al. (2024), with model-written demonstrations."""

import dataclasses
import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jinja2

from jaxsep.data.questions import Messages, one_line
from jaxsep.errors import InputError
from jaxsep.ordering import shared_length
from jaxsep.text.answers import without_reasoning

# Some chat templates print today's date, which would change a run's prompt overnight.
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TEMPLATE_DATE = datetime.datetime(2025, 1, 1)

_THINKING_SWITCH = "enable_thinking"
_MARK = "jaxsep-looks-for-this"
_PLAIN_LABELS = {"user": "Question", "assistant": "Answer", "tool": "Context"}

ENDPOINTS_TEMPLATE = "endpoint"  # stands for a chat template that only its server knows
STOP_STRINGS = ("\n", "Question:", "Context:")
History = Sequence[tuple[str, str]]  # earlier questions with their answers


class Prompt(NamedTuple):
    """A text as the model is given it."""

    text: str
    tokens: list[int]
    written: tuple[int, ...] | None = None  # the tokens of an answer that follows it
    messages: Messages = ()  # for an endpoint, which takes these in place of tokens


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
    system: str = ""
    stop: tuple[str, ...] | None = None  # None: those that suit the form of the prompt
    free_form: bool = False  # texts keep their lines, and so do answers

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> PromptTemplate:
        """With tuples again where JSON has lists, so that it can be hashed."""
        shown = tuple(map(tuple, fields["demonstrations"]))
        stop = None if fields["stop"] is None else tuple(fields["stop"])
        return dataclasses.replace(cls(**fields), demonstrations=shown, stop=stop)

    def with_parts(self, **parts: Any) -> PromptTemplate:
        """Returns it with the user's own parts, of which None means no change."""
        if isinstance(stop := parts.get("stop"), str):
            raise InputError(f"Expected a list of stop strings; got {stop!r}. Put it in brackets.")
        for pair in parts.get("demonstrations") or ():
            if not (isinstance(pair, list | tuple) and list(map(type, pair)) == [str, str]):
                raise InputError(
                    f"Expected a demonstration as (question, answer); got {pair!r:.80}."
                )
        given = {name: value for name, value in parts.items() if value is not None}
        return self.from_json(vars(self) | given)

    def stop_strings(self, *, one_line: bool = True) -> tuple[str, ...]:
        """Returns what ends an answer. After a plain prompt a model would ask itself more."""
        if self.stop is not None:
            return self.stop
        if one_line and not self.free_form:
            return STOP_STRINGS
        return () if self.chat_template else STOP_STRINGS[1:]

    def as_chat(self, tokenizer: Any, thinking: bool | None = None) -> PromptTemplate:
        """Returns the same prompt through the tokenizer's chat template.

        Args:
            thinking: Sets the template's switch for thinking. By default it is left alone.
        """
        if not tokenizer.chat_template:
            raise InputError("The model has no chat template. Use the plain prompt.")
        text = _TODAY.sub(
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        if thinking is not None:
            if _THINKING_SWITCH not in text:
                raise InputError(
                    f"The model's chat template has no switch for thinking ({_THINKING_SWITCH})."
                )
            # Set within the template, so that it is stored with a run and its detector.
            text = f"{{% set {_THINKING_SWITCH} = {bool(thinking)} %}}\n{text}"
        return dataclasses.replace(self, chat_template=text)

    def as_chat_if_any(self, tokenizer: Any, thinking: bool | None = None) -> PromptTemplate:
        """Returns `as_chat`, or the plain prompt for a model without a chat template."""
        is_plain = thinking is None and not tokenizer.chat_template
        return self if is_plain else self.as_chat(tokenizer, thinking)


LONG_FORM = PromptTemplate(
    "Answer the following question in a single brief but complete sentence.", demonstrations=()
)
FREE_FORM = PromptTemplate("", demonstrations=(), free_form=True)


def as_messages(history: History, question: str | None = None) -> Messages:
    """Returns questions and their answers as the user's and the assistant's messages."""
    earlier = (x for pair in history for x in zip(("user", "assistant"), pair, strict=True))
    return (*earlier, *([] if question is None else [("user", question)]))


class Prompter:
    """A template with the tokenizer that it is written for."""

    def __init__(self, template: PromptTemplate, tokenizer: Any):
        self.template, self.tokenizer = template, tokenizer
        self._shown_roles: set[str] = set()  # which the chat template is known not to drop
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

    def text(self, messages: Messages, context: str | None = None) -> str:
        """Returns the prompt for the reply to these messages.

        Unless the form is free, each text goes on one line, so that none can pass for a part of
        the prompt.
        """
        roles, texts = _laid_out(self.template, messages, context, self.inert)
        if self.template.chat_template is None:
            return "\n".join([*texts, "Answer:"])
        for role in {"system", "tool"}.intersection(roles) - self._shown_roles:
            marked = [_MARK if own == role else x for own, x in zip(roles, texts, strict=True)]
            if _MARK not in self._chat(roles, marked):
                raise InputError(f"The model's chat template leaves out {role} messages.")
            self._shown_roles.add(role)
        return self._chat(roles, texts)

    def _chat(self, roles: Sequence[str], texts: Sequence[str]) -> str:
        messages = [{"role": role, "content": x} for role, x in zip(roles, texts, strict=True)]
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self.template.chat_template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except jinja2.TemplateError as error:
            raise InputError(f"The model's chat template fails on the prompt: {error}") from error

    def prompt(
        self, messages: Messages, context: str | None = None, answer: str | None = None
    ) -> Prompt:
        """Returns the prompt for the reply to these messages, and with `answer` that reply too."""
        if answer:
            gap = " " if self.template.chat_template is None else ""
            answer = gap + (answer if self.template.free_form else one_line(answer))
        return self.continued(self.text(messages, context), answer)

    def continued(self, text: str, answer: str | None = None) -> Prompt:
        """Returns a finished text as a prompt. An answer may change the text's last tokens."""
        tokens = self.encode(text)
        if not answer:
            return Prompt(text, tokens, None if answer is None else ())
        whole = self.encode(text + self.inert(answer))
        shared = shared_length(tokens, whole)
        return Prompt(text, whole[:shared], tuple(whole[shared:]))

    def encode(self, text: str) -> list[int]:
        """Give it the whole prompt at once. A chat template writes its own start token."""
        plain = self.template.chat_template is None
        tokens = self.tokenizer(text, add_special_tokens=plain, verbose=False).input_ids
        if plain and tokens[:2] == [self.tokenizer.bos_token_id] * 2:  # the text had its own
            del tokens[0]
        is_ended = plain and len(tokens) > 1 and tokens[-1] == self.tokenizer.eos_token_id
        is_ended = is_ended and not text.endswith(self.tokenizer.eos_token)
        return tokens[:-1] if is_ended and self.template.drops_end_token else tokens


class ChatPrompter(NamedTuple):
    """A template for an endpoint, which takes messages and has its own chat template."""

    template: PromptTemplate

    def prompt(
        self, messages: Messages, context: str | None = None, answer: str | None = None
    ) -> Prompt:
        roles, texts = _laid_out(self.template, messages, context, str)
        # A tool's message would need the id of a call, which a chat from a file does not keep.
        chat = tuple(("user" if x == "tool" else x, y) for x, y in zip(roles, texts, strict=True))
        return Prompt("\n".join(f"{role}: {text}" for role, text in chat), [], None, chat)


def _laid_out(
    template: PromptTemplate, messages: Messages, context: str | None, inert: Callable[[str], str]
) -> tuple[list[str], list[str]]:
    """Returns the roles and texts of a prompt, with the template's own parts in their places."""
    is_plain = template.chat_template is None
    tidy = str if template.free_form else one_line
    shown = as_messages(template.demonstrations)
    own = [(role, without_reasoning(x) if role == "assistant" else x) for role, x in messages]
    turns = [(role, tidy(text)) for role, text in (*shown, *own) if role != "system"]
    roles, texts = [role for role, _ in turns], [inert(text) for _, text in turns]
    if is_plain:
        texts = [f"{_PLAIN_LABELS[role]}: {x}" for role, x in zip(roles, texts, strict=True)]
    if template.with_context and (passage := inert(tidy(context or ""))):
        first = roles.index("user", len(shown))
        texts[first] = f"Context: {passage}\n{texts[first]}"
    if template.instruction:
        first = 0 if is_plain else roles.index("user")
        texts[first] = f"{template.instruction}\n{texts[first]}"
    systems = [template.system, *(inert(x) for role, x in messages if role == "system")]
    if system := "\n\n".join(filter(None, systems)):
        roles, texts = ["system", *roles], [system, *texts]
    return roles, texts
