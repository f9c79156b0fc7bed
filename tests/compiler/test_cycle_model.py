"""The cycle model against the simulated Verilog."""

import numpy as np
import pytest

from abmspconv import InferenceSession
from abmspconv.compiler import compile_network, timing
from abmspconv.ir.network import Value
from abmspconv.runtime.driver import Driver
from abmspconv_sim.simulator import Simulator
from soak import random_architecture
from support.layers import ARCHITECTURES, make_layer, make_network, random_maps
from support.onnx_models import DEMO_MODEL
from support.random_networks import random_network
from support.shipped import DEMO_IMAGES


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_demo_is_predicted_within_three_percent(name, batch):
    with InferenceSession(DEMO_MODEL, arch=ARCHITECTURES[name]) as session:
        session.run(None, {"image": np.load(DEMO_IMAGES)[:batch]})
    report = session.report
    assert report["predicted_cycles"] == pytest.approx(report["cycles"], rel=0.03)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_layers_of_every_kind_are_predicted(name):
    """Most of these last only a thousand cycles, so each latency counts."""
    arch, errors = ARCHITECTURES[name], []
    with Simulator(arch) as device:
        for seed in range(20):
            rng = np.random.default_rng(seed)
            network = random_network(rng)
            (step,), executable = network.core_steps(), compile_network(network, arch, 2)
            result = Driver(device, executable).run(0, step, random_maps(rng, step.inputs, 2))
            errors.append(abs(executable.predicted_cycles / result.counters["cycles"] - 1))
    assert np.mean(errors) < 0.03


@pytest.mark.parametrize("core", range(20))
def test_the_walk_reaches_the_end_on_any_core(core):
    arch = random_architecture(core)
    for seed in range(5):
        network = random_network(np.random.default_rng([core, seed]))
        (segment,) = compile_network(network, arch, 1).segments
        assert all(stage.predicted_cycles > 0 for stage in segment.stages)


def test_walking_part_of_a_long_stage_predicts_what_walking_all_does(monkeypatch):
    layer = make_layer(np.random.default_rng(0), Value("x", (1, 16, 200, 200), "int8"), 32)
    network, arch = make_network(layer), ARCHITECTURES["small"]
    monkeypatch.setattr(timing, "WALKED_DESCRIPTORS", 1 << 30)
    whole = compile_network(network, arch, 2).predicted_cycles
    monkeypatch.setattr(timing, "WALKED_DESCRIPTORS", 100)
    sampled = compile_network(network, arch, 2).predicted_cycles
    assert sampled != whole
    assert sampled == pytest.approx(whole, rel=0.01)
