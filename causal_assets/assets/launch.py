"""Materializing an experiment in this process, on the workspace's own Dagster instance."""

import logging
from functools import partial

import dagster as dg
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from causal_assets.assets.instance import PARTITIONS, open_instance
from causal_assets.assets.pipeline import Pipeline
from causal_assets.definitions import JOB, LOCATION, defs
from causal_assets.errors import CausalError
from causal_assets.studies.session import Session
from causal_assets.studies.stages import check

log = logging.getLogger(__name__)

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_ORIGIN = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(LOCATION), "__repository__"), JOB)


def materialize(session: Session) -> None:
    check(session)  # a mistake in the file leaves no failed run behind
    run, name, pipeline = session.run, session.spec.name, Pipeline(session)
    run.begin(name, session.spec.seed)
    try:
        with open_instance(session.store.workspace) as instance:
            instance.add_dynamic_partitions(PARTITIONS, [name])
            # The UI re-executes only runs that say which code they ran, and execute_in_process has no way to say it.
            instance.create_run_for_job = partial(instance.create_run_for_job, remote_job_origin=_ORIGIN)  # type: ignore[method-assign]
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
