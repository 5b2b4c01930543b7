"""Other programs that have the database open."""

import subprocess
import sys

import duckdb
import pytest
from faults import NOTEBOOKS, notebook

from causal_assets.errors import CausalError
from causal_assets.store.inbox import Change
from causal_assets.store.sql import sealed
from causal_assets.store.store import Store


def memo(key):
    return Change("memos", [{"memo_id": key}])


def queried(workspace):
    with sealed(workspace) as connection:
        return connection.execute("select string_agg(memo_id, '' order by memo_id) from memos").fetchone()[0]


@pytest.mark.parametrize("kind", NOTEBOOKS)
def test_a_notebook_stops_nothing_and_no_query_sees_old_rows(workspace, kind, caplog):
    Store(workspace).write(memo("a"))
    with notebook(workspace.database, kind) as holder:
        store = Store(workspace)
        for key in "bc":
            store.write(memo(key))
            assert store.rows("select max(memo_id) as last from memos") == [{"last": key}]
        assert caplog.text.count(f"PID {holder}") == 1
        assert len(workspace.shards()) == 2
        assert queried(workspace) == "abc"
    assert queried(workspace) == "abc"
    assert not workspace.shards()
    store.read("select 1")
    assert not list(workspace.scratch.rglob("*.duckdb"))


def test_a_notebook_in_this_process_keeps_its_lock(workspace):
    with notebook(workspace.database, "same, read-write"):
        Store(workspace).read("from memos")
        opening = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", workspace.database]
        assert "Could not set lock" in subprocess.run(opening, capture_output=True, text=True).stderr


def test_the_copy_follows_what_a_notebook_writes(store):
    with duckdb.connect(store.workspace.database) as connection:
        store.write(memo("a"))
        assert len(store.rows("from memos")) == 1
        connection.execute("insert into memos values ('b', null)")  # in the write-ahead log only
        assert len(store.rows("from memos")) == 2
    assert queried(store.workspace) == "ab"


def test_a_query_on_the_copy_is_sealed_too(store, tmp_path):
    with notebook(store.workspace.database, "same, read-write"), pytest.raises(CausalError, match="tables only"):  # noqa: SIM117
        with sealed(store.workspace) as connection:
            connection.execute(f"copy memos to '{tmp_path / 'out.csv'}'")
    assert not (tmp_path / "out.csv").exists()
