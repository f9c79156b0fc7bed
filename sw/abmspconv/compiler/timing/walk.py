"""Follows the four flows through a program, from each change of rate to the next."""

from functools import cache
from math import inf

from abmspconv.compiler.timing.control import Progress, ask, schedule
from abmspconv.compiler.timing.costs import FetchCost, WindowCost, Work
from abmspconv.compiler.timing.outline import Outline
from abmspconv.compiler.timing.rates import Level, Rates, share_bus
from abmspconv.ir.program import Mark
from abmspconv.spec import latencies
from abmspconv.spec.architecture import LATENCY_CYCLES, Architecture
from abmspconv.spec.program import PROGRAM_REQUESTS, program_burst_beats

_NEAR = 1e-4
"""Cycles, weights or results that differ by less are the same."""
_NEAR_SHARE = 1e-9
_SHORT, _LOW, _FREE, _FULL, _OVER = Level


class _Buffer:
    """What one flow has made and the next has not yet used."""

    __slots__ = ("amount", "high", "level", "low")

    def __init__(self) -> None:
        self.amount, self.low, self.high, self.level = 0.0, 0.0, 0.0, _SHORT

    def bound(self, low: float, high: float) -> Level:
        self.low, self.high, amount = low, high, self.amount
        if amount < low + _NEAR:
            self.level = _SHORT if amount < low - _NEAR else _LOW
        elif amount > high - _NEAR:
            self.level = _OVER if amount > high + _NEAR else _FULL
        else:
            self.level = _FREE
        return self.level

    def lasts(self, rate: float) -> float:
        """The cycles until its level changes, while it fills at `rate`."""
        if rate > _NEAR_SHARE and self.level < _FULL:
            return ((self.low if self.level is _SHORT else self.high) - self.amount) / rate
        if rate < -_NEAR_SHARE and self.level > _LOW:
            return ((self.high if self.level is _OVER else self.low) - self.amount) / rate
        return inf


class _Engines:
    """When each engine of a unit is through each window, before or after the flow."""

    def __init__(self, arch: Architecture) -> None:
        self._free = [0.0] * arch.nknl
        self.ready = self.started = 0.0  # when the window could start, and when the flow did
        self.stolen = 0.0  # words fetched since then
        self.ends: list[float] = []  # when the last engine is through each window

    def finish(self, work: Work, now: float) -> None:
        """The flow is through a window. Whatever held it up held up the engines ahead of it."""
        ready, stolen, mean = self.ready, self.stolen, work.mean
        held = now - self.started - max(mean.cycles, mean.accumulating + mean.steal * stolen)
        last = 0.0
        for engine, (cycles, accumulating, steal) in enumerate(work.engines):
            if cycles:
                end = max(self._free[engine], ready) + max(cycles, accumulating + steal * stolen)
                self._free[engine] = end = max(end, min(end + held, now))
                last = max(last, end)
        self.ends.append(last)


def _refill_cycles(cost: WindowCost) -> float:
    """From the start of a window until full rings have had room for a burst, and have got it."""
    return cost.work.mean.cycles * cost.weights.unblocking + latencies.RING_CYCLES


class Walk:
    """Loading, working and draining each take the windows in order, and fetching the fetches."""

    def __init__(self, outline: Outline, arch: Architecture) -> None:
        self._outline, self._progress = outline, Progress()
        self._scheduler = schedule(outline, self._progress, arch)
        self._asker = ask(outline, self._progress, arch)
        self._share_bus = cache(share_bus)
        # A flow that has passed the last window is never started again.
        self._costs = [window.cost for window in (*outline.windows, *outline.windows[-1:])]
        self._marks = {order.after_windows for order in outline.orders if isinstance(order, Mark)}
        self._rings, self._slots = _Buffer(), _Buffer()
        # Where each flow is, and how much of that it has done, in the units of `Rates`.
        self._loading = self._working = self._draining = self._fetching = 0
        self._loaded = self._worked = self._drained = self._fetched = 0.0
        self._first_answer = 0.0  # that memory can give a store, after the pause for the last mark
        self._next_start = inf
        self._supplied = 0.0  # since when the rings have held what a window needs to start
        # The first reads of the two programs have the bus until then.
        bursts = 2 * PROGRAM_REQUESTS * (program_burst_beats(arch.bus_bytes) + 1)
        self._opening = latencies.START_CYCLES + bursts + latencies.FETCHED_CYCLES
        self._idle = True  # the engines had no window in the last step
        self._refilling = (
            self._opening
        )  # when weights flow again, into rings that were full and idle
        self._engines = _Engines(arch)

    def run(self) -> Progress:
        while self._draining < len(self._outline.windows):
            next(self._scheduler, None)
            next(self._asker, None)
            self._step()
        next(self._scheduler, None)
        return self._progress

    def _has_started(self, time: float) -> bool:
        if (wait := time - self._progress.now) > _NEAR:
            self._next_start = min(self._next_start, wait)
        return wait <= _NEAR

    def _may_work(self) -> bool:
        progress = self._progress
        if self._working >= len(progress.dealt):
            return False
        cost, fetches, windows = self._outline.windows[self._working]
        if fetches >= len(progress.fetched) or windows >= len(progress.retired):
            return False
        ready = max(progress.fetched[fetches], progress.retired[windows]) + latencies.READY_CYCLES
        ready, engines = ready - cost.work.head_start, self._engines
        engines.ready = max(ready, progress.dealt[self._working], self._supplied)
        engines.started, engines.stolen = progress.now, 0.0
        return self._has_started(ready)

    def _step(self) -> None:
        progress, rings, slots, self._next_start = self._progress, self._rings, self._slots, inf
        costs, dealt, asked = self._costs, progress.dealt, progress.asked
        load, work, drain = costs[self._loading], costs[self._working], costs[self._draining]
        works = self._worked > 0 or self._may_work()
        if works and self._idle and rings.level >= _FULL:
            self._refilling = progress.now + _refill_cycles(work)
        self._idle = not works
        loads = self._loading < len(dealt)
        loads = loads and self._has_started(max(dealt[self._loading], self._refilling))
        drains = not drain.results.traffic or self._has_started(
            self._first_answer - drain.results.latency
        )
        fetch = None
        if self._fetching < len(asked) and self._has_started(
            max(asked[self._fetching], self._opening)
        ):
            fetch = self._outline.fetches[self._fetching].cost

        room = max(load.weights.room, work.weights.room) - work.weights.held * works
        # Results that queued behind a store keep their places once it is over.
        waiting = max(drain.results.room, slots.amount)
        rates = self._share_bus(
            load if loads else None,
            work if works else None,
            drain if drains else None,
            fetch,
            rings.bound(work.weights.lead if self._loading == self._working else -inf, room),
            slots.bound(drain.results.lead if self._draining == self._working else -inf, waiting),
        )
        loaded, worked, drained, fetched, _, _ = rates
        filling = loaded - worked * work.weights.traffic.total
        queuing = worked * work.results.total - drained
        awaited = progress.awaited - progress.loaded
        cycles = min(
            self._next_start,
            rings.lasts(filling),
            slots.lasts(queuing),
            (load.weights.traffic.total - self._loaded) / loaded if loaded else inf,
            awaited / loaded if loaded and awaited > 1e-3 else inf,
            (1 - self._worked) / worked if worked else inf,
            (drain.results.total - self._drained) / drained if drained else inf,
            (1 - self._fetched) / fetched if fetched else inf,
        )
        assert cycles < inf, "the program waits for itself"
        progress.now += cycles
        progress.loaded += loaded * cycles
        rings.amount += filling * cycles
        slots.amount += queuing * cycles
        self._loaded += loaded * cycles
        self._worked += worked * cycles
        self._drained += drained * cycles
        self._fetched += fetched * cycles
        if fetch:
            self._engines.stolen += fetched * cycles * fetch.words
        if rings.level <= _LOW:
            self._supplied = progress.now
        self._measure_queue(rates, load, drain, fetch)
        self._finish(load, work, drain)

    def _measure_queue(
        self, rates: Rates, load: WindowCost, drain: WindowCost, fetch: FetchCost | None
    ) -> None:
        """The queue of the steady state, or as much of it as the flows have left to ask for."""
        queue, own = rates.queue, fetch.traffic.total if fetch else 0
        if queue:
            left = own * (1 - self._fetched)
            if rates.loaded:
                room = self._rings.high - self._rings.amount
                left += min(load.weights.traffic.total - self._loaded, room)
            if rates.drained and (stores := drain.results.traffic):
                left += self._slots.amount * stores.total / drain.results.total
            queue = min(queue, left - LATENCY_CYCLES)
        self._progress.queue = queue = max(queue, 0) + rates.rest
        self._progress.fetch_queue = queue * (1 - rates.fetched * own)

    def _finish(self, load: WindowCost, work: WindowCost, drain: WindowCost) -> None:
        """Moves on each flow that has reached the end of its window, or fetch."""
        progress = self._progress
        if self._loaded > load.weights.traffic.total - _NEAR:
            self._loading, self._loaded = self._loading + 1, 0.0
        if self._worked > 1 - _NEAR_SHARE:
            self._working, self._worked = self._working + 1, 0.0
            self._engines.finish(work.work, progress.now)
        if self._fetched > 1 - _NEAR_SHARE:
            self._fetching, self._fetched = self._fetching + 1, 0.0
            progress.fetched.append(progress.now + latencies.FETCHED_CYCLES)
        if self._drained > drain.results.total - _NEAR and self._draining < self._working:
            self._retire(drain)

    def _retire(self, cost: WindowCost) -> None:
        progress, results, slots = self._progress, cost.results, self._slots
        last = self._engines.ends[self._draining] + cost.work.overhang
        last += results.lead * results.cycles / results.total
        retired = max(progress.now, last) + results.latency
        progress.retired.append(max(retired, progress.retired[-1] + 1))
        self._draining, self._drained = self._draining + 1, 0.0
        if self._draining in self._marks:
            self._first_answer = retired + latencies.MARK_CYCLES + latencies.ANSWER_CYCLES
        following = self._costs[self._draining].results
        if results.behind and not following.traffic:
            passed = results.behind * following.total / following.cycles
            self._drained = max(0, min(passed, slots.amount - following.lead, following.total - 1))
            slots.amount -= self._drained
