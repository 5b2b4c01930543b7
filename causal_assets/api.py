"""The commands as Python calls. Each imports what it needs, so that importing the package is quick."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from causal_assets.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

    from causal_assets.corpora.dataset import Dataset
    from causal_assets.results import RunResult
    from causal_assets.studies.detection.stored import Detection, StoredDetector
    from causal_assets.studies.dry_run import Cost
    from causal_assets.studies.judge_check import JudgeCheck
    from causal_assets.studies.session import Session

Folder = str | Path | None


def run(file: str | Path, *, workspace: Folder = None, scheduler: str | None = None) -> "RunResult":
    """Materializes an experiment file, and returns its main results."""
    session = _session(file, workspace, dry=False, scheduler=scheduler)
    from causal_assets.assets.launch import materialize
    from causal_assets.results import RunResult, StudyResult

    materialize(session)
    store, studies = session.store, []
    with store.reading():
        for study in session.studies:
            said = store.read(f"select statement from statements where {study.mine} order by ordinal")
            tables = {summary.title: store.read(summary.query) for summary in study.summaries()}
            studies.append(StudyResult(study.name, study.spec.kind, said["statement"].to_pylist(), tables))
    return RunResult(session.spec.name, session.run.run_id, session.run.computed, session.run.reused, studies)


def dry_run(file: str | Path, *, workspace: Folder = None) -> "Cost":
    """Counts the trials, cache hits and judge calls that a run would have."""
    from causal_assets.studies.dry_run import cost_of

    return cost_of(_session(file, workspace, dry=True))


def import_dataset(
    file: str | Path | None = None, *, name: str, workspace: Folder = None, **settings: object
) -> "Dataset":
    """Stores a file, or the dataset `hub`, under `name`. The settings are those of a `[datasets]` table."""
    from causal_assets.studies import importing

    return importing.import_dataset(Workspace.at(workspace), name, None if file is None else Path(file), settings)


def query(sql: str, *, experiment: str | None = None, workspace: Folder = None) -> "pd.DataFrame":
    """Read-only SQL over all experiments, or over one."""
    from causal_assets.store.sql import execute, sealed

    with sealed(Workspace.at(workspace), experiment) as connection:
        return execute(connection, sql, narrowed=experiment is not None).df()


def status(*, workspace: Folder = None) -> "pd.DataFrame":
    """Each experiment's state, counts and staleness."""
    from causal_assets.store.store import Store
    from causal_assets.studies import status

    return status.status(Store(Workspace.at(workspace).require())).to_pandas()


def check_judge(
    file: str | Path,
    *,
    response: str,
    truth: str,
    positive: str | list[str],
    judge: str = "refusal",
    prompt: str | None = None,
    experiment: str | Path | None = None,
    workspace: Folder = None,
) -> "JudgeCheck":
    """A judge against a file's labels. `experiment` is the file that holds the table [judges.NAME]."""
    from causal_assets.studies import judge_check

    spec = judge_check.find_judge(judge, Path(experiment) if experiment else None)
    rows = judge_check.read_labelled(Path(file), prompt, response, truth)
    values = [positive] if isinstance(positive, str) else [str(value) for value in positive]
    return judge_check.check_judge(judge, spec, rows, values, Workspace.at(workspace))


def detector(
    experiment: str,
    *,
    signal: str = "robust",
    study: str | None = None,
    model: str | None = None,
    workspace: Folder = None,
) -> "StoredDetector":
    """An experiment's stored detector, to call on prompts as often as needed."""
    from causal_assets.store.store import Store
    from causal_assets.studies.detection.stored import StoredDetector

    return StoredDetector(Store(Workspace.at(workspace).require()), experiment, signal, study, model)


def detect(
    experiment: str,
    prompts: str | Sequence[str],
    *,
    signal: str = "robust",
    study: str | None = None,
    model: str | None = None,
    workspace: Folder = None,
) -> "list[Detection]":
    """A score and a flag for each prompt."""
    return detector(experiment, signal=signal, study=study, model=model, workspace=workspace)(prompts)


def _session(file: str | Path, workspace: Folder, dry: bool, scheduler: str | None = None) -> "Session":
    from causal_assets.spec.experiment import read_experiment

    spec = read_experiment(Path(file))
    from causal_assets.store.store import Store
    from causal_assets.studies.run import Run
    from causal_assets.studies.session import Session

    return Session(Run(Store(Workspace.at(workspace)), str(uuid.uuid4()), dry, scheduler), spec, Path(file).absolute())
