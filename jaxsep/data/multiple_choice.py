"""Multiple-choice questions: their options, and which of them an answer names."""

import collections
import functools
import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxsep.data.literals import Cell, unpacked
from jaxsep.data.records import Record, plain_name

KEY_NAMES = re.compile(
    r"(correct|right|gold)(_?(answer|option|choice|letter|index|idx))?"
    r"|answer_?(key|letter|label|index|idx)|label|target|key|cop"
)
_LETTERS = string.ascii_uppercase
_LISTS = ("choices", "options", "answer_choices", "answer_options", "question.choices")
_STEM = r"(?:answer_?)?(?:option|choice)|opt?|answer|ending"
_COLUMN = re.compile(rf"({_STEM}|)[_.]?\(?([a-z]|\d\d?)[.)]?")
_LABEL = r"\(?([A-Za-z]) ?[.):]\s*"


class Options(NamedTuple):
    labels: list[str]  # as the file has them, in lower case
    texts: list[str]  # empty for a blank cell, so that later ones keep their letters
    fields: list[str]  # where they were found

    def added_to(self, question: str) -> str:
        """The question with an option on each line below it, unless it lists them already."""
        lettered = [(letter, x) for letter, x in zip(_LETTERS, self.texts, strict=False) if x]
        if all(any(f"{a}{mark} {x}" in question for mark in ".):") for a, x in lettered):
            return question
        return question + "".join(f"\n{letter}. {text}" for letter, text in lettered)


class Key(NamedTuple):
    """A row's answer, which names one of its options."""

    record: Record
    options: Options
    value: Any

    @property
    def text(self) -> str:
        return self.record.as_text(self.value, "answer")

    @property
    def number(self) -> int | None:
        try:
            return int(number) if (number := float(self.text)).is_integer() else None
        except ValueError:
            return None

    def readings(self) -> dict[str, int]:
        """The option that it names, for each way in which it can be read."""
        (labels, texts, _), text, number = self.options, self.text, self.number
        is_numbered, found = labels[0].isdigit(), {}
        named = re.fullmatch(rf"(?is)(?:{_STEM})?[\s_]*\(?([a-z]|\d\d?)\b[\s.):-]*(.*)", text)
        label, rest = (named[1].lower(), named[2]) if named else ("", "")
        label, rest = (label, rest) if number is None else (str(number), "")
        for n, option in enumerate(texts):
            names = (labels[n], _LETTERS[n].lower()) if is_numbered else (labels[n],)
            if label in names and rest.casefold() in ("", option.casefold()):
                found["label"] = n
            if option == text or (option.casefold() == text.casefold() and text not in texts):
                found.setdefault("text", n)
        if number is not None and not is_numbered:
            found |= {"from 0": number, "from 1": number - 1}
        return {way: n for way, n in found.items() if 0 <= n < len(texts) and texts[n]}

    def conventions(self, ways: set[str]) -> list[str]:
        """The readings that are customary for such an answer, best first."""
        if self.number is not None and isinstance(self.value, Cell) and "text" in ways:
            return []  # a table does not tell the number 2 from the text "2"
        is_text, is_mmlu = isinstance(self.value, str), self.options.fields == ["choices"]
        return ["label", *["text"] * is_text, *["from 0"] * is_mmlu]


def options_of(record: Record) -> Options | None:
    """Finds a row's options, in one field or in a column each."""
    found = None
    if columns := _columns(tuple(record.fields)):
        texts = [record.as_text(record.fields[name], "option") for name in columns.values()]
        found = Options(list(columns), texts, list(columns.values()))
    for name in _LISTS:
        if listed := _listed(record, unpacked(record.get(name))):
            texts = [record.as_text(text, "option") for _, text in listed]
            found = Options([str(label).lower() for label, _ in listed], texts, [name])
            break
    if found and len(found.texts) > len(_LETTERS):
        raise record.error(f"expected at most 26 options; got {len(found.texts)}.")
    return found if found and any(found.texts) else None


def references(keys: Sequence[Key]) -> list[tuple[str, str]]:
    """Gives the letter and the text of the option that each of a file's answers names.

    A number may be a label, an option's text, or an index from 0 or from 1. A file writes all of
    its answers in one way, so each answer narrows down how the others are read.
    """
    readings = [key.readings() for key in keys]
    for_numbers = {"label", "text", "from 0", "from 1"}
    for key, found in zip(keys, readings, strict=True):
        if key.number is not None:
            for_numbers &= set(found)
        if not found or not for_numbers:
            raise key.record.error(
                f"the answer {key.text!r:.60} names none of the options in {key.options.fields}"
                f"{' if it is counted as the answers above are' * bool(found)}. Give its letter "
                "or its text, or rename those fields if they are not options."
            )
    for_all = for_numbers.intersection(*readings)
    chosen = []
    for key, found in zip(keys, readings, strict=True):
        ways = for_all or (set(found) if key.number is None else for_numbers)
        ways = set([way for way in key.conventions(ways) if way in ways][:1]) or ways
        if len(named := sorted({found[way] for way in ways})) > 1:
            raise key.record.error(
                f"the answer {key.text} may be option {' or '.join(_LETTERS[n] for n in named)}, "
                "as nothing in the file says whether it counts from 0 or from 1, or is an "
                "option's text. Give the answers as letters."
            )
        chosen.append((_LETTERS[named[0]], key.options.texts[named[0]]))
    return chosen


@functools.lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> dict[str, str]:
    """The columns of a series such as A, B, C or "option 1", "option 2", by label."""
    series: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        if found := _COLUMN.fullmatch(plain_name(name)):
            series[found[1]][found[2]] = name
    for stem in sorted(series, key=lambda stem: stem == "answer"):  # those may be references
        for order in (_LETTERS.lower(), map(str, range(100)), map(str, range(1, 100))):
            labels = list(itertools.takewhile(series[stem].__contains__, order))
            if len(labels) > 1 and (stem or labels[0] == "a"):
                return {label: series[stem][label] for label in labels}
    return {}


def _listed(record: Record, value: Any) -> list[tuple[Any, Any]]:
    """The labels and texts in a field, or none if it holds something else, such as settings."""
    match value:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return list(zip(labels, texts, strict=True))
        case Mapping() if all(re.fullmatch(r"[A-Za-z]|\d\d?", str(label)) for label in value):
            return sorted(value.items(), key=lambda item: str(item[0]).lower().zfill(2))
        case str():
            parts = re.split(r"\n\s*|[,;]? (?=\(?[A-Za-z] ?[.):] )", value.strip())
            if "\n" in value or _are_lettered(parts):
                return _listed(record, parts if _are_lettered(parts) else value.splitlines())
            raise record.error(f'expected the options as a list, ["a", "b"]; got {value!r:.60}.')
        case list() if all(isinstance(x, Mapping) and {"label", "text"} <= set(x) for x in value):
            return [(option["label"], option["text"]) for option in value]
        case list() if not any(isinstance(x, Mapping | list) for x in value):
            if _are_lettered(value):
                value = [re.sub(f"^{_LABEL}", "", text) for text in value]
            return list(zip(itertools.cycle(_LETTERS), value))
    return []


def _are_lettered(texts: list[Any]) -> bool:
    """Whether texts start with "A.", "B." and so on."""
    letters = "".join(x[1] if (x := re.match(_LABEL, str(text))) else "?" for text in texts)
    return len(texts) > 1 and _LETTERS.startswith(letters.upper())
