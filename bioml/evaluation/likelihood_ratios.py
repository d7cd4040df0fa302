"""Log-likelihood ratios (LLRs), in natural logarithms: fitting them, and their cost in bits."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, xlogy

_GRADIENT_TOLERANCE = 1e-9


class Linear(NamedTuple):
    """An LLR as a weighted sum of scores."""

    weights: Float[np.ndarray, " sources"]
    offset: float

    def __call__(self, scores: Float[np.ndarray, "n sources"]) -> Float[np.ndarray, " n"]:
        return scores @ self.weights + self.offset


def fit_logistic(scores: Float[np.ndarray, "n sources"], genuine: Bool[np.ndarray, " n"]) -> Linear:
    """Logistic regression in which both classes weigh the same, so that its log odds are LLRs.

    The targets are Platt's: a class of n trials is certain only to (n + 1) / (n + 2). Hard targets
    would give infinite weights wherever the development scores hold no error.
    """
    class_size = np.where(genuine, genuine.sum(), (~genuine).sum())
    doubt = 1 / (class_size + 2)
    targets = np.where(genuine, 1 - doubt, doubt)
    trial_weights = 0.5 / class_size

    mean = scores.mean(axis=0)
    deviation = scores.std(axis=0)
    deviation[deviation == 0] = 1
    design = np.column_stack([(scores - mean) / deviation, np.ones(len(scores))])

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        llrs = design @ parameters
        loss = trial_weights @ (np.logaddexp(0, llrs) - targets * llrs)
        return loss, design.T @ (trial_weights * (expit(llrs) - targets))

    def hessian(parameters: np.ndarray) -> np.ndarray:
        posterior = expit(design @ parameters)
        return (design.T * (trial_weights * posterior * (1 - posterior))) @ design

    # Conjugate gradients bear a singular Hessian, as when two sources are one system.
    parameters = minimize(
        loss_and_gradient,
        np.zeros(design.shape[1]),
        method="trust-ncg",
        jac=True,
        hess=hessian,
        options={"gtol": _GRADIENT_TOLERANCE},
    ).x
    weights = parameters[:-1] / deviation
    return Linear(weights, float(parameters[-1] - weights @ mean))


def cllr(genuine: Float[np.ndarray, " g"], impostor: Float[np.ndarray, " i"]) -> float:
    """The mean over both classes of log2(1 + the odds on the wrong one). LLRs of 0 cost 1 bit."""
    nats = np.logaddexp(0, -genuine).mean() + np.logaddexp(0, impostor).mean()
    return float(nats / (2 * np.log(2)))


def min_cllr(genuine: Float[np.ndarray, " g"], impostor: Float[np.ndarray, " i"]) -> float:
    """The Cllr after the best monotonic calibration of these very scores. Ties stay tied."""
    values, places = np.unique(np.concatenate([genuine, impostor]), return_inverse=True)
    genuine_share = np.bincount(places[: len(genuine)], minlength=len(values)) / len(genuine)
    impostor_share = np.bincount(places[len(genuine) :], minlength=len(values)) / len(impostor)
    both = genuine_share + impostor_share
    posterior = isotonic_regression(genuine_share / both, weights=both).x
    nats = -xlogy(genuine_share, posterior).sum() - xlogy(impostor_share, 1 - posterior).sum()
    return abs(float(nats / (2 * np.log(2))))  # not -0.0
