"""Encodes every filter of a layer, chunk by chunk, with FT-Buffer positions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abmspconv.compiler.weights.encoder import encode_lists, run_cycles, starts
from abmspconv.ir.layer import Layer
from abmspconv.spec.architecture import Architecture
from abmspconv.spec.weights import HEADER_ENTRIES, MAX_LOAD, POSITION, PRODUCT, RUN, Ends, max_run

_WEIGHTS_AT_ONCE = 1 << 21
MAX_POSITIONS = (1 << 16) - 64
"""In one engine's share of a task."""


class Places(NamedTuple):
    """Where a filter finds the feature for each of its weights, taken in their flat order."""

    words: np.ndarray  # (groups, weights)
    taps: np.ndarray  # (weights,)
    chunks: np.ndarray  # (weights,)


@dataclass(frozen=True)
class FilterLists:
    """The counts, at filter x chunks + chunk, divide up `runs` and `positions`."""

    run_counts: np.ndarray
    position_counts: np.ndarray
    parts: np.ndarray  # results that an engine makes of the list, so that none overflows
    cycles: np.ndarray  # for each of many vectors
    runs: np.ndarray  # uint16; only the ends of parts are marked
    positions: np.ndarray  # uint16
    nonzeros: np.ndarray  # (filters,)
    weight_sums: np.ndarray  # (filters,)
    negative_sums: np.ndarray  # (filters,): the magnitudes of the terms that are subtracted

    @classmethod
    def alike(
        cls, runs: np.ndarray, positions: np.ndarray, turns: int, negative_sum: int = 0
    ) -> FilterLists:
        """Filters with the same `runs`, each of one position. `positions` is (filters, runs)."""
        ones = np.ones(len(positions), np.int64)
        return cls(
            run_counts=ones * len(runs),
            position_counts=ones * len(runs),
            parts=ones,
            cycles=ones * len(runs) * turns,
            runs=np.tile(runs.ravel(), len(positions)),
            positions=positions.ravel(),
            nonzeros=ones * len(runs),
            weight_sums=ones * 0,
            negative_sums=ones * negative_sum,
        )

    @cached_property
    def has_products(self) -> bool:
        return bool((RUN.extract(self.runs, "num") == PRODUCT).any())

    @property
    def _blanks(self) -> int:
        return int(np.count_nonzero(self.runs == RUN.pack(val=0, num=1)))

    @property
    def multiplies(self) -> int:
        return len(self.runs) - self._blanks

    @property
    def second_terms(self) -> int:
        return max(0, len(self.positions) - self._blanks - int(self.nonzeros.sum()))


def max_runs(arch: Architecture) -> int:
    """A task's runs must all be in the Q-Table at once, or its engines could block each other."""
    return arch.resident_entries(arch.dq) - HEADER_ENTRIES


def _part_ends(lists: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """Whether each run ends a part, but not its list, so that no part's load passes MAX_LOAD."""
    before = starts(loads)
    before -= before[np.searchsorted(lists, lists)]
    heavy = np.bincount(lists, loads)[lists] > MAX_LOAD
    part = before // (MAX_LOAD - loads.max()) * heavy
    return np.append((part[1:] != part[:-1]) & (lists[1:] == lists[:-1]), False)


def _encode(
    layer: Layer, places: Places, arch: Architecture, turns: int, most: int, filters: slice
) -> tuple[np.ndarray, ...]:
    weights = layer.weights[filters]
    weights = weights.reshape(len(weights), -1)
    zero_points = layer.weight_zero_points[filters]
    flat = np.flatnonzero(weights != zero_points.astype(weights.dtype)[:, None])
    owner, index = np.divmod(flat, weights.shape[1])
    values = weights.ravel()[flat] - zero_points[owner]
    weight_sums = np.bincount(owner, values, len(weights)).astype(np.int64)
    nonzeros = np.bincount(owner, minlength=len(weights))

    chunks = int(places.chunks.max()) + 1
    lists = owner * chunks + places.chunks[index] if chunks > 1 else owner
    group = (owner + filters.start) // (layer.filters // layer.groups) if layer.groups > 1 else 0
    plain = POSITION.pack_array(tap=places.taps, word=places.words)[..., 0]
    # An engine always multiplies at least once, so an empty list gets one weight of zero. It
    # reads a word that the filter could have used, and so one that has been written.
    empty = np.flatnonzero(np.bincount(lists, minlength=len(weights) * chunks) == 0)
    unused = plain[(empty // chunks + filters.start) * layer.groups // layer.filters, 0]
    runs, negative = encode_lists(
        np.concatenate((lists, empty)),
        np.concatenate((values, np.zeros(len(empty), np.int16))),
        ng=turns,
        fifo_depth=arch.fifo_depth,
        max_positions=most,
        max_runs=max_runs(arch),
        longest=1 if layer.maximum else max_run(arch.accumulator_bits),
    )
    positions = np.concatenate((plain[group, index], unused))[runs.order]
    run_counts = np.bincount(runs.filters)
    subtracted = runs.values * np.add.reduceat(negative, starts(runs.counts), dtype=np.int64)
    ends = _part_ends(runs.filters, runs.values * runs.counts)
    return (
        run_counts,
        np.bincount(runs.filters, runs.counts).astype(np.int64),
        np.bincount(runs.filters, ends).astype(np.int64) + 1,
        run_cycles(run_counts, runs.counts, turns, arch.fifo_depth)[1],
        RUN.pack_array(val=runs.values, num=runs.counts, ends=ends * Ends.PART)[:, 0],
        positions | negative * np.uint16(POSITION.pack(negative=1)),
        nonzeros,
        weight_sums,
        np.bincount(runs.filters // chunks, subtracted).astype(np.int64),
    )


def encode_layer(
    layer: Layer, places: Places, arch: Architecture, turns: int, *, replayed: bool
) -> FilterLists:
    """For runs that take `turns` cycles. A filter that is `replayed` must fit the WT-Buffer."""
    most = arch.resident_entries(arch.dw) if replayed else MAX_POSITIONS
    step = max(1, _WEIGHTS_AT_ONCE // layer.weights[0].size)
    parts = [
        _encode(layer, places, arch, turns, most, slice(at, at + step))
        for at in range(0, layer.filters, step)
    ]
    return FilterLists(*map(np.concatenate, zip(*parts, strict=True)))
