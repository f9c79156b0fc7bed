"""How real numbers map to a layer's integers, and when they cannot."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from abmspconv.spec.rounding import TOTAL_BITS, fixed_point

MAX_ERROR_STEPS = 0.9
"""An approximation smaller than one output step moves a rounded result by at most one."""
_MAX_BIAS = 1 << (TOTAL_BITS - 2)
"""Half of a total's range. The sum of products has the other half."""
_FLOAT32_ERROR = 2.0**-22
_LEVELS = 255


class UnsupportedError(Exception):
    """Why the core cannot run a node. The innermost node being lowered takes the blame."""

    node: str | None = None


@dataclass(frozen=True)
class Quantisation:
    """real = scale x (integer - zero_point), for integers from `low` to `high`."""

    scale: float
    zero_point: int
    dtype: str
    low: int
    high: int

    @staticmethod
    def full(scale: float, zero_point: int, dtype: str) -> "Quantisation":
        limits = np.iinfo(dtype)
        return Quantisation(scale, zero_point, dtype, int(limits.min), int(limits.max))

    def quantise(self, real: np.ndarray | float) -> np.ndarray:
        """As QuantizeLinear does it, in float32."""
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(real, np.float32) / np.float32(self.scale))
        return np.clip(steps + self.zero_point, self.low, self.high).astype(np.int64)

    def after_clip(self, low: float, high: float) -> "Quantisation":
        return replace(self, low=int(self.quantise(min(low, high))), high=int(self.quantise(high)))


class Affine(NamedTuple):
    """gain x value + offset, with float64 arrays that broadcast."""

    gain: np.ndarray = np.ones(())
    offset: np.ndarray = np.zeros(())

    def after(self, inner: "Affine") -> "Affine":
        return Affine(self.gain * inner.gain, self.gain * inner.offset + self.offset)


class Filters(NamedTuple):
    """The fields of a `Layer` that hold its arithmetic."""

    weights: np.ndarray
    weight_zero_points: np.ndarray
    bias: np.ndarray
    scale: np.ndarray


def fit_filters(
    weights: np.ndarray, zero_points: np.ndarray | int, real: Affine, output: Quantisation
) -> Filters:
    """Integers for filters whose real result is `real` applied to the sum of products."""
    count = len(weights)
    zero_points = np.broadcast_to(zero_points, count).astype(weights.dtype)
    scale, offset = (np.broadcast_to(part, count) / output.scale for part in real)
    if not (np.isfinite(scale).all() and np.isfinite(offset).all()):
        raise UnsupportedError("its constants are not finite")
    if (negative := scale < 0).any():
        # Inverting the bits of a weight and of its zero point negates their difference.
        weights = np.where(negative[:, None, None, None], ~weights, weights)
        zero_points, scale = np.where(negative, ~zero_points, zero_points), np.abs(scale)
    zero_points = zero_points.astype(np.int16)

    def largest_sums(filters: np.ndarray | slice) -> np.ndarray:
        centred = weights[filters] - zero_points[filters, None, None, None]
        return _LEVELS * np.abs(centred).sum(axis=(1, 2, 3), dtype=np.int64)

    if weights[0].size * _LEVELS**2 >= _MAX_BIAS and largest_sums(slice(None)).max() >= _MAX_BIAS:
        raise UnsupportedError(f"its sums could overflow {TOTAL_BITS} bits")
    bias = np.clip(np.rint(offset / np.where(scale > 0, scale, 1)), -_MAX_BIAS, _MAX_BIAS)
    error = np.abs(bias * scale - offset) - np.abs(offset) * _FLOAT32_ERROR
    unfit = (scale == 0) | (error > np.where(np.abs(bias) == _MAX_BIAS, 0, MAX_ERROR_STEPS))
    if unfit.any():
        # Dead filters have next to no scale, so their bias is huge, but their output is constant.
        swing = largest_sums(unfit) * scale[unfit]
        if ((swing > MAX_ERROR_STEPS) & (np.abs(offset[unfit]) - swing < _LEVELS)).any():
            raise UnsupportedError("its bias cannot be held to within one output step")
        weights = weights.copy()
        weights[unfit] = zero_points[unfit, None, None, None]
        bias[unfit], scale[unfit] = np.rint(np.clip(offset[unfit], -_LEVELS, _LEVELS)), 1
    return Filters(np.ascontiguousarray(weights), zero_points, bias.astype(np.int64), scale)


def copy_weight(source: Quantisation, output: Quantisation) -> int:
    """The least weight with which a requantising copy best equals float32 on all 256 inputs.

    Each weight rounds the scale's multiplier differently, which decides the near ties.
    """
    if source.scale == output.scale:
        return 1
    centred = np.arange(source.low, source.high + 1) - source.zero_point
    expected = output.quantise(centred.astype(np.float32) * np.float32(source.scale))
    weights = np.arange(1, 128)[:, None]
    multiplier, shift = fixed_point(source.scale / weights / output.scale)
    steps = np.rint(centred * weights * np.ldexp(multiplier, -shift))
    results = np.clip(steps + output.zero_point, output.low, output.high)
    return int((results != expected).sum(axis=1).argmin()) + 1


def sum_weights(first: float, second: float) -> tuple[np.ndarray, float, float]:
    """Two uint8 weights and a unit whose products are nearest two scales, and the worst error."""
    scales = np.array([first, second])
    candidates = np.rint(np.arange(1, _LEVELS + 1)[:, None] * scales / scales.max())
    units = scales.sum() / candidates.sum(axis=1)
    errors = _LEVELS * np.abs(candidates * units[:, None] - scales).sum(axis=1)
    best = errors.argmin()
    return candidates[best].astype(np.uint8), float(units[best]), float(errors[best])
