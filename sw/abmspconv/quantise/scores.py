"""Finding the channels that leave the core as logits, through whatever the host moves first."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from abmspconv.importer.graph import Graph
from abmspconv.quantise.running import Part
from abmspconv.quantise.units import MOVES, Unit


class Uses(NamedTuple):
    """For each channel number, how its values are used outside the core."""

    scored: np.ndarray  # by a Sigmoid
    otherwise: np.ndarray


def host_uses(
    graph: Graph, units: list[Unit], leaving: Mapping[str, np.ndarray], channels: int
) -> Uses:
    """`leaving` has the channel numbers of the tensors that the core writes."""
    # The last place is for the values that the host made.
    uses = Uses(np.zeros(channels + 1, bool), np.zeros(channels + 1, bool))
    numbers = dict(leaving)
    for unit in units:
        if unit.on_core or not numbers.keys() & unit.inputs:
            continue
        kind = unit.nodes[0].op_type if len(unit.nodes) == 1 else ""
        shapes = {name: graph.static_shape(name) for name in unit.inputs}
        floats = all(shape and graph.dtype(name) == "float32" for name, shape in shapes.items())
        # A constant that a Concat adds would pass for some channel's number.
        pure = kind != "Concat" or set(unit.nodes[0].input) <= shapes.keys()
        if kind in MOVES and floats and pure:
            filled = {
                name: np.broadcast_to(numbers.get(name, channels), shape or ()).astype("f4")
                for name, shape in shapes.items()
            }
            moved = Part(graph, unit.nodes, unit.outputs).run(filled)
            numbers |= {name: array.astype(np.int32) for name, array in moved.items()}
            continue
        for name in numbers.keys() & unit.inputs:
            (uses.scored if kind == "Sigmoid" else uses.otherwise)[numbers[name]] = True
    for name in numbers.keys() & graph.outputs:
        uses.otherwise[numbers[name]] = True
    return Uses(uses.scored[:-1], uses.otherwise[:-1])
