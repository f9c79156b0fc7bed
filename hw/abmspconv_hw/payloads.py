"""What travels between the scheduler, the engines, sum/round and the store unit.

Two windows can be open at once, and `context` says which one a payload belongs to.
"""

from amaranth.lib import data

from abmspconv.spec.architecture import Architecture
from abmspconv.spec.program import WINDOW
from abmspconv.spec.weights import HEADER, RUN
from abmspconv_hw.parts.records import fields

ASSIGNMENT = data.StructLayout(
    {"context": 1}
    | fields(WINDOW, "word", "word_step", "vectors", "short", "maximum", "pool", "row_pitch")
)
"""What an engine needs to know of a task. The filter itself is next in its Q-Table."""

RUN_ORDER = data.StructLayout(
    {"context": 1, "ends_result": 1} | fields(RUN) | fields(WINDOW, "word", "short", "maximum")
)
"""One run, for one vector."""

RESULT = data.StructLayout(
    {"context": 1, "opens": 1, "closes": 1}
    | fields(HEADER, "partial_row", "offset", "bias", "multiplier", "shift")
)
"""A vector of sums. Those from one that `opens` to one that `closes` make a single output."""

WINDOW_STATE = data.StructLayout(
    fields(WINDOW, "drain_beats", "first", "last", "maximum", "pool", "zero_point", "low", "high")
    | fields(WINDOW, "address", "moves", "bursts")
)
"""What sum/round and the store unit need to know of an open window."""

OUTPUT_TAG = data.StructLayout({"context": 1, "last": 1} | fields(HEADER, "offset"))


def output_beat(arch: Architecture) -> data.StructLayout:
    """Rounded features: beat `index` of a vector, in the order of `Architecture.drain_place`."""
    return data.StructLayout(
        {
            "features": data.ArrayLayout(8, arch.nout),
            "index": range(arch.drain_beats(arch.svec)),
            "tag": OUTPUT_TAG,
        }
    )
