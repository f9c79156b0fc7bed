"""What planning needs to know of a layer's weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abmspconv.compiler.basis import MAGNITUDES, balance
from abmspconv.network import Layer
from abmspconv.spec.weights import HEADER, MAX_RUN

_SAMPLE_FILTERS = 32
_COVER = 0.85
_SHARPNESS = 12


class Work(NamedTuple):
    runs: float
    positions: float
    cycles: float


@dataclass(frozen=True)
class FilterStats:
    longest: int  # the most non-zero weights in any filter
    positions: float  # the mean
    repeats: np.ndarray  # (sampled filters, magnitudes): how many weights have each
    singly: bool  # every weight is a run

    @classmethod
    def of(cls, layer: Layer) -> "FilterStats":
        zero_points = layer.weight_zero_points.astype(layer.weights.dtype)[:, None]
        counts = np.count_nonzero(layer.weights.reshape(layer.filters, -1) != zero_points, axis=1)
        # Evenly through the filters in order of size, so that the sample has their mean.
        size = min(_SAMPLE_FILTERS, layer.filters)
        sample = np.argsort(counts)[(2 * np.arange(size) + 1) * layer.filters // (2 * size)]
        magnitudes = np.abs(layer.centred_weights(sample)).reshape(size, -1)
        repeats = np.stack([np.bincount(row, minlength=MAGNITUDES)[1:] for row in magnitudes])
        return cls(int(counts.max()), float(np.maximum(counts, 1).mean()), repeats, layer.maximum)

    @property
    def load(self) -> int:
        """About the largest total of any filter's magnitudes."""
        return int((self.repeats @ np.arange(1, MAGNITUDES)).max())

    def estimate(self, chunks: int, turns: int) -> Work:
        """What a filter takes on average for one of `chunks` chunks, at `turns` cycles a run."""
        repeats = np.random.default_rng(0).binomial(self.repeats, 1 / chunks)
        nonzeros = np.maximum(repeats.sum(axis=1), 1)
        runs, positions = np.maximum(np.count_nonzero(repeats, axis=1), 1), nonzeros
        if self.singly:
            runs = nonzeros
        elif turns > 1:
            size, accumulates = balance(-np.sort(-repeats, axis=1), turns, HEADER.limit("total"))
            # A basis of k makes about k * k magnitudes, so it cannot be much smaller than this.
            reach = len(repeats.T) - (repeats[:, ::-1] > 0).argmax(axis=1)
            least = np.ceil(_COVER * np.sqrt(reach * np.log1p(runs**2 / reach))).astype(np.int64)
            runs = np.minimum(runs, np.maximum(size, least))
            positions = np.maximum(accumulates[np.arange(len(runs)), runs - 1], 1)
        runs = runs + positions // MAX_RUN * (not self.singly)
        # Near the balance of the two limits, the FIFOs fall a little short of hiding either.
        bounds = np.stack((positions, turns * runs)).astype(np.float64)
        cycles = np.linalg.norm(bounds, _SHARPNESS, axis=0) if turns > 1 else positions
        scale = max(self.positions / chunks, 1) / nonzeros.mean()
        return Work(*(float(each.mean() * scale) for each in (runs, positions, cycles)))
