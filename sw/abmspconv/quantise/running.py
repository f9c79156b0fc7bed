"""Running the float graph a unit at a time, so that any map can be watched or rounded."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto

from abmspconv.importer.constants import Constants
from abmspconv.importer.evaluation import refusal
from abmspconv.importer.graph import Graph, reads, writes
from abmspconv.quantise.units import Unit

Tensors = dict[str, np.ndarray]
Rounding = Callable[[np.ndarray], np.ndarray]

_MAX_THREADS = 4
"""Each holds every map of one sample."""


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """The results in order, with no more items in hand than there are threads."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class Part:
    """Some nodes of a graph in ONNX Runtime. Unless `fused`, they run exactly as written."""

    def __init__(
        self, graph: Graph, nodes: list[NodeProto], outputs: list[str], *, fused: bool = False
    ) -> None:
        import onnxruntime

        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.enable_cpu_mem_arena = False
        options.graph_optimization_level = (
            levels.ORT_ENABLE_ALL if fused else levels.ORT_DISABLE_ALL
        )
        model = graph.extract(nodes, outputs)
        self._inputs, self._outputs = [entry.name for entry in model.graph.input], outputs
        with refusal("the model"):
            self._session: Any = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )

    def run(self, tensors: Mapping[str, np.ndarray]) -> Tensors:
        with refusal("the model"):
            results = self._session.run(None, {name: tensors[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))


class FloatModel:
    """A graph's units, each in a session of its own."""

    def __init__(self, graph: Graph, units: list[Unit]) -> None:
        constants = Constants(graph)
        held = {name for unit in units for n in unit.nodes + unit.absorbed for name in reads(n)}
        dequantised = {
            name: constants.real(name).astype(graph.dtype(name))
            for name in held - graph.constants.keys()
            if name in constants
        }
        self._graph = replace(graph, constants=graph.constants | dequantised)
        self._parts: dict[Unit, Part | None] = {}
        for unit in units:
            nodes = unit.nodes + unit.absorbed
            self._parts[unit] = (
                Part(self._graph, nodes, writes(nodes[-1]), fused=True) if nodes else None
            )
        self._functions: dict[Unit, Part] = {}

    def unclipped(self, unit: Unit, tensors: Tensors) -> list[np.ndarray]:
        part = self._parts[unit]
        return list(part.run(tensors).values()) if part else [tensors[unit.inputs[0]]]

    def _step(self, unit: Unit, tensors: Tensors, watch: Callable[..., None] | None) -> None:
        for name, array in zip(unit.outputs, self.unclipped(unit, tensors), strict=True):
            if watch:
                watch(name, array)
            tensors[name] = array.clip(*unit.bounds) if np.isfinite(unit.bounds).any() else array

    def run(
        self, sample: Tensors, watch: Callable[[str, np.ndarray], None] | None = None
    ) -> Tensors:
        """Every tensor. `watch` sees each one before its unit's bounds apply."""
        tensors = dict(sample)
        if watch:
            for name, array in sample.items():
                watch(name, array)
        for unit in self._parts:
            self._step(unit, tensors, watch)
        return tensors

    def rerun(
        self,
        exact: Tensors,
        roundings: Mapping[str, Rounding],
        only: Callable[[Unit], bool] = lambda unit: True,
    ) -> Tensors:
        """A run with some tensors rounded. Of the units that follow those, `only` run again."""
        tensors, changed = dict(exact), set()

        def apply(names: Iterable[str]) -> None:
            for name in roundings.keys() & set(names):
                if not np.array_equal(rounded := roundings[name](tensors[name]), tensors[name]):
                    tensors[name] = rounded
                    changed.add(name)

        apply(self._graph.inputs)
        for unit in self._parts:
            if changed.intersection(unit.inputs) and only(unit):
                self._step(unit, tensors, None)
                changed.update(unit.outputs)
            apply(unit.outputs)
        return tensors

    def function(self, table: Unit, values: np.ndarray) -> np.ndarray:
        """A table's function of values in any shape that its constants broadcast against."""
        if table not in self._functions:
            shapeless = TypeProto(tensor_type=TypeProto.Tensor(elem_type=1))
            types = self._graph.types | dict.fromkeys(table.inputs + table.outputs, shapeless)
            graph = replace(self._graph, types=types)
            self._functions[table] = Part(graph, table.nodes, table.outputs)
        feed = {table.inputs[0]: values.astype(np.float32)}
        return self._functions[table].run(feed)[table.outputs[0]]
