"""LiteDRAM's controller, with an AXI port for the core and one for the link."""

from typing import Any

from abmspconv_hw.bus.axi import BUS_ADDRESS_BITS

MODULE = "abmspconv_litedram"
CAS_LATENCY = 2
DATA_BITS = 16
READ_LATENCY = CAS_LATENCY + 1
"""From a command to its data, through a register at each pin."""
AXI_FIELDS = {
    "aw": ("valid", "ready", "addr", "len", "size", "burst"),
    "w": ("valid", "ready", "data", "strb", "last"),
    "b": ("valid", "ready", "resp"),
    "ar": ("valid", "ready", "addr", "len", "size", "burst"),
    "r": ("valid", "ready", "data", "resp", "last"),
}
DFI_OUTPUTS = (
    *("address", "bank", "cs_n", "ras_n", "cas_n", "we_n"),
    *("wrdata", "wrdata_en", "wrdata_mask"),
)


def sdram_part(name: str, clock_hz: int) -> Any:
    from litedram import modules

    return getattr(modules, name)(clock_hz, "1:1")


def controller_verilog(part: Any, clock_hz: int, port_bits: dict[str, int]) -> str:
    """Its ports are `sys_clk`, `sys_rst`, `dfi_*`, and AXI signals prefixed by `port_bits`' keys.

    It neither initialises the memory nor drives pins.
    """
    import migen
    from litedram.common import PhySettings
    from litedram.core.controller import LiteDRAMController
    from litedram.core.crossbar import LiteDRAMCrossbar
    from litedram.frontend.axi import LiteDRAMAXI2Native, LiteDRAMAXIPort
    from migen.fhdl import verilog

    widths: Any = {"databits": DATA_BITS, "dfi_databits": DATA_BITS}
    latencies: Any = {"cl": CAS_LATENCY, "read_latency": READ_LATENCY, "write_latency": 0}
    phy = PhySettings("GENSDRPHY", "SDR", nphases=1, rdphase=0, wrphase=0, **widths, **latencies)
    top: Any = migen.Module()
    controller: Any = LiteDRAMController(phy, part.geom_settings, part.timing_settings, clock_hz)
    crossbar = LiteDRAMCrossbar(controller.interface)
    top.submodules += [controller, crossbar]
    signals = {f"dfi_{n}": getattr(controller.dfi.p0, n) for n in (*DFI_OUTPUTS, "rddata")}
    for prefix, bits in port_bits.items():
        bus: Any = LiteDRAMAXIPort(data_width=bits, address_width=BUS_ADDRESS_BITS)
        top.submodules += LiteDRAMAXI2Native(bus, crossbar.get_port(data_width=bits))
        for channel, names in AXI_FIELDS.items():
            signals |= {f"{prefix}_{channel}{n}": getattr(getattr(bus, channel), n) for n in names}
    for name, signal in signals.items():
        signal.name_override = name
    return str(verilog.convert(top, set(signals.values()), MODULE))
