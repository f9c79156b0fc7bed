"""Predicts each stage's cycles. A long stage is walked in part, and the rest scaled from that."""

import numpy as np

from abmspconv.compiler.timing.outline import Window
from abmspconv.compiler.timing.scheduling import walk
from abmspconv.spec.architecture import READ_BURST_BEATS, Architecture, ceil_div

_STEPS = 100_000
"""Shared among the stages by their length. A step takes a few microseconds to walk."""
_LEAST_STEPS = 1000
_LEAST_WINDOWS = 4
_TAIL_WINDOWS = 2


def _measure(window: Window, arch: Architecture) -> tuple[float, float]:
    """The cycles of a window's slowest resource, and the steps that walking it takes."""
    tasks, rows, cycles = window.tasks.totals
    results, store = window.tasks.filters * window.vectors, window.pattern
    stored = results * window.last / (1 + window.pool)
    traffic = rows * arch.row_beats + stored * (store.beats + store.bursts)
    moves = bursts = 0
    for pattern, words, _ in window.fetches:
        traffic += words * (pattern.beats + pattern.bursts)
        moves += words * pattern.moves
        bursts += words * pattern.bursts
    draining = max(results * window.drain_beats, stored * store.moves)
    slowest = max(cycles * window.vectors / arch.ncu, draining, traffic, moves)
    return slowest, tasks * (window.vectors + 3) + traffic / READ_BURST_BEATS + bursts / 4


def _sample(windows: list[Window], steps: np.ndarray, budget: float) -> tuple[slice, slice]:
    """Some windows that set the pace, and those after them that are left out."""
    # The first window is not typical, nor are any that were fetched during an earlier stage.
    early = (at for at, w in enumerate(windows) if all(f.overlap <= at for f in w.fetches))
    first = max(1, next(early, len(windows)))
    count = max(_LEAST_WINDOWS, int(np.searchsorted(np.cumsum(steps[first:]), budget)))
    # Windows often retire in pairs, and a strip's first waits longest, so both are taken whole.
    count += count % 2
    later = windows[first - 1 : first + 2 * count]
    tops = [at for at, window in enumerate(later) if window.top]
    if len(tops) > 1:
        strip = tops[1] - tops[0]
        count = ceil_div(count, strip) * strip
    # The last windows are kept too, so that the sample has their fetches to share the bus with.
    ahead = max((fetch.overlap for fetch in windows[-1].fetches), default=0)
    start, stop = first + count, len(windows) - max(_TAIL_WINDOWS, min(ahead, count))
    return slice(first, start), slice(start, stop) if start < stop else slice(0, 0)


def predict_cycles(stages: list[list[Window]], arch: Architecture) -> list[int]:
    measures = [np.array([_measure(window, arch) for window in stage]).T for stage in stages]
    whole = sum(slowest.sum() for slowest, _ in measures)
    samples = [
        _sample(stage, steps, max(_LEAST_STEPS, _STEPS * slowest.sum() / whole))
        for stage, (slowest, steps) in zip(stages, measures, strict=True)
    ]
    walked = [s[: gap.start] + s[gap.stop :] for s, (_, gap) in zip(stages, samples, strict=True)]
    marks, retired = walk(walked, arch)
    cycles = np.diff(marks, prepend=0)
    for index, ((sample, gap), (slowest, _)) in enumerate(zip(samples, measures, strict=True)):
        if gap.start:
            taken = retired[sample.stop - 1] - retired[sample.start - 1]
            cycles[index] += taken * slowest[gap].sum() / slowest[sample].sum()
        del retired[: len(walked[index])]
    return np.rint(cycles).astype(int).tolist()
