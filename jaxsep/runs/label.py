"""Labelling: questions in, and answers, activations and semantic entropy out to a run folder."""

import dataclasses
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

import jaxsep
from jaxsep.data.questions import Question, Task, digest, one_line
from jaxsep.errors import InputError
from jaxsep.kernels.entropy import discrete_semantic_entropy
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, DecoderConfig, Sites
from jaxsep.models.decoder_loading import load_decoder, read_config
from jaxsep.models.layers import resolve_dtype
from jaxsep.runs import folder
from jaxsep.runs.manifest import FORMAT_VERSION, Settings, differences
from jaxsep.storage import Storage
from jaxsep.sampling import engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.state import Decoding
from jaxsep.sampling.stopping import answer_texts, stop_table
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import Judge, NliJudge, check_nli
from jaxsep.semantics.grading import is_correct

_SHARD_SECONDS, _SHARD_BYTES = 30, 128 << 20  # whichever comes first
_log = logging.getLogger(__name__)

Labelled = tuple[folder.Row, Float[np.ndarray, "positions taps layers D"]]


class Job(NamedTuple):
    task: str
    rank: int
    question: Question
    prompt: engine.Prompt


def label(
    out: str | os.PathLike[str],
    model: str,
    nli: str,
    tasks: Sequence[Task],
    settings: Settings,
    limit: int | None = None,
) -> folder.Run:
    """Labels the first `limit` questions of each shuffled task, except those already in `out`."""
    storage = Storage(out)
    if (stored := folder.read_manifest(storage)) is None:
        folder.check_unused(storage)
    speaker, reader = _checkpoint(model, stored, "model"), _checkpoint(nli, stored, "nli")
    config = read_config(speaker)
    check_nli(reader)
    decoding = plan_decoding(config, settings)
    dtype = resolve_dtype(settings.dtype or (stored and stored["settings"]["dtype"]) or None)
    settings = dataclasses.replace(settings, dtype=dtype.name, layers=decoding.sites.layers)
    run = folder.Run(storage, _manifest(speaker, reader, tasks, settings))
    if stored and (changed := differences(stored, run.manifest)):
        raise InputError(
            f"{storage.path} was labelled with another {'; '.join(changed)}. "
            "Repeat its settings, or choose a new folder."
        )

    done = {(row.task, row.rank) for _, rows in run.shards() for row in rows}
    jobs = [
        prepare(task.name, rank, question, speaker.tokenizer, config, settings)
        for task in tasks
        for rank, question in enumerate(task.shuffled(settings.seed)[:limit])
        if (task.name, rank) not in done
    ]
    if done:
        _log.info("%d questions are already labelled; %d to go.", len(done), len(jobs))
    if jobs:
        _log.info("Loading %s and %s in %s.", speaker.name, reader.name, dtype.name)
        decoder, judge = load_decoder(speaker, dtype), NliJudge.load(reader, dtype)
        if stored is None:
            storage.write_json(folder.MANIFEST, run.manifest)
        labelled = label_jobs(decoder, speaker.tokenizer, judge, jobs, settings)
        _write_shards(run, tqdm(labelled, "Labelling", len(jobs), unit="question", smoothing=0))
    return folder.open_run(out)


def plan_decoding(config: DecoderConfig, settings: Settings) -> Decoding:
    return Decoding(
        settings.max_new_tokens,
        settings.num_samples,
        Choice(settings.temperature, settings.top_k, settings.top_p),
        Sites.of(config, settings.taps, settings.layers),
        greedy_first=True,
        tracked=1,
    )


def prepare(
    task: str,
    rank: int,
    question: Question,
    tokenizer: Any,
    config: DecoderConfig,
    settings: Settings,
) -> Job:
    tokens = settings.prompt.tokenize(question.question, tokenizer)
    if len(tokens) + settings.max_new_tokens > config.context:
        raise InputError(
            f"Question {question.id} of {task} ({question.question[:30]!r}...) makes a prompt of "
            f"{len(tokens)} tokens. With {settings.max_new_tokens} new ones, that is more than the "
            f"model's context of {config.context}."
        )
    if max(tokens) >= config.vocabulary:
        raise InputError(f"The tokenizer gave token {max(tokens)}, which the model does not have.")
    seed = np.frombuffer(digest(settings.seed, one_line(question.question))[:8], "<u4")
    return Job(task, rank, question, engine.Prompt(np.array(tokens, np.int32), seed))


def label_jobs(
    model: Decoder, tokenizer: Any, judge: Judge, jobs: Sequence[Job], settings: Settings
) -> Iterator[Labelled]:
    """Generation streams into clustering, so only the questions in flight are in memory."""
    stop, decoding = stop_table(model.config, tokenizer), plan_decoding(model.config, settings)

    def answered() -> Iterator[tuple[Any, str, list[str]]]:
        for index, samples in engine.generate(model, [job.prompt for job in jobs], stop, decoding):
            job, states = jobs[index], np.stack([samples.tbg, samples.slt[0]])
            if not (np.isfinite(samples.log_probs).all() and np.isfinite(states).all()):
                raise InputError(
                    f"The model gave non-finite values on question {job.question.id} of {job.task}."
                )
            texts = answer_texts(tokenizer, model.config, _ragged(samples.tokens, samples.drawn))
            yield (job, samples, states, texts), one_line(job.question.question), texts[1:]

    for (job, samples, states, texts), cluster_ids in cluster(judge, answered()):
        question = job.question
        row = folder.Row(
            task=job.task,
            rank=job.rank,
            id=question.id,
            question=question.question,
            answers=list(question.answers),
            passage=question.passage,
            prompt=settings.prompt.render(question.question),
            answer=texts[0],
            samples=texts[1:],
            cluster_ids=cluster_ids,
            semantic_entropy=float(discrete_semantic_entropy(np.array(cluster_ids, np.int32))),
            correct=is_correct(texts[0], question.answers),
            prompt_tokens=job.prompt.tokens.tolist(),
            tokens=_ragged(samples.tokens, samples.drawn),
            lengths=samples.lengths.tolist(),
            log_probs=_ragged(samples.log_probs, samples.scored),
            entropies=_ragged(samples.entropies, samples.scored),
        )
        yield row, states


def _ragged(rows: np.ndarray, lengths: np.ndarray) -> list[list[Any]]:
    return [row[:length].tolist() for row, length in zip(rows, lengths, strict=True)]


def _checkpoint(name: str, stored: dict[str, Any] | None, role: str) -> Checkpoint:
    """A rerun stays on the commit that the run began with, even if the hub has moved on."""
    before = stored[role] if stored else {}
    return Checkpoint.open(name, before["revision"] if before.get("name") == name else None)


def _manifest(
    model: Checkpoint, nli: Checkpoint, tasks: Sequence[Task], settings: Settings
) -> dict[str, Any]:
    manifest = {
        "format_version": FORMAT_VERSION,
        "jaxsep_version": jaxsep.__version__,
        "model": {"name": model.name, "revision": model.revision},
        "nli": {"name": nli.name, "revision": nli.revision},
        "data": [{"name": task.name, "fingerprint": task.fingerprint()} for task in tasks],
        "settings": dataclasses.asdict(settings),
    }
    return json.loads(json.dumps(manifest))  # as it will read back: tuples become lists


def _write_shards(run: folder.Run, labelled: Iterable[Labelled]) -> None:
    held: list[Labelled] = []

    def flush() -> None:
        if held:
            rows, states = zip(*held, strict=True)
            held.clear()
            run.write_shard(rows, np.stack(states))

    written_at = time.monotonic()
    try:
        for row, states in labelled:
            held.append((row, states))
            overdue = time.monotonic() - written_at > _SHARD_SECONDS
            if overdue or len(held) * states.nbytes > _SHARD_BYTES:
                flush()
                written_at = time.monotonic()
    finally:  # an interruption keeps what is finished
        flush()
