"""Trying each layer's pruning and clustering alone, to see what it does to the model's outputs."""

from dataclasses import dataclass

import numpy as np

from abmspconv.compress.clustering import cluster, int8_levels
from abmspconv.compress.float_model import Product, is_weighted, open_graph
from abmspconv.compress.objective import measure
from abmspconv.compress.pruning import largest, refit, saliency
from abmspconv.compress.samples import Samples
from abmspconv.importer.graph import Graph

SHARES = np.linspace(1, 0.01, 397)
"""The shares of a layer's non-zeros that it may keep."""
_LEAST_TRIED = 0.2
"""Beyond this the outputs' error levels off, and no longer tells layers apart."""
_REFIT_STEPS = 5
_TRIAL_BYTES = 6 << 20


@dataclass(frozen=True)
class Errors:
    """Squared errors of the model's outputs, over their variance."""

    pruning: np.ndarray  # for each of SHARES
    clustering: float


class Survey:
    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._fitted = samples[::2].few(_TRIAL_BYTES, 4, 256)
        # Judged on other images than those fitted, where there are any.
        self._judged = samples[1::2].few(_TRIAL_BYTES, 4, 128) or samples
        # A softmax hides errors on the images that the model is sure of.
        logits = {
            node.output[0]: node.input[0]
            for node in graph.nodes
            if node.op_type in ("Softmax", "LogSoftmax") and node.input[0] not in graph.inputs
        }
        names = [logits.get(name, name) for name in graph.outputs]
        made = [n for n in names if n not in graph.inputs]
        fixed = [n for n in made if graph.dtype(n) == "float32" and graph.static_shape(n)]
        # Labels and boxes cannot be subtracted, so the last layer then stands for them.
        layers = [node.output[0] for node in graph.nodes if is_weighted(graph, node)]
        self._names = fixed or layers[-1:]
        self._expected = self._outputs(graph)

    def _outputs(self, graph: Graph) -> list[np.ndarray]:
        session = open_graph(graph, self._names)
        results = [session.run(sample) for sample in self._judged]
        return [np.stack([result[name] for result in results]) for name in self._names]

    def _distance(self, first: list[np.ndarray], second: list[np.ndarray]) -> float:
        errors = [
            np.mean((a - b) ** 2, dtype=np.float64) / (expected.var() or 1)
            for a, b, expected in zip(first, second, self._expected, strict=True)
        ]
        return float(np.nan_to_num(np.mean(errors), nan=1, posinf=1))

    def errors(self, product: Product, kept: float, run_length: float) -> Errors:
        """Try a layer with a share `kept` of its non-zeros. A run length of 0 is no clustering."""
        graph, objective = product.graph, measure(product, product.graph, self._fitted)

        def outputs(weights: np.ndarray) -> list[np.ndarray]:
            return self._outputs(product.changed(graph, weights, objective.bias_shift(weights)))

        allowed = int8_levels(product.weights) != 0
        weights, pruned, curve = product.weights * allowed, self._expected, np.zeros(len(SHARES))
        if kept < 1 and allowed.any():
            scores, nonzeros = saliency(objective, weights), np.count_nonzero(allowed)
            count = int(max(kept, _LEAST_TRIED) * nonzeros)
            weights = refit(objective, largest(scores, allowed, count), _REFIT_STEPS)
            pruned = outputs(weights)
            # The saliencies give the curve its shape, and the one trial its height.
            lost = np.concatenate(([0], np.cumsum(np.sort(scores[allowed]), dtype=np.float64)))
            curve = lost[np.ceil((1 - SHARES) * nonzeros).astype(np.int64)]
            curve *= self._distance(pruned, self._expected) / (lost[nonzeros - count] or 1)
        if not run_length:
            return Errors(curve, 0)
        clustered = outputs(cluster(objective, weights, run_length))
        return Errors(curve, self._distance(clustered, pruned))
