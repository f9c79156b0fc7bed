"""What planning needs to know of a layer's weights, from encoding a sample of its filters."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abmspconv.compiler.weights.basis import MAGNITUDES
from abmspconv.compiler.weights.encoder import encode_lists, run_cycles
from abmspconv.ir.layer import Layer
from abmspconv.spec.architecture import Architecture
from abmspconv.spec.weights import max_run

_SAMPLE_FILTERS = 16
_UNLIMITED = 1 << 30


class Work(NamedTuple):
    """The mean of a filter, or of one chunk of it, for one vector."""

    runs: float
    positions: float
    cycles: float


@dataclass(frozen=True)
class FilterStats:
    counts: np.ndarray  # of each filter's non-zero weights
    repeats: np.ndarray  # (sampled filters, magnitudes): how many weights have each
    fits_a_byte: bool  # every weight less its zero point is an int8
    singly: bool  # every weight is a run
    _known: dict[tuple[int, ...], Work] = field(default_factory=dict)

    @classmethod
    def of(cls, layer: Layer) -> FilterStats:
        zero_points = layer.weight_zero_points.astype(layer.weights.dtype)[:, None]
        counts = np.count_nonzero(layer.weights.reshape(layer.filters, -1) != zero_points, axis=1)
        # Evenly through the filters in order of size, so that the sample has their mean.
        size = min(_SAMPLE_FILTERS, layer.filters)
        sample = np.argsort(counts)[(2 * np.arange(size) + 1) * layer.filters // (2 * size)]
        magnitudes = np.abs(layer.centred_weights(sample)).reshape(size, -1)
        repeats = np.stack([np.bincount(row, minlength=MAGNITUDES)[1:] for row in magnitudes])
        signed = layer.weights.dtype == np.int8
        fits = bool((layer.weight_zero_points == (0 if signed else 128)).all())
        return cls(counts, repeats, fits, layer.maximum)

    @cached_property
    def longest(self) -> int:
        return int(self.counts.max())

    @property
    def nonzeros(self) -> int:
        return int(self.counts.sum())

    def unreplayable(self, arch: Architecture) -> float:
        """The share of the weights that are in filters too long for the WT-Buffer."""
        most = arch.resident_entries(arch.dw)
        return self.counts[self.counts > most].sum() / self.nonzeros if self.longest > most else 0

    def work(self, chunks: int, turns: int, arch: Architecture) -> Work:
        """For one of `chunks` chunks, at `turns` cycles of the multiplier a run."""
        longest = 1 if self.singly else max_run(arch.accumulator_bits)
        key = (chunks, turns, arch.fifo_depth, longest)
        if key not in self._known:
            self._known[key] = self._encode(*key)
        return self._known[key]

    def _encode(self, chunks: int, turns: int, fifo_depth: int, longest: int) -> Work:
        repeats = self.repeats.copy()
        if chunks > 1:
            repeats = np.random.default_rng(0).binomial(repeats, 1 / chunks)
        repeats[:, 0] += ~repeats.any(axis=1)
        weights = np.repeat(np.arange(repeats.size), repeats.ravel())
        filters, values = np.divmod(weights, repeats.shape[1])
        limits = {"max_positions": _UNLIMITED, "max_runs": _UNLIMITED, "longest": longest}
        runs, _ = encode_lists(filters, values + 1, ng=turns, fifo_depth=fifo_depth, **limits)
        cycles = run_cycles(np.bincount(runs.filters), runs.counts, turns, fifo_depth)[1].sum()
        scale = max(np.maximum(self.counts, 1).mean() / chunks, 1) / len(weights)
        return Work(len(runs.counts) * scale, len(runs.order) * scale, float(cycles * scale))
