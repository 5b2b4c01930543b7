"""What can be said of a model without loading it: how a user names it, and its size."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    name: str  # Hub id or folder
    revision: str | None = None
    adapters: tuple[str, ...] = ()  # merged in this order
    dtype: str = "float32"
    device: str = "cpu"
    device_map: str | None = None
    worker_device: str | None = None  # the type of device that computes its trials, if a cluster does


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    vocabulary: int
    context: int | None
