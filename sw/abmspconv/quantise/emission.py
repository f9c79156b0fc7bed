"""Writing the quantised graph as standard QDQ.

A map with one step is an ordinary QuantizeLinear. A map with a step for each channel is counted in
steps: its conversions have scale 1, and its writer and readers carry the steps in their constants.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from abmspconv.importer.graph import RESHAPES, Graph, Names, attribute, needed, reads, writes
from abmspconv.importer.passes.folding import infer_and_fold
from abmspconv.operators.rescale import FINE_WEIGHT
from abmspconv.operators.support.numbers import Affine
from abmspconv.quantise import filters
from abmspconv.quantise.grids import HIGH, LOW, Grid, Grids, grid_of
from abmspconv.quantise.maps import Map, Maps, compact, varying_axes
from abmspconv.quantise.statistics import Statistics
from abmspconv.quantise.units import Kind, Unit, rewired
from abmspconv.quantise.weight_rounding import Inputs, Rounded, round_filters

_SUM_LEVELS = 255


class Stored(NamedTuple):
    """Where the quantised graph holds a float tensor."""

    name: str
    grid: Grid
    copies: int
    trimmed: bool = False  # its range leaves out what a table or a Sigmoid after it ignores

    def real(self, integers: np.ndarray) -> np.ndarray:
        shape = (len(integers), -1, self.copies, *integers.shape[2:])
        zero_point = self.grid.zero_point - LOW * self.grid.unsigned
        steps = integers.reshape(shape).mean(axis=2, dtype=np.float32) - zero_point
        return steps * self.grid.step + self.grid.offset


def emit(
    maps: Maps,
    grids: Grids,
    statistics: Statistics | None,
    copies: Mapping[Map, int],
    drifts: Mapping[Unit, np.ndarray],
) -> tuple[Graph, dict[str, Stored]]:
    """The graph, and its 8-bit tensors by their float names."""
    return _Emission(maps, grids, statistics, copies, drifts).run()


def _scale(grid: Grid) -> float:
    """That of the tensor's conversions."""
    return grid.step.item() if grid.plain else 1.0


def _repeated(array: np.ndarray, copies: int) -> np.ndarray:
    return array.repeat(copies, axis=1) if array.size > 1 and copies > 1 else array


def _sum_weights(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole weights (2, ...) and a unit, whose products are nearest to two arrays of steps."""
    steps = np.array(np.broadcast_arrays(first, second))
    larger = np.arange(1, _SUM_LEVELS + 1).reshape(-1, *[1] * steps.ndim)
    units = steps.max(axis=0, keepdims=True) / larger
    errors = np.abs(np.rint(steps / units) * units - steps).sum(axis=1, keepdims=True)
    # Of equally good ones the largest, which gives the bias the finest unit.
    best = _SUM_LEVELS - 1 - errors[::-1].astype(np.float32).argmin(axis=0, keepdims=True)
    unit = np.take_along_axis(units, best, axis=0)[0, 0]
    return np.rint(steps / unit), unit


class _Emission:
    def __init__(
        self,
        maps: Maps,
        grids: Grids,
        statistics: Statistics | None,
        copies: Mapping[Map, int],
        drifts: Mapping[Unit, np.ndarray],
    ) -> None:
        self._drifts = drifts
        self._maps, self._grids, self._statistics, self._copies = maps, grids, statistics, copies
        self._means = statistics.means if statistics else np.zeros(maps.channels)
        source = maps.graph
        self._graph = replace(
            source,
            nodes=[node for node in source.nodes if node.output[0] in maps.constants],
            names=Names(source.types),
            constants=dict(source.constants),
            types=dict(source.types),
        )
        self._node_names = Names(node.name for node in source.nodes)
        self._unused_names = {node.name for node in source.nodes}
        self._stored: dict[str, Stored] = {}
        self._made: set[str] = set()  # of the model's own tensors
        self._label = ""  # names the nodes and constants being added

    def run(self) -> tuple[Graph, dict[str, Stored]]:
        graph = self._graph
        for name in graph.inputs:
            self._enter(name)
        for unit in self._maps.units:
            self._label = unit.name
            if not unit.on_core:
                self._host(unit)
            elif unit.kind is Kind.MOVE:
                self._move(unit)
            elif unit.kind is Kind.WEIGHTED and self._has_float_weights(unit):
                self._weighted(unit)
            else:
                self._finish(unit, *self._compute(unit))
            for name in unit.outputs:
                self._leave(name) if unit.on_core else self._enter(name)
        graph.nodes = needed(graph.nodes, graph.outputs, reads, writes)
        used = {name for node in graph.nodes for name in reads(node)}
        graph.constants = {name: array for name, array in graph.constants.items() if name in used}
        infer_and_fold(graph)
        return graph, self._stored

    def _constant(self, role: str, values: Any, dtype: Any = np.float32) -> str:
        return self._graph.add_constant(f"{self._label}/{role}", np.asarray(values, dtype))

    def _add(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = self._node_names.fresh(f"{self._label}/{kind}")
        output = output or self._graph.names.fresh(name)
        self._graph.nodes.append(helper.make_node(kind, inputs, [output], name, **attributes))
        return output

    def _keep(self, node: NodeProto, renamed: Mapping[str, str]) -> NodeProto:
        """One of the model's nodes, under its own name, with other inputs and new outputs."""
        outputs = [self._graph.names.fresh(f"{name}/real") for name in writes(node)]
        kept = rewired(node, [renamed.get(name, name) for name in node.input], outputs)
        if node.name not in self._unused_names:
            kept.name = self._node_names.fresh(node.name)
        self._unused_names.discard(node.name)
        self._graph.nodes.append(kept)
        return kept

    def _convert(self, kind: str, source: str, grid: Grid, scale: Any, output: str = "") -> str:
        scale = np.asarray(scale)
        axis = {"axis": varying_axes(scale).pop()} if scale.size > 1 else {}
        scale = scale.reshape(-1 if axis else ())
        zero_point = np.full(scale.shape, grid.zero_point - LOW * grid.unsigned)
        parameters = (
            self._constant("scale", scale),
            self._constant("zero_point", zero_point, np.uint8 if grid.unsigned else np.int8),
        )
        return self._add(kind, source, *parameters, output=output, **axis)

    def _dequantise(self, name: str, scale: float | None = None) -> str:
        stored = self._stored[name]
        scale = _scale(stored.grid) if scale is None else scale
        return self._convert("DequantizeLinear", stored.name, stored.grid, scale)

    def _quantise(self, source: str, name: str, scale: Any = None) -> None:
        """Store the float tensor `name`. The model's own QuantizeLinear does it, if it agrees."""
        grid, output = self._grids[name], self._graph.names.fresh(f"{name}/quantised")
        for reader in self._maps.readers[name]:
            if reader.kind is Kind.QUANTISE and grid.plain:
                own = grid_of(self._maps.constants.quantisation(reader.nodes[0]))
                if own.step == grid.step.item() and own[2:] == grid[2:]:
                    output = reader.outputs[0]
        self._made.add(output)
        self._convert(
            "QuantizeLinear", source, grid, _scale(grid) if scale is None else scale, output
        )
        origin = self._maps.origins[name][0]
        trimmed = bool(origin.table or np.any(origin.logits))
        self._stored[name] = Stored(output, grid, self._copies.get(origin, 1), trimmed)

    def _host(self, unit: Unit) -> None:
        for node in unit.nodes + unit.absorbed + unit.clips:
            if not self._made.intersection(writes(node)):
                self._made.update(writes(node))
                self._keep(node, {}).output[:] = node.output

    def _enter(self, name: str) -> None:
        """Round a tensor from the host, if the core reads it."""
        if entering := self._maps.rounded.get(name):
            self._label, grid = name, self._grids[name]
            if entering.given and entering.writer:
                self._stored[name] = Stored(entering.writer.inputs[0], grid, 1)
            else:
                self._quantise(name, name, grid.step)

    def _leave(self, name: str) -> None:
        """Give a stored tensor its float name back. This is dropped if nothing needs it."""
        stored, self._label = self._stored[name], name
        if stored.copies > 1 or stored.grid.offset.any() or name in self._made:
            return
        self._made.add(name)
        if len(varying_axes(stored.grid.step)) > 1:
            steps = self._constant("steps", stored.grid.step)
            self._add("Mul", self._dequantise(name), steps, output=name)
        else:
            self._convert("DequantizeLinear", stored.name, stored.grid, stored.grid.step, name)

    def _move(self, unit: Unit) -> None:
        node, grids = unit.nodes[0], [self._grids[name] for name in unit.inputs + unit.outputs]
        scales = {_scale(grid) for grid in grids}
        scale = scales.pop() if len(scales) == 1 else 1.0
        inputs = {name: self._dequantise(name, scale) for name in unit.inputs}
        if (copies := self._stored[unit.inputs[0]].copies) > 1:
            node = self._move_of_copies(node, copies)
        for source, name in zip(self._keep(node, inputs).output, unit.outputs, strict=True):
            self._quantise(source, name, scale)

    def _move_of_copies(self, node: NodeProto, copies: int) -> NodeProto:
        """The same move, without the sizes that it has for one copy."""
        if node.op_type in RESHAPES:
            return helper.make_node("Flatten", node.input[:1], node.output, node.name)
        if node.op_type == "Split":
            sizes = [self._maps.graph.value(name).shape[1] * copies for name in node.output]
            inputs = [node.input[0], self._constant("sizes", sizes, np.int64)]
            return helper.make_node("Split", inputs, node.output, node.name, axis=1)
        return node

    def _apply(self, source: str, affine: Affine) -> str:
        if (affine.gain != 1).any():
            source = self._add("Mul", source, self._constant("gain", compact(affine.gain)))
        if affine.offset.any():
            source = self._add("Add", source, self._constant("offset", compact(affine.offset)))
        return source

    def _reading(self, name: str) -> Affine:
        """From a tensor's dequantised values to its real ones."""
        _, grid, copies, _ = self._stored[name]
        return Affine(
            *(_repeated(part, copies) for part in (grid.step / _scale(grid), grid.offset))
        )

    def _compute(self, unit: Unit) -> tuple[str, Affine]:
        """A tensor, and the map from it to the real result of the unit's own nodes."""
        inputs = {name: self._dequantise(name) for name in unit.inputs}
        first, *others = (self._reading(name) for name in unit.inputs)
        if unit.kind is Kind.COPY:
            return inputs[unit.inputs[0]], first
        if unit.kind is Kind.TABLE:
            inputs[unit.inputs[0]] = self._apply(inputs[unit.inputs[0]], first)
            for node in unit.nodes:
                inputs[node.output[0]] = self._keep(node, inputs).output[0]
            return inputs[unit.outputs[0]], Affine()
        if unit.kind is Kind.PRODUCT:
            first = Affine(first.gain * others[0].gain)
        elif unit.kind is Kind.SUM and not all(self._grids[n].plain for n in unit.inputs):
            copies = self._stored[unit.inputs[0]].copies
            weights, gain = _sum_weights(*(self._grids[name].step for name in unit.inputs))
            for name, weight in zip(unit.inputs, weights, strict=True):
                weight = Affine(_repeated(weight, copies))
                inputs[name] = self._apply(self._dequantise(name, 1.0), weight)
            first = Affine(_repeated(gain, copies), first.offset + others[0].offset)
        elif unit.kind is Kind.AVERAGE:
            target = self._maps.rounded[unit.outputs[0]]
            first = Affine(*(target.spread(part.ravel()) for part in first))
        elif unit.kind is Kind.WEIGHTED:
            first = Affine()
        return self._keep(unit.nodes[0], inputs).output[0], first

    def _finish(self, unit: Unit, source: str, real: Affine) -> None:
        target = self._maps.rounded[unit.outputs[0]]
        grid, copies = self._grids[target.name], self._copies.get(target, 1)
        scale = _scale(grid)
        writing = Affine(scale / grid.step, -grid.offset * scale / grid.step).after(unit.affine)
        gain, offset = (_repeated(part, copies) for part in writing)
        if copies > 1:
            offset = (
                offset + target.spread(np.tile(filters.dither(copies), target.channels)) * scale
            )
        gain, offset = Affine(gain, offset).after(real)
        if unit.kind is Kind.COPY:
            # The core's bias counts in these, and an offset between two of them may need a table.
            unit_bias = np.abs(gain) * _scale(self._grids[unit.inputs[0]]) / FINE_WEIGHT
            whole = np.rint(offset / np.maximum(unit_bias, scale / 2)) * unit_bias
            offset = np.where(unit_bias > scale / 2, whole, offset)
        self._store(unit, self._apply(source, Affine(gain, offset)))

    def _store(self, unit: Unit, source: str) -> None:
        """Clip, unless the ends of the grid already do, and round."""
        grid = self._grids[unit.outputs[0]]
        low, high = ((bound - grid.offset) / grid.step for bound in unit.bounds)
        low, high = np.max(low), np.min(high)
        if low > LOW - grid.zero_point + 0.5 or high < HIGH - grid.zero_point - 0.5:
            ends = np.clip([low, high], LOW - grid.zero_point, HIGH - grid.zero_point)
            limits = (self._constant("bound", end * _scale(grid)) for end in ends)
            source = self._add("Clip", source, *limits)
        self._quantise(source, unit.outputs[0])

    def _has_float_weights(self, unit: Unit) -> bool:
        return not filters.is_fixed(self._maps.constants, unit.nodes[0])

    def _weighted(self, unit: Unit) -> None:
        maps, node, name = self._maps, unit.nodes[0], unit.inputs[0]
        source, target = self._stored[name], maps.rounded[unit.outputs[0]]
        grid = self._grids[target.name]
        weights, bias = filters.read_filters(maps.graph, maps.constants, node)
        groups, count, channels = weights.shape[:3]

        def by_input(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array.ravel(), groups * channels).reshape(groups, channels)

        def by_filter(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array.ravel(), groups * count).reshape(groups, count)

        step, offset = by_input(source.grid.step), by_input(source.grid.offset)
        means = self._means[maps.numbers[name]]
        means = means.mean(tuple(set(range(means.ndim)) - {target.axis}))
        means = (by_input(means) - offset) / step
        drift = by_input(self._drifts.get(unit, np.zeros(1)))
        if node.op_type == "ConvTranspose":
            sparseness = math.prod(attribute(node, "strides", []))
            means, drift = means / sparseness, drift / sparseness
        gain = by_filter(unit.affine.gain) / by_filter(grid.step)
        shift = np.einsum("gfc,gc->gf", weights.sum(axis=3), offset - drift)
        bias = (by_filter(bias) + shift) * gain
        bias += (by_filter(unit.affine.offset) - by_filter(grid.offset)) / by_filter(grid.step)
        weights = weights * (gain[:, :, None, None] * step[:, None, :, None]).astype(np.float32)
        copies = (source.copies, self._copies.get(target, 1))
        covariance = self._statistics and self._statistics.covariance(unit)
        if covariance is not None:
            covariance = covariance / step.T / step
        inputs = Inputs(means, covariance, maps.graph.value(node.input[1]).shape[2:])
        rounded = round_filters(filters.Filters(weights, bias), inputs, copies)
        self._store(unit, self._layer(node, name, rounded, _scale(grid)))

    def _layer(self, node: NodeProto, name: str, rounded: Rounded, scale: float) -> str:
        """The node with integer weights, giving the output's steps times `scale`."""
        before = np.float32(_scale(self._stored[name].grid))
        scales = (rounded.scales * scale / before).astype(np.float32)
        kernel = self._maps.graph.value(node.input[1]).shape[2:]
        layout = filters.stored_layout(node, rounded.weights, kernel)
        # A grouped ConvTranspose has no axis of filters, so its scales follow it.
        apart = layout.shape[filters.filter_axis(node)] != len(scales)
        weights = self._add(
            "DequantizeLinear",
            self._constant("weights", layout, np.int8),
            self._constant("weight_scale", 1 if apart else scales),
            self._constant("weight_zero_point", 0 if apart else np.zeros(len(scales)), np.int8),
            axis=filters.filter_axis(node),
        )
        inputs = [self._dequantise(name), weights]
        if node.op_type != "MatMul" and not apart:
            integers = self._constant("bias", rounded.bias, np.int32)
            units = self._constant("bias_scale", scales * before)
            inputs.append(self._add("DequantizeLinear", integers, units, axis=0))
        layer = helper.make_node(node.op_type, inputs, node.output, node.name)
        layer.attribute.extend(a for a in node.attribute if a.name not in ("alpha", "beta"))
        result = self._keep(layer, {}).output[0]
        if len(inputs) > 2:
            return result
        shape = (-1, *[1] * len(kernel))
        gain = scales.reshape(shape) if apart else np.ones(())
        return self._apply(result, Affine(gain, (rounded.bias * scales * before).reshape(shape)))
