"""Finding layers: from each 8-bit tensor, back through float nodes to the 8-bit tensors before."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from onnx import NodeProto

from abmspconv.importer import pointwise, pooling, weighted
from abmspconv.importer.constants import BYTE_TYPES
from abmspconv.importer.graph import CONVERSIONS, REARRANGEMENTS, Graph, operator, optional_input
from abmspconv.importer.numbers import Quantisation, UnsupportedError
from abmspconv.importer.plan import Operand, Plan, Result
from abmspconv.importer.views import View

_SUMS = {
    "Conv": weighted.convolution,
    "Gemm": weighted.fully_connected,
    "MatMul": weighted.fully_connected,
    "AveragePool": pooling.pool,
    "GlobalAveragePool": pooling.pool,
    "ReduceMean": pooling.reduce_mean,
}
_MAXIMA = frozenset({"MaxPool", "GlobalMaxPool"})
_SELECTIONS = REARRANGEMENTS | _MAXIMA | {"Relu", "Clip", "Concat", "Pad"}
"""Each output is an input or a constant, so quantising before or after is the same."""
CORE_OPERATORS = _SELECTIONS | _SUMS.keys() | pointwise.ELEMENTWISE
_MAX_DEPTH = 64
"""Float nodes in a row that may be lowered together."""


def lower(graph: Graph) -> Plan:
    # A division by zero gives constants that are not finite, and those are refused by name.
    with np.errstate(all="ignore"):
        return _Lowering(graph).run()


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._plan = Plan(graph)
        self._views: dict[str, View] = {}
        self._depth = 0

    def run(self) -> Plan:
        plan = self._plan
        for node in self._graph.nodes:
            name, start = node.output[0], len(plan.work)
            try:
                view = self._lower(node) if name else None
            except UnsupportedError as error:
                plan.reasons.setdefault(error.node or node.name, str(error))
                del plan.work[start:]
                plan.written.discard(name)
                view = None
            if view is None:
                plan.work.append(node)
                continue
            if view.value.name != name:
                plan.materialise(view, name)
            if plan.on_core(view) or not view.steps:
                self._views[name] = view
        return plan

    def _lower(self, node: NodeProto) -> View | None:
        name, kind = node.output[0], operator(node)
        if kind == "QuantizeLinear":
            with self._blame(self._plan.producers.get(node.input[0], node)):
                result = Result(self._plan.constants.quantisation(node), name)
            return self._quantise(node.input[0], result, node)
        if kind in _SELECTIONS and (dtype := self._graph.dtype(name)) in BYTE_TYPES:
            return self._select(node, Result(Quantisation.full(1.0, 0, dtype), name), node)
        return None

    @contextmanager
    def _blame(self, node: NodeProto) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > _MAX_DEPTH:
                raise UnsupportedError("too many nodes follow it before the next quantisation")
            yield
        except UnsupportedError as error:
            error.node = error.node or node.name
            raise
        finally:
            self._depth -= 1

    def _stored(self, name: str) -> View:
        """An 8-bit tensor that an earlier node made."""
        if name in self._graph.constants:
            raise UnsupportedError(f"its input '{name}' is a constant")
        self._plan.shape(name)
        return self._views.get(name) or View(self._graph.value(name))

    def _given(self, name: str) -> Quantisation:
        """The quantisation that holds a tensor exactly."""
        if (dtype := self._graph.dtype(name)) in BYTE_TYPES:
            return Quantisation.full(1.0, 0, dtype)
        origin = name
        while node := self._plan.producers.get(origin):
            kind = operator(node)
            if kind == "DequantizeLinear":
                return self._plan.constants.quantisation(node)
            zeros = kind == "Pad" and not self._plan.constants.real(optional_input(node, 2)).any()
            if not (zeros or kind in REARRANGEMENTS | _MAXIMA or kind == "Relu"):
                break
            origin = node.input[0]
        raise UnsupportedError(f"its input '{name}' is not quantised")

    def _operand(self, name: str, reader: NodeProto) -> Operand:
        given = self._given(name)
        node = self._plan.producers.get(name)
        if self._graph.dtype(name) in BYTE_TYPES:
            return Operand(self._stored(name), given)
        if node and operator(node) == "DequantizeLinear":
            return Operand(self._stored(node.input[0]), given)
        return Operand(self._quantise(name, Result(given), reader), given)

    def _is_stored(self, name: str) -> bool:
        node = self._plan.producers.get(name)
        dequantised = node is not None and operator(node) == "DequantizeLinear"
        return dequantised or self._graph.dtype(name) in BYTE_TYPES

    def _quantise(self, name: str, result: Result, reader: NodeProto) -> View:
        """Lower whatever makes a tensor. If that is only a copy, it takes `reader`'s name."""
        plan, node = self._plan, self._plan.producers.get(name)
        if node is None or self._is_stored(name):
            with self._blame(reader):
                return pointwise.copy(plan, reader, self._operand(name, reader), result)
        with self._blame(node):
            if operator(node) in _SELECTIONS:
                return self._select(node, result, reader)
            return self._compute(node, result)

    def _select(self, node: NodeProto, result: Result, reader: NodeProto) -> View:
        plan, kind, source = self._plan, node.op_type, node.input[0]
        inner = Result(result.quantisation)
        if kind in ("Relu", "Clip"):
            low = plan.constants.real(optional_input(node, 1), 0 if kind == "Relu" else -np.inf)
            high = plan.constants.real(optional_input(node, 2), np.inf)
            clipped = result.quantisation.after_clip(low.flat[0], high.flat[0])
            return self._quantise(source, replace(result, quantisation=clipped), node)
        if kind == "Identity":
            return self._quantise(source, result, reader)
        if kind in REARRANGEMENTS:
            step = plan.rearrangement(node)
            return self._quantise(source, inner, reader).then(step)
        if kind == "Concat":
            parts = [self._quantise(name, inner, node) for name in node.input]
            return pointwise.concat(plan, node, parts, result)
        if kind == "Pad":
            return pointwise.pad(plan, node, self._quantise(source, inner, node), result)
        if self._is_stored(source):
            return pooling.pool(plan, node, self._operand(source, node), result)
        operand = Operand(self._quantise(source, inner, node), result.quantisation)
        return pooling.pool(plan, node, operand, result)

    def _compute(self, last: NodeProto, result: Result) -> View:
        """Lower a sum of products, or a stored tensor, with the gains and offsets that follow."""
        plan, node = self._plan, last
        while found := plan.constants.affine(node):
            source, affine = found
            result = replace(result, affine=result.affine.after(affine))
            before = plan.producers.get(source)
            if before is None or operator(before) in _SELECTIONS | CONVERSIONS:
                return pointwise.copy(plan, last, self._operand(source, node), result)
            node = before
        with self._blame(node):
            kind = operator(node)
            if kind in _SUMS:
                return _SUMS[kind](plan, node, self._operand(node.input[0], node), result)
            if kind == "Add":
                first, second = (self._operand(name, node) for name in node.input)
                return pointwise.add(plan, node, first, second, result)
            if kind in pointwise.ELEMENTWISE:
                raise UnsupportedError(f"the core has {kind} only by constants")
            raise UnsupportedError(f"the core has no {kind} operator")
