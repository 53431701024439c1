"""What later stages add to a run's rows: a value a row, in files that are written once."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

from jaxsep.data.questions import digest
from jaxsep.storage import Storage

Key = tuple[str, int]  # task, rank


class Notes:
    """Those of one `kind` from one `maker`, such as a judge. Another maker's never mix in."""

    def __init__(self, storage: Storage, kind: str, maker: object = None):
        self.storage, self.folder = storage, f"notes/{kind}-{digest(maker).hex()[:12]}"

    def read(self) -> dict[Key, Any]:
        found: dict[Key, Any] = {}
        for file in self.storage.list(self.folder):
            if file.endswith(".jsonl"):
                lines = (self.storage.read(f"{self.folder}/{file}") or b"").splitlines()
                with self.storage.damage_reported(f"{self.folder}/{file}"):
                    found |= {(n["task"], n["rank"]): n["value"] for n in map(json.loads, lines)}
        return found

    def write(self, notes: Sequence[tuple[Key, Any]]) -> None:
        lines = (json.dumps({"task": t, "rank": r, "value": x}) + "\n" for (t, r), x in notes)
        self.storage.write(f"{self.folder}/{uuid.uuid4().hex}.jsonl", "".join(lines))
