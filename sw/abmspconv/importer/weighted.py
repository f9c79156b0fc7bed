"""Conv, Gemm and MatMul as layers."""

import numpy as np
from onnx import NodeProto

from abmspconv.importer.constants import Weights
from abmspconv.importer.graph import attribute, optional_input
from abmspconv.importer.numbers import Affine, UnsupportedError, fit_filters
from abmspconv.importer.plan import Operand, Plan, Result, by_channel, plain
from abmspconv.importer.views import Rearrangement, View
from abmspconv.importer.windows import Window, pair, read_window
from abmspconv.network import Value


def convolution(plan: Plan, node: NodeProto, operand: Operand, result: Result) -> View:
    weights = plan.constants.weights(node.input[1], 0)
    shape, layout = weights.values.shape, plain(plan.shape(node.output[0]))
    window = read_window(node, operand.view.shape, layout.shape, shape[2:])
    weights = weights._replace(values=weights.values.reshape(*shape[:2], *window.kernel))
    bias = plan.constants.real(optional_input(node, 2))
    source = plan.as_map(operand.view)
    return _layer(plan, node, operand, result, source, weights, bias, window, layout)


def fully_connected(plan: Plan, node: NodeProto, operand: Operand, result: Result) -> View:
    if attribute(node, "transA") or len(plan.graph.value(node.input[1]).shape) != 2:
        raise UnsupportedError("it is not a product of each image with one constant matrix")
    weights = plan.constants.weights(node.input[1], 0 if attribute(node, "transB") else 1)
    view, shape = operand.view, plan.shape(node.output[0])
    if len(shape) > 2:
        # Every position meets the same matrix: a 1 x 1 convolution with channels last.
        order = (0, len(shape) - 1, *range(1, len(shape) - 1))
        source = plan.as_map(view.then(Rearrangement.transpose(node.name, view.shape, order)))
        back = Rearrangement.transpose(node.name, shape, order).inverse()
        layout, values = plain(back.before).then(back), weights.values[:, :, None, None]
    else:
        if not plan.on_core(view):
            view = View(plan.as_map(view))
        source, layout = view.value, plain(shape)
        values = view.stored(weights.values).reshape(-1, *source.map_shape)
    weights = weights._replace(values=values, scale=weights.scale * attribute(node, "alpha", 1.0))
    offset = plan.constants.real(optional_input(node, 2)) * attribute(node, "beta", 1.0)
    if offset.ndim > 2 or offset.shape[-1:] not in ((), (1,), shape[-1:]):
        raise UnsupportedError(f"its bias has shape {offset.shape}")
    bias = by_channel(Affine(offset=offset), layout).offset
    window = Window(pair(layout.value.shape[2:], 1), pair(values.shape[2:], 1))
    return _layer(plan, node, operand, result, source, weights, bias, window, layout)


def _layer(
    plan: Plan,
    node: NodeProto,
    operand: Operand,
    result: Result,
    source: Value,
    weights: Weights,
    bias: np.ndarray,
    window: Window,
    layout: View,
) -> View:
    given, output = operand.quantisation, result.quantisation
    real = by_channel(result.affine, layout).after(Affine(given.scale * weights.scale, bias))
    filters = fit_filters(weights.values, weights.zero_point, real, output)
    target = plan.target(node, result, layout)
    plan.add_layer(node, source, given.zero_point, target.value, output, filters, window)
    return target
