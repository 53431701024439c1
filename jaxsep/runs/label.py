"""The labelling stage: start or resume a run folder, and fill it on all hosts and devices."""

import dataclasses
import json
import logging
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

import jaxsep
from jaxsep import hosts
from jaxsep.data.questions import Task, digest
from jaxsep.errors import InputError
from jaxsep.models import deberta_loading, decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta
from jaxsep.models.decoder import Decoder
from jaxsep.models.layers import resolve_dtype
from jaxsep.runs import folder, planning
from jaxsep.runs.labeller import Labelled, Labeller
from jaxsep.runs.manifest import FORMAT_VERSION, Resources, Settings, differences
from jaxsep.semantics.entailment import NliJudge, entailment_label
from jaxsep.storage import Storage

_SHARD_BYTES = 128 << 20
_ONE_FOLDER = "All hosts must run the same command, on the same data, into one shared folder."
_log = logging.getLogger(__name__)


def label(
    out: str | os.PathLike[str],
    model: str,
    nli: str,
    tasks: Sequence[Task],
    settings: Settings,
    *,
    limit: int | None = None,
    chat: bool = False,
    resources: Resources = Resources(),  # noqa: B008 (frozen)
) -> folder.Run:
    """Labels the first `limit` questions of each shuffled task, except those already in `out`."""
    storage = Storage(out)
    storage.check_writable()
    if (stored := folder.read_manifest(storage)) is None and not storage.is_empty(folder.MANIFEST):
        raise InputError(f"{storage.path} exists and is not a run. Choose a new or empty folder.")
    speaker, reader = _checkpoint(model, stored, "model"), _checkpoint(nli, stored, "nli")
    config, nli_config = decoder_loading.read_config(speaker), deberta_loading.read_config(reader)
    entailment_label(nli_config.labels)
    dtype = resolve_dtype(settings.dtype or (stored["settings"]["dtype"] if stored else None))
    prompt = settings.prompt.as_chat(speaker.tokenizer) if chat else settings.prompt
    settings = dataclasses.replace(settings, dtype=dtype.name, prompt=prompt).for_model(config)
    run = folder.Run(storage, _manifest(speaker, reader, tasks, settings))
    if stored and (changed := differences(stored, run.manifest)):
        raise InputError(
            f"{storage.path} was labelled with another {'; '.join(changed)}. "
            "Repeat its settings, or choose a new folder."
        )

    labeller = Labeller(config, speaker.tokenizer, settings)
    done = {(row.task, row.rank) for _, rows in run.shards() for row in rows}
    jobs = [
        labeller.job(task.name, rank, question)
        for task in tasks
        for rank, question in enumerate(task.shuffled(settings.seed)[:limit])
        if (task.name, rank) not in done
    ]
    hosts.agree(digest(run.manifest, [job[:2] for job in jobs], resources.mesh), _ONE_FOLDER)
    if done:
        _log.info("%d questions are already labelled; %d to go.", len(done), len(jobs))
    if limit is not None and any(rank >= limit for _, rank in done):
        _log.warning("The run holds questions beyond the limit of %d. They stay part of it.", limit)
    if not jobs:
        return folder.open_run(out)

    shapes, prompts = (Decoder(config), Deberta(nli_config)), [job.prompt for job in jobs]
    plan = planning.plan(speaker.name, *shapes, dtype, prompts, labeller.decoding, resources)
    _log.info("Loading %s and %s in %s, mesh %dx%d.", speaker.name, reader.name, dtype, *plan.mesh)
    judge = NliJudge.load(reader, dtype, plan.team.devices, plan.entailment_tokens)
    decoder = decoder_loading.load_decoder(speaker, dtype, plan.team.devices)
    if stored is None and hosts.is_first():
        storage.write_json(folder.MANIFEST, run.manifest)
    hosts.wait()
    hosts.agree(digest(folder.read_manifest(storage)), _ONE_FOLDER)

    own = jobs[plan.team.number :: plan.team.teams]
    labelled = labeller.label(decoder, judge, own, plan.decoding_memory)
    title = "Labelling" if plan.team.teams == 1 else f"Labelling 1/{plan.team.teams} of the run"
    quiet = not hosts.is_first()
    with tqdm(labelled, title, len(own), unit="question", smoothing=0, disable=quiet) as bar:
        _write_shards(run, (entry for entry in bar if plan.team.is_writer), resources.save_every)
    hosts.wait()
    return folder.open_run(out)


def _checkpoint(name: str, stored: dict[str, Any] | None, role: str) -> Checkpoint:
    """A rerun stays on the commit that the run began with, even if the hub has moved on."""
    before = stored[role] if stored else {}
    checkpoint = Checkpoint.open(name, before["revision"] if before.get("name") == name else None)
    if "://" in name and not checkpoint.conversion and jax.process_count() > 1:
        raise InputError(
            f"Every host would have to copy all of {name}. Run `jaxsep convert` on it."
        )
    return checkpoint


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


def _write_shards(run: folder.Run, labelled: Iterable[Labelled], seconds: float) -> None:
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
            if time.monotonic() - written_at >= seconds or len(held) * states.nbytes > _SHARD_BYTES:
                flush()
                written_at = time.monotonic()
    finally:  # an interruption keeps what is finished
        flush()
