"""The control that all the FIFOs and multipliers of an engine share."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import RESULT_SLOTS, Architecture
from abmspconv_hw.compute.address_generator import RUN_SUM
from abmspconv_hw.compute.round_robin_multiplier import PRODUCT_LATENCY, STEP, multiplier_control
from abmspconv_hw.parts.pipeline import delay


class SumFlow(wiring.Component):
    """Follows runs through the FIFOs, and gives each lane its turn at the multiplier.

    A run takes Ng cycles, or one if it is `short`; `sums` is refused while the FIFOs are full.
    `shift` and `multiply` follow by a cycle, and `finished` goes with a result's last write.
    During a reset `shift` empties the accumulators, which have none.
    """

    sums: Any
    shift: Signal
    multiply: Any
    finished: Signal

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "sums": In(stream.Signature(RUN_SUM)),
                "shift": Out(arch.fifo_depth),
                "multiply": Out(multiplier_control(arch)),
                "finished": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ng, depth = self._arch.ng, self._arch.fifo_depth
        emptying = Signal(init=1)
        m.d.sync += emptying.eq(0)

        full = Signal(depth)
        shift = Signal(depth)
        runs: Any = [Signal(RUN_SUM, name=f"run_{n}", reset_less=True) for n in range(depth)]
        last_turn = Signal()
        offers = zip([self.sums.valid, *full], [self.sums.payload, *runs], strict=True)
        for stage, (offered, payload) in enumerate(list(offers)[:depth]):
            vacant = last_turn | ~full[stage:].all()
            m.d.comb += shift[stage].eq(offered & vacant)
            with m.If(vacant):
                m.d.sync += [full[stage].eq(offered), runs[stage].eq(payload)]
            if stage == 0:
                m.d.comb += self.sums.ready.eq(vacant)
            if stage == depth - 1:
                turn = Signal(range(ng))
                with m.If(vacant):
                    m.d.sync += [turn.eq(0), last_turn.eq(offered & (payload.short | (ng == 1)))]
                with m.Else():
                    m.d.sync += [turn.eq(turn + 1), last_turn.eq(turn == ng - 2)]
                self._multiply(m, runs[-1], full[-1], turn, last_turn)
        m.d.comb += self.shift.eq(delay(m, Cat(shift[0] | emptying, shift[1:]), "shift"))
        return m

    def _multiply(self, m: Module, run: Any, active: Any, turn: Signal, last_turn: Signal) -> None:
        slot = Signal(range(RESULT_SLOTS))
        first = Signal(init=1)
        finishing = last_turn & run.ends_result
        with m.If(last_turn):
            m.d.sync += first.eq(run.ends_result)
        with m.If(finishing):
            m.d.sync += slot.eq(slot + 1)

        step: Any = Signal(STEP)
        written = 1 + PRODUCT_LATENCY
        m.d.comb += [
            step.enable.eq(active),
            step.first.eq(active & first),
            step.bypass.eq(run.short),
            step.maximum.eq(active & run.maximum),
            step.val.eq(run.val),
            self.multiply.turn.eq(delay(m, turn, "turn")),
            self.multiply.step.eq(delay(m, step, "step", 2)),
            self.multiply.write.eq(delay(m, active & run.ends_result, "write", written)),
            self.multiply.address.eq(delay(m, Cat(turn, slot), "address", written)),
            self.finished.eq(delay(m, finishing, "finished", written)),
        ]
