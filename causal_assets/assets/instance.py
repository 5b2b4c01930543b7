"""A workspace's Dagster instance, and taking an experiment's records out of it."""

import shutil
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock

from causal_assets.assets.event_log import QuickEventLog, withdraw
from causal_assets.store.workspace import Workspace

PARTITIONS = "experiments"
PARTITION_TAG = "dagster/partition"


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    home = workspace.dagster_home
    config = {"base_dir": str(home / "history" / "runs")}  # where Dagster's own class looks
    event_log = {"module": QuickEventLog.__module__, "class": QuickEventLog.__name__, "config": config}
    with FileLock(workspace.lock_file("dagster")):  # two first runs would both create its tables
        home.mkdir(exist_ok=True)
        if not (home / "dagster.yaml").exists():
            copy = shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml.new")
            copy.rename(home / "dagster.yaml")
        return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides={"event_log_storage": event_log}))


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
