"""The labelling stage: start or resume a run folder, and fill it on all hosts and devices."""

import dataclasses
import gc
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import jaxsep
from jaxsep import hosts
from jaxsep.data.demonstrations import set_aside
from jaxsep.data.prompts import PromptTemplate
from jaxsep.data.questions import Task, digest
from jaxsep.defaults import MODEL, NLI
from jaxsep.errors import InputError
from jaxsep.evidence.judging import check_labels
from jaxsep.functions import takes
from jaxsep.locks import sole_writer
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Sites
from jaxsep.runs import folder
from jaxsep.runs.asking import Job
from jaxsep.runs.grade import grade, grade_by_function
from jaxsep.runs.labeller import Labelled, Labeller
from jaxsep.runs.manifest import FORMAT_VERSION, Settings, differences
from jaxsep.runs.notes import Key
from jaxsep.runs.observing import Observer, begun_needs, possible_needs, why_impossible
from jaxsep.runs.options import LabelOptions
from jaxsep.runs.saving import save_as_they_come
from jaxsep.runs.sentence_labeller import check_sentence_labels, labeller_for
from jaxsep.sampling.endpoint import Endpoint
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel
from jaxsep.semantics import judges
from jaxsep.semantics.own_grader import FunctionGrader
from jaxsep.storage import Storage

_SHARD_BYTES = 128 << 20
_USUAL_SENTENCES = 10  # in an answer
_ONE_FOLDER = "All hosts must run the same command, on the same data, into one shared folder."
_UNCLUSTERED = (
    "%d questions are left out, since an endpoint declined them or a reply of the entailment judge "
    "could not be read. The latter is likeliest with many different answers. A rerun asks again."
)
_log = logging.getLogger(__name__)


def label_tasks(
    tasks: Sequence[Task], out: str | os.PathLike[str], options: LabelOptions
) -> folder.Run:
    """Labels the first questions of each shuffled task, except those already in `out`."""
    storage, resources, limit = Storage(out), options.resources, options.limit
    storage.check_writable()
    if (stored := folder.read_manifest(storage)) is None and not storage.is_empty(folder.MANIFEST):
        raise InputError(f"{storage.path} exists and is not a run. Choose a new or empty folder.")
    before, choice, own_grader = stored or {}, options.choice, _own_grader(options)
    judge = None if own_grader else options.endpoint_or("judge", options.judge)
    nli = options.endpoint_or("nli", options.nli)
    settings = options.settings_for(tasks, stored)
    check_sentence_labels(tasks, settings)
    _check_tasks(tasks, settings, bool(judge or own_grader), "p_true" in choice.required)
    choice.among(possible_needs(settings, not options.model_url), why_impossible)
    speaker = _speaker(options, settings.dtype, before.get("model"))
    local = speaker if isinstance(speaker, LanguageModel) else None
    settings = _for_model(settings, speaker, options, stored)
    reader = _reader(NLI if nli is None else nli, before.get("nli"), local)
    graded_by = folder.Run(storage, before).judge
    is_built_in = isinstance(options.grader, str) and not (judge or own_grader)
    # Naming the built-in grader is the way back from a function.
    drops_function = is_built_in and (graded_by or {}).get("kind") == "function"
    llm = None if judge is None else judges.llm_source_of(_judge(judge, graded_by), local)
    run = folder.Run(storage, _manifest(speaker, reader, tasks, settings))
    if stored and (changed := differences(stored, run.manifest)):
        raise InputError(
            f"{storage.path} was labelled with another {'; '.join(changed)}. "
            "Repeat its settings, or choose a new folder."
        )

    labeller = labeller_for(speaker, settings)
    files = storage.list("rows")
    done = _labelled(run, local)
    jobs = [
        job for task in tasks for job in labeller.jobs(task, run.prompt(task.name), limit, done)
    ]
    if jobs and graded_by and not (llm or own_grader or drops_function):
        again = "grader=" if graded_by.get("kind") == "function" else "--judge"
        raise InputError(
            f"{storage.path} is graded by {graded_by['name']}. Repeat {again} to extend it."
        )
    stages = [job.key for job in jobs], llm and llm.identity, choice
    hosts.agree(digest(run.manifest, stages, resources.mesh), _ONE_FOLDER)
    if done:
        _log.info("%d questions are already labelled; %d to go.", len(done), len(jobs))
    if limit is not None and any(rank >= limit for _, rank in done):
        _log.warning("The run holds questions beyond the limit of %d. They stay part of it.", limit)
    if jobs:
        if local:
            local.judge_bytes = reader.bytes
        labeller.asker.make_room(jobs)
    if not settings.prompt.with_context and (unused := sum(bool(x.question.context) for x in jobs)):
        _log.warning("%d questions have a context, which is not used without --context.", unused)
    with sole_writer(storage, "label"):
        if hosts.gather(
            (folder.read_manifest(storage), storage.list("rows")) != (stored, files)
        ).any():
            raise InputError(
                f"Another `jaxsep label` has just written to {storage.path}. Try again."
            )
        if jobs:
            _fill(run, reader, labeller, jobs, resources.save_every)
        if local:
            local.judge_bytes = lambda *_: 0
        if drops_function and hosts.is_first():
            storage.write_json(folder.JUDGE, None)
        hosts.wait()
        run = folder.open_run(out)
        if jobs and run.unclustered:
            _log.warning(_UNCLUSTERED, run.unclustered)
        if llm:
            if local and isinstance(judge, str) and not isinstance(llm, judges.Shared):
                local.unload()
            gc.collect()  # frees the models that are done with
            run = grade(run, llm, resources)
        if own_grader:
            run = grade_by_function(run, own_grader)
        gc.collect()
        has_changed = jobs or llm or own_grader or drops_function
        Observer(run, resources, local, reader).add(choice, begun_needs(run) if has_changed else ())
    return run


def _own_grader(options: LabelOptions) -> FunctionGrader | None:
    if callable(options.grader) and options.judge:
        raise InputError("A judge grades in place of the grader. Give only one of them.")
    if callable(options.judge) and not takes(options.judge, 3):
        raise InputError(
            "Expected judge as a function of (answer, references, question). A function of "
            "(premise, hypothesis) decides entailment, so give that as nli."
        )
    function = next(filter(callable, (options.grader, options.judge)), None)
    return None if function is None else FunctionGrader(function)


def _speaker(
    options: LabelOptions, dtype: str | None, before: dict[str, str] | None
) -> LanguageModel | HostedModel:
    resources = options.resources
    if options.model_url:
        return HostedModel(options.endpoint_or("model", options.model), dtype, resources)
    checkpoint, memory = _checkpoint(options.model or MODEL, before), resources.device_memory
    return LanguageModel(checkpoint, dtype, mesh=resources.mesh, device_memory=memory)


def _for_model(
    settings: Settings,
    model: LanguageModel | HostedModel,
    options: LabelOptions,
    stored: dict[str, Any] | None,
) -> Settings:
    """Returns the settings with the model's layers, dtype and chat template."""
    chat, thinking = options.chat_template, options.thinking
    if isinstance(model, HostedModel):
        prompt = model.chat_form(settings.prompt, thinking)
        return dataclasses.replace(settings, dtype=model.dtype.name, prompt=prompt)
    settings = settings.for_model(model.config)
    model.keep(Sites.of(model.config, settings.taps, settings.layers))
    if chat is None:  # without demonstrations, a chat model often ends a plain prompt at once
        thinks = thinking is not None or (settings.max_thinking_tokens and model.thinking_marks)
        chat = bool((settings.long_form or thinks) and model.tokenizer.chat_template)
    if thinking is not None and not chat:
        raise InputError("Thinking is switched by the chat template, which a plain prompt lacks.")
    prompt = settings.prompt.as_chat(model.tokenizer, thinking) if chat else settings.prompt
    if stored and not PromptTemplate.from_json(stored["settings"]["prompt"]).drops_end_token:
        prompt = dataclasses.replace(prompt, drops_end_token=False)  # no flag could repeat it
    return dataclasses.replace(settings, dtype=model.dtype.name, prompt=prompt)


def _labelled(run: folder.Run, model: LanguageModel | None) -> set[Key]:
    """Refuses to go on if a library now tokenizes the stored prompts in another way."""
    done: set[Key] = set()
    for _, rows in run.shards():
        if model and rows and not done:
            prompter = model.prompter(run.prompt(rows[0].task))
            if prompter.encode(rows[0].prompt) != rows[0].prompt_tokens:
                raise InputError(
                    f"The prompts of {run.storage.path} now give other tokens. Choose a new folder."
                )
        done.update(row.key for row in rows)
    return done


def _check_tasks(tasks: Sequence[Task], settings: Settings, is_judged: bool, p_true: bool) -> None:
    for task in tasks:
        has_references = any(question.answers for question in task.questions)
        if not settings.questions(task):
            raise InputError(f"Every question of {task.name} is a demonstration, so none is left.")
        sharing = tasks if settings.by_sentence else [task]  # there a prompt may go without
        if settings.prompt.with_context and not any(
            q.context for x in sharing for q in x.questions
        ):
            raise InputError(f"{task.name} has no context to put in the prompt.")
        if p_true and not (has_references and (is_judged or settings.is_graded)):
            lacking = "a --judge to grade long answers" if has_references else "reference answers"
            raise InputError(
                f"p(True) learns from graded examples, so {task.name} needs {lacking}."
            )


def _fill(
    run: folder.Run,
    reader: judges.Source,
    labeller: Labeller,
    jobs: list[Job],
    save_every: float,
) -> None:
    speaker, dtype = labeller.model, labeller.model.dtype
    plan, names = speaker.make_room_for(reader.bytes), [reader.identity["name"]]
    names[:0] = [speaker.origin["name"]] * run.has_states
    _log.info("Loading %s in %s, mesh %dx%d.", " and ".join(names), dtype, *plan.mesh)
    judge = reader.load(dtype, plan.team, plan.judge_allowance)
    if labeller.settings.by_sentence:
        check_labels(judge)
    own, row_bytes = plan.team.share(jobs), _SHARD_BYTES // 10_000
    # A model that cannot load, or cannot be reached, must leave no run behind.
    if isinstance(speaker, LanguageModel):
        speaker.load()
        states = (2 + _USUAL_SENTENCES * run.by_sentence) * len(run.taps) * len(run.layers)
        row_bytes = states * speaker.config.width * dtype.itemsize
    else:
        list(labeller.answered(own[:1]))
    if hosts.is_first():
        stored = folder.read_manifest(run.storage)
        if stored is None or stored["format_version"] < FORMAT_VERSION:  # new rows have new fields
            current = (stored or run.manifest) | {"format_version": FORMAT_VERSION}
            run.storage.write_json(folder.MANIFEST, current)
    hosts.wait()
    hosts.agree(digest(folder.read_manifest(run.storage)), _ONE_FOLDER)

    def write(batch: list[Labelled]) -> None:
        if whole := [entry for entry in batch if entry.row]:
            _, rows, states, pooled, _ = zip(*whole, strict=True)
            sentence_states = np.concatenate(pooled) if run.by_sentence else None
            run.write_shard(rows, np.stack(states) if run.has_states else None, sentence_states)
        if failures := [(entry.key, None) for entry in batch if not entry.row]:
            run.clustering_failures.write(failures)

    save_as_they_come(
        labeller.label(judge, own),
        write,
        title="Labelling",
        total=len(own),
        team=plan.team,
        seconds=save_every,
        at_most=_SHARD_BYTES // row_bytes,
    )


def _reader(
    nli: Any, before: dict[str, str] | None, speaker: LanguageModel | None
) -> judges.Source:
    if isinstance(nli, str | Endpoint):
        return judges.source_of(_judge(nli, before), speaker)
    return judges.given_source(nli)


def _judge(name: str | Endpoint, before: dict[str, str] | None) -> Checkpoint | Endpoint:
    return name if isinstance(name, Endpoint) else _checkpoint(name, before)


def _checkpoint(name: str, before: dict[str, str] | None) -> Checkpoint:
    checkpoint = Checkpoint.pinned(name, before)
    if "://" in name and not checkpoint.conversion and jax.process_count() > 1:
        raise InputError(
            f"Every host would have to copy all of {name}. Run `jaxsep convert` on it."
        )
    return checkpoint


def _manifest(
    model: LanguageModel | HostedModel,
    nli: judges.Source,
    tasks: Sequence[Task],
    settings: Settings,
) -> dict[str, Any]:
    data: list[dict[str, Any]] = [{"name": t.name, "fingerprint": t.fingerprint()} for t in tasks]
    if settings.own_demonstrations:
        for entry, task in zip(data, tasks, strict=True):
            entry["demonstrations"] = set_aside(task, settings.seed)
    manifest = {
        "format_version": FORMAT_VERSION,
        "jaxsep_version": jaxsep.__version__,
        "model": model.origin,
        "model_layers": model.config.num_layers if isinstance(model, LanguageModel) else 0,
        "nli": nli.identity,
        "data": data,
        "settings": dataclasses.asdict(settings),
    }
    return json.loads(json.dumps(manifest))  # as it will read back: tuples become lists
