"""Counting a model's cycles on the RTL, with every output checked against the golden model."""

import sys
from pathlib import Path

import workloads

from abmspconv import compile_model
from abmspconv.runtime.report import Report
from abmspconv.spec.architecture import Architecture
from abmspconv_sim.jobs import run_jobs, simulation


def simulate(path: Path, arch: str | Architecture, batch: int) -> Report:
    """The report of one batch. It is reused while the Verilog and the program are the same."""
    model = compile_model(path, arch=arch, batch=batch)
    (source,) = model.network.inputs
    feed = {source.name: workloads.inputs(batch, source.shape[1:]).astype(source.dtype)}
    (report,) = run_jobs([simulation(model, feed)])
    print(f"{path.stem} on {arch}, batch {batch}: {report['cycles']:,} cycles", file=sys.stderr)
    return report


def operations(report: Report) -> float:
    """Dense operations a cycle."""
    return report["dense_ops"] / report["cycles"]
