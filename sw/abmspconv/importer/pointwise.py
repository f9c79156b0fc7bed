"""Copies, sums, Concat and Pad as depthwise 1 x 1 layers."""

import numpy as np
from onnx import NodeProto

from abmspconv.importer.graph import CONVERSIONS, REARRANGEMENTS, attribute, optional_input
from abmspconv.importer.numbers import (
    MAX_ERROR_STEPS,
    Affine,
    Filters,
    Quantisation,
    UnsupportedError,
    copy_weight,
    fit_filters,
    sum_weights,
)
from abmspconv.importer.plan import Operand, Plan, Result, by_channel, plain
from abmspconv.importer.views import Rearrangement, View
from abmspconv.importer.windows import Window, pair

ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Div", "Relu", "Clip", "BatchNormalization"})
_FINE_WEIGHT = 127
"""A larger weight makes the bias's unit smaller."""


def _copy_filters(channels: int, weight: int, real: Affine, output: Quantisation) -> Filters:
    weights = np.full((channels, 1, 1, 1), weight, np.int8)
    return fit_filters(weights, 0, real._replace(gain=real.gain / weight), output)


def _unchanged(channels: int, output: Quantisation) -> Filters:
    return _copy_filters(channels, 1, Affine(np.array(output.scale)), output)


def _stored(plan: Plan, node: NodeProto, view: View) -> View:
    """The same tensor, in a map. What comes from the host takes the layout that follows `node`."""
    if plan.on_core(view):
        return view
    while node.op_type in ELEMENTWISE | CONVERSIONS and plan.readers[node.output[0]]:
        node = plan.readers[node.output[0]][0]
    if node.op_type in REARRANGEMENTS and plan.graph.static_shape(node.input[0]) == view.shape:
        try:
            step = plan.rearrangement(node)
            if len(step.after) >= len(step.before):
                return View(plan.as_map(view.then(step))).then(step.inverse())
        except UnsupportedError:
            pass
    return View(plan.as_map(view))


def copy(plan: Plan, node: NodeProto, operand: Operand, result: Result) -> View:
    """Scale, shift, clip and requantise. No layer is needed if that changes nothing."""
    given, output = operand.quantisation, result.quantisation
    scaled, shifted = (result.affine.gain != 1).any(), result.affine.offset.any()
    if given == output and not scaled and not shifted:
        return operand.view
    view = _stored(plan, node, operand.view)
    weight = _FINE_WEIGHT if shifted else 1 if scaled else copy_weight(given, output)
    real = by_channel(result.affine, view).after(Affine(np.array(given.scale)))
    channels, height, width = view.value.map_shape
    filters = _copy_filters(channels, weight, real, output)
    target, window = plan.target(node, result, view), Window((height, width))
    plan.add_layer(node, view.value, given.zero_point, target.value, output, filters, window)
    return target


def add(plan: Plan, node: NodeProto, first: Operand, second: Operand, result: Result) -> View:
    if first.view.shape != second.view.shape:
        raise UnsupportedError("it broadcasts one input against the other")
    (one, given), (other, added) = first, second
    if added.dtype != given.dtype:
        moved = Quantisation.full(
            added.scale, added.zero_point + given.low - added.low, given.dtype
        )
        other, added = copy(plan, node, second, Result(moved)), moved
    if not one.matches(other):
        one, other = View(plan.as_map(one)), View(plan.as_map(other))
    output, affine = result.quantisation, by_channel(result.affine, one)
    weights, unit, error = sum_weights(given.scale, added.scale)
    if error * np.abs(affine.gain).max() > MAX_ERROR_STEPS * output.scale:
        raise UnsupportedError("8-bit weights cannot match its inputs' scales to one output step")
    offset = unit * int(weights[1]) * (given.zero_point - added.zero_point)
    channels, height, width = one.value.map_shape
    filters = fit_filters(
        np.tile(weights[:, None, None], (channels, 1, 1, 1)),
        0,
        affine.after(Affine(np.array(unit), np.array(offset))),
        output,
    )
    target, window = plan.target(node, result, one), Window((height, width))
    plan.add_layer(
        node, one.value, given.zero_point, target.value, output, filters, window, addend=other.value
    )
    return target


def concat(plan: Plan, node: NodeProto, parts: list[View], result: Result) -> View:
    """Join parts that already have the result's quantisation."""
    shape, output = plan.shape(node.output[0]), result.quantisation
    rank = len(shape)
    for order in (tuple(range(rank)), (0, rank - 1, *range(1, rank - 1))):
        turned = [p.then(Rearrangement.transpose(node.name, p.shape, order)) for p in parts]
        if all(part.is_map or not plan.on_core(part) for part in turned):
            break
    else:
        raise UnsupportedError("its inputs are reshaped, and the core cannot reorder a map")
    sources = [plan.as_map(part) for part in turned]
    back = Rearrangement.transpose(node.name, shape, order).inverse()
    target = plan.target(node, result, plain(back.before).then(back))
    axis = order.index(attribute(node, "axis") % rank)
    axis = 0 if axis == 1 else axis + 3 - rank
    origin = [0, 0, 0]
    for source in sources:
        channels, height, width = source.map_shape
        window = Window((height, width), corner=(origin[1], origin[2]))
        filters = _unchanged(channels, output)
        plan.add_layer(
            node,
            source,
            output.zero_point,
            target.value,
            output,
            filters,
            window,
            channel=origin[0],
        )
        origin[axis] += source.map_shape[axis]
    return target


def pad(plan: Plan, node: NodeProto, view: View, result: Result) -> View:
    """Pad a tensor that already has the result's quantisation."""
    if (mode := attribute(node, "mode", "constant")) != "constant":
        raise UnsupportedError(f"the core pads with a constant, not in {mode} mode")
    shape = plan.shape(node.output[0])
    rank, name = len(shape), optional_input(node, 3)
    pads = np.zeros((2, rank), np.int64)
    axes = plan.constants.integers(name) if name else list(range(rank))
    pads[:, axes] = np.reshape(plan.constants.integers(node.input[1]), (2, -1))
    channels_last = pads[:, 1].any()
    order = (0, rank - 1, *range(1, rank - 1)) if channels_last else tuple(range(rank))
    pads = pads[:, order]
    if pads[:, :2].any() or pads.min() < 0:
        raise UnsupportedError("the core only adds rows and columns")
    source = plan.as_map(view.then(Rearrangement.transpose(node.name, view.shape, order)))
    back = Rearrangement.transpose(node.name, shape, order).inverse()
    target = plan.target(node, result, plain(back.before).then(back))
    # A layer pads with its zero point, and a copy is the same about any zero point.
    fill = int(result.quantisation.quantise(plan.constants.real(optional_input(node, 2)).flat[0]))
    output = Quantisation.full(1.0, fill, source.dtype)
    window = Window(pair(back.before[2:], 1), pads=pair(pads[0, 2:].tolist(), 0))
    filters = _unchanged(source.map_shape[0], output)
    plan.add_layer(node, source, fill, target.value, output, filters, window)
    return target
