"""When each stage ends: the task scheduler's walk, with every other block beside it."""

from abmspconv.compiler.timing import events
from abmspconv.compiler.timing.bus import Bus, ProgramReader
from abmspconv.compiler.timing.draining import Drain
from abmspconv.compiler.timing.events import Log, Steps, time_of
from abmspconv.compiler.timing.fetching import Fetcher
from abmspconv.compiler.timing.outline import Window
from abmspconv.compiler.timing.units import Order, Unit
from abmspconv.spec.architecture import CONTEXTS, LATENCY_CYCLES, Architecture
from abmspconv.spec.program import WINDOW, WORD_BITS
from abmspconv.spec.registers import LOG_BEATS

_TASK_CYCLES = 3
_MARK_CYCLES = 28
_RESET_CYCLES = 18
_FINISH_CYCLES = 14


class _Scheduler:
    def __init__(self, arch: Architecture, windows: list[Window]) -> None:
        self._bus = bus = Bus()
        self.drain = Drain(bus, windows)
        self.fetcher = Fetcher(bus, arch, self.drain.retired)
        self.units = [Unit(arch, index, bus, self.fetcher, self.drain) for index in range(arch.ncu)]
        self.ready: Log[tuple[float, int]] = Log()
        self.marks: list[float] = []
        self._program = ProgramReader(bus, arch, 0)
        self._free: dict[int, float] = {}
        self._seen, self._last = 0, -1

    def walk(self, stages: list[list[Window]]) -> Steps[None]:
        time, index, program = 0.0, 0, self._program
        for windows in stages:
            for window in windows:
                time = yield from program.take(time, WINDOW.units(WORD_BITS))
                free = yield from time_of(self.drain.retired, index - CONTEXTS + 1)
                words = window.pattern.moves + window.pattern.bursts
                time = (yield from program.take(max(time + 1, free) + 2, words)) + 1
                for task in window.tasks.each:
                    time, unit = yield from self._choose((yield from program.take(time, 1)))
                    unit.orders.post(Order(time, index, window, task))
                    time += _TASK_CYCLES - 1
                time, index = time + 1, index + 1
            time = yield from program.take(time, WINDOW.units(WORD_BITS))
            time = max(time, (yield from time_of(self.drain.retired, index)))
            self.marks.append(time + _RESET_CYCLES)
            time += _MARK_CYCLES
            yield time - LATENCY_CYCLES, 0
            time = max(time + LATENCY_CYCLES, self._bus.write(time, LOG_BEATS, 1))
        self.marks[-1] = time + _RESET_CYCLES + _FINISH_CYCLES

    def _choose(self, time: float) -> Steps[tuple[float, Unit]]:
        """The next unit in turn of those that are ready."""
        yield time, 1
        if not self._free:
            yield from self.ready.get(self._seen)
        self._free |= {unit: since for since, unit in self.ready.items[self._seen :]}
        self._seen = len(self.ready.items)
        self._last = min(self._free, key=lambda unit: (unit <= self._last, unit))
        return max(time, self._free.pop(self._last)), self.units[self._last]


def walk(stages: list[list[Window]], arch: Architecture) -> tuple[list[float], list[float]]:
    """The cycle at which each stage is marked, and at which each window retires."""
    windows = [window for stage in stages for window in stage]
    core = _Scheduler(arch, windows)
    processes = [core.drain.drain(), core.fetcher.decode(windows), core.fetcher.fetch(windows)]
    for unit in core.units:
        processes += [unit.load(core.ready), unit.compute()]
    events.run([*processes, core.walk(stages)])
    return core.marks, core.drain.retired.items
