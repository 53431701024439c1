"""Short work that Ctrl-C and SIGTERM wait for."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal takes effect after the block. A second Ctrl-C does not wait, in case it is stuck."""
    arrived: list[int] = []

    def hold_back(number: int, _: object) -> None:
        if number == signal.SIGINT and number in arrived:
            raise KeyboardInterrupt
        arrived.append(number)

    def deliver() -> None:
        for number in arrived:
            signal.raise_signal(number)

    with contextlib.ExitStack() as afterwards:
        afterwards.callback(deliver)
        # Only Python's own handlers raise, and only in the main thread.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, hold_back)
        yield
