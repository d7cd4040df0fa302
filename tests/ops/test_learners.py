"""k-means, the lasso and the SVM against scikit-learn: alone, under jit and under vmap."""

from functools import partial

import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LassoLars
from sklearn.svm import LinearSVC

from bioml import ops
from bioml.runtime.compiling import tuned_jit


def test_kmeans_ends_where_lloyds_algorithm_stands_still(rng):
    sets = (rng.normal(size=(2, 300, 4)) + 1000).astype(np.float32)
    both = jax.jit(jax.vmap(partial(ops.kmeans, jax.random.key(0), clusters=7)))(sets)
    for points, centres, labels, inertia in zip(sets, *both[:3], strict=True):
        reference = KMeans(7, init=np.float64(centres), n_init=1).fit(np.float64(points))
        np.testing.assert_allclose(centres, reference.cluster_centers_, atol=1e-3)
        np.testing.assert_array_equal(labels, reference.labels_)
        assert inertia == pytest.approx(reference.inertia_, rel=1e-3)
        assert inertia < 1.1 * KMeans(7, n_init=5, random_state=0).fit(points).inertia_
    assert both.converged.all()


def test_kmeans_takes_fewer_distinct_points_than_clusters():
    found = ops.kmeans(jax.random.key(1), np.repeat([[0.0, 1], [5, 5]], 4, axis=0), clusters=3)
    assert found.inertia == pytest.approx(0, abs=1e-6)
    assert np.isfinite(found.centres).all()


@pytest.mark.parametrize(("size", "atoms", "penalty"), [(9, 200, 0.02), (3, 2, 0.3), (5, 40, 1.0)])
def test_lasso_reaches_the_least_objective(size, atoms, penalty, rng):
    dictionary = rng.normal(size=(atoms, size)) + 1.5  # Alike, as the atoms of pixels are.
    dictionary[-1] = dictionary[0] if atoms > 2 else dictionary[-1]
    signals = rng.normal(size=(2, 20, size))
    signals[0, 0] = 0
    solve = partial(ops.lasso, dictionary=dictionary, penalty=penalty)
    codes = tuned_jit(jax.vmap(solve))(signals)
    assert codes.converged.all()
    found = np.array(jax.vmap(lambda c: c.dense(atoms))(codes)).reshape(-1, atoms)
    signals = signals.reshape(-1, size)
    reference = LassoLars(penalty / size, fit_intercept=False).fit(
        dictionary[:-1].T if atoms > 2 else dictionary.T, signals.T
    )

    def objective(weights):
        rebuilt = weights @ dictionary[: weights.shape[1]]
        return np.sum((signals - rebuilt) ** 2, axis=1) / 2 + penalty * np.abs(weights).sum(axis=1)

    np.testing.assert_allclose(objective(found), objective(reference.coef_), rtol=1e-3, atol=1e-7)


def test_lasso_says_when_it_ran_out_of_iterations(rng):
    codes = ops.lasso(rng.normal(size=(5, 3)), rng.normal(size=(9, 3)), penalty=0.01, iterations=1)
    assert not codes.converged.any()


@pytest.mark.parametrize("cost", [0.05, 10.0])
def test_svm_is_liblinears(cost, rng):
    sets = rng.normal(size=(2, 200, 6))
    labels = sets @ rng.normal(size=6) + rng.normal(size=(2, 200)) > 0.7
    both = jax.jit(jax.vmap(partial(ops.fit_svm, cost=cost)))(sets, labels)
    for points, positive, weights, bias in zip(sets, labels, *both[:2], strict=True):
        reference = LinearSVC(C=cost, tol=1e-9).fit(points, positive)
        np.testing.assert_allclose(
            [*weights, bias], [*reference.coef_[0], *reference.intercept_], atol=2e-3
        )
    assert both.converged.all()
