"""The encoded form of a filter: its Q-Table entries and its WT-Buffer entries."""

from abmspconv.spec.architecture import ACCUMULATOR_BITS, SUM_BITS
from abmspconv.spec.record import Record
from abmspconv.spec.rounding import MULTIPLIER_BITS, SHIFT_BITS, TOTAL_BITS

ENTRY_BITS = 16

POSITION = Record("position", tap=2, word=13, negative=1)
"""A non-zero weight: where its feature vector is, and whether to subtract it.

The gateware subtracts x by adding ~x, which is -x - 1. The header's bias makes up the difference.
"""

RUN = Record("run", val=8, num=8)
"""`num` consecutive positions whose weights have magnitude `val`."""

MAX_RUN = min(RUN.limit("num"), (1 << ACCUMULATOR_BITS - 1) // 128)
"""The longest run whose sum of int8 features cannot overflow an accumulator."""

MAX_LOAD = (1 << SUM_BITS - 1) // 128
"""The largest total of magnitudes whose products with int8 features cannot overflow a sum."""

HEADER = Record(
    "filter header",
    runs=11,  # zero marks an engine that has no filter in this task
    total=15,  # positions
    run_span=12,  # entries from the first run to the next task's header
    position_span=15,  # entries from the first position to the next task's
    partial_row=14,  # where partial sums wait between chunks
    offset=30,  # beats from the window's output address to this filter's channel
    bias=-TOTAL_BITS,
    multiplier=MULTIPLIER_BITS,
    shift=SHIFT_BITS,
)
HEADER_ENTRIES = HEADER.units(ENTRY_BITS)
