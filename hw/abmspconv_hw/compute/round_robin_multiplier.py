"""The round-robin multiplier: one for each accumulator group, with the sums of its products."""

from itertools import pairwise
from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import SUM_BITS, Architecture
from abmspconv.spec.weights import RUN
from abmspconv_hw.compute.accumulator_group import SUM
from abmspconv_hw.parts.pipeline import delay, pick
from abmspconv_hw.payloads import RESULT_SLOTS

PRODUCT_LATENCY = 2


def result_address(arch: Architecture) -> data.StructLayout:
    return data.StructLayout({"turn": range(arch.ng), "slot": range(RESULT_SLOTS)})


def multiplier_control(arch: Architecture) -> data.StructLayout:
    """`turn` picks a FIFO, `val` follows it by a cycle, and `add` by PRODUCT_LATENCY."""
    add = {
        "enable": 1,
        "clear": 1,  # leave zero behind: the lane's result is complete, or the ring is bypassed
        "bypass": 1,  # the next product is for this lane again
        "write": 1,
        "address": result_address(arch),
    }
    return data.StructLayout(
        {"turn": range(arch.ng), "val": RUN.fields["val"], "add": data.StructLayout(add)}
    )


class RoundRobinMultiplier(wiring.Component):
    """Takes its group's FIFOs in turn, multiplies by VAL, and adds each product to its lane's sum.

    A product a cycle, and it never stalls. The Ng running sums rotate through a ring, so one adder
    serves them all. Finished sums wait in a small RAM, which `read` addresses with no latency.
    """

    control: Any
    sums: Any
    read: Any
    result: Signal

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "control": In(multiplier_control(arch)),
                "sums": In(SUM).array(arch.ng),
                "read": In(result_address(arch)),
                "result": Out(signed(SUM_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shape, add = signed(SUM_BITS), self.control.add
        factor = delay(m, pick(m, self.sums, self.control.turn, "picked"), "factor")
        product = delay(m, factor * self.control.val, "product")

        ring = [Signal(shape, name=f"ring_{n}", reset_less=True) for n in range(self._arch.ng)]
        total = Signal(shape)
        m.d.comb += total.eq(ring[-1] + product)
        with m.If(add.enable):
            m.d.sync += ring[0].eq(total)
            for earlier, later in pairwise(ring[:-1]):
                m.d.sync += later.eq(earlier)
            if len(ring) > 1:
                m.d.sync += ring[-1].eq(Mux(add.bypass, total, ring[-2]))
        with m.If(add.clear):
            m.d.sync += ring[0].eq(0)

        m.submodules.results = results = memory.Memory(
            shape=shape, depth=1 << self.read.shape().size, init=[]
        )
        write, read = results.write_port(), results.read_port(domain="comb")
        m.d.comb += [
            write.addr.eq(add.address),
            write.data.eq(total),
            write.en.eq(add.write),
            read.addr.eq(self.read),
            self.result.eq(read.data),
        ]
        return m
