"""Runs that are ended from outside. scripts/kill_runs.py does the same many more times."""

import random
import signal
import time
from functools import partial

import dagster as dg
import duckdb
import pytest
from disturb import Child, contents, differences, later_release

import causal_assets
from causal_assets.assets.instance import open_instance
from causal_assets.store.store import Store
from causal_assets.store.workspace import Workspace


def count(workspace, sql):
    return causal_assets.query(sql, workspace=workspace).iloc[0, 0]


def test_runs_killed_again_and_again_end_as_an_undisturbed_one(undisturbed, tmp_path):
    workspace, draw, acknowledged = tmp_path / "workspace", random.Random(0), 0
    for phase in ("migration", "dagster home", "intervention_outcomes", "findings"):
        child = Child(workspace, "run", undisturbed.file).reach(phase)
        time.sleep(draw.uniform(0, 0.15))
        assert child.signal(signal.SIGKILL) == -signal.SIGKILL, child.printed
        acknowledged += child.acknowledged
    assert count(workspace, "select count(*) from trials") >= acknowledged > 0
    assert causal_assets.status(workspace=workspace)["state"].tolist() == ["interrupted"]
    assert undisturbed.finish(workspace).acknowledged == 0  # all trials were stored before `findings`
    with open_instance(Workspace.at(workspace)) as instance:
        statuses = [run.status for run in instance.get_runs()]
    assert statuses[0] == dg.DagsterRunStatus.SUCCESS and set(statuses[1:]) == {dg.DagsterRunStatus.FAILURE}


def test_ctrl_c_says_so_and_keeps_what_was_computed(undisturbed, interrupted, halfway):
    child, _ = interrupted
    assert child.status() == 130 and "Traceback" not in child.printed
    assert "Interrupted. What was computed is stored" in child.printed
    assert count(halfway, "select status from runs") == "interrupted"
    kept, planned = count(halfway, "select count(*) from trials"), len(undisturbed.contents["trials"])
    assert child.acknowledged <= kept < planned
    assert f"{planned - kept} trials computed, {kept} reused" in undisturbed.finish(halfway).printed


def test_ctrl_c_inside_a_query_is_still_ctrl_c(finished):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), Store(Workspace.at(finished)).reading() as connection:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        connection.execute("select sum(hash(i)) from range(10_000_000_000) r(i)")
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("committed", [False, True])
def test_a_killed_upgrade_leaves_one_schema_or_the_other(undisturbed, finished, tmp_path, committed):
    die = f"os.kill(os.getpid(), {signal.SIGKILL.value})"
    after_commit = f"sa.event.listen(op.get_bind().engine, 'reset', lambda *_: {die})"
    dying = partial(
        later_release, tmp_path / "dying", f"import os, sqlalchemy as sa; {after_commit if committed else die}"
    )
    assert Child(finished, "status", setup=dying).status() == -signal.SIGKILL
    with duckdb.connect(finished / "causal.duckdb", read_only=True) as connection:
        assert (connection.execute("from alembic_version").fetchall() == [("9999",)]) == committed
    with later_release(tmp_path / "later"):
        assert causal_assets.status(workspace=finished)["state"].tolist() == ["complete"]
    assert differences(contents(finished), undisturbed.contents) == {}
