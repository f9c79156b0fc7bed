"""The layers and host nodes that could compute each tensor, in dependency order."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper

from abmspconv.importer.constants import Constants
from abmspconv.importer.graph import Graph, Shape, attribute, reads, tensor_type, writes
from abmspconv.importer.numbers import Affine, Filters, Quantisation, UnsupportedError
from abmspconv.importer.views import Rearrangement, View
from abmspconv.importer.windows import Window
from abmspconv.network import Layer, Value


class Operand(NamedTuple):
    view: View
    quantisation: Quantisation


@dataclass(frozen=True)
class Result:
    """What a layer should make: `affine` of its own real result, quantised.

    `name` is the ONNX tensor that this equals, if there is one.
    """

    quantisation: Quantisation
    name: str | None = None
    affine: Affine = Affine()  # noqa: RUF009


class Plan:
    """`work` may hold more than the outputs need: the schedule drops the rest."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constants = Constants(graph)
        self.work: list[Layer | NodeProto] = []
        self.reasons: dict[str, str] = {}  # by node name
        self.written: set[str] = set()  # the targets of layers
        self.producers = {name: node for node in graph.nodes for name in writes(node)}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.nodes:
            for name in reads(node):
                self.readers[name].append(node)
        self._batch = graph.value(graph.inputs[0]).shape[0]

    def shape(self, name: str) -> Shape:
        """The shape of a tensor that holds something for each image."""
        shape = self.graph.static_shape(name)
        if shape is None:
            raise UnsupportedError(f"the shape of '{name}' is only known at run time")
        if len(shape) < 2 or shape[0] != self._batch or 0 in shape:
            raise UnsupportedError(f"'{name}' has shape {shape}, which is not a batch of maps")
        return shape

    def rearrangement(self, node: NodeProto) -> Rearrangement:
        before, after = self.shape(node.input[0]), self.shape(node.output[0])
        if node.op_type != "Transpose":
            return Rearrangement(node.name, before, after)
        order = tuple(attribute(node, "perm", range(len(before))[::-1]))
        if order[0] != 0:
            raise UnsupportedError("it moves the batch axis")
        return Rearrangement(node.name, before, after, order)

    def on_core(self, view: View) -> bool:
        return view.value.name in self.written

    def materialise(self, view: View, name: str) -> Value:
        """Have the host make the tensor that a view stands for."""
        source = view.value.name
        if not view.steps:
            self.work.append(helper.make_node("Identity", [source], [name]))
        for index, step in enumerate(view.steps, 1):
            target = name if index == len(view.steps) else self.graph.names.fresh(name)
            if step.order:
                node = helper.make_node("Transpose", [source], [target], perm=step.order)
            else:
                shape = self.graph.add_constant(f"{target}/shape", np.array(step.after, np.int64))
                node = helper.make_node("Reshape", [source, shape], [target])
            node.name = step.node
            self.graph.types[target] = tensor_type(view.value.dtype, step.after)
            self.work.append(node)
            source = target
        return Value(name, view.shape, view.value.dtype)

    def as_map(self, view: View) -> Value:
        """A value that holds the view channels first, by way of the host if it must."""
        if len(view.shape) > 4:
            raise UnsupportedError(
                f"its input has {len(view.shape)} axes, and maps have up to four"
            )
        if view.is_map:
            return view.value
        return self.materialise(view, self.graph.names.fresh(view.value.name))

    def target(self, node: NodeProto, result: Result, layout: View) -> View:
        """A new value, stored and seen as `layout` is."""
        name = result.name
        if name is None or layout.steps:
            name = self.graph.names.fresh(f"{name or node.output[0]}/map")
        value = Value(name, layout.value.shape, result.quantisation.dtype)
        self.graph.types[name] = tensor_type(value.dtype, value.shape)
        return View(value, layout.steps)

    def add_layer(
        self,
        node: NodeProto,
        source: Value,
        zero_point: int,
        target: Value,
        output: Quantisation,
        filters: Filters,
        window: Window,
        *,
        addend: Value | None = None,
        channel: int = 0,
    ) -> None:
        layer = Layer(
            name=node.name,
            operator=node.op_type,
            source=source,
            addend=addend,
            target=target,
            origin=(channel, *window.corner),
            size=window.size,
            **filters._asdict(),
            groups=source.map_shape[0] // (1 if addend else filters.weights.shape[1]),
            strides=window.strides,
            dilations=window.dilations,
            pads=window.pads,
            maximum=node.op_type == "MaxPool",
            input_zero_point=zero_point,
            output_zero_point=output.zero_point,
            low=output.low,
            high=output.high,
        )
        self.work.append(layer)
        self.written.add(target.name)


def plain(shape: Shape) -> View:
    """The layout of a tensor that is stored as ONNX has it."""
    return View(Value("", shape, ""))


def by_channel(affine: Affine, layout: View) -> Affine:
    """A gain and offset that broadcast against a view, as one of each for a stored channel."""

    def channels(array: np.ndarray) -> np.ndarray:
        if array.size == 1:
            return array.reshape(())
        stored = layout.stored(np.broadcast_to(array, layout.shape))
        first = stored[:1, :, *[slice(1)] * (stored.ndim - 2)]
        if not np.array_equal(stored, np.broadcast_to(first, stored.shape), equal_nan=True):
            raise UnsupportedError("a constant operand varies within a channel")
        return first.ravel()

    return Affine(channels(affine.gain), channels(affine.offset))
