"""The bus and the simulator's memory, and the readers of the two programs."""

from collections import deque

from abmspconv.compiler.timing.events import Steps
from abmspconv.spec.architecture import LATENCY_CYCLES, OUTSTANDING_BURSTS, Architecture
from abmspconv.spec.program import PROGRAM_REQUESTS, WORD_BITS, program_burst_beats

READ_CYCLES = LATENCY_CYCLES + 5
"""From a client's request to the first beat."""
SLOT_CYCLES = LATENCY_CYCLES + 7
"""How long a short burst is outstanding, for the master that waits to issue another."""
_REQUEST_CYCLES = 2
_REQUESTS_HELD = 3
"""In the read master's registers, where a client of higher priority cannot overtake them."""


class Bus:
    """One data path, which bursts take in the order that they become ready.

    Every burst is booked READ_CYCLES before it is ready, so that is the order of booking too.
    """

    def __init__(self) -> None:
        self._free = self._granted = self._written = 0.0
        self._gaps: deque[list[float]] = deque(maxlen=8)
        self._answers = deque([0.0] * (OUTSTANDING_BURSTS + _REQUESTS_HELD))
        self._readies = deque(self._answers, len(self._answers))

    def _carry(self, ready: float, beats: float, bursts: float) -> float:
        """When the last beat has crossed. Gaps make up for bookings that come out of order."""
        left, gaps = beats + bursts, self._gaps
        if ready > self._free:
            gaps.append([self._free, ready])
            self._free = ready
        elif gaps and gaps[-1][1] > ready:
            for gap in gaps:
                if (room := gap[1] - max(gap[0], ready)) >= left:
                    gap[0] = gap[1] - room + left
                    return gap[0] - 1
                if room > 0:
                    left, gap[1] = left - room, gap[1] - room
        self._free += left
        return self._free - 1

    def write(self, ready: float, beats: float, bursts: float) -> float:
        """When the last beat has crossed. It passes the reads that are booked but not ready."""
        start = max(ready, self._written)
        for read, answer in zip(reversed(self._readies), reversed(self._answers), strict=False):
            if read <= ready:
                start = max(start, answer + 1)
                break
        self._written = min(start + beats + bursts, self._carry(ready, beats, bursts) + 1)
        return self._written - 1

    def read(
        self, time: float, priority: int, beats: float, bursts: int = 1
    ) -> Steps[tuple[float, float]]:
        """When the last of some requests is taken, and when its last beat arrives."""
        answers = self._answers
        while True:
            time = max(time, self._granted, answers[0])
            yield time, priority
            if time >= self._granted and time >= answers[0]:
                break
        each = beats / bursts
        for _ in range(bursts):
            time = max(time, self._granted, answers.popleft())
            self._granted = time + _REQUEST_CYCLES
            slot = answers[_REQUESTS_HELD - 1] + SLOT_CYCLES - 1
            ready = max(time + READ_CYCLES, slot)
            answers.append(self._carry(ready, each, 1))
            self._readies.append(ready)
        return time, answers[-1]


class ProgramReader:
    """Gives a word a cycle, and asks for a burst again as each is used up."""

    def __init__(self, bus: Bus, arch: Architecture, priority: int) -> None:
        self._bus, self._priority = bus, priority
        self._beats = program_burst_beats(arch.bus_bytes)
        self._words = self._beats * 8 * arch.bus_bytes // WORD_BITS
        self._arrivals: deque[float] = deque()
        self._left = self._words

    def take(self, time: float, words: int) -> Steps[float]:
        """When a reader that starts at `time` has had this many more words."""
        while True:
            while len(self._arrivals) < PROGRAM_REQUESTS:
                _, end = yield from self._bus.read(time + 3, self._priority, self._beats)
                self._arrivals.append(end - self._beats + 3)
            if not words:
                return time
            used = min(words, self._left)
            time = max(time, self._arrivals[0]) + used
            words, self._left = words - used, self._left - used
            if not self._left:
                self._arrivals.popleft()
                self._left = self._words
