"""Trades multiplies for accumulates in filters that would wait for their multipliers.

A run costs the multiplier Ng cycles however short it is. A weight with a rare magnitude can
instead join several other runs, since v = a + b or v = a - b + c is exact, and each further term
costs one cycle. The magnitudes that keep their runs are the filter's basis.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from abmspconv.spec.weights import RUN

MAGNITUDES = RUN.limit("val") + 1
_UNMADE = 6
"""As a count of terms: the basis cannot make this magnitude from fewer."""
_CANDIDATES = 6
"""How many magnitudes are tried for each place in the basis."""
_SHARPNESS = 8
"""Short FIFOs hide the multiplier only if it has time to spare, so a close race is slower. A second
place in them makes the race twice as sharp."""
_ENTRY_CYCLES = 0.1
"""A charge for the bus's time over each run and position."""
_HEADROOM = 1.15
"""A filter is left alone if its multiplier could be this much slower."""


def _cycles(positions: np.ndarray, runs: int, ng: int, fifo_depth: int) -> np.ndarray:
    power = _SHARPNESS * min(fifo_depth, 2)
    race = (positions**power + float(ng * runs) ** power) ** (1 / power)
    return race + _ENTRY_CYCLES * (positions + runs)


def _choose(repeats: np.ndarray, ng: int, fifo_depth: int, max_positions: int) -> np.ndarray:
    """For each filter and magnitude, the fewest terms of the filter's basis that make it.

    `repeats` counts the weights of each. A basis grows by whichever magnitude saves the most terms,
    for as long as that saves cycles.
    """
    count, size = repeats.shape
    terms = np.full((count, size), _UNMADE, np.uint8)
    terms[:, 0] = 0
    own, repeats = np.arange(count), repeats.astype(np.float32)
    allowed, cycles = np.maximum(max_positions, repeats.sum(axis=1)), np.full(count, np.inf)
    for runs in range(1, size):
        known, rows = terms[own], np.arange(len(own))
        wishes = repeats * (known - np.float32(1))
        tried = np.argpartition(wishes, -min(_CANDIDATES, size), axis=1)[:, -_CANDIDATES:]
        # From the most negative value to twice the largest, so that any shift of it is a slice.
        line = np.hstack((known[:, :0:-1], known, np.full_like(known, _UNMADE)))
        shifted = sliding_window_view(line, size, axis=1)
        less, more = (shifted[rows[:, None], size - 1 + sign * tried] for sign in (-1, 1))
        after = np.minimum(np.minimum(less, more) + 1, known[:, None])
        positions = (after.astype(np.float32) @ repeats[:, :, None])[:, :, 0]
        best = positions.argmin(axis=1)
        after, positions = after[rows, best], positions[rows, best].astype(np.float64)
        whole = ~((after == _UNMADE) & (repeats > 0)).any(axis=1) & (positions <= allowed)
        now = np.where(whole, _cycles(positions, runs, ng, fifo_depth), np.inf)
        grows = (now < cycles) | np.isinf(cycles)
        own, repeats, allowed, cycles = (each[grows] for each in (own, repeats, allowed, now))
        terms[own] = after[grows]
        if not len(own):
            break
    return terms


def _spell(repeats: np.ndarray, terms: np.ndarray, ng: int) -> np.ndarray:
    """(filters, magnitudes, terms): signed members of the basis that add up to each, then zeros.

    Where there is a choice, the shortest run is joined, as its accumulators are idle anyway.
    """
    count, size = repeats.shape
    members = (terms == 1).sum(axis=1)
    basis = np.argsort(terms != 1, axis=1, kind="stable")[:, : members.max()]
    basis = np.where(np.arange(basis.shape[1]) < members[:, None], basis, basis[:, :1])
    basis = np.hstack((basis, -basis))
    lengths, spelt = repeats * (terms == 1), np.zeros((count, size, _UNMADE), np.int16)
    spelt[:, :, 0] = np.arange(size)
    terms = np.hstack((terms, np.full_like(terms, _UNMADE))).astype(np.int64)
    rare = (terms[:, :size] > 1) * repeats
    queue, waiting = np.argsort(-rare, axis=1, kind="stable"), np.count_nonzero(rare, axis=1)
    # Each filter finds one term a turn, for the magnitude at the head of its queue.
    head, found, left = np.zeros(count, np.int64), np.zeros(count, np.int64), queue[:, 0].copy()
    while len(own := np.flatnonzero(head < waiting)):
        column, tried, magnitude = own[:, None], basis[own], queue[own, head[own]]
        scores = terms[column, np.abs(left[column] - tried)] * (2 * ng + 1)
        scores += np.minimum(lengths[column, np.abs(tried)], 2 * ng)
        term = tried[np.arange(len(own)), scores.argmin(axis=1)]
        spelt[own, magnitude, found[own]] = term
        lengths[own, np.abs(term)] += repeats[own, magnitude]
        left[own] -= term
        found[own] += 1
        done = own[left[own] == 0]
        head[done] += 1
        found[done], left[done] = 0, queue[done, head[done]]
    return spelt


def rewrite_rare(
    filters: np.ndarray, values: np.ndarray, *, ng: int, fifo_depth: int, max_positions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split some of the non-zero weights `values`, which belong to `filters`, into several terms.

    Returns, for every term, the weight that it is part of and its signed value. No filter grows
    past `max_positions` terms.
    """
    weights, magnitudes = np.arange(len(values)), np.abs(values)
    if ng == 1 or not len(values):
        return weights, values
    size = int(magnitudes.max()) + 1
    repeats = np.bincount(filters * size + magnitudes, minlength=(filters.max() + 1) * size)
    repeats = repeats.reshape(-1, size)
    distinct = np.count_nonzero(repeats, axis=1)
    slow = (_HEADROOM * ng * distinct > repeats.sum(axis=1)) & (distinct > 2)
    if not slow.any():
        return weights, values
    spelt = _spell(repeats[slow], _choose(repeats[slow], ng, fifo_depth, max_positions), ng)
    own = np.flatnonzero(slow[filters])
    terms = spelt[(np.cumsum(slow) - 1)[filters[own]], magnitudes[own]] * np.sign(values[own, None])
    firsts, (weight, place) = values.copy(), np.nonzero(terms[:, 1:])
    firsts[own] = terms[:, 0]
    further = terms[weight, place + 1]
    return np.concatenate((weights, own[weight])), np.concatenate((firsts, further))
