"""The address generator: pairs each run with its positions, and decodes them."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import CONTEXTS, Architecture
from abmspconv.spec.weights import POSITION, RUN
from abmspconv_hw.parts.pipeline import delay
from abmspconv_hw.parts.records import copy_fields, fields, layout
from abmspconv_hw.payloads import RUN_ORDER

NO_TAP = 3
"""The tap that selects zero: a cycle in which nothing is accumulated."""

OPERAND = data.StructLayout(fields(POSITION, "tap", "negative"))
RUN_SUM = data.StructLayout({"ends_result": 1, "short": 1, "maximum": 1} | fields(RUN, "val"))
"""What the multipliers must do with the sums of a run."""


class AddressGenerator(wiring.Component):
    """Issues a position a cycle, with no gap between runs.

    `address` and `operand` follow an issue by a cycle. `sums` is offered with the last position
    of a run, and that position waits until there is room for them. Any position waits for its
    window's features, and while a write has `stolen` the FT-Buffer's port.
    """

    runs: Any
    positions: Any
    features_ready: Signal
    stolen: Signal
    address: Signal
    operand: Any
    sums: Any
    has_run: Signal
    issue: Signal
    lacks_features: Signal

    def __init__(self, arch: Architecture) -> None:
        super().__init__(
            {
                "runs": In(stream.Signature(RUN_ORDER)),
                "positions": In(stream.Signature(layout(POSITION))),
                "features_ready": In(CONTEXTS),
                "stolen": In(1),
                "address": Out(range(arch.df)),
                "operand": Out(OPERAND, init={"tap": NO_TAP}),
                "sums": Out(stream.Signature(RUN_SUM)),
                "has_run": Out(1),
                "issue": Out(1),
                "lacks_features": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        run: Any = Signal(RUN_ORDER, reset_less=True)
        position, following = self.positions.payload, self.runs.payload
        ends_run = Signal()
        supplied = self.has_run & self.positions.valid & ~self.lacks_features
        m.d.comb += [
            self.lacks_features.eq(self.stolen | ~self.features_ready.bit_select(run.context, 1)),
            *copy_fields(self.sums.payload, run),
            self.sums.valid.eq(supplied & ends_run),
            self.issue.eq(supplied & (self.sums.ready | ~ends_run)),
            self.positions.ready.eq(self.issue),
            self.runs.ready.eq(~self.has_run | self.sums.valid & self.sums.ready),
            self.address.eq(delay(m, position.word + run.word, "address")),
        ]
        with m.If(self.runs.ready):
            m.d.sync += [
                run.eq(following),
                self.has_run.eq(self.runs.valid),
                ends_run.eq(following.num == 1),
            ]
        with m.Elif(self.issue):
            m.d.sync += [run.num.eq(run.num - 1), ends_run.eq(run.num == 2)]

        m.d.sync += [self.operand.tap.eq(NO_TAP), self.operand.negative.eq(0)]
        with m.If(self.issue):
            m.d.sync += copy_fields(self.operand, position)
        return m
