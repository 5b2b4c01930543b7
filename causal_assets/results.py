"""What a finished run hands back."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class StudyResult:
    name: str
    kind: str
    statements: list[str]
    tables: dict[str, pa.Table]  # by title


@dataclass(frozen=True)
class RunResult:
    experiment: str
    run_id: str
    trials_computed: int
    trials_reused: int
    studies: list[StudyResult]
