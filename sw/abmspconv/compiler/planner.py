"""Chooses how to tile a layer, by the cycle model."""

from collections.abc import Iterator

import numpy as np

from abmspconv.compiler.cycle_model import CycleModel
from abmspconv.compiler.filter_stats import FilterStats
from abmspconv.compiler.geometry import Geometry, share_columns
from abmspconv.compiler.plan import Plan
from abmspconv.network import Layer
from abmspconv.spec.architecture import TAPS, Architecture, ceil_div
from abmspconv.spec.program import WINDOW

_SIZES = np.unique(np.rint(2 ** np.arange(0, 11.1, 0.5)).astype(np.int64))
"""The vectors in a window, and the groups in a section, that are worth trying."""
_STRIP_CYCLES = 8
"""A charge for each strip, which breaks ties towards short programs that compile quickly."""


def _plans(
    geometry: Geometry, stats: FilterStats, arch: Architecture, max_words: int
) -> Iterator[Plan]:
    layer, shrink = geometry.layer, geometry.shrink
    model = CycleModel(geometry, stats, arch)
    height = layer.size[0] // shrink
    band_rows = shrink * np.unique(-(-height // np.arange(1, height + 1)))[:, None, None]
    strips = -(-np.asarray(geometry.lanes(-(-layer.size[0] // band_rows))) // arch.svec)

    def best(vectors: np.ndarray, groups: np.ndarray, chunks: int, fits: np.ndarray) -> Plan:
        cycles = model.cycles(band_rows, vectors, groups, chunks)
        choice = np.where(fits, cycles + _STRIP_CYCLES * strips, np.inf).argmin()
        *sizes, cycles = (
            int(array.flat[choice])
            for array in np.broadcast_arrays(band_rows, vectors, groups, cycles)
        )
        return Plan(geometry, *sizes, chunks, cycles)  # type: ignore[call-arg]

    if geometry.group_words <= max_words:
        vectors = np.minimum(shrink * _SIZES[_SIZES <= 1.5 * height, None], band_rows)
        groups = np.unique(np.minimum(np.outer([1, arch.engines], _SIZES), layer.groups))
        rows = (vectors - 1) * geometry.row_step + geometry.kernel_rows
        fits = rows * groups * geometry.group_words <= arch.df * geometry.kernel_rows
        fits &= (vectors == 1) | (stats.longest <= arch.resident_entries(arch.dw))
        fits &= vectors <= WINDOW.limit("vectors")
        fits &= vectors * groups * geometry.group_filters <= WINDOW.limit("results")
        fits &= groups * geometry.group_filters <= WINDOW.limit("tasks") * arch.nknl
        if fits.any():
            yield best(vectors, groups, 1, fits)

    if not geometry.pooled:
        one = np.ones(1, np.int64)
        for limit in {min(max_words, arch.df // parts) for parts in (1, 2, 3)}:
            chunks = ceil_div(
                geometry.group_words,
                ceil_div(geometry.group_words, ceil_div(geometry.group_words, limit)),
            )
            if chunks > 1:
                yield best(one, one, chunks, one > 0)


def plan_layer(
    layer: Layer,
    stats: FilterStats,
    arch: Architecture,
    batch: int,
    *,
    pooled: bool,
    max_words: int,
) -> Plan | None:
    """The fastest plan whose filters read at most `max_words` words in a window, if any fits."""
    # Taps save words but cost lanes, which only matters where the rows are very short.
    tap_counts = (TAPS, 1) if layer.size[1] < 4 * TAPS else (TAPS,)
    choices = dict.fromkeys(share_columns(layer, taps) for taps in tap_counts)
    plans = [
        plan
        for columns in choices
        for plan in _plans(Geometry(layer, batch, columns, pooled), stats, arch, max_words)
    ]
    return min(plans, key=lambda plan: (plan.predicted_cycles, plan.chunks), default=None)
