"""Reports on a compiled model and on a run, as dictionaries that JSON can hold."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from abmspconv.executable import Executable, LayerWork, StageSummary
from abmspconv.ir.layer import Layer
from abmspconv.ir.network import Network
from abmspconv.model.compiled import CompiledModel
from abmspconv.spec.architecture import Architecture, ceil_div
from abmspconv.spec.registers import COUNTERS

Report = dict[str, Any]


@dataclass
class Counters:
    """The core's counters, summed over a run: in all, and by step and stage."""

    total: Counter[str] = field(default_factory=Counter)
    stages: dict[tuple[int, int], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


class Scheduled(NamedTuple):
    """A layer and the stages that it leads. One that leads none names the layer that it joined."""

    layer: Layer
    work: list[LayerWork]  # for each part of it that needs the engines
    stages: dict[tuple[int, int], StageSummary]  # by step and place
    fused_into: str | None
    lane_cycles: np.ndarray
    """For an image, in all of those stages: those that the weights need, and those spent in place
    of multiplies."""


def scheduled_layers(network: Network, executable: Executable) -> Iterator[Scheduled]:
    """Every layer, in the network's order."""
    steps = zip(network.core_steps(), executable.segments, strict=True)
    for index, (step, segment) in enumerate(steps):
        hosts = {at: stage.layer for stage in segment.stages for at in stage.fused}
        led, work = defaultdict(dict), defaultdict(list)
        cycles = np.zeros((len(step.layers), 2))
        for place, stage in enumerate(segment.stages):
            led[stage.layer][index, place] = stage
            for own in stage.work:
                work[own.layer].append(own)
                pixels = step.layers[own.layer].pixels
                cycles[stage.layer] += own.positions * pixels, own.second_terms * pixels
        for at, layer in enumerate(step.layers):
            host = None if at in led else step.layers[hosts[at]].name
            yield Scheduled(layer, work[at], led[at], host, cycles[at])


def _layer_row(scheduled: Scheduled, images: int, starts: int) -> Report:
    layer, work, stages = scheduled.layer, scheduled.work, scheduled.stages.values()
    weights = layer.weights.size if layer.weighted else 0
    non_zero = np.count_nonzero(layer.weights != layer.weight_zero_points[:, None, None, None])
    outputs = layer.pixels * images if layer.weighted else 0
    return {
        "name": layer.name,
        "operator": layer.operator,
        "input_shape": list(layer.source.map_shape),
        "output_shape": [layer.filters, *layer.size],
        "kernel": list(layer.kernel),
        "groups": layer.groups,
        "fused_into": scheduled.fused_into,
        "weights": weights,
        "zero_weights": weights - int(non_zero) if weights else 0,
        "encoded_bytes": sum(own.weights_bytes for own in work),
        "dense_ops": 2 * weights * outputs,
        "accumulates": sum(own.positions for own in work) * outputs,
        "extra_accumulates": sum(own.second_terms for own in work) * outputs,
        "multiplies": sum(own.runs for own in work) * outputs,
        "predicted_cycles": sum(stage.predicted_cycles for stage in stages) * starts,
    }


def _measured(
    counters: Mapping[str, int], lane_cycles: np.ndarray, architecture: Architecture
) -> Report:
    """What the core's counters say of a span that held these `lane_cycles`."""
    counters = {name: int(counters.get(name, 0)) for name in COUNTERS}
    available = counters["cycles"] * architecture.engines
    useful, traded = (lane_cycles / architecture.svec).tolist()
    spent = {
        "accumulating": useful,
        "empty_lanes": counters["accumulating"] - useful - traded,
        "multiplier": counters["stall_multiplier"] + traded,
        "memory": counters["stall_weights"] + counters["stall_features"],
        "output": counters["stall_output"],
    }
    spent["synchronisation"] = available - sum(spent.values())
    shares = {cause: cycles / available if available else 0.0 for cause, cycles in spent.items()}
    return {
        "cycles": counters["cycles"],
        "bytes_read": counters["beats_read"] * architecture.bus_bytes,
        "bytes_written": counters["beats_written"] * architecture.bus_bytes,
        "busy_share": shares["accumulating"],
        "cycle_shares": shares,
        "counters": counters,
    }


def placement_report(network: Network, images: int) -> Report:
    """How the work is shared with the host. This needs no schedule."""
    steps = network.core_steps()
    crossing = (value for step in steps for value in (*step.inputs, *step.outputs))
    return {
        "starts": len(steps),
        "host_bytes": images * sum(math.prod(value.map_shape) for value in crossing),
        "host_nodes": [node.name for node in network.host_nodes],
        "host_reasons": msgspec.to_builtins(network.host_nodes),
    }


def _summary(model: CompiledModel, images: int) -> Report:
    executable = model.executable(model.batch_for(images))
    starts = ceil_div(images, executable.batch)
    rows = [_layer_row(s, images, starts) for s in scheduled_layers(model.network, executable)]
    summed = (
        "weights",
        "zero_weights",
        "dense_ops",
        "accumulates",
        "extra_accumulates",
        "multiplies",
    )
    return {
        "architecture": msgspec.to_builtins(model.architecture),
        "batch": executable.batch,
        "images": images,
        **{key: sum(row[key] for row in rows) for key in (*summed, "predicted_cycles")},
        "encoded_bytes": sum(row["encoded_bytes"] for row in rows),
        "image_bytes": len(executable.contents),
        "memory_bytes": executable.memory_bytes,
        **placement_report(model.network, images),
        "quantisation": msgspec.to_builtins(model.quantisation),
        "layers": rows,
    }


def model_report(model: CompiledModel) -> Report:
    """Sizes, and the operations and predicted cycles of one batch."""
    return _summary(model, model.executable().batch)


def run_report(
    model: CompiledModel, backend: str, images: int, counters: Counters | None
) -> Report:
    """Totals for a run. Images that pad the last batch take cycles, but add no operations."""
    report = {"backend": backend, **_summary(model, images)}
    if counters is not None:
        layers = list(scheduled_layers(model.network, model.executable(report["batch"])))
        for row, layer in zip(report["layers"], layers, strict=True):
            own = sum((counters.stages[key] for key in layer.stages), Counter[str]())
            row |= _measured(own, layer.lane_cycles * images, model.architecture)
        lane_cycles = sum((layer.lane_cycles * images for layer in layers), np.zeros(2))
        report |= _measured(counters.total, lane_cycles, model.architecture)
    return report
