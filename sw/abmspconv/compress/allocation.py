"""Spending the error where it saves most cycles."""

import numpy as np

from abmspconv.compress.survey import SHARES

_CYCLE_PRICES = (0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.87, 0.92, 0.95, 0.98, 0.995, 0.999)
"""How much of a pruned weight's worth is the cycles that it saves, and not just its being zero."""


def share_pruning(
    nonzeros: np.ndarray, errors: np.ndarray, cycles: np.ndarray, kept: float
) -> np.ndarray:
    """The share of its non-zeros for each layer to keep, so that all keep at most `kept`.

    `errors` and `cycles` are (layers, SHARES). The choice is the one with the least error found
    among those that are as fast as pruning every layer alike.
    """
    layers = np.arange(len(nonzeros))
    weights = nonzeros[:, None] * SHARES / nonzeros.sum()
    candidates = [np.full(len(layers), min(np.sum(kept < SHARES), len(SHARES) - 1))]
    for price in _CYCLE_PRICES:
        burden = price * cycles / cycles[:, 0].sum() + (1 - price) * weights
        low, high, found = -40.0, 40.0, []
        for _ in range(50):
            middle = (low + high) / 2
            choice = (errors + np.exp(middle) * burden).argmin(axis=1)
            if weights[layers, choice].sum() <= kept:
                high, found = middle, [choice]
            else:
                low = middle
        candidates += found
    limit = cycles[layers, candidates[0]].sum()
    fast = [choice for choice in candidates if cycles[layers, choice].sum() <= limit]
    shares = SHARES[min(fast, key=lambda choice: errors[layers, choice].sum())]
    # The shares come in steps, so the pruned layers give back, or give up, what is over.
    pruned = shares < 1
    wanted = kept * nonzeros.sum() - nonzeros[~pruned].sum()
    shares[pruned] *= wanted / (shares * nonzeros)[pruned].sum()
    return np.minimum(shares, 1)


def choose_clustered(savings: np.ndarray, errors: np.ndarray, max_error: float) -> np.ndarray:
    """Which layers to cluster: most cycles for their squared error first, while that allows."""
    chosen, left = np.zeros(len(savings), bool), max_error**2
    for layer in np.argsort(errors / np.maximum(savings, 1e-9), kind="stable"):
        if savings[layer] > 0 and errors[layer] <= left:
            chosen[layer] = True
            left -= errors[layer]
    return chosen
