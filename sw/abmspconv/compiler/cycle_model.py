"""Predicts a layer's cycles, for many ways of tiling it at once."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from abmspconv.compiler.filter_stats import FilterStats
from abmspconv.compiler.geometry import Geometry
from abmspconv.compiler.patterns import Pattern, fetch_pattern, store_pattern
from abmspconv.spec.architecture import Architecture
from abmspconv.spec.program import FETCH, WINDOW, WORD_BITS
from abmspconv.spec.weights import HEADER_ENTRIES

MEMORY_CYCLES = 55
"""From asking for a beat to using it, with a memory that answers in 40."""
OUTSTANDING_BURSTS = 16
RETIRE_CYCLES = 90
"""From a window's last accumulate until its outputs are acknowledged."""
MERGE_CYCLES = 30
"""The same for a chunk that stores nothing."""
HEADER_CYCLES = 24
TASK_CYCLES = 3


@dataclass(frozen=True)
class Transfer:
    """The mean cost of carrying one word."""

    moves: float
    bursts: float
    beats: float

    @classmethod
    def of(cls, patterns: list[Pattern]) -> "Transfer":
        return cls(*np.mean([(p.moves, p.bursts, p.beats) for p in patterns], axis=0))

    @property
    def bus_cycles(self) -> float:
        return self.beats + self.bursts

    @property
    def cycles(self) -> float:
        return max(self.moves, self.bus_cycles, self.bursts * MEMORY_CYCLES / OUTSTANDING_BURSTS)

    @property
    def words(self) -> float:
        return self.moves + self.bursts


def _limit(*bounds: np.ndarray | float) -> np.ndarray:
    """The slowest of some stages that overlap, and a little more where another is close."""
    return np.asarray(sum(np.asarray(bound, np.float64) ** 10 for bound in bounds)) ** 0.1


class CycleModel:
    def __init__(self, geometry: Geometry, stats: FilterStats, arch: Architecture) -> None:
        self._geometry, self._stats, self._arch = geometry, stats, arch
        layer = geometry.layer
        # Two strips from the middle of a few short bands stand for all.
        starts = geometry.band_starts(2 if layer.size[0] > 1 else 1)
        strips = list(islice(geometry.strips(len(starts), arch.svec), 4))
        strips = strips[max(0, len(strips) - 3) :][:2]
        words = range(len(geometry.columns.bases))[:4]
        self._fetch = Transfer.of(
            [
                fetch_pattern(geometry, strip, word, range(len(starts)), starts, arch.bus_bytes)
                for strip in strips
                for word in words
            ]
        )
        width = layer.target.map_shape[2] // geometry.shrink
        self._store = Transfer.of(
            [store_pattern(geometry, strip, width, starts, 0, arch.bus_bytes) for strip in strips]
        )
        self._sampled_lanes = float(np.mean([len(strip) for strip in strips]))

    def cycles(
        self, band_rows: np.ndarray, vectors: np.ndarray, groups: np.ndarray, chunks: int
    ) -> np.ndarray:
        """The layer's cycles for each of some broadcast choices, whether or not they fit."""
        geometry, arch, layer = self._geometry, self._arch, self._geometry.layer
        lanes = np.asarray(geometry.lanes(-(-layer.size[0] // band_rows)))
        strips, sections = -(-lanes // arch.svec), -(-layer.groups // groups)
        windows = -(-band_rows // vectors)
        widest = np.minimum(lanes, arch.svec)
        beats = (widest - 1) // arch.groups * arch.drain_parts
        beats = beats + (widest - 1) % arch.groups // arch.nout + 1
        blocks = -(-geometry.group_filters // (arch.dp // beats)) if chunks > 1 else 1
        filters = layer.filters / sections / blocks
        share = lanes / strips / self._sampled_lanes

        row_words = layer.groups / sections * geometry.group_words / geometry.kernel_rows
        held = ((vectors - 1) * geometry.row_step + geometry.kernel_rows) * row_words / chunks
        mean_vectors = band_rows / windows
        fresh = mean_vectors * geometry.row_step * row_words if chunks == 1 else held
        first = held + (fresh - vectors * geometry.row_step * row_words if chunks == 1 else 0)

        short, full = (self._stats.estimate(chunks, turns) for turns in (1, arch.ng))
        runs, positions, work = (
            np.where(lanes <= arch.groups, *w) for w in zip(short, full, strict=True)
        )
        task = np.maximum(mean_vectors * work, HEADER_CYCLES + mean_vectors * runs)
        tasks = np.ceil(filters / arch.nknl)
        results = filters * mean_vectors
        stored = results / geometry.shrink / chunks
        compute = task * (np.ceil(tasks / arch.ncu) if chunks > 1 else tasks / arch.ncu)
        spacing = 5 if chunks > 1 or layer.maximum else 3.5 if geometry.pooled else 2
        drain = results * np.maximum(beats * lanes / strips / widest, spacing)
        drain = np.maximum(
            drain * (runs if layer.maximum else 1), stored * (self._store.cycles * share + 1)
        )

        entries = HEADER_ENTRIES + runs + positions + arch.row_entries
        weight_beats = tasks * entries / arch.row_entries * arch.row_beats
        program = WINDOW.units(WORD_BITS) + self._store.words * share
        bus = weight_beats * (1 + 1 / arch.refill_rows(arch.dw) / arch.row_beats) + 2 * tasks
        bus = bus + stored * self._store.bus_cycles * share
        bus = bus + (program + tasks) * 1.125 * WORD_BITS / 8 / arch.bus_bytes
        retire = RETIRE_CYCLES if chunks == 1 else MERGE_CYCLES + RETIRE_CYCLES / chunks
        fetches = len(geometry.columns.bases) * (1 if geometry.slides else geometry.kernel_rows)
        if chunks > 1:
            fetches = 1 + geometry.group_words / geometry.group_channels / chunks
        describe = FETCH.units(WORD_BITS) + self._fetch.words * share

        def window(words: np.ndarray) -> np.ndarray:
            fetch = words * self._fetch.cycles * share
            fetch = np.maximum(fetch, fetches * (2 * describe + MEMORY_CYCLES) / 2)
            # Words that only fit once the window before has retired are fetched in the open.
            late = np.clip((held + words - arch.df) / words, 0, 1)
            late = np.where(
                fresh >= row_words, np.ceil(late * words / row_words) * row_words / words, late > 0
            )
            late = np.minimum(late, 1)
            traffic = bus + (1 - late) * words * self._fetch.bus_cycles * share
            busy = _limit(
                compute, drain, traffic, (1 - late) * fetch, program + TASK_CYCLES * tasks
            )
            turnaround = retire + MEMORY_CYCLES
            busy = np.where(
                2 * words + held > arch.df, np.maximum(busy, (busy + fetch + turnaround) / 2), busy
            )
            # Two windows overlap, but a third waits for the first to retire.
            overlapped = np.maximum(
                busy, (np.maximum(busy, task) + turnaround + program + HEADER_CYCLES) / 2
            )
            alone = np.maximum(busy, task) + retire + task / 4
            return np.where(
                late > 0, alone + MEMORY_CYCLES + late * fetch, alone if chunks > 1 else overlapped
            )

        strip = window(first) + (windows * blocks * chunks - 1) * window(fresh)
        start = first * self._fetch.cycles * share + describe + 3 * MEMORY_CYCLES
        return sections * strips * strip + start + task / 2 + RETIRE_CYCLES
