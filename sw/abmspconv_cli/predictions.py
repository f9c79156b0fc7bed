"""Showing a classifier's top classes."""

import math
from collections.abc import Sequence

import numpy as np

from abmspconv.errors import InputError
from abmspconv.network import Value
from abmspconv_cli.terminal import say

_UNLABELLED_ROWS = 16


def scores_output(outputs: Sequence[Value], labels: list[str] | None) -> Value | None:
    """The first output that is one score for each class, if there is any."""
    vectors = [value for value in outputs if value.is_vector]
    if labels is None:
        return vectors[0] if vectors else None
    for value in vectors:
        if math.prod(value.shape[1:]) == len(labels):
            return value
    shapes = ", ".join(str(value.shape) for value in outputs)
    raise InputError(f"there are {len(labels)} labels, but the model's output has shape {shapes}")


def show_top(scores: np.ndarray, names: list[str], labels: list[str] | None, top: int) -> None:
    """A line for each image. Without labels, only the first few images get one."""
    shown = len(names) if labels else min(len(names), _UNLABELLED_ROWS)
    rows = scores.reshape(len(scores), -1)[:shown].astype(np.float64)
    for name, row in zip(names, rows, strict=False):
        best = np.argsort(-row, kind="stable")[:top]
        classes = (f"{labels[i] if labels else f'index {i}'} ({row[i]:.4g})" for i in best)
        say(f"{name}: {', '.join(classes)}")
    if shown < len(names):
        say(f"and {len(names) - shown:,} more: --output saves them all")
