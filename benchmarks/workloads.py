"""The benchmark networks: built in float, pruned by magnitude, and quantised by ONNX Runtime."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from PIL import Image
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "build" / "bench" / "models"
PHOTOGRAPH = ROOT / "examples" / "resnet18" / "chelsea.png"
DEMO = ROOT / "examples" / "fashion_mnist" / "model.onnx"
PUBLISHED = Path(os.environ.get("MODELS", ROOT.parent / "shared" / "models"))
VGG16_KEPT = (58, 22, 34, 36, 53, 24, 42, 32, 27, 34, 35, 29, 36, 4, 4, 23)
"""Percent of each layer's weights, from Deep Compression."""
ALEXNET_KEPT = (84, 38, 35, 37, 37, 9, 9, 25)


def published(name: str) -> Path:
    """Somebody else's model, which the repository does not hold."""
    path = PUBLISHED / f"{name}.onnx"
    if not path.exists():
        raise SystemExit(f"{path} is missing: set MODELS to the folder that holds it")
    return path


def crops(count: int, size: int) -> np.ndarray:
    """Seeded crops of a photograph, as float32 (count, 3, size, size) with ImageNet's scaling."""
    photograph = np.asarray(Image.open(PHOTOGRAPH).convert("RGB"), np.float32) / 255
    photograph = (photograph - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    corners = np.random.default_rng(0).integers(
        np.array(photograph.shape[:2]) - size, size=(count, 2)
    )
    images = [photograph[y : y + size, x : x + size].transpose(2, 0, 1) for y, x in corners]
    return np.stack(images).astype(np.float32)


def noise(count: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random((count, *shape), np.float32)


def inputs(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Photographs where a model can take them. No cycle count depends on the data."""
    return crops(count, shape[1]) if shape[0] == 3 else noise(count, shape)


class Chain:
    """A float network in which each node feeds the next."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, name: str, *constants: np.ndarray, **attributes: object) -> None:
        names = [f"{name}.{index}" for index in range(len(constants))]
        self.constants += map(numpy_helper.from_array, constants, names)
        source = self.nodes[-1].output[0] if self.nodes else "input"
        self.nodes.append(
            helper.make_node(operator, [source, *names], [f"{name}.out"], name, **attributes)
        )

    def layer(
        self,
        name: str,
        weights: np.ndarray,
        bias: np.ndarray,
        kept: float,
        *,
        relu: bool = True,
        **attributes: object,
    ) -> None:
        magnitudes = np.abs(weights)
        weights = np.where(magnitudes >= np.percentile(magnitudes, 100 - kept), weights, 0)
        if weights.ndim == 2:
            self.add("Gemm", name, weights, bias, transB=1)
        else:
            self.add("Conv", name, weights, bias, **attributes)
        if relu:
            self.add("Relu", f"{name}.relu")

    def quantise(self, path: Path, images: np.ndarray, per_channel: bool) -> None:
        source = helper.make_tensor_value_info(
            "input", onnx.TensorProto.FLOAT, (1, *images.shape[1:])
        )
        target = helper.make_tensor_value_info(
            self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None
        )
        graph = helper.make_graph(self.nodes, path.stem, [source], [target], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        feeds = ({"input": image[None]} for image in images)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict | None:
                return next(feeds, None)

        logging.disable(logging.WARNING)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            quantization.quantize_static(model, draft, Reader(), per_channel=per_channel)
            draft.replace(path)


def _cached(name: str, build: Callable[[], Chain], images: np.ndarray, per_channel: bool) -> Path:
    path = MODELS / f"{name}-per-{'channel' if per_channel else 'tensor'}.onnx"
    if not path.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        build().quantise(path, images, per_channel)
    return path


def _gaussian(rng: np.random.Generator, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    weights = rng.standard_normal(shape, np.float32) * float(np.sqrt(2 / np.prod(shape[1:])))
    return weights, np.zeros(shape[0], np.float32)


def vgg16(per_channel: bool = False) -> Path:
    def build() -> Chain:
        trained = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
        chain, kept = Chain(), iter(VGG16_KEPT)
        stages = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
        for stage, members in enumerate(stages, 1):
            for place, member in enumerate(members, 1):
                weights, bias = (
                    trained[f"features.{member}.{part}"] for part in ("weight", "bias")
                )
                chain.layer(f"conv{stage}_{place}", weights, bias, next(kept), pads=[1] * 4)
            chain.add("MaxPool", f"pool{stage}", kernel_shape=[2, 2], strides=[2, 2])
        chain.add("Flatten", "flatten")
        for number, key in enumerate(("pre_logits.fc1", "pre_logits.fc2", "head.fc"), 6):
            weights, bias = trained[f"{key}.weight"], trained[f"{key}.bias"]
            chain.layer(
                f"fc{number}", weights.reshape(len(bias), -1), bias, next(kept), relu=number < 8
            )
        return chain

    return _cached("vgg16", build, crops(4, 224), per_channel)


def alexnet() -> Path:
    """The original, with its two groups and its LRN layers."""

    def build() -> Chain:
        rng, chain, kept = np.random.default_rng(0), Chain(), iter(ALEXNET_KEPT)
        convolutions = (
            ((96, 3, 11, 11), {"strides": [4, 4]}),
            ((256, 48, 5, 5), {"pads": [2] * 4, "group": 2}),
            ((384, 256, 3, 3), {"pads": [1] * 4}),
            ((384, 192, 3, 3), {"pads": [1] * 4, "group": 2}),
            ((256, 192, 3, 3), {"pads": [1] * 4, "group": 2}),
        )
        for number, (shape, attributes) in enumerate(convolutions, 1):
            chain.layer(f"conv{number}", *_gaussian(rng, *shape), next(kept), **attributes)
            if number <= 2:
                chain.add("LRN", f"norm{number}", size=5)
            if number in (1, 2, 5):
                chain.add("MaxPool", f"pool{number}", kernel_shape=[3, 3], strides=[2, 2])
        chain.add("Flatten", "flatten")
        for number, shape in enumerate(((4096, 9216), (4096, 4096), (1000, 4096)), 6):
            chain.layer(f"fc{number}", *_gaussian(rng, *shape), next(kept), relu=number < 8)
        return chain

    return _cached("alexnet", build, crops(4, 227), False)


def convolution(channels: int, size: int, zeros: int) -> Path:
    """One 3 x 3 layer of Gaussian weights, with per-channel scales and `zeros` percent zeros."""

    def build() -> Chain:
        chain = Chain()
        weights = _gaussian(np.random.default_rng(0), channels, channels, 3, 3)
        chain.layer("conv", *weights, 100 - zeros, pads=[1] * 4)
        return chain

    return _cached(f"conv-{channels}x{size}-{zeros}", build, noise(2, (channels, size, size)), True)


def uneven() -> Path:
    """One 3 x 3 layer whose filters keep from 2% to all of their weights."""

    def build() -> Chain:
        rng, chain = np.random.default_rng(0), Chain()
        weights, bias = _gaussian(rng, 336, 128, 3, 3)
        density = np.exp(rng.uniform(np.log(0.02), 0, len(weights)))[:, None, None, None]
        # Few distinct values, so that the scheduler and not the multiplier is what is measured.
        levels = np.sign(weights) * np.ceil(np.abs(weights) / weights.std()) / 64
        chain.layer(
            "conv",
            (levels * (rng.random(weights.shape) < density)).astype(np.float32),
            bias,
            100,
            pads=[1] * 4,
        )
        return chain

    return _cached("uneven", build, noise(2, (128, 28, 28)), False)
