"""Area from Yosys, and the clock from nextpnr after routing."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock

from abmspconv.errors import ArchitectureError
from abmspconv.spec.architecture import Architecture
from abmspconv.spec.devices import Part, find_part
from abmspconv_hw.flow import netlist, pinless, yowasp
from abmspconv_hw.flow.cache import Notify, announce, cache_folder, fingerprint
from abmspconv_hw.flow.verilog import DEFAULT_MODULE, generate

DEFAULT_SEED = 1
"""The placer's seed for the published clocks."""
MAX_SEED = (1 << 31) - 1
TARGET_MHZ = 150
ALONE_OPTIONS = ("--package", "CABGA381", "--speed", "8", "--freq", str(TARGET_MHZ))
"""For routing a core on its own."""
PLACER_OPTIONS = ("--placer", "static")
"""On a full chip the default placer needs nearly twice the wire, and the router then stalls."""

KEEP_FOR_LUT4 = "setattr -mod -set keep_hierarchy 1 A:lut4_boundary"
ABSORB_KEPT = f"setattr -mod -unset keep_hierarchy {DEFAULT_MODULE}.*; flatten"
"""Once optimisation is over, kept submodules join the core, to be routed with it."""

SYNTH_XC7 = f"synth_xilinx -family xc7 -top {DEFAULT_MODULE} -noiopad -noclkbuf"
# The counts are written last, so their file marks a finished synthesis.
FINISH = "write_json netlist.json; tee -q -o counts.json stat -json"
SCRIPTS = {
    "xc7": f"read_verilog design.v; {SYNTH_XC7} -flatten; {FINISH}",
    "ecp5": f"""
        read_verilog design.v pinless.v
        hierarchy -top {pinless.TOP}
        setattr -mod -set keep_hierarchy 1 {DEFAULT_MODULE}
        {KEEP_FOR_LUT4}
        synth_ecp5 -top {pinless.TOP} -nowidelut -run :check
        {ABSORB_KEPT}
        hierarchy -check
        blackbox =A:whitebox
        {FINISH}
    """,
}
UNFLATTENED = {
    "xc7": f"read_verilog design.v; {SYNTH_XC7}; {FINISH}",
    "ecp5": f"""
        read_verilog design.v
        synth_ecp5 -top {DEFAULT_MODULE} -noflatten -nowidelut -run :check
        blackbox =A:whitebox
        {FINISH}
    """,
}


class Resources(msgspec.Struct, frozen=True, kw_only=True):
    luts: int  # with those that carry chains and LUT RAM occupy
    flip_flops: int
    multipliers: int
    brams: int  # 18-kbit blocks
    fmax_mhz: float | None = None
    seed: int | None = None


class Clock(msgspec.Struct, frozen=True):
    """In MHz."""

    achieved: float
    constraint: float


def synthesise(
    architecture: Architecture,
    *,
    route: bool = False,
    seed: int | None = None,
    notify: Notify = announce,
) -> Resources:
    """Count the core's resources on its device, and with `route` find its clock.

    Netlists, logs and nextpnr's report stay in the folder that `notify` is told of, and are
    reused while the Verilog, the options and the tools are the same.
    """
    _check(architecture.device, route, seed)
    verilog = generate(architecture)
    return synthesise_verilog(verilog, architecture.device, route=route, seed=seed, notify=notify)


def synthesise_verilog(
    verilog: str,
    device: str,
    *,
    route: bool = False,
    seed: int | None = None,
    notify: Notify = announce,
) -> Resources:
    """The same for `generate(component)`, so that one block can be tuned on its own."""
    part = _check(device, route, seed)
    folder, counts = synthesise_netlist(verilog, device, notify)
    if not route:
        return Resources(**counts)
    require_fit(counts, device)
    seed = DEFAULT_SEED if seed is None else seed
    clocks = run_nextpnr(folder, part, ALONE_OPTIONS, seed, notify)
    slowest = min(clock.achieved for clock in clocks.values())
    return Resources(**counts, fmax_mhz=round(slowest, 2), seed=seed)


def module_areas(architecture: Architecture, notify: Notify = announce) -> dict[str, netlist.Area]:
    """Each module mapped on its own. Nothing is merged across ports, so the total is too high."""
    return _synthesise(generate(architecture), architecture.device, UNFLATTENED, notify)[1]


def synthesise_netlist(verilog: str, device: str, notify: Notify) -> tuple[Path, dict[str, int]]:
    """Yosys's folder, which has netlist.json, and the count of each resource."""
    folder, areas = _synthesise(verilog, device, SCRIPTS, notify)
    return folder, netlist.total(areas)


def _synthesise(
    verilog: str, device: str, scripts: dict[str, str], notify: Notify
) -> tuple[Path, dict[str, netlist.Area]]:
    family = find_part(device).family
    inputs = {
        "design.v": verilog,
        "pinless.v": pinless.wrap(verilog, DEFAULT_MODULE),
        "synthesis.ys": scripts[family],
    }
    key = fingerprint(yowasp.version("yosys"), *(text.encode() for text in inputs.values()))
    folder = cache_folder("synthesis") / f"{family}-{key}"
    run_yosys(folder, inputs, notify)
    return folder, netlist.areas(folder / "netlist.json", family, DEFAULT_MODULE)


def run_yosys(folder: Path, inputs: dict[str, str], notify: Notify) -> dict:
    """Run the input named synthesis.ys, unless that is done, and return its counts.json."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "yosys.lock"):
        report = _finished(folder / "counts.json")
        notify(f"{'Reusing the synthesis' if report else 'Synthesising'} in {folder}")
        if report is None:
            for name, text in inputs.items():
                (folder / name).write_text(text)
            yowasp.run("yosys", ["-q", "-l", "yosys.log", "synthesis.ys"], folder, notify)
            report = json.loads((folder / "counts.json").read_text())
    return report


def require_fit(counts: dict[str, int], device: str) -> None:
    part = find_part(device)
    if excess := [
        f"{used} {resource} of {getattr(part, resource)}"
        for resource, used in counts.items()
        if used > getattr(part, resource)
    ]:
        raise ArchitectureError(f"the core does not fit the {device}: it needs {', '.join(excess)}")


def flow() -> str:
    """Names the tools and options that every result depends on."""
    siting = Path(__file__).with_name("floorplan.py").read_bytes()
    return fingerprint(
        SCRIPTS, ALONE_OPTIONS, PLACER_OPTIONS, siting, *map(yowasp.version, yowasp.PACKAGES)
    )


def _check(device: str, route: bool, seed: int | None) -> Part:
    part = find_part(device)
    if route and part.nextpnr_option is None:
        raise ArchitectureError(f"{device} can be counted but not routed: only ECP5 devices can")
    if seed is not None and not 0 <= seed <= MAX_SEED:
        raise ArchitectureError(f"the seed is {seed}, but must be from 0 to {MAX_SEED}")
    return part


def _finished(report: Path) -> dict | None:
    """A tool's JSON report, unless the tool has not run or was stopped part of the way."""
    try:
        return json.loads(report.read_text())
    except FileNotFoundError, json.JSONDecodeError:
        return None


def _sited(folder: Path, name: str, part: Part, seed: int) -> str:
    """The name of the netlist to route: a copy with its RAMs' sites fixed, if they need that."""
    # It needs SciPy, which only the `synth` extra installs.
    from abmspconv_hw.flow.floorplan import DIE_85F, fix_sites

    if not str(part.nextpnr_option).endswith("85k"):
        return "netlist.json"
    fixed = fix_sites(folder / "netlist.json", folder / name, DIE_85F, seed)
    return name if fixed else "netlist.json"


def run_nextpnr(
    folder: Path, part: Part, own: Sequence[str], seed: int, notify: Notify
) -> dict[str, Clock]:
    """Route the folder's netlist.json, unless that is done, and return its clocks by name."""
    options = [str(part.nextpnr_option), *own, *PLACER_OPTIONS, "--seed", str(seed)]
    name = f"route-seed{seed}-{fingerprint(flow(), options)[:8]}"
    log, result = folder / f"{name}.log", folder / f"{name}.json"
    with FileLock(folder / f"{name}.lock"):
        report = _finished(result)
        notify(
            f"{'Reusing the route' if report else 'Routing, which can take half an hour,'} in {log}"
        )
        if report is None:
            source = _sited(folder, f"{name}-netlist.json", part, seed)
            options += ["--json", source, "--report", result.name, "--timing-allow-fail"]
            options += ["--detailed-timing-report"]
            yowasp.run("nextpnr_ecp5", ["-q", "-l", log.name, *options], folder, notify)
            report = json.loads(result.read_text())
    return msgspec.convert(report["fmax"], dict[str, Clock])
