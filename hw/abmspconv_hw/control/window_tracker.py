"""The two open windows: when each may start, and when it is over."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import CONTEXTS
from abmspconv.spec.program import PROGRESS_BITS, WINDOW
from abmspconv_hw.control.program_reader import has_reached
from abmspconv_hw.parts.pipeline import delay
from abmspconv_hw.parts.records import copy_fields, layout
from abmspconv_hw.payloads import WINDOW_STATE


class WindowTracker(wiring.Component):
    """Opens a window in `context` once that is free, and retires windows in order.

    A window's features are ready when its fetches have finished. A chunk also waits for the window
    before it, whose partial sums it shares. A window retires when all its results are `stored`
    or `merged`.
    """

    opening: Any
    context: Signal
    fetched: Signal
    stored: Any
    merged: Any
    windows: Any
    features_ready: Signal
    retired: Signal
    empty: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "opening": In(stream.Signature(layout(WINDOW))),
                "context": Out(1),
                "fetched": In(PROGRESS_BITS),
                "stored": In(stream.Signature(1, always_ready=True)),
                "merged": In(stream.Signature(1, always_ready=True)),
                "windows": Out(WINDOW_STATE).array(CONTEXTS),
                "features_ready": Out(CONTEXTS),
                "retired": Out(PROGRESS_BITS),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        descriptor, oldest = self.opening.payload, self.retired[0]
        is_open = Signal(CONTEXTS)
        m.d.comb += [
            self.opening.ready.eq(~is_open.bit_select(self.context, 1)),
            self.empty.eq(~is_open.any()),
        ]
        with m.If(self.opening.valid & self.opening.ready):
            m.d.sync += self.context.eq(~self.context)

        for context, output in enumerate(self.windows):
            state: Any = Signal(WINDOW_STATE, name=f"window_{context}", reset_less=True)
            after = Signal(PROGRESS_BITS, name=f"after_{context}", reset_less=True)
            left = Signal.like(descriptor.results, name=f"left_{context}", reset_less=True)
            m.d.comb += output.eq(state)
            finishes = sum(
                (port.valid & (port.payload == context) for port in (self.stored, self.merged)), 0
            )
            with m.If(delay(m, finishes != 0, f"finishes_{context}", reset=True)):
                m.d.sync += left.eq(left - 1)

            live = is_open[context]
            fetched = delay(m, live & has_reached(self.fetched, after), f"fetched_{context}")
            complete = delay(m, live & (left == 0), f"complete_{context}")
            with m.If(fetched & (state.first & state.last | (oldest == context))):
                m.d.sync += self.features_ready[context].eq(1)
            with m.If(~live):
                m.d.sync += [
                    live.eq(self.opening.valid & (self.context == context)),
                    *copy_fields(state, descriptor),
                    after.eq(descriptor.after_fetches),
                    left.eq(descriptor.results),
                    self.features_ready[context].eq(0),
                ]
            with m.Elif(complete & (oldest == context)):
                m.d.sync += [live.eq(0), self.retired.eq(self.retired + 1)]
        return m
