"""Reading hidden states out of a pass, layer by layer."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from causal_assets.engine.layout import Ints
from causal_assets.engine.reading import activations, read_positions
from causal_assets.interventions import Site
from causal_assets.readouts import Outcome, Pooling, States
from causal_assets.trials import Trial


class Capture:
    """The trials of a batch that read one site at the same layers with the same pooling."""

    def __init__(self, site: Site, layers: tuple[int, ...], pooling: Pooling, spans: dict[int, range]) -> None:
        self.site, self.layers, self.pooling, self.trials = site, layers, pooling, list(spans)
        self._sizes = [len(span) for span in spans.values()]
        self._where = (
            np.repeat(self.trials, self._sizes),
            np.concatenate([list(span) for span in spans.values()]),
        )
        self._read: dict[int, Tensor] = {}

    def read(self, layer: int, states: Tensor, paths: Ints) -> None:
        states, rows = states.float(), torch.as_tensor(paths[self._where], device=states.device)
        if self.pooling in ("last", "none"):
            self._read[layer] = states[rows].cpu()
        else:
            starts = torch.as_tensor(np.cumsum([0, *self._sizes[:-1]]), device=states.device)
            self._read[layer] = torch.nn.functional.embedding_bag(rows, states, starts, mode=self.pooling).cpu()

    def outcomes(self) -> dict[int, Outcome]:
        values = torch.stack([self._read.pop(layer) for layer in self.layers])  # [layers, rows, width]
        parts = values.split(self._sizes, dim=1) if self.pooling == "none" else values.unbind(dim=1)
        return {trial: activations(part.contiguous()) for trial, part in zip(self.trials, parts, strict=True)}


def captures(trials: list[Trial], depth: int) -> list[Capture]:
    spans: dict[tuple[Site, tuple[int, ...], Pooling], dict[int, range]] = defaultdict(dict)
    for i, trial in enumerate(trials):
        if isinstance(readout := trial.readout, States):
            key = (readout.site, readout.layers or tuple(range(depth)), readout.pooling)
            spans[key][i] = read_positions(readout, len(trial.tokens))
    return [Capture(*key, members) for key, members in spans.items()]
