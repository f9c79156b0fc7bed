"""Float graphs keep their meaning, channel by channel, on the golden model."""

import numpy as np
import onnx
import pytest

from abmspconv import InferenceSession, compare_layers
from abmspconv.importer import import_graph
from abmspconv.importer.loading import load_graph
from abmspconv.quantise import pipeline
from abmspconv.quantise.grids import Recipe
from abmspconv.quantise.search import Plan
from support.float_models import BLOCKS, conv, normal, random_float_model, samples, worst_channel
from support.onnx_models import Builder, Tensor, reference

LIMIT = 0.03


def quantised(model, feeds=None, limit=LIMIT):
    feeds = feeds or samples(model)
    session = InferenceSession(model, backend="golden", calibration=feeds)
    assert worst_channel(session, model, feeds) < limit
    return session


def host_operators(session):
    return [node.operator for node in session.model.network.host_nodes]


def force(monkeypatch, recipe, copies=1):
    """One recipe and one width for every map that allows them."""

    def search(prober, effort, progress):
        recipes = {member: recipe for choice in prober.choices for member in choice}
        return Plan(recipes, [(s, copies) for s in prober.costs.stretches() if copies > 1])

    monkeypatch.setattr(pipeline, "search", search)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_host_operators(seed):
    model = random_float_model(seed)
    session = quantised(model)
    assert worst_channel(session, model, samples(model, seed=2)) < LIMIT
    assert not {"Conv", "MatMul", "ConvTranspose"} & set(host_operators(session))


@pytest.mark.parametrize("name", BLOCKS)
def test_steps_for_each_channel_and_copies_pass_through_every_operator(name, monkeypatch):
    force(monkeypatch, Recipe.SNUG, copies=2)
    b = Builder(3)
    x = conv(b, b.raw_input((3, 8, 8)), 4, gains=[0.3, 1, 2, 0.5])
    model = b.model(conv(b, BLOCKS[name](b, x), 4))
    session = quantised(model, samples(model, 8), limit=0.015)
    assert not host_operators(session) or name in ("softmax", "lrn", "positions")
    assert compare_layers(session, samples(model, 1)).first_difference is None


def test_boxes_and_scores_keep_their_own_scales_on_any_axis():
    b = Builder()
    x = b.node("Relu", conv(b, b.raw_input((3, 8, 8)), 8))
    heads = (conv(b, x, 4, gains=300), conv(b, x, 2, gains=0.01))
    assert not host_operators(quantised(b.model(b.node("Concat", *heads, axis=1))))
    flat = (b.node("Flatten", head) for head in heads)
    quantised(b.model(b.node("Concat", *flat, axis=1)))


def test_filters_of_zeros_keep_their_biases():
    b = Builder()
    weights = normal(b.rng, 8, 3, 3, 3, gain=0.01) * (np.arange(8) % 2)[:, None, None, None]
    model = b.model(b.node("Conv", b.raw_input((3, 8, 8)), np.float32(weights), normal(b.rng, 8)))
    quantised(model, {name: abs(array) * 80 for name, array in samples(model).items()})


def test_a_clip_that_leaves_out_zero_stays():
    b = Builder()
    y = b.node("Clip", conv(b, b.raw_input((3, 8, 8)), 4, gains=2), np.float32(1), np.float32(3))
    model = b.model(y)
    (result,) = quantised(model).run(None, samples(model))
    assert (result.min(), result.max()) == pytest.approx((1, 3), abs=0.02)


def test_nothing_is_rounded_between_host_nodes():
    b = Builder()
    x = conv(b, b.raw_input((3, 8, 8)), 4)
    centred = b.node("Sub", x, b.node("ReduceMean", x, np.array([1])))
    variance = b.node("ReduceMean", b.node("Mul", centred, centred), np.array([1]))
    deviation = b.node("Sqrt", b.node("Add", variance, np.float32(1e-5)))
    session = quantised(b.model(b.node("Div", centred, deviation)))
    assert [n.op_type for n in session.model.origin.graph.nodes].count("QuantizeLinear") == 2


def test_a_small_channel_of_a_batch_norm_survives():
    b = Builder()
    x = b.node("Relu", conv(b, b.raw_input((3, 8, 8)), 3))
    gamma, variance, zeros = np.float32([[1, 1e-3, 5], [1, 1e-2, 1], [0, 0, 0]])
    y = b.node("BatchNormalization", x, gamma, zeros, zeros, variance)
    assert not host_operators(quantised(b.model(y)))


def test_a_model_that_ends_in_a_choice_is_judged_by_what_it_chooses_from():
    b = Builder()
    scores = conv(b, b.raw_input((3, 8, 8)), 4)
    model = b.model(b.node("ArgMax", scores, axis=1))
    session = InferenceSession(model, backend="golden", calibration=samples(model))
    assert [output.name for output in session.model.quantisation.outputs] == [scores.name]


def test_a_score_can_be_high_though_calibration_held_nothing_to_detect():
    b = Builder()
    logits = b.node("Conv", b.raw_input((16, 8, 8)), np.ones((1, 16, 1, 1), "f"), np.float32([-20]))
    model = b.model(b.node("Sigmoid", b.node("Flatten", logits)))
    session = InferenceSession(model, backend="golden", calibration=samples(model))
    (scores,) = session.run(None, {"input0": np.full((1, 16, 8, 8), 1.45)})
    assert scores == pytest.approx(0.96, abs=0.02)


@pytest.mark.parametrize("shown", [False, True])
def test_logits_spend_no_steps_where_the_sigmoid_is_flat(shown):
    """Scores come by way of a Concat with boxes, which keep their range, as logits do if shown."""
    b = Builder()
    image = b.raw_input((3, 8, 8))
    boxes, logits = (b.node("Conv", image, normal(b.rng, 2, 3, 1, 1, gain=40)) for _ in range(2))
    rows = b.node("Reshape", b.node("Concat", boxes, logits, axis=1), np.int64([0, 4, -1]))
    parts = [b.node("Slice", rows, *np.int64([[at], [at + 2], [1]])) for at in (0, 2)]
    model = b.model(parts[0], b.node("Sigmoid", parts[1]), *[logits] * shown)
    feeds = samples(model)
    session = InferenceSession(model, backend="golden", calibration=feeds)
    exact, got = list(reference(model, feeds).values()), session.run(None, feeds)
    errors = [np.abs(one - other).max() for one, other in zip(exact, got, strict=True)]
    assert errors[0] < 0.02 * np.abs(exact[0]).max()
    if shown:
        assert errors[2] < 0.02 * np.abs(exact[2]).max()
    stored = session.model.origin.quantised.stored[logits.name]
    assert (stored.grid.step.max() < 0.07) != shown


def test_values_that_all_round_one_way_leave_no_error_in_the_mean(monkeypatch):
    """Most values lie in a SiLU's trough, which is between two steps. A layer adds up 64."""
    force(monkeypatch, Recipe.PLAIN)
    b = Builder()
    weights, bias = normal(b.rng, 65, 3, 1, 1, gain=0.1), np.full(65, -1.28, "f")
    bias[-1] = 28
    trough = b.node("Conv", b.raw_input((3, 8, 8)), weights, bias)
    trough = b.node("Mul", trough, b.node("Sigmoid", trough))
    model = b.model(b.node("Conv", trough, np.float32([1] * 64 + [0]).reshape(1, -1, 1, 1)))
    feeds = samples(model)
    session = InferenceSession(model, backend="golden", calibration=feeds, accept_loss=True)
    (exact,), (got,) = reference(model, feeds).values(), session.run(None, feeds)
    assert got.mean() == pytest.approx(exact.mean(), rel=0.005)


def test_pixels_are_held_exactly():
    b = Builder()
    model = b.model(conv(b, b.raw_input((3, 8, 8)), 4))
    pixels = b.rng.integers(0, 256, (16, 3, 8, 8)) / np.float32(255)
    network = quantised(model, {"input0": pixels.astype(np.float32)}).model.network
    assert network.ranges["input0"] == pytest.approx((-0.5 / 255, 255.5 / 255))


@pytest.mark.parametrize("sizes", [{"num_outputs": 2}, {"split": (3, 5)}])
def test_a_widened_map_can_be_split(monkeypatch, sizes):
    force(monkeypatch, Recipe.PLAIN, copies=2)
    b = Builder()
    whole, parts = conv(b, b.raw_input((3, 8, 8)), 8), sizes.get("split", (4, 4))
    given = [b.constant(np.int64(parts)).name] if "split" in sizes else []
    even = {} if given else sizes
    b.nodes.append(onnx.helper.make_node("Split", [whole.name, *given], "ab", axis=1, **even))
    halves = map(Tensor, "ab", np.split(whole.sample, parts[:1], axis=1), strict=True)
    model = b.model(*(conv(b, half, 4) for half in halves))
    (widened,) = quantised(model).model.quantisation.widened
    assert widened.tensors == [whole.name]


def test_only_the_map_that_needs_it_is_widened():
    """The second layer takes the small difference of two large channels."""
    b = Builder()
    weights = normal(b.rng, 1, 3, 1, 1) + normal(b.rng, 2, 3, 1, 1, gain=0.02)
    large = b.node("Conv", b.raw_input((3, 8, 8)), weights)
    small = b.node("Conv", large, np.float32([1, -1]).reshape(1, 2, 1, 1))
    model = b.model(conv(b, conv(b, small, 32), 32))
    (widened,) = quantised(model).model.quantisation.widened
    assert widened.tensors == [large.name] and widened.extra_cycles_share > 0


def test_copies_make_a_map_that_many_times_finer(monkeypatch):
    b = Builder()
    weights = np.float32([[127, 64, 32], [127, 64, 34]]).reshape(2, 3, 1, 1)
    large = b.node("Conv", b.raw_input((3, 8, 8)), weights)
    model = b.model(b.node("Conv", large, np.float32([1, -1]).reshape(1, 2, 1, 1)))
    errors = []
    for copies in (1, 4):
        force(monkeypatch, Recipe.PLAIN, copies)
        options = {"calibration": samples(model), "accept_loss": True}
        session = InferenceSession(model, backend="golden", **options)
        errors.append(worst_channel(session, model, samples(model)))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.2)


def test_zeros_stay_zero_and_shared_weights_stay_shared(monkeypatch):
    force(monkeypatch, Recipe.SNUG)
    b = Builder()
    x = b.node("Relu", conv(b, b.raw_input((3, 8, 8)), 16, gains=np.linspace(0.5, 2, 16)))
    shared = b.rng.choice(np.float32([0, 0.11, -0.11, 0.23, -0.37]), (16, 16, 3, 3))
    pruned = normal(b.rng, 4, 16, 3, 3) * (b.rng.random((4, 16, 3, 3)) < 0.3)
    model = b.model(b.node("Conv", b.node("Conv", x, shared), pruned))
    _, first, second = (k.centred_weights() for k in quantised(model).model.network.layers())
    for levels, weights in zip(first, shared, strict=True):
        assert len(set(zip(levels.flat, weights.flat, strict=True))) == 5
    assert not first[shared == 0].any() and not second[pruned == 0].any()


def test_weights_make_up_for_each_other_where_inputs_are_alike():
    b = Builder()
    weights = normal(b.rng, 32, 16)
    model = b.model(b.node("Gemm", b.raw_input((16,)), weights, transB=1))
    alike = normal(b.rng, 400, 1) + normal(b.rng, 400, 16, gain=0.05)
    graph = pipeline.quantise(load_graph(model), {"input0": alike}).graph
    (layer,) = import_graph(graph).network.layers()
    steps = weights / np.abs(weights).max(axis=1, keepdims=True) * 127
    ours, nearest = (
        np.std(alike @ (rounded - steps).T)
        for rounded in (layer.centred_weights().reshape(32, 16), np.rint(steps))
    )
    assert ours < nearest / 2


def test_the_saved_model_is_standard_and_takes_any_batch(tmp_path):
    model = random_float_model(0)
    session, feeds = quantised(model), samples(model, 3)
    session.model.save_quantised(tmp_path / "int8.onnx")
    saved = onnx.load(tmp_path / "int8.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert saved.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {node.domain for node in saved.graph.node} == {""}
    for ours, theirs in zip(
        session.run(None, feeds), reference(saved, feeds).values(), strict=True
    ):
        assert np.abs(ours - theirs).mean() < 0.002 * np.abs(theirs).max()
    np.testing.assert_equal(
        InferenceSession(saved, backend="golden").run(None, feeds), session.run(None, feeds)
    )
