"""The FT-Buffer: the features of the windows in use, as a ring of vectors."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import BANK_LANES, Architecture
from abmspconv_hw.parts.block_ram import block_ram
from abmspconv_hw.parts.pipeline import delay, relay

READ_LATENCY = 4
"""Cycles from an address to its features."""
WRITE_LEAD = 4
"""Cycles from a write's announcement to its features."""


def read_port(arch: Architecture) -> wiring.Signature:
    """An engine's view. An address given in the cycle after `stolen` is not read."""
    return wiring.Signature(
        {
            "address": Out(range(arch.df)),
            "stolen": In(1),
            "features": In(8).array(arch.word_lanes),
        }
    )


def write_port(arch: Architecture) -> wiring.Signature:
    """The fetch unit's view. `features` follow `announce` and `address` by WRITE_LEAD."""
    return wiring.Signature(
        {
            "announce": Out(1),
            "address": Out(range(arch.df)),
            "features": Out(8).array(arch.word_lanes),
        }
    )


class FtBuffer(wiring.Component):
    """Gives every engine a word a cycle, and never stalls.

    Each two engines share a copy, one on each port of its block RAM. A write goes to every copy,
    and takes the place of a read by the odd engine.
    """

    reads: Any
    write: Any

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {"reads": In(read_port(arch)).array(arch.engines), "write": In(write_port(arch))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arch = self._arch
        write_address = delay(m, self.write.address, "write_address", 2)
        # A bank serves neighbouring accumulator groups, so that it can be placed beside them.
        lanes = sorted(range(arch.word_lanes), key=lambda lane: lane % arch.groups)
        for copy, first in enumerate(range(0, arch.engines, 2)):
            even, *odd = self.reads[first : first + 2]
            stolen = delay(m, self.write.announce, f"stolen_{copy}")
            writing = delay(m, stolen, f"writing_{copy}")
            shared_address = write_address
            for port in odd:
                m.d.comb += port.stolen.eq(stolen)
                shared_address = Mux(writing, write_address, port.address)

            address = range(arch.df)
            access = Signal(
                data.StructLayout({"even": address, "shared": address, "write": 1}),
                name=f"access_{copy}",
                reset_less=True,
            )
            m.d.sync += [
                access.even.eq(even.address),
                access.shared.eq(shared_address),
                access.write.eq(writing),
            ]
            for at in range(0, len(lanes), BANK_LANES):
                name = f"bank_{copy}_{at // BANK_LANES}"
                self._bank(m, name, relay(m, access, name), lanes[at:][:BANK_LANES], [even, *odd])
        return m

    def _bank(self, m: Module, name: str, access: Any, lanes: list[int], ports: list[Any]) -> None:
        features = Cat(self.write.features[lane] for lane in lanes)
        # The schedule never reads a word while it is written, which lets both ports read.
        m.submodules[name] = bank = block_ram(len(features), self._arch.df)
        write = bank.write_port()
        m.d.comb += [
            write.addr.eq(access.shared),
            write.data.eq(features),
            write.en.eq(access.write),
        ]
        for side, port in zip(("even", "shared"), ports, strict=False):
            read = bank.read_port()
            m.d.comb += read.addr.eq(access[side])
            for place, lane in enumerate(lanes):
                byte = read.data.word_select(place, 8)
                m.d.comb += port.features[lane].eq(delay(m, byte, f"{name}_{side}_{lane}"))
