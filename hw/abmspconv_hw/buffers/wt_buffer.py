"""The WT-Buffer: the position of each non-zero weight, in the order of the Q-Table's runs."""

from typing import Any

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import Architecture
from abmspconv.spec.weights import POSITION
from abmspconv_hw.buffers.replay_ring import REPLAY, ReplayRing, fill_port
from abmspconv_hw.parts.queue import Queue
from abmspconv_hw.parts.records import layout


class WtBuffer(wiring.Component):
    """Replays a filter's positions for each vector of a window.

    A position a cycle, latency 6 from a command. Commands queue, so that the Q-Table can read
    the next filter's header while this one is still being given.
    """

    fill: Any
    command: Any
    positions: Any

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "fill": In(fill_port(arch)),
                "command": In(stream.Signature(REPLAY)),
                "positions": Out(stream.Signature(layout(POSITION))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.commands = commands = Queue(REPLAY, 2)
        m.submodules.ring = ring = ReplayRing(self._arch, self._arch.dw)
        wiring.connect(m, wiring.flipped(self.fill), ring.fill)
        wiring.connect(m, wiring.flipped(self.command), commands.i)
        wiring.connect(m, commands.o, ring.command)
        wiring.connect(m, ring.entries, wiring.flipped(self.positions))
        return m
