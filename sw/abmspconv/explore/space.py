"""The cores worth trying within a budget: where to start, and each one's neighbours."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product

from abmspconv.errors import ArchitectureError
from abmspconv.explore.area import predict_area
from abmspconv.explore.budget import Budget
from abmspconv.spec.architecture import LIMITS, PRESETS, Architecture

Shape = dict[str, int]
_MARGIN = 1.06
"""A search that filled the budget would favour the cores whose area is underestimated."""


def _powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(low << step for step in range((high // low).bit_length()))


_LADDERS = {
    "ncu": (1, 2, 3, 4, 5, 6, 8, 12, 16),
    "nknl": (1, 2, 3, 4, 6, 8, 16, 32),
    "ng": (1, 2, 3, 4, 5, 6, 8, 12, 16),
    "df": _powers(64, 8192),
    "dw": _powers(128, 16384),
    "dq": _powers(256, 1024),
    "fifo_depth": (1, 2, 3, 4),
    "nout": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64),
    "dp": _powers(32, 16384),
}
_UNITS = ((1, 1), (1, 2), (1, 4), (3, 2), (2, 4), (3, 4), (4, 4), (6, 4), (4, 8))
_BUFFERS = (
    {"df": 2048, "dw": 2048, "dq": 512, "dp": 512},
    {"df": 1024, "dw": 1024, "dq": 512, "dp": 512},
    {"df": 64, "dw": 128, "dq": 256, "dp": 32},
)


def _core(shape: Shape, budget: Budget) -> Architecture | None:
    """The shape with no more rounders than it can feed, if that is a legal core."""
    nout = max(1, min(shape["nout"], shape["svec"] // shape["ng"]))
    try:
        fields = shape | {"nout": nout, "bus_bytes": budget.bus_bytes}
        return Architecture(**fields, device=budget.device)
    except ArchitectureError:
        return None


def _fitting(shape: Shape, budget: Budget, margin: float = _MARGIN) -> Architecture | None:
    if not (core := _core(shape, budget)):
        return None
    area = predict_area(core)
    area |= {name: round(area[name] * margin) for name in ("luts", "flip_flops")}
    return core if budget.share(area) <= 1 else None


def _widths(ng: int) -> range:
    """Even widths only, since an odd one cannot fuse a pool."""
    step = ng * (1 + ng % 2)
    return range(step, LIMITS["svec"][1] + 1, step)


def widest(shape: Shape, budget: Budget) -> Architecture | None:
    """The shape with as many lanes as fit."""
    widths = _widths(shape["ng"])
    count = bisect_left(widths, True, key=lambda n: not _fitting(shape | {"svec": n}, budget))
    return _fitting(shape | {"svec": widths[count - 1]}, budget) if count else None


def smallest(budget: Budget) -> Architecture:
    """Raises if the bus width is not one that a core can have."""
    least = {name: ladder[0] for name, ladder in _LADDERS.items()} | {"ng": 2, "svec": 2}
    return Architecture(**least, bus_bytes=budget.bus_bytes, device=budget.device)


def starts(budget: Budget) -> Iterator[Architecture]:
    known = (*PRESETS.values(), smallest(budget))
    cores = [_fitting(core.parameters, budget, margin=1) for core in known]
    for (ncu, nknl), ng in product(_UNITS, (2, 4, 8)):
        shape = {"ncu": ncu, "nknl": nknl, "ng": ng, "fifo_depth": 2}
        shape["nout"] = max(1, min(budget.bus_bytes // 2, budget.limits["multipliers"] // 10))
        cores.append(next(filter(None, (widest(shape | b, budget) for b in _BUFFERS)), None))
    return filter(None, cores)


def _steps(shape: Shape, name: str) -> list[Shape]:
    ladder, value = _LADDERS[name], shape[name]
    rungs = [n for n in ladder if n < value][-1:] + [n for n in ladder if n > value][:1]
    return [shape | {name: rung} for rung in rungs]


def neighbours(core: Architecture, budget: Budget) -> Iterator[Architecture]:
    """One parameter a step up or down, with as many lanes as before and as many as then fit."""
    shape = core.parameters
    shapes = [step for name in _LADDERS for step in _steps(shape, name)]
    shapes += [
        shape | {"ncu": ncu, "nknl": core.engines // ncu}
        for ncu in _LADDERS["ncu"]
        if core.engines % ncu == 0
    ]
    cores = [make(step, budget) for step in shapes for make in (widest, _fitting)]
    # Rows fill some widths better than others, so fewer lanes can be faster.
    widths = _widths(core.ng)
    at = bisect_left(widths, core.svec)
    cores += [_fitting(shape | {"svec": n}, budget) for n in widths[max(0, at - 4) : at + 3]]
    return filter(None, cores)
