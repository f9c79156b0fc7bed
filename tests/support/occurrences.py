"""Names what a case of the soak exercises, so that a kind that never occurs is noticed."""

import numpy as np

from abmspconv.compiler.tiling.plans import ChunkedPlan, DotPlan, TiledPlan
from abmspconv.ir.layer import Reduction
from abmspconv.ir.program import Table, Window


def _of_core(arch):
    return {
        "svec is not a multiple of ng": arch.svec % arch.ng,
        "accumulators under 16 bits": arch.accumulator_bits < 16,
        "adders in DSP blocks": arch.dsp_adders,
        "engines without products": arch.product_engines < arch.nknl,
        "several tables": arch.tables > 1,
        "short bursts": arch.burst_beats == 16,
        "several units": arch.ncu > 1,
    }


def _of_layer(layer):
    product = layer.reduction is Reduction.PRODUCT
    return {
        "maximum": layer.maximum,
        "sum of two maps": layer.second is not None and not product,
        "product": product and layer.second.shape == layer.source.shape,
        "gate": product and layer.second.shape != layer.source.shape,
        "groups": layer.groups > 1,
        "channel list": layer.channels or layer.second_channels,
        "crop": min(layer.pads) < 0,
        "weights with a zero point": layer.weight_zero_points.any(),
        "edge padding": layer.pad_value is None,
        "part of a target": not layer.fills_target,
        "spaced outputs": layer.spacing != (1, 1, 1),
        "table": layer.table is not None,
        "table for each channel": layer.table is not None and len(layer.table) > 1,
    }


def _of_plan(plan, arch):
    links = plan.chain.links
    tables = max(link.node.table_count for link in links)
    return {
        "tiled": isinstance(plan, TiledPlan),
        "chunked": isinstance(plan, ChunkedPlan),
        "inputs across the lanes": isinstance(plan, DotPlan),
        "chain, resident": len(links) > 1 and plan.tiling.resident,
        "pool of one writer's channels": any(
            link.layer.channels and link.layer.origin[0] and link.layer.strides != (1, 1)
            for link in links
        ),
        "chain, in tiles": len(links) > 1 and not plan.tiling.resident,
        "cascade": len(plan.chain.cascades) < len(links),
        "map both kept and stored": any(link.kept and link.stored for link in links),
        "several tables in a chain": len(links) > 1 and tables > 1,
        "several tables, in chunks": isinstance(plan, ChunkedPlan) and tables > 1,
        "several tables, inputs across the lanes": isinstance(plan, DotPlan) and tables > 1,
        "several bands": plan.lanes.bands > 1,
        "several strips": plan.lanes.strip_count(arch.svec) > 1,
        "overlapping strips": plan.lanes.overlap and plan.lanes.strip_count(arch.svec) > 1,
        "kept in two planes": any(link.planes > 1 for link in links),
        "every second lane": any(link.lane_step > 1 for link in links),
    }


def _of_window(window):
    return {
        "kept": window.keep,
        "moved along the lanes": window.keep and window.lanes_up != 1,
        "three masks": window.tail,
        "pooled": window.pool,
        "reduced": window.reduce,
        "filters in parts": window.tasks.in_parts,
        "several filters in a task": np.any(window.tasks.filters > 1),
        "idle engine": np.any(window.tasks.filters == 0),
    }


def occurrences(network, linked, arch):
    """For each kind of thing, whether this case has one."""
    (step,), found = linked.steps, {}
    tables = [order for order in step.program.orders if isinstance(order, Table)]
    windows = [order for order in step.program.orders if isinstance(order, Window)]
    for level, each in {
        "core": [_of_core(arch)],
        "layer": map(_of_layer, network.layers()),
        "plan": (_of_plan(plan, arch) for plan in step.plans),
        "window": map(_of_window, windows[:: 1 + len(windows) // 500]),
        "program": [{"table replaced": len(tables) > arch.tables}],
    }.items():
        for kinds in each:
            for kind, occurs in kinds.items():
                found[f"{level}: {kind}"] = bool(occurs or found.get(f"{level}: {kind}"))
    return found
