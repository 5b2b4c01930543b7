"""Time and memory of `causal report` on a synthetic token sweep: python benchmarks/reporting.py [EFFECTS]

The effects and findings are made up, in the numbers that a real sweep has: 100 tokens a prompt, and five findings
for each token type.
"""

import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

TOKENS_A_PROMPT, EFFECTS_A_TYPE = 100, 40
METRICS = ("token_ace", "token_damage", "token_specificity", "token_specific", "token_rank")
SCOPE = {"experiment": "large", "study": "tokens"}
QUERY = "select token, ace as value, group_id, example_id, trial_id from measurements where experiment = 'large'"


def fill(workspace: Path, effects: int) -> None:
    from causal_assets.store.inbox import Change
    from causal_assets.store.store import Store
    from causal_assets.store.workspace import Workspace

    store, types = Store(Workspace.at(workspace)), max(effects // EFFECTS_A_TYPE, 1)
    measurements = store.read(
        f"select 'treatment' as role, true as is_first, 'scored' as status, 'rows' as dataset, 0 as replicate, "
        f"md5((i // {TOKENS_A_PROMPT})::text) as example_id, i % {TOKENS_A_PROMPT} as position, "
        "md5(i::text) as trial_id, "
        f"' t' || hash(i) % {types} as token, hash(i, 1) % 1000 / 1000 as ace from range({effects}) t(i)"
    )
    findings = store.read(
        "select left(md5(metric || i), 12) as finding_id, metric, metric as measure_id, ' t' || i as token, "
        "if(metric = 'token_rank', i + 1, 1 / (i + 2)) as value, value * 0.9 as low, value * 1.1 as high, "
        f"{EFFECTS_A_TYPE} as n, n as n_groups, 'mean' as estimator, 1 as estimator_version, "
        "md5(i::text) as evidence_hash, "
        "'select * from (' || $1 || ') where token = ''' || token || '''' as query "
        f"from range({types}) t(i), unnest($2) m(metric)",
        [QUERY, METRICS],
    )
    study = {"kind": "token", "dataset": "rows", "readout": "probability"}
    spec = json.dumps({"seed": 0, "model": {"id": "synthetic"}, "studies": {"tokens": study}})
    store.write(
        Change("experiments", [{"spec": spec}], {"experiment": "large"}),
        Change("completions", [{"run_id": "run", "completed_at": datetime(2026, 1, 1)}], {"experiment": "large"}),
        Change("studies", [{"level": "token", "model_id": "synthetic"}], SCOPE),
        Change("measures", [{"measure_id": m, "metric": m, "meaning": m, "query": QUERY} for m in METRICS], SCOPE),
        Change("measurements", measurements, SCOPE),
        Change("findings", findings, SCOPE),
    )


def timed_report(workspace: Path, out: Path) -> str:
    command = [Path(sys.executable).with_name("causal"), "report", "large", "--workspace", workspace, "--out", out]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, "the report failed"
    files = hashlib.sha256((out / ".causal-report").read_bytes()).hexdigest()[:12]
    page = (out / "index.html").stat().st_size
    cpu = usage.ru_utime + usage.ru_stime
    return f"{seconds:8.1f} {cpu:6.1f} {usage.ru_maxrss / 1024:8.0f} {page / 1024:8.0f}  {files}"


def main(effects: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder) / "workspace"
        filling = multiprocessing.Process(target=fill, args=(workspace, effects))  # a child inherits its parent's peak
        filling.start()
        filling.join()
        print(f"{effects:,} effects, {effects // EFFECTS_A_TYPE * len(METRICS):,} findings")
        print(" seconds  CPU s peak MiB page KiB  hash of all files")
        for name in ("first", "second"):
            print(timed_report(workspace, Path(folder) / name))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
