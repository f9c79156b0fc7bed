"""The weight encoder: groups each filter's non-zero weights into runs of one magnitude."""

import math
from dataclasses import dataclass, replace

import numpy as np

from abmspconv.compiler.weights.basis import MAGNITUDES, rewrite_rare
from abmspconv.errors import ModelError
from abmspconv.spec.weights import RUN


@dataclass(frozen=True)
class Runs:
    """The runs of many filters, end to end. Each takes the next `counts` weights of `order`."""

    filters: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    order: np.ndarray  # indices into the weights that were grouped


@dataclass(frozen=True)
class EncodedFilter:
    """A filter as the core holds it: the Q-Table's runs, and the WT-Buffer's positions."""

    values: np.ndarray  # VAL of each run: a magnitude
    counts: np.ndarray  # NUM of each run
    positions: np.ndarray  # flat indices into the filter, run after run
    negative: np.ndarray  # for each position, whether its feature is subtracted


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of some consecutive stretches begins."""
    return np.cumsum(lengths) - lengths


def spread(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each of `firsts`, end to end."""
    return np.repeat(firsts - starts(lengths), lengths) + np.arange(lengths.sum())


def _pieces(
    owners: np.ndarray, counts: np.ndarray, ng: int, max_runs: int, longest: int
) -> np.ndarray:
    """How many runs to make of each magnitude.

    A run shorter than Ng stalls its accumulators unless a longer one has just emptied the FIFOs.
    Where short runs outnumber long ones, the multiplier's idle time pays for cutting long ones up.
    """
    pieces = -(-counts // longest)
    excess = np.bincount(owners, np.where(counts < ng, 1, -pieces))
    wanted = np.minimum(excess, max_runs - np.bincount(owners, pieces)).astype(np.int64)
    spare = np.maximum(counts // (2 * ng - 1) - pieces, 0)
    offered = starts(spare)
    offered -= offered[np.searchsorted(owners, owners)]
    return pieces + np.clip(wanted[owners] - offered, 0, spare)


def alternate(owners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An order of each filter's runs: longest, shortest, second longest, second shortest..."""
    by_length = np.argsort(owners * (counts.max(initial=0) + 1) - counts, kind="stable")
    runs = np.bincount(owners)
    first, total = starts(runs)[owners], runs[owners]
    place = np.arange(len(owners)) - first
    return by_length[first + np.where(place % 2, total - 1 - place // 2, place // 2)]


def _group_runs(
    filters: np.ndarray, magnitudes: np.ndarray, *, ng: int, max_runs: int, longest: int
) -> Runs:
    """Group weights, given as their filter and magnitude, for groups of `ng` accumulators.

    Runs are only cut up for speed while a filter has fewer than `max_runs`, and none has more
    than `longest` weights.
    """
    keys = np.sort((filters * MAGNITUDES + magnitudes) << 32 | np.arange(len(filters)))
    order, keys = keys & 0xFFFFFFFF, keys >> 32
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.diff(firsts, append=len(keys))
    owners, values = np.divmod(keys[firsts], MAGNITUDES)

    pieces = _pieces(owners, counts, ng, max_runs, longest)
    whole = np.repeat(np.arange(len(counts)), pieces)
    counts = (counts[whole] + spread(np.zeros_like(pieces), pieces)) // pieces[whole]
    turn = alternate(owners[whole], counts)
    order = order[spread(starts(counts)[turn], counts[turn])]
    return Runs(owners[whole], values[whole[turn]], counts[turn], order)


def encode_lists(
    lists: np.ndarray,
    values: np.ndarray,
    *,
    ng: int,
    max_positions: int,
    max_runs: int,
    longest: int = RUN.limit("num"),
    fifo_depth: int = 1,
) -> tuple[Runs, np.ndarray]:
    """Encode weights, given as their list and value. A list is a filter, or a chunk of one.

    Returns the runs, whose `order` gives the weight behind each position, and whether each
    position is subtracted. With `ng` above one, a weight may have several positions.
    """
    weights, terms = rewrite_rare(
        lists, values, ng=ng, fifo_depth=fifo_depth, max_positions=max_positions
    )
    runs = _group_runs(lists[weights], np.abs(terms), ng=ng, max_runs=max_runs, longest=longest)
    return replace(runs, order=weights[runs.order]), terms[runs.order] < 0


def run_cycles(runs: np.ndarray, counts: np.ndarray, ng: int, fifo_depth: int) -> np.ndarray:
    """Cycles that each filter takes over a vector. It has `runs` of the `counts`, end to end.

    The first row is for a vector alone. The second is for one of many, whose last runs the
    multiplier finishes while the next vector accumulates.
    """
    longest_first = np.argsort(-runs, kind="stable")
    firsts = starts(runs)[longest_first]
    still_running = len(runs) - np.cumsum(np.bincount(runs))[:-1]
    # The FIFOs let the multiplier fall this far behind before the accumulators must wait.
    slack = (fifo_depth - 1) * (ng - 1)
    behind, cycles = np.zeros((2, len(runs)), np.int64)
    for turn, live in enumerate(still_running):
        count = counts[firsts[:live] + turn]
        lag = behind[:live] + ng - count
        cycles[:live] += count + np.maximum(lag - slack, 0)
        behind[:live] = np.clip(lag, 0, slack)
    result = np.empty((2, len(runs)), np.int64)
    result[:, longest_first] = cycles + behind, np.maximum(cycles, ng * runs[longest_first])
    return result


def encode(weights: np.ndarray, ng: int = 1) -> list[EncodedFilter]:
    """Encode integer weights (filters, ...) from -255 to 255, with no zero point.

    With `ng` above one, runs are shaped to keep that many accumulators to a multiplier busy, and
    a position may then be in several runs whose values add up to its weight.
    """
    weights = np.asarray(weights)
    if weights.dtype.kind not in "iu" or weights.ndim < 2 or not weights.size:
        raise ModelError(
            f"weights must be integers shaped (filters, ...), not {weights.dtype} {weights.shape}"
        )
    if max(int(weights.max()), -int(weights.min())) >= MAGNITUDES:
        raise ModelError(f"weights must be from {1 - MAGNITUDES} to {MAGNITUDES - 1}")
    flat = weights.reshape(len(weights), -1)
    filters, positions = np.nonzero(flat)
    values = flat[filters, positions].astype(np.int64)
    most = 2 * flat.shape[1]
    runs, negative = encode_lists(filters, values, ng=ng, max_positions=most, max_runs=most)

    def cut(array: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
        return np.split(array, np.searchsorted(owners, np.arange(1, len(flat))))

    columns = (
        cut(runs.values, runs.filters),
        cut(runs.counts, runs.filters),
        cut(positions[runs.order], filters[runs.order]),
        cut(negative, filters[runs.order]),
    )
    return [EncodedFilter(*parts) for parts in zip(*columns, strict=True)]


def decode(filters: list[EncodedFilter], shape: tuple[int, ...]) -> np.ndarray:
    """The int16 weights, shaped (filters, ...), that `encode` was given."""
    weights = np.zeros((len(filters), math.prod(shape[1:])), np.int16)
    for row, encoded in zip(weights, filters, strict=True):
        magnitudes = np.repeat(encoded.values, encoded.counts)
        np.add.at(row, encoded.positions, np.where(encoded.negative, -magnitudes, magnitudes))
    return weights.reshape(shape)
