"""The tensors that are stored in 8 bits, and what their readers allow of their scales.

Every channel that is rounded has a number. A tensor that was only moved (joined, split, pooled by
maximum, reshaped) is described by the numbers of the channels that it holds.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from abmspconv.importer.constants import BYTE_TYPES, Constants
from abmspconv.importer.graph import Graph, attribute, reads
from abmspconv.operators.support.numbers import Quantisation
from abmspconv.quantise.filters import is_fixed, read_filters
from abmspconv.quantise.running import Part
from abmspconv.quantise.scores import host_uses
from abmspconv.quantise.units import WINDOWED_MOVES, Kind, Unit


class Groups[Member]:
    """Disjoint lists. Each member starts alone."""

    def __init__(self) -> None:
        self._lists: dict[Member, list[Member]] = {}

    def __getitem__(self, member: Member) -> list[Member]:
        return self._lists.setdefault(member, [member])

    def join(self, members: Iterable[Member]) -> None:
        merged = list(dict.fromkeys(other for member in members for other in self[member]))
        self._lists.update(dict.fromkeys(merged, merged))

    def of(self, members: Iterable[Member]) -> list[list[Member]]:
        return list({id(self[member]): self[member] for member in members}.values())


@dataclass(eq=False)
class Map:
    """A tensor at the place where it is rounded."""

    name: str
    shape: tuple[int, ...]
    axis: int | None  # of the channels; None if the tensor counts as one channel
    numbers: slice
    writer: Unit | None  # None for the model's input
    readers: list[Unit] = field(default_factory=list)  # through any moves
    outside: list[Unit | None] = field(default_factory=list)  # the host's; None for an output
    scores: bool = False  # a Sigmoid on the host reads it
    logits: np.ndarray | bool = False  # for each channel, whether nothing else does
    uniform: bool = False  # some reader needs one step for all that it reads
    anchored: bool = False  # some reader needs real zero at the zero point, as padding does
    given: Quantisation | None = None  # by the model's own DequantizeLinear

    @property
    def channels(self) -> int:
        return self.numbers.stop - self.numbers.start

    @property
    def leaves_core(self) -> bool:
        return bool(self.outside)

    @property
    def from_host(self) -> bool:
        return self.writer is None or not self.writer.on_core

    @property
    def bounds(self) -> tuple[float, float]:
        return self.writer.bounds if self.writer else (-np.inf, np.inf)

    @property
    def table(self) -> Unit | None:
        """The table that is this map's only reader, if there is one."""
        first = self.readers[0] if len(self.readers) == 1 and not self.leaves_core else None
        return first if first and first.kind is Kind.TABLE and first.inputs == [self.name] else None

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each channel, shaped to broadcast against the tensor."""
        return values.reshape([-1 if at == self.axis else 1 for at in range(len(self.shape))])


def varying_axes(array: np.ndarray) -> set[int]:
    return {axis for axis, size in enumerate(array.shape) if size > 1}


def compact(array: np.ndarray) -> np.ndarray:
    """With length 1 on each axis along which nothing changes."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array


class Maps:
    """`rounded` holds the maps by name. `numbers` covers moved tensors too, and broadcasts."""

    def __init__(self, graph: Graph, units: list[Unit]) -> None:
        self.graph, self.units, self.constants = graph, units, Constants(graph)
        self.rounded: dict[str, Map] = {}
        self.numbers: dict[str, np.ndarray] = {}
        self.origins: dict[str, list[Map]] = {}
        self.families = Groups[Map]()  # joined by a Concat, so they share a zero point
        self.channels = 0
        self.makers = {name: unit for unit in units for name in unit.outputs}
        self.readers: dict[str, list[Unit]] = defaultdict(list)
        for unit in units:
            for name in unit.inputs:
                self.readers[name].append(unit)
        for unit in units:
            if not unit.on_core:
                continue
            for name in unit.inputs:
                if name not in self.numbers:
                    self._add(name, self._wanted_axis(name, unit))
            if unit.kind is Kind.MOVE:
                self._move(unit)
            else:
                self._add(unit.outputs[0], self._read(unit))
        for name in self.numbers:
            self._leave(name)
        self._find_scores()

    def _add(self, name: str, axis: int | None) -> None:
        shape, writer = self.graph.value(name).shape, self.makers.get(name)
        numbers = slice(self.channels, self.channels + (1 if axis is None else shape[axis]))
        added = self.rounded[name] = Map(name, shape, axis, numbers, writer)
        if writer and writer.kind is Kind.DEQUANTISE:
            added.given = self.constants.quantisation(writer.nodes[0])
        added.anchored = added.from_host
        self.numbers[name] = added.spread(np.arange(numbers.start, numbers.stop))
        self.origins[name], self.channels = [added], numbers.stop

    def _wanted_axis(self, name: str, reader: Unit) -> int:
        """The channel axis of a tensor from the host, going by the first layer to read it."""
        rank = len(self.graph.value(name).shape)
        kind = reader.nodes[0].op_type if reader.nodes else ""
        if kind == "Transpose":
            return attribute(reader.nodes[0], "perm", range(rank)[::-1])[1]
        if kind == "MatMul":
            return rank - 1
        after = [unit for unit in self.readers[reader.outputs[0]] if unit.on_core]
        if after and reader.kind in (Kind.COPY, Kind.TABLE):
            return self._wanted_axis(name, after[0])
        return 1

    def _require(self, name: str, *, uniform: bool = False, anchored: bool = False) -> None:
        for origin in self.origins[name]:
            origin.uniform |= uniform
            origin.anchored |= anchored or uniform

    def _move(self, unit: Unit) -> None:
        node, first = unit.nodes[0], unit.inputs[0]
        origins = list(dict.fromkeys(o for name in unit.inputs for o in self.origins[name]))
        self.families.join(origins)
        self.origins.update(dict.fromkeys(unit.outputs, origins))
        before, after = (self.graph.value(name).shape for name in (first, unit.outputs[0]))
        if node.op_type in WINDOWED_MOVES:
            numbers = self.numbers[first]
            kept = {1} if node.op_type.endswith("Pool") else set(range(len(before)))
            mixed = any(before[at] != after[at] or at not in kept for at in varying_axes(numbers))
            self._require(first, uniform=mixed, anchored=node.op_type == "Pad")
            self.numbers[unit.outputs[0]] = numbers.min(keepdims=True) if mixed else numbers
            return
        filled = {
            name: np.broadcast_to(self.numbers[name], self.graph.value(name).shape).astype("f4")
            for name in unit.inputs
        }
        for name, numbers in Part(self.graph, unit.nodes, unit.outputs).run(filled).items():
            self.numbers[name] = compact(numbers).astype(np.int64)

    def _read(self, unit: Unit) -> int | None:
        """Note what a unit needs of its inputs, and give its own channel axis."""
        for name in unit.inputs:
            for origin in self.origins[name]:
                origin.readers.append(unit)
        rank = len(self.graph.value(unit.outputs[0]).shape)
        if unit.kind is Kind.WEIGHTED:
            axis = rank - 1 if unit.nodes[0].op_type == "MatMul" else 1
            self._read_weighted(unit, axis)
            return axis
        axes = {axis for name in unit.inputs for axis in varying_axes(self.numbers[name])} or {1}
        shapes = [self.graph.value(name).shape for name in unit.inputs]
        axis = min(axes)
        channels = max(shape[axis] for shape in shapes if axis < len(shape))
        apart = len(axes) == 1 and all(
            len(np.unique(self.numbers[name])) == self.numbers[name].size for name in unit.inputs
        )
        after = self.graph.value(unit.outputs[0]).shape
        if len(after) < len(shapes[0]) and axis > 1:  # a mean that dropped axes, channels last
            axis = rank - 1
        apart = apart and after[axis] == channels
        apart = apart and all(len(shape) == len(shapes[0]) for shape in shapes)
        pads = bool(unit.nodes and attribute(unit.nodes[0], "count_include_pad"))
        for name in unit.inputs:
            self._require(name, uniform=not apart, anchored=pads or unit.kind is Kind.PRODUCT)
        return axis if apart else None

    def _read_weighted(self, unit: Unit, axis: int) -> None:
        node, name = unit.nodes[0], unit.inputs[0]
        uniform = is_fixed(self.constants, node) or not varying_axes(self.numbers[name]) <= {axis}
        if not uniform:
            filters = read_filters(self.graph, self.constants, node)
            uniform = filters.weights.shape[2] > 1 and filters.shares_values
        taps = math.prod(self.graph.value(node.input[1]).shape[2:])
        pads = any(attribute(node, "pads", [])) or (
            taps > 1 and attribute(node, "auto_pad", "").startswith("SAME")
        )
        self._require(name, uniform=uniform, anchored=pads or node.op_type == "ConvTranspose")

    def _leave(self, name: str) -> None:
        """Note the readers that take a stored tensor as real numbers."""
        outside = [unit for unit in self.readers[name] if not unit.on_core]
        pinned = any(unit.kind is Kind.QUANTISE for unit in outside)
        if name in self.rounded and self.rounded[name].from_host:
            return  # the host has the tensor as it was before rounding
        if outside or name in self.graph.outputs:
            self._require(name, uniform=pinned, anchored=True)
            for origin in self.origins[name]:
                origin.outside += outside + [None] * (name in self.graph.outputs)

    def _find_scores(self) -> None:
        written = {
            name: numbers
            for name, numbers in self.numbers.items()
            if name not in self.rounded or not self.rounded[name].from_host
        }
        scored, otherwise = host_uses(self.graph, self.units, written, self.channels)
        for of in self.rounded.values():
            of.scores = bool(scored[of.numbers].any())
            of.logits = scored[of.numbers] & ~otherwise[of.numbers] & (not of.readers)

    def trained(self, family: list[Map]) -> list[Quantisation]:
        """Those of the model's own QuantizeLinear nodes that read a family, the widest first."""
        found = (
            self.constants.quantisation(unit.nodes[0])
            for member in family
            for unit in member.outside
            if unit and unit.kind is Kind.QUANTISE
        )
        distinct = {(-q.scale.item(), q.zero_point.item(), q.dtype): q for q in found}
        return [distinct[key] for key in sorted(distinct)]

    def judged(self) -> list[str]:
        """The float outputs, or for a choice such as ArgMax or NMS, the floats that it reads."""
        graph, last = self.graph, self.graph.outputs
        feeding: set[str] = set()  # what some layer depends on
        for unit in reversed(self.units):
            if unit.kind is Kind.WEIGHTED or feeding.intersection(unit.outputs):
                feeding.update(unit.inputs)
        chosen: dict[str, None] = {}

        def measurable(name: str) -> bool:
            number = graph.dtype(name).startswith("float") or graph.dtype(name) in BYTE_TYPES
            shape = graph.static_shape(name)
            return number and shape is not None and 0 not in shape

        for unit in self.units:
            plain = all(map(measurable, unit.outputs))
            if not feeding.intersection(unit.outputs) and (
                not plain or chosen.keys() & unit.inputs
            ):
                chosen |= dict.fromkeys(unit.outputs)
                last = [*last, *(name for node in unit.nodes for name in reads(node))]
        made = (name for name in dict.fromkeys(last) if name in self.makers)
        return [name for name in made if name not in chosen and measurable(name)]
