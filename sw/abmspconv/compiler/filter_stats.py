"""What planning needs to know of a layer's weights."""

from dataclasses import dataclass

import numpy as np

from abmspconv.compiler.encoder import MAGNITUDES
from abmspconv.network import Layer
from abmspconv.spec.weights import MAX_RUN

_SAMPLE_FILTERS = 32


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

    def estimate(self, chunks: int, turns: int) -> tuple[float, float]:
        """A filter's mean runs, and its cycles at `turns` a run, for one of `chunks` chunks."""
        counts = self.repeats / chunks
        present = 1 - (1 - 1 / chunks) ** self.repeats
        runs = np.maximum((counts if self.singly else present + counts // MAX_RUN).sum(axis=1), 1)
        # Near the balance of the two limits, the FIFOs fall a little short of hiding either.
        cycles = (counts.sum(axis=1) ** 8 + (turns * runs) ** 8) ** (1 / 8) if turns > 1 else 0
        return float(runs.mean()), float(np.maximum(cycles, self.positions / chunks).mean())
