"""Deciding what each layer gets, and then fitting the layers in order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abmspconv.compress.allocation import choose_clustered, share_pruning
from abmspconv.compress.clustering import cluster, int8_levels
from abmspconv.compress.costs import Cost
from abmspconv.compress.float_model import Product
from abmspconv.compress.objective import measure
from abmspconv.compress.pruning import choose_mask, refit
from abmspconv.compress.samples import Samples
from abmspconv.compress.settings import Settings
from abmspconv.compress.survey import SHARES, Errors, Survey
from abmspconv.importer.graph import Graph

Progress = Callable[[float], None]
"""Takes the share of the work that is done."""

_PLANNED_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_REFIT_STEPS = 20


class Treatment(NamedTuple):
    kept: float  # the share of the layer's non-zeros that stay
    run_length: float  # non-zeros for each magnitude; 0 for no clustering
    note: str


def part(progress: Progress, start: float, end: float) -> Progress:
    """Progress through a stretch of some larger work."""
    return lambda share: progress(start + share * (end - start))


def _saving(cost: Cost, kept: float, settings: Settings) -> int:
    """The cycles that clustering saves, or 0 if they are too few."""
    before = cost.cycles(kept, 0)
    saving = before - cost.cycles(kept, settings.strength)
    return saving if saving > settings.min_saving * before else 0


def decide(
    products: list[Product],
    costs: list[Cost],
    samples: Samples,
    settings: Settings,
    progress: Progress,
) -> list[Treatment]:
    nonzeros = np.array([np.count_nonzero(int8_levels(product.weights)) for product in products])
    room = (1 - settings.sparsity) * sum(product.weights.size for product in products)
    kept = min(1, room / nonzeros.sum()) if nonzeros.any() else 1

    survey, errors = Survey(products[0].graph, samples), []
    for done, (product, cost) in enumerate(zip(products, costs, strict=True), 1):
        if kept < 1 or _saving(cost, kept, settings):
            errors.append(survey.errors(product, kept, cost.run_length(kept, settings.strength)))
        else:
            errors.append(Errors(np.zeros(len(SHARES)), 0))
        progress(done / len(products))

    shares = [1.0] * len(products)
    if kept < 1:
        planned = [[cost.cycles(s, settings.strength) for s in _PLANNED_SHARES] for cost in costs]
        cycles = np.array([np.interp(SHARES, _PLANNED_SHARES, row) for row in planned])
        shares = share_pruning(nonzeros, np.array([e.pruning for e in errors]), cycles, kept)
    savings = np.array([_saving(c, s, settings) for c, s in zip(costs, shares, strict=True)])
    chosen = choose_clustered(savings, np.array([e.clustering for e in errors]), settings.max_error)

    treatments = []
    for cost, share, saving, clustered in zip(costs, shares, savings, chosen, strict=True):
        run_length = cost.run_length(share, settings.strength) if clustered else 0
        actions = ["pruned"] * bool(share < 1) + ["clustered"] * bool(clustered)
        reason = "too much error" if saving else "nothing to gain"
        treatments.append(Treatment(share, run_length, ", ".join(actions) or f"left: {reason}"))
    return treatments


def fit(
    products: list[Product], treatments: list[Treatment], samples: Samples, progress: Progress
) -> Graph:
    """The compressed float graph. Each layer also makes up for the errors of those before it."""
    graph = products[0].graph
    for done, (product, treatment) in enumerate(zip(products, treatments, strict=True), 1):
        if treatment.kept < 1 or treatment.run_length:
            objective = measure(product, graph, samples)
            # A weight that plain int8 would round to zero is one of the zeros already there.
            allowed = int8_levels(product.weights) != 0
            count = int(treatment.kept * np.count_nonzero(allowed))
            weights = refit(objective, choose_mask(objective, allowed, count), _REFIT_STEPS)
            if treatment.run_length:
                weights = cluster(objective, weights, treatment.run_length)
            graph = product.changed(graph, weights, objective.bias_shift(weights))
        progress(done / len(products))
    return graph
