"""What a run holds for the estimators, and the stage that adds what takes more model work."""

import functools
import gc
import itertools
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsep import hosts
from jaxsep.data.prompts import Prompt
from jaxsep.data.questions import one_line
from jaxsep.estimators import observed
from jaxsep.estimators.comparing import COMPARED, Case, compare
from jaxsep.estimators.observed import Observed
from jaxsep.estimators.table import ALL, NEEDS, Choice, needs_of
from jaxsep.kernels.spread import eigenscore
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Sites
from jaxsep.resources import Resources
from jaxsep.runs.folder import Run
from jaxsep.runs.manifest import Settings
from jaxsep.runs.notes import Key, Notes
from jaxsep.runs.p_true import add_p_true, has_p_true, stored_p_true
from jaxsep.runs.row import Row
from jaxsep.runs.saving import save_as_they_come
from jaxsep.sampling.alignment import token_pieces
from jaxsep.sampling.language_model import LanguageModel, Request
from jaxsep.sampling.params import SamplingParams
from jaxsep.semantics import judges
from jaxsep.semantics.equivalence import RULES

_NOTED = sorted(COMPARED | {"eigenscore"})
_READING = SamplingParams(max_new_tokens=1)
_log = logging.getLogger(__name__)


def run_scores(run: Run, choice: Choice | None = None) -> dict[str, Float[np.ndarray, " rows"]]:
    """Returns the chosen estimators' scores, or by default all that the run has the means for."""
    rows = _observed(run)
    held = set(NEEDS).intersection(*rows)
    names = (choice or Choice.of(ALL)).among(held, lambda need: "what some rows of the run lack")
    return observed.scores_of(names, rows)


def possible_needs(settings: Settings, is_local: bool) -> set[str]:
    """Returns what a run with these settings may be able to give the estimators."""
    needs = {x for x, need in NEEDS.items() if not (settings.written and need.takes_samples)}
    needs -= {"cluster_ids"} if settings.by_sentence else set()
    return needs if is_local else needs - {"p_true", "eigenscore"}


def why_impossible(need: str) -> str:
    return {
        "p_true": "a local model's graded answers",
        "eigenscore": "the states of samples that were drawn without thinking",
        "cluster_ids": "clusters of whole answers, which a run with --noby_sentence has",
        "relevances": "the log-probabilities of the model's own samples",
    }.get(need, "the model's own samples")


def begun_needs(run: Run) -> set[str]:
    """Returns what was asked for before, which is kept whole as the run grows."""
    noted = {need for need in _NOTED if run.storage.list(Notes(run.storage, need).folder)}
    return noted | ({"p_true"} if has_p_true(run) else set())


class Observer:
    """Adds to a run what the estimators need. It loads only the models that this takes.

    Args:
        model: The run's language model, if it is open already.
        nli: Likewise its judge of entailment.
    """

    def __init__(
        self,
        run: Run,
        resources: Resources = Resources(),  # noqa: B008 (frozen)
        model: LanguageModel | None = None,
        nli: judges.Source | None = None,
    ):
        self._run, self._resources, self._nli = run, resources, nli
        self._settings = run.manifest["settings"]
        if model:
            self._model = model

    def add(self, choice: Choice, more: Collection[str] = ()) -> None:
        """Adds what these estimators need, and the needs in `more`, where rows lack them."""
        rows = self._run.rows
        possible = possible_needs(Settings(**self._settings), self._run.has_states)
        possible -= (
            set() if any(row.answers or row.correct is not None for row in rows) else {"p_true"}
        )
        possible -= {"eigenscore"} if any(row.reasoning for row in rows) else set()
        possible -= set() if all(all(row.log_probs[1:]) for row in rows) else {"relevances"}
        needs = needs_of(choice.among(possible, why_impossible)) | possible.intersection(more)
        if "p_true" in needs and stored_p_true(self._run) is None:
            add_p_true(self._run, self._model, self._resources.save_every)
        if lacking := self._lacking(needs & {"eigenscore"}):
            self._add_eigenscores([row for row, _ in lacking])
        # The two come from the same verdicts, and the answer adds few pairs to them.
        needs |= {"contradictions", "answer_similarities"} if "similarities" in needs else set()
        if lacking := self._lacking(needs & COMPARED):
            self._add_comparisons(lacking)

    @functools.cached_property
    def _model(self) -> LanguageModel:
        checkpoint = Checkpoint.as_recorded(self._run.manifest["model"])
        return LanguageModel(checkpoint, self._settings["dtype"])

    def _lacking(self, needs: set[str]) -> list[tuple[Row, frozenset[str]]]:
        done = {need: Notes(self._run.storage, need).read() for need in needs}
        found = ((x, frozenset(n for n in needs if x.key not in done[n])) for x in self._run.rows)
        lacking = [(row, own) for row, own in found if own]
        hosts.wait()  # or a host could see what a quicker one has just written
        return lacking

    def _add_eigenscores(self, rows: Sequence[Row]) -> None:
        model = self._model
        model.keep(Sites(("hidden",), (model.config.num_layers // 2,)))
        longest = max(len(row.prompt_tokens) + max(1, *row.lengths) for row in rows)
        own = (team := model.plan(longest).team).share(rows)
        requests = (
            Request(Prompt(row.prompt, row.prompt_tokens, tokens), _READING, keep_states=True)
            for row in own
            for tokens in dict.fromkeys(_sample_tokens(row))
        )
        responses = model.generate(requests)

        def found() -> Iterator[tuple[Key, Observed]]:
            for row in own:
                samples = _sample_tokens(row)
                states: Any = {x: next(responses).answer_states for x in dict.fromkeys(samples)}
                score = eigenscore(np.array([states[x][0, 0] for x in samples], np.float32))
                yield row.key, {"eigenscore": float(score)}

        self._save(found(), "Reading samples", len(own), team)

    def _add_comparisons(self, lacking: Sequence[tuple[Row, frozenset[str]]]) -> None:
        source = self._nli or judges.recorded_source(self._run.manifest["nli"])
        if "_model" in vars(self) and not isinstance(source, judges.Shared):
            self._model.unload()
            gc.collect()
        judge, team = judges.load_for_stage(source, self._settings["dtype"], self._resources)
        rule, own = RULES[self._settings["clustering"]], team.share(lacking)

        def case(row: Row, needs: frozenset[str]) -> Case:
            question, tokens = one_line(row.question), None
            answer, *samples = (rule.compared(question, reply) for reply in row.replies)
            if "relevances" in needs and not self._run.has_states:
                tokens = row.tokens[1:]
            elif "relevances" in needs:
                counted = zip(row.tokens[1:], row.log_probs[1:], strict=True)
                tokens = [token_pieces(self._model.tokenizer, x[: len(y)]) for x, y in counted]
            return Case(question, samples, needs, answer, tokens)

        cases = itertools.starmap(case, own)
        found = (x for x, _ in compare(judge, cases, rule, self._settings["fast"]))
        keys = (row.key for row, _ in own)
        self._save(zip(keys, found, strict=True), "Comparing", len(own), team)

    def _save(
        self, found: Iterable[tuple[Key, Observed]], title: str, total: int, team: hosts.Team
    ) -> None:
        def write(batch: list[tuple[Key, Any]]) -> None:
            for need in _NOTED:
                if notes := [(key, _rounded(x[need])) for key, x in batch if need in x]:
                    Notes(self._run.storage, need).write(notes)

        seconds = self._resources.save_every
        save_as_they_come(found, write, title=title, total=total, team=team, seconds=seconds)


def _observed(run: Run) -> list[Observed]:
    rows: list[Any] = []
    for row in run.rows:
        answer, *samples = row.log_probs
        # An empty answer has no tokens. An endpoint may give no log-probabilities at all.
        rows.append({"answer_log_probs": answer or [0.0]} if answer or not row.answer else {})
        if samples and all(own or not text for own, text in zip(samples, row.samples, strict=True)):
            rows[-1] |= observed.of_log_probs([own or [0.0] for own in samples])
        rows[-1] |= {"cluster_ids": row.cluster_ids} if row.cluster_ids else {}
    for need in _NOTED:
        notes = Notes(run.storage, need).read()
        for own, row in zip(rows, run.rows, strict=True):
            own |= {need: notes[row.key]} if row.key in notes else {}
    for own, log_p_true in zip(rows, stored_p_true(run) or (), strict=False):
        own["p_true"] = math.exp(log_p_true)
    return rows


def _sample_tokens(row: Row) -> list[tuple[int, ...]]:
    return [tuple(x[:length]) for x, length in zip(row.tokens[1:], row.lengths[1:], strict=True)]


def _rounded(value: Any) -> Any:
    """Six digits keep the notes short, and lose nothing of a float32's meaning."""
    return list(map(_rounded, value)) if isinstance(value, list) else float(f"{value:.6g}")
