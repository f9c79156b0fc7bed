"""Pools and means as depthwise layers of ones."""

import math

import numpy as np
from onnx import NodeProto

from abmspconv.importer.graph import attribute, optional_input, writes
from abmspconv.importer.numbers import Affine, UnsupportedError, fit_filters
from abmspconv.importer.plan import Operand, Plan, Result, by_channel, plain
from abmspconv.importer.views import Rearrangement, View
from abmspconv.importer.windows import Window, average_areas, pair, read_window


def pool(plan: Plan, node: NodeProto, operand: Operand, result: Result) -> View:
    """MaxPool, AveragePool and their global forms."""
    if len(writes(node)) > 1:
        raise UnsupportedError("it also gives the indices of its maxima")
    before, layout = operand.view.shape, plain(plan.shape(node.output[0]))
    window = read_window(node, before, layout.shape, attribute(node, "kernel_shape", before[2:]))
    if node.op_type.endswith("MaxPool"):
        node, areas = (
            NodeProto(name=node.name, op_type="MaxPool", output=node.output),
            [(window, 1)],
        )
    else:
        with_pads = bool(attribute(node, "count_include_pad"))
        areas = list(average_areas(window, pair(before[2:], 1), with_pads))
    return _layers(plan, node, operand, result, areas, layout)


def reduce_mean(plan: Plan, node: NodeProto, operand: Operand, result: Result) -> View:
    view, rank = operand.view, len(operand.view.shape)
    name = optional_input(node, 1)
    given = plan.constants.integers(name) if name else attribute(node, "axes", [])
    axes = {axis % rank for axis in given}
    kept = [axis for axis in range(1, rank) if axis not in axes]
    if not axes or 0 in axes or not kept:
        raise UnsupportedError("it is not a mean over rows or columns alone")
    # The first or the last axis is the channels: whichever survives, and is stored so.
    turns = [
        Rearrangement.transpose(node.name, view.shape, (0, c, *range(1, c), *range(c + 1, rank)))
        for c in (kept[0], kept[-1])
    ]
    turn = next((turn for turn in turns if view.then(turn).is_map), turns[0])
    order = turn.order or ()
    reduced = tuple(1 if axis in axes else view.shape[axis] for axis in order)
    kernel = [view.shape[axis] if axis in axes else 1 for axis in order[2:]]
    shape = plan.shape(node.output[0])
    back = Rearrangement.transpose(node.name, reduced, turn.inverse().order or ())
    layout = plain(reduced).then(back).then(Rearrangement(node.name, back.after, shape))
    if layout.is_map:
        layout = plain(shape)
    areas = [(Window(pair(reduced[2:], 1), pair(kernel, 1)), math.prod(kernel))]
    return _layers(plan, node, operand._replace(view=view.then(turn)), result, areas, layout)


def _layers(
    plan: Plan,
    node: NodeProto,
    operand: Operand,
    result: Result,
    areas: list[tuple[Window, int]],
    layout: View,
) -> View:
    given, output = operand.quantisation, result.quantisation
    source, affine = plan.as_map(operand.view), by_channel(result.affine, layout)
    target = plan.target(node, result, layout)
    for window, divisor in areas:
        ones = np.ones((source.map_shape[0], 1, *window.kernel), np.int8)
        filters = fit_filters(
            ones, 0, affine.after(Affine(np.array(given.scale / divisor))), output
        )
        plan.add_layer(node, source, given.zero_point, target.value, output, filters, window)
    return target
