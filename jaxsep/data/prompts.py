"""The short-form prompt of Kossen et al. (2024), with built-in, model-written demonstrations."""

import dataclasses
from typing import Any

from jaxsep.data.questions import one_line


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

    def render(self, question: str) -> str:
        shown = [f"Question: {asked}\nAnswer: {answer}" for asked, answer in self.demonstrations]
        return "\n".join([self.instruction, *shown, f"Question: {one_line(question)}\nAnswer:"])

    def tokenize(self, question: str, tokenizer: Any) -> list[int]:
        """The whole prompt at once. A special token's name in a question stays plain text."""
        return tokenizer(self.render(question), split_special_tokens=True, verbose=False).input_ids
