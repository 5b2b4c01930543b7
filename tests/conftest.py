import os
from pathlib import Path

import pytest
from lab import Lab


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tiny import save_model

    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def lab(tmp_path, tiny_model):
    return Lab(tmp_path, tiny_model)


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("CAUSAL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CAUSAL_DATA does not name a folder of public data")
    return Path(folder)
