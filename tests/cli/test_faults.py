"""Kills, signals, full disks, judges that go away, second writers and damaged files."""

import contextlib
import dataclasses
import gc
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from etils import epath
from orbax.checkpoint import v1 as ocp

import jaxsep
from jaxsep import hosts, locks
from jaxsep.cli import process
from jaxsep.detector import stored
from jaxsep.runs.folder import Run
from jaxsep.runs.saving import save_as_they_come
from jaxsep.semantics.entailment import NliJudge
from jaxsep.signals import uninterrupted
from jaxsep.storage import Storage
from tests import chat_server
from tests.commands import assert_same_run, attempt, refusal, rewritten, small_job, succeed


class Killed(BaseException):
    pass


class Fault:
    """Strikes at the n-th moment, counted before and after each call that it is put round."""

    def __init__(self, kind, moment):
        self.kind, self.left = kind, moment

    def round(self, patch, owner, name, writes=True):
        function = getattr(owner, name)

        def wrapped(*arguments, **options):
            self.tick(writes)
            result = function(*arguments, **options)
            self.tick(writes)
            return result

        patch.setattr(owner, name, wrapped)

    def tick(self, writes):
        if self.kind != "kill" and writes == (self.kind == "judge"):
            return
        self.left -= 1
        if self.left < 0 and self.kind == "kill":  # and nothing more is written
            raise Killed
        if self.left < 0 and self.kind in ("disk", "judge"):
            raise OSError(f"The {self.kind} failed.")
        if self.left == -1:
            signal.pthread_kill(threading.main_thread().ident, getattr(signal, self.kind))


STATUSES = {"kill": None, "disk": 1, "judge": 1, "SIGINT": 130, "SIGTERM": 143}


@pytest.fixture(autouse=True)
def ctrl_c_works():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield
    signal.signal(signal.SIGINT, before)


def status_of(*command):
    try:
        return attempt(*command).status
    except Killed:
        return None


@pytest.mark.parametrize("seed", range(2))
def test_the_same_command_completes_a_run_after_25_faults(finished, llama, nli, tmp_path, seed):
    command = ["label", *small_job(llama, nli), "--mesh=1x1", "--save_every=0", "--out", tmp_path]
    random, kept = np.random.default_rng(seed), []
    for kind in ["kill", *random.permutation(5 * list(STATUSES))]:
        fault = Fault(kind, 0 if kind == "judge" else random.integers(14) if kept else seed)
        with pytest.MonkeyPatch.context() as patch:
            fault.round(patch, Storage, "write")
            fault.round(patch, Run, "_open")
            fault.round(patch, NliJudge, "decide", writes=False)
            assert status_of(*command) == STATUSES[kind]
        kept.append({file.name for file in tmp_path.glob("rows/*.jsonl")})
    assert all(before <= after for before, after in itertools.pairwise(kept))
    assert 10 < len(kept[-1]) < len(os.listdir(tmp_path / "activations"))
    (tmp_path / "rows/half.jsonl.__lock").write_text('{"task": ')  # as a real kill leaves it
    succeed(*command)
    assert sum(len(rows) for _, rows in jaxsep.open_run(tmp_path).shards()) == 60
    assert_same_run(tmp_path, finished)


def test_sigterm_stores_what_is_finished_and_a_second_writer_is_refused(llama, server, tmp_path):
    midway, released = threading.Event(), threading.Event()

    def reply(prompt):
        if len(server.requests) > 200:
            midway.set()
            released.wait(120)
        return chat_server.fair_reply(prompt)

    server.reply = reply
    judge = [f"--nli_url={server.url}", "--concurrency=1", "--mesh=1x1"]
    command = ["label", *small_job(llama, "judge"), *judge, "--out", tmp_path / "run"]
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    arguments = [sys.executable, "-m", "jaxsep", *map(str, command), "--save_every=1000"]
    with subprocess.Popen(arguments, env=variables, stderr=subprocess.PIPE, text=True) as writer:
        try:
            assert midway.wait(120)
            assert "Another `jaxsep label` is writing" in refusal(*command)
            assert jaxsep.open_run(tmp_path / "run").rows == []
        finally:
            writer.terminate()
            released.set()
        assert "The same command goes on" in writer.communicate()[1]
    assert writer.returncode == 128 + signal.SIGTERM
    kept = len(jaxsep.open_run(tmp_path / "run").rows)
    assert kept > 10

    asked = len(server.requests)
    server.reply = lambda x: (503, "Gone") if len(server.requests) > asked + 60 else reply(x)
    assert "failed" in attempt(*command).err
    assert kept < len(jaxsep.open_run(tmp_path / "run").rows) < 60
    server.reply = reply
    succeed(*command)
    assert sum(len(rows) for _, rows in jaxsep.open_run(tmp_path / "run").shards()) == 60


@pytest.mark.parametrize("numbers", [["SIGINT"], ["SIGTERM"], ["SIGTERM", "SIGTERM"]])
def test_a_write_has_ended_when_the_signal_that_met_it_is_raised(numbers):
    written = []

    def write(batch):
        for name in numbers:
            signal.pthread_kill(threading.main_thread().ident, getattr(signal, name))
        time.sleep(0.05)
        written.extend(batch)

    options = {"title": "", "total": 3, "team": hosts.Team.of(1, 1), "seconds": 0}
    with pytest.raises(KeyboardInterrupt) as caught, process.termination_as_interrupt():
        save_as_they_come("abc", write, **options)
    assert (written, process.signal_of(caught.value)) == (["a"], getattr(signal, numbers[0]))


def test_a_second_ctrl_c_does_not_wait():
    survived = []

    @uninterrupted()
    def stuck():
        for press in range(3):
            signal.raise_signal(signal.SIGINT)
            survived.append(press)

    with pytest.raises(KeyboardInterrupt):
        stuck()
    assert (survived, signal.getsignal(signal.SIGINT)) == ([0], signal.default_int_handler)


def test_handlers_that_cannot_raise_are_left_alone():
    look = uninterrupted()(signal.getsignal)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert look(signal.SIGINT) is signal.SIG_IGN
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(look, signal.SIGINT).result() is signal.default_int_handler


def test_a_signal_that_the_garbage_collector_swallows_comes_again():
    def terminate(phase, _):
        gc.callbacks.remove(terminate)
        signal.raise_signal(signal.SIGTERM)

    def work():
        with process.termination_as_interrupt():
            gc.callbacks.append(terminate)
            gc.collect()
            for _ in range(1000):
                time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        work()


def test_a_lease_holds_while_it_is_renewed_and_not_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.01)
    storage = Storage(tmp_path)

    def until_renewed(_):
        seen, deadline = storage.read(".label.lock"), time.monotonic() + 60
        while storage.read(".label.lock") == seen and time.monotonic() < deadline:
            time.sleep(0.01)

    storage.is_remote = True
    storage.write(".label.lock", "left by a writer that was killed")
    with contextlib.ExitStack() as writers:
        writers.enter_context(locks.sole_writer(storage, "label"))
        monkeypatch.setattr(locks, "time", types.SimpleNamespace(sleep=until_renewed))
        with pytest.raises(jaxsep.InputError, match="Another"):
            writers.enter_context(locks.sole_writer(storage, "label"))
    assert storage.read(".label.lock") is None


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_whole_detector_is_there_wherever_training_is_killed(finished, tmp_path):
    folder, seen = shutil.copytree(finished, tmp_path / "run"), []
    old = jaxsep.Detector.load(folder / "detector")
    for moment in itertools.count():
        fault, new = Fault("kill", moment), dataclasses.replace(old, entropy_threshold=moment)
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            fault.round(patch, ocp, "save")
            for name in ("rmtree", "rename"):
                fault.round(patch, type(epath.Path(folder)), name)
            stored.write(new, folder / "detector")
        found = jaxsep.Detector.load(folder / "detector")
        np.testing.assert_array_equal(found.head.weights, old.head.weights)
        seen.append(found.entropy_threshold)
        if fault.left >= 0:
            break
    gc.collect()  # what the kills left, while its warning is still filtered
    assert (seen[0], seen[-1], len(seen) > 4) == (old.entropy_threshold, moment, True)


def test_a_full_disk_leaves_the_last_detector_in_place(finished, tmp_path, monkeypatch):
    folder, save = shutil.copytree(finished, tmp_path / "run"), ocp.save

    def fail_on_the_detector(path, *arguments, **options):
        if "detector" in path.name:
            shutil.rmtree(path, ignore_errors=True)  # as Orbax does first
            raise ValueError("RESOURCE_EXHAUSTED: No space left on device")
        save(path, *arguments, **options)

    monkeypatch.setattr(ocp, "save", fail_on_the_detector)
    assert "No space left" in attempt("train", "--run", folder, "--form=paper").err
    assert len(jaxsep.Detector.load(folder / "detector").layers) == 1


@pytest.mark.parametrize("command", ["train", "save", "convert"])
def test_a_signal_waits_for_orbax(finished, llama, tmp_path, monkeypatch, command):
    fault, out = Fault("SIGINT", 0), tmp_path / "out"
    fault.round(monkeypatch, ocp, "save")
    if command == "train":
        shutil.copytree(finished, out)
        assert status_of("train", "--run", out, "--form=paper") == 130
        assert Storage(out).read_json("results.json")["detector"]["form"] == "paper"
    elif command == "save":
        with pytest.raises(KeyboardInterrupt):
            jaxsep.Detector.load(finished / "detector").save(out)
        assert jaxsep.Detector.load(out).tap == "hidden"
    else:
        assert status_of("convert", "--model", llama, "--out", out) == 130
        assert (out / "weights-0/_CHECKPOINT_METADATA").exists()


def contents(folder):
    run, detector = jaxsep.open_run(folder), jaxsep.Detector.load(folder / "detector")
    states = [np.asarray(run.activations(at)) for at in ("tbg", "slt")]
    return run.rows, states, detector.head, detector.settings


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Orbax's reads
@pytest.mark.parametrize("damage", ["halved", "emptied", "deleted"])
def test_a_damaged_file_gives_a_clear_error_or_does_not_matter(finished, tmp_path, damage):
    folder, refused = shutil.copytree(finished, tmp_path / "run"), 0
    expected = contents(folder)
    parts = ["manifest.json", "detector/**/*"] + ["rows/*"] * (damage != "deleted")
    for file in (x for part in parts for x in list(folder.glob(part)) if x.is_file()):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2 * (damage == "halved")])
        if damage == "deleted":
            file.unlink()
        try:
            np.testing.assert_equal(contents(folder), expected)
        except jaxsep.InputError:
            refused += 1
        file.write_bytes(whole)
    assert refused >= 4


def test_one_changed_byte_of_activations_is_found(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("fits"))
    file = next(folder.glob("activations/*/c/0/0/0/0/0"))
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)
    assert "damaged" in attempt("train", "--run", folder).err


@pytest.mark.parametrize("field", ["model", "data", "settings.seed", "settings.prompt"])
def test_a_manifest_that_lacks_a_field_is_refused(finished, tmp_path, field):
    manifest = Storage(finished).read_json("manifest.json")
    *outer, name = field.split(".")
    del (manifest[outer[0]] if outer else manifest)[name]
    Storage(tmp_path).write_json("manifest.json", manifest)
    assert f"is damaged: it lacks '{name}'" in refusal("export", "--run", tmp_path)


@pytest.mark.parametrize(
    ("pattern", "change", "command"),
    [
        ("results.json", lambda _: "{}", "report"),
        ("results.json", lambda text: text.replace('"methods"', '"other"'), "report"),
        ("judge.json", lambda _: "{}", "export"),
        ("rows/*", lambda text: text.split("\n", 1)[1], "export"),
        ("rows/*", lambda text: text.replace('"demo"', '"other"'), "export"),
    ],
)
def test_sound_json_with_the_wrong_contents_is_damage(finished, tmp_path, pattern, change, command):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / "rows/._copied.jsonl").write_bytes(b"\0\5")  # from macOS, and no damage
    (file := max(folder.glob(pattern), default=folder / pattern)).touch()
    file.write_text(change(file.read_text()))
    assert f"{file.name} is damaged" in refusal(command, "--run", folder)


def test_a_run_whose_prompts_now_give_other_tokens_is_not_extended(finished, llama, nli, tmp_path):
    rewritten(finished, tmp_path, lambda row: {"prompt_tokens": [*row.prompt_tokens, 2]})
    assert "other tokens" in refusal("label", *small_job(llama, nli), "--out", tmp_path)


def test_an_interrupted_cascade_leaves_nothing_for_the_next(finished):
    detector, questions = jaxsep.Detector.load(finished / "detector"), ["Why?", "Who?", "When?"]
    expected = detector.ask(questions[:1], cascade=0)
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        Fault("kill", 0).round(patch, NliJudge, "decide")
        detector.ask(questions[::-1], cascade=0)
    assert detector.ask(questions[:1], cascade=0) == expected


def test_a_newer_detector_is_refused(finished, tmp_path):
    detector = jaxsep.Detector.load(finished / "detector")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "FORMAT_VERSION", stored.FORMAT_VERSION + 1)
        detector.save(tmp_path / "newer")
    assert "Upgrade jaxsep" in refusal("ask", "--detector", tmp_path / "newer", "Why?")
