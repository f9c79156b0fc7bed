"""How near a compressed model comes to the float model, on data that it was not fitted to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from abmspconv.compress.float_model import Product, judged_tensors
from abmspconv.compress.frontier import run_each
from abmspconv.errors import ModelError
from abmspconv.importer.graph import Graph, reads
from abmspconv.quantise import fidelity
from abmspconv.quantise.pipeline import Quantised, layer_errors
from abmspconv.quantise.record import OutputError
from abmspconv.quantise.running import Part, Tensors, in_parallel
from abmspconv.quantise.samples import ACCEPT, Samples

_LAYER_SAMPLES, _SPREAD_SAMPLES = 8, 64


def scores_output(graph: Graph) -> str | None:
    """The first output that is one score for each class."""
    return next((name for name in graph.outputs if graph.value(name).is_vector), None)


def assess(
    graph: Graph, compressed: Graph, samples: Samples, others: Samples, classes: np.ndarray | None
) -> tuple[list[OutputError], dict[str, Any]]:
    """Each output's error on `samples`, and figures for the report, in which None is unmeasured.

    `others` only show how far each channel varies. `classes` are those of all the data.
    """
    names, scores, tops = judged_tensors(graph), scores_output(graph), []
    known: dict[str, fidelity.Tally] = defaultdict(fidelity.Tally)
    for outputs in run_each(graph, graph.nodes, names, others[:_SPREAD_SAMPLES]):
        for name, array in outputs.items():
            known[name].add(array)

    def pairs() -> Iterator[tuple[Tensors, Tensors]]:
        wanted = list(dict.fromkeys([*names, scores] if scores else names))
        exact = run_each(graph, graph.nodes, wanted, samples)
        actual = in_parallel(Part(compressed, compressed.nodes, wanted).run, samples)
        for pair in zip(exact, actual, strict=True):
            if scores:
                tops.append(
                    [side[scores].reshape(len(side[scores]), -1).argmax(1) for side in pair]
                )
            yield {name: pair[0][name] for name in names}, pair[1]

    errors = fidelity.measure(pairs(), known)
    found: dict[str, Any] = dict.fromkeys(["agreement", "accuracy", "float_accuracy"])
    if tops:
        expected, actual = np.swapaxes(tops, 0, 1)
        found["agreement"] = float(np.mean(actual == expected))
        if classes is not None:
            true = classes.reshape(-1, actual.size // len(tops))[list(samples.places)]
            found["accuracy"] = float(np.mean(actual == true))
            found["float_accuracy"] = float(np.mean(expected == true))
    worst = max((error.noise for error in errors), default=None)
    return errors, found | {"output_error": worst, "outputs": msgspec.to_builtins(errors)}


def errors_by_layer(
    products: Sequence[Product], quantised: Quantised, samples: Samples
) -> dict[str, float | None]:
    """The relative error of the first map that is stored after each layer."""
    graph, source = products[0].graph, quantised.source
    original = replace(source, constants=source.constants | graph.constants)
    errors = layer_errors(quantised._replace(source=original), samples[:_LAYER_SAMPLES])
    made = {node.name: node.output[0] for node in source.nodes}
    following = {name: node.output[0] for node in source.nodes[::-1] for name in reads(node)}
    found = {}
    for product in products:
        name = made.get(product.name)
        while name and name not in errors:
            name = following.get(name)
        found[product.name] = errors[name] if name and samples else None
    return found


def refuse_ruin(errors: Sequence[OutputError], layers: dict[str, float | None]) -> None:
    worst = max(errors, key=lambda error: error.severity, default=None)
    if worst and worst.ruined:
        limit = max(error or 0 for error in layers.values()) / 2
        first = next(name for name, error in layers.items() if (error or 0) >= limit)
        raise ModelError(
            f"compressing this far ruins the model: on held-out data, output {worst}. The first "
            f"layer to go wrong is '{first}'. Ask for less, pass more calibration data, fine-tune "
            f"with abmspconv.compress.training, {ACCEPT}"
        )
