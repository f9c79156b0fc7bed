"""Predicts what Yosys will count for a core, in microseconds."""

import json
from importlib import resources

from abmspconv.explore.memories import memory_usage
from abmspconv.spec.architecture import Architecture, ceil_div
from abmspconv.spec.devices import find_part

Area = dict[str, int]
"""A count for each of `spec.devices.RESOURCES`."""

COSTS_FILE = resources.files("abmspconv.explore").joinpath("area_costs.json")
_COSTS: dict[str, dict[str, dict[str, float]]] = json.loads(COSTS_FILE.read_text())


def parts(arch: Architecture) -> dict[str, int]:
    """How many the core has of each thing that `benchmarks/fit_area.py` finds a cost for."""
    multipliers = arch.engines * arch.groups
    return {
        "core": 1,
        "engine": arch.engines,
        "lane": arch.svec,
        "accumulator": arch.accumulators,
        "fifo_stage": arch.accumulators * arch.fifo_depth,
        "shared_multiplier": multipliers * (arch.ng > 1),
        # A multiplier has a register, and an adder, for each four lanes that it chooses among.
        "factor": multipliers * ceil_div(arch.ng, 4),
        # A ring of three or more stages can be a shift register, on a device that has them.
        "short_ring_stage": multipliers * (arch.ng - 1) * (arch.ng < 4),
        "long_ring": multipliers * (arch.ng >= 4),
        "rounder": arch.nout,
        "bus_byte": arch.bus_bytes,
        "row_entry": arch.engines * arch.row_entries,
    }


def known_area(arch: Architecture) -> Area:
    """The share that follows from the design, and is not fitted."""
    memories = memory_usage(arch, find_part(arch.device).family)
    return {
        "luts": memories.luts,
        "flip_flops": memories.lut_ram_bits,
        "multipliers": arch.engines * arch.groups + 2 * arch.nout,
        "brams": memories.brams,
    }


def predict_area(arch: Architecture) -> Area:
    area, counts = known_area(arch), parts(arch)
    for resource, costs in _COSTS[find_part(arch.device).family].items():
        area[resource] += round(sum(cost * counts[name] for name, cost in costs.items()))
    return area
