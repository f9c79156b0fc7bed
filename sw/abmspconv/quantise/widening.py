"""Which maps can hold each channel several times over, and what that and other choices cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abmspconv.importer.graph import RESHAPES, attribute, reads
from abmspconv.quantise.filters import is_fixed
from abmspconv.quantise.maps import Groups, Map, Maps
from abmspconv.quantise.sharing import MOST_SETS
from abmspconv.quantise.units import Kind, Unit

_ACCUMULATES_A_BYTE = 64
"""About what a core accumulates while its bus moves one byte."""
_WEIGHT_BYTES = 2
_DEEPEST = 2048
"""A filter of more words than the presets' FT-Buffers hold goes in chunks,"""
_CHUNKED = 3
"""which takes this many times as long."""
_TABLE_BYTES = 2000
"""Changing from one table to another takes this long,"""
_TILE_BYTES = 60_000
"""and each part of a map of this size goes through them all."""


class Stretch(NamedTuple):
    """Maps between layers with weights. Nothing mixes their channels, so they widen together."""

    maps: list[Map]
    layers: list[Unit]  # that write or read them


class Costs:
    """Rough costs for one sample, as shares of the whole model's cycles."""

    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._accumulates = {u: self._count(u) for u in maps.units if u.kind is Kind.WEIGHTED}
        self._work = {unit: self._unit_work(unit) for unit in maps.units}
        self._total = 1 + sum(self._work.values())

    def _unit_work(self, unit: Unit) -> float:
        """In bytes moved, or their equal in accumulates."""
        written = self._maps.rounded.get(unit.outputs[0])
        work = self._bytes([written]) if written else 0
        if unit.kind is Kind.WEIGHTED:
            work += self._weights(unit)
        return work + self._accumulates.get(unit, 0) / _ACCUMULATES_A_BYTE

    def work_after(self, members: Sequence[Map]) -> float:
        """Of running all that may depend on these maps."""
        units = self._maps.units
        first = min(units.index(member.writer) if member.writer else 0 for member in members)
        return 1 + sum(self._work[unit] for unit in units[first:])

    def _weights(self, unit: Unit) -> int:
        return _WEIGHT_BYTES * math.prod(self._maps.graph.value(unit.nodes[0].input[1]).shape)

    def _chunks(self, unit: Unit, copies: int) -> bool:
        """Whether a layer that reads so many copies then needs chunks, and otherwise would not."""
        node = unit.nodes[0]
        words = math.prod(self._maps.graph.value(node.input[1]).shape[1:3])
        return node.op_type == "Conv" and words <= _DEEPEST < words * copies

    def _count(self, unit: Unit) -> int:
        maps, node = self._maps, unit.nodes[0]
        spatial = node.input[0] if node.op_type == "ConvTranspose" else node.output[0]
        shape = maps.graph.value(spatial).shape
        pixels = math.prod(shape[1:]) // shape[-1 if node.op_type == "MatMul" else 1]
        return pixels * int(np.count_nonzero(maps.constants.real(node.input[1])))

    def _bytes(self, members: Sequence[Map]) -> int:
        return sum(math.prod(m.shape[1:]) * (1 + len(m.readers)) for m in members if not m.table)

    def tables(self, members: Sequence[Map]) -> float:
        """Of the several tables that are needed if these maps have steps for each channel."""
        tables = {u for m in members for u in (m.writer, *m.readers) if u and u.kind is Kind.TABLE}
        work = 0
        for target in (self._maps.rounded[unit.outputs[0]] for unit in tables):
            tiles = math.ceil(math.prod(target.shape[1:]) / _TILE_BYTES)
            work += min(target.channels, MOST_SETS // 2) * tiles * _TABLE_BYTES
        return work / self._total

    def share(self, widened: Sequence[tuple[Stretch, int]]) -> float:
        """Of widening. A layer between two stretches grows by the product of their copies."""
        work = sum((copies - 1) * self._bytes(stretch.maps) for stretch, copies in widened)
        growth: dict[Unit, int] = {}
        for stretch, copies in widened:
            for unit in stretch.layers:
                reads = self._maps.origins[unit.inputs[0]][0] in stretch.maps
                slower = _CHUNKED if reads and self._chunks(unit, copies) else 1
                growth[unit] = growth.get(unit, 1) * copies * slower
        for unit, factor in growth.items():
            own = self._weights(unit) + self._accumulates[unit] / _ACCUMULATES_A_BYTE
            work += (factor - 1) * own
        return float(work / self._total)

    def stretches(self) -> list[Stretch]:
        maps, groups, barred = self._maps, Groups[Map](), set()
        for unit in maps.units:
            if unit.on_core:
                members = [m for name in unit.inputs + unit.outputs for m in maps.origins[name]]
                if unit.kind is not Kind.WEIGHTED:
                    groups.join(members)
                if not self._widens(unit):
                    barred.update(members)
        stretches = []
        for members in groups.of(maps.rounded.values()):
            if any(m in barred or m.from_host or m.leaves_core or m.axis != 1 for m in members):
                continue
            ends = [unit for member in members for unit in (member.writer, *member.readers)]
            stretches.append(Stretch(members, [u for u in ends if u and u.kind is Kind.WEIGHTED]))
        return stretches

    def _widens(self, unit: Unit) -> bool:
        graph, kind = self._maps.graph, unit.nodes[0].op_type if unit.nodes else ""
        before, after = (graph.value(name).shape for name in (unit.inputs[0], unit.outputs[0]))
        if unit.kind is Kind.WEIGHTED:
            plain = kind in ("Conv", "Gemm") or (kind == "MatMul" and len(after) == 2)
            return plain and not is_fixed(self._maps.constants, unit.nodes[0])
        if unit.kind is Kind.TABLE:
            held = [n for node in unit.nodes for n in reads(node) if n in self._maps.constants]
            return all(math.prod(graph.value(name).shape) == 1 for name in held)
        if kind in ("Concat", "Split"):
            return attribute(unit.nodes[0], "axis", 0) % len(after) == 1
        if kind in RESHAPES:
            return after == before[:2]
        if unit.kind is Kind.PRODUCT:
            return before[1] == graph.value(unit.inputs[1]).shape[1]
        return kind != "Resize" and (unit.kind is not Kind.MOVE or kind.endswith("MaxPool"))
