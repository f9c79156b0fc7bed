"""A short queue in LUT RAM."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out


class Queue(wiring.Component):
    """Holds `depth` entries, a power of two, and passes one a cycle with a latency of two.

    Both sides' handshakes and the payload come straight from registers.
    """

    i: Any
    o: Any
    empty: Signal

    def __init__(self, shape: Any, *, depth: int) -> None:
        self._shape = shape
        self._depth = depth
        super().__init__(
            {"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape)), "empty": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.storage = storage = memory.Memory(
            shape=self._shape, depth=self._depth, init=[], attrs={"ram_style": "distributed"}
        )
        write, read = storage.write_port(), storage.read_port(domain="comb")
        head = Signal(self._shape, reset_less=True)
        level = Signal(range(self._depth))
        stored = Signal()
        room = Signal(init=1)

        push = self.i.valid & room
        advance = ~self.o.valid | self.o.ready
        pop = stored & advance
        m.d.comb += [
            self.i.ready.eq(room),
            write.data.eq(self.i.payload),
            # The slot after the last entry is always free, so it may be written at any time.
            write.en.eq(1),
            self.o.payload.eq(head),
            self.empty.eq(~stored & ~self.o.valid),
        ]
        with m.If(push):
            m.d.sync += write.addr.eq(write.addr + 1)
        with m.If(advance):
            m.d.sync += self.o.valid.eq(stored)
        with m.If(pop):
            m.d.sync += [head.eq(read.data), read.addr.eq(read.addr + 1)]
        with m.If(push & ~pop):
            m.d.sync += [level.eq(level + 1), stored.eq(1), room.eq(level != self._depth - 2)]
        with m.If(pop & ~push):
            m.d.sync += [level.eq(level - 1), stored.eq(level != 1), room.eq(1)]
        return m
