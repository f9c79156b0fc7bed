"""From a float graph and samples to a quantised graph that has been checked against it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from abmspconv.errors import ModelError
from abmspconv.importer.graph import CONVERSIONS, Graph, needed, reads, writes
from abmspconv.quantise import fidelity
from abmspconv.quantise.batch_axis import free_batch
from abmspconv.quantise.drift import measure_drift
from abmspconv.quantise.emission import Stored, emit
from abmspconv.quantise.filters import is_fixed
from abmspconv.quantise.grids import Fitter, Grids
from abmspconv.quantise.maps import Maps
from abmspconv.quantise.probing import Prober
from abmspconv.quantise.record import RUINED_NOISE, OutputError, Record, Widened
from abmspconv.quantise.running import FloatModel, Part, Tensors, in_parallel
from abmspconv.quantise.samples import ACCEPT, Images, Progress, Samples, part, usable
from abmspconv.quantise.search import USUAL, UTMOST, Plan, search
from abmspconv.quantise.statistics import Statistics
from abmspconv.quantise.units import MOVES, Kind, Unit, clip_early, find_units
from abmspconv.quantise.widening import Costs

_QUANTISED = CONVERSIONS | {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}
_HELD_BACK_EVERY = 5
_MAX_HELD_BACK = 32
_BLAME_SAMPLES = 4
_POOR = 0.7
"""The search tries harder past this share of the error that counts as ruin."""


class Quantised(NamedTuple):
    graph: Graph
    record: Record
    source: Graph  # the float graph, as `stored` names its tensors
    stored: dict[str, Stored]
    ranges: dict[str, tuple[float, float]]  # of the inputs, as calibration saw them
    known: dict[str, fidelity.Tally]  # the float outputs over the calibration data
    witnesses: list[Tensors]  # two samples, to show that the model can take several at once

    def to_model(self, metadata: dict[str, str]) -> ModelProto:
        """Standard ONNX, for any batch if the float model was."""
        model = replace(self.graph, metadata=self.graph.metadata | metadata).to_model()
        symbol = self.graph.batch_symbol
        return free_batch(model, self.graph, symbol, self.witnesses) if symbol else model


def _maps(graph: Graph) -> Maps:
    graph = clip_early(graph)
    return Maps(graph, find_units(graph))


def is_float(graph: Graph) -> bool:
    """Whether a graph computes in float, and nothing in it is quantised."""
    kinds = {node.op_type for node in graph.nodes}
    quantised = any(kind in _QUANTISED or kind.startswith("QLinear") for kind in kinds)
    return not quantised and any(graph.dtype(n.output[0]).startswith("float") for n in graph.nodes)


def unfinished_layers(graph: Graph) -> list[str]:
    """The layers with weights that need calibration before the core can run them."""
    maps = _maps(graph)
    return [
        unit.name
        for unit in maps.units
        if unit.kind is Kind.WEIGHTED
        and not (
            is_fixed(maps.constants, unit.nodes[0])
            and all(origin.given for origin in maps.origins[unit.inputs[0]])
            and _ends_quantised(maps, unit.outputs[0])
        )
    ]


def _ends_quantised(maps: Maps, name: str) -> bool:
    """Whether the model's own QuantizeLinear is all that reads a tensor, through any moves."""

    def passes(unit: Unit) -> bool:
        moves = unit.kind in (Kind.MOVE, Kind.COPY) or any(n.op_type in MOVES for n in unit.nodes)
        return moves and all(_ends_quantised(maps, output) for output in unit.outputs)

    readers = maps.readers[name]
    return name not in maps.graph.outputs and all(
        unit.kind is Kind.QUANTISE or passes(unit) for unit in readers
    )


def outline(graph: Graph) -> Graph:
    """The form that quantising gives, with scales that mean nothing. It shows where nodes run."""
    maps = _maps(graph)
    return emit(maps, Grids(maps), None, {}, {})[0]


def quantise(
    graph: Graph,
    data: Samples | Images | Mapping[str, np.ndarray],
    *,
    accept_loss: bool = False,
    progress: Progress = lambda share: None,
) -> Quantised:
    """Quantise whatever the core runs and the model has left in float.

    Zero weights stay zero, shared weights stay shared, and the model's own scales are kept.
    Unless `accept_loss`, a result that is ruined, or that cannot be checked, is an error.
    """
    images = graph.value(graph.inputs[0]).shape[0]
    given = data if isinstance(data, Samples) else Samples.of(data, images)
    samples = usable(given, 1 if accept_loss else 2, part(progress, 0, 0.02))
    held = min(max(len(samples) // _HELD_BACK_EVERY, 1), _MAX_HELD_BACK, len(samples) - 1)
    held_back, fitted = samples[:held], samples[held:]

    maps, witnesses = _maps(graph), [*samples[:1], *samples[-1:]]
    model = FloatModel(maps.graph, maps.units)
    statistics = Statistics(maps, model)
    prober = Prober(maps, model, statistics, fitted, part(progress, 0.02, 0.2))
    fitter = Fitter(maps, model, statistics)

    def build(plan: Plan, errors: list[OutputError]) -> Quantised:
        grids = fitter.fit(plan.recipes, plan.copies)
        drifts = measure_drift(maps, model, grids, plan.copies, fitted)
        result, stored = emit(maps, grids, statistics, plan.copies, drifts)
        record = _record(prober.costs, plan, len(samples), held, errors)
        return Quantised(
            result,
            record,
            maps.graph,
            stored,
            dict(statistics.inputs),
            dict(statistics.outputs),
            witnesses,
        )

    def check(quantised: Quantised, on: Samples) -> list[OutputError]:
        names = statistics.judged
        run = _running(quantised.graph, names)
        pairs = in_parallel(lambda s: (_only(model.run(s), names), run.run(s)), on if names else [])
        return fidelity.measure(pairs, statistics.outputs)

    def attempt(plan: Plan) -> tuple[float, Plan, list[OutputError]]:
        errors = check(build(plan, []), held_back or fitted)
        return max((error.severity for error in errors), default=0), plan, errors

    severity, plan, errors = attempt(search(prober, USUAL, part(progress, 0.2, 0.85)))
    if severity > _POOR:
        harder = attempt(search(prober, UTMOST, part(progress, 0.85, 0.9)))
        if harder[0] < severity / 2 or harder[0] < 1 <= severity:
            severity, plan, errors = harder
    if severity >= 1 and not accept_loss:
        ruined, few = build(plan, errors), fitted[:_MAX_HELD_BACK]
        scarce = max(error.severity for error in check(ruined, few)) < _POOR
        raise _ruin(ruined, held_back[:_BLAME_SAMPLES], scarce)
    statistics.add(held_back.watched(part(progress, 0.9, 1)))
    return build(plan, errors)


def layer_errors(quantised: Quantised, samples: Samples) -> dict[str, float]:
    """Each stored map's RMS error over its RMS value, by its float name, in the graph's order."""
    made = {name for node in quantised.graph.nodes for name in writes(node)}
    known = {name for node in quantised.source.nodes for name in writes(node)}
    stored = {n: s for n, s in quantised.stored.items() if s.name in made and n in known}
    if not stored:
        return {}
    exact = _running(quantised.source, list(stored))
    rounded = _running(quantised.graph, list(dict.fromkeys(s.name for s in stored.values())))
    sums = np.zeros((len(stored), 2))
    for sample in samples:
        floats, integers = exact.run(sample), rounded.run(sample)
        for row, (name, held) in zip(sums, stored.items(), strict=True):
            wanted = held.grid.clip(floats[name]) if held.trimmed else floats[name]
            row += np.square(held.real(integers[held.name]) - wanted).sum(), np.square(wanted).sum()
    ratios = np.sqrt(sums[:, 0] / np.maximum(sums.max(axis=1), 1e-30))
    return dict(zip(stored, ratios.tolist(), strict=True))


def output_errors(quantised: Quantised, samples: Samples, outputs: Tensors) -> list[OutputError]:
    """Of a run's outputs, for those that are measurable and hold one sample after another."""
    source = quantised.source
    parts = {
        name: np.split(array, len(samples))
        for name, array in outputs.items()
        if name in quantised.known
        and (shape := source.value(name).shape)
        and array.shape == (len(samples) * shape[0], *shape[1:])
    }
    exact = _running(source, list(parts))
    pairs = (
        (exact.run(sample), {name: each[at] for name, each in parts.items()})
        for at, sample in enumerate(samples if parts else [])
    )
    return fidelity.measure(pairs, quantised.known)


def _running(graph: Graph, outputs: list[str]) -> Part:
    outputs = outputs or graph.outputs
    return Part(graph, needed(graph.nodes, outputs, reads, writes), outputs)


def _only(tensors: Tensors, names: list[str]) -> Tensors:
    return {name: tensors[name] for name in names}


def _record(costs: Costs, plan: Plan, samples: int, held: int, errors: list[OutputError]) -> Record:
    shares = [costs.share(plan.widened[:end]) for end in range(len(plan.widened) + 1)]
    widened = [
        Widened([member.name for member in stretch.maps], copies, float(share))
        for (stretch, copies), share in zip(plan.widened, np.diff(shares), strict=True)
    ]
    per_channel = [member.name for member, recipe in plan.recipes.items() if recipe.per_channel]
    clipped = [member.name for member, recipe in plan.recipes.items() if recipe.clipped]
    return Record(samples, held, errors, per_channel, clipped, widened)


def _ruin(quantised: Quantised, samples: Samples, scarce: bool) -> ModelError:
    record = quantised.record
    worst = max(record.outputs, key=lambda output: output.severity)
    errors = layer_errors(quantised, samples)
    limit = min(RUINED_NOISE, max(errors.values(), default=0)) / 2
    first = next((name for name, error in errors.items() if error >= limit), worst.name)
    remedy = (
        f"The samples that were fitted come out well, so {record.samples} are too few, or too "
        "unlike each other: pass more calibration data"
        if scarce
        else "Check that the calibration data is scaled as the model expects, or train the model "
        "with quantisation in the loop"
    )
    return ModelError(
        f"quantising ruins this model: on held-back calibration data, output {worst}. The first "
        f"tensor to go wrong is '{first}'. {remedy}, {ACCEPT}"
    )
