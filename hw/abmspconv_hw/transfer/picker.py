"""The byte network that both fetching and storing use."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import index_bits
from abmspconv.spec.program import MAX_STRIDE, MOVE
from abmspconv_hw.parts.pipeline import delay, pick
from abmspconv_hw.parts.records import layout

LATENCY = 2


def span(columns: int, first: Value, count: Value) -> Value:
    """A mask over two rows of columns: `count` bits from column `first` of the first row."""
    ones = ~(Const(-1, columns) << count[: index_bits(columns) + 1])[:columns]
    return Cat(ones << first[: index_bits(columns)], Const(0, 1))


class Picker(wiring.Component):
    """Gives column k the source's column rotation + k * stride, wrapping. Latency 2, no stall."""

    move: Any
    source: Signal
    picked: Signal

    def __init__(self, columns: int) -> None:
        self._columns = columns
        super().__init__(
            {"move": In(layout(MOVE)), "source": In(8 * columns), "picked": Out(8 * columns)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        columns = self._columns
        rotated = self.source
        rotation = self.move.rotation[: index_bits(columns)]
        for bit in range(0, len(rotation), 2):
            digit = rotation[bit : bit + 2]
            choices = [rotated.rotate_right(8 * step << bit) for step in range(1 << len(digit))]
            rotated = pick(m, choices, digit, f"rotated_by_{1 << bit}")
        rotated = delay(m, rotated, "rotated")

        strided = [
            Cat(rotated.word_select(k * stride % columns, 8) for k in range(columns))
            for stride in range(1, MAX_STRIDE + 1)
        ]
        stride = delay(m, self.move.stride_less_one, "stride")
        m.d.comb += self.picked.eq(delay(m, pick(m, strided, stride, "strided"), "picked"))
        return m
