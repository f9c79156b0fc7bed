"""The AXI4-Lite register map. Every register is 32 bits wide."""

import enum

from abmspconv.spec.architecture import LIMITS
from abmspconv.spec.record import Record

IDENTITY = 0x41424D01
"""'ABM', then the version of the register map and program format."""
ADDRESS_BITS = 8


class Register(enum.IntEnum):
    IDENTITY = 0x00
    CONTROL = 0x04
    STATUS = 0x08
    INTERRUPT_ENABLE = 0x0C
    BASE = 0x10
    SIZE = 0x14
    FETCH_PROGRAM = 0x18
    TASK_PROGRAM = 0x1C
    LAYER = 0x20


CONTROL = Record("control register", start=1, acknowledge=1)
STATUS = Record("status register", busy=1, done=1, error=3)


class Fault(enum.IntEnum):
    """The status register's error code."""

    NONE = 0
    READ_RESPONSE = 1
    WRITE_RESPONSE = 2
    BAD_DESCRIPTOR = 3
    OUTSIDE_REGION = 4


PARAMETERS = {name: 0x40 + 4 * index for index, name in enumerate(LIMITS)}

ACTIVITIES = (
    "accumulating",
    "stall_multiplier",
    "stall_output",
    "stall_weights",
    "stall_features",
)
"""What an engine does in a cycle, summed over engines. In the rest it has no task to work on."""

COUNTER_BITS = 48
COUNTERS = {
    name: 0x80 + 8 * index
    for index, name in enumerate(("cycles", *ACTIVITIES, "beats_read", "beats_written"))
}
"""The low word's offset; the high word follows. A start clears them all."""
LOG_BEATS = 2 * len(COUNTERS)
"""MARK writes the counters' words in register order, one in the low bytes of each beat."""
