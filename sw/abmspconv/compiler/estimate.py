"""Ranks many ways of tiling a layer at once, by a rough count of cycles from sampled filters.

A window takes as long as the slowest of the things that overlap in it: accumulating, draining,
the bus and fetching. To that come the waits that two open windows are not enough to hide.
Searches steer by this. Every figure that is reported comes from the cycle model, in `timing`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from abmspconv.compiler.filter_stats import FilterStats
from abmspconv.compiler.geometry import Geometry
from abmspconv.compiler.transfers import MEMORY_CYCLES, Transfer, Transfers
from abmspconv.spec.architecture import Architecture, ceil_div
from abmspconv.spec.program import FETCH, WINDOW, WORD_BITS
from abmspconv.spec.weights import HEADER_ENTRIES

RETIRE_CYCLES = 90
"""From a window's last accumulate until its outputs are acknowledged."""
MERGE_CYCLES = 25
"""The same for a chunk, which stores nothing."""
HEADER_CYCLES = 24
TASK_CYCLES = 3
STOLEN_CYCLES = 1
"""For each word written. Only every second engine waits, but its unit keeps that pace."""
SWITCH_CYCLES = 2
"""From one filter to the next."""
_SHARPNESS = 16


@dataclass(frozen=True)
class _Window:
    """A typical window of each tiling. Every field is an array over the tilings."""

    task: Any  # cycles for one task
    tasks: Any
    compute: Any
    drain: Any
    bus: Any  # but for features
    program: Any
    retire: Any


def _slowest(*bounds: Any) -> np.ndarray:
    """The slowest of some stages that overlap, and a little more where another is close."""
    return np.linalg.norm(np.broadcast_arrays(*bounds), _SHARPNESS, axis=0)


class Estimate:
    def __init__(self, geometry: Geometry, stats: FilterStats, arch: Architecture) -> None:
        self._geometry, self._stats, self._arch = geometry, stats, arch
        self._transfers = Transfers(geometry, arch)

    def cycles(self, band_rows: Any, vectors: Any, groups: Any, chunks: int) -> np.ndarray:
        """The layer's cycles for each of some broadcast tilings, whether or not they fit."""
        geometry, arch, layer = self._geometry, self._arch, self._geometry.layer
        lanes = geometry.lanes(ceil_div(layer.size[0], band_rows))
        strips, sections = ceil_div(lanes, arch.svec), ceil_div(layer.groups, groups)
        windows, blocks = ceil_div(band_rows, vectors), 1
        if chunks > 1:
            room = arch.dp // arch.drain_beats(np.minimum(lanes, arch.svec))
            blocks = ceil_div(geometry.group_filters, room)
        filters = layer.filters / sections / blocks
        fetch, store = self._transfers.costs(band_rows, lanes / strips)
        window = self._window(lanes, strips, filters, band_rows / windows, chunks, store)

        row = layer.groups / sections * geometry.group_words / geometry.kernel_rows
        held = ((vectors - 1) * geometry.row_step + geometry.kernel_rows) * row / chunks
        fresh = band_rows / windows * geometry.row_step * row if chunks == 1 else held
        # The first window of a strip also fetches the rows that later ones inherit.
        first = fresh + (geometry.kernel_rows - geometry.row_step) * row * (chunks == 1)
        describe = FETCH.units(WORD_BITS) + fetch.program_words
        fetches = len(geometry.columns.bases) * (1 if geometry.slides else geometry.kernel_rows)
        if chunks > 1:
            fetches = 1 + geometry.group_words / geometry.group_channels / chunks

        def fetching(words: Any) -> np.ndarray:
            return np.maximum(words * fetch.cycles, fetches * (describe + MEMORY_CYCLES / 2))

        def period(words: Any) -> np.ndarray:
            """From one window to the next, which needs `words` more words."""
            # A fetch that does not fit beside this window waits for it to retire, and is exposed.
            piece = np.minimum(row, words)
            late = np.clip(np.ceil((held + words - arch.df) / piece - 0.01) * piece / words, 0, 1)
            early = (1 - late) * fetching(words)
            beside = (1 - late) * words
            traffic = beside * fetch.bus_cycles
            busy = self._busy(window, beside, traffic, early, alone=(late > 0) | (chunks > 1))
            # Without room for a third window, fetching also waits for the one before this.
            relayed = (busy + early + window.retire + MEMORY_CYCLES) / 2
            busy = np.where(held + 2 * words > arch.df, np.maximum(busy, relayed), busy)
            return busy + (late > 0) * MEMORY_CYCLES + late * fetching(words)

        strip = period(first) + (windows * blocks * chunks - 1) * period(fresh)
        start = fetching(first) + describe + 4 * MEMORY_CYCLES
        return start + sections * strips * strip - period(first) + self._busy(window, 0, 0, 0, True)

    def _window(
        self, lanes: Any, strips: Any, filters: Any, vectors: Any, chunks: int, store: Transfer
    ) -> _Window:
        geometry, arch = self._geometry, self._arch
        short, full = (self._stats.work(chunks, n, arch.fifo_depth) for n in (1, arch.ng))
        runs, positions, work = (
            np.where(geometry.is_short(lanes, arch.groups), *pair)
            for pair in zip(short, full, strict=True)
        )
        task = np.maximum(vectors * work + SWITCH_CYCLES, HEADER_CYCLES + vectors * runs)
        tasks = np.ceil(filters / arch.nknl)

        stored = filters * vectors / geometry.shrink / chunks
        spacing = 5 if chunks > 1 else 3.5 if geometry.pooled else 2
        beats = np.maximum(arch.drain_beats(ceil_div(lanes, strips)), spacing)

        rows = (HEADER_ENTRIES + runs + positions) / arch.row_entries + 1
        bursts = rows / arch.refill_rows(arch.dw) + 1.5
        program = WINDOW.units(WORD_BITS) + store.program_words / chunks + tasks
        program_beats = program * WORD_BITS / 8 / arch.bus_bytes * 9 / 8
        return _Window(
            task=task,
            tasks=tasks,
            compute=task * tasks / arch.ncu,
            drain=np.maximum(filters * vectors * beats, stored * (store.cycles + 1)),
            bus=tasks * (rows * arch.row_beats + bursts)
            + stored * store.bus_cycles
            + program_beats,
            program=program + (TASK_CYCLES - 1) * tasks,
            retire=MERGE_CYCLES + (RETIRE_CYCLES - MERGE_CYCLES) / chunks + beats,
        )

    def _busy(
        self, window: _Window, words: Any, traffic: Any, fetching: Any, alone: Any
    ) -> np.ndarray:
        """A window's cycles, while `words` arrive. One that is `alone` ends before the next."""
        rounds = np.ceil(window.tasks / self._arch.ncu)
        compute = np.where(alone, rounds * window.task, window.compute)
        compute = compute + STOLEN_CYCLES * words * (self._arch.engines > 1)
        busy = _slowest(compute, window.drain, window.bus + traffic, fetching, window.program)
        # Two windows overlap, but a third waits for the first to retire.
        life = np.maximum(busy, window.task) + window.retire
        turnaround = MEMORY_CYCLES + HEADER_CYCLES + window.program - TASK_CYCLES * window.tasks
        return np.where(alone, life, _slowest(busy, (life + turnaround) / 2))
