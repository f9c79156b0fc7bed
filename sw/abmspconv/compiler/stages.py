"""Turns a step's layers into planned and encoded stages, fusing a max pool where it pays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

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


def _can_fuse(layer: Layer, pool: Layer, readers: Counter[str], arch: Architecture) -> bool:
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
        and arch.svec % 2 == 0
    )


def _stage(
    step: CoreStep, index: int, fusable: bool, arch: Architecture, batch: int
) -> PlannedStage:
    layer = step.layers[index]
    stats = FilterStats.of(layer)
    max_words = arch.df
    while True:
        plan = plan_layer(layer, stats, arch, batch, pooled=False, max_words=max_words)
        if plan is None:
            raise ModelError(f"{layer.filters} filters are more than a window can hold")
        writer = layer
        if fusable and (
            fused := plan_layer(layer, stats, arch, batch, pooled=True, max_words=max_words)
        ):
            pool = step.layers[index + 1]
            apart = plan_layer(
                pool, FilterStats.of(pool), arch, batch, pooled=False, max_words=arch.df
            )
            if (
                not apart
                or fused.predicted_cycles <= plan.predicted_cycles + apart.predicted_cycles
            ):
                plan, writer = fused, pool
        lists = encode_layer(plan, arch)
        if lists.fit(arch):
            return PlannedStage(index, plan, lists, writer)
        max_words = plan.chunk_words * 2 // 3


def plan_stages(step: CoreStep, arch: Architecture, batch: int) -> Iterator[PlannedStage]:
    readers = Counter(source.name for layer in step.layers for source in layer.sources)
    readers.update(output.name for output in step.outputs)
    index = 0
    while index < len(step.layers):
        layer, *following = step.layers[index : index + 2]
        fusable = any(_can_fuse(layer, pool, readers, arch) for pool in following)
        with layer.blamed():
            stage = _stage(step, index, fusable, arch, batch)
        yield stage
        index += 1 + stage.plan.geometry.pooled
