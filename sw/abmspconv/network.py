"""A quantised network in plain terms: what the importer makes, and what everything else reads.

These structures are stored in `.abm` files, so a change to a field is a change of format.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from abmspconv.errors import ModelError


class Value(msgspec.Struct, frozen=True):
    """A graph input or output, or a tensor that layers read or write.

    `shape` is ONNX's, for one sample: the images that the model takes at once, nearly always one.
    It is empty for a graph output whose shape is only known once it runs.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """Channels, height and width of one image."""
        channels, *spatial = self.shape[1:]
        height, width = [1, 1, *spatial][-2:]
        return channels, height, width

    @property
    def is_vector(self) -> bool:
        """Whether an image's part could be one score for each class."""
        return sum(size > 1 for size in self.shape[1:]) == 1


class Layer(msgspec.Struct, kw_only=True):
    """A window sliding over an 8-bit map: the one operation that the core runs.

    Convolutions, fully connected layers, pools and copies all take this form. With `maximum`, the
    output is the largest feature under a non-zero weight instead of the weighted sum. With an
    `addend` of the source's shape and type, the weights are (channels, 2, 1, 1): filter c applies
    its first weight to channel c of the source, and its second to channel c of the addend.
    """

    name: str
    operator: str
    source: Value
    addend: Value | None = None
    target: Value
    # Several layers may fill one target: by channel for a Concat, by area for a padded average.
    origin: tuple[int, int, int] = (0, 0, 0)  # first channel, row and column written
    size: tuple[int, int]  # rows and columns written
    weights: np.ndarray  # int8 or uint8 (filters, channels / groups, height, width)
    weight_zero_points: np.ndarray  # int16 (filters,)
    bias: np.ndarray  # int64 (filters,), in units of input scale x weight scale
    scale: np.ndarray  # float64 (filters,): input scale x weight scale / output scale
    groups: int = 1
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, int] = (0, 0)  # top and left, negative to skip; `size` implies the others
    maximum: bool = False
    input_zero_point: int
    output_zero_point: int
    low: int
    high: int

    @property
    def filters(self) -> int:
        return self.weights.shape[0]

    @property
    def kernel(self) -> tuple[int, int]:
        return self.weights.shape[2], self.weights.shape[3]

    @property
    def weighted(self) -> bool:
        """Whether the weights are the model's own, and so count as operations."""
        return self.operator in ("Conv", "Gemm", "MatMul")

    @property
    def pixels(self) -> int:
        """Outputs of one filter for one image."""
        return math.prod(self.size)

    @property
    def area(self) -> tuple[slice, ...]:
        """The channels, rows and columns of the target that the layer writes."""
        sizes = (self.filters, *self.size)
        return tuple(slice(at, at + size) for at, size in zip(self.origin, sizes, strict=True))

    @property
    def sources(self) -> list[Value]:
        return [self.source] if self.addend is None else [self.source, self.addend]

    @property
    def pad_value(self) -> int:
        return int(np.iinfo(self.source.dtype).min) if self.maximum else self.input_zero_point

    def centred_weights(self, filters: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The weights less their zero points, as int16."""
        return self.weights[filters] - self.weight_zero_points[filters, None, None, None]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the layer's name in any ModelError."""
        try:
            yield
        except ModelError as error:
            raise ModelError(f"layer {self.name!r}: {error}") from None


class CoreStep(msgspec.Struct, tag="core"):
    """Layers that run from one start. `inputs` and `outputs` cross to and from the host."""

    layers: list[Layer]
    inputs: list[Value]
    outputs: list[Value]


class HostStep(msgspec.Struct, tag="host"):
    """A serialised ONNX model that ONNX Runtime runs, a sample at a time."""

    model: bytes


class HostNode(msgspec.Struct, frozen=True):
    name: str
    operator: str
    reason: str


class Network(msgspec.Struct):
    inputs: list[Value]
    outputs: list[Value]
    steps: list[CoreStep | HostStep]
    host_nodes: list[HostNode]

    @property
    def sample_images(self) -> int:
        return self.inputs[0].shape[0]

    def core_steps(self) -> list[CoreStep]:
        return [step for step in self.steps if isinstance(step, CoreStep)]

    def layers(self) -> Iterator[Layer]:
        for step in self.core_steps():
            yield from step.layers
