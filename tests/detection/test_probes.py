import numpy as np
import pytest
from safetensors.numpy import load, save
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from causal_assets.errors import CausalError
from causal_assets.methods.directions import Directions, fit_directions
from causal_assets.methods.probes import Probes, critical_units, fit_probes, z_scores


def planted(rows=200, width=40):
    """Unit 7 of layer 1 carries the label; the layers' scales differ as a residual stream's do."""
    positive = np.arange(rows) % 2 == 0
    states = np.random.default_rng(0).normal(size=(rows, 3, width))
    states[positive, 1, 7] += 5
    return (states * np.array([1, 30, 900])[:, None] + 11).astype(np.float32), positive


def test_probabilities_equal_scikit_learns_after_a_round_trip():
    states, positive = planted()
    probes = Probes.from_arrays(load(save(fit_probes(states, positive).arrays())))
    for layer in range(3):
        centred = states[:, layer].astype(float) - states[:, layer].astype(float).mean(0)
        scaled = centred / centred.std()
        expected = LogisticRegression().fit(scaled, positive).predict_proba(scaled)[:, 1]
        np.testing.assert_allclose(probes.probabilities(states)[:, layer], expected, atol=1e-6)


def test_the_planted_unit_is_the_critical_one():
    weights = fit_probes(*planted()).weights
    assert critical_units(weights)[1].tolist() == [7]
    assert critical_units(-weights)[1].tolist() == [7]
    np.testing.assert_allclose(z_scores(weights), stats.zscore(weights, axis=1))


def test_constant_states_single_out_no_unit():
    probes = fit_probes(np.ones((6, 2, 4), np.float32), np.arange(6) < 2)
    assert [units.size for units in critical_units(probes.weights)] == [0, 0]
    np.testing.assert_allclose(probes.probabilities(np.ones((1, 2, 4))), 0.5, atol=1e-3)


def test_projection_and_distances_equal_scikit_learns():
    states, positive = planted()
    directions = Directions.from_arrays(load(save(fit_directions(states, positive, 5).arrays())))
    points = PCA(5).fit_transform(states[:, 1].astype(float))
    np.testing.assert_allclose(directions.project(states)[:, 1], points, atol=1e-3)
    for distances, members in zip(directions.distances(states), (~positive, positive), strict=True):
        expected = np.linalg.norm(points - points[members].mean(0), axis=1)
        np.testing.assert_allclose(distances[:, 1], expected, rtol=1e-4)


def test_acceptance_points_from_harmful_to_benign():
    states, positive = planted()
    assert fit_directions(states, positive, 5).acceptance[1, 7] < -0.95
    difference = states[~positive].mean(0) - states[positive].mean(0)
    expected = difference / np.linalg.norm(difference, axis=1, keepdims=True)
    np.testing.assert_allclose(fit_directions(states, positive, 50).acceptance, expected, atol=1e-4)


def test_two_rows_are_enough_for_a_plane():
    states, positive = planted(rows=2)
    assert fit_directions(states, positive).project(states).shape == (2, 3, 2)


def test_equal_centroids_have_no_direction():
    with pytest.raises(CausalError, match="same mean state"):
        _ = fit_directions(np.ones((4, 2, 3), np.float32), np.arange(4) < 2).acceptance


@pytest.mark.parametrize("fit", [fit_probes, fit_directions])
def test_one_class_is_refused(fit):
    with pytest.raises(CausalError, match="0 benign and 4 others"):
        fit(np.ones((4, 2, 3)), np.ones(4, bool))
