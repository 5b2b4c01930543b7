import shutil

import pytest

from causal_assets.store import database, sql
from causal_assets.store.store import Store
from causal_assets.store.workspace import Workspace


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    return Store(Workspace.at(tmp_path_factory.mktemp("empty"))).workspace.database


@pytest.fixture
def workspace(tmp_path, empty_database, monkeypatch):
    monkeypatch.setattr(database, "_PATIENCE", 0.02)
    monkeypatch.setattr(sql, "_PATIENCE", 0.02)
    place = Workspace.at(tmp_path / "it's a [work]space*" / "run_id=1")  # what SQL, globs and Parquet would misread
    place.root.mkdir(parents=True)
    shutil.copy(empty_database, place.database)
    return place


@pytest.fixture
def store(workspace):
    return Store(workspace)
