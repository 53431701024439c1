"""A model's files: in a local folder, in a bucket, or on the Hugging Face hub."""

import contextlib
import dataclasses
import fnmatch
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from etils import epath
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import tqdm as hub_tqdm
lazy import transformers

from jaxsep.errors import InputError
from jaxsep.storage import check_version

CONVERSION, CONVERSION_VERSION = "jaxsep_checkpoint.json", 1
_DEFINING_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer*.json",
    "*_tokens*.json",
    "vocab.json",
    "merges.txt",
    "*.model",
    "*.jinja",
]
_SMALL_FILES = [*_DEFINING_FILES, "*.index.json", CONVERSION]
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
_FINGERPRINT_BLOCKS, _FINGERPRINT_BLOCK_BYTES = 256, 4096


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Config and tokenizer are at hand once opened. Weights download only when asked for."""

    name: str
    folder: Path
    commit: str | None = None  # on the hub
    fetch: Callable[[list[str]], object] = lambda patterns: None  # brings files into `folder`

    @classmethod
    def open(cls, name_or_folder: str | Path, revision: str | None = None) -> Checkpoint:
        name = str(name_or_folder)
        if "://" in name:
            copy = tempfile.TemporaryDirectory(prefix="jaxsep-")  # lasts as long as `fetch` does
            checkpoint = cls(name, Path(copy.name), fetch=functools.partial(_copy, name, copy))
            checkpoint.fetch(_SMALL_FILES)
        elif (folder := Path(os.path.expanduser(name))).is_dir():
            checkpoint = cls(str(folder.resolve()), folder)
        else:
            folder = _download(name, _commit(name, revision), _SMALL_FILES, _NoBar)
            checkpoint = cls(
                name, folder, folder.name, functools.partial(_download, name, folder.name)
            )
        if not (checkpoint.folder / "config.json").is_file():
            raise InputError(f"{name} is not a model: it has no config.json.")
        return checkpoint

    @classmethod
    def pinned(cls, name: str, before: dict[str, str] | None) -> Checkpoint:
        """On the commit of an earlier `identity` of that name, even if the hub has moved on."""
        revision = before["revision"] if before and before["name"] == name else None
        return cls.open(name, None if "url" in (before or {}) else revision)

    @classmethod
    def as_recorded(cls, identity: dict[str, str], name: str | None = None) -> Checkpoint:
        """Opens the very model that a run or a detector names. `name` says where it has moved."""
        checkpoint = cls.pinned(name or identity["name"], identity)
        if checkpoint.revision != identity["revision"]:
            raise InputError(
                f"This was made with {model_label(identity)}, and means nothing for "
                f"{model_label(checkpoint.identity)}. Label and train anew for that model."
            )
        return checkpoint

    @property
    def identity(self) -> dict[str, str]:
        return {"name": self.name, "revision": self.revision}

    @property
    def model_type(self) -> str:
        return str(self.read_json("config.json").get("model_type"))

    @functools.cached_property
    def conversion(self) -> dict[str, Any]:
        """What `jaxsep convert` recorded, if it wrote this checkpoint."""
        if about := self.read_json(CONVERSION):
            check_version(about, CONVERSION_VERSION, self.name)
        return about

    def defining_files(self) -> dict[str, bytes]:
        """The configs and the tokenizer."""
        paths = {path for pattern in _DEFINING_FILES for path in self.folder.glob(pattern)}
        return {path.name: path.read_bytes() for path in sorted(paths)}

    def definition(self) -> str:
        """A hash of those."""
        return hashlib.sha256(b"".join(self.defining_files().values())).hexdigest()

    def read_json(self, file: str) -> dict[str, Any]:
        """The file's contents, or nothing if the checkpoint lacks it."""
        if not (path := self.folder / file).is_file():
            return {}
        try:
            return {**json.loads(path.read_bytes())}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a JSON object: {error}.") from error

    def config(self, model_types: Sequence[str], role: str) -> Any:
        """The `transformers` config, which fills in each architecture's defaults."""
        if self.model_type not in model_types:
            raise InputError(
                f"{self.name} has the architecture {self.model_type!r}, which is not "
                f"supported as {role}. Supported: {', '.join(model_types)}."
            )
        if self.read_json("config.json").get("quantization_config"):
            raise InputError(
                f"{self.name} is quantised (quantization_config), which is not supported. "
                "Use the model's original weights."
            )
        try:
            return transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except (ValueError, KeyError, hub_errors.StrictDataclassError) as error:
            raise InputError(f"The config of {self.name} is not valid: {error}") from error

    @functools.cached_property
    def tokenizer(self) -> Any:

        # Without these files transformers builds a tokenizer that knows no words.
        if not any(any(self.folder.glob(p)) for p in ("tokenizer.json", "*.model", "vocab.json")):
            raise InputError(f"{self.name} has no tokenizer: tokenizer.json is missing.")
        # The classes of `transformers` rebuild a tokenizer from its vocabulary, by their own rules.
        # That suits SentencePiece. A byte-level tokenizer's file already says everything.
        is_whole = "ByteLevel" in str(self.read_json("tokenizer.json").get("decoder"))
        try:
            if is_whole:
                tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(self.folder)
                wants_start = self.read_json("tokenizer_config.json").get("add_bos_token")
                if wants_start and not tokenizer.encode(""):  # the class drops that setting
                    tokenizer.add_bos_token = True
                return tokenizer
            return transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False, mistral_format=False
            )
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise InputError(f"The tokenizer of {self.name} does not load: {error}") from error

    def weight_files(self) -> list[Path]:
        def missing(names: list[str]) -> list[str]:
            return [name for name in names if not (self.folder / name).is_file()]

        layouts = [
            sorted(set(self.read_json(f"{x}.index.json").get("weight_map", {}).values())) or [x]
            for x in _WEIGHT_FILES
        ]
        # Weights that are at hand come first, so that the hub is not asked for others.
        for names in sorted(layouts, key=lambda names: any(missing(names))):
            if missing(names):
                self.fetch(names)
            if not missing(names):
                return [self.folder / name for name in names]
            if names[0] not in _WEIGHT_FILES:
                problem = f"is incomplete: {missing(names)[0]} is missing"
                break
        else:
            problem = f"has no weights: no {' or '.join(_WEIGHT_FILES)}"
        # Without the hub, `snapshot_download` returns whatever part of the model is cached.
        doubt = " If the hub is out of reach, only the cache was searched." * bool(self.commit)
        raise InputError(f"{self.name} {problem}.{doubt}")

    @functools.cached_property
    def revision(self) -> str:
        """The hub commit, or a hash of the configs, the tokenizer and blocks of the weights.

        Converting changes no value, so until it is edited a copy has the revision of its source.
        """
        if self.conversion:
            edit = (
                ""
                if self.definition() == self.conversion["definition"]
                else f"{self.definition()}-"
            )
            return edit + self.conversion["revision"]
        if self.commit:
            return self.commit
        digest = hashlib.sha256(self.definition().encode())
        for path in self.weight_files():
            size = path.stat().st_size
            with path.open("rb") as file:
                for block in range(_FINGERPRINT_BLOCKS):
                    file.seek(block * size // _FINGERPRINT_BLOCKS)
                    digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
        return f"sha256:{digest.hexdigest()}"


def _copy(url: str, into: tempfile.TemporaryDirectory, patterns: list[str]) -> None:
    try:
        is_folder = epath.Path(url).is_dir()
        for path in epath.Path(url).iterdir() if is_folder else ():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns):
                path.copy(Path(into.name) / path.name, overwrite=True)
    except Exception as error:  # an unknown scheme, a missing driver and gcsfs raise no OSError
        raise InputError(f"Cannot copy the model at {url}: {error!r}.") from error
    if not is_folder:
        raise InputError(f"There is no model at {url}.")


class _NoBar(hub_tqdm):
    """The hub's bars print even when every file is cached."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs | {"disable": True})


def _commit(name: str, revision: str | None) -> str:
    """`snapshot_download` would ask without a timeout, and give up at the first rate limit."""
    with _hub_failure_reported(name, revision):
        config = huggingface_hub.hf_hub_download(
            name, "config.json", revision=revision, tqdm_class=_NoBar
        )
    return Path(config).parent.name


def _download(name: str, commit: str, files: list[str], bar: type[hub_tqdm] = hub_tqdm) -> Path:
    with _hub_failure_reported(name, commit):
        folder = huggingface_hub.snapshot_download(
            name, revision=commit, allow_patterns=files, ignore_patterns=["*/*"], tqdm_class=bar
        )
    return Path(folder)


@contextlib.contextmanager
def _hub_failure_reported(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except (hub_errors.HFValidationError, hub_errors.RepositoryNotFoundError) as error:
        raise InputError(
            f"There is no model {name}, as a folder or on the Hugging Face hub. "
            "If it is private, run `hf auth login`."
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision} on the Hugging Face hub.") from error
    except hub_errors.RemoteEntryNotFoundError as error:
        raise InputError(f"{name} is not a model: it has no config.json.") from error
    except (hub_errors.HfHubHTTPError, hub_errors.LocalEntryNotFoundError) as error:
        cause = error if isinstance(error, hub_errors.HfHubHTTPError) else error.__cause__ or error
        reason = " ".join(str(cause).split())  # its first line may be only a request's number
        raise InputError(f"{name} is not a folder and did not download: {reason}") from error
    except Exception as error:  # a broken connection, as whichever HTTP library the hub uses has it
        raise InputError(f"The download of {name} stopped: {error}. Try again.") from error


def model_label(identity: dict[str, str]) -> str:
    return f"{identity['name']} at {identity['revision'].removeprefix('sha256:')[:8]}"
