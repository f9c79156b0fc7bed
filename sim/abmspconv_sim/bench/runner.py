"""Builds a design under Verilator and runs a module's cocotb tests on it."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cocotb_tools.config
import msgspec
from amaranth.lib.wiring import Component
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from abmspconv.errors import ToolError
from abmspconv.spec.architecture import Architecture
from abmspconv_hw.cache import announce, cached, fingerprint
from abmspconv_hw.verilog import DEFAULT_MODULE, declared_ports, generate
from abmspconv_sim import toolchain

PARAMETERS_VARIABLE = "ABMSPCONV_BENCH_PARAMETERS"
WAVES_FOLDER = Path("build", "waves")
MAIN = cocotb_tools.config.share_dir / "lib" / "verilator" / "verilator.cpp"


def run_bench(
    design: Component | Architecture,
    test_module: str | Path,
    *,
    parameters: Any = None,
    tests: str | None = None,
    seed: int = 1,
) -> None:
    """Run the cocotb tests in the file `test_module`, usually `__file__`; raise if any fails.

    `parameters` is anything that msgspec can encode, and reaches them by `bench_parameters`.
    `tests` is a regular expression that picks some. Only the design's ports are visible, and its
    memories power up random. With WAVES=1 in the environment, a VCD file goes to build/waves/.
    """
    waves = os.environ.get("WAVES", "0") not in ("", "0")
    module = Path(test_module).resolve()
    plusargs = ["+verilator+rand+reset+2", f"+verilator+seed+{seed + 1}"]
    test_args = []
    if waves:
        name = os.environ.get("PYTEST_CURRENT_TEST", module.stem).split("/")[-1].split(" ")[0]
        WAVES_FOLDER.mkdir(parents=True, exist_ok=True)
        waveform = WAVES_FOLDER.resolve() / (re.sub(r"\W+", "_", name).strip("_") + ".vcd")
        test_args = ["--trace", "--trace-file", str(waveform)]
        announce(f"Writing {waveform}")

    with tempfile.TemporaryDirectory() as scratch, _importable(module.parent):
        results = Path(scratch, "results.xml")
        # The runner exits on a failure under pytest, and ignores it elsewhere.
        with contextlib.suppress(SystemExit):
            get_runner("verilator").test(
                module.stem,
                DEFAULT_MODULE,
                hdl_toplevel_lang="verilog",
                build_dir=_build(generate(design), waves),
                test_dir=scratch,
                results_xml=str(results),
                seed=seed,
                test_filter=tests,
                test_args=test_args,
                plusargs=plusargs,
                extra_env={PARAMETERS_VARIABLE: msgspec.json.encode(parameters).decode()},
            )
        total, failed = get_results(results) if results.exists() else (0, 0)
    if failed or not total:
        outcome = (
            f"{failed} of {total} cocotb tests failed" if failed else "no cocotb test finished"
        )
        raise ToolError(f"{module.name}: {outcome}; the simulator's output says why")


def bench_parameters(kind: Any = Any) -> Any:
    """Inside a cocotb test: the `parameters` of `run_bench`, decoded as the type `kind`."""
    return msgspec.json.decode(os.environ[PARAMETERS_VARIABLE], type=kind)


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """cocotb gives the simulator this process's import path."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _build(verilog: str, waves: bool) -> Path:
    libraries = shlex.quote(str(cocotb_tools.config.libs_dir))
    options = ["--vpi", "--x-initial", "unique", *(["--trace"] if waves else [])]
    options += ["-LDFLAGS", f"-Wl,-rpath,{libraries} -L{libraries} -lcocotbvpi_verilator"]
    # Exposing every signal, as cocotb's own build does, is several times slower to compile.
    visible = "".join(
        f'public_flat_rw -module "{DEFAULT_MODULE}" -var "{name}"\n'
        for name, _, _ in declared_ports(verilog, DEFAULT_MODULE)
    )
    source = f"`verilator_config\n{visible}`verilog\n{verilog}"
    return cached(
        "bench",
        fingerprint(source.encode(), options, MAIN.read_bytes()),
        lambda folder: toolchain.build(
            source, folder / DEFAULT_MODULE, sources=[MAIN], options=options, optimisation="-O0"
        ),
    )
