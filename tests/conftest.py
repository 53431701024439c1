import logging
import os

import jax
import pytest

from tests import chat_server, commands, tiny

# The tests' time goes to compiling, and tiny models do not repay LLVM's optimiser.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
_SLOWEST = [
    "devices",
    "real_weights",
    "studies",
    "commands",
    "faults",
    "experiments",
    "detector",
    "docs",
    "api",
]


def pytest_collection_modifyitems(items):
    """Starts the slowest files first, so that no worker is left alone with one at the end."""
    places = {f"test_{name}": place for place, name in enumerate(_SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One for all workers and their child processes, away from the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "xla")
    folder = os.environ.get("JAXSEP_TEST_CACHE", folder)  # to keep it from one run to the next
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["HF_DATASETS_CACHE"] = str(base / "datasets")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def compiled_code_is_freed():
    """Each program takes hundreds of memory maps, and Linux gives a process 65,530."""
    yield
    jax.clear_caches()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A chat completions API on this machine, with an empty cache of verdicts."""
    monkeypatch.setattr("jaxsep.caches.cache_folder", lambda: tmp_path / "cache")
    with chat_server.running() as running:
        yield running


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """A folder with a tiny language model whose answers end at all sorts of lengths."""
    folder = tmp_path_factory.mktemp("llama")
    tiny.save_decoder(
        folder, "llama", eos_token_id=[2, *range(300, 340)], max_position_embeddings=1024
    )
    tiny.byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def nli(tmp_path_factory):
    """A folder with a tiny NLI model, which finds about half of all pairs entailed."""
    folder = tmp_path_factory.mktemp("nli")
    tiny.save_balanced_nli(folder)
    return folder


@pytest.fixture(scope="session")
def finished(llama, nli, tmp_path_factory):
    """A small run on one device, trained and reported."""
    folder = tmp_path_factory.mktemp("run")
    commands.succeed("run", *commands.small_job(llama, nli), "--mesh=1x1", "--out", folder)
    return folder


@pytest.fixture
def logged(caplog, monkeypatch):
    """A command that ran earlier has stopped the logger from propagating."""
    monkeypatch.setattr(logging.getLogger("jaxsep"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("jaxsep"), "propagate", False)
    return caplog
