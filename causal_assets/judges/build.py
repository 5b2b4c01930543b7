"""From a judge's settings to the judge."""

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


def build_judge(spec: JudgeSpec) -> Judge:
    """Loads nothing. Build a judge once a run: it keeps its request budget and its loaded model."""
    match spec:
        case RefusalJudgeSpec():
            return RefusalJudge()
        case LlmJudgeSpec():
            return LlmJudge(spec)
        case ClassifierJudgeSpec():
            return ClassifierJudge(spec)
        case PatternJudgeSpec():
            return PatternJudge(spec)
