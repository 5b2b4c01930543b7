"""What a model's name comes to on this machine: its device, its precision and the hashes of its files."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from causal_assets.engine.source import Source
from causal_assets.errors import CausalError
from causal_assets.ids import file_sha256
from causal_assets.spec.model import ModelSpec
from causal_assets.store.store import Store


def source_of(spec: ModelSpec) -> Source:
    device = _device(spec.device)
    dtype = spec.dtype or ("bfloat16" if device.startswith("cuda") else "float32")
    return Source(spec.id, spec.revision, (spec.adapter,) if spec.adapter else (), dtype, device, spec.device_map)


def file_hashes(store: Store, paths: Sequence[Path]) -> list[str]:
    """Remembered while a file is untouched, so that a cached run reads no weights. Any write changes its ctime."""
    stats = [path.stat() for path in paths]
    questions = [("sha256", s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    return store.remember(questions, lambda i: file_sha256(paths[i]))


def _device(asked: str | None) -> str:
    if asked == "cpu" or (asked in (None, "auto") and metadata.version("torch").endswith("+cpu")):
        return "cpu"
    import torch

    if asked in (None, "auto"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    assert asked
    present = (
        torch.mps.is_available() if asked == "mps" else (torch.device(asked).index or 0) < torch.cuda.device_count()
    )
    if not present:
        raise CausalError(f"This machine has no device '{asked}' that torch can use. Remove `device` from [model].")
    return asked
