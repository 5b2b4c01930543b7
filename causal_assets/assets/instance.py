"""A workspace's Dagster instance, and taking an experiment's records out of it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock

from causal_assets.assets.event_log import QuickEventLog, withdraw
from causal_assets.store.workspace import Workspace

LOCATION = "causal_assets.definitions"  # the module that the UI loads, and its name there
PARTITIONS = "experiments"
PARTITION_TAG = "dagster/partition"


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    home = workspace.dagster_home
    with FileLock(workspace.lock_file("dagster")):  # two first runs would both create its tables
        if not home.exists():  # made under another name, since Dagster does not mend half-made tables
            shutil.rmtree(new := home.with_suffix(".new"), ignore_errors=True)
            new.mkdir()
            _instance(new).dispose()
            new.rename(home)
        return _instance(home)


def _instance(home: Path) -> dg.DagsterInstance:
    config = {"base_dir": str(home / "history" / "runs")}  # where Dagster's own class looks
    event_log = {"module": QuickEventLog.__module__, "class": QuickEventLog.__name__, "config": config}
    if not (home / "dagster.yaml").exists():
        shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml")
    return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides={"event_log_storage": event_log}))


def close_killed(instance: dg.DagsterInstance, run_ids: Sequence[str]) -> None:
    """Else the UI would show for ever that they are running."""
    unfinished = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
    for run in instance.get_runs(dg.RunsFilter(run_ids=run_ids, statuses=unfinished)) if run_ids else ():
        instance.report_run_failed(run, "Its process was killed.")


def forget(workspace: Workspace, experiment: str) -> None:
    """Deletes an experiment's partition, its runs and their logs."""
    if not workspace.dagster_home.exists():
        return
    with open_instance(workspace) as instance:
        withdraw(instance, experiment)
        run_ids = instance.get_run_ids(dg.RunsFilter(tags={PARTITION_TAG: experiment}))
        for run_id in run_ids:
            instance.delete_run(run_id)
        instance.delete_dynamic_partition(PARTITIONS, experiment)
    for run_id in run_ids:
        for shard in (workspace.dagster_home / "history" / "runs").glob(f"{run_id}.db*"):
            shard.unlink(missing_ok=True)
