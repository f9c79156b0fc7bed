"""What it costs to fetch a word and to store a vector, from a sample of a layer's patterns."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from abmspconv.compiler.geometry import Geometry
from abmspconv.compiler.patterns import Pattern, fetch_pattern, store_pattern
from abmspconv.spec.architecture import LATENCY_CYCLES, OUTSTANDING_BURSTS, Architecture, ceil_div

MEMORY_CYCLES = LATENCY_CYCLES + 15
"""From asking for a beat to using it."""
_LEAST = 2


class Transfer(NamedTuple):
    """The mean cost of carrying one word."""

    cycles: Any
    bus_cycles: Any
    program_words: Any


def _cost(patterns: list[Pattern]) -> Transfer:
    moves, bursts, beats = np.mean([(p.moves, p.bursts, p.beats) for p in patterns], axis=0)
    cycles = max(moves, beats + bursts, bursts * MEMORY_CYCLES / OUTSTANDING_BURSTS)
    return Transfer(cycles, beats + bursts, moves + bursts)


def _lane_costs(geometry: Geometry, arch: Architecture, band_rows: int) -> np.ndarray:
    """A lane's share of a fetch and of a store. Two early strips stand for all."""
    starts = geometry.band_starts(min(band_rows, geometry.layer.size[0]))
    strips = list(islice(geometry.strips(len(starts), arch.svec), 4))
    strips = strips[max(0, len(strips) - 3) :][:2]
    fetches = [
        fetch_pattern(geometry, strip, word, range(len(starts)), starts, arch.bus_bytes)
        for strip in strips
        for word in range(len(geometry.columns.bases))[:4]
    ]
    width = ceil_div(geometry.layer.target.map_shape[2], geometry.shrink)
    stores = [store_pattern(geometry, strip, width, starts, 0, arch.bus_bytes) for strip in strips]
    return np.array([_cost(fetches), _cost(stores)]) / np.mean([len(strip) for strip in strips])


class Transfers:
    def __init__(self, geometry: Geometry, arch: Architecture) -> None:
        self._apart = self._adjoining = _lane_costs(geometry, arch, 2)
        # Bands of one row follow each other in memory, so those in a strip share their bursts.
        if geometry.lanes(1) < arch.svec and not geometry.pooled:
            self._adjoining = _lane_costs(geometry, arch, 1)

    def costs(self, band_rows: Any, lanes: Any) -> list[Transfer]:
        """A fetch and a store, for strips of `lanes` lanes."""
        return [
            Transfer(
                *(np.maximum(np.where(band_rows == 1, *pair) * lanes, _LEAST) for pair in pairs)
            )
            for pairs in np.stack((self._adjoining, self._apart), axis=-1)
        ]
