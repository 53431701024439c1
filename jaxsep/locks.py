"""One writer at a time. A writer that is killed holds up no other."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from jaxsep import hosts
from jaxsep.errors import InputError
from jaxsep.signals import uninterrupted
from jaxsep.storage import Storage

_RENEWAL_SECONDS, _MISSED_RENEWALS = 5.0, 4
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def sole_writer(storage: Storage, command: str) -> Iterator[None]:
    """The first host holds the lock for all. Each command has a lock of its own."""
    hold, name = _lease if storage.is_remote else _file_lock, f".{command}.lock"
    with hold(storage, name) if hosts.is_first() else contextlib.nullcontext(True) as is_held:
        if not hosts.gather(is_held).all():
            raise InputError(
                f"Another `jaxsep {command}` is writing to {storage.path}. Let it end, or stop it."
            )
        yield


@contextlib.contextmanager
def _file_lock(storage: Storage, name: str) -> Iterator[bool]:
    with contextlib.ExitStack() as held:
        lock = filelock.FileLock(str(storage.path / name), blocking=False)
        with contextlib.suppress(filelock.Timeout):
            held.enter_context(lock)
        yield lock.is_locked


@contextlib.contextmanager
def _lease(storage: Storage, name: str) -> Iterator[bool]:
    """A bucket cannot tell that a process died, so the holder keeps rewriting an object."""

    def swap(generation: bytes, content: str | None) -> bytes:
        """The new generation, or nothing if another writer came first."""
        with storage.failure_reported("write", name):
            return storage.store.write(name, content, if_equal=generation).result().generation

    with storage.failure_reported("read", name):
        found = storage.store.read(name).result()
    if found.state == "value":
        time.sleep(_MISSED_RENEWALS * _RENEWAL_SECONDS)
    if not (generation := swap(found.stamp.generation, uuid.uuid4().hex)):
        yield False
        return
    is_over = threading.Event()

    def renew(generation: bytes) -> None:
        while generation:
            is_last = is_over.wait(_RENEWAL_SECONDS)
            with contextlib.suppress(OSError):  # the run's own writes report a lasting failure
                generation = swap(generation, None if is_last else uuid.uuid4().hex)
            if is_last:
                return
        _log.warning("Another writer has taken over %s. Both may do the same work.", storage.path)

    renewing = threading.Thread(target=renew, args=(generation,), daemon=True)
    with contextlib.ExitStack() as afterwards:
        with uninterrupted():  # or the lease might be renewed for ever
            renewing.start()
            afterwards.callback(renewing.join)
            afterwards.callback(is_over.set)
        yield True
