"""What rounding the maps adds, on average, to each channel that a layer reads.

Values pile up in places, such as the trough of a SiLU, and are then all rounded the same way. A
layer sums that error over its whole filter, where noise would cancel. Its bias can take it back.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from abmspconv.quantise.grids import Grids
from abmspconv.quantise.maps import Map, Maps
from abmspconv.quantise.running import FloatModel, Tensors, in_parallel
from abmspconv.quantise.samples import Samples
from abmspconv.quantise.units import Kind, Unit

_SAMPLES = 16
_SIGNIFICANT = 2
"""A mean within this many standard errors of zero may be chance."""


def measure_drift(
    maps: Maps, model: FloatModel, grids: Grids, copies: Mapping[Map, int], samples: Samples
) -> dict[Unit, np.ndarray]:
    """For each layer, in real units, when the layers before it make no error of their own."""
    layers = [unit for unit in maps.units if unit.kind is Kind.WEIGHTED]
    roundings = {
        name: partial(grids[name].round, copies=copies.get(of, 1))
        for name, of in maps.rounded.items()
    }

    def means(sample: Tensors) -> list[np.ndarray]:
        exact = model.run(sample)
        rounded = model.rerun(exact, roundings, only=lambda u: u.on_core and u not in layers)
        errors = ((rounded[u.inputs[0]] - exact[u.inputs[0]], u) for u in layers)
        return [_by_channel(error, unit).mean(axis=1) for error, unit in errors]

    chosen, drifts = samples[:_SAMPLES], {}
    if len(chosen) < 2:
        return drifts
    for unit, each in zip(layers, zip(*in_parallel(means, chosen), strict=True), strict=True):
        mean, doubt = np.mean(each, axis=0), np.var(each, axis=0, ddof=1) / len(each)
        sure = 1 - _SIGNIFICANT**2 * doubt / np.maximum(mean**2, 1e-30)
        drifts[unit] = mean * sure.clip(min=0)
    return drifts


def _by_channel(array: np.ndarray, reader: Unit) -> np.ndarray:
    moved = np.moveaxis(array, -1 if reader.nodes[0].op_type == "MatMul" else 1, 0)
    return moved.reshape(len(moved), -1)
