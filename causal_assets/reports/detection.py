"""Paper 1's Tables III to VI: detectors, beside baselines that read only the text."""

from collections.abc import Iterable, Sequence
from typing import get_args

from causal_assets.reports.contents import Finding, Study, records
from causal_assets.reports.parts import Entry, Labels, Number, Section, Style, Table, pivot
from causal_assets.reports.published import beside
from causal_assets.spec.detection import Signal
from causal_assets.store.connection import Connection

_FUSIONS = ("token+layer", "representation+neuron", "all")
_PLACES = {signal: i for i, signal in enumerate(dict.fromkeys(("neuron", "layer", "token", *get_args(Signal))))}
_STUBS = ("Task", "Dataset")
_BY_SIGNAL: dict[str, tuple[str, Style, str]] = {
    "f1": ("Table III. F1", "fixed", "It needs both classes."),
    "dsr": ("Table IV. Detection success rate", "percent", "Flagging everything scores 100%: see the false positives."),
    "fpr": ("False positive rate", "percent", ""),
}


def section(connection: Connection, studies: Sequence[Study]) -> Section:
    chosen = [study for study in studies if study.level == "detection"]
    baselines = {row["signal"] for row in records(connection, "select signal from detector_models where is_baseline")}
    tables = [
        *beside(_by_signal(chosen, baselines, "f1", "table-iii"), "table-iii"),
        *beside(_by_signal(chosen, baselines, "dsr", "table-iv"), "table-iv"),
        *_by_signal(chosen, baselines, "fpr", "false-positives"),
        *beside(_fusions(chosen), "table-v"),
        *beside(_times(chosen), "table-vi"),
    ]
    note = "Classifiers on causal signals, tested on unseen groups of prompts. The text-only baselines use no model."
    return Section("Detection", note, tables=tables)


def _by_signal(studies: Sequence[Study], baselines: set[str], metric: str, name: str) -> list[Table]:
    title, style, remark = _BY_SIGNAL[metric]
    entries = (
        Entry((_task(study), found["dataset"]), _column(study, found, baselines), Number(found, style))
        for study in studies
        for found in _in_order(study.found(metric))
        if found["signal"] not in _FUSIONS
    )
    return pivot(name, title, f"{studies[0].meaning(metric)} {remark}".strip() if studies else "", _STUBS, entries)


def _fusions(studies: Sequence[Study]) -> list[Table]:
    entries = (
        Entry(
            (_task(study), found["dataset"], found["signal"].replace("+", " + ")),
            (study.experiment.base, metric.upper()),
            Number(found, style),
        )
        for study in studies
        for metric, (_, style, _) in _BY_SIGNAL.items()
        for found in _in_order(study.found(metric))
        if found["signal"] in _FUSIONS
    )
    note = "One classifier on the features of several signals."
    return pivot("table-v", "Table V. Fused signals", note, (*_STUBS, "Fusion"), entries)


def _times(studies: Sequence[Study]) -> list[Table]:
    entries = (
        Entry((found["signal"],), (study.experiment.base, study.title), Number(found))
        for study in studies
        for found in _in_order(study.found("seconds_per_input"))
    )
    note = "Timed without the cache, on the machine that first fitted each detector."
    return pivot("table-vi", "Table VI. Seconds per prompt", note, ("Signal",), entries)


def _task(study: Study) -> str:
    """As in the paper, a backdoored model stands in the column of the model that it was made from."""
    return study.name + (f" ({study.experiment.plant})" if study.experiment.plant else "")


def _column(study: Study, found: Finding, baselines: set[str]) -> Labels:
    return study.experiment.base, "Text only" if found["signal"] in baselines else "Signal", found["signal"]


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda found: (found["dataset"] or "", _PLACES.get(found["signal"], len(_PLACES))))
