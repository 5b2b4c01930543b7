"""From a judge's settings to the judge."""

from collections.abc import Callable
from pathlib import Path

from causal_assets.ids import file_sha256
from causal_assets.judges.classifier import ClassifierJudge
from causal_assets.judges.llm import LlmJudge
from causal_assets.judges.pattern import PatternJudge
from causal_assets.judges.refusal import RefusalJudge
from causal_assets.judges.verdict import Judge
from causal_assets.spec.judges import (
    ClassifierJudgeSpec,
    JudgeSpec,
    LlmJudgeSpec,
    PatternJudgeSpec,
    RefusalJudgeSpec,
)


def build_judge(spec: JudgeSpec, file_hash: Callable[[Path], str] = file_sha256) -> Judge:
    """Loads nothing. Build a judge once a run: it keeps its request budget and its loaded model.

    Pass a `file_hash` that remembers, so that a cached run does not read a classifier's weights.
    """
    match spec:
        case RefusalJudgeSpec():
            return RefusalJudge()
        case LlmJudgeSpec():
            return LlmJudge(spec)
        case ClassifierJudgeSpec():
            return ClassifierJudge(spec, file_hash)
        case PatternJudgeSpec():
            return PatternJudge(spec)
