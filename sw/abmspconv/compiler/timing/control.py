"""When the scheduler deals each window, and when the fetch unit asks for each fetch.

Each is a generator that yields while it waits for something whose time is not yet known.
"""

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

from abmspconv.compiler.timing.costs import FETCH_WORDS, WINDOW_WORDS
from abmspconv.compiler.timing.outline import Outline, WindowStep
from abmspconv.ir.program import Table
from abmspconv.spec import latencies
from abmspconv.spec.architecture import CONTEXTS, Architecture
from abmspconv.spec.program import PROGRAM_REQUESTS, TABLE_WORDS, WORD_BITS, program_burst_beats

_STAGED_MOVES = 2
"""That the pattern table has read out before they are carried out."""


@dataclass(slots=True)
class Progress:
    """The times that are known so far, some of them still to come."""

    now: float = 0.0
    queue: float = 0.0  # how long a burst that is asked for now will wait for the bus
    fetch_queue: float = 0.0  # of that, for bursts that are not the fetch unit's
    loaded: float = 0.0  # weights, since the start
    awaited: float = 0.0  # weights that must be loaded before the scheduler goes on
    dealt: list[float] = field(default_factory=list)  # when each window's weights start to flow
    asked: list[float] = field(default_factory=list)  # likewise each fetch's features
    retired: list[float] = field(default_factory=lambda: [0.0])  # when so many windows have
    fetched: list[float] = field(default_factory=lambda: [0.0])  # when so many fetches are over
    marked: list[float] = field(default_factory=list)  # when the counters are sampled


def _reached(times: list[float], count: int) -> Generator[None, None, float]:
    while len(times) <= count:
        yield
    return times[count]


class _Reader:
    """A program's reader, which asks for a burst each time that it has used one up."""

    def __init__(self, progress: Progress, arch: Architecture, first: float) -> None:
        self._progress, beats = progress, program_burst_beats(arch.bus_bytes)
        self._burst = self._left = beats * arch.bus_bytes * 8 // WORD_BITS
        # At the start, the two readers take turns.
        self._arrivals = deque(first + 2 * (beats + 1) * n for n in range(PROGRAM_REQUESTS))

    def read(self, time: float, words: int) -> float:
        """When some words have been taken, from `time` on."""
        arrivals, left, progress = self._arrivals, self._left, self._progress
        while words >= left:
            time, words, left = max(time, arrivals.popleft()) + left, words - left, self._burst
            # The queue that there is now will have gone by the end of a round trip.
            queue = progress.queue * (time - progress.now < latencies.READ_CYCLES)
            arrivals.append(time - 1 + latencies.REFILL_CYCLES + queue)
        self._left = left - words
        return max(time, arrivals[0]) + words if words else time


def schedule(outline: Outline, progress: Progress, arch: Architecture) -> Iterator[None]:
    """Fills in `dealt` and `marked`."""
    reader, time, logged, windows = _Reader(progress, arch, latencies.START_CYCLES), 0.0, 0.0, 0
    mark = None  # when the marker took the one that it holds, and the windows that it waits for
    weights = 0.0

    def log(taken: float, after: int) -> Generator[None, None, float]:
        due = max(taken, (yield from _reached(progress.retired, after)))
        progress.marked.append(due + latencies.LOG_CYCLES)
        return due + latencies.MARK_CYCLES

    for order in outline.orders:
        time = reader.read(time, WINDOW_WORDS) + latencies.DECODE_CYCLES
        if isinstance(order, WindowStep):
            cost, windows = order.cost, windows + 1
            time = max(time, (yield from _reached(progress.retired, max(windows - CONTEXTS, 0))))
            time = reader.read(time + cost.setting_gaps, cost.setting_words + 1)
            progress.dealt.append(time + latencies.WEIGHT_CYCLES - cost.weights.early)
            time = reader.read(time, cost.tasks - 1) + (latencies.DEAL_CYCLES - 1) * cost.tasks + 1
            # A unit takes a task once it has asked for all the weights of the one before.
            weights += (own := cost.weights.traffic.total)
            progress.awaited = weights - own * arch.ncu / cost.tasks - latencies.WEIGHT_CYCLES
            while progress.loaded < progress.awaited - 1e-3:
                yield
                time = max(time, progress.now)
        elif isinstance(order, Table):
            time = max(time, (yield from _reached(progress.retired, order.after_windows)) + 2)
            time = reader.read(time, TABLE_WORDS) + 1
        else:
            logged = (yield from log(*mark)) if mark else 0
            time = max(time, logged + 1) + 1
            mark = time - 1, order.after_windows
    if mark:
        logged = yield from log(*mark)
        progress.marked[-1] = max(reader.read(time, WINDOW_WORDS), logged) + latencies.END_CYCLES


def ask(outline: Outline, progress: Progress, arch: Architecture) -> Iterator[None]:
    """Fills in `asked`."""
    reader, time, last = _Reader(progress, arch, latencies.START_CYCLES + 2), 0.0, None
    for number, (cost, after_windows) in enumerate(outline.fetches):
        time = reader.read(time, FETCH_WORDS) + latencies.DECODE_CYCLES
        time = reader.read(time, cost.pattern_words)
        time = max(time, (yield from _reached(progress.retired, after_windows)))
        # A flow's rate allows for the queue in each round trip, but a short one has less than one.
        queue = progress.fetch_queue * max(0, 1 - cost.traffic.total / cost.traffic.outstanding)
        progress.asked.append(time + latencies.FETCH_CYCLES + queue - cost.early)
        # The next pattern is loaded in place of the last one, once that has been read out.
        walked = 0.0
        if last and last.moves > _STAGED_MOVES:
            walked = yield from _reached(progress.fetched, number)
            walked -= _STAGED_MOVES * last.cycles / last.moves
        elif last:
            walked = yield from _reached(progress.fetched, number - 1)
        time, last = max(time + 3, walked), cost
