"""Process-wide settings, which a command may make and the library may not."""

import json
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def set_up() -> None:
    """Call it before importing JAX or transformers. The user's own variables win."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jaxsep" / "xla"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it warns that PyTorch is absent
    log = logging.getLogger("jaxsep")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def print_records(records: Iterable[dict[str, Any]]) -> None:
    """JSON Lines in ASCII: no locale can break it, and no text can steer a terminal."""
    for record in records:
        print(json.dumps(record))
    sys.stdout.flush()
