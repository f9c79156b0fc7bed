"""From a board's design to a bitstream that meets timing."""

from typing import NamedTuple

from abmspconv.errors import ArchitectureError, ToolError
from abmspconv.spec.architecture import Architecture
from abmspconv.spec.devices import find_part
from abmspconv_hw.boards.board import Board, Ecp5, LitexBoard, SerialBoard
from abmspconv_hw.boards.litex_project import DEFAULT_IP_ADDRESS, project_files
from abmspconv_hw.boards.system import CLOCK_HZ, System
from abmspconv_hw.boards.top import Top
from abmspconv_hw.flow import cells, synthesis, yowasp
from abmspconv_hw.flow.cache import Notify, announce, cache_folder, fingerprint
from abmspconv_hw.flow.synthesis import DEFAULT_SEED, Clock, Resources
from abmspconv_hw.flow.verilog import constraints_folder

_READERS = {"v": "read_verilog -defer", "il": "read_rtlil"}
_SCRIPT = f"""
    attrmap -tocase keep -imap keep="true" keep=1 -imap keep="false" keep=0 -remove keep=0
    hierarchy -top top
    {synthesis.KEEP_FOR_LUT4}
    synth_ecp5 -top top -nowidelut -run :check
    setattr -mod -unset keep_hierarchy; flatten
    hierarchy -check
    blackbox =A:whitebox
    write_json netlist.json
    tee -q -o counts.json stat -json
"""


class Design(NamedTuple):
    files: dict[str, str]  # everything that the FPGA's tools read, by name
    clock_mhz: float  # the core's


def _serial_files(board: SerialBoard, arch: Architecture) -> dict[str, str]:
    system = System(arch, board.sdram)
    plan = board.platform().prepare(Top(board, system), "top", emit_src=False)
    own = (constraints_folder() / board.constraints).read_text()
    return {
        "system.v": system.verilog(),
        "top.il": plan.files["top.il"],
        "top.lpf": f"{plan.files['top.lpf']}\n{own}",
    }


def board_design(
    board: Board, arch: Architecture, ip_address: str | None = None, notify: Notify = announce
) -> Design:
    if isinstance(board, LitexBoard):
        address = DEFAULT_IP_ADDRESS if ip_address is None else ip_address
        return Design(project_files(board.name, arch, address, notify), board.clock_hz / 1e6)
    if ip_address is not None:
        raise ArchitectureError("this board has a serial link, and so no IP address")
    return Design(_serial_files(board, arch), CLOCK_HZ / 1e6)


def require_timing(clocks: dict[str, Clock], clock_mhz: float) -> float:
    """Every clock must meet its constraint. Returns what the core's reaches."""
    for name, clock in clocks.items():
        if clock.achieved < clock.constraint:
            raise ArchitectureError(
                f"the design's clock {name} reaches {clock.achieved:.2f} MHz, and needs "
                f"{clock.constraint:.4g}: try another --seed, or a smaller core"
            )
    own = [c.achieved for c in clocks.values() if abs(c.constraint / clock_mhz - 1) < 0.01]
    if not own:
        raise ToolError(f"nextpnr timed no clock at the core's {clock_mhz:g} MHz")
    return round(min(own), 2)


def build_bitstream(
    design: Design, chip: Ecp5, *, seed: int = DEFAULT_SEED, notify: Notify = announce
) -> tuple[bytes, Resources]:
    """The bitstream, and the whole design's resources. Logs stay in the announced folder."""
    kinds = {name: name.rpartition(".")[2] for name in design.files}
    reads = [f"{_READERS[kind]} {name}" for name, kind in kinds.items() if kind in _READERS]
    files = design.files | {"synthesis.ys": "\n".join(reads) + _SCRIPT}
    folder = cache_folder("bitstream") / fingerprint(synthesis.flow(), chip, files)
    report = synthesis.run_yosys(folder, files, notify)
    counts = cells.count("ecp5", report["modules"]["\\top"]["num_cells_by_type"])
    synthesis.require_fit(counts, chip.device)
    settings = f"seed{seed}.config"
    options = ["--package", chip.package, "--speed", chip.speed]
    options += ["--lpf", "top.lpf", "--textcfg", settings]
    clocks = synthesis.run_nextpnr(folder, find_part(chip.device), options, seed, notify)
    fmax_mhz = require_timing(clocks, design.clock_mhz)
    bitstream = folder / f"seed{seed}.bit"
    yowasp.run("ecppack", [settings, bitstream.name], folder, notify)
    return bitstream.read_bytes(), Resources(**counts, fmax_mhz=fmax_mhz, seed=seed)
