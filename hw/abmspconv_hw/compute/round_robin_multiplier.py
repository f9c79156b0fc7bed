"""The round-robin multiplier: one for each accumulator group, with the sums of its products."""

from functools import reduce
from operator import add, or_
from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import RESULT_SLOTS, SUM_BITS, Architecture, ceil_div
from abmspconv.spec.weights import RUN
from abmspconv_hw.compute.accumulator_group import SUM
from abmspconv_hw.parts.pipeline import SELECT_BITS, pick
from abmspconv_hw.parts.records import fields

PRODUCT_LATENCY = 2
STEP = data.StructLayout(
    {
        "enable": 1,
        "first": 1,  # the lane's sum starts from zero
        "bypass": 1,  # the last product was for this lane too
        "maximum": 1,  # keep the largest feature, not the sum; VAL is 1, and there is no bypass
    }
    | fields(RUN, "val")
)


def result_address(arch: Architecture) -> data.StructLayout:
    return data.StructLayout({"turn": range(arch.ng), "slot": range(RESULT_SLOTS)})


def multiplier_control(arch: Architecture) -> data.StructLayout:
    """`turn` picks a FIFO, `step` follows it by a cycle, and the rest by PRODUCT_LATENCY."""
    return data.StructLayout(
        {"turn": range(arch.ng), "step": STEP, "write": 1, "address": result_address(arch)}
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
        total = self._add(m, self._pick(m))
        m.submodules.results = results = memory.Memory(
            shape=total.shape(), depth=1 << self.read.shape().size, init=[]
        )
        write, read = results.write_port(), results.read_port(domain="comb")
        m.d.comb += [
            write.addr.eq(self.control.address),
            write.data.eq(total),
            write.en.eq(self.control.write),
            read.addr.eq(self.read),
            self.result.eq(read.data),
        ]
        return m

    def _pick(self, m: Module) -> list[Signal]:
        """Registers that add up to the chosen sum, so that a DSP's pre-adder ends the choice."""
        turn, radix = self.control.turn, 1 << SELECT_BITS
        factors = []
        for part in range(ceil_div(self._arch.ng, radix)):
            factors.append(factor := Signal(SUM, name=f"factor_{part}", reset_less=True))
            picked = pick(m, self.sums[part * radix :][:radix], turn[:SELECT_BITS], f"sum_{part}")
            m.d.sync += factor.eq(Mux(turn[SELECT_BITS:] == part, picked, 0))
        return factors

    def _add(self, m: Module, factors: list[Any]) -> Signal:
        shape, step = signed(SUM_BITS), self.control.step
        earlier = Signal(shape, reset_less=True)
        product = Signal(shape, reset_less=True)
        total = Signal(shape)
        m.d.comb += total.eq(earlier + product)

        oldest = total
        with m.If(step.enable):
            for place in range(self._arch.ng - 1):
                stage = Signal(shape, name=f"ring_{place}", reset_less=True)
                m.d.sync += stage.eq(oldest)
                oldest = stage
            m.d.sync += [
                earlier.eq(Mux(step.bypass, total, oldest)),
                product.eq(reduce(add, factors) * step.val),
            ]
        # A maximum is a sum with the smaller term cleared, which needs no multiplexer.
        larger = reduce(or_, factors)[:8].as_signed() > oldest[:8].as_signed()
        with m.If(step.first | step.maximum & larger):
            m.d.sync += earlier.eq(0)
        with m.If(~step.first & step.maximum & ~larger):
            m.d.sync += product.eq(0)
        return total
