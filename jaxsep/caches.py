"""Where jaxsep keeps what it can compute or ask for again."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxsep"


class DiskCache:
    """Texts by hash, in a file that only its owner can read. Threads and processes may share it."""

    def __init__(self, name: str):
        self._name, self._lock = name, threading.Lock()
        with self._guarded():
            cache_folder().mkdir(parents=True, exist_ok=True)
            (path := cache_folder() / f"{name}.sqlite").touch(0o600)
            self._file = sqlite3.connect(path, timeout=60, check_same_thread=False)
            weakref.finalize(self, self._file.close)
            self._file.execute("PRAGMA synchronous = NORMAL")
            self._file.execute("PRAGMA journal_mode = PERSIST")  # WAL fails on a network's disk
            self._file.execute(
                f"CREATE TABLE IF NOT EXISTS {name} (key BLOB PRIMARY KEY, word TEXT)"
            )

    def get(self, key: bytes) -> str | None:
        with self._guarded():
            query = f"SELECT max(word) FROM {self._name} WHERE key = ?"
            return self._file.execute(query, [key]).fetchone()[0]

    def put(self, texts: Mapping[bytes, str]) -> None:
        with self._guarded(), self._file:
            self._file.executemany(f"REPLACE INTO {self._name} VALUES (?, ?)", texts.items())

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            where = f"the cache of {self._name} in {cache_folder()}"
            raise OSError(f"Cannot use {where}: {error}.") from error
