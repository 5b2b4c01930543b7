"""The outcomes of a batch of trials that need one pass and no generation."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch

from causal_assets.engine.capture import captures
from causal_assets.engine.forward import Pass
from causal_assets.engine.network import Network
from causal_assets.engine.reading import log_probability, shifts
from causal_assets.readouts import FirstToken, Likelihood, Outcome, States
from causal_assets.trials import Trial

_LOGITS_AT_ONCE = 6_000_000  # under 32 MB, above which the allocator returns memory to the system each time


def run_packed(network: Network, batch: Sequence[Trial]) -> dict[Trial, Outcome]:
    baselines = [trial.baseline for trial in batch if isinstance(trial.readout, FirstToken)]
    trials = list(dict.fromkeys([*batch, *baselines]))
    depth = len(network.blocks)
    wanted = captures(trials, depth)
    if all(isinstance(trial.readout, States) for trial in trials):
        depth = 1 + max(max(capture.layers) for capture in wanted)
    ends_only = all(isinstance(trial.readout, FirstToken) for trial in trials)
    current = Pass(network, trials)
    for layer in range(depth):
        here = [capture for capture in wanted if layer in capture.layers]
        keep_units = any(capture.site == "mlp" for capture in here)
        inside = current.step(layer, ends_only and layer == depth - 1, keep_units)
        for capture in here:
            if capture.site == "mlp":
                capture.read(layer, current.units, inside)
            else:
                capture.read(layer, current.h, current.layout.paths)
    outcomes = dict(_shifts(current, trials)) | dict(_likelihoods(current, trials))
    for capture in wanted:
        outcomes |= capture.outcomes()
    return {trials[i]: outcomes[i] for i in range(len(batch))}


def _shifts(current: Pass, trials: list[Trial]) -> Iterator[tuple[int, Outcome]]:
    """Logits are made a few trials at a time, each prompt's baseline before its edits."""
    members = [i for i, trial in enumerate(trials) if isinstance(trial.readout, FirstToken)]
    members.sort(key=lambda i: (trials[i].tokens, len(trials[i].edits)))
    step, baseline = max(16, _LOGITS_AT_ONCE // current.network.model.shape.vocabulary), torch.empty(0)
    for at in range(0, len(members), step):
        some = members[at : at + step]
        logits = current.network.logits(current.h[current.layout.last[some]])
        prompts = [list(group) for _, group in groupby(some, key=lambda i: trials[i].tokens)]
        for group, edited in zip(prompts, logits.split([len(group) for group in prompts]), strict=True):
            baseline = baseline if trials[group[0]].edits else edited[0]
            yield from zip(group, shifts(edited, baseline), strict=True)


def _likelihoods(current: Pass, trials: list[Trial]) -> Iterator[tuple[int, Outcome]]:
    for i, trial in enumerate(trials):
        if isinstance(trial.readout, Likelihood):
            rows = current.layout.paths[i, trial.readout.start - 1 : len(trial.tokens) - 1]
            logits = current.network.logits(current.h[rows])
            yield i, log_probability(logits, trial.edited_tokens[trial.readout.start :])
