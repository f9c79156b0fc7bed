"""Looking inside a compiled model."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from abmspconv.compiler import encode
from abmspconv.compiler.linker import link_network
from abmspconv.compiler.tiling.plans import Plan
from abmspconv.errors import InputError
from abmspconv.ir.network import HostStep
from abmspconv.ir.tensors import brief
from abmspconv.model.compiled import CompiledModel
from abmspconv.model.report import scheduled_layers
from abmspconv.spec.registers import LOG_BEATS


class Region(NamedTuple):
    address: int
    bytes: int
    kind: str
    name: str


def memory_map(model: CompiledModel) -> list[Region]:
    """What lies where in the core's memory region, by address."""
    network, executable = model.network, model.executable()
    regions = [
        Region(work.weights_address, work.weights_bytes, "weights", layer.name)
        for layer, parts, *_ in scheduled_layers(network, executable)
        for work in parts
    ]
    programs = {}
    for index, segment in enumerate(executable.segments):
        name = f"start {index}"
        log_bytes = len(segment.stages) * LOG_BEATS * model.architecture.bus_bytes
        regions.append(Region(segment.log, log_bytes, "counter log", name))
        programs[segment.fetch_program] = "fetch program", name
        programs[segment.task_program] = "task program", name
    # A program's length is not stored: it has the room up to whatever comes next.
    starts = [*programs, *(region.address for region in regions), len(executable.contents)]
    for address, (kind, name) in programs.items():
        end = min(start for start in starts if start > address)
        regions.append(Region(address, end - address, kind, name))
    for name, placement in executable.placements.items():
        regions.append(Region(placement.address, placement.size_bytes, "map", name))
    return sorted(regions)


def _describe_plans(plans: Iterable[Plan]) -> Iterator[str]:
    for plan in plans:
        yield f"chain over {plan}"
        for link in plan.chain.links:
            places = ["the FT-Buffer"] * link.kept + ["memory"] * link.stored
            nodes = "; then ".join(str(node.stage) for node in (link.node, link.pool) if node)
            yield f"  {brief(link.layer.name)}: {nodes}, in {' and '.join(places)}"


def describe_level(model: CompiledModel, level: str) -> Iterator[str]:
    """The lines of one of the compiler's levels: network, layers, stages or program."""
    starts, scheduled = itertools.count(), []
    if level in ("stages", "program"):
        scheduled = link_network(model.network, model.architecture, model.executable().batch).steps
    for step in model.network.steps:
        if isinstance(step, HostStep):
            yield "host"
            continue
        yield f"core, start {(start := next(starts))}"
        if level == "stages":
            lines = _describe_plans(scheduled[start].plans)
        elif level == "program":
            lines = scheduled[start].program.lines()
        else:
            items = step.operators if level == "network" else step.layers
            lines = (f"{brief(item.name)}: {item}" for item in items)
        yield from (f"  {line}" for line in lines)


def q_tables(model: CompiledModel, name: str) -> list[list[tuple[int, int]]]:
    """(VAL, NUM) entries for each whole filter of a layer, before any tiling splits them."""
    layers = [layer for layer in model.network.layers() if layer.name == name]
    if not layers:
        raise InputError(f"the core runs no layer named '{name}'")
    return [
        list(zip(encoded.values.tolist(), encoded.counts.tolist(), strict=True))
        for layer in layers
        for encoded in encode(layer.centred_weights(), model.architecture.ng)
    ]
