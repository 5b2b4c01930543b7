import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from disturb import STUDIES, Child, contents, differences, small_model
from lab import ROWS, Lab


@dataclass
class Undisturbed:
    lab: Lab
    file: Path
    contents: dict

    def finish(self, workspace, tolerance=1e-6, **options):
        """Runs the experiment to its end, which must be that of the undisturbed run. Returns the run."""
        child = Child(workspace, "run", self.file, **options)
        assert child.status() == 0, child.printed
        assert differences(contents(workspace), self.contents, tolerance) == {}
        return child


@pytest.fixture(scope="package")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    lab = Lab(folder, small_model(folder / "model", [prompt for prompt, _ in ROWS]))
    child = Child(lab.workspace, "run", file := lab.write(STUDIES))
    assert child.status() == 0, child.printed
    found = contents(lab.workspace)
    assert all(found[table] for table in ("activations", "artefacts", "judgements", "measurements", "findings"))
    return Undisturbed(lab, file, found)


@pytest.fixture(scope="package")
def interrupted(undisturbed):
    """A run that got Ctrl-C among its trials, and its workspace."""
    workspace = undisturbed.lab.folder / "interrupted"
    child = Child(workspace, "run", undisturbed.file).reach("intervention_outcomes")
    before = child.acknowledged
    child.until(lambda: child.acknowledged > before).signal(signal.SIGINT)
    return child, workspace


@pytest.fixture
def halfway(interrupted, tmp_path):
    return shutil.copytree(interrupted[1], tmp_path / "workspace")


@pytest.fixture
def finished(undisturbed, tmp_path):
    return shutil.copytree(undisturbed.lab.workspace, tmp_path / "workspace")
