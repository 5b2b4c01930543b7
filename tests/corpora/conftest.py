import json
import os
from pathlib import Path

import pytest

from causal_assets.corpora.reading import read_dataset
from causal_assets.spec.datasets import DatasetSpec


@pytest.fixture
def write(tmp_path):
    """Writes bytes, text, or any other value as JSON."""

    def write(name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    def read(name, content, **settings):
        return read_dataset(DatasetSpec(path=str(write(name, content)), **settings))

    return read


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The library, offline and with a cache of its own."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets


@pytest.fixture(scope="session")
def read_public():
    root = os.environ.get("CAUSAL_DATA")

    def read_public(name, **settings):
        if not root or not (Path(root) / name).is_file():
            pytest.skip(f"CAUSAL_DATA does not hold {name}")
        return read_dataset(DatasetSpec(path=str(Path(root) / name), **settings))

    return read_public
