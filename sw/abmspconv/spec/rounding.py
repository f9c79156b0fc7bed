"""The number format of a scale.

An output is `clamp(round_half_even(total * multiplier / 2**shift) + zero_point)`, where `total`
is the exact sum of products and bias. Nothing else is ever rounded.
"""

import numpy as np

TOTAL_BITS = 34
"""Signed width of a sum with its bias."""
MULTIPLIER_BITS = 17
"""Unsigned, so that it fits the signed 18-bit port of a DSP block."""
SHIFT_BITS = 6
MAX_SHIFT = TOTAL_BITS + MULTIPLIER_BITS - 1


def fixed_point(scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest (multiplier, shift), both int64, to each positive float scale.

    Scales past either end of the format give the same outputs as the end itself: at the top any
    non-zero total saturates, and at the bottom the multiplier gives up bits that no total reaches.
    """
    scale = np.asarray(scale, np.float64)
    shift = np.clip(MULTIPLIER_BITS - np.frexp(scale)[1], 0, MAX_SHIFT)
    multiplier = np.minimum(np.rint(np.ldexp(scale, shift)), (1 << MULTIPLIER_BITS) - 1)
    return multiplier.astype(np.int64), shift.astype(np.int64)
