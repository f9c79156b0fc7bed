"""Predicts each stage's cycles. A long stage is walked in part, and the rest scaled from that."""

import numpy as np

from abmspconv.compiler.timing.outline import Window
from abmspconv.compiler.timing.scheduling import walk
from abmspconv.spec.architecture import READ_BURST_BEATS, Architecture

_EVENTS = 4000
"""About how many steps of a stage are walked."""
_LEAST_WINDOWS = 4
_TAIL_WINDOWS = 2


def _measure(window: Window, arch: Architecture) -> tuple[float, float]:
    """The cycles of a window's slowest resource, and the steps that walking it takes."""
    tasks, filters, rows, cycles = window.tasks.totals
    results, store = filters * window.vectors, window.pattern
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


def _gap(windows: list[Window], steps: np.ndarray) -> slice:
    """The windows to leave out. Whole strips where it can, since a strip's first is unusual."""
    start = max(_LEAST_WINDOWS, int(np.searchsorted(np.cumsum(steps), _EVENTS)))
    stop = len(windows) - _TAIL_WINDOWS
    strips = [at for at, window in enumerate(windows[: 2 * start]) if window.starts_strip]
    if len(strips) > 1 and strips[-1] >= _LEAST_WINDOWS:
        start = strips[-1] + 1
    return slice(start, stop) if stop - start > start // 2 else slice(0, 0)


def predict_cycles(stages: list[list[Window]], arch: Architecture) -> list[int]:
    measures = [np.array([_measure(window, arch) for window in stage]).T for stage in stages]
    gaps = [_gap(stage, steps) for stage, (_, steps) in zip(stages, measures, strict=True)]
    walked = [s[: gap.start] + s[gap.stop :] for s, gap in zip(stages, gaps, strict=True)]
    marks, retired = walk(walked, arch)
    cycles, first = np.diff(marks, prepend=0), 0
    for index, (gap, (slowest, _)) in enumerate(zip(gaps, measures, strict=True)):
        if gap.start:
            # Not the first window, which waits for what later ones find ready.
            pace = (retired[first + gap.start - 1] - retired[first]) / slowest[1 : gap.start].sum()
            cycles[index] += pace * slowest[gap].sum()
        first += len(walked[index])
    return np.rint(cycles).astype(int).tolist()
