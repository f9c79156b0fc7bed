"""Classify Fashion-MNIST test images on the RTL, and check them against the golden model."""

import argparse
import sys
from pathlib import Path

import numpy as np

from abmspconv import AbmError, InferenceSession
from abmspconv_cli import tables
from abmspconv_cli.terminal import notify, progress_bar, table

HERE = Path(__file__).parent
CLASSES = (HERE / "classes.txt").read_text().splitlines()


def demo(arch: str) -> bool:
    feed = {"image": np.load(HERE / "images.npy")}
    labels = np.load(HERE / "labels.npy")
    with InferenceSession(HERE / "model.onnx", arch=arch, notify=notify) as session:
        with progress_bar("Running on the RTL") as progress:
            (logits,) = session.run(None, feed, progress=progress)
    (expected,) = InferenceSession(session.model, backend="golden").run(None, feed)

    predictions = logits.argmax(axis=1)
    equal = (logits == expected).all(axis=1)
    table(
        ["image", "prediction", "label", "golden model"],
        (
            [index, CLASSES[prediction], CLASSES[label], "equal" if same else "DIFFERS"]
            for index, (prediction, label, same) in enumerate(
                zip(predictions, labels, equal, strict=True)
            )
        ),
        text=4,
    )
    print()
    tables.show_cycles(session.report)
    print(f"\n{np.sum(predictions == labels)} of {len(labels)} predictions are right.")
    print(f"{equal.sum()} of {len(equal)} outputs match the golden model bit for bit.")
    return bool(equal.all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="small", help="a preset or a TOML file")
    try:
        if not demo(parser.parse_args().arch):
            sys.exit("error: the RTL differs from the golden model")
    except AbmError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
