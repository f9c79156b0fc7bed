"""Choosing the weights to keep, and moving those to make up for the rest."""

from collections.abc import Sequence

import numpy as np

from abmspconv.compress.objective import Objective

THOROUGH = (0.07, 0.17, 0.4, 0.8)
QUICK = (0.5,)
"""How hard each round is drawn towards sparse weights, as a share of each input's variance."""
_ROUND_STEPS = 6


def largest(scores: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` highest scores, less any that are zero."""
    if not 0 < count < scores.size:
        return (scores > 0) & (count > 0)
    least = np.partition(scores.ravel(), -count)[-count]
    mask = scores > least
    if least > 0:
        mask.flat[np.flatnonzero(scores == least)[: count - np.count_nonzero(mask)]] = True
    return mask


def worth(objective: Objective) -> np.ndarray:
    """What dropping each weight alone would cost, for each unit of its square."""
    return objective.importance * objective.variances


def _whitener(matrices: np.ndarray) -> np.ndarray:
    """The inverse of each Cholesky factor, by halves."""
    half = matrices.shape[-1] // 2
    if half < 64:
        return np.linalg.inv(np.linalg.cholesky(matrices))
    result = np.zeros_like(matrices)
    result[..., :half, :half] = first = _whitener(matrices[..., :half, :half])
    below = matrices[..., half:, :half] @ first.mT
    result[..., half:, half:] = second = _whitener(matrices[..., half:, half:] - below @ below.mT)
    result[..., half:, :half] = -second @ (below @ first)
    return result


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Of positive definite matrices. numpy's own is in float64, and far slower.

    Halving the matrices themselves, and not their factors, would square float32's error.
    """
    whitener = _whitener(matrices)
    return whitener.mT @ whitener


def sparsify(
    objective: Objective, shares: Sequence[float], penalties: Sequence[float]
) -> list[np.ndarray]:
    """Keep each of some shares of the non-zeros, by ADMM: least squares and a threshold in turn."""
    goal = objective.times(objective.weights) + objective.pull
    scale = worth(objective) * (objective.weights != 0)
    counts = [int(share * np.count_nonzero(objective.weights)) for share in shares]
    start = objective.weights**2 * scale
    sparse = [objective.weights * largest(start, count) for count in counts]
    forces = [np.zeros_like(goal) for _ in counts]
    for share in penalties:
        penalised = objective.covariance.copy()
        np.einsum("gbii->gbi", penalised)[:] *= 1 + share
        inverse, penalty = _inverse(penalised), share * objective.variances
        for weights, force, count in zip(sparse, forces, counts, strict=True):
            dual = force / penalty
            for _ in range(_ROUND_STEPS):
                dual += objective.times(goal + penalty * (weights - dual), inverse)
                np.multiply(dual, largest(dual**2 * scale, count), out=weights)
                dual -= weights
            force[:] = dual * penalty
    return [objective.refit(weights, 3 * len(penalties)) for weights in sparse]
