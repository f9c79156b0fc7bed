"""The one pass from a core step's layers to stages.

Copies and activations go into their neighbours, and a 2 x 2 max pool joins the stage before. A pool
of a Concat is shared out among the Concat's writers.
"""

from collections import Counter

import numpy as np
from msgspec.structs import replace

from abmspconv.compiler.copies import remove_copies
from abmspconv.ir.layer import Layer
from abmspconv.ir.network import CoreStep
from abmspconv.ir.stage import Stage


def fuse(step: CoreStep) -> list[Stage]:
    """Stages that do the step's work, in order. The planner may still take one apart."""
    kept = remove_copies(step)
    readers = Counter(value.name for layer, _ in kept.values() for value in layer.sources)
    readers.update(value.name for value in step.outputs)
    stages: list[Stage] = []
    for index, (layer, copies) in kept.items():
        stage = Stage(index, _without_idle_taps(layer), copies=copies)
        alone = readers[layer.source.name] == 1
        if alone and stages and _halves(layer, stages[-1].writer):
            stages[-1] = replace(stages[-1], outgoing=(stage,))
        elif alone and (writers := _joined(layer, stages)):
            for at in reversed(writers):
                part = _share(stage.producer, stages[at].writer.area[0])
                stages.insert(at + 1, Stage(index, part, copies=copies * (at == writers[-1])))
        else:
            stages.append(stage)
    return stages


def _joined(pool: Layer, stages: list[Stage]) -> list[int]:
    """The stages that each write some whole channels for a pool, if it has several such writers."""
    if pool.weighted or pool.strides == (1, 1) or pool.channels or pool.second:
        return []
    if not pool.groups == pool.filters == pool.source.map_shape[0]:
        return []
    writers = {at: s.writer for at, s in enumerate(stages) if s.writer.target == pool.source}
    whole = all(
        layer.spacing[0] == 1 and layer.size == pool.source.map_shape[1:]
        for layer in writers.values()
    )
    covered = sum(layer.filters for layer in writers.values()) == pool.filters
    return list(writers) if whole and covered and len(writers) > 1 else []


def _share(pool: Layer, channels: slice) -> Layer:
    """The same layer, for some of its channels."""
    listed = tuple(range(pool.filters)[channels])
    each = ["weights", "weight_zero_points", "bias", "scale"]
    each += ["table"] if pool.table is not None and len(pool.table) > 1 else []
    return replace(
        pool,
        channels=listed,
        groups=len(listed),
        origin=(pool.origin[0] + listed[0] * pool.spacing[0], *pool.origin[1:]),
        **{name: getattr(pool, name)[channels] for name in each},
    )


def _without_idle_taps(layer: Layer) -> Layer:
    """Less the kernel's outer rows and columns that only ever meet padding, which adds nothing."""
    if layer.maximum or layer.pad_value != layer.input_zero_point or not any(layer.pads):
        return layer
    kept, pads = [], []
    for axis, length in enumerate(layer.source.map_shape[1:]):
        taps = np.arange(layer.kernel[axis]) * layer.dilations[axis] - layer.pads[axis]
        last = (layer.size[axis] - 1) * layer.strides[axis]
        if not len(live := np.flatnonzero((taps < length) & (taps + last >= 0))):
            return layer
        kept.append(slice(live[0], live[-1] + 1))
        pads.append(-int(taps[live[0]]))
    weights = layer.weights[:, :, kept[0], kept[1]]
    if weights.shape == layer.weights.shape:
        return layer
    return replace(layer, weights=np.ascontiguousarray(weights), pads=tuple(pads))


def _halves(pool: Layer, layer: Layer) -> bool:
    """Whether `pool` only takes the largest of each 2 x 2 of `layer`."""
    return (
        pool.maximum
        and not layer.maximum
        and pool.source == layer.target
        and layer.fills_target
        and pool.channels is None
        and pool.table is None
        # Then it makes no difference whether the table or the pool comes first.
        and (layer.table is None or (np.diff(layer.table.astype(np.int16)) >= 0).all().item())
        and layer.size == (2 * pool.size[0], 2 * pool.size[1])
        and (pool.kernel, pool.strides, pool.dilations, pool.pads)
        == ((2, 2), (2, 2), (1, 1), (0, 0))
        and (pool.source.dtype, pool.input_zero_point)
        == (pool.target.dtype, pool.output_zero_point)
        and bool((pool.scale == 1).all() and not pool.bias.any())
    )
