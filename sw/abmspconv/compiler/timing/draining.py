"""When results leave the engines, and when their windows retire."""

from typing import NamedTuple

from abmspconv.compiler.timing.backlog import Backlog
from abmspconv.compiler.timing.bus import READ_CYCLES, SLOT_CYCLES, Bus
from abmspconv.compiler.timing.events import Log, Steps
from abmspconv.compiler.timing.outline import Window
from abmspconv.spec.architecture import (
    LATENCY_CYCLES,
    MERGE_SPACING,
    OUTPUT_DEPTH,
    OUTSTANDING_BURSTS,
    WRITE_BURST_BEATS,
    ceil_div,
)

_ROUND_CYCLES = 16
"""Through sum/round."""
_STORE_CYCLES = 14
"""Through the store unit and the write master."""
_ADDRESS_CYCLES = 5
"""Of those, from a burst's last beat to its address."""
_MERGE_CYCLES = 3
_RETIRE_CYCLES = 7


class Results(NamedTuple):
    """What a unit's engines make of one vector."""

    time: float
    window: int
    vector: int
    filters: int
    unit: int
    released: Log[float]


class Drain:
    def __init__(self, bus: Bus, windows: list[Window]) -> None:
        self._bus, self._windows = bus, windows
        self.results: Log[Results] = Log()
        self.retired: Log[float] = Log()
        self._collected = self._moved = 0.0  # the clocks of sum/round and of the store unit
        self._retired = 0.0
        self._waiting: list[Results] = []
        self._seen = self._unit = 0
        self._queued, self._buffered = Backlog(), Backlog()

    def drain(self) -> Steps[None]:
        owed = [window.tasks.filters * window.vectors for window in self._windows]
        ends = [0.0] * len(owed)
        while True:
            results = yield from self._next()
            window = self._windows[results.window]
            closes = not window.pool or results.vector % 2 == 1
            merges = not window.first or (window.pool and closes)
            beats = max(window.drain_beats, MERGE_SPACING if merges else 2)
            self._collected = max(self._collected, results.time)
            if window.last and closes:
                end = yield from self._store(window, results.filters, beats)
            else:
                self._collected += results.filters * beats
                end = self._collected + _MERGE_CYCLES
            results.released.post(self._collected - (results.filters - 1) * beats / 2)
            owed[results.window] -= results.filters
            ends[results.window] = max(ends[results.window], end)
            while (oldest := len(self.retired.items)) < len(owed) and not owed[oldest]:
                self._retired = max(self._retired + 1, ends[oldest] + _RETIRE_CYCLES)
                self.retired.post(self._retired)

    def _next(self) -> Steps[Results]:
        """The oldest results of the next unit in turn that has some."""
        waiting, posted = self._waiting, self.results.items
        if not waiting:
            yield from self.results.get(self._seen)
        waiting += posted[self._seen :]
        self._seen = len(posted)
        now, last = max(self._collected, waiting[0].time), self._unit
        ready = (results for results in waiting if results.time <= now)
        chosen = min(ready, key=lambda results: (results.unit <= last, results.unit))
        waiting.remove(chosen)
        self._unit = chosen.unit
        return chosen

    def _store(self, window: Window, vectors: int, beats: int) -> Steps[float]:
        """Returns when memory acknowledges the last of them."""
        pattern, answered = window.pattern, 0.0
        traffic = pattern.beats + pattern.bursts
        slots = pattern.bursts * SLOT_CYCLES / OUTSTANDING_BURSTS
        moving = max(pattern.moves + 1 + pattern.bursts, slots)
        room = OUTPUT_DEPTH / window.drain_beats + 2
        # Short vectors are taken several at a time, and long ones in parts.
        most = max(1, min(WRITE_BURST_BEATS // 2 // pattern.beats, int(room / 3)))
        parts = ceil_div(pattern.beats, WRITE_BURST_BEATS)
        while vectors:
            some = min(vectors, most)
            vectors -= some
            freed = self._queued.down_to(room - some) + window.drain_beats
            self._collected = max(self._collected + some * beats, freed)
            rounded = self._collected + _ROUND_CYCLES
            self._moved = max(self._moved, rounded - (some - 1) * min(beats, moving))
            share = some / parts
            for _ in range(parts):
                sent = self._buffered.down_to(2 * WRITE_BURST_BEATS - share * pattern.beats)
                self._moved = max(
                    self._moved + share * moving, sent + _ADDRESS_CYCLES - _STORE_CYCLES
                )
                ready = self._moved + _STORE_CYCLES
                yield ready - READ_CYCLES, 0
                earlier = share * traffic * (1 - 1 / max(1, share * pattern.bursts))
                end = self._bus.write(
                    ready - earlier, share * pattern.beats, share * pattern.bursts
                )
                self._buffered.add(share * pattern.beats, end, share * traffic)
                answered = max(end, ready + LATENCY_CYCLES)
            self._queued.add(some, self._moved, some * moving)
        return answered
