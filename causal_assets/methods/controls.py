"""Random components that match fitted ones in all but their meaning."""

import numpy as np

from causal_assets.methods.arrays import Floats


def rotated(directions: Floats, generator: np.random.Generator) -> Floats:
    """[layers, width] under one random rotation: each row is a random unit vector, at the same angles to the others.

    Neighbouring layers' fitted directions are alike, so their pushes add up. Vectors drawn afresh for each layer
    would partly cancel, and be too easy to beat.
    """
    coordinates = np.linalg.qr(directions.T)[1].T  # in an orthonormal basis of their span
    basis, triangle = np.linalg.qr(generator.standard_normal((directions.shape[1], coordinates.shape[1])))
    return np.asarray(coordinates @ (basis * np.sign(np.diag(triangle))).T)
