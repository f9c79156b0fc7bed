"""Rewrite the table in docs/compress.md.

Compressed models and their accuracies are kept in build/bench/compressed, so that a second run
only compiles them. Delete a network's files there to compress it again.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import onnx
import publish
import workloads
from measure import simulate

from abmspconv import Preprocessing, compile_model
from abmspconv.compress import Compressor, Settings
from abmspconv.importer import load_graph
from abmspconv.quantise.pipeline import outline

KEPT = workloads.ROOT / "build" / "bench" / "compressed"
ARCH = "ecp5-85"
IMAGENET = Preprocessing(
    crop=224, mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375)
)


class Case(NamedTuple):
    title: str
    path: Callable[[], Path]
    requests: tuple[dict[str, float], ...]
    preprocessing: Preprocessing = IMAGENET
    classifies: bool = True


CASES = {
    "resnet18": Case(
        "ResNet-18",
        partial(workloads.exported, "resnet18"),
        ({"sparsity": 0.7}, {"sparsity": 0.5}, {"speedup": 3}),
    ),
    "resnet50": Case("ResNet-50", partial(workloads.exported, "resnet50"), ({"sparsity": 0.6},)),
    "mobilenetv2": Case(
        "MobileNetV2",
        partial(workloads.exported, "mobilenetv2_100"),
        ({"sparsity": 0.3}, {"sparsity": 0.5}),
    ),
    "squeezenet": Case(
        "SqueezeNet, pruned by its authors",
        partial(workloads.published, "squeezenet_pruned_float"),
        ({},),
        Preprocessing(crop=227, mean=(104, 117, 123), channel_order="bgr"),
    ),
    "yolov8n": Case(
        "YOLOv8n, seeded weights",
        partial(workloads.published, "yolov8n_seeded_float"),
        ({"sparsity": 0.3},),
        Preprocessing(scale=1 / 255),
        classifies=False,
    ),
}


def compressor(case: Case) -> Compressor:
    """Every second photograph calibrates, and the others judge."""
    if not (files := sorted(workloads.PHOTOS.glob("*.jpg"))):
        raise SystemExit("set PHOTOS to a folder of ImageNet photographs, named like 007_cock.jpg")
    labels = [int(path.name.split("_")[0]) for path in files[1::2]] if case.classifies else None
    options = {"preprocessing": case.preprocessing, "labels": labels, "accept_loss": True}
    return Compressor(case.path(), files[::2], test=files[1::2], arch=ARCH, batch=1, **options)


def compressed(name: str, *, missing: bool = True) -> list[tuple[str, Path, dict]]:
    """For each request: its options, the model, and the report with the CPU time that it took.

    Those that are not kept are compressed if `missing`, and otherwise left out.
    """
    case, made = CASES[name], []
    prepared = cache(partial(compressor, case))
    for request in case.requests:
        options = " ".join(f"--{key} {value:g}" for key, value in request.items())
        path = KEPT / f"{name}{options.replace(' ', '')}.onnx"
        kept = KEPT / f"{path.stem}.json"
        if not kept.exists():
            if not missing:
                continue
            start = time.process_time()
            result = prepared().run(Settings(**request))
            result.save(path)
            kept.write_text(json.dumps(result.report | {"seconds": time.process_time() - start}))
        made.append((options, path, json.loads(kept.read_text())))
    return made


def cycles(path: Path, on_rtl: bool) -> int:
    if on_rtl:
        return simulate(path, ARCH, 1)["cycles"]
    return compile_model(path, arch=ARCH, batch=1).executable().predicted_cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rtl", action="store_true", help="count cycles on the RTL")
    parser.add_argument("--kept", action="store_true", help="compress nothing; show what is kept")
    parser.add_argument("--only", choices=CASES, help="compress one network, and write no table")
    arguments = parser.parse_args()
    KEPT.mkdir(parents=True, exist_ok=True)
    if arguments.only:
        compressed(arguments.only)
        return
    rows = []
    for name, case in CASES.items():
        if not (made := compressed(name, missing=not arguments.kept)):
            rows.append([case.title, "not measured", *[""] * 6])
            continue
        onnx.save(outline(load_graph(case.path())).to_model(), plain := KEPT / "plain.onnx")
        before = cycles(plain, arguments.rtl)
        for options, path, report in sorted(made, key=lambda each: each[2]["after"]["zeros"]):
            after, count = report["after"], cycles(path, arguments.rtl)
            quality = ["", ""]
            if case.classifies:
                top1 = f"{100 * after['float_accuracy']:.1f} > {100 * after['accuracy']:.1f}"
                quality = [top1, f"{after['agreement']:.0%}"]
            cost = [f"{after['zeros']:.0%}", count, f"{before / count:.2f}"]
            error = f"{after['output_error']:.0%}"
            rows.append([case.title, options and f"`{options}`", *cost, *quality, error])
    counted = "Cycles on the RTL" if arguments.rtl else "Predicted cycles"
    headings = ["Network", "Request", "Zeros", counted, "Speed-up"]
    publish.table("compress.md", "results", [*headings, "Top-1", "Agreement", "Error"], rows)


if __name__ == "__main__":
    main()
