"""Tensors that are a stored map seen through reshapes and transposes, which move no data."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from abmspconv.importer.graph import Shape
from abmspconv.network import Value


class Rearrangement(NamedTuple):
    """A transpose, or with no `order` a reshape. Either leaves the batch axis alone."""

    node: str
    before: Shape
    after: Shape
    order: Shape | None = None

    @staticmethod
    def transpose(node: str, before: Shape, order: Shape) -> "Rearrangement":
        return Rearrangement(node, before, tuple(before[axis] for axis in order), order)

    def inverse(self) -> "Rearrangement":
        order = self.order and tuple(np.argsort(self.order).tolist())
        return Rearrangement(self.node, self.after, self.before, order)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Rearrange an array whose first axis may have any length."""
        if self.order:
            return array.transpose(self.order)
        return array.reshape(len(array), *self.after[1:])


@dataclass(frozen=True)
class View:
    value: Value
    steps: tuple[Rearrangement, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.steps[-1].after if self.steps else self.value.shape

    def then(self, step: Rearrangement) -> "View":
        if step.before == step.after and step.order in (None, tuple(range(len(step.after)))):
            return self
        if self.steps and self.steps[-1].inverse()[1:] == step[1:]:
            return View(self.value, self.steps[:-1])
        return View(self.value, (*self.steps, step))

    def stored(self, array: np.ndarray) -> np.ndarray:
        """An array that is laid out like the view, laid out like the stored value instead."""
        for step in reversed(self.steps):
            array = step.inverse().apply(array)
        return array

    def matches(self, other: "View") -> bool:
        """Whether both store each element at the same channel, row and column."""
        ranks = (len(self.value.shape), len(other.value.shape))
        if not 2 <= min(ranks) <= max(ranks) <= 4 or self.value.map_shape != other.value.map_shape:
            return False
        if not any(step.order for step in (*self.steps, *other.steps)):
            return True
        places = np.arange(math.prod(self.shape[1:]), dtype=np.int32).reshape(1, *self.shape[1:])
        return np.array_equal(self.stored(places).ravel(), other.stored(places).ravel())

    @property
    def is_map(self) -> bool:
        """Whether the stored value, as it is, holds this tensor channels first."""
        return self.matches(View(Value("", self.shape, self.value.dtype)))
