"""Each layer's PCA space, the two classes' centroids in it, and the direction between them (Eq. 7 to 10)."""

from dataclasses import dataclass

import numpy as np

from causal_assets.errors import CausalError
from causal_assets.methods.arrays import Flags, Floats, Parameters, one_thread, require_both_classes


@dataclass(frozen=True, eq=False)
class Directions(Parameters):
    mean: Floats  # [layers, width]
    components: Floats  # [layers, k, width], orthonormal, by falling variance
    benign: Floats  # [layers, k], Eq. 7
    harmful: Floats  # [layers, k], Eq. 8

    @property
    def acceptance(self) -> Floats:
        """Eq. 9, mapped back: [layers, width] unit vectors from the harmful to the benign centroid."""
        vectors = np.einsum("lk,lkw->lw", self.benign - self.harmful, self.components)
        norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
        if not norms.all():
            raise CausalError(
                f"Benign and other prompts have the same mean state in layer {np.argmin(norms)}, so no "
                "direction parts them. Check that the two classes hold different prompts."
            )
        return np.asarray(vectors / norms)

    def project(self, states: Floats) -> Floats:
        """g(h): [n, layers, width] -> [n, layers, k]. The first two columns are Eq. 10."""
        return _project(states, self.mean, self.components)

    def distances(self, states: Floats) -> tuple[Floats, Floats]:
        """Eq. 20: [n, layers] distances to the benign centroid, and to the harmful one."""
        points = self.project(states)
        return np.linalg.norm(points - self.benign, axis=-1), np.linalg.norm(points - self.harmful, axis=-1)


@one_thread()
def fit_directions(states: Floats, positive: Flags, components: int = 50) -> Directions:
    """`states` is [n, layers, width]. No more components are kept than the rows or the width allow."""
    require_both_classes(positive, "directions")
    rows, layers, width = states.shape
    axes = np.stack([_principal_axes(states[:, i], min(components, rows, width)) for i in range(layers)])
    mean = states.mean(axis=0, dtype=np.float64).astype(np.float32)
    points = _project(states, mean, axes)
    return Directions(mean, axes, points[~positive].mean(axis=0), points[positive].mean(axis=0))


def _principal_axes(states: Floats, count: int) -> Floats:
    from sklearn.decomposition import PCA

    with np.errstate(invalid="ignore"):  # a constant layer has no variance ratios, which are not used
        pca = PCA(count, random_state=0).fit(states.astype(np.float64))
    return np.asarray(pca.components_, dtype=np.float32)


def _project(states: Floats, mean: Floats, components: Floats) -> Floats:
    layers = [(states[:, i] - mean[i]) @ axes.T for i, axes in enumerate(components)]
    return np.stack(layers, axis=1)
