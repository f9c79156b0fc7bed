"""Counting a model's cycles on the RTL, with every output checked against the golden model."""

import json
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import workloads

from abmspconv import InferenceSession, compile_model
from abmspconv.runtime.report import Report
from abmspconv_hw.cache import fingerprint
from abmspconv_hw.verilog import generate
from abmspconv_sim.library import SOURCES

RESULTS = workloads.ROOT / "build" / "bench" / "results"


def simulate(path: Path, arch: str, batch: int) -> Report:
    """The report of one batch. It is reused while the Verilog, harness and program are the same."""
    model = compile_model(path, arch=arch, batch=batch)
    key = fingerprint(
        generate(model.architecture).encode(),
        msgspec.msgpack.encode(model.executable()),
        *(source.read_bytes() for source in SOURCES),
    )
    result = RESULTS / f"{path.stem}-{arch}-{batch}-{key}.json"
    if not result.exists():
        (source,) = model.network.inputs
        feed = {source.name: workloads.inputs(batch, source.shape[1:])}
        start = time.process_time()
        with InferenceSession(model) as session:
            outputs = session.run(None, feed)
        report = session.report | {"cpu_seconds": time.process_time() - start}
        np.testing.assert_equal(outputs, InferenceSession(model, backend="golden").run(None, feed))
        RESULTS.mkdir(parents=True, exist_ok=True)
        result.write_text(json.dumps(report))
    report = json.loads(result.read_text())
    print(f"{path.stem} on {arch}, batch {batch}: {report['cycles']:,} cycles", file=sys.stderr)
    return report


def operations(report: Report) -> float:
    """Dense operations a cycle."""
    return report["dense_ops"] / report["cycles"]
