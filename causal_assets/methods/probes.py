"""One logistic probe a layer (Eq. 4), and the units that its weights single out (Eq. 13).

Eq. 4 weighs raw activations, so units are not standardized: dividing each by its own spread would change
which weights stand out. A layer is only centred and divided by one number while it is fitted. That gives
the L2 penalty the same force in every layer, though residual norms grow a thousandfold with depth.
"""

from dataclasses import dataclass

import numpy as np

from causal_assets.methods.arrays import Flags, Floats, Indices, Parameters, one_thread, require_both_classes, sigmoid


@dataclass(frozen=True, eq=False)
class Probes(Parameters):
    weights: Floats  # [layers, width], on raw activations
    biases: Floats  # [layers]

    def probabilities(self, states: Floats) -> Floats:
        """Eq. 4: [n, layers, width] -> [n, layers], each layer's probability of the positive class."""
        return sigmoid(np.einsum("nlw,lw->nl", states, self.weights) + self.biases)


@one_thread()
def fit_probes(states: Floats, positive: Flags, seed: int = 0) -> Probes:
    """`states` is [n, layers, width]. The two classes weigh the same, whatever their sizes."""
    require_both_classes(positive, "probes")
    fits = [_fit_layer(states[:, layer], positive, seed) for layer in range(states.shape[1])]
    return Probes(np.stack([weights for weights, _ in fits]), np.array([bias for _, bias in fits]))


def _fit_layer(states: Floats, positive: Flags, seed: int) -> tuple[Floats, float]:
    from sklearn.linear_model import LogisticRegression

    mean = states.mean(axis=0, dtype=np.float64)
    centred = states - mean
    scale = float(centred.std()) or 1.0
    probe = LogisticRegression(class_weight="balanced", max_iter=2000, random_state=seed)
    weights = probe.fit(centred / scale, positive).coef_[0] / scale
    return weights, float(probe.intercept_[0] - weights @ mean)


def z_scores(weights: Floats) -> Floats:
    """Each weight's distance from its layer's mean weight, in standard deviations; 0 if all are equal."""
    spread = weights.std(axis=-1, keepdims=True)
    return np.asarray((weights - weights.mean(axis=-1, keepdims=True)) / np.where(spread > 0, spread, 1.0))


def critical_units(weights: Floats, threshold: float = 2.5) -> list[Indices]:
    """Eq. 13's N_critical: for each layer of [layers, width], the units with |z| above the threshold."""
    return [np.flatnonzero(np.abs(layer) > threshold) for layer in z_scores(weights)]
