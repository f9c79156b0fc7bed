"""The parts of the fit, each on a case small enough to know the answer."""

import numpy as np
import pytest

from abmspconv.compress import covariance, observing
from abmspconv.compress.augmenting import Augmented
from abmspconv.compress.fitting import fit
from abmspconv.compress.float_model import Product, is_weighted, load_float
from abmspconv.compress.frontier import Frontier, run_each
from abmspconv.compress.importance import importances
from abmspconv.compress.planning import Treatment
from abmspconv.compress.pruning import largest
from abmspconv.quantise.samples import Samples
from support.onnx_models import Builder


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def prepared(model, images):
    graph = load_float(model, None)
    products = [Product(graph, node) for node in graph.nodes if is_weighted(graph, node)]
    return graph, products, Samples.of({"x": images}, 1)


def outputs(graph, images):
    results = run_each(graph, graph.nodes, graph.outputs, Samples.of({"x": images}, 1))
    return np.concatenate([result[graph.outputs[0]] for result in results])


def pruned_error(model, images, unseen, kept):
    graph, products, samples = prepared(model, images)
    treatments = [Treatment(share, 0, "") for share in kept]
    fitted = fit(products, treatments, samples, importances(graph, samples), lambda share: None)
    expected = outputs(graph, unseen)
    return np.mean((outputs(fitted, unseen) - expected) ** 2) / expected.var()


def test_importance_predicts_what_noise_in_each_channel_does():
    b = Builder()
    rng, gains = b.rng, np.float32([1, 30, 0.1, 3, 1, 10])
    bias = np.float32([0, 0, 0, 20, -2, 0])  # one is always on, and one a seventh of the time
    x = b.raw_input((8, 12, 12), name="x")
    first = b.node("Conv", x, normal(rng, 6, 8, 1, 1), bias)
    other = b.node("Conv", x, normal(rng, 2, 8, 1, 1))
    joined = b.node("Concat", other, b.node("Relu", first), axis=1)
    weights = normal(rng, 5, 8, 3, 3) * np.float32([1, 1, *gains])[:, None, None]
    images = normal(rng, 16, 8, 12, 12)
    graph, products, samples = prepared(b.model(b.node("Conv", joined, weights)), images)
    (product,) = (each for each in products if each.weights.shape[1] == 6)
    found, expected = importances(graph, samples)[product.node.output[0]], outputs(graph, images)
    for channel, predicted in enumerate(found):
        noise = np.zeros_like(product.weights)
        noise[0, channel] = 0.01 * normal(rng, 8)
        changed = outputs(product.changed(graph, product.weights + noise, 0), images)
        actual = np.mean((changed - expected) ** 2) / expected.var(axis=(0, 2, 3)).mean()
        assert 0.6 < predicted * np.sum(noise**2) / actual < 1.6


def test_a_filter_is_not_pruned_for_the_scale_that_batch_norm_gave_it():
    def model(gains):
        b = Builder()
        first = normal(b.rng, 16, 24, 1, 1) * gains[:, None, None, None]
        x = b.node("Relu", b.node("Conv", b.raw_input((24, 8, 8), name="x"), first))
        return b.model(b.node("Conv", x, normal(b.rng, 8, 16, 1, 1) / gains[:, None, None]))

    images = normal(np.random.default_rng(1), 40, 24, 8, 8)
    even, uneven = (
        pruned_error(model(np.float32(gains)), images[:30], images[30:], [0.5, 1])
        for gains in (np.ones(16), np.geomspace(0.2, 5, 16))
    )
    assert uneven < 1.1 * even


def test_the_priors_help_where_pixels_are_scarce(monkeypatch):
    b = Builder()
    x = b.raw_input((32, 5, 5), name="x")
    model = b.model(b.node("Conv", x, normal(b.rng, 16, 32, 3, 3), pads=[1] * 4))
    mixing = normal(b.rng, 32, 32) * np.float32(np.geomspace(1, 0.1, 32))
    images = np.einsum("ck,nkhw->nchw", mixing, normal(b.rng, 60, 32, 5, 5).cumsum(2).cumsum(3))
    with_priors = pruned_error(model, images[:8], images[8:], [0.4])
    monkeypatch.setattr(covariance, "_HALF_DOUBT", np.inf)
    assert with_priors < 0.8 * pruned_error(model, images[:8], images[8:], [0.4])


def test_a_layer_undoes_the_error_of_the_skip_that_it_is_added_to(monkeypatch):
    b = Builder()
    x = b.raw_input((16, 8, 8), name="x")
    skip = b.node("Conv", x, normal(b.rng, 8, 16, 1, 1))
    branch = b.node("Conv", b.node("Concat", x, skip, axis=1), normal(b.rng, 8, 24, 1, 1) / 99)
    model, images = b.model(b.node("Add", branch, skip)), normal(b.rng, 40, 16, 8, 8)
    aware = pruned_error(model, images[:30], images[30:], [0.4, 1])
    monkeypatch.setattr(observing, "_skip", lambda product: None)
    assert aware < 0.1 * pruned_error(model, images[:30], images[30:], [0.4, 1])


def test_a_frontier_holds_what_a_whole_run_would_give():
    b = Builder()
    x = b.node("Relu", b.raw_input((4, 6, 6), name="x"))
    y = b.node("Conv", b.node("Sigmoid", x), normal(b.rng, 4, 4, 1, 1))
    images = normal(b.rng, 6, 4, 6, 6)
    graph, _, samples = prepared(b.model(b.node("Add", x, y)), images)
    frontier = Frontier(samples.read)
    for position, count in enumerate([2, 4, 3, 3, 6]):
        held = frontier.advance(graph, position, count)
        assert len(held) == count
    actual = np.concatenate([array for tensors in held for array in tensors.values()])
    np.testing.assert_allclose(actual, outputs(graph, images), atol=1e-5)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_pictures_are_mirrored_and_cropped_and_other_data_is_not(order):
    ramp = np.arange(20, dtype=np.float32) + 100 * np.arange(3, dtype=np.float32)[:, None, None]
    pictures = np.broadcast_to(ramp, (2, 3, 18, 20))
    more = Augmented(Samples.of({"x": pictures.transpose(order)}, 1), 10)
    views = [more.view(at)["x"].transpose(np.argsort(order))[0] for at in range(more.views)]
    assert len(views) == 10
    assert np.array_equal(views[1], pictures[1])
    assert np.array_equal(views[2], pictures[0, ..., ::-1])
    for view in views[4:]:
        steps = np.abs(np.diff(view, axis=2))
        assert 0.54 < steps.min() <= steps.max() < min(1, steps.min() + 1e-3)
        np.testing.assert_allclose(view[1] - view[0], 100, atol=1e-3)
    assert Augmented(Samples.of({"x": np.ones((2, 1, 49, 10))}, 1), 10).views == 2


def test_ties_and_zeros_do_not_upset_the_count_that_is_kept():
    scores = np.float32([0, 2, 2, 2, 5, 0])
    assert [largest(scores, count).sum() for count in range(7)] == [0, 1, 2, 3, 4, 4, 4]


def test_a_wide_layer_whose_inputs_are_much_alike_loses_little():
    """Its covariance is ill-conditioned, as that of a flattened map is."""
    b = Builder()
    rng, x = b.rng, b.raw_input((1536,), name="x")
    mixing, weights = normal(rng, 6, 1536) + 1, normal(rng, 1536, 16)
    images, unseen = (normal(rng, n, 6) @ mixing + normal(rng, n, 1536) / 20 for n in (256, 64))
    assert pruned_error(b.model(b.node("MatMul", x, weights)), images, unseen, [0.5]) < 0.01
