"""What a change to a layer's weights does to its outputs, as measured on calibration data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from abmspconv.compress.float_model import Product, open_graph
from abmspconv.compress.samples import Samples
from abmspconv.errors import ModelError
from abmspconv.importer.graph import Graph
from abmspconv.spec.architecture import ceil_div

MAX_BLOCK = 4608
"""A filter with more inputs has them in blocks, whose covariance with each other is ignored."""
_PIXELS_AT_ONCE = 1024
_DAMPING = 0.003
_SCARCITY_DAMPING = 0.25
"""More for each unknown per measured pixel, so that scarce data moves the weights less."""
_BIAS_PRIOR_PIXELS = 4


@dataclass(frozen=True)
class Objective:
    """The squared output error of weights w + d is d.covariance.d - 2 d.pull, and a constant.

    Weights are (groups, filters in a group, inputs of a filter) throughout.
    """

    weights: np.ndarray  # w: the float model's
    covariance: np.ndarray  # (groups, blocks, inputs of a block, the same), damped
    pull: np.ndarray  # towards weights that undo the error of the layers before
    mean_input: np.ndarray  # (groups, inputs, 1); zero without a bias
    mean_error: np.ndarray  # (groups, filters in a group, 1)

    @property
    def variances(self) -> np.ndarray:
        """(groups, 1, inputs)."""
        diagonal = np.diagonal(self.covariance, axis1=2, axis2=3)
        return diagonal.reshape(len(diagonal), 1, -1)[..., : self.weights.shape[2]]

    def times(self, weights: np.ndarray, blocks: np.ndarray | None = None) -> np.ndarray:
        """Weights times the covariance, or times other `blocks` of its shape."""
        blocks = self.covariance if blocks is None else blocks
        groups, filters, inputs = weights.shape
        padded = _padded(weights, 2, blocks.shape[1] * blocks.shape[2])
        product = padded.reshape(groups, filters, *blocks.shape[1:3]).swapaxes(1, 2) @ blocks
        return product.swapaxes(1, 2).reshape(groups, filters, -1)[..., :inputs]

    def among(self, groups: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The covariance (..., n, n) of some inputs (..., n), of groups that broadcast to it."""
        block, place = np.divmod(inputs[..., None], self.covariance.shape[2])
        entries = self.covariance[groups, block, place, place.swapaxes(-1, -2)]
        return entries * (block == block.swapaxes(-1, -2))

    def bias_shift(self, weights: np.ndarray) -> np.ndarray:
        """What to add to the bias so that `weights` leave each filter's mean output as it was."""
        return self.mean_error - (weights - self.weights) @ self.mean_input


def _padded(array: np.ndarray, axis: int, length: int) -> np.ndarray:
    widths = [(0, length - size if at == axis else 0) for at, size in enumerate(array.shape)]
    return array if array.shape[axis] == length else np.pad(array, widths)


def _batches(product: Product, current: Graph, samples: Samples) -> Iterator[list[np.ndarray]]:
    """The layer's patches in `current`, and how far its outputs fall short of the float model's."""
    source, target = product.node.input[0], product.node.output[0]
    intact = current is product.graph
    session = open_graph(current, [target] if source in current.inputs else [source, target])
    original = None if intact else open_graph(product.graph, [target])
    held, pixels = [], 0
    for number, sample in enumerate(samples, 1):
        tensors = sample | session.run(sample)
        wanted = original.run(sample) if original else tensors
        error = product.by_filter(wanted[target] - tensors[target])
        held.append((product.patches(tensors[source]), error))
        pixels += error.shape[2]
        if pixels >= _PIXELS_AT_ONCE or number == len(samples):
            yield [np.concatenate(part, axis=2) for part in zip(*held, strict=True)]
            held, pixels = [], 0


def measure(product: Product, current: Graph, samples: Samples) -> Objective:
    """The objective for a layer that is intact in `current`, where earlier ones may not be."""
    weights = product.weights
    groups, filters, inputs = weights.shape
    blocks = ceil_div(inputs, MAX_BLOCK)
    width = ceil_div(inputs, blocks)

    def blocked(columns: np.ndarray) -> np.ndarray:
        return _padded(columns, 1, blocks * width).reshape(groups, blocks, width, -1)

    covariance = np.zeros((groups, blocks, width, width), np.float32)
    pull = np.zeros(weights.shape, np.float32)
    input_sum, error_sum = np.zeros((groups, inputs, 1)), np.zeros((groups, filters, 1))
    pixels = 0
    for patches, errors in _batches(product, current, samples):
        parts = blocked(patches)
        covariance += parts @ parts.swapaxes(2, 3)
        if errors.any():
            pull += errors @ patches.swapaxes(1, 2)
        pixels += patches.shape[2]
        if product.has_bias:
            input_sum += patches.sum(axis=2, keepdims=True)
            error_sum += errors.sum(axis=2, keepdims=True)
    if not np.isfinite(covariance).all():
        raise ModelError(f"the inputs of layer {product.name!r} overflow on the calibration data")

    # The bias takes the means, less a share that matters only where there are very few pixels.
    count = pixels + _BIAS_PRIOR_PIXELS
    mean_input, mean_error = (
        (total / count).astype(np.float32) for total in (input_sum, error_sum)
    )
    diagonal = np.einsum("gbii->gbi", covariance)
    # Rounding in float32 must not leave the matrix indefinite once the means are taken out.
    floor = 1e-4 * diagonal / count
    covariance /= count
    covariance -= blocked(mean_input) * blocked(mean_input).swapaxes(2, 3)
    pull = pull / count - mean_error * mean_input.swapaxes(1, 2)
    # The mean variance protects inputs that happen to be silent in the calibration data.
    typical = max(float(diagonal.mean()), 0) or 1.0
    damping = _DAMPING + _SCARCITY_DAMPING * width / pixels
    diagonal += floor + damping * (diagonal + typical) / 2
    # Each block would otherwise undo the whole error by itself.
    return Objective(weights, covariance, pull / blocks, mean_input, mean_error)
