"""Removing the copies that Pad and Concat were lowered to, where a neighbour can do their work."""

from collections import Counter

import numpy as np
from onnx import NodeProto

from abmspconv.importer.graph import reads
from abmspconv.network import Layer

Work = Layer | NodeProto


def sources(item: Work) -> list[str]:
    return [value.name for value in item.sources] if isinstance(item, Layer) else reads(item)


def _keeps_values(copy: Layer) -> bool:
    """Whether a copy layer neither rescales nor shifts."""
    return (
        copy.source.dtype == copy.target.dtype
        and copy.input_zero_point == copy.output_zero_point
        and bool((copy.weights == 1).all() and (copy.scale == 1).all())
    )


def _clips(layer: Layer, low: int, high: int) -> bool:
    return layer.low > low or layer.high < high


def fold_pads(work: list[Work]) -> None:
    """Let each layer that would pad with the same value read from before a Pad."""
    pads: dict[str, Layer] = {}
    for layer in work:
        if not isinstance(layer, Layer):
            continue
        pad = pads.get(layer.source.name)
        if pad and layer.addend is None and pad.pad_value == layer.pad_value:
            layer.source = pad.source
            layer.pads = (layer.pads[0] + pad.pads[0], layer.pads[1] + pad.pads[1])
        if layer.operator == "Pad" and _keeps_values(layer):
            limits = np.iinfo(layer.target.dtype)
            if not _clips(layer, limits.min, limits.max):
                pads[layer.target.name] = layer


def write_in_place(work: list[Work], outputs: list[str], steps: dict[str, int]) -> list[Work]:
    """Let layers write straight into the Concat that is their only reader in the same step."""
    readers = Counter([*outputs, *(name for item in work for name in sources(item))])
    writers: dict[str, list[Layer]] = {}
    dropped = set()
    for layer in work:
        if not isinstance(layer, Layer):
            continue
        source, target = layer.source.name, layer.target.name
        moved = [layer]
        if (
            layer.operator == "Concat"
            and readers[source] == 1
            and steps.get(source) == steps[target]
            and layer.pads == (0, 0)
            and layer.size == layer.source.map_shape[1:]
            and _keeps_values(layer)
            and not any(_clips(layer, writer.low, writer.high) for writer in writers[source])
        ):
            moved = writers.pop(source)
            dropped.add(id(layer))
            for writer in moved:
                channel, row, column = np.add(writer.origin, layer.origin).tolist()
                writer.target, writer.origin = layer.target, (channel, row, column)
        writers.setdefault(target, []).extend(moved)
    return [item for item in work if id(item) not in dropped]
