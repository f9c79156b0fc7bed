"""Turns a step's layers into planned and encoded stages, fusing a max pool where it pays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from abmspconv.compiler.filter_lists import FilterLists, encode_layer
from abmspconv.compiler.filter_stats import FilterStats
from abmspconv.compiler.plan import Plan
from abmspconv.compiler.planner import plan_layer
from abmspconv.errors import ModelError
from abmspconv.network import CoreStep, Layer
from abmspconv.spec.architecture import Architecture


@dataclass(frozen=True)
class PlannedStage:
    index: int  # of the layer in its step
    plan: Plan
    lists: FilterLists
    writer: Layer  # the layer itself, or the pool fused into it


def _can_fuse(layer: Layer, pool: Layer, readers: Counter[str]) -> bool:
    """Whether `pool` only takes the largest of each 2 x 2 of `layer`, which nothing else reads."""
    return (
        pool.maximum
        and not layer.maximum
        and pool.source == layer.target
        and readers[layer.target.name] == 1
        and layer.target.map_shape == (layer.filters, 2 * pool.size[0], 2 * pool.size[1])
        and layer.size == layer.target.map_shape[1:]
        and (pool.kernel, pool.strides, pool.dilations, pool.pads)
        == ((2, 2), (2, 2), (1, 1), (0, 0))
        and (pool.source.dtype, pool.input_zero_point)
        == (pool.target.dtype, pool.output_zero_point)
        and bool((pool.scale == 1).all() and not pool.bias.any())
    )


class StepPlanner:
    """Plans a step for any architecture. What it learns of the weights serves for them all."""

    def __init__(self, step: CoreStep, batch: int) -> None:
        self._layers, self._batch = step.layers, batch
        self._stats = [FilterStats.of(layer) for layer in step.layers]
        readers = Counter(source.name for layer in step.layers for source in layer.sources)
        readers.update(output.name for output in step.outputs)
        self._fusable = [
            any(_can_fuse(layer, pool, readers) for pool in step.layers[index + 1 : index + 2])
            for index, layer in enumerate(step.layers)
        ]

    def _plan(self, index: int, arch: Architecture, max_words: int) -> Plan:
        def attempt(at: int, pooled: bool, words: int) -> Plan | None:
            layer, stats = self._layers[at], self._stats[at]
            return plan_layer(layer, stats, arch, self._batch, pooled=pooled, max_words=words)

        plan = attempt(index, False, max_words)
        if plan is None:
            raise ModelError(f"{self._layers[index].filters} filters are more than a window holds")
        if self._fusable[index] and arch.svec % 2 == 0:
            fused, apart = attempt(index, True, max_words), attempt(index + 1, False, arch.df)
            unfused = plan.estimated_cycles + apart.estimated_cycles if apart else None
            if fused and (unfused is None or fused.estimated_cycles <= unfused):
                return fused
        return plan

    def plans(self, arch: Architecture) -> Iterator[Plan]:
        """A plan for each stage, without the cost of encoding every filter."""
        return (plan for _, plan, _ in self._walk(arch, encode=False))

    def stages(self, arch: Architecture) -> Iterator[PlannedStage]:
        """The same, encoded. A layer whose lists overflow is planned again in smaller chunks."""
        for index, plan, lists in self._walk(arch, encode=True):
            yield PlannedStage(index, plan, lists, self._layers[index + plan.geometry.pooled])

    def _walk(self, arch: Architecture, *, encode: bool) -> Iterator[tuple[int, Plan, Any]]:
        index, lists = 0, None
        while index < len(self._layers):
            with self._layers[index].blamed():
                plan = self._plan(index, arch, arch.df)
                while encode and not (lists := encode_layer(plan, arch)).fit(arch):
                    plan = self._plan(index, arch, plan.chunk_words * 2 // 3)
            yield index, plan, lists
            index += 1 + plan.geometry.pooled
