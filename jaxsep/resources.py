"""What a job may use. Unlike its settings, these may change between starts."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Resources:
    mesh: tuple[int, int] | None = None  # data, model; None: as data-parallel as fits
    device_memory: int | None = None  # bytes; None: what the devices report
    save_every: float = 30  # seconds
