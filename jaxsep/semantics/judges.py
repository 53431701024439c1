"""The kinds of judge, before they are loaded: what each is, and the memory that it takes."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxsep import defaults, hosts
from jaxsep.errors import InputError
from jaxsep.models import deberta_loading, decoder_loading, memory
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta
from jaxsep.models.families import FAMILIES
from jaxsep.models.layers import resolve_dtype
from jaxsep.resources import Resources
from jaxsep.sampling.endpoint import Endpoint
from jaxsep.sampling.language_model import LanguageModel
from jaxsep.semantics import entailment
from jaxsep.semantics.endpoint_referee import EndpointReferee
from jaxsep.semantics.local_referee import REPLY, LocalReferee
from jaxsep.semantics.own_judge import FunctionJudge
from jaxsep.semantics.verdicts import LlmJudge, Referee

LoadedJudge = entailment.NliJudge | LlmJudge | FunctionJudge
AnyJudge = str | os.PathLike[str] | LoadedJudge | Callable[[str, str], Any]
_JUDGE_PROMPT = 512  # tokens that a local judge always has room for


class Source(Protocol):
    """`allowance` is the bytes of a device that its batches may take."""

    @property
    def identity(self) -> dict[str, str]: ...
    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int: ...
    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> Any: ...


def load_judge(
    name: str = defaults.NLI,
    *,
    url: str | None = None,
    concurrency: int = 8,
    dtype: DTypeLike | None = None,
    device_memory: int | None = None,
) -> LoadedJudge:
    """What decides entailment: an NLI model, or a language model to ask. It uses all devices.

    Args:
        name: On the hub or in a folder. With `url`, the name that the endpoint knows it by.
        url: An OpenAI-compatible address, which is sent the questions and answers.
        device_memory: The bytes to plan for on each device. By default what the devices report.
    """
    source = source_of(Endpoint(url, name, concurrency) if url else Checkpoint.open(name))
    return load_alone(source, resolve_dtype(dtype), device_memory or memory.device_memory())[0]


def as_judge(nli: AnyJudge, dtype: DTypeLike | None = None) -> LoadedJudge:
    """Returns a judge with a queue of its own, from any form that a user may give."""
    if isinstance(nli, str | os.PathLike):
        return load_judge(os.fspath(nli), dtype=dtype)
    return _as_loaded(nli).fresh()


def _as_loaded(nli: Any) -> LoadedJudge:
    if isinstance(nli, LoadedJudge):
        return nli
    if not callable(nli):
        raise InputError(
            "Expected nli as a model's name, a judge from jaxsep.load_judge, or a function of "
            f"(premise, hypothesis); got {nli!r:.60}."
        )
    return FunctionJudge(nli)


def given_source(nli: LoadedJudge | Callable[[str, str], Any]) -> Source:
    """Returns the source of a judge that needs no loading."""
    return _Given(_as_loaded(nli))


def recorded_source(identity: dict[str, str], loaded: LanguageModel | None = None) -> Source:
    """Returns the judge that a run or a detector names, if that is a model's checkpoint."""
    name = identity["name"]
    if "url" in identity:  # a folder alone must never make text leave
        raise InputError(
            f"Entailment came from {name} at an endpoint. Name that judge again, with --nli and "
            "--nli_url, or pass nli=load_judge(...)."
        )
    if identity.get("kind") == "function":
        raise InputError(f"Entailment came from the function {name}. Pass it again, as nli=.")
    return source_of(Checkpoint.as_recorded(identity), loaded)


def load_for_stage(source: Source, dtype: str, resources: Resources) -> tuple[Any, hosts.Team]:
    """Loads a judge for a stage of a run that has no other model at work."""
    mesh = source.model.plan().mesh if isinstance(source, Shared) else resources.mesh
    return load_alone(source, resolve_dtype(dtype), memory.available(resources), mesh)


def load_alone(
    source: Source, dtype: jnp.dtype, available: int, mesh: tuple[int, int] | None = None
) -> tuple[Any, hosts.Team]:
    """For a judge that has the devices, and `available` bytes of each, to itself."""

    def needs(model_devices: int) -> dict[str, int]:
        allowance = memory.judge_allowance(available)
        return {"weights and batches": source.bytes(dtype, model_devices, allowance)}

    plan = memory.plan(source.identity["name"], needs, available, mesh)
    judge = source.load(dtype, plan.team, plan.judge_allowance + plan.spare)
    if not isinstance(source, _Given):
        judge.device_bytes, judge.identity = available - plan.spare, source.identity
    return judge, plan.team


def source_of(judge: Checkpoint | Endpoint, loaded: LanguageModel | None = None) -> Source:
    """A checkpoint's architecture tells whether it classifies or is to be asked."""
    if isinstance(judge, Checkpoint) and judge.model_type not in FAMILIES:
        return NliSource(judge)
    return llm_source_of(judge, loaded)


def llm_source_of(judge: Checkpoint | Endpoint, loaded: LanguageModel | None = None) -> Source:
    """If the judge is the model that is `loaded` anyway, that one is asked."""
    if isinstance(judge, Endpoint):
        return _Remote(judge)
    is_same = loaded and loaded.checkpoint.revision == judge.revision
    return Shared(loaded, judge.identity) if loaded and is_same else _Local(judge)


def local_model_of(judge: LoadedJudge) -> LanguageModel | None:
    referee = judge.referee if isinstance(judge, LlmJudge) else None
    return referee.model if isinstance(referee, LocalReferee) else None


class NliSource:
    def __init__(self, checkpoint: Checkpoint):
        self.checkpoint, self.config = checkpoint, deberta_loading.read_config(checkpoint)
        self.identity = checkpoint.identity
        entailment.entailment_label(self.config.labels)

    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int:
        return nli_bytes(Deberta(self.config), dtype, allowance)

    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> entailment.NliJudge:
        tokens = entailment.batch_tokens_within(self.config, allowance)
        return entailment.NliJudge.load(self.checkpoint, dtype, team.devices, tokens)


def nli_bytes(model: Deberta, dtype: jnp.dtype, allowance: int) -> int:
    tokens = entailment.batch_tokens_within(model.config, allowance)
    return memory.weight_bytes(model, dtype) + entailment.batch_bytes(model.config, tokens)


class _Local:
    def __init__(self, checkpoint: Checkpoint):
        self.checkpoint, self.identity = checkpoint, checkpoint.identity
        decoder_loading.read_config(checkpoint)  # refuses what is no language model

    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int:
        model = LanguageModel(self.checkpoint, dtype)
        needs = model.needs(_longest_question(model), model_devices)
        return needs["weights"] + max(needs["cache"], allowance)

    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> LlmJudge:
        model = LanguageModel(self.checkpoint, dtype)
        model.place(team, allowance, _longest_question(model))
        model.load()
        return LlmJudge(LocalReferee(model))


def _longest_question(model: LanguageModel) -> int:
    thinking = REPLY.max_thinking_tokens if model.thinking_marks else 0
    return min(_JUDGE_PROMPT + thinking, model.config.context)


class Shared(NamedTuple):
    """The model under study, as its own judge."""

    model: LanguageModel
    identity: dict[str, str]

    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int:
        return 0

    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> LlmJudge:
        return LlmJudge(LocalReferee(self.model))


class _Given:
    def __init__(self, judge: LoadedJudge):
        self._judge, self.identity = judge, judge.identity

    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int:
        return self._judge.device_bytes

    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> LoadedJudge:
        return self._judge.fresh()


class _Remote:
    def __init__(self, endpoint: Endpoint):
        self.endpoint, self.identity = endpoint, endpoint.identity

    def bytes(self, dtype: jnp.dtype, model_devices: int, allowance: int) -> int:
        return 0

    def load(self, dtype: jnp.dtype, team: hosts.Team, allowance: int) -> LlmJudge:
        referee = EndpointReferee(self.endpoint)
        return LlmJudge(_AskedOnce(referee) if team.spans_hosts else referee)


class _AskedOnce:
    """Hosts that share a model must get the same verdicts, so the first asks for all."""

    def __init__(self, referee: Referee):
        self.referee, self.batch = referee, referee.batch

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        outcomes = [None, *words]
        own = self.referee.choose(prompts, words) if hosts.is_first() else [None] * len(prompts)
        numbers = np.array([outcomes.index(word) for word in own], np.int32)
        return [outcomes[number] for number in hosts.gather(numbers)[0]]
