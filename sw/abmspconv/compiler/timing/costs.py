"""What one window, or one fetch, asks of each block if it has the core to itself.

Time on the bus is in cycles: a burst takes one more than its beats. Weights are measured in it too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abmspconv.ir.program import Fetch, Tasks, Window
from abmspconv.spec import latencies
from abmspconv.spec.architecture import (
    FETCH_BEATS,
    MERGE_SPACING,
    OUTPUT_DEPTH,
    OUTSTANDING_BURSTS,
    READ_BURST_BEATS,
    RESULT_SLOTS,
    RUN_DEPTH,
    STORE_DEPTH,
    WRITE_BURST_BEATS,
    Architecture,
    ceil_div,
)
from abmspconv.spec.program import FETCH, WINDOW, WORD_BITS, mask_words, program_burst_beats
from abmspconv.spec.weights import HEADER_ENTRIES

FETCH_WORDS = FETCH.units(WORD_BITS)
WINDOW_WORDS = WINDOW.units(WORD_BITS)


class Traffic(NamedTuple):
    """Some bursts. All three are in the bus's time."""

    total: float
    burst: float  # the mean one
    outstanding: float  # the most that their client asks for at once

    @classmethod
    def of(cls, beats: int, bursts: int, most_beats: float, program: float = 0) -> Traffic:
        """`program` is the bus's time over the descriptor that asks for them."""
        length = beats / bursts
        outstanding = min(most_beats / length, OUTSTANDING_BURSTS)
        return cls(beats + bursts + program, length + 1, outstanding * (length + 1))


@dataclass(slots=True, eq=False)
class FetchCost:
    words: int  # written to the FT-Buffer
    moves: int
    cycles: float
    traffic: Traffic
    pattern_words: int
    early: float  # cycles of it, for its descriptor and its gap, that come before its first beat


class Weights(NamedTuple):
    """A window's weights, on their way into the rings of all the units."""

    traffic: Traffic
    early: float  # of that, the descriptor's share, which has been read beforehand
    room: float  # in empty rings
    held: float  # of that room, by the filters that are being replayed
    lead: float  # that must have arrived beyond those used, so that no first vector waits
    unblocking: float  # the share of the window that makes room for a burst in full rings


class Pace(NamedTuple):
    """One engine of each unit, over a window."""

    cycles: float
    accumulating: float  # of those cycles; the rest wait for the Q-Table or a result's slot
    steal: float  # cycles that accumulating takes longer for each word fetched meanwhile


class Work(NamedTuple):
    """A window in the engines, which do not wait for each other. The flow follows the mean one."""

    mean: Pace
    engines: list[Pace]
    overhang: float  # by which the last unit ends after the mean one
    head_start: float  # of the mean one's cycles, those that pass while it waits for features


class Results(NamedTuple):
    """A window's results, counted before they are merged, on their way out."""

    total: int
    cycles: float  # of sum/round or the store unit, whichever is slower
    traffic: Traffic | None
    lead: float  # that are still to leave when the engines finish, if nothing holds them up
    room: float  # that can wait before the engines must
    behind: float  # cycles of its last stores, in which the next window's results can be kept
    latency: float  # from the last leaving to the window's retirement


@dataclass(slots=True, eq=False)
class WindowCost:
    tasks: int
    setting_words: int  # the masks and the pattern, between its descriptor and its tasks
    setting_gaps: int  # cycles among those in which the scheduler takes no word
    weights: Weights
    work: Work
    results: Results


def _program_cycles(words: int, arch: Architecture) -> float:
    """The bus's time over some words of a program."""
    return words * WORD_BITS / 8 / arch.bus_bytes * (1 + 1 / program_burst_beats(arch.bus_bytes))


def fetch_cost(fetch: Fetch, arch: Architecture) -> FetchCost:
    pattern, words, reads = fetch.pattern, fetch.rows * fetch.channels, fetch.rows * fetch.reads
    moves, bursts, beats = words * pattern.moves, reads * pattern.bursts, reads * pattern.beats
    cycles = max(moves + latencies.FETCH_GAP_CYCLES, bursts * latencies.REQUEST_CYCLES)
    pattern_words = pattern.moves + pattern.bursts
    program = _program_cycles(FETCH_WORDS + pattern_words, arch)
    # It asks for another burst for as long as the longest would fit.
    most = FETCH_BEATS - READ_BURST_BEATS + beats / bursts / 2
    traffic = Traffic.of(beats, bursts, most, program)
    early = max(traffic.total, cycles) - max(beats + bursts, cycles - latencies.FETCH_GAP_CYCLES)
    return FetchCost(words, moves, cycles, traffic, pattern_words, early)


class _Share(NamedTuple):
    """What one engine has of some tasks, summed over the units. The last four are for a vector."""

    filters: int
    results: int
    runs: int
    positions: int
    cycles: int


def _shares(tasks: Tasks) -> list[_Share]:
    columns = (map(sum, getattr(tasks, name).T.tolist()) for name in _Share._fields)
    return list(map(_Share._make, zip(*columns, strict=True)))


def _runs_first(window: Window, filters: int, arch: Architecture) -> float:
    """The bus's time, beyond an even pace, until a task's first filter can finish a vector.

    The two loaders take turns, so the runs arrive well ahead of the positions that they go with.
    """
    tasks = window.tasks
    runs, positions = int(tasks.run_rows[0]), int(tasks.position_rows[0])
    if window.vectors == 1:
        return runs * (1 - runs / positions) * arch.row_beats
    own = positions * len(tasks.run_rows) / filters
    return (min(runs, own) + own) * arch.row_beats


def _weights(
    window: Window, shares: list[_Share], words: int, arch: Architecture
) -> tuple[Weights, float]:
    """And the cycles that an engine waits, in all, for filters too long to be loaded ahead."""
    runs, positions = window.tasks.run_rows.tolist(), window.tasks.position_rows.tolist()
    bursts, rings = 0, []
    # A Q-Table queues runs ahead of the engine, and unless it will replay them they leave its ring.
    queued = RUN_DEPTH * (window.vectors == 1)
    for rows, depth, beyond in ((runs, arch.dq, queued), (positions, arch.dw, 0)):
        refill = arch.refill_rows(depth)
        bursts += (own := sum(ceil_div(count, refill) for count in rows))
        # Even a short burst waits until a whole one would fit.
        usable = (depth + beyond) / arch.row_entries - refill + sum(rows) / own / 2
        rings.append((usable / sum(rows), 1 / own / 2))
    fits, unblocking = min(rings)
    beats, program = (sum(runs) + sum(positions)) * arch.row_beats, _program_cycles(words, arch)
    traffic = Traffic.of(beats, bursts, beats * fits * arch.ncu, program)

    # These are for one unit, with one filter on each of its engines.
    filters = max(share.filters for share in shares)
    room, each = traffic.total * fits, traffic.total / filters
    vector = max(share.cycles for share in shares) / filters
    held = min(each * (window.vectors > 1), room - traffic.burst / 2)
    ahead, late = room - held, 0.0
    if held > ahead:
        arrives = latencies.RING_CYCLES
        late = max(0, arrives + each - ahead - vector, arrives - vector * ahead / each)
    units = min(arch.ncu, len(runs))
    lead = _runs_first(window, filters, arch) * units - vector * (window.vectors > 1)
    lead = max(lead, min(runs[0], arch.refill_rows(arch.dq)) * arch.row_beats * units)
    lead = max(lead + program - HEADER_ENTRIES, 0)
    lead = min(lead, (ahead - traffic.burst / 4) * arch.ncu)
    weights = Weights(traffic, program, room * arch.ncu, held * arch.ncu, lead, unblocking)
    return weights, late * (filters - 1)


def _pace(window: Window, share: _Share, late: float, odd: float, arch: Architecture) -> Pace:
    """In an `odd` share of the units, this engine's port also takes the FT-Buffer's writes."""
    if not share.filters:
        return Pace(0, 0, 0)
    vectors, tasks = window.vectors, len(window.tasks.run_rows)
    between = HEADER_ENTRIES + (vectors - 1) * latencies.RING_READ_CYCLES
    table = share.runs * vectors + share.filters * between + tasks * latencies.TASK_GAP_CYCLES
    slot = (latencies.result_cycles(arch, window.turns) + window.drain_beats) / RESULT_SLOTS
    # A stolen cycle costs nothing while the accumulators would wait for the multiplier anyway.
    waiting, idle = share.cycles - share.positions, share.cycles - share.runs * window.turns
    steal = odd * (idle / (waiting + idle) if waiting else 1)
    accumulating = (share.cycles * vectors + tasks + late) / arch.ncu
    accumulating += steal * window.results * window.keep
    others = max(table, share.results * vectors * slot) / arch.ncu
    return Pace(max(accumulating, others), accumulating, steal)


def _work(
    window: Window, shares: list[_Share], weights: Weights, late: float, arch: Architecture
) -> Work:
    # With an odd number in each unit, the same engine is odd in one unit and even in the next.
    odd = (np.arange(arch.engines) % 2).reshape(arch.ncu, -1).mean(axis=0).tolist()
    engines = [_pace(window, each, late, own, arch) for each, own in zip(shares, odd, strict=True)]
    busy = [pace for pace in engines if pace.cycles]
    cycles, accumulating, steal = (sum(each) / len(busy) for each in zip(*busy, strict=True))
    slowest, tasks = max(busy).cycles, len(window.tasks.run_rows)
    # No engine gets further ahead of the slowest than the rings reach.
    cycles = max(cycles, slowest * (1 - weights.room / weights.traffic.total / 2))
    # Units that are all waiting take the tasks in turn.
    loads = np.bincount(np.arange(tasks) % arch.ncu, window.tasks.cycles.max(axis=1), arch.ncu)
    overhang = slowest * float(loads.max() / max(loads.mean(), 1) - 1)
    head_start = min(cycles - accumulating, HEADER_ENTRIES + latencies.TASK_GAP_CYCLES)
    return Work(Pace(cycles, accumulating, steal), engines, overhang, head_start)


def _results(window: Window, total: int, work: Work, arch: Architecture) -> Results:
    beats, plain = window.drain_beats, window.results * window.first
    cycles = plain * max(beats, latencies.GRANT_CYCLES)
    cycles += (total - plain) * max(beats, MERGE_SPACING)
    latency = latencies.result_cycles(arch, window.turns) - 1 + latencies.merged_cycles(arch)
    latency += latencies.OUTPUT_CYCLES * window.last + latencies.RETIRE_CYCLES
    latency += latencies.ANNOUNCE_CYCLES * window.keep
    traffic, queued, excess = None, 0.0, 0
    if pattern := window.pattern:
        sizes = window.results * pattern.beats, window.results * pattern.bursts
        traffic = Traffic.of(*sizes, 2 * WRITE_BURST_BEATS)
        answers = sizes[1] * latencies.SLOT_CYCLES / OUTSTANDING_BURSTS
        cycles = max(cycles, window.results * (pattern.moves + 1), traffic.total, answers)
        # The last vector passes through both blocks, of which the flow counts only the slower.
        latency += min(beats, pattern.moves) + latencies.SEND_CYCLES + latencies.ANSWER_CYCLES
        latency += max(0, latencies.PATTERN_CYCLES + 1 - (1 if window.reduce else beats))
        excess = max(0, pattern.moves + 1 - beats)
        queued = OUTPUT_DEPTH / (1 if window.reduce else beats) + STORE_DEPTH / pattern.beats + 1

    ends = sorted((pace.cycles for pace in work.engines if pace.cycles), reverse=True)
    units, each = min(arch.ncu, len(window.tasks.run_rows)), cycles / total
    lead = max(units * place - (ends[0] - end) / each for place, end in enumerate(ends, 1))
    room = RESULT_SLOTS * len(ends) * units + queued * total / window.results
    # Engines that are ahead of the mean, or behind it, blur the ends of the window.
    room += 2 * total * (1 - work.mean.cycles / ends[0])
    # The store unit holds two vectors, and the engines' slots hold some of each window.
    behind = excess * min(window.results, 2 + RESULT_SLOTS * len(ends) * units / 2)
    return Results(total, cycles, traffic, lead, room, behind, latency)


def window_cost(window: Window, arch: Architecture) -> WindowCost:
    shares, tasks, pattern = _shares(window.tasks), len(window.tasks.run_rows), window.pattern
    settings = len(window.masks) * mask_words(arch.word_lanes)
    settings += pattern.moves + pattern.bursts if pattern else 0
    weights, late = _weights(window, shares, WINDOW_WORDS + settings + tasks, arch)
    work = _work(window, shares, weights, late, arch)
    total = sum(share.results for share in shares) * window.vectors
    return WindowCost(
        tasks=tasks,
        setting_words=settings,
        setting_gaps=1 + len(window.masks) + 2 * bool(pattern),
        weights=weights,
        work=work,
        results=_results(window, total, work, arch),
    )
