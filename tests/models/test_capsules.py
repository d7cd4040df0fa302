from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bioml import ops
from bioml.models.capsules import (
    AttentionCapsules,
    CapsFingerNet,
    MatrixCapsules,
    draw_triplets,
    triplet_regularizer,
)
from bioml.models.classifiers import FieldNet, ResidualNet

norm = partial(np.linalg.norm, axis=-1, keepdims=True)


def usual(s):
    return norm(s) ** 2 / (1 + norm(s) ** 2) * s / norm(s)


def compared(s):
    return special.expit(3 * stats.zscore(norm(s))) * s / norm(s)


def relative(s):
    return norm(s) ** 2 / (np.mean(norm(s) ** 2) + norm(s) ** 2) * s / norm(s)


@pytest.mark.parametrize(
    ("squash", "formula"),
    [(ops.squash, usual), (ops.global_squash, compared), (ops.relative_squash, relative)],
)
def test_squashes_follow_their_formulas_image_by_image(squash, formula, rng):
    layers = rng.normal(size=(3, 12, 8)) * [[[0.3]], [[1]], [[40]]]
    np.testing.assert_allclose(
        jax.jit(jax.vmap(squash))(layers), list(map(formula, layers)), atol=1e-3
    )


@pytest.mark.parametrize(
    "function",
    [
        ops.squash,
        ops.global_squash,
        ops.relative_squash,
        ops.capsule_lengths,
        lambda c: ops.route_by_agreement(c[None], iterations=3, squashing=ops.global_squash)[0],
        lambda c: ops.route_by_em(c[None], c[0, :1], c[:, 0], c[:, 1], iterations=3).logits,
        lambda c: triplet_regularizer(c, c, c),
    ],
)
def test_gradients_are_finite_at_zero(function):
    assert np.isfinite(jax.jit(jax.grad(lambda c: function(c).sum()))(jnp.zeros((4, 3)))).all()


def test_routing_by_agreement_is_sabours_procedure(rng):
    votes = rng.normal(size=(2, 20, 3, 4))
    votes[:, :10, 1] = [2, 0, 1, 0]
    routed = jax.jit(jax.vmap(partial(ops.route_by_agreement, iterations=3)))(votes)
    for own, capsules, couplings in zip(votes, *routed, strict=True):
        b = np.zeros((20, 3))
        for _ in range(3):
            c = special.softmax(b, axis=1)
            v = usual(np.array([c[:, j] @ own[:, j] for j in range(3)]))
            b += np.array([own[:, j] @ v[j] for j in range(3)]).T
        np.testing.assert_allclose(capsules, v, atol=1e-4)
        np.testing.assert_allclose(couplings, c, atol=1e-4)
        assert couplings[:10, 1].min() > 0.5


def test_em_routing_fits_a_mixture(rng):
    votes, active, costs = rng.normal(size=(2, 30, 3, 4)), rng.random(30), rng.normal(size=(2, 3))
    votes[:, :, 2] = 1 + 0.2 * votes[:, :, 2]
    route = partial(
        ops.route_by_em,
        activations=active,
        cost_a_value=costs[0],
        cost_to_activate=costs[1],
        iterations=2,
    )
    for own, poses, logits, _ in zip(votes, *jax.jit(jax.vmap(route))(votes), strict=True):
        r = np.full((3, 30), 1 / 3)
        for _ in range(2):
            r = r * active
            mean = np.array([np.average(own[:, j], 0, r[j]) for j in range(3)])
            sd = np.sqrt([np.average((own[:, j] - mean[j]) ** 2, 0, r[j]) + 1e-4 for j in range(3)])
            expected = costs[1] - r.sum(axis=1) / 10 * np.sum(
                costs[0][:, None] + np.log(sd), axis=1
            )
            r = (special.expit(expected) * stats.norm.pdf(own, mean, sd).prod(axis=2)).T
            r /= r.sum(axis=0)
        np.testing.assert_allclose(poses, mean, atol=5e-3)
        np.testing.assert_allclose(logits, expected, atol=5e-3)
        assert logits.argmax() == 2


def test_attention_capsules_mix_the_middle_alone(rng):
    features, layer = jnp.asarray(rng.normal(size=(2, 8, 8, 16))), AttentionCapsules(5)
    variables = layer.init(jax.random.key(0), features)
    expected = np.array(variables["params"]["refining"]) @ np.array(features[:, 2:6, 2:6]).reshape(
        2, 32, 8
    )
    np.testing.assert_allclose(layer.apply(variables, features), expected, atol=5e-3)


def test_the_triplet_hinges_switch_off_past_a_product_of_1_47():
    x = np.array([[1.2, 0], [1.22, 0], [0, 0]])
    np.testing.assert_allclose(
        triplet_regularizer(x, x, -x), [3 * (0.9 - np.tanh(1.44)), 0, 2.7], atol=1e-5
    )


def test_triplets_are_two_of_a_class_and_a_stranger(rng):
    labels = np.array([0, 0, 0, 1, 1, 2])
    x, y, z = draw_triplets(rng, labels, 200).T
    assert (labels[x] == labels[y]).all()
    assert (labels[x] != labels[z]).all()
    np.testing.assert_array_equal(x == y, labels[x] == 2)
    assert set(x) == set(z) == set(range(6))


WIDTHS = (8,) * 5


@pytest.mark.parametrize(
    "model",
    [
        CapsFingerNet(4, WIDTHS, 6),
        MatrixCapsules(4, WIDTHS, 2),
        ResidualNet(4, WIDTHS),
        FieldNet(4, WIDTHS[:3]),
    ],
)
def test_a_prediction_does_not_depend_on_its_batch(model, rng):
    images = jnp.asarray(rng.normal(size=(3, 96, 96, 1)))
    logits = jax.jit(lambda x: model.apply(model.init(jax.random.key(0), x), x).logits)
    together, among_others = logits(images), logits(images.at[1:].multiply(-30))
    assert together.shape == (3, 4)
    np.testing.assert_allclose(together[0], among_others[0], atol=1e-5)
    assert not np.allclose(together[1], among_others[1], atol=1e-5)
