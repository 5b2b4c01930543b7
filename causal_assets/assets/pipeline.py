"""The one object that the assets of a run share."""

import json
from pathlib import Path

from causal_assets.errors import CausalError
from causal_assets.spec.experiment import Experiment, parse_experiment, read_experiment
from causal_assets.store.store import Store
from causal_assets.studies.run import Run
from causal_assets.studies.session import Session
from causal_assets.studies.stages import STAGES


class Pipeline:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.error: BaseException | None = None
        self._done: list[str] = []

    def reach(self, asset: str) -> None:
        """Runs the stages up to an asset's. One materialized alone thus never builds on rows that are stale."""
        try:
            for name in list(STAGES)[len(self._done) : list(STAGES).index(asset) + 1]:
                if self.error:
                    raise self.error
                STAGES[name](self.session)
                self._done.append(name)
        except BaseException as error:
            self.error = error
            raise


def stored_session(run: Run, experiment: str) -> Session:
    """An experiment that has run before: as its file is now, or as it was stored if the file is gone."""
    spec, path = _stored_spec(run.store, experiment)
    return Session(run, spec, path)


def _stored_spec(store: Store, experiment: str) -> tuple[Experiment, Path | None]:
    for row in store.rows("select path, spec from experiments where experiment = ?", [experiment]):
        if row["path"] and (path := Path(row["path"])).is_file() and (spec := read_experiment(path)).name == experiment:
            return spec, path
        return parse_experiment(json.loads(row["spec"]), store.workspace.root, f"The stored '{experiment}'"), None
    raise CausalError(f"There is no experiment '{experiment}' in this workspace. Run its file with `causal run`.")
