"""The files of a judge's own model, and the hash of their contents."""

from collections.abc import Callable
from pathlib import Path

from causal_assets.errors import CausalError
from causal_assets.ids import content_id

_FILES = ("*.safetensors", "*.json", "*.txt", "*.model", "*.jinja")


def check_folder(folder: Path, model: str) -> None:
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise CausalError(
            f"The judge's model '{model}' needs config.json and safetensors weights. Pickled weights can "
            "run code, so they are not loaded: convert them with save_pretrained."
        )


def find_folder(model: str, revision: str | None) -> Path:
    """A local folder, or a Hub model's folder in the cache, downloaded if need be."""
    folder = Path(model) if Path(model).is_dir() else _download(model, revision)
    check_folder(folder, model)
    return folder


def _download(model: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        found = snapshot_download(
            model, revision=revision, allow_patterns=list(_FILES), ignore_patterns="*/*"
        )
    except (OSError, ValueError) as error:
        raise CausalError(
            f"The judge's model '{model}' is no folder, and could not be had from the Hub "
            f"({type(error).__name__}). Check the name; for a gated model, run `hf auth login`."
        ) from error
    return Path(found)


def contents_id(folder: Path, file_hash: Callable[[Path], str]) -> str:
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
    return content_id({path.name: file_hash(path) for path in files})
