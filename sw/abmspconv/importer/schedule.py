"""Grouping the needed layers and nodes into as few core steps as their dependencies allow."""

from collections import defaultdict

from onnx import NodeProto

from abmspconv.importer.evaluation import open_session, refusal
from abmspconv.importer.fusion import Work, fold_pads, sources, write_in_place
from abmspconv.importer.graph import (
    CONVERSIONS,
    REARRANGEMENTS,
    Names,
    needed,
    operator,
    reads,
    writes,
)
from abmspconv.importer.lowering import CORE_OPERATORS
from abmspconv.importer.plan import Plan
from abmspconv.network import CoreStep, HostNode, HostStep, Layer, Network


def schedule(plan: Plan) -> Network:
    graph = plan.graph
    fold_pads(plan.work)
    work = needed(plan.work, graph.outputs, sources, _targets)
    # A quantised constant is not a step's output: each host step that reads it holds it.
    weights = {
        item.output[0]: item
        for item in work
        if isinstance(item, NodeProto)
        and item.output[0] in plan.constants
        and item.output[0] not in graph.outputs
    }
    work = [item for item in work if _targets(item)[0] not in weights]
    numbers = _step_numbers(work)
    work = write_in_place(work, graph.outputs, numbers)
    _name_layers([item for item in work if isinstance(item, Layer)])
    host_nodes = _host_nodes(plan, work)

    groups: dict[int, list[Work]] = defaultdict(list)
    crossing = set(graph.outputs)
    for item in work:
        number = numbers[_targets(item)[0]]
        groups[number].append(item)
        crossing.update(name for name in sources(item) if numbers.get(name) != number)
    steps: list[CoreStep | HostStep] = []
    for _, items in sorted(groups.items()):
        if layers := [item for item in items if isinstance(item, Layer)]:
            steps.append(_core_step(layers, crossing))
            continue
        nodes = [item for item in items if isinstance(item, NodeProto)]
        held = {name: weights[name] for node in nodes for name in reads(node) if name in weights}
        outputs = [name for node in nodes for name in writes(node) if name in crossing]
        model = graph.extract([*held.values(), *nodes], outputs)
        names = Names()
        for node in model.graph.node:
            node.name = names.fresh(node.name or node.op_type)
        if not all(_only_adapts(node) for node in nodes):
            with refusal("the nodes left to the host"):
                open_session(model)
        steps.append(HostStep(model.SerializeToString()))
    inputs, outputs = ([graph.value(n) for n in names] for names in (graph.inputs, graph.outputs))
    return Network(inputs, outputs, steps, host_nodes)


def _targets(item: Work) -> list[str]:
    return [item.target.name] if isinstance(item, Layer) else writes(item)


def _only_adapts(item: Work) -> bool:
    return isinstance(item, NodeProto) and operator(item) in CONVERSIONS | REARRANGEMENTS


def _step_numbers(work: list[Work]) -> dict[str, int]:
    """The earliest step that can make each tensor: even on the host, and odd on the core."""
    numbers: dict[str, int] = {}
    for item in work:
        # The layers that share a target must share a step.
        ready = max((numbers.get(name, 0) for name in (*sources(item), *_targets(item))), default=0)
        number = ready + (ready % 2 != isinstance(item, Layer))
        numbers.update(dict.fromkeys(_targets(item), number))
    return numbers


def _name_layers(layers: list[Layer]) -> None:
    names, seen = Names(layer.name for layer in layers), set()
    for layer in layers:
        if layer.name in seen:
            layer.name = names.fresh(layer.name)
        seen.add(layer.name)


def _core_step(layers: list[Layer], crossing: set[str]) -> CoreStep:
    made = {layer.target.name: layer.target for layer in layers}
    read = {value.name: value for layer in layers for value in layer.sources}
    return CoreStep(
        layers,
        inputs=[value for name, value in read.items() if name not in made],
        outputs=[value for name, value in made.items() if name in crossing],
    )


def _host_nodes(plan: Plan, work: list[Work]) -> list[HostNode]:
    """All but conversions, and rearrangements before the first or after the last real work."""
    computed, feeding = set(), set()
    for item in work:
        if not _only_adapts(item) or computed.intersection(sources(item)):
            computed.update(_targets(item))
    for item in reversed(work):
        if not _only_adapts(item) or feeding.intersection(_targets(item)):
            feeding.update(sources(item))
    listed: dict[str, HostNode] = {}
    for node in work:
        if isinstance(node, Layer) or operator(node) in CONVERSIONS | {"Identity"}:
            continue
        if not _only_adapts(node) or (node.output[0] in computed and node.output[0] in feeding):
            listed.setdefault(node.name, HostNode(node.name, node.op_type, _reason(plan, node)))
    return list(listed.values())


def _reason(plan: Plan, node: NodeProto) -> str:
    if operator(node) not in CORE_OPERATORS:
        return f"the core has no {operator(node)} operator"
    if node.op_type in REARRANGEMENTS:
        return "the core cannot reorder a map, and no layer can read through this node"
    if node.name in plan.reasons:
        return plan.reasons[node.name]
    for name in node.input:
        before = plan.producers.get(name)
        if before and before.name in plan.reasons and operator(before) not in CONVERSIONS:
            return f"its input is a float result of '{before.name}', which runs on the host"
    return "its output is needed without being quantised to 8 bits"
