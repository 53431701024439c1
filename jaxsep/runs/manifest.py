"""What a run was made with. A rerun must agree with all of it."""

import dataclasses
import math
from typing import Any

from jaxsep.data.demonstrations import set_aside
from jaxsep.data.prompts import FREE_FORM, LONG_FORM, PromptTemplate
from jaxsep.data.questions import Question, Task, one_line
from jaxsep.defaults import THINKING_TOKENS
from jaxsep.errors import InputError
from jaxsep.sampling.params import SamplingParams
lazy from jaxsep.models.checkpoint import model_label
lazy from jaxsep.models.specs import DecoderConfig

FORMAT_VERSION = 5
PAPERS_RULES = {"grader": "f1", "clustering": "entailment"}
_SENTENCE_DEPTHS = (
    1 / 4,
    1 / 2,
    5 / 8,
    3 / 4,
)  # few layers, since each sentence has its own states


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = 0
    num_samples: int = 10
    max_new_tokens: int = 50
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 0.9
    dtype: str | None = None  # None: the device's default
    taps: tuple[str, ...] = ("hidden",)
    layers: tuple[int, ...] | None = None  # None: every layer, or by sentence a few
    prompt: PromptTemplate = dataclasses.field(default_factory=PromptTemplate)
    own_demonstrations: bool = False  # each task gives its own, in place of the prompt's
    long_form: bool = False  # answers are sentences, and training leaves out middling entropies
    fast: bool = False  # answers with no word in common are taken to differ, unread
    grader: str = "values"  # or "f1"
    clustering: str = "values"  # or "entailment"
    max_thinking_tokens: int = THINKING_TOKENS
    by_sentence: bool = False  # each sentence is labelled, and the detector gives each a risk
    written: bool = False  # the answers came with the data, and the model only read them

    @classmethod
    def of_form(cls, long_form: bool, free_form: bool = False) -> Settings:
        if long_form and free_form:
            raise InputError("Long form asks for one sentence, and free form for any. Choose one.")
        if free_form:
            return cls(max_new_tokens=1024, prompt=FREE_FORM, long_form=True, by_sentence=True)
        return cls(max_new_tokens=100, prompt=LONG_FORM, long_form=True) if long_form else cls()

    @property
    def sampling(self) -> SamplingParams:
        """The greedy answer and the samples. The prompt has the stop strings."""
        shared = vars(self).keys() & vars(SamplingParams()).keys()
        return SamplingParams(**{name: getattr(self, name) for name in shared})

    @property
    def is_graded(self) -> bool:
        """Whether answers get a grade without a judge. Token F1 cannot grade a sentence."""
        return not (self.long_form and self.grader == "f1")

    def questions(self, task: Task) -> list[Question]:
        """Those to label, in order. A question's place here is its rank."""
        own = set_aside(task, self.seed) if self.own_demonstrations else self.prompt.demonstrations
        is_built_in = own == PromptTemplate().demonstrations
        shown = set() if is_built_in else {one_line(question) for question, _ in own}
        return [
            q for q in task.shuffled(self.seed) if q.messages or one_line(q.question) not in shown
        ]

    def for_model(self, config: DecoderConfig) -> Settings:
        """With the layers spelled out in order, and no tap or layer twice."""
        wanted = self.layers
        if wanted is None and self.by_sentence:
            wanted = tuple(math.ceil(depth * config.num_layers) for depth in _SENTENCE_DEPTHS)
        layers = tuple(sorted(set(config.layer_numbers(wanted))))
        return dataclasses.replace(self, taps=tuple(dict.fromkeys(self.taps)), layers=layers)


def upgrade(settings: dict[str, Any], version: int) -> None:
    """Adds what a run's or a detector's settings left unsaid in that format."""
    if version == 1:
        settings["fast"], settings["prompt"]["drops_end_token"] = False, False
    if version <= 2:
        settings.update(PAPERS_RULES)
    if version <= 3:
        settings["max_thinking_tokens"] = 0
        settings["prompt"].update(system="", stop=None, free_form=False)
    if version <= 4:
        settings.update(by_sentence=False, written=False)


def check_fields(manifest: dict[str, Any]) -> None:
    """Raises the error that reading a missing or mangled field would raise later."""
    differences(manifest, {**manifest, "settings": dataclasses.asdict(Settings())})
    PromptTemplate.from_json(manifest["settings"]["prompt"])


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """What would make new rows unlike the stored ones. A model may have moved, but not changed."""
    found = [
        f"{role} ({model_label(stored[role])}, now {model_label(wanted[role])})"
        for role in ("model", "nli")
        if stored[role]["revision"] != wanted[role]["revision"]
    ]
    if _fingerprints(stored) != _fingerprints(wanted):
        before, now = ([task["name"] for task in m["data"]] for m in (stored, wanted))
        change = "its questions changed" if before == now else f"now {', '.join(now)}"
        found.append(f"data ({', '.join(before)}, {change})")
    for name, value in wanted["settings"].items():
        if (before := stored["settings"][name]) != value:
            found.append(name if isinstance(value, dict) else f"{name} ({before}, now {value})")
    return found


def _fingerprints(manifest: dict[str, Any]) -> list[tuple[str, str]]:
    return [(task["name"], task["fingerprint"]) for task in manifest["data"]]
