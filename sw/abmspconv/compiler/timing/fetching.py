"""When each window's features are in the FT-Buffer."""

import math

from abmspconv.compiler.timing.backlog import Backlog
from abmspconv.compiler.timing.bus import Bus, ProgramReader
from abmspconv.compiler.timing.events import Log, Steps, time_of
from abmspconv.compiler.timing.outline import Fetch, Window
from abmspconv.spec.architecture import FETCH_BEATS, READ_BURST_BEATS, Architecture
from abmspconv.spec.program import FETCH, WORD_BITS

_DECODE_CYCLES = 5
_START_CYCLES = 6
"""From the retirement that a fetch waits for to its first request."""
_READY_CYCLES = 7
"""From a fetch's last move until an engine may issue."""
_MOVES_AHEAD = 1
"""How far the pattern table runs ahead of a move that waits for its beat."""
_PIECE_BEATS, _PIECE_BURSTS = 24, 4
"""Small bursts are taken several at a time, up to these limits."""


class Fetcher:
    def __init__(self, bus: Bus, arch: Architecture, retired: Log[float]) -> None:
        self._bus, self._retired, self._priority = bus, retired, 2 + 2 * arch.ncu
        self._program = ProgramReader(bus, arch, 1)
        self._decoded: Log[float] = Log()
        self._asking: Log[float] = Log()
        self._walked: Log[float] = Log()
        self._time = self._moved = 0.0
        self._unused, self._unmoved = Backlog(), Backlog()
        self.ready: Log[float] = Log()
        self.words = 0.0
        """Written so far. Each takes a cycle from every second engine."""

    def decode(self, windows: list[Window]) -> Steps[None]:
        """Each is read once the last fetch has begun, and the one before has been walked."""
        time = 0.0
        for index, fetch in enumerate(fetch for window in windows for fetch in window.fetches):
            begun = yield from time_of(self._asking, index)
            ended = yield from time_of(self._walked, index - 1)
            words = FETCH.units(WORD_BITS) + fetch.pattern.moves + fetch.pattern.bursts
            time = yield from self._program.take(max(time, begun + 2, ended), words)
            self._decoded.post(time + _DECODE_CYCLES)

    def fetch(self, windows: list[Window]) -> Steps[None]:
        for index, window in enumerate(windows):
            for fetch in window.fetches:
                decoded = yield from self._decoded.get(len(self._asking.items))
                allowed = yield from time_of(self._retired, index - fetch.overlap)
                self._time = max(self._time + 2, decoded + 4, allowed + _START_CYCLES)
                self._asking.post(self._time - 4)
                yield from self._carry(fetch)
                self._walked.post(max(self._unmoved.down_to(_MOVES_AHEAD), decoded + 2))
                self._moved += 2
            self.ready.post(self._moved + _READY_CYCLES)

    def _carry(self, fetch: Fetch) -> Steps[None]:
        pattern, left = fetch.pattern, fetch.words * fetch.pattern.bursts
        beats, moves = pattern.beats / pattern.bursts, pattern.moves / pattern.bursts
        most = min(_PIECE_BURSTS, math.ceil(_PIECE_BEATS / beats))
        while left:
            bursts = min(left, most)
            left -= bursts
            room = self._unused.down_to(FETCH_BEATS - READ_BURST_BEATS - (bursts - 1) * beats / 2)
            asked, end = yield from self._bus.read(
                max(self._time, room + 3), self._priority, bursts * beats, bursts
            )
            self._time = asked + 2
            arrives = end + 3 - bursts * beats
            self._moved = max(max(self._moved, arrives) + bursts * moves, end + 2 + moves / beats)
            self._unused.add(bursts * beats, self._moved, bursts * moves)
            self._unmoved.add(bursts * moves, self._moved, bursts * moves)
            self.words += bursts / pattern.bursts
