import numpy as np

from abmspconv.spec.rounding import MAX_SHIFT, MULTIPLIER_BITS, fixed_point


def test_a_scale_keeps_seventeen_bits():
    scales = 2.0 ** np.random.default_rng(0).uniform(-33, 16, 1000)
    multiplier, shift = fixed_point(scales)
    np.testing.assert_allclose(multiplier / 2.0**shift, scales, rtol=2.0**-MULTIPLIER_BITS)


def test_scales_past_the_format_take_its_ends():
    multiplier, shift = fixed_point(np.array([1e30, 1e-30]))
    assert multiplier.tolist() == [(1 << MULTIPLIER_BITS) - 1, 0]
    assert shift.tolist() == [0, MAX_SHIFT]
