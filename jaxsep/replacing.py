"""Replacing an Orbax checkpoint so that a whole one is there at every moment.

Orbax deletes the old one first. So the new one is written beside it, and is the one to read from
when it is whole until it has taken the old one's place.
"""

import os
from typing import Any

from etils import epath
from orbax.checkpoint import v1 as ocp

from jaxsep import hosts
from jaxsep.signals import uninterrupted
from jaxsep.storage import Storage

_BUCKET_MARK = "commit_success.txt"


def current(folder: str | os.PathLike[str]) -> Storage:
    """Where the latest whole checkpoint of that name is."""
    storage = Storage(folder)
    return Storage(staged) if _is_whole(staged := _staged(storage)) else storage


@uninterrupted()  # or Orbax's threads would write on, or wait for ever
def replace(folder: str | os.PathLike[str], arrays: Any, about: dict[str, Any]) -> None:
    storage = Storage(folder)
    with storage.failure_reported("write", ""):
        _move_in(storage)  # what an interrupted replacement left
        ocp.save(_staged(storage), arrays, overwrite=True, custom_metadata=about)
        _move_in(storage)


def _staged(storage: Storage) -> epath.Path:
    return storage.path.parent / f".{storage.path.name}.jaxsep-incoming"


def _is_whole(path: epath.Path) -> bool:
    """Orbax renames a folder into place on a disk, and in a bucket writes a mark last."""
    storage = Storage(path)
    return storage.read(_BUCKET_MARK) is not None if storage.is_remote else path.exists()


def _move_in(storage: Storage) -> None:
    if hosts.is_first() and _is_whole(staged := _staged(storage)):
        if storage.path.exists():
            storage.path.rmtree()
        if storage.is_remote:  # there is no renaming, so the mark is copied last and deleted first
            source = Storage(staged)
            for name in sorted(source.list(), key=_BUCKET_MARK.__eq__):
                if not name.endswith("/"):
                    (storage.path / name).write_bytes(source.read(name) or b"")
            (staged / _BUCKET_MARK).unlink()
            staged.rmtree()
        else:
            staged.rename(storage.path)
    hosts.wait()
