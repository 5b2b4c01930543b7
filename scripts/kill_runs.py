"""Kills runs at random moments, and checks that nothing is lost or doubled and that they end as an undisturbed run.

python scripts/kill_runs.py [--kills 50] [--seed 0] [--signal KILL|INT]
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from disturb import PHASES, STUDIES, Child, contents, differences, later_release, small_model
from lab import ROWS, Lab

from causal_assets.store.sql import sealed
from causal_assets.store.workspace import Workspace

EVERY_ASSET = f"""{STUDIES}
[studies.neurons]
kind = "neuron"
dataset = "rows"
z = 1.5

[studies.features]
kind = "sae"
dataset = "rows"
layers = [1]
strategies = ["linkage"]
max_new_tokens = 3
saes.train = {{ features = 96, active = 6, steps = 40, batch_size = 64, learning_rate = 0.02, max_tokens = 300 }}

[studies.detector]
kind = "detection"
train = ["rows"]
signals = ["representation"]
"""


def undisturbed(lab, file):
    """The seconds that each phase takes, and the result."""
    child, seconds = Child(lab.workspace, "run", file), Counter()
    while child.process.is_alive():
        phase, began = child.phase, time.monotonic()
        child.until(lambda: child.phase != phase)  # noqa: B023
        seconds[phase] += time.monotonic() - began
    assert child.status() == 0, child.printed
    return seconds, contents(lab.workspace)


def stored_trials(workspace):
    """Counted in a copy, so that recovery is left to the next run."""
    if not (workspace / "causal.duckdb").exists():
        return 0
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(workspace, Path(folder, "copy"))
        with sealed(Workspace.at(copy)) as connection:
            rows, distinct = connection.execute("select count(*), count(distinct trial_id) from trials").fetchone()
    assert rows == distinct, "a trial is stored twice"
    return rows


class Ordeal:
    def __init__(self, folder, seed, number):
        self.lab = Lab(folder, small_model(folder / "model", [prompt for prompt, _ in ROWS]))
        self.file, self.random, self.number = self.lab.write(EVERY_ASSET), random.Random(seed), number
        self.seconds, self.wanted = undisturbed(self.lab, self.file)
        self.landed = Counter()

    def strike(self, child, phase):
        child.reach(phase)
        time.sleep(self.random.uniform(0, self.seconds[phase]))
        phase, status = child.phase, child.signal(self.number)
        assert status in (0, 130, -self.number) and "Traceback" not in child.printed, child.printed
        self.landed[phase] += status != 0

    def life(self, workspace, phases):
        """One workspace: a kill in each of the phases, a run to the end, a kill in an upgrade, and that upgrade."""
        stored = 0
        for phase in phases:
            self.strike(child := Child(workspace, "run", self.file), phase)
            before, stored = stored, stored_trials(workspace)
            assert stored >= before + child.acknowledged, f"acknowledged trials were lost in {child.phase}"
        self.finish(Child(workspace, "run", self.file))
        self.finish(Child(workspace, "verify", "first"))
        later = partial(later_release, workspace.parent / "later")
        self.strike(Child(workspace, "status", setup=later), "migration")
        self.finish(Child(workspace, "status", setup=later))
        assert not (unequal := differences(contents(workspace), self.wanted)), unequal

    def finish(self, child):
        assert child.status() == 0, child.printed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--signal", choices=("KILL", "INT"), default="KILL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ordeal, lives = Ordeal(Path(folder), options.seed, signal.Signals[f"SIG{options.signal}"]), 0
        while (left := options.kills - ordeal.landed.total()) > 0:
            phases = sorted(ordeal.random.sample(PHASES[1:], min(left - 1, 12)), key=PHASES.index)
            ordeal.life(Path(folder, f"workspace-{lives}"), phases)
            lives += 1
    for phase in PHASES:
        print(f"{phase:24}{ordeal.landed[phase]:4}")
    print(f"{ordeal.landed.total()} kills in {lives} workspaces of {len(ordeal.wanted['trials']):,} trials each.")
    print("Nothing was lost or doubled, and each ended equal to the undisturbed run.")


if __name__ == "__main__":
    main()
