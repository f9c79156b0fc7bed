"""ONNX models on the simulated Verilog, against the golden model and ONNX Runtime."""

import numpy as np
import pytest

from abmspconv import InferenceSession, compare_layers
from abmspconv.compiler.fusion import fuse
from support.onnx_models import Builder, random_feeds, random_layer, reference, shared_model


def assert_every_layer_agrees(model, images=2):
    with InferenceSession(model) as session:
        assert compare_layers(session, random_feeds(model, images)).first_difference is None
        assert session.report["host_nodes"] == []


@pytest.mark.parametrize("seed", range(60))
def test_random_onnx_layers(seed):
    assert_every_layer_agrees(random_layer(seed))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_branches_joined_by_concat_and_add(axis):
    b = Builder()
    x = b.conv(b.input((3, 7, 5)), 4, (3, 3), pads=[1, 1, 1, 1], activation="Relu6")
    left, right = b.conv(x, 4, (1, 1)), b.add(x, b.conv(x, 4, (3, 3), pads=[1] * 4, group=4))
    joined = b.concat(left, right, x, axis=axis, like=left)
    assert_every_layer_agrees(b.model(joined, b.op("GlobalAveragePool", joined)), images=3)


@pytest.mark.parametrize("images", [1, 3])
@pytest.mark.parametrize(
    ("kind", "kernel", "strides"),
    [
        ("max_pool", (3, 3), (2, 2)),
        ("max_pool", (2, 2), (2, 2)),
        ("max_pool", (5, 3), (3, 3)),
        ("average_pool", (3, 3), (2, 2)),
        ("average_pool", (12, 12), (12, 12)),
    ],
)
def test_a_pool_of_a_concat_is_shared_out_among_its_writers(kind, kernel, strides, images):
    b = Builder()
    x = b.input((4, 12, 12), zero_point=0)
    left = b.conv(x, 9, (1, 1))
    others = (b.conv(x, filters, (3, 3), pads=[1] * 4, like=left) for filters in (1, 6))
    model = b.model(getattr(b, kind)(b.concat(left, *others, like=left), kernel, strides=strides))
    feeds = random_feeds(model, images)
    with InferenceSession(model) as session:
        outputs = session.run(None, feeds)
    np.testing.assert_equal(outputs, InferenceSession(model, backend="golden").run(None, feeds))
    (step,) = session.model.network.core_steps()
    assert [stage.producer.filters for stage in fuse(step)] == [9, 9, 1, 1, 6, 6]
    report = session.report
    assert report["predicted_cycles"] == session.model.executable(images).predicted_cycles
    assert 0 <= report["cycles"] - sum(row["cycles"] for row in report["layers"]) < 100


@pytest.mark.parametrize(
    "name", ["resnet8_int8", "kws_int8", "vww_int8", "ad01_int8", "mnist_float", "resnet8_float"]
)
def test_published_models(name):
    path = shared_model(name)
    feeds = random_feeds(path)
    calibration = random_feeds(path, 8) if name.endswith("float") else None
    with InferenceSession(path, calibration=calibration) as session:
        outputs = session.run(None, feeds)
    golden = InferenceSession(session.model, backend="golden").run(None, feeds)
    np.testing.assert_equal(outputs, golden)
    (expected,) = reference(path, feeds).values()
    assert np.corrcoef(outputs[0].ravel(), expected.ravel())[0, 1] > 0.98
