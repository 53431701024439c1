"""What can be asked of labelling. The names are those of `jaxsep label`'s flags."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from jaxsep.arguments import Arguments, Layers, Mesh, Name, Names, Texts
from jaxsep.data.demonstrations import demonstrations_of
from jaxsep.data.fields import Columns
from jaxsep.data.questions import Task
from jaxsep.data.readers import as_questions, read_questions
from jaxsep.errors import InputError
from jaxsep.estimators.table import Choice
from jaxsep.resources import Resources
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.endpoint import endpoint_or

SAMPLING = (
    "seed",
    "num_samples",
    "max_new_tokens",
    "temperature",
    "top_k",
    "top_p",
    "max_thinking_tokens",
)
_KEPT = ("grader", "clustering", "max_thinking_tokens", "by_sentence", "dtype")
Positive = Annotated[int, Field(ge=1)]


class LabelOptions(Arguments, frozen=True):
    """None leaves a choice to the form of the prompt, or to the run that is being extended."""

    model: Name | None = None
    model_url: str | None = None
    nli: Any = None
    nli_url: str | None = None
    judge: Name | Callable[..., Any] | None = None
    judge_url: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=512)] = 8
    clustering: Literal["values", "entailment"] | None = None
    grader: Literal["values", "f1"] | Callable[..., Any] | None = None
    scores: Any = None
    p_true: bool = False
    fast: bool = False

    limit: Positive | None = None
    question_column: str | None = None
    answer_column: str | None = None
    context_column: str | None = None
    id_column: str | None = None
    written_column: str | None = None
    context: bool | None = None
    by_sentence: bool | None = None

    seed: int = Settings.seed
    num_samples: Annotated[int, Field(ge=2, le=100)] = Settings.num_samples
    max_new_tokens: Positive | None = None
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = Settings.temperature
    top_k: Annotated[int, Field(ge=0)] = Settings.top_k
    top_p: Annotated[float, Field(gt=0, le=1)] = Settings.top_p
    max_thinking_tokens: Positive | None = None
    thinking: bool | None = None

    long_form: bool = False
    free_form: bool = False
    chat_template: bool | None = None
    system: str | None = None
    instruction: str | None = None
    demonstrations: Any = None
    own_demonstrations: bool = False
    stop: Texts | None = None

    dtype: Literal["float32", "bfloat16"] | None = None
    taps: Annotated[Names, Field(min_length=1)] = Settings.taps
    layers: Layers | None = None
    mesh: Mesh | None = None
    device_memory: Annotated[float, Field(gt=0, lt=1024)] | None = None  # GiB
    save_every: Annotated[float, Field(ge=0)] = Resources.save_every

    @property
    def columns(self) -> Columns:
        return Columns(*(getattr(self, f"{x.name}_column") for x in dataclasses.fields(Columns)))

    @property
    def choice(self) -> Choice:
        choice = Choice.of(self.scores)
        return choice.adding("p_true") if self.p_true else choice

    @property
    def resources(self) -> Resources:
        memory = int(self.device_memory * 2**30) if self.device_memory else None
        return Resources(self.mesh, memory, self.save_every)

    @property
    def prompt_parts(self) -> dict[str, Any]:
        """The parts of the prompt that are set, and None for the others."""
        parts = {"system": self.system, "instruction": self.instruction}
        stop = self.stop and list(filter(None, self.stop))
        return parts | {"demonstrations": _shown(self.demonstrations), "stop": stop}

    @property
    def settings(self) -> Settings:
        """Those of a new run, as far as they are known without the model and the data."""
        if self.own_demonstrations and self.demonstrations is not None:
            raise InputError("Give --demonstrations or --own_demonstrations, not both.")
        if (written := bool(self.written_column)) and self.long_form:
            raise InputError("Written answers are read in free form. Leave out --long_form.")
        form = Settings.of_form(self.long_form, self.free_form or written)
        if self.model_url:
            form = self._without_states(form)
        return dataclasses.replace(
            form,
            prompt=form.prompt.with_parts(**self.prompt_parts),
            written=written,
            taps=() if self.model_url else self.taps,
            layers=() if self.model_url else self.layers,
            own_demonstrations=self.own_demonstrations and not form.long_form,
            fast=self.fast,
            dtype=self.dtype,
            **{name: x for name in SAMPLING if (x := getattr(self, name)) is not None},
        )

    def _without_states(self, form: Settings) -> Settings:
        needing = [x for x in ("by_sentence", "written_column", "layers") if getattr(self, x)]
        if needing or self.chat_template is False:
            raise InputError(
                "An endpoint takes chats and gives no states, so --model_url cannot go with "
                f"--{needing[0] if needing else 'nochat_template'}."
            )
        return dataclasses.replace(form, by_sentence=False)

    def settings_for(self, tasks: Sequence[Task], stored: dict[str, Any] | None) -> Settings:
        """Returns the settings for these tasks. A stored run keeps the rules that are not given."""
        settings = self.settings
        usual = stored["settings"] if stored else vars(settings)
        given: dict[str, Any] = {name: getattr(self, name) for name in _KEPT}
        kept = {name: usual[name] if x is None or callable(x) else x for name, x in given.items()}
        settings, context = dataclasses.replace(settings, **kept), self.context
        if context is None:
            context = settings.by_sentence and any(x.context for t in tasks for x in t.questions)
        prompt = dataclasses.replace(settings.prompt, with_context=context)
        return dataclasses.replace(settings, prompt=prompt)

    def endpoint_or(self, role: str, given: Any) -> Any:
        """Returns the endpoint that serves a model, or without an address what is given."""
        given = os.fspath(given) if isinstance(given, os.PathLike) else given
        return endpoint_or(role, given, getattr(self, f"{role}_url"), self.concurrency)


def _shown(given: Any) -> Any:
    """Returns demonstrations as pairs. They may come as a file, as rows, or as pairs already."""
    if isinstance(given, str | os.PathLike):
        return demonstrations_of(read_questions(source), source) if (source := str(given)) else ()
    is_pairs = isinstance(given, list | tuple) and all(isinstance(x, list | tuple) for x in given)
    return given if given is None or is_pairs else demonstrations_of(as_questions(given), "Rows")
