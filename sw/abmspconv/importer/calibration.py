"""Quantising a float model with ONNX Runtime's quantiser."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto

from abmspconv.errors import InputError, ModelError
from abmspconv.importer.evaluation import open_session, refusal
from abmspconv.importer.graph import CONVERSIONS, Graph
from abmspconv.importer.inputs import fixed_inputs
from abmspconv.importer.lowering import CORE_OPERATORS
from abmspconv.network import Value

_QUANTISED = CONVERSIONS | {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}


def is_quantised(graph: Graph) -> bool:
    if any(n.op_type in _QUANTISED or n.op_type.startswith("QLinear") for n in graph.nodes):
        return True
    return not any(graph.dtype(n.output[0]).startswith("float") for n in graph.nodes)


def _checked(value: Value, calibration: dict[str, np.ndarray]) -> np.ndarray:
    if value.name not in calibration:
        raise InputError(f"the calibration data has nothing for input '{value.name}'")
    array = np.asarray(calibration[value.name])
    label = f"the calibration data for '{value.name}'"
    if array.ndim != len(value.shape) or array.shape[1:] != value.shape[1:] or not len(array):
        expected = ", ".join(map(str, ("images", *value.shape[1:])))
        raise InputError(f"{label} has shape {array.shape}, but must be ({expected})")
    if not np.can_cast(array.dtype, value.dtype, "same_kind"):
        raise InputError(f"{label} is {array.dtype}, but must be {value.dtype}")
    if not np.isfinite(array).all():
        raise InputError(f"{label} holds NaN or an infinity")
    return array


class _Samples:
    """The quantiser's reader. A last, short batch is filled from the first images."""

    def __init__(self, inputs: list[Value], calibration: dict[str, np.ndarray]) -> None:
        arrays = {value: _checked(value, calibration) for value in inputs}
        counts = {len(array) for array in arrays.values()}
        if len(counts) > 1:
            raise InputError(f"the calibration inputs differ in length: {sorted(counts)}")
        count, batch = counts.pop(), inputs[0].shape[0]
        self._feeds = (
            {
                value.name: array[np.arange(start, start + batch) % count].astype(value.dtype)
                for value, array in arrays.items()
            }
            for start in range(0, count, batch)
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs advice that does not apply, and sets up the root logger to do so."""
    root, handler, disabled = (
        logging.getLogger(),
        logging.NullHandler(),
        logging.root.manager.disable,
    )
    root.addHandler(handler)
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)
        root.removeHandler(handler)


def quantise(model: ModelProto, calibration: dict[str, np.ndarray]) -> ModelProto:
    """A float model from `load_model` as int8 QDQ, with a weight scale for each filter.

    Zero weights stay zero, and a filter's equal weights stay equal. Operators that the core cannot
    run stay in float. `calibration` holds sample inputs by name, batch first.
    """
    from onnxruntime import quantization

    samples = _Samples(fixed_inputs(model, None), calibration)
    if any(t.data_type in (t.FLOAT16, t.BFLOAT16, t.DOUBLE) for t in model.graph.initializer):
        raise ModelError("only float32 models can be quantised: export this one in float32")
    with tempfile.TemporaryDirectory() as folder, _quiet(), refusal("the float model"):
        simplified, quantised = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        # This folds BatchNormalization and biases into the weights, which saves a rounding each.
        open_session(model, simplified)
        quantization.quantize_static(
            simplified,
            quantised,
            samples,  # type: ignore[arg-type]
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=sorted(CORE_OPERATORS),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"ForceQuantizeNoInputCheck": True},
        )
        result = onnx.load(quantised)
    domains = {"", *(entry.domain for entry in model.opset_import)}
    domains.update(node.domain for node in result.graph.node)
    opsets = [entry for entry in result.opset_import if entry.domain in domains]
    result.ClearField("opset_import")
    result.opset_import.extend(opsets)
    return result
