"""Choosing the weights to keep, and moving those to make up for the rest."""

import numpy as np

from abmspconv.compress.objective import Objective

_SEARCH_STEPS = 24
_RAMP_STEPS = 14
_PENALTY = 0.5
"""How hard each step is drawn towards the sparse weights, as a share of each input's variance."""


def largest(scores: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` highest scores among those allowed."""
    if count >= np.count_nonzero(allowed):
        return allowed
    mask = np.zeros(scores.size, bool)
    mask[np.argpartition(np.where(allowed, -scores, np.inf).ravel(), count)[:count]] = True
    return mask.reshape(scores.shape)


def saliency(objective: Objective, weights: np.ndarray) -> np.ndarray:
    """The squared error of dropping each weight alone."""
    return weights**2 * objective.variances


def choose_mask(objective: Objective, allowed: np.ndarray, count: int) -> np.ndarray:
    """Keep `count` weights, by ADMM: least squares in turn with a gradually harder threshold."""
    start = np.count_nonzero(allowed)
    if count >= start:
        return allowed
    penalised = objective.covariance.copy()
    np.einsum("gbii->gbi", penalised)[:] *= 1 + _PENALTY
    inverse = np.linalg.inv(penalised)
    penalty = _PENALTY * objective.variances
    goal = objective.times(objective.weights) + objective.pull
    free, dual, mask = objective.weights, np.zeros_like(goal), allowed
    for step in range(1, _SEARCH_STEPS + 1):
        kept = count + round((start - count) * max(0, 1 - step / _RAMP_STEPS) ** 3)
        mask = largest(saliency(objective, free + dual), allowed, kept)
        sparse = (free + dual) * mask
        dual += free - sparse
        free = objective.times(goal + penalty * (sparse - dual), inverse)
    return mask


def refit(objective: Objective, mask: np.ndarray, steps: int) -> np.ndarray:
    """The best weights that are zero outside `mask`, by conjugate gradients for each filter."""

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.add.reduce(a * b, axis=2, keepdims=True, dtype=np.float64)

    def ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.divide(a, b, out=np.zeros_like(a), where=b > 0).astype(np.float32)

    weights = objective.weights * mask
    residual = (objective.pull + objective.times(objective.weights - weights)) * mask
    direction = residual / objective.variances
    size = dot(residual, direction)
    for _ in range(steps):
        response = objective.times(direction) * mask
        length = ratio(size, dot(direction, response))
        weights += length * direction
        residual -= length * response
        scaled = residual / objective.variances
        previous, size = size, dot(residual, scaled)
        direction = scaled + ratio(size, previous) * direction
    return weights
