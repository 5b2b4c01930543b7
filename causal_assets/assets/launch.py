"""Materializing an experiment in this process, on the workspace's own Dagster instance."""

import logging
import shutil
from pathlib import Path

import dagster as dg
from filelock import FileLock

from causal_assets.assets.graph import experiments
from causal_assets.assets.pipeline import Pipeline
from causal_assets.definitions import JOB, defs
from causal_assets.errors import CausalError
from causal_assets.store.workspace import Workspace
from causal_assets.studies.session import Session
from causal_assets.studies.stages import check

log = logging.getLogger(__name__)

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    home = workspace.dagster_home
    with FileLock(workspace.lock_file("dagster")):  # two first runs would both create its tables
        home.mkdir(exist_ok=True)
        if not (home / "dagster.yaml").exists():
            shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml.new").rename(
                home / "dagster.yaml"
            )
        return dg.DagsterInstance.from_config(str(home))


def materialize(session: Session) -> None:
    check(session)  # a mistake in the file leaves no failed run behind
    run, name, pipeline = session.run, session.spec.name, Pipeline(session)
    run.begin(name, session.spec.seed)
    try:
        with open_instance(session.store.workspace) as instance:
            instance.add_dynamic_partitions(str(experiments.name), [name])
            defs.resolve_job_def(JOB).execute_in_process(
                _QUIET, instance, partition_key=name, run_id=run.run_id, resources={"pipeline": pipeline}
            )
    except BaseException as error:
        if isinstance(error, dg.DagsterError) and isinstance(pipeline.error, CausalError):
            raise pipeline.error from None  # a blocking check has said what is wrong
        pipeline.error = error
        if isinstance(error, dg.DagsterExecutionInterruptedError):
            log.warning("Interrupted. What was computed is stored; run again to go on from there.")
            raise KeyboardInterrupt from None
        raise
    finally:
        run.end(pipeline.error)
