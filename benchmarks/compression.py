"""Rewrite one table in docs/compress.md. Cycles are counted on the RTL."""

import argparse
import gzip
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import publish
from onnx import ModelProto, numpy_helper
from PIL import Image

from abmspconv import InferenceSession
from abmspconv.compress import Compressor, Settings
from abmspconv.compress.trade_off import Point, plot
from abmspconv.importer import load_model, quantise

CALIBRATION_PHOTOGRAPHS = (
    "astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "grass.png", "coins.png",
)  # fmt: skip
OTHER_PHOTOGRAPHS = (
    "chelsea.png", "rocket.jpg", "camera.png", "retina.jpg", "hubble_deep_field.jpg", "brick.png",
)  # fmt: skip
CALIBRATION_CROPS, TEST_CROPS = 60, 120
HEADINGS = ("Method", "`--sparsity`", "Zeros", "Accumulates per multiply", "Cycles an image")


def crops(folder: Path, names: Sequence[str], count: int, size: int, seed: int) -> np.ndarray:
    """Random squares of each photograph in turn, as RGB (count, size, size, 3) from 0 to 255."""
    rng, images = np.random.default_rng(seed), []
    for index in range(count):
        image = Image.open(folder / names[index % len(names)]).convert("RGB")
        side = int(min(image.size) * rng.uniform(0.45, 1))
        x, y = rng.integers(np.array(image.size) - side + 1).tolist()
        square = image.crop((x, y, x + side, y + side))
        images.append(square.resize((size, size), Image.Resampling.BILINEAR))
    return np.stack(images)


def photographs(
    folder: Path, size: int, mean: Sequence[float], deviation: Sequence[float], order: list[int]
) -> list[np.ndarray]:
    """Calibration crops, other crops of the same photographs, and crops of other photographs."""
    sets = (
        crops(folder, CALIBRATION_PHOTOGRAPHS, CALIBRATION_CROPS, size, 0),
        crops(folder, CALIBRATION_PHOTOGRAPHS, TEST_CROPS, size, 1),
        crops(folder, OTHER_PHOTOGRAPHS, TEST_CROPS, size, 2),
    )
    scaled = ((images[..., order] - np.array(mean)) / deviation for images in sets)
    return [np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) for images in scaled]


def scores(model: ModelProto, images: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: image[None]})[0] for image in images])


def on_rtl(model: ModelProto, arch: str, images: np.ndarray) -> tuple[int, list[str]]:
    """Cycles an image, and cells for the zeros, accumulates per multiply and those cycles."""
    with InferenceSession(model, arch=arch) as session:
        session.run(None, {session.get_inputs()[0].name: images})
        report = session.report
    cycles = report["cycles"] // len(images)
    zeros = report["zero_weights"] / report["weights"]
    ratio = report["accumulates"] / report["multiplies"]
    return cycles, [f"{zeros:.0%}", f"{ratio:.2f}", f"{cycles:,}"]


def likeness(actual: np.ndarray, expected: np.ndarray) -> str:
    correlation = np.corrcoef(actual.ravel(), expected.ravel())[0, 1]
    return f"{np.mean(actual.argmax(1) == expected.argmax(1)):.0%}, {correlation:.3f}"


def magnitude_pruned(model: ModelProto, sparsity: float, calibration: np.ndarray) -> ModelProto:
    """Each filter less its smallest weights, with nothing made up for, as int8."""
    model = load_model(model)
    names = {node.input[1] for node in model.graph.node if node.op_type in ("Conv", "Gemm")}
    for tensor in model.graph.initializer:
        if tensor.name in names and sparsity:
            weights = numpy_helper.to_array(tensor)
            axes = tuple(range(1, weights.ndim))
            kept = np.abs(weights) > np.quantile(np.abs(weights), sparsity, axes, keepdims=True)
            tensor.CopyFrom(numpy_helper.from_array(weights * kept, tensor.name))
    return quantise(model, {model.graph.input[0].name: calibration})


def variants(
    model: ModelProto, calibration: np.ndarray, arch: str, sparsities: Sequence[float]
) -> list[tuple[str, float, ModelProto]]:
    """Plain int8, then the compressed and the magnitude-pruned model at each sparsity."""
    made = [("plain int8", 0.0, magnitude_pruned(model, 0, calibration))]
    # One image stands in as test data, so that none of the calibration data is held out.
    with Compressor(model, calibration, arch=arch, test=calibration[:1]) as compressor:
        for sparsity in sparsities:
            start = time.process_time()
            made.append(("compress", sparsity, compressor.run(Settings(sparsity=sparsity)).model))
            print(f"sparsity {sparsity}: {time.process_time() - start:.0f} s of CPU", flush=True)
    return made + [
        ("magnitude", s, magnitude_pruned(model, s, calibration)) for s in sparsities if s
    ]


def on_photographs(
    name: str, model: ModelProto, sets: list[np.ndarray], arch: str, sparsities: Sequence[float]
) -> None:
    calibration, *tests = sets
    expected, rows = [scores(model, images) for images in tests], []
    for method, sparsity, variant in variants(model, calibration, arch, sparsities):
        alike = (likeness(scores(variant, x), y) for x, y in zip(tests, expected, strict=True))
        rows.append([method, f"{sparsity:g}", *on_rtl(variant, arch, calibration[:1])[1], *alike])
    publish.table("compress.md", name, [*HEADINGS, "Held-out crops", "Other photographs"], rows)


def fashion(model: ModelProto, folder: Path) -> None:
    def load(name: str, offset: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=offset)

    train, test = (
        load(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[:count] / np.float32(255)
        for split, count in (("train", 1000), ("t10k", None))
    )
    labels = load("t10k-labels-idx1-ubyte.gz", 8)
    rows = [["float", *[""] * 4, f"{np.mean(scores(model, test).argmax(1) == labels):.2%}"]]
    series: dict[str, list[Point]] = {}
    for method, sparsity, variant in variants(model, train, "small", (0, 0.5, 0.7, 0.8, 0.9)):
        accuracy = float(np.mean(scores(variant, test).argmax(1) == labels))
        cycles, cells = on_rtl(variant, "small", test[:8])
        rows.append([method, f"{sparsity:g}", *cells, f"{accuracy:.2%}"])
        label = "" if method == "plain int8" else f"{sparsity:g}"
        series.setdefault(method, []).append((label, cycles, accuracy))
    publish.table("compress.md", "fashion", [*HEADINGS, "Accuracy"], rows)
    picture = plot(series, "cycles an image on the RTL", "test accuracy", "png")
    (publish.CHARTS / "compress.png").write_bytes(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=("fashion", "squeezenet", "resnet18"))
    parser.add_argument("model", type=Path, help="the float model")
    parser.add_argument("data", type=Path, help="Fashion-MNIST's folder, or scikit-image's data")
    arguments = parser.parse_args()
    name, model, folder = arguments.network, onnx.load(arguments.model), arguments.data
    if name == "fashion":
        fashion(model, folder)
    elif name == "squeezenet":
        sets = photographs(folder, 227, (104, 117, 123), (1, 1, 1), [2, 1, 0])
        on_photographs(name, model, sets, "paper", (0,))
    else:
        mean, deviation = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
        sets = photographs(folder, 224, mean, deviation, [0, 1, 2])
        on_photographs(name, model, sets, "ecp5-85", (0.3, 0.5, 0.7))


if __name__ == "__main__":
    main()
