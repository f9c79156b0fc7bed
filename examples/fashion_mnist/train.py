"""Train, prune and quantise the demo network, and save it with a few test images.

Needs PyTorch and the four Fashion-MNIST files (Debian's `dataset-fashion-mnist`):

    python examples/fashion_mnist/train.py /usr/share/datasets/fashion-mnist

`--dense FILE.onnx` prunes nothing, and writes only that float model, for `abmspconv compress`.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization
from torch import nn
from torch.nn.utils import fusion, prune

HERE = Path(__file__).parent
EPOCHS = 14
DENSE_EPOCHS = 5
PRUNING_EPOCHS = range(2, 9)
BATCH = 128
SHIPPED_IMAGES = 16
# The first and last layers are tiny and sensitive, so they keep more.
SPARSITY = {"conv1": 0.3, "conv2": 0.75, "conv3": 0.8, "fc1": 0.88, "fc2": 0.4}


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1)
        self.conv3 = nn.Conv2d(32, 32, 3, padding=1)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in (16, 32, 32))
        self.pool1 = nn.MaxPool2d(2)
        self.pool2 = nn.MaxPool2d(2)
        self.fc1 = nn.Linear(32 * 7 * 7, 64)
        self.fc2 = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.pool1(self.norms[0](self.conv1(x)).relu())
        x = self.norms[1](self.conv2(x)).relu()
        x = self.pool2(self.norms[2](self.conv3(x)).relu())
        return self.fc2(self.fc1(x.flatten(1)).relu())


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self.feeds = ({"image": batch} for batch in np.array_split(images, 10))

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def load(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images as float32 (N, 1, 28, 28) in 0..1, and labels as uint8 (N,)."""
    pixels = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return images.astype(np.float32) / 255, np.frombuffer(labels, np.uint8, offset=8)


def prune_to(network: Network, progress: float) -> None:
    for name, sparsity in SPARSITY.items():
        layer = getattr(network, name)
        kept = int(layer.weight.count_nonzero())
        wanted = round(layer.weight.numel() * (1 - sparsity * (1 - (1 - progress) ** 3)))
        prune.l1_unstructured(layer, "weight", kept - wanted, importance_scores=layer.weight)


def train(images: torch.Tensor, labels: torch.Tensor, dense: bool) -> Network:
    network = Network()
    epochs = DENSE_EPOCHS if dense else EPOCHS
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = epochs * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for epoch in range(epochs):
        if epoch in PRUNING_EPOCHS and not dense:
            prune_to(network, (PRUNING_EPOCHS.index(epoch) + 1) / len(PRUNING_EPOCHS))
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1} of {epochs}", flush=True)
    if not dense:
        for name in SPARSITY:
            prune.remove(getattr(network, name), "weight")
    network.eval()
    for index, name in enumerate(("conv1", "conv2", "conv3")):
        fused = fusion.fuse_conv_bn_eval(getattr(network, name), network.norms[index])
        setattr(network, name, fused)
        network.norms[index] = nn.Identity()
    return network


def export_float(network: Network, path: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 28, 28),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def export(network: Network, calibration: np.ndarray, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        float_model = Path(folder, "float.onnx")
        export_float(network, float_model)
        quantization.quantize_static(float_model, path, Calibration(calibration))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="folder with the four .gz files")
    parser.add_argument("--dense", type=Path, metavar="FILE.onnx", help="write a dense float model")
    arguments = parser.parse_args()
    dense, path = bool(arguments.dense), arguments.dense or HERE / "model.onnx"
    torch.manual_seed(0)
    images, labels = load(arguments.dataset, "train")
    network = train(torch.from_numpy(images), torch.from_numpy(labels.astype(np.int64)), dense)
    if dense:
        export_float(network, path)
    else:
        export(network, images[:1000], path)

    images, labels = load(arguments.dataset, "t10k")
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"image": images})
    print(f"accuracy on the test images: {np.mean(np.argmax(logits, 1) == labels):.2%}")
    if not dense:
        np.save(HERE / "images.npy", images[:SHIPPED_IMAGES])
        np.save(HERE / "labels.npy", labels[:SHIPPED_IMAGES])


if __name__ == "__main__":
    main()
