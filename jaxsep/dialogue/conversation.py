"""A conversation for an application: ask a question, and get the answer with its scores."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.typing import DTypeLike

from jaxsep import defaults
from jaxsep.data.dialogues import Turn, read_turn
from jaxsep.data.limits import check_text
from jaxsep.data.prompts import History
from jaxsep.data.records import Record
from jaxsep.dialogue.memory import Memory
from jaxsep.dialogue.scoring import Moment, ScoredTurn, Scorer, check_options
from jaxsep.dialogue.speaker import Speaker, Thread, filled
from jaxsep.errors import InputError
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.endpoint import endpoint_or
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel
from jaxsep.semantics.equivalence import rule_named
from jaxsep.semantics.judges import AnyJudge, LoadedJudge, as_judge, local_model_of

_HISTORY = 2048  # tokens that the memory plan must have room for


class Conversation:
    """One dialogue. A turn enters its memory only once it has been scored.

    Args:
        model: The language model. With None, turns can only be added.
        nli: A model's name, the result of `load_judge`, or a function.
        model_url: An OpenAI-compatible address that serves the model.
        context: A passage that the questions are about.
        long_form: Answers are whole sentences, and the prompt has no demonstrations.
        free_form: The prompt is the dialogue as it is, and answers run to their end token.
        system: A system message.
        instruction: Replaces the line before the first question.
        demonstrations: Pairs of a question and its answer, in place of the built-in ones.
        stop: Strings that end an answer.
        thinking: Switches the chat template's thinking on or off.
        penalty: The weight of a conflicting sample in MC-SE.
        threshold: The risk above which a turn is flagged.
        memory: "plain" is the paper's form: all of memory, and NLI contradiction alone.
        clustering: "entailment" is the papers' rule for which samples mean the same.
        settings: Any of seed, num_samples, max_new_tokens, max_thinking_tokens, temperature, top_k
            and top_p.
    """

    def __init__(
        self,
        model: str | None = defaults.MODEL,
        nli: AnyJudge = defaults.NLI,
        *,
        model_url: str | None = None,
        concurrency: int = 8,
        context: str | None = None,
        long_form: bool = False,
        free_form: bool = False,
        system: str | None = None,
        instruction: str | None = None,
        demonstrations: History | None = None,
        stop: Sequence[str] | None = None,
        thinking: bool | None = None,
        penalty: float = 0.1,
        threshold: float = 0.5,
        memory: str = "retrieved",
        clustering: str = "values",
        dtype: DTypeLike | None = None,
        mesh: tuple[int, int] | None = None,
        **settings: Any,
    ):
        check_options(penalty, threshold, memory)
        rule = rule_named(clustering)
        form = Settings.of_form(long_form, free_form)
        prompt = form.prompt.with_parts(
            system=system, instruction=instruction, demonstrations=demonstrations, stop=stop
        )
        sampling = dataclasses.replace(form, prompt=prompt, **settings)
        judge = as_judge(nli, dtype)
        self.scorer = Scorer(judge, penalty, threshold, memory, rule)
        self.speaker = None
        if model_url is not None:
            hosted = HostedModel(endpoint_or("model", model, model_url, concurrency))
            self.speaker = Speaker(hosted, sampling, thinking)
        elif model is not None:
            self.speaker = Speaker(_loaded(model, dtype, mesh, judge), sampling, thinking)
        self._begin(context)

    def new(self, context: str | None = None) -> Conversation:
        """Another dialogue, with an empty memory, that shares the loaded models."""
        other = copy.copy(self)
        other._begin(context)
        return other

    def ask(self, question: str) -> ScoredTurn:
        """The model's answer, given the turns so far."""
        if self.speaker is None:
            raise InputError("This conversation has no model. Give it one, or use `add`.")
        turn = read_turn(Record("The turn", {"question": question}))
        thread = dataclasses.replace(self._thread)  # so that a failure leaves no trace
        (response,) = self.speaker.model.generate([self.speaker.request(thread, turn.question)])
        return self._score(filled(turn, response), thread)

    def add(
        self,
        question: str,
        answer: str,
        samples: Sequence[str] = (),
        log_likelihoods: Sequence[float] = (),
    ) -> ScoredTurn:
        """Scores and remembers a turn that was answered elsewhere."""
        if answer is None or isinstance(samples, str):
            raise InputError("Expected the answer as text, and the samples as a list of texts.")
        fields = {"samples": list(samples), "log_likelihoods": list(map(float, log_likelihoods))}
        turn = read_turn(Record("The turn", {"question": question, "answer": answer, **fields}))
        return self._score(turn, self._thread)

    def _begin(self, context: str | None) -> None:
        check_text(context or "", "The conversation", "context")
        self.turns: list[ScoredTurn] = []
        self._memory = Memory()
        self._thread = Thread("the conversation", context)

    def _score(self, turn: Turn, thread: Thread) -> ScoredTurn:
        self._memory.add(turn.question, turn.answer or "")
        try:
            (scored,) = self.scorer.score([Moment(self._memory, len(self.turns) + 1, turn)])
        except BaseException:  # a turn that could not be scored leaves no trace
            self._memory = Memory.of(self._memory.exchanges[:-1])
            raise
        self._thread = thread
        thread.turns.append(turn)
        self.turns.append(scored)
        return scored


def _loaded(
    name: str, dtype: DTypeLike | None, mesh: tuple[int, int] | None, judge: LoadedJudge
) -> LanguageModel:
    """Returns the model, on as few devices as hold it: one dialogue cannot keep more busy."""
    model, judging = LanguageModel(name, dtype, mesh=mesh), local_model_of(judge)
    if judging and not mesh and judging.identity == model.identity:
        return judging
    model.judge_bytes = lambda *_: judge.device_bytes
    model.plan(min(model.config.context, _HISTORY), one_copy=True)
    model.load()
    return model
