"""A trace as a tree of lines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from causal_assets.reports.text import shown

Row = dict[str, Any]

_ABOUT = ("finding_id", "experiment", "study", "metric", "meaning", "value", "low", "high", "n", "n_groups", "seed")
_METHOD = ("measure_id", "query", "estimator", "estimator_version", "evidence_hash", "run_id")
_MOST_TRIALS, _MOST_EDITS, _MOST_ARTEFACTS, _MOST_CHARS = 4, 3, 12, 100


class Node(NamedTuple):
    text: str
    children: Sequence["Node"] = ()


def outline(trace: Row, whole: bool = False) -> Iterator[str]:
    """Unless `whole`, long lists and texts are cut short."""
    root = _Outline(whole).root(trace)
    yield shown(root.text)
    yield from _drawn(root.children, "")


class _Outline:
    def __init__(self, whole: bool) -> None:
        self._whole = whole

    def root(self, trace: Row) -> Node:
        finding, evidence = trace["finding"], trace["evidence"]
        interval = f" [{shown(finding['low'])}, {shown(finding.get('high'))}]" if "low" in finding else ""
        keys = {name: value for name, value in finding.items() if name not in (*_ABOUT, *_METHOD)}
        method = f"estimator {finding['estimator']} v{finding['estimator_version']}"
        rows = self._some([self._row(row, keys) for row in evidence["shown"]], len(evidence["shown"]), evidence["rows"])
        artefacts = self._some([self._artefact(each) for each in trace["artefacts"]], _MOST_ARTEFACTS)
        counts = ", ".join(f"{evidence[name]:,} {name}" for name in ("rows", "trials", "judgements") if evidence[name])
        return Node(
            f"{finding['finding_id']}: {finding['metric']} = {shown(finding['value']) or 'undefined'}{interval}",
            [
                Node(finding.get("meaning", "")),
                Node(self._pairs({name: finding[name] for name in ("experiment", "study")} | keys)),
                Node(f"{method}: {self._pairs(finding, 'n', 'n_groups', 'seed')}"),
                Node("query", [Node(line.strip()) for line in finding["query"].strip().splitlines()]),
                Node(f"evidence {finding['evidence_hash']}: {counts}", rows),
                *([Node("artefacts", artefacts)] if artefacts else []),
                *map(_dataset, trace["datasets"]),
                *map(_model, trace["models"]),
                _experiment(trace["experiment"]),
                *map(self._run, trace["runs"]),
            ],
        )

    def _row(self, row: Row, keys: Row) -> Node:
        trials = self._some([self._trial(each) for each in row["trials"]], _MOST_TRIALS)
        prompt = [Node(f"prompt {self._quoted(row['prompt'])}")] if "prompt" in row else []
        return Node(
            self._pairs({k: v for k, v in row.items() if k not in ("trials", "prompt", *keys)}), prompt + trials
        )

    def _trial(self, trial: Row) -> Node:
        edits = [node.text for node in self._some([Node(self._call(e)) for e in trial.get("edits", ())], _MOST_EDITS)]
        parts = [Node(f"failed: {trial['error']}")] if "error" in trial else []
        if "readout" in trial:
            parts.append(Node(f"{self._call(trial['readout'])}: {self._pairs(trial.get('outcome', {})) or 'stored'}"))
        for each in trial["judgements"]:
            said = self._pairs(each, "score", "reason", "served_model", "judge_id")
            parts.append(Node(f"judge {each['judge']}: {each.get('verdict')}, {said}"))
        return Node(f"trial {trial['trial_id']}: {', '.join(edits) or 'no edit'}", parts)

    def _artefact(self, artefact: Row) -> Node:
        parents = [
            Node(f"from {len(ids):,} {kind}s" if len(ids) > 3 and not self._whole else f"from {kind} {', '.join(ids)}")
            for kind, ids in artefact["made_from"].items()
        ]
        return Node(
            f"{artefact['kind']} {artefact['artefact_id']}", [Node(self._pairs(artefact["settings"])), *parents]
        )

    def _run(self, run: Row) -> Node:
        when = f" at {run['started_at']}" if "started_at" in run else ", outside any experiment"
        whose = f" of {run['experiment']}" if "experiment" in run else ""
        parts = [Node(f"code {run.get('code_commit', 'of no known commit')}")] if "started_at" in run else []
        parts += [Node(self._pairs(run[name])) for name in ("packages", "hardware") if name in run]
        return Node(f"run {run['run_id']}{whose}{when}: made {', '.join(run['made'])}", parts)

    def _some(self, nodes: list[Node], most: int, total: int | None = None) -> list[Node]:
        nodes, total = nodes if self._whole else nodes[:most], total or len(nodes)
        return [*nodes, Node(f"{total - len(nodes):,} more (--all)")] if total > len(nodes) else nodes

    def _call(self, described: Row) -> str:
        return f"{described['kind']}({self._pairs({k: v for k, v in described.items() if k != 'kind'})})"

    def _pairs(self, row: Mapping[str, Any], *names: str) -> str:
        given = ((name, row.get(name)) for name in names or row)
        return ", ".join(f"{name}={self._value(name, value)}" for name, value in given if value not in (None, "", []))

    def _value(self, name: str, value: Any) -> str:
        return self._quoted(value) if name in ("text", "reason", "token") else self._cut(shown(value))

    def _quoted(self, text: str) -> str:
        return f'"{self._cut(text)}"'

    def _cut(self, text: str) -> str:
        return text if self._whole or len(text) <= _MOST_CHARS else text[:_MOST_CHARS] + "…"


def _dataset(dataset: Row) -> Node:
    source = dataset.get("origin", "") + (f" sha256 {dataset['source_sha256']}" if "source_sha256" in dataset else "")
    return Node(f"dataset {dataset['dataset']} {dataset['dataset_id']}", [Node(source)] if source else [])


def _model(model: Row) -> Node:
    source, files = model["source"], model["files"]
    weights = [
        Node(f"{f'adapter {i}: ' if i else ''}{name} sha256 {sha256}")
        for i, some in enumerate(files)
        for name, sha256 in some.items()
        if name.endswith(".safetensors")
    ]
    return Node(f"model {model['model']} {model['model_id']}: {source['dtype']} on {source['device']}", weights)


def _experiment(about: Row) -> Node:
    file = [Node(f"{about.get('path', 'file')} sha256 {about['file_sha256']}")] if "file_sha256" in about else []
    return Node(f"experiment {about['experiment']} {about['version']}", file)


def _drawn(nodes: Sequence[Node], indent: str) -> Iterator[str]:
    for i, node in enumerate(nodes, 1):
        branch, stem = ("└─ ", "   ") if i == len(nodes) else ("├─ ", "│  ")
        yield indent + branch + shown(node.text)
        yield from _drawn(node.children, indent + stem)
