"""Whole files in a local folder or a bucket. A file appears complete, or not at all."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import tensorstore as ts
from etils import epath

from jaxsep.errors import InputError


class Storage:
    def __init__(self, folder: str | os.PathLike[str]):
        name = os.fspath(folder)
        self.is_remote = "://" in name
        if self.is_remote:
            if not (parts := re.fullmatch(r"gs://([a-z0-9._-]+)(?:/+(.*?))?/*", name)):
                raise InputError(f"Expected a folder, or gs://BUCKET/FOLDER; got {name}.")
            self.path, inside = epath.Path(name), f"{parts[2]}/" if parts[2] else ""
            spec = {"driver": "gcs", "bucket": parts[1], "path": inside}
        else:
            self.path = epath.Path(os.path.abspath(os.path.expanduser(name)))
            spec = {"driver": "file", "path": f"{self.path}/"}
        with self.failure_reported("open", ""):
            self.store = ts.KvStore.open(spec).result()

    def read(self, name: str) -> bytes | None:
        with self.failure_reported("read", name):
            result = self.store.read(name).result()
        return result.value if result.state == "value" else None

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        with self.damage_reported(name):
            return None if content is None else json.loads(content)

    def write(self, name: str, content: str | bytes) -> None:
        with self.failure_reported("write", name):
            self.store.write(name, content).result()

    @contextlib.contextmanager
    def damage_reported(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"{self.path / name} is damaged: it lacks {error}.") from error
        except (ValueError, TypeError, IndexError, FileNotFoundError) as error:
            raise InputError(f"{self.path / name} is damaged: {_cause(error)}.") from error

    @contextlib.contextmanager
    def failure_reported(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # how TensorStore reports a full disk or a lack of permission
            raise OSError(f"Cannot {action} {self.path / name}: {_cause(error)}.") from error

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")

    def is_empty(self, but_for: str = ".") -> bool:
        """Or absent. Hidden files, and those whose names start with `but_for`, do not count."""
        if self.is_remote:  # not by way of `path`, whose listings are cached
            return all(name.startswith(but_for) for name in self.list() if name)
        if not self.path.is_dir():
            return not self.path.exists()
        return all(entry.name.startswith((".", but_for)) for entry in self.path.iterdir())

    def check_writable(self) -> None:
        """Tells now what a first write would tell later. A bucket cannot be asked."""
        if not self.is_remote:
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise InputError(f"Cannot write {self.path}: {nearest} is not a writable folder.")

    def list(self, folder: str = "") -> list[str]:
        inside = self.store / f"{folder}/" if folder else self.store
        with self.failure_reported("list", folder):
            names = (key.decode() for key in inside.list().result())
            return sorted(name for name in names if not name.startswith("."))  # as macOS leaves


def _cause(error: Exception) -> str:
    """TensorStore's messages end in pages of bracketed detail."""
    return re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", str(error))[0]


def check_version(stored: Any, supported: int, what: str) -> None:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{what} has no format version, so jaxsep did not write it.")
    if version > supported:
        raise InputError(
            f"{what} has format {version}, and this jaxsep reads up to {supported}. Upgrade jaxsep."
        )
