"""Dense convolution and pooling in numpy, bit for bit what the core must produce."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from abmspconv.network import CoreStep, Layer
from abmspconv.spec.rounding import fixed_point

_PATCH_BUDGET = 1 << 21
"""Most elements of unfolded input held at once."""
_WEIGHT_BUDGET = 1 << 17
"""Most weights of a fully connected layer widened at once, so that they stay in the cache."""


def requantise(
    totals: np.ndarray, scale: np.ndarray, zero_point: int, low: int, high: int
) -> np.ndarray:
    """Round whole-number totals to output steps. Returns whole numbers as float64."""
    multiplier, shift = fixed_point(scale)
    # A total times a multiplier stays under 2**53, so float64 is exact, and rint ties to even.
    steps = np.asarray(totals * np.ldexp(multiplier, -shift))
    np.rint(steps, out=steps)
    steps += zero_point
    return np.clip(steps, low, high, out=steps)


def _windows(layer: Layer, images: np.ndarray) -> np.ndarray:
    """A view (images, channels, out height, out width, kernel height, kernel width)."""
    spans = [(k - 1) * d + 1 for k, d in zip(layer.kernel, layer.dilations, strict=True)]
    height, width = layer.size
    images = images[:, :, max(0, -layer.pads[0]) :, max(0, -layer.pads[1]) :]
    pads = [
        (max(0, before), max(0, (outputs - 1) * stride + span - max(0, before) - size))
        for before, outputs, stride, span, size in zip(
            layer.pads, layer.size, layer.strides, spans, images.shape[2:], strict=True
        )
    ]
    padded = np.pad(images, [(0, 0), (0, 0), *pads], constant_values=layer.pad_value)
    (sy, sx), (dy, dx) = layer.strides, layer.dilations
    view = sliding_window_view(padded, tuple(spans), axis=(2, 3))  # type: ignore[call-overload]
    return view[:, :, ::sy, ::sx, ::dy, ::dx][:, :, :height, :width]


def _exact_weights(layer: Layer) -> np.ndarray:
    """(groups, filters of a group, taps), in the narrowest float that sums them exactly."""
    weights = layer.centred_weights().reshape(layer.groups, layer.filters // layer.groups, -1)
    worst = 255 * int(np.abs(weights).sum(axis=2, dtype=np.int64).max())
    return weights.astype(np.float32 if worst < 1 << 24 else np.float64)


def _sums(layer: Layer, weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    images, _, height, width = windows.shape[:4]
    patches = windows.transpose(1, 4, 5, 0, 2, 3).astype(weights.dtype, order="C")
    patches -= layer.input_zero_point
    sums = weights @ patches.reshape(layer.groups, weights.shape[2], -1)
    return sums.reshape(layer.filters, images, height, width).swapaxes(0, 1)


def _products(layer: Layer, windows: np.ndarray) -> np.ndarray:
    """`_sums` for one pixel and one group, where the time goes on widening the weights."""
    features = windows.reshape(len(windows), -1).astype(np.float64) - layer.input_zero_point
    weights = layer.weights.reshape(layer.filters, -1)
    count = max(1, _WEIGHT_BUDGET // weights.shape[1])
    blocks = [
        features @ weights[first : first + count].astype(np.float64).T
        for first in range(0, layer.filters, count)
    ]
    sums = np.hstack(blocks) - np.outer(features.sum(axis=1), layer.weight_zero_points)
    return sums[:, :, None, None]


def _maxima(layer: Layer, windows: np.ndarray) -> np.ndarray:
    largest = windows[..., 0, 0].copy()
    for row, column in np.ndindex(layer.kernel):
        np.maximum(largest, windows[..., row, column], out=largest)
    return largest.astype(np.int16) - layer.input_zero_point


def run_layer(layer: Layer, images: np.ndarray) -> np.ndarray:
    """Map (images, channels, height, width) to (images, filters, out height, out width)."""
    windows = _windows(layer, images)
    if layer.maximum:
        combine = partial(_maxima, layer)
    elif layer.pixels == layer.groups == 1:
        combine = partial(_products, layer)
    else:
        combine = partial(_sums, layer, _exact_weights(layer))
    output = np.empty((len(images), layer.filters, *windows.shape[2:4]), layer.target.dtype)
    rows = max(1, _PATCH_BUDGET // windows[0, :, 0].size)
    batch = max(1, rows // windows.shape[2])
    bias, scale = layer.bias[:, None, None].astype(np.float64), layer.scale[:, None, None]
    for image in range(0, len(images), batch):
        for row in range(0, windows.shape[2], rows):
            part = np.s_[image : image + batch, :, row : row + rows]
            output[part] = requantise(
                combine(windows[part]) + bias, scale, layer.output_zero_point, layer.low, layer.high
            )
    return output


def run_step(step: CoreStep, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run a step's layers on maps (images, channels, height, width), and return its outputs."""
    maps = dict(inputs)
    for layer in step.layers:
        # Interleaving an addend's channels with the source's makes the sum a grouped convolution.
        images = np.stack([maps[source.name] for source in layer.sources], axis=2)
        result = run_layer(layer, images.reshape(len(images), -1, *images.shape[3:]))
        target = layer.target
        if target.name not in maps:
            maps[target.name] = np.empty((len(result), *target.map_shape), target.dtype)
        maps[target.name][:, *layer.area] = result
    return {value.name: maps[value.name] for value in step.outputs}
