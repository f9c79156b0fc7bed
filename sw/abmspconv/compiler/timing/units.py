"""When a convolution unit gets its weights, and finishes each vector of each task."""

from bisect import bisect_left
from itertools import count
from typing import NamedTuple

from abmspconv.compiler.timing.bus import Bus
from abmspconv.compiler.timing.draining import Drain, Results
from abmspconv.compiler.timing.events import Log, Steps, time_of
from abmspconv.compiler.timing.fetching import Fetcher
from abmspconv.compiler.timing.outline import Task, Window
from abmspconv.spec.architecture import RESULT_SLOTS, RUN_DEPTH, TASK_DEPTH, Architecture

_HEADER_CYCLES = 18
_SWITCH_CYCLES = 1
"""From one filter's last position to the next one's first."""
_ASK_CYCLES = 4
_POSITION_CYCLES = 8
"""From a row's arrival to its first position."""
_RUN_CYCLES = 2
"""From the Q-Table to the address generator."""
_RESULT_CYCLES = 9
"""From a result's last position until sum/round may take it, beside the multiplier's turns."""


class Order(NamedTuple):
    time: float
    number: int  # of the window
    window: Window
    task: Task


class _Ring:
    """The WT-Buffers or the Q-Tables of a unit, in bursts."""

    def __init__(self, bus: Bus, arch: Architecture, depth: int, priority: int) -> None:
        self._bus, self._priority, self._row_beats = bus, priority, arch.row_beats
        self._refill = arch.refill_rows(depth)
        self._resident = arch.resident_entries(depth) // arch.row_entries
        self._ends = [0]
        self.arrived: Log[tuple[float, float]] = Log()
        self.used: Log[tuple[float, float]] = Log()
        """Both hold the times of a burst's first row and of its last."""

    def bursts(self, rows: int) -> list[int]:
        whole, rest = divmod(rows, self._refill)
        return [self._refill] * whole + [rest] * (rest > 0)

    def load(self, time: float, rows: int) -> Steps[float]:
        """Returns when the last burst has been asked for."""
        ends = self._ends
        for some in self.bursts(rows):
            if (row := ends[-1] - self._resident) > 0:
                at = bisect_left(ends, row)
                first, last = yield from self.used.get(at - 1)
                freed = last - (last - first) * (ends[at] - row) / (ends[at] - ends[at - 1])
                time = max(time, freed)
            beats = some * self._row_beats
            time, end = yield from self._bus.read(time + _ASK_CYCLES, self._priority, beats)
            ends.append(ends[-1] + some)
            self.arrived.post((end - beats + self._row_beats, end))
        return time


class Unit:
    """Its engines go through a task together, but those that are ahead keep their lead."""

    def __init__(
        self, arch: Architecture, index: int, bus: Bus, fetcher: Fetcher, drain: Drain
    ) -> None:
        self._arch, self._index, self._fetcher, self._drain = arch, index, fetcher, drain
        self._runs = _Ring(bus, arch, arch.dq, 2 + index)
        self._positions = _Ring(bus, arch, arch.dw, 2 + arch.ncu + index)
        self._shares_a_port = arch.nknl > 1 or index % 2 == 1
        self.orders: Log[Order] = Log()
        self._begun: Log[float] = Log()
        self._released: Log[float] = Log()
        self._leads = [0.0] * arch.nknl
        self._results = 0
        self._table = self._time = 0.0  # the clocks of the Q-Table and of the address generator
        self._words = 0.0

    def load(self, ready: Log[tuple[float, int]]) -> Steps[None]:
        """Posts to `ready` whenever the unit can take a task."""
        time = 0.0
        for index in count():
            room = yield from time_of(self._begun, index - TASK_DEPTH + 1)
            time = max(time, room) + 3
            yield time, 0
            ready.post((time, self._index))
            order = yield from self.orders.get(index)
            time = yield from self._runs.load(order.time, order.task.run_rows)
            time = yield from self._positions.load(time - 2, order.task.position_rows)

    def compute(self) -> Steps[None]:
        for index in count():
            order = yield from self.orders.get(index)
            window, runs = order.window, self._runs.bursts(order.task.run_rows)
            self._table = max(self._table, order.time + 1)
            self._begun.post(self._table)
            header, _ = yield from self._runs.arrived.get(len(self._runs.used.items))
            self._table = max(self._table, header) + _HEADER_CYCLES
            ready = yield from self._fetcher.ready.get(order.number)
            if not (window.first and window.last):
                ready = max(ready, (yield from time_of(self._drain.retired, order.number)) + 2)
            start = max(ready, self._table + _RUN_CYCLES)
            cycles = self._pace(order, start - self._time)
            if start > self._time:
                yield start, 0
                self._words = self._fetcher.words
            self._time = max(self._time + _SWITCH_CYCLES, start)
            for vector in range(window.vectors):
                start = yield from self._apply(order, vector, cycles)
            for _ in runs:
                self._runs.used.post((min(start, self._table), self._table))

    def _pace(self, order: Order, idle: float) -> float:
        """The cycles of one vector."""
        vectors, task = order.window.vectors, order.task
        work = task.positions if order.window.short else task.cycles
        leads = [max(0.0, min(lead, -idle)) for lead in self._leads]
        needs = [own * vectors - lead for own, lead in zip(work, leads, strict=True)]
        longest = max(*needs, vectors)
        self._leads = [longest - need for need in needs]
        return longest / vectors

    def _apply(self, order: Order, vector: int, cycles: float) -> Steps[float]:
        """Returns when the vector began."""
        window, task, ring = order.window, order.task, self._positions
        self._results += 1
        slot = yield from time_of(self._released, self._results - RESULT_SLOTS)
        self._table = max(self._table, slot + 1)
        start = time = max(self._time, self._table + _RUN_CYCLES)
        if vector == 0 or vector == window.vectors - 1:
            each = cycles / task.position_rows
            for at, rows in enumerate(ring.bursts(task.position_rows), len(ring.used.items)):
                first, last = yield from ring.arrived.get(at)
                began = max(time, first + _POSITION_CYCLES)
                time = max(began + rows * each, last + _POSITION_CYCLES + each)
                if vector == window.vectors - 1:
                    ring.used.post((began - _POSITION_CYCLES, time - _POSITION_CYCLES))
        else:
            time += cycles

        yield time, 0
        written, self._words = self._fetcher.words - self._words, self._fetcher.words
        if self._shares_a_port:
            # A stolen cycle costs nothing to an engine that is waiting, or is about to.
            issuing = min(max(task.positions), cycles) / max(time - self._time, 1)
            time += written * min(issuing, 1) ** 2
        self._time = time
        queued = min(RUN_DEPTH / task.runs, RESULT_SLOTS) * cycles
        self._table = max(self._table + task.runs, time - queued)
        turns = 1 if window.short else self._arch.ng
        filters = len(task.cycles) - task.cycles.count(0)
        finished = time + _RESULT_CYCLES + turns
        results = Results(finished, order.number, vector, filters, self._index, self._released)
        self._drain.results.post(results)
        return start
